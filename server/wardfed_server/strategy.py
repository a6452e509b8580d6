"""The Flower strategy. A round's training phase gathers a sum, and its evaluation phase hands it back."""

import logging
from collections.abc import Callable, Iterable, Sequence

from wardfed.errors import Code, Refusal, RunFailed
from wardfed.securesum.adding import EncryptedSum
from wardfed_proto import calls
from wardfed_proto.flower import ArrayRecord, ConfigRecord, Grid, Message, MetricRecord, Strategy
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_server import metrics
from wardfed_server.roster import Roster, SiteRefused

log = logging.getLogger(__name__)


class BlindSum(Strategy):
    """It has no model, so Flower's arrays stay empty."""

    def __init__(self, roster: Roster, blocks: Sequence[int], on_progress: Callable[[int], None]) -> None:
        self.sums_done = 0
        self._roster = roster
        self._blocks = blocks
        self._on_progress = on_progress
        self._total = EncryptedSum()

    def summary(self) -> None:
        log.info("Summing over %d sites, from sum %d", len(self._roster.names), self.sums_done + 1)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        attempt = wire.Attempt(number=self.sums_done + 1, roster=self._roster.names)
        return self._roster.broadcast(calls.CONTRIBUTE, attempt)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[None, None]:
        self._total = EncryptedSum()
        for name, upload in self._roster.answers(calls.CONTRIBUTE, replies, self._roster.names):
            if len(upload.blocks) != self._blocks[self.sums_done]:
                raise SiteRefused(name, Code.MALFORMED_MESSAGE)
            try:
                with metrics.ADDING.time():
                    self._total.add(upload.blocks)
            except Refusal as refusal:
                raise SiteRefused(name, refusal.code) from None
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._roster.broadcast(calls.OPEN, wire.Ciphertexts(blocks=self._total.to_blocks()))

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        # The replies are small. Waiting for all leaves none in flight if one is a refusal.
        answers = self._roster.answers(calls.OPEN, list(replies), self._roster.names)
        if len({opened.blinded_state for _, opened in answers}) != 1:
            raise RunFailed("The sites opened one sum but hold different models. Check that their versions match.")
        self.sums_done += 1
        metrics.SUMS.inc()
        self._on_progress(self.sums_done)
        return None
