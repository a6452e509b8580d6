# For the demo, whose patients are synthetic. In a real consortium, keep only the job for your own service:
# a site's metrics should stay inside its hospital. The rules and the dashboard rely on the jobs' names.
global:
  scrape_interval: 2s  # The demo's run is over in seconds.
  evaluation_interval: 2s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: wardfed-aggregator
    static_configs:
      - targets: ["aggregator:9464"]
  - job_name: wardfed-site
    static_configs:
      - targets: ["site-1:9465", "site-2:9465", "site-3:9465"]
