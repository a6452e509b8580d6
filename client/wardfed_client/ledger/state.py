"""What the ledger's entries add up to. It is worked out from them alone, so there is no total to edit."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from wardfed.errors import Code, Refusal
from wardfed.privacy.units import PATIENT, UNITS
from wardfed.study.schema import Study
from wardfed_client.ledger import entries
from wardfed_client.ledger.entries import Event, Spending, data_set_and_unit, total_name
from wardfed_proto.readmission import is_readmission


@dataclass
class Account:
    """All that the ledger knows of one run."""

    proposed: entries.Proposed
    data_set: str | None = None  # Set once its cost is reserved.
    approval: entries.Approved | None = None  # The one that it uses up, unless a rule approved it.
    is_refundable: bool = True
    is_bounded: bool = False  # Its workload has been drawn.
    last_charge: entries.Charged | None = None
    charges: int = 0
    readmissions: int = 0
    finished: entries.Finished | None = None
    closed: bool = False
    stopped: Code | None = None  # By this site.
    carried: bool = False  # Its cost is part of a reconciled total.

    @cached_property
    def study(self) -> Study:
        """The proposed study, parsed from its stored text."""
        return Study.from_bytes(self.proposed.study)

    @property
    def is_open(self) -> bool:
        """Whether the run has not yet finished, been closed, or been stopped by this site."""
        return not (self.closed or self.stopped or self.finished)

    @property
    def is_running(self) -> bool:
        """Whether the run is open and its cost has been reserved."""
        return self.is_open and self.data_set is not None

    @property
    def has_begun(self) -> bool:
        """Whether something of its patients may have left, after which they and its draws are fixed."""
        return self.is_bounded or self.charges > 0

    @property
    def holds_reservation(self) -> bool:
        """Whether the run's cost counts towards the totals, other than as part of a reconciled one.

        A reservation is for good, since the time of even the first answer shows the run's workload. Only version 1 of
        the ledger gave one back, if the run had uploaded nothing.
        """
        return not self.carried and (self.is_running or self.charges > 0 or not self.is_refundable)

    @property
    def last_roster(self) -> list[str]:
        """The roster of the last attempt that was charged, which is empty before the first."""
        return self.last_charge.roster if self.last_charge else []


@dataclass
class LedgerState:
    """The ledger's runs by name, the latest decision on each study by digest, and what a reconciliation carried."""

    accounts: dict[str, Account] = field(default_factory=dict)
    decisions: dict[str, entries.Approved | entries.Refused] = field(default_factory=dict)
    carried: entries.Memory = field(default_factory=entries.Memory)
    rule_suspended: bool = False  # From a reconciliation until a person next approves.
    unbounded: set[str] = field(default_factory=set)  # The data sets whose patients no ε protects any more.

    def account(self, run: str) -> Account:
        """Returns a run's account, and refuses a run that was never proposed."""
        if run not in self.accounts:
            raise Refusal(Code.UNKNOWN_RUN)
        return self.accounts[run]

    def running(self, run: str) -> Account:
        """Returns a run's account, and refuses a run that is not running."""
        account = self.account(run)
        if not account.is_running:
            raise Refusal(account.stopped or Code.OUT_OF_ORDER)
        return account

    def totals(self) -> dict[str, Spending]:
        """Returns all spending, by `total_name`.

        Costs are added plainly, which holds even if a study depends on earlier results.
        """
        costs = {name: [(total.epsilon, total.delta)] for name, total in self.carried.spent.items()}
        for account in self.accounts.values():
            if account.data_set and account.holds_reservation:
                cost = account.proposed.cost
                costs.setdefault(total_name(account.data_set, cost.unit), []).append((cost.epsilon, cost.delta))
        totals = {name: map(math.fsum, zip(*parts, strict=True)) for name, parts in costs.items()}
        return {name: Spending(epsilon=epsilon, delta=delta) for name, (epsilon, delta) in totals.items()}

    def spent_on(self, data_set: str, unit: str) -> Spending:
        """Returns what one data set has spent in one unit of privacy."""
        return self.totals().get(total_name(data_set, unit), Spending())

    def spent(self) -> dict[str, Spending]:
        """Returns the spending per patient of each data set that has spent anything in any unit."""
        return {data_set: self.spent_on(data_set, PATIENT) for data_set, _ in map(data_set_and_unit, self.totals())}

    def units_of(self, data_set: str, allowed: Collection[str]) -> list[str]:
        """Returns the units with a total to show: the patient, and any that is allowed or has been spent in."""
        totals = self.totals()
        return [unit for unit in UNITS if unit in (PATIENT, *allowed) or total_name(data_set, unit) in totals]

    def memory(self) -> entries.Memory:
        """Returns what the head keeps: the totals, the refused studies, and the names of accepted runs."""
        return entries.Memory(
            spent=self.totals(),
            refused_studies=[digest for digest, one in self.decisions.items() if isinstance(one, entries.Refused)],
            used_runs=sorted({*self.carried.used_runs, *(run for run, one in self.accounts.items() if one.data_set)}),
        )

    def veto(self, account: Account) -> Code | None:
        """Returns why nothing may leave for this run, or None if the hospital has not said so."""
        decision = self.decisions.get(account.proposed.study_digest)
        if account.stopped or not isinstance(decision, entries.Refused):
            return account.stopped
        return Code.DECLINED if decision.kind == "declined" else Code.WITHDRAWN

    def unused_approval(self, proposed: entries.Proposed) -> entries.Approved | None:
        """Returns the approval of this study and coordinator, if there is one with runs left."""
        approval = self.decisions.get(proposed.study_digest)
        if not isinstance(approval, entries.Approved) or approval.coordinator != proposed.coordinator:
            return None
        return approval if self._has_runs_left(approval) else None

    def live_approvals(self) -> list[entries.Approved]:
        """Returns the approvals under which a run can still begin, or is running."""
        approvals = (one for one in self.decisions.values() if isinstance(one, entries.Approved))
        in_use = (account.approval for account in self.accounts.values() if account.is_running)
        return [*filter(self._has_runs_left, approvals), *filter(None, in_use)]

    def refused_studies(self) -> list[Study | None]:
        """Returns the declined and withdrawn studies, with None for one of which only the digest outlived a loss."""
        known = {account.proposed.study_digest: account for account in self.accounts.values()}
        return [known[digest].study if digest in known else None for digest in self.memory().refused_studies]

    def _has_runs_left(self, approval: entries.Approved) -> bool:
        return approval.runs > sum(one.approval is approval and one.holds_reservation for one in self.accounts.values())

    def lacks_model(self, account: Account) -> bool:
        """Says whether a run that the site agreed to has closed without the site getting its result."""
        agreed = account.data_set is not None or self.unused_approval(account.proposed) is not None
        return account.closed and agreed and not (account.finished or self.veto(account))

    def apply(self, event: Event) -> None:
        """Brings the state up to date with one more event."""
        match event:
            case entries.Proposed():
                self.accounts[event.run] = Account(event)
            case entries.Approved():
                self.decisions[event.study_digest], self.rule_suspended = event, False
            case entries.Refused():
                self._stop_study(event)
            case entries.Reserved():
                account = self.accounts[event.run]
                account.data_set = event.data_set
                account.approval = None if event.by_rule else self.unused_approval(account.proposed)
                account.is_refundable = event.refundable
            case entries.Bounded():
                account = self.accounts[event.run]
                account.is_bounded, account.is_refundable = True, False
                self._note_release(account)
            case entries.Charged():
                self._charge(self.accounts[event.run], event)
            case entries.Finished():
                self.accounts[event.run].finished = event
            case entries.Closed():
                self.accounts[event.run].closed = True
            case entries.Reconciled():
                self._start_afresh(event)

    def _charge(self, account: Account, charged: entries.Charged) -> None:
        account.readmissions += account.is_bounded and is_readmission(account.last_roster, charged.roster)
        account.last_charge = charged
        account.charges += 1
        self._note_release(account)

    def _note_release(self, account: Account) -> None:
        if account.data_set and account.proposed.cost.unit != PATIENT:
            self.unbounded.add(account.data_set)

    def _stop_study(self, refused: entries.Refused) -> None:
        self.decisions[refused.study_digest] = refused
        for account in self.accounts.values():
            if account.is_running and account.proposed.study_digest == refused.study_digest:
                account.stopped = Code.WITHDRAWN

    def _start_afresh(self, reconciled: entries.Reconciled) -> None:
        self.carried, self.rule_suspended = reconciled.memory, True
        # A carried total may have been reserved and never sent, but nothing shows that any more.
        self.unbounded |= {name for name, unit in map(data_set_and_unit, self.carried.spent) if unit != PATIENT}
        self.decisions = {
            digest: entries.Refused(kind="declined", study_digest=digest, by=reconciled.by)
            for digest in reconciled.memory.refused_studies
        }
        for account in self.accounts.values():
            account.carried = True
            if account.is_open:
                account.stopped = Code.WITHDRAWN
