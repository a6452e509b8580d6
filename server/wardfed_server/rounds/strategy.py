"""The Flower strategy. A round's training phase gathers a sum, and its evaluation phase hands it back."""

import io
import logging
import time
from collections.abc import Iterable

from wardfed.errors import Code, Refusal, RunFailed
from wardfed.securesum.adding import EncryptedSum
from wardfed_proto import calls
from wardfed_proto.flower import ArrayRecord, ConfigRecord, Grid, Message, MetricRecord, Strategy
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_server import metrics
from wardfed_server.rounds.active_run import ActiveRun
from wardfed_server.rounds.liveness import Liveness
from wardfed_server.rounds.recovery import Lineup
from wardfed_server.transport.caller import Caller, SitesFailed

log = logging.getLogger(__name__)


class RosterChanged(Exception):
    """A site has come or gone between two rounds, which costs no attempt."""


class SecureAggregationStrategy(Strategy):
    """The rounds of one key epoch. It has no model, so Flower's arrays stay empty."""

    def __init__(self, run: ActiveRun, caller: Caller, liveness: Liveness, lineup: Lineup) -> None:
        self._run = run
        self._caller = caller
        self._liveness = liveness
        self._roster = lineup.roster
        self._attempt, self._position = lineup.attempt, lineup.position
        self._total = EncryptedSum()
        self._blocks_added: dict[str, int] = {}
        self._began = self._adding_seconds = 0.0

    def summary(self) -> None:
        """Logs the roster and the first attempt of this key epoch."""
        log.info("Run %s sums over %s, from attempt %d", self._run.name, ", ".join(self._roster), self._attempt)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Begins the next attempt and returns the calls for uploads, or raises RosterChanged."""
        if server_round > 1:
            self._liveness.poll(self._roster, self._run.barred)
            if not self._liveness.available() <= set(self._roster) <= self._liveness.present():
                raise RosterChanged
            self._run.note_refusals(self._liveness.refusals())
        self._run.begin_attempt(self._attempt, self._roster, self._position)
        self._began = time.monotonic()
        attempt = wire.Attempt(run=self._run.name, number=self._attempt, position=self._position)
        return self._caller.messages(calls.CONTRIBUTE, self._roster, attempt)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[None, None]:
        """Adds the encrypted uploads as their parts arrive, and raises SitesFailed unless all are whole."""
        self._total, self._adding_seconds = EncryptedSum(), 0.0
        self._blocks_added = dict.fromkeys(self._roster, 0)
        self._caller.take(calls.CONTRIBUTE, replies, self._roster, self._add)
        if short := [name for name, added in self._blocks_added.items() if added < self._blocks_due]:
            raise SitesFailed(dict.fromkeys(short, Code.MALFORMED_MESSAGE))
        metrics.PHASES.labels("wait").observe(time.monotonic() - self._began - self._adding_seconds)
        metrics.PHASES.labels("add").observe(self._adding_seconds)
        self._began = time.monotonic()
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Returns the calls that hand the encrypted sum to each site."""
        # Protobuf reads messages that follow each other as one. Made in one go, it would take several more copies.
        total = io.BytesIO()
        total.write(wire.Total(run=self._run.name).SerializeToString())
        total.writelines(wire.Total(blocks=[block]).SerializeToString() for block in self._total.to_blocks())
        return self._caller.messages(calls.OPEN, self._roster, total.getvalue())

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """Checks that all sites opened the sum and reached the same state, and moves on to the next attempt."""
        states = set()

        def note(name: str, opened: wire.Opened) -> None:
            states.add(opened.blinded_state)
            self._liveness.note_positions(name, self._position, self._attempt)

        self._caller.take(calls.OPEN, replies, self._roster, note)
        if len(states) != 1:
            raise RunFailed("The sites opened one sum but hold different models. Check that their versions match.")
        self._liveness.note_whole_round(self._roster)
        log.info("Run %s: %d sites opened sum %d", self._run.name, len(self._roster), self._attempt)
        self._attempt, self._position = self._attempt + 1, self._attempt
        metrics.PHASES.labels("open").observe(time.monotonic() - self._began)
        metrics.SUMS.inc()
        metrics.LAST_PROGRESS.set_to_current_time()
        return None

    @property
    def _blocks_due(self) -> int:
        return self._run.proposal.blocks[self._attempt - 1]

    def _add(self, name: str, part: wire.Upload) -> None:
        first, began = self._blocks_added[name], time.monotonic()
        self._blocks_added[name] += len(part.blocks)
        if self._blocks_added[name] > self._blocks_due:
            raise Refusal(Code.MALFORMED_MESSAGE)
        self._total.add(part.blocks, first)
        self._adding_seconds += time.monotonic() - began
