"""The running site: its records, and its part in each run from acceptance to the finished model."""

import importlib
import logging
from collections import Counter
from dataclasses import replace

from wardfed.errors import Code, Refusal, UserError
from wardfed.history import History
from wardfed.identity.certificates import Member, Role
from wardfed.learning.checkpoint import Checkpoint
from wardfed.learning.device import choose_device
from wardfed.learning.plan import Plan
from wardfed.rates import RateLimit
from wardfed.results.result import Result
from wardfed_client.folder import SiteFolder
from wardfed_client.ledger import entries
from wardfed_client.ledger.state import Account
from wardfed_client.pacing import taking
from wardfed_client.policy import check_network
from wardfed_client.records.data_set import Records, quoting_only_to_file
from wardfed_client.runs.admission import decide, file_proposal, plan_of
from wardfed_client.runs.participation import Participation
from wardfed_client.runs.patients import RunPatients
from wardfed_client.runs.workspace import Workspace
from wardfed_proto.endorsements import Endorsements
from wardfed_proto.v1 import protocol_pb2 as wire

log = logging.getLogger(__name__)

# Each gives an aggregator one more try at the checks on opening.
MOST_FAILED_CHECKS = 8
# Each is kept in the ledger for good.
PROPOSALS_PER_HOUR, PROPOSALS_IN_A_BURST = 10, 100
# Of a run's patients. Turning from one run to another costs no ε, so its time must not be there to average.
LOADS_PER_HOUR, LOADS_IN_A_BURST = 30, 100
_RECALIBRATION_SECONDS = 0.1


