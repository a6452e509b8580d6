"""The run in hand, as the `ServerApp` reads and records it."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from wardfed.errors import Code
from wardfed.limits import most_readmissions
from wardfed_proto import logs
from wardfed_proto.readmission import barred_sites, is_readmission
from wardfed_proto.statuses import round_of
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2 import RunStatus
from wardfed_server.runs import RunStore, has_ended

log = logging.getLogger(__name__)


class Stopped(Exception):
    """The coordinator has paused or cancelled the run."""


class ActiveRun:
    """A stored run while the aggregator conducts it. Any change raises Stopped once it is paused or cancelled."""

    def __init__(self, name: str, store: RunStore) -> None:
        self.name = name
        self.signed_proposal = store.proposal(name)
        self.proposal = wire.Proposal.FromString(self.signed_proposal.body)
        self._most_readmissions = most_readmissions(len(self.proposal.members), len(self.proposal.blocks))
        self.traffic: Callable[[], tuple[int, int]] = lambda: (0, 0)
        self._store = store
        self._earlier_traffic = self.status.bytes_up, self.status.bytes_down

    @property
    def status(self) -> RunStatus:
        """The run's latest stored status."""
        status = self._store.get(self.name)
        assert status is not None
        return status

    @property
    def barred(self) -> set[str]:
        """The sites that no further roster may have, because the run has no readmission left."""
        progress = self.status.progress
        return barred_sites(self.proposal.members, len(self.proposal.blocks), progress.roster, progress.readmissions)

    def check(self) -> None:
        """Raises Stopped if the run is paused or has ended."""
        if self.status.paused or has_ended(self.status):
            raise Stopped

    @contextmanager
    def changing(self) -> Iterator[RunStatus]:
        """Gives a copy of the status to edit, and stores any change, with the traffic so far."""
        with self._store.changing(self.name) as status:
            self.check()
            yield status
            if status != self.status:
                status.bytes_up, status.bytes_down = map(sum, zip(self._earlier_traffic, self.traffic(), strict=True))

    def note_refusals(self, refusals: Mapping[str, Code]) -> None:
        """Records what keeps each of these sites out, and clears that for all the others."""
        with self.changing() as status:
            for name, site in status.sites.items():
                site.refusal = refusals.get(name, 0)

    def begin_attempt(self, number: int, roster: list[str], position: int) -> None:
        """Records an attempt's roster and starting position, before any site is asked to contribute."""
        with self.changing() as status:
            progress = status.progress
            readmits = is_readmission(progress.roster, roster)
            progress.readmissions += readmits
            progress.attempt, progress.roster[:], progress.position, progress.pending = number, roster, position, True
            status.state, status.reason = RunStatus.RUNNING, ""
            status.started_at = status.started_at or time.time()
            for name in roster:
                status.sites[name].approved, status.sites[name].refusal = True, 0
        logs.note(round=round_of(status), attempt=number)
        if readmits and progress.readmissions == self._most_readmissions:
            log.warning("Run %s has used its last readmission. A site that leaves now cannot rejoin.", self.name)

    def finish(self, holders: list[str], from_sites: list[wire.Sealed]) -> None:
        """Stores the sealed results, and marks the run as finished and the `holders` as having its model."""
        self._store.keep_results(self.name, from_sites)
        with self.changing() as status:
            status.state, status.reason = RunStatus.FINISHED, ""
            for name in holders:
                status.sites[name].has_model = status.sites[name].closed = True
