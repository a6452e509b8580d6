"""What `flwr run` starts on a stock SuperLink: the whole aggregator, which also reaches sites through SuperNodes."""

import logging
import os
import time
from pathlib import Path
from threading import Thread

from wardfed.errors import RunFailed, UserError
from wardfed_proto.flower import Context, Grid, ServerApp
from wardfed_proto.logs import start_logging
from wardfed_server.relayed_links import Node
from wardfed_server.runs import has_ended
from wardfed_server.service import Aggregator
from wardfed_server.transport.post import Post

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1.0

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Runs the aggregator in the run config's `dir` or in WARDFED_DIR, until it has been idle for `idle-minutes`."""
    start_logging()
    logging.getLogger("httpx").setLevel(logging.WARNING)  # It reports each of Flower's requests.
    idle_minutes = float(context.run_config["idle-minutes"])
    try:
        if not (folder := context.run_config["dir"] or os.environ.get("WARDFED_DIR")):
            raise UserError("Name the aggregator's folder on the SuperLink's machine: --run-config \"dir='FOLDER'\".")
        aggregator = Aggregator(Path(str(folder)))
    except UserError as mistake:
        log.error("%s", mistake)  # Flower marks the run as failed, but buries the cause in a traceback.
        raise
    try:
        carry_until_idle(grid, aggregator, 60 * idle_minutes)
    finally:
        aggregator.server.stop(0)
    log.info("Stopped, after %g minutes without an open run", idle_minutes)


def carry_until_idle(grid: Grid, aggregator: Aggregator, idle_seconds: float) -> None:
    """Conducts runs and links to each SuperNode of `grid`, until no run has been open for `idle_seconds`."""
    (worker := Thread(target=aggregator.work, daemon=True)).start()
    post, busy_at = Post(grid, aggregator.config.deadline_seconds), time.monotonic()
    attended: dict[int, Thread] = {}
    while time.monotonic() - busy_at < idle_seconds:
        if not worker.is_alive():
            raise RunFailed("The aggregator has failed. The log has the cause.")
        post.count_nodes()
        attended = {number: thread for number, thread in attended.items() if thread.is_alive()}
        for number in post.nodes - attended.keys():
            attended[number] = Thread(target=Node(number, post, aggregator).keep_linked, daemon=True)
            attended[number].start()
        time.sleep(_PAUSE_SECONDS)
        if not all(map(has_ended, aggregator.runs.all())):
            busy_at = time.monotonic()
