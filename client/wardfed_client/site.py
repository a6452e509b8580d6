"""What outlives a run at a site: its records, identity and ledger, and the decision to take part."""

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from wardfed.data.features import build_examples
from wardfed.data.formats import read_events
from wardfed.errors import Code, Refusal, UserError
from wardfed.files import write_secret, writing_to
from wardfed.identity.certificates import Identity, Member, Role
from wardfed.identity.sealing import seal
from wardfed.identity.signatures import Signed, Trust, sign
from wardfed.learning.local import LocalData, choose_device
from wardfed.learning.plan import Plan
from wardfed.study.schema import Study
from wardfed_client import metrics
from wardfed_client.config import CONFIG_FILE, Records, SiteConfig
from wardfed_client.ledger import Ledger
from wardfed_client.participation import Participation
from wardfed_proto import calls
from wardfed_proto.v1 import protocol_pb2 as wire

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Accepted:
    participation: Participation
    coordinator: Member


class Site:
    def __init__(self, folder: Path) -> None:
        """Reads the records now, so that a fault in them is a local error and never an answer to a call."""
        self.config = config = SiteConfig.from_file(folder / CONFIG_FILE)
        self.identity = Identity.load(folder, Role.SITE)
        self._folder = folder
        self._trust = Trust(self.identity.authority, config.trusted)
        self._device = choose_device(config.device)
        self._ledger = Ledger(folder / "ledger.sqlite", config.budget)
        self._events = _read_records(folder, config.records)
        self._accepted: _Accepted | None = None
        self._publish_budget()

    @property
    def participation(self) -> Participation:
        return self._current().participation

    def accept(self, signed: Signed) -> None:
        """Refuses on the study, the settings and the ledger alone, before it looks at any record."""
        coordinator = self._trust.signer(signed, calls.PROPOSAL_TOPIC, Role.COORDINATOR)
        proposal = calls.parse(wire.Proposal, signed.body)
        plan = self._plan_for(proposal)
        assert plan.privacy is not None
        self.abandon()
        self._ledger.reserve(proposal.run, plan.study.digest, plan.privacy)
        try:
            local = LocalData(plan.study, build_examples(self._events, plan.study), self._device)
            participation = Participation(proposal.run, plan, local, self.identity, self._trust, self._ledger)
        except BaseException:
            self._ledger.free_if_uncharged(proposal.run)
            raise
        self._publish_budget()
        self._accepted = _Accepted(participation, coordinator)
        log.info("Accepted run %s of %s, at ε = %g", proposal.run, plan.study.name, plan.privacy.epsilon)

    def finish(self, with_weights: bool) -> bytes:
        """Keeps the model, and returns its signed digest in a form that only the coordinator can read."""
        accepted = self._current()
        run, model = accepted.participation.run, accepted.participation.finished_model()
        model.save(self._folder / "models" / run)
        self._accepted = None
        log.info("Finished run %s", run)
        topic = calls.model_topic(run)
        endorsement = wire.Endorsement(
            model_digest=calls.signed_to_wire(sign(self.identity, topic, model.digest)),
            weights=model.weights if with_weights else b"",
        )
        return seal(endorsement.SerializeToString(), accepted.coordinator.public_key, topic)

    def abandon(self) -> None:
        """Drops the run in hand, with its features and keys."""
        accepted, self._accepted = self._accepted, None
        if accepted:
            self._ledger.free_if_uncharged(accepted.participation.run)
            self._publish_budget()

    def _plan_for(self, proposal: wire.Proposal) -> Plan:
        try:
            study = Study.checked(json.loads(proposal.study), "The study")
            if study.digest.hex() not in self.config.approved_studies:
                raise Refusal(Code.STUDY_NOT_APPROVED)
            plan = Plan.of(study)
        except (UserError, ValueError, RecursionError):
            raise Refusal(Code.INVALID_STUDY) from None
        if self.identity.name not in study.members or sorted(proposal.members) != sorted(study.members):
            raise Refusal(Code.BAD_ROSTER)
        if list(proposal.blocks) != plan.blocks or not re.fullmatch(calls.RUN_NAME_PATTERN, proposal.run):
            raise Refusal(Code.MALFORMED_MESSAGE)
        return plan

    def _current(self) -> _Accepted:
        if self._accepted is None:
            raise Refusal(Code.OUT_OF_ORDER)
        return self._accepted

    def _publish_budget(self) -> None:
        metrics.EPSILON_BUDGET.set(self.config.budget.epsilon)
        metrics.EPSILON_RESERVED.set(self._ledger.reserved()[0])


def _read_records(folder: Path, records: Records) -> pl.DataFrame:
    """A reader's message can quote a patient's row, so it goes to a private file and not to the log."""
    report = folder / "records-problem.txt"
    with writing_to(report):
        report.unlink(missing_ok=True)
    try:
        return read_events(folder / records.path, records.format, labelled=True)
    except UserError as error:
        with writing_to(report):
            write_secret(report, f"{error}\n".encode())
        raise UserError(f"The records cannot be read. The cause, which may quote them, is in {report}.") from None
