"""The runs that the aggregator knows, in SQLite. A change is on disk before anything acts on it."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

from wardfed.errors import CannotWrite, Code, UserError
from wardfed.limits import MOST_OPEN_RUNS
from wardfed_proto.statuses import state_of
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2 import Results, RunStatus, SiteStatus
from wardfed_server import metrics

FORMAT_VERSION = 2
# The status changes with every round, so the large parts stand apart from it.
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS statuses (run TEXT PRIMARY KEY, status BLOB NOT NULL) STRICT;
CREATE TABLE IF NOT EXISTS documents (run TEXT, kind TEXT, content BLOB NOT NULL, PRIMARY KEY (run, kind)) STRICT;
"""


def has_ended(status: RunStatus) -> bool:
    """Says whether a run has finished, failed or been cancelled."""
    return status.state >= RunStatus.FINISHED


def is_in_hand(status: RunStatus) -> bool:
    """Says whether the aggregator is conducting this run, even if it has to wait for sites."""
    return status.state in (RunStatus.RUNNING, RunStatus.WAITING)


class RunStore:
    """Each run's status, proposal and results, for any number of threads.

    A status that it hands out never changes: `changing` replaces it.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._changed = threading.Condition()
        self._agenda_changed = threading.Condition()
        try:
            self._database = sqlite3.connect(path, check_same_thread=False)
            self._database.execute("PRAGMA synchronous = EXTRA")
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise UserError(f"{path} was written by a newer wardfed. Upgrade wardfed.")
            with self._database:
                self._database.executescript(_SCHEMA)
                rows = self._database.execute("SELECT run, status FROM statuses ORDER BY rowid")
                self._statuses = {run: RunStatus.FromString(status) for run, status in rows}
                self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        except sqlite3.Error as error:
            raise UserError(f"Cannot open {path}: {error}.") from None

    def add(self, signed: wire.Signed, proposal: wire.Proposal) -> RunStatus:
        """Stores a new run and returns its status. Adding the same open run again changes nothing."""
        with self._changed:
            if known := self._statuses.get(proposal.run):
                if has_ended(known) or self.proposal(proposal.run).body != signed.body:
                    raise UserError(f"a run named {proposal.run} exists")
                return known
            if sum(not has_ended(status) for status in self._statuses.values()) >= MOST_OPEN_RUNS:
                raise UserError(f"{MOST_OPEN_RUNS} runs are open already, which is the limit")
            status = RunStatus(
                run=proposal.run,
                title=proposal.title,
                sites={name: SiteStatus(refusal=Code.SITE_LOST) for name in proposal.members},
                least_roster=proposal.least_roster,
                attempts_planned=len(proposal.blocks),
                one_offs=proposal.one_offs,
                proposed_at=time.time(),
            )
            self._keep(proposal.run, "proposal", signed.SerializeToString())
            self._store(status)
            return status

    def get(self, run: str) -> RunStatus | None:
        """Returns a run's status, or None if there is no such run."""
        return self._statuses.get(run)

    def all(self) -> list[RunStatus]:
        """Returns every run's status, the oldest first."""
        with self._changed:
            return list(self._statuses.values())

    @contextmanager
    def changing(self, run: str) -> Iterator[RunStatus]:
        """Locks the store and gives a copy of a run's status to edit, which is stored unless the block raises."""
        with self._changed:
            before = self._statuses[run]
            yield (status := deepcopy(before))
            if ends := has_ended(status) and not has_ended(before):
                status.ended_at, status.paused = time.time(), False
            if status != before:
                self._store(status)
            if ends:
                metrics.RUNS.labels(state_of(status)).inc()

    def proposal(self, run: str) -> wire.Signed:
        """Returns a run's proposal, as the coordinator signed it."""
        return wire.Signed.FromString(self._document(run, "proposal"))

    def keep_results(self, run: str, from_sites: list[wire.Sealed]) -> None:
        """Stores the sites' sealed endorsements of a run's result, together with its proposal."""
        self._keep(run, "results", Results(proposal=self.proposal(run), from_sites=from_sites).SerializeToString())

    def results(self, run: str) -> bytes:
        """Returns what `keep_results` stored, as a serialised `Results` message."""
        return self._document(run, "results")

    def watch(self, run: str, still_wanted: Callable[[], bool]) -> Iterator[RunStatus]:
        """Yields a run's status now and after each change, until it ends or is no longer wanted."""
        seen = None
        while still_wanted() and (seen is None or not has_ended(seen)):
            with self._changed:
                if self._statuses[run] is seen:
                    self._changed.wait(timeout=1)
                latest = self._statuses[run]
            if latest is not seen:
                yield (seen := latest)

    def rest(self, seconds: float) -> None:
        """Waits so many seconds, or until a run is added or changes its state."""
        with self._agenda_changed:
            self._agenda_changed.wait(seconds)

    def _store(self, status: RunStatus) -> None:
        statement = "INSERT INTO statuses VALUES (?, ?) ON CONFLICT DO UPDATE SET status = excluded.status"
        self._write(statement, status.run, status.SerializeToString())
        before, self._statuses[status.run] = self._statuses.get(status.run), status
        self._changed.notify_all()
        if before is None or (before.state, before.paused) != (status.state, status.paused):
            with self._agenda_changed:
                self._agenda_changed.notify_all()

    def _keep(self, run: str, kind: str, content: bytes) -> None:
        self._write("INSERT OR REPLACE INTO documents VALUES (?, ?, ?)", run, kind, content)

    def _document(self, run: str, kind: str) -> bytes:
        with self._changed:
            query = "SELECT content FROM documents WHERE run = ? AND kind = ?"
            content: bytes = self._database.execute(query, (run, kind)).fetchone()[0]
            return content

    def _write(self, statement: str, *values: str | bytes) -> None:
        try:
            with self._changed, self._database:
                self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise CannotWrite(f"The aggregator cannot write {self._path.name}: {error}.") from None
