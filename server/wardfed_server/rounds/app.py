"""The Flower `ServerApp`: one run, from wherever it stands to the sealed results."""

import logging

from wardfed.limits import MOST_MESSAGE_BYTES, MOST_PARAMETERS
from wardfed_proto import calls
from wardfed_proto.flower import ArrayRecord, Context, Grid, ServerApp
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_server import metrics
from wardfed_server.config import AggregatorConfig
from wardfed_server.rounds.active_run import ActiveRun
from wardfed_server.rounds.liveness import Liveness
from wardfed_server.rounds.recovery import Lineup, regroup
from wardfed_server.rounds.relay import begin_epoch, endorsements
from wardfed_server.rounds.strategy import RosterChanged, SecureAggregationStrategy
from wardfed_server.transport.caller import Caller, SitesFailed

log = logging.getLogger(__name__)

_MOST_COPIES_OF_WEIGHTS = MOST_MESSAGE_BYTES // (5 * MOST_PARAMETERS)  # Four bytes each, and room to spare.


def build_server_app(run: ActiveRun, config: AggregatorConfig) -> ServerApp:
    """Returns the Flower app that conducts `run` to its end, with a new roster and new keys after each fault."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        members = run.proposal.members
        caller = Caller(grid, members, config.deadline_seconds)
        liveness = Liveness(caller, members, wire.Proposed(run=run.name, proposal=run.signed_proposal))
        while True:
            lineup = regroup(run, liveness, config)
            try:
                if lineup.attempt > len(run.proposal.blocks):
                    return _finish(run, caller, liveness.holders(lineup.position), lineup.position)
                _catch_up(run, caller, liveness, lineup)
                with metrics.PHASES.labels("keys").time():
                    begin_epoch(caller, run.name, lineup.roster)
                rounds = len(run.proposal.blocks) - lineup.attempt + 1
                SecureAggregationStrategy(run, caller, liveness, lineup).start(
                    grid, ArrayRecord(), rounds, caller.deadline
                )
            except SitesFailed as failed:
                log.warning("Run %s regroups. %s.", run.name, failed)
                liveness.note_failures(failed.codes)
            except RosterChanged:
                log.info("Run %s regroups, since a site has come or gone", run.name)

    return app


def _catch_up(run: ActiveRun, caller: Caller, liveness: Liveness, lineup: Lineup) -> None:
    holders = liveness.holders(lineup.position)
    for name in sorted(set(lineup.roster) - set(holders)):
        request = wire.Endorse(run=run.name, position=lineup.position, recipient=liveness.certificate(name))
        sealed = endorsements(caller, calls.ENDORSE_STATE, holders, request) if holders else []
        caller.ask_one(calls.CATCH_UP, name, wire.Endorsed(run=run.name, from_sites=sealed))
        liveness.note_positions(name, lineup.position)


def _finish(run: ActiveRun, caller: Caller, holders: list[str], position: int) -> None:
    """A site that is behind is given the model afterwards, by a background task."""
    request = wire.Endorse(run=run.name, position=position, recipient=run.signed_proposal.certificate)
    # The aggregator cannot check the weights, and will not ask again, so one sender should be honest.
    senders = min(run.proposal.colluders + 1, _MOST_COPIES_OF_WEIGHTS)
    run.finish(holders, endorsements(caller, calls.FINISH, holders, request, senders))
