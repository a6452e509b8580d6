"""The aggregator as a process: its ports, and the loop that works through queued runs."""

import logging
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from wardfed.errors import CannotWrite, RunFailed, UserError
from wardfed.identity.certificates import Identity, Role
from wardfed_proto import flower, logs
from wardfed_proto.endpoints import listen
from wardfed_proto.health import Health
from wardfed_proto.statuses import round_of
from wardfed_proto.v1.control_pb2 import RunStatus
from wardfed_proto.v1.control_pb2_grpc import add_ControlServicer_to_server
from wardfed_proto.v1.transport_pb2_grpc import add_SitesServicer_to_server
from wardfed_server import metrics
from wardfed_server.background_tasks import BackgroundTasks
from wardfed_server.config import AggregatorConfig
from wardfed_server.control import Control
from wardfed_server.gauges import gauges
from wardfed_server.rounds.active_run import ActiveRun, Stopped
from wardfed_server.rounds.app import build_server_app
from wardfed_server.runs import RunStore, has_ended
from wardfed_server.transport.access import Gate
from wardfed_server.transport.grid import StreamGrid
from wardfed_server.transport.links import Link, SiteLinks
from wardfed_server.transport.membership import Membership

log = logging.getLogger(__name__)

_METRICS_PORT = 9464
_MOST_CALLS = 1024
_PAUSE_SECONDS = 0.5


class Aggregator:
    """The aggregator whose folder is given. Its ports are open once it is made, and `work` conducts the runs."""

    def __init__(self, folder: Path) -> None:
        self.config = config = AggregatorConfig.at(folder)
        self.identity = identity = Identity.load(folder, Role.AGGREGATOR)
        self.membership = membership = Membership(folder, identity.authority)
        if objection := membership.objection_to(identity.certificate):
            raise UserError(f"In {folder}, {objection}. Run `wardfed server init` again, and have its request signed.")
        self.server = server = listen(config.listen, identity, _MOST_CALLS, Gate(membership), config.window_kib)
        self.runs = runs = RunStore(folder / "runs.sqlite")
        self.links = links = SiteLinks(membership, self._run_background_tasks)
        control = Control(runs, membership, links)
        add_SitesServicer_to_server(links, server)
        add_ControlServicer_to_server(control, server)
        scraped_at = metrics.ALL.serve(
            config.metrics, _METRICS_PORT, partial(gauges, identity, membership, links, runs)
        )
        self._health = Health(config.health)
        self._health.add_to(server)
        threading.Thread(target=_follow_membership, args=(membership, control), daemon=True).start()
        server.start()
        log.info("Listening on %s, with metrics on %s", config.listen, scraped_at)

    def work(self) -> None:
        """Conducts the queued runs, one at a time, and never returns."""
        _work_through(self.runs, self.links, self.config)

    def _run_background_tasks(self, link: Link) -> None:
        BackgroundTasks(link, self.links, self.runs, self.config.deadline_seconds).run()


def serve(folder: Path) -> None:
    """Runs the aggregator in `folder` until the process is stopped."""
    Aggregator(folder).work()


def _follow_membership(membership: Membership, control: Control) -> None:
    while True:
        membership.follow_files()
        with suppress(CannotWrite):
            control.enforce_membership()
        time.sleep(_PAUSE_SECONDS)


def _work_through(runs: RunStore, links: SiteLinks, config: AggregatorConfig) -> None:
    while True:
        ready = [run for run in runs.all() if run.state >= RunStatus.QUEUED and not (run.paused or has_ended(run))]
        if not ready:
            runs.rest(_PAUSE_SECONDS)
            continue
        # The run that was in hand before a restart comes first, then the oldest.
        status = min(ready, key=lambda run: run.state == RunStatus.QUEUED)
        with logs.about(run=status.run, round=round_of(status), attempt=status.progress.attempt):
            try:
                _conduct(ActiveRun(status.run, runs), links, config)
            except Stopped:
                log.info("Run %s was paused or cancelled", status.run)
            except CannotWrite as error:
                log.error("Run %s waits. %s", status.run, error)
                time.sleep(2)


def _conduct(run: ActiveRun, links: SiteLinks, config: AggregatorConfig) -> None:
    grid = StreamGrid(run.name, run.proposal.members, links, run.check)
    run.traffic = lambda: (grid.bytes_up, grid.bytes_down)
    with run.changing() as status:
        was_queued, status.state, status.reason = status.state == RunStatus.QUEUED, RunStatus.RUNNING, ""
    if was_queued:  # Another try at a full disk is no progress.
        metrics.LAST_PROGRESS.set_to_current_time()
    try:
        build_server_app(run, config)(grid, flower.new_context(run=grid.run.run_id))
    except (Stopped, CannotWrite):
        raise
    except Exception as failure:  # One run's fault must not end the service.
        log.warning("Run %s failed: %s", run.name, failure, exc_info=not isinstance(failure, RunFailed))
        with run.changing() as status:
            status.state, status.reason = RunStatus.FAILED, str(failure)
    else:
        log.info("Run %s finished", run.name)
