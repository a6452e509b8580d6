"""A site's state, as each scrape finds it. It comes from the settings and the ledger, never from the records."""

import math
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prometheus_client import Metric

from wardfed.errors import Code, UserError
from wardfed.privacy.units import PATIENT
from wardfed_client.folder import SiteFolder
from wardfed_client.ledger.journal import Unsound
from wardfed_client.ledger.state import LedgerState
from wardfed_client.metrics import ALL
from wardfed_client.policy import AdmissionPolicy
from wardfed_proto.monitoring import certificate_expiry


class Gauges:
    """Reads the gauges of the site at `path` whenever it is called. The service keeps `connected` up to date."""

    def __init__(self, path: Path) -> None:
        self.connected = False
        self._folder = SiteFolder(path)  # Its own, since a ledger is for one thread at a time.
        self._lock = threading.Lock()

    def __call__(self) -> list[Metric]:
        """A file that cannot be read leaves its gauges out. The service's own use of it names the fault."""
        found = [ALL.gauge("connected", "Whether it has a link to the aggregator.", self.connected)]
        with self._lock:
            with suppress(UserError):
                found.append(certificate_expiry(self._folder.identity()))
            with suppress(UserError):
                found.extend(self._of_ledger())
        return found

    def _of_ledger(self) -> Iterator[Metric]:
        try:
            ledger_state = self._folder.ledger.read()
        except Unsound:
            ledger_state = None
        yield ALL.gauge(
            "ledger_sound", "At 0, nothing is sent until the ledger is reconciled.", ledger_state is not None
        )
        if ledger_state:
            yield from _of_runs(policy := self._folder.admission_policy(ledger_state))
            yield from _of_budget(policy)


def _of_runs(policy: AdmissionPolicy) -> Iterator[Metric]:
    open_runs = [account for account in policy.ledger_state.accounts.values() if account.is_open]
    awaiting = sum(policy.answer(account) == Code.AWAITING_APPROVAL for account in open_runs)
    yield ALL.gauge("open_runs", "Runs that were proposed and have not ended.", len(open_runs))
    yield ALL.gauge("runs_awaiting_approval", "Runs on which a person must decide.", awaiting)
    yield ALL.gauge("run_progress_ratio", "Of the latest run that it has accepted.", _progress(policy.ledger_state))


def _progress(ledger_state: LedgerState) -> float:
    accepted = [account for account in reversed(ledger_state.accounts.values()) if account.data_set]
    latest = max(accepted, key=lambda account: account.is_running, default=None)
    return latest.last_charge.attempt / latest.proposed.sums if latest and latest.last_charge else 0.0


def _of_budget(policy: AdmissionPolicy) -> Iterator[Metric]:
    ledger_state, config = policy.ledger_state, policy.config
    bounded = {name: name not in ledger_state.unbounded for name in config.data_sets}
    yield ALL.gauges("patients_bounded", "At 0, a run with a smaller unit has sent sums.", "data_set", bounded)
    for cost in ("epsilon", "delta"):
        budget = ALL.gauges(f"{cost}_budget", "What all runs together may cost.", "data_set", {})
        spent = ALL.gauges(f"{cost}_spent", "A run counts whole from its start.", "data_set", {})
        remaining = ALL.gauges(f"{cost}_remaining", "The budget, less what is spent.", "data_set", {})
        for name, limits in config.data_sets.items():
            for unit in ledger_state.units_of(name, config.policy.units):
                most, total = getattr(limits, cost), getattr(ledger_state.spent_on(name, unit), cost)
                values = [(budget, most), (spent, total), (remaining, max(0.0, most - total))]
                if unit == PATIENT and not bounded[name]:  # Any finite figure would read as a bound.
                    values = [(spent, math.inf)]
                for gauge, value in values:
                    gauge.add_sample(gauge.name, {"data_set": name, "unit": unit}, value)
        yield from (budget, spent, remaining)
