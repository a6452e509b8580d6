# An aggregator and three sites on synthetic patients: `docker compose run --rm --build coordinator`.
name: wardfed

x-wardfed: &wardfed
  build: { context: ., target: wardfed }
  init: true
  environment:
    OMP_NUM_THREADS: "1"  # These sites share one machine's cores.
  depends_on:
    enrol: { condition: service_completed_successfully }

services:
  # Makes a throw-away authority, and gives each member its key, settings and records.
  enrol:
    <<: *wardfed
    depends_on: {}
    command: [python, -m, wardfed_coordinator.simulation.compose, enrol, /state]
    volumes:
      - aggregator:/state/aggregator
      - coordinator:/state/coordinator
      - site-1:/state/sites/site-1
      - site-2:/state/sites/site-2
      - site-3:/state/sites/site-3
      - head-1:/state/heads/site-1
      - head-2:/state/heads/site-2
      - head-3:/state/heads/site-3

  aggregator:
    <<: *wardfed
    build: { context: ., target: aggregator }
    command: [wardfed, server, run, --dir, /state/aggregator]
    volumes: [aggregator:/state/aggregator]
    ports: ["127.0.0.1:9464:9464"]

  site-1:
    <<: *wardfed
    command: [wardfed, site, run, --dir, /state/sites/site-1]
    volumes: [site-1:/state/sites/site-1, head-1:/state/heads/site-1]

  site-2:
    <<: *wardfed
    command: [wardfed, site, run, --dir, /state/sites/site-2]
    volumes: [site-2:/state/sites/site-2, head-2:/state/heads/site-2]

  site-3:
    <<: *wardfed
    command: [wardfed, site, run, --dir, /state/sites/site-3]
    volumes: [site-3:/state/sites/site-3, head-3:/state/heads/site-3]

  coordinator:
    <<: *wardfed
    depends_on: [aggregator, site-1, site-2, site-3]
    command: [python, -m, wardfed_coordinator.simulation.compose, train, /state]
    volumes: [coordinator:/state/coordinator]

volumes:
  aggregator:
  coordinator:
  site-1:
  site-2:
  site-3:
  # Each ledger's head has its own volume, so that restoring a site's volume is noticed.
  head-1:
  head-2:
  head-3:
