"""A site's side of one accepted run. Whatever the aggregator sends, each planned vector is drawn once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wardfed.digests import digest_of
from wardfed.errors import Code, Refusal
from wardfed.identity.certificates import Identity
from wardfed.identity.signatures import Signed, Trust
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.state import State
from wardfed.limits import MOST_KEY_EPOCHS
from wardfed.models.saved import TrainedModel
from wardfed.securesum.agreement import KeyAgreement
from wardfed.securesum.epoch import EpochKeys
from wardfed.securesum.view import View
from wardfed_client import metrics
from wardfed_client.ledger import Ledger


@dataclass(repr=False)
class _Attempt:
    """One number stands for one roster, release, state and noised vector, so resending it is free."""

    view: View
    state: State
    noised: NDArray[np.int32]
    awaits_total: bool = False
    opened: bool = False


class Participation:
    def __init__(
        self, run: str, plan: Plan, local: LocalData, identity: Identity, trust: Trust, ledger: Ledger
    ) -> None:
        self.run = run
        self._plan = plan
        self._local = local
        self._identity = identity
        self._trust = trust
        self._ledger = ledger
        self._study_digest = plan.study.digest
        self._members = tuple(sorted(plan.study.members))
        self._state = State.initial(plan.study)
        self._attempt: _Attempt | None = None
        self._epoch = 0
        self._agreement: KeyAgreement | None = None
        self._keys: EpochKeys | None = None

    def offer(self, epoch: int) -> Signed:
        if not self._epoch < epoch <= MOST_KEY_EPOCHS:
            raise Refusal(Code.OUT_OF_ORDER)
        self._epoch, self._keys = epoch, None
        run_digest = digest_of(self._study_digest, self.run)
        self._agreement = KeyAgreement(self._identity, self._trust, self._members, run_digest, epoch)
        return self._agreement.offer

    def deal(self, offers: Sequence[Signed]) -> dict[str, Signed]:
        if self._agreement is None:
            raise Refusal(Code.OUT_OF_ORDER)
        return self._agreement.deal(offers)

    def join(self, offers: Sequence[Signed], share: Signed) -> None:
        """Once per epoch, so that a key dropped after a failed check cannot be brought back."""
        agreement, self._agreement = self._agreement, None
        if agreement is None:
            raise Refusal(Code.OUT_OF_ORDER)
        self._keys = agreement.join(offers, share)

    def contribute(self, number: int, roster: Sequence[str]) -> list[bytes]:
        if tuple(roster) != self._members:
            raise Refusal(Code.BAD_ROSTER)
        if self._keys is None:
            raise Refusal(Code.OUT_OF_ORDER)
        if self._attempt is None or number != self._attempt.view.attempt:
            if number != self._sums_opened() + 1 or number > len(self._plan.sums):
                raise Refusal(Code.OUT_OF_ORDER)
            self._attempt = self._draw(number)
        self._attempt.awaits_total = True
        with metrics.PHASES.labels("encrypt").time():
            upload = self._keys.seal(self._attempt.noised, self._attempt.view)
        metrics.UPLOADS.inc()
        return upload

    def open(self, total: Sequence[bytes]) -> bytes:
        attempt, keys = self._attempt, self._keys
        if attempt is None or keys is None or not attempt.awaits_total:
            raise Refusal(Code.OUT_OF_ORDER)
        # Whether a tampered sum opens says something about the key, so the key survives only a success.
        attempt.awaits_total, self._keys = False, None
        with metrics.PHASES.labels("decrypt").time():
            integers = keys.open(total, attempt.view)
        self._keys = keys
        private_sum = self._plan.sums[attempt.view.attempt - 1]
        self._state = private_sum.advance(attempt.state, private_sum.grid(len(self._members)).decode(integers))
        attempt.opened = True
        return keys.blind(self._state.digest)

    def finished_model(self) -> TrainedModel:
        if self._sums_opened() != len(self._plan.sums):
            raise Refusal(Code.OUT_OF_ORDER)
        return self._plan.model_from(self._state)

    def _sums_opened(self) -> int:
        return self._attempt.view.attempt - (not self._attempt.opened) if self._attempt else 0

    def _draw(self, number: int) -> _Attempt:
        """The ledger takes each number once, so not even a fault half-way can lead to a second draw."""
        private_sum = self._plan.sums[number - 1]
        self._ledger.charge(self.run, number, private_sum.release)
        with metrics.PHASES.labels("train").time():
            noised = private_sum.grid(len(self._members)).encode(private_sum.contribute(self._state, self._local))
        view = View(
            study_digest=self._study_digest,
            run=self.run,
            attempt=number,
            roster=self._members,
            release=private_sum.release.model_dump_json(),
            state_digest=self._state.digest,
            length=private_sum.length,
        )
        return _Attempt(view, self._state, noised)