class Site:
    """Carries out a hospital's part in each step of a run. A step that it will not take raises Refusal."""

    def __init__(self, folder: SiteFolder) -> None:
        """Tries the records now, so that a fault in them shows before any study needs them."""
        self.folder = folder
        self.faulted: set[str] = set()  # A fault may depend on the batch, so it is not drawn again and again.
        self._failed_checks: Counter[str] = Counter()
        self.new_proposals = RateLimit(PROPOSALS_PER_HOUR / 3600, burst=PROPOSALS_IN_A_BURST)
        self._loads = RateLimit(LOADS_PER_HOUR / 3600, burst=LOADS_IN_A_BURST)
        self._in_hand: tuple[Participation, Account] | None = None
        config = folder.config()
        self._device = choose_device(config.device)
        for name, data_set in config.data_sets.items():
            with quoting_only_to_file(folder.path):
                records = Records(folder.path, data_set)
            try:
                records.check_opt_outs()
            except UserError as error:  # The other data sets can still be used.
                log.warning("No study can use the data set %s. %s", name, error)

    def begin(self, request: wire.Proposed) -> list[int]:
        """Accepts the run or takes it up again, and returns the positions of the states that the site holds."""
        file_proposal(self.folder, request, self.new_proposals)
        self.tidy()  # So that a new reservation never finds working files.
        account = decide(self.folder, request.run, reserve=True)
        if account.finished:
            return [account.finished.history.position]
        return sorted(self._take_up(request.run, may_begin=True)[0].checkpoints)

    def trusted_members(self, run: str) -> list[str]:
        """Returns the accepted fingerprints of those of the run's sites that this site trusts."""
        members = self.folder.ledger.read().account(run).study.members
        return list(filter(None, map(self.folder.trust().accepted, members)))

    def participation(self, run: str) -> Participation:
        """Returns the site's part in a running run, and loads its patients if need be."""
        return self._take_up(run)[0]

    def contribute(self, attempt: wire.Attempt) -> list[bytes]:
        """Returns the site's encrypted blocks for one attempt at a sum, if it still trusts the coordinator."""
        participation, account = self._take_up(attempt.run)
        trust = self.folder.trust()
        if not trust.accepted(account.proposed.coordinator):
            raise Refusal(Code.UNTRUSTED_SIGNER)
        return participation.contribute(attempt.number, attempt.position, account, trust)

    def open(self, total: wire.Total) -> bytes:
        """Decrypts and applies a total, and returns the new checkpoint's blinded digest. Failed checks are counted."""
        try:
            return self.participation(total.run).open(total.blocks)
        except Refusal as refusal:
            if refusal.code == Code.FAILED_CHECK:
                self._failed_checks[total.run] += 1
            raise

    def endorse_state(self, request: wire.Endorse) -> wire.Sealed:
        """Signs the checkpoint at the requested position for another of the study's sites, which is behind."""
        participation, account = self._take_up(request.run)
        endorsements, recipient = self._towards(account, request.recipient)
        if recipient.role != Role.SITE:
            raise Refusal(Code.UNTRUSTED_SIGNER)
        return endorsements.of_state(participation.checkpoint(request.position), recipient, request.with_content)

    def catch_up(self, request: wire.Endorsed) -> None:
        """Takes on the checkpoint that other sites have endorsed, after this site has missed sums."""
        participation, account = self._take_up(request.run)
        participation.catch_up(self._endorsements(account).state_in(request.from_sites))
        log.info("Caught up with run %s", request.run)

    def finish(self, request: wire.Endorse) -> wire.Sealed:
        """Keeps the model, if it has not yet, and endorses it to the coordinator or to a site that was away."""
        ledger_state = self.folder.ledger.read()
        if veto := ledger_state.veto(account := ledger_state.account(request.run)):
            raise Refusal(veto)
        endorsements, recipient = self._towards(account, request.recipient)
        finished = account.finished
        if finished is None:
            last = self.participation(request.run).checkpoint(request.position)
            finished = self._keep_model(request.run, _model(_plan(account, self.folder), last), last.history)
        weights = Result.load(self.folder.models / request.run).arrays if request.with_content else b""
        return endorsements.of_result(bytes.fromhex(finished.model_digest), finished.history, weights, recipient)

    def close(self, run: str) -> bool:
        """Ends the run here, and says whether the site would still take its model."""
        with self.folder.ledger.held() as ledger_state:
            account = ledger_state.accounts.get(run)
            if account and account.is_open:
                self.folder.ledger.append(entries.Closed(run=run))
                log.info("Run %s has ended", run)
        self.tidy()
        return account is not None and ledger_state.lacks_model(account)

    def deliver(self, request: wire.Endorsed) -> None:
        """Checks and keeps the model that other sites have endorsed, for a run whose end this site missed."""
        ledger_state = self.folder.ledger.read()
        if not ledger_state.lacks_model(account := ledger_state.account(request.run)):
            raise Refusal(Code.OUT_OF_ORDER)
        model, history, _ = self._endorsements(account).result_in(request.from_sites, _plan(account, self.folder))
        self._keep_model(request.run, model, history)

    def tidy(self) -> None:
        """Drops the features and keys of runs that have ended."""
        with self.folder.ledger.held() as ledger_state:
            self.folder.work.sweep(ledger_state)
        if self._in_hand and not self._in_hand[1].is_running:
            self._in_hand = None

    def _take_up(self, run: str, *, may_begin: bool = False) -> tuple[Participation, Account]:
        """Returns the run's participation and account.

        The ledger is read for every call, as is the list of allowed networks, so that taking a yes back acts at once.
        """
        account = self.folder.ledger.read().running(run)
        if run in self.faulted:
            raise Refusal(Code.SITE_FAULT)
        if self._failed_checks[run] >= MOST_FAILED_CHECKS:
            raise Refusal(Code.TOO_MANY_FAILED_CHECKS)
        if account.study.pin:
            check_network(account.study, self.folder.config().policy)
        # The very same account, and not only its name: a ledger that was replaced gives new ones.
        if self._in_hand is None or self._in_hand[1] is not account:
            self._in_hand = None
            plan, workspace = _plan(account, self.folder), Workspace(self.folder.work.of_run(run))
            if (is_new := not account.has_begun) and not may_begin:
                raise Refusal(Code.OUT_OF_ORDER)
            if not self._loads.allows_one_more():
                raise Refusal(Code.TOO_MANY_CALLS)
            patients = RunPatients(self.folder, account, plan, workspace, self._device)
            self._in_hand = Participation(run, plan, patients, workspace, self.folder.ledger), account
            if is_new:
                log.info("Accepted run %s of %s, at ε = %g", run, plan.study.name, account.proposed.cost.epsilon)
        return self._in_hand

    def _keep_model(self, run: str, model: Result, history: History) -> entries.Finished:
        finished = entries.Finished(run=run, model_digest=model.digest.hex(), history=history)
        model.save(self.folder.models / run)
        with self.folder.ledger.held():
            self.folder.ledger.append(finished)
        self.tidy()
        log.info("Finished run %s, with %d sums in its model", run, history.sums)
        return finished

    def _endorsements(self, account: Account) -> Endorsements:
        return Endorsements(account.study, account.proposed.run, self.folder.identity(), self.folder.trust())

    def _towards(self, account: Account, certificate: bytes) -> tuple[Endorsements, Member]:
        """Returns the run's endorsements, and the member whose certificate this is.

        Only the study's sites and the coordinator who proposed it may be sent anything.
        """
        endorsements = self._endorsements(account)
        recipient = replace(endorsements.trust, allow_expired=True).member(certificate)
        allowed = {Role.SITE: account.study.members, Role.COORDINATOR: [account.proposed.coordinator]}
        if recipient.name not in allowed.get(recipient.role, []):
            raise Refusal(Code.UNTRUSTED_SIGNER)
        return endorsements, recipient


def _model(plan: Plan, last: Checkpoint) -> Result:
    """Returns the run's result, in a fixed time.

    It is recalibrated only if its evaluation is telling, which the time must not show the aggregator.
    """
    importlib.import_module("wardfed.evaluation.estimates")
    with taking(_RECALIBRATION_SECONDS):
        return plan.result_from(last.state, last.history)


def _plan(account: Account, folder: SiteFolder) -> Plan:
    """Returns the run's plan. It refuses one whose cost an upgrade has changed, since the old cost was reserved."""
    plan = plan_of(account.proposed.study.encode(), folder.config().policy)
    if plan.privacy != account.proposed.cost:
        raise Refusal(Code.INVALID_STUDY)
    return plan
