"""The Flower `ServerApp`: one run, from its proposal to the sealed results."""

import logging
from collections.abc import Callable, Sequence

from wardfed.errors import Code, RunFailed
from wardfed.limits import MOST_KEY_EPOCHS
from wardfed_proto import calls
from wardfed_proto.flower import ArrayRecord, Context, Grid, ServerApp
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_server import metrics
from wardfed_server.roster import Roster, SiteRefused
from wardfed_server.runs import RunRecord
from wardfed_server.strategy import BlindSum

log = logging.getLogger(__name__)


def build_server_app(run: RunRecord, deadline: float, on_progress: Callable[[int], None]) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        roster = Roster(grid, run.proposal.members, deadline)
        try:
            roster.ask_all(calls.PROPOSE, run.signed_proposal)
            _train(roster, run.proposal.blocks, on_progress)
            finish = {name: wire.Finish(with_weights=name == roster.names[0]) for name in roster.names}
            run.results.from_sites.extend(roster.ask(calls.FINISH, finish).values())
        except RunFailed:
            grid.push_messages(roster.broadcast(calls.ABANDON, wire.Nothing()))
            raise

    return app


def _train(roster: Roster, blocks: Sequence[int], on_progress: Callable[[int], None]) -> None:
    """A failed check ends the epoch. The sites then send the same vectors under new keys, at no cost."""
    strategy = BlindSum(roster, blocks, on_progress)
    for epoch in range(1, MOST_KEY_EPOCHS + 1):
        _relay_keys(roster, epoch)
        try:
            strategy.start(roster.grid, ArrayRecord(), len(blocks) - strategy.sums_done, roster.deadline)
        except SiteRefused as refused:
            if refused.code != Code.FAILED_CHECK or epoch == MOST_KEY_EPOCHS:
                raise
            log.warning("A sum failed its checks; beginning a new key epoch")
        else:
            return


def _relay_keys(roster: Roster, epoch: int) -> None:
    metrics.KEY_EPOCHS.inc()
    offers = list(roster.ask_all(calls.OFFER, wire.Epoch(number=epoch)).values())
    dealer = roster.names[0]
    shares = roster.ask(calls.DEAL, {dealer: wire.Offers(offers=offers)})[dealer].by_member
    roster.ask(calls.JOIN, {name: wire.Join(offers=offers, share=shares[name]) for name in roster.names})
