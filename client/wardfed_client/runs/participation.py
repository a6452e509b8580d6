"""A site's side of one accepted run. Whatever the aggregator sends, each attempt's vector is drawn once."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wardfed.digests import digest_of
from wardfed.errors import Code, Refusal
from wardfed.identity.certificates import Identity
from wardfed.identity.signatures import Signed, Trust
from wardfed.learning.checkpoint import Checkpoint
from wardfed.learning.plan import Plan
from wardfed.securesum.agreement import KeyAgreement
from wardfed.securesum.epoch import EpochKeys
from wardfed.securesum.view import View
from wardfed_client import metrics
from wardfed_client.ledger.entries import Charged
from wardfed_client.ledger.ledger import Ledger
from wardfed_client.ledger.state import Account
from wardfed_client.runs.patients import RunPatients
from wardfed_client.runs.workspace import Workspace
from wardfed_proto import logs
from wardfed_proto.readmission import barred_sites

log = logging.getLogger(__name__)


class Participation:
    """A site's keys and shared states in one run, and its steps in the secure aggregation protocol.

    It holds at most two states: the one that its last attempt began from, and the one that came of it.
    """

    def __init__(self, run: str, plan: Plan, patients: RunPatients, workspace: Workspace, ledger: Ledger) -> None:
        self.run = run
        self.checkpoints = workspace.checkpoints()
        self._plan = plan
        self._patients = patients
        self.local = patients.local
        self._workspace = workspace
        self._ledger = ledger
        self._study_digest = plan.study.digest
        self._agreement: KeyAgreement | None = None
        self._keys: EpochKeys | None = None
        self._roster_keys: dict[str, str | None] = {}  # So that ending a trust also ends the epoch.
        self._last_upload = 0  # In this epoch.
        self._awaited: tuple[View, Checkpoint] | None = None

    def checkpoint(self, position: int) -> Checkpoint:
        """Returns the shared state at this position, and refuses if the site does not hold it."""
        if position not in self.checkpoints:
            raise Refusal(Code.OUT_OF_ORDER)
        return self.checkpoints[position]

    def catch_up(self, checkpoint: Checkpoint) -> None:
        """Replaces the site's states with a later one, whose endorsements the caller has checked."""
        if checkpoint.history.position <= max(self.checkpoints, default=-1):
            raise Refusal(Code.OUT_OF_ORDER)
        self._awaited = None
        self._keep(checkpoint)
        self._drop_all_but(checkpoint)

    def offer(self, roster: Sequence[str], identity: Identity, trust: Trust) -> Signed:
        """Begins a key epoch with this roster, if the study allows it, and returns the site's signed offer."""
        study, names = self._plan.study, set(roster)
        if not study.least_roster <= len(names) == len(roster) or not {identity.name} <= names <= set(study.members):
            raise Refusal(Code.BAD_ROSTER)
        self._keys, self._awaited, self._last_upload = None, None, 0
        self._roster_keys = {name: trust.accepted(name) for name in roster}
        self._agreement = KeyAgreement(identity, trust, roster, digest_of(self._study_digest, self.run))
        return self._agreement.offer

    def deal(self, offers: Sequence[Signed]) -> dict[str, Signed]:
        """Returns a signed share of the epoch's secret for each site that made an offer. One site deals for all."""
        if self._agreement is None:
            raise Refusal(Code.OUT_OF_ORDER)
        return self._agreement.deal(offers)

    def join(self, offers: Sequence[Signed], share: Signed) -> None:
        """Works out the epoch's keys from the offers and the site's share.

        It does so once per epoch, so that a key dropped after a failed check cannot be brought back.
        """
        agreement, self._agreement = self._agreement, None
        if agreement is None:
            raise Refusal(Code.OUT_OF_ORDER)
        self._keys = agreement.join(offers, share)

    def contribute(self, number: int, position: int, account: Account, trust: Trust) -> list[bytes]:
        """Returns the site's encrypted blocks for attempt `number`, worked out from the state at `position`.

        A new attempt is charged before anything is returned. A repeat of the last sends the same noised vector.
        """
        if self._keys is None or not max(position, self._last_upload) < number <= len(self._plan.sums):
            raise Refusal(Code.OUT_OF_ORDER)
        self._note_in_log(number)
        if any(trust.accepted(name) != fingerprint for name, fingerprint in self._roster_keys.items()):
            raise Refusal(Code.UNTRUSTED_MEMBER)
        start, private_sum = self.checkpoint(position), self._plan.sums[number - 1]
        view = View(
            study_digest=self._study_digest,
            run=self.run,
            attempt=number,
            roster=self._keys.roster,
            release=private_sum.release.model_dump_json(),
            state_digest=start.digest,
            length=private_sum.length,
        )
        self._awaited = None
        barred = barred_sites(self._plan.study.members, len(self._plan.sums), account.last_roster, account.readmissions)
        if account.last_charge and number <= account.last_charge.attempt:
            noised = self._stored_vector(view, account.last_charge)
        elif barred.intersection(view.roster):
            raise Refusal(Code.BAD_ROSTER)
        else:
            noised = self._draw(view, start)
        self._awaited, self._last_upload = (view, start), number
        with metrics.PHASES.labels("encrypt").time():
            return self._keys.seal(noised, view)

    def open(self, total: Sequence[bytes]) -> bytes:
        """Decrypts and checks the sum that it awaits, stores the next state, and returns that one's blinded digest."""
        awaited, keys = self._awaited, self._keys
        if awaited is None or keys is None:
            raise Refusal(Code.OUT_OF_ORDER)
        view, start = awaited
        self._note_in_log(view.attempt)
        # Whether a tampered sum opens says something about the key, so the key survives only a success.
        self._awaited = self._keys = None
        with metrics.PHASES.labels("decrypt").time():
            integers = keys.open(total, view)
        self._keys = keys
        private_sum = self._plan.sums[view.attempt - 1]
        state = private_sum.advance(start.state, private_sum.quantizer(len(view.roster)).decode(integers))
        self._keep(reached := Checkpoint(state, start.history.with_attempt(view.attempt, view.roster)))
        log.info("Opened sum %d of run %s", view.attempt, self.run)
        return keys.blind(reached.digest)

    def _note_in_log(self, attempt: int) -> None:
        logs.note(round=sum(not private_sum.one_off for private_sum in self._plan.sums[:attempt]), attempt=attempt)

    def _draw(self, view: View, start: Checkpoint) -> NDArray[np.int32]:
        """The vector is stored, then charged. Until the charge is on disk, nothing of it may remain or leave."""
        private_sum = self._plan.sums[view.attempt - 1]
        with metrics.PHASES.labels("train").time():
            contribution = self._patients.contribution(private_sum, start.state)
            noised = private_sum.quantizer(len(view.roster)).encode(contribution)
        charge = Charged(
            run=self.run,
            attempt=view.attempt,
            roster=list(view.roster),
            release=private_sum.release,
            state_digest=view.state_digest.hex(),
            vector_digest=self._workspace.keep_vector(noised),
        )
        with self._ledger.held() as ledger_state:
            last = ledger_state.running(self.run).last_charge
            if last and last.attempt >= view.attempt:
                raise Refusal(Code.OUT_OF_ORDER)
            self._ledger.append(charge)
        private_sum.charged(self.local)
        self._drop_all_but(start)
        return noised

    def _stored_vector(self, view: View, charge: Charged) -> NDArray[np.int32]:
        """Sending the very same vector again, under new masks, costs no privacy."""
        if (view.attempt, view.state_digest.hex()) != (charge.attempt, charge.state_digest):
            raise Refusal(Code.OUT_OF_ORDER)
        if list(view.roster) != charge.roster:
            raise Refusal(Code.BAD_ROSTER)
        return self._workspace.vector(charge.vector_digest)

    def _keep(self, checkpoint: Checkpoint) -> None:
        self._workspace.keep(checkpoint)
        self.checkpoints[checkpoint.history.position] = checkpoint

    def _drop_all_but(self, checkpoint: Checkpoint) -> None:
        position = checkpoint.history.position
        self._workspace.drop(self.checkpoints.keys() - {position})
        self.checkpoints = {position: checkpoint}
