"""The site's own record of what it agreed to, spent and sent. It is also the audit log."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice

from wardfed.errors import UserError
from wardfed.files import locked, make_private_folder
from wardfed_client.ledger.entries import Created, Event, Memory, Reconciled, Spending
from wardfed_client.ledger.journal import Chain, Entry, Journal, Tip, Unsound
from wardfed_client.ledger.state import LedgerState

_AUDIT_BATCH = 500


class Ledger:
    """Reads and extends the journal under a lock. Any number of processes may, and each object is for one thread."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._state, self._tip = LedgerState(), Tip()
        self._held: Chain | None = None

    @contextmanager
    def held(self) -> Iterator[LedgerState]:
        """Locks and checks the ledger, and gives its state, which nobody else can change until the block ends."""
        with self._lock(), self._journal.chain() as chain:
            self._read_on(chain)
            self._journal.check_against_head(chain)
            self._held = chain
            try:
                yield self._state
            finally:
                self._held = None

    def read(self) -> LedgerState:
        """Returns the checked state as it is now, and keeps no lock."""
        with self.held() as ledger_state:
            return ledger_state

    def append(self, event: Event) -> None:
        """Records an event, inside `held` only. When it returns, both the entry and the new head are on disk."""
        assert self._held is not None
        self._write(self._held, event)

    def audit(self) -> Iterator[Entry]:
        """Yields every entry up to the first fault, which raises. A slow reader does not hold up the service."""
        batch: list[tuple[Entry, Tip]] = []
        while True:
            tip, batch = batch[-1][1] if batch else Tip(), []
            try:
                with self._lock(), self._journal.chain() as chain:
                    batch.extend(islice(chain.after(tip, every_signature=True), _AUDIT_BATCH))
                    if not batch:
                        self._journal.check_against_head(chain)
                        return
            finally:
                yield from (entry for entry, _ in batch)

    def create(self) -> None:
        """Starts a new ledger, unless there is one already, or a head that may remember something."""
        make_private_folder(self._journal.head_folder)
        with self._lock():
            head = self._journal.unverified_head()
            is_blank = head.memory == Memory() if head else not self._journal.head_path.exists()
            if is_blank and not self._journal.path.exists():
                self._journal.create_chain()
                with self._journal.chain() as chain:
                    self._write(chain, Created())

    def reconcile(self, stated: Mapping[str, Spending], by: str) -> Reconciled | None:
        """Makes the ledger usable again at the highest totals known, or returns None if nothing is amiss.

        `stated` is by `total_name`.
        """
        make_private_folder(self._journal.head_folder)
        try:
            known = self.read().memory()
        except Unsound as unsound:
            cause = unsound.cause
        else:
            if known.merged(Memory(spent=dict(stated))).spent == known.spent:
                return None
            cause = "more was spent than it showed"
        with self._lock():
            head = self._journal.unverified_head()
            memory = Memory(spent=dict(stated)).merged(head.memory if head else Memory())
            if not stated:
                try:
                    self._journal.head()
                except Unsound:
                    raise UserError(
                        "Without its head, nothing shows whether the ledger is whole. Give each data set's total "
                        "from your own records, as in --spent records=3.2,2e-5. The ledger's total counts if higher."
                    ) from None
            self._keep_or_set_aside_chain()
            event = Reconciled(cause=cause, memory=memory.merged(self._state.memory()), by=by)
            with self._journal.chain() as chain:
                self._write(chain, event)
            return event

    def _keep_or_set_aside_chain(self) -> None:
        self._state, self._tip = LedgerState(), Tip()
        try:
            with self._journal.chain() as chain:
                self._read_on(chain)
        except Unsound:
            path = self._journal.path
            with suppress(FileNotFoundError):
                path.rename(path.with_name(f"damaged-{time.time_ns()}-{path.name}"))
            self._journal.create_chain()

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """Locks the head's folder, so that the lock also holds between two copies of the site's folder."""
        if not self._journal.head_folder.is_dir():
            raise Unsound(f"its head, {self._journal.head_path}, is missing")
        with locked(self._journal.head_folder):
            yield

    def _read_on(self, chain: Chain) -> None:
        if self._tip.number and not chain.contains(self._tip):
            self._state, self._tip = LedgerState(), Tip()
        try:
            for entry, tip in chain.after(self._tip):
                self._state.apply(entry.event)
                self._tip = tip
        except BaseException as error:
            # What was read before the fault has no signature to vouch for it.
            self._state, self._tip = LedgerState(), Tip()
            if isinstance(error, KeyError):
                raise Unsound("an entry has been edited") from None
            raise

    def _write(self, chain: Chain, event: Event) -> None:
        self._tip = chain.append(self._tip, event)
        self._state.apply(event)
        self._journal.write_head(self._tip, self._state.memory())
