"""The aggregator as a process: its ports, and the loop that works through queued runs."""

import logging
import threading
from pathlib import Path

from wardfed.errors import RunFailed
from wardfed.identity.certificates import Identity, Role
from wardfed.limits import MOST_SITES
from wardfed_proto import flower
from wardfed_proto.endpoints import listen, serve_metrics
from wardfed_proto.v1.control_pb2 import RunStatus
from wardfed_proto.v1.control_pb2_grpc import add_ControlServicer_to_server
from wardfed_proto.v1.transport_pb2_grpc import add_SitesServicer_to_server
from wardfed_server import metrics
from wardfed_server.app import build_server_app
from wardfed_server.config import CONFIG_FILE, AggregatorConfig
from wardfed_server.control import Control
from wardfed_server.grid import StreamGrid
from wardfed_server.links import SiteLinks
from wardfed_server.runs import RunRecord, RunStore

log = logging.getLogger(__name__)


def serve(folder: Path) -> None:
    config = AggregatorConfig.from_file(folder / CONFIG_FILE)
    server = listen(config.listen, Identity.load(folder, Role.AGGREGATOR), most_calls=2 * MOST_SITES)
    serve_metrics(config.metrics, metrics.REGISTRY)
    sites, runs = SiteLinks(), RunStore()
    add_SitesServicer_to_server(sites, server)
    add_ControlServicer_to_server(Control(runs), server)
    server.start()
    log.info("Listening on %s, with metrics on %s", config.listen, config.metrics)
    try:
        while True:
            _conduct(runs.queue.get(), sites, config.deadline_seconds)
    finally:
        # `stop` cancels every call at once, but after a broken stream it can then wait for ever.
        threading.Thread(target=server.stop, args=(None,), daemon=True).start()


def _conduct(run: RunRecord, sites: SiteLinks, deadline: float) -> None:
    name, members = run.proposal.run, run.proposal.members
    run.report(RunStatus(state=RunStatus.WAITING_FOR_SITES))
    links = sites.wait_for(members, deadline)
    grid = StreamGrid(name, links)

    def report(change: RunStatus) -> None:
        change.bytes_up, change.bytes_down = grid.bytes_up, grid.bytes_down
        run.report(change)

    try:
        if absent := sorted(set(members) - links.keys()):
            raise RunFailed(f"{', '.join(absent)} did not connect within {deadline:g} seconds.")
        report(RunStatus(state=RunStatus.RUNNING))
        app = build_server_app(run, deadline, lambda done: report(RunStatus(sums_done=done)))
        app(grid, flower.new_context(run=grid.run.run_id))
    except Exception as failure:  # One run's fault must not end the service.
        log.warning("Run %s failed: %s", name, failure, exc_info=not isinstance(failure, RunFailed))
        metrics.RUNS.labels("failed").inc()
        report(RunStatus(state=RunStatus.FAILED, failure=str(failure)))
    else:
        log.info("Run %s finished", name)
        metrics.RUNS.labels("finished").inc()
        report(RunStatus(state=RunStatus.FINISHED))
