"""The runs that the aggregator knows, and their status. They live in memory."""

import threading
from collections.abc import Callable, Iterator
from queue import Queue

from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2 import Results, RunStatus

MOST_QUEUED_RUNS = 32
_MOST_KEPT_RUNS = 2 * MOST_QUEUED_RUNS
_ENDED = (RunStatus.FINISHED, RunStatus.FAILED)


class RunRecord:
    def __init__(self, signed_proposal: wire.Signed, proposal: wire.Proposal) -> None:
        self.signed_proposal = signed_proposal
        self.proposal = proposal
        self.results = Results()
        self.status = RunStatus()
        self._changed = threading.Condition()

    def report(self, change: RunStatus) -> None:
        """Fields that `change` leaves out keep their values."""
        with self._changed:
            status = RunStatus()
            status.MergeFrom(self.status)
            status.MergeFrom(change)
            self.status = status
            self._changed.notify_all()

    def watch(self, still_wanted: Callable[[], bool]) -> Iterator[RunStatus]:
        """The latest status after each change, until the run ends."""
        seen = None
        while still_wanted() and (seen is None or seen.state not in _ENDED):
            with self._changed:
                if self.status is seen:
                    self._changed.wait(timeout=1)
                latest = self.status
            if latest is not seen:
                yield (seen := latest)


class RunStore:
    def __init__(self) -> None:
        self.queue: Queue[RunRecord] = Queue(MOST_QUEUED_RUNS)
        self._runs: dict[str, RunRecord] = {}
        self._lock = threading.Lock()

    def add(self, run: RunRecord) -> bool:
        """False if the name is taken. Raises `queue.Full`. The oldest ended run makes room."""
        with self._lock:
            if run.proposal.run in self._runs:
                return False
            self.queue.put_nowait(run)
            self._runs[run.proposal.run] = run
            if len(self._runs) > _MOST_KEPT_RUNS:
                del self._runs[next(iter(self._runs))]
            return True

    def get(self, name: str) -> RunRecord | None:
        return self._runs.get(name)
