"""What each site is asked outside the running run: its decision on a proposal, and to close a run that has ended."""

import logging
import random
import time

from cryptography.hazmat.primitives.serialization import Encoding

from wardfed.errors import CannotWrite, Code
from wardfed_proto import calls, logs
from wardfed_proto.backoff import Backoff
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2 import RunStatus
from wardfed_server.rounds.approvals import awaits_start, note_answer, place_in_queue
from wardfed_server.rounds.relay import endorsements
from wardfed_server.runs import RunStore, has_ended
from wardfed_server.transport.caller import Caller, SitesFailed
from wardfed_server.transport.grid import StreamGrid
from wardfed_server.transport.links import Link, SiteLinks

log = logging.getLogger(__name__)

_BACKOFF = Backoff(first_seconds=1.0, longest_seconds=600.0)  # Each try adds to the sites' audit logs.


class BackgroundTasks:
    """Asks one site for its decisions, and closes its ended runs, on a thread that holds up no other site."""

    def __init__(self, link: Link, links: SiteLinks, runs: RunStore, deadline: float) -> None:
        self._link = link
        self._links = links
        self._runs = runs
        self._deadline = deadline
        self._filed: set[str] = set()
        self._lacks_model: set[str] = set()
        self._retries: dict[str, tuple[float, float]] = {}  # By run: the next pause, and when a try is due.

    def run(self) -> None:
        """Goes through the site's runs again and again, until its link ends."""
        while not self._link.ending:
            for status in self._runs.all():
                site = status.sites.get(self._link.name)
                pause, due = self._retries.get(status.run, (_BACKOFF.first_seconds, 0.0))
                try:
                    if site is not None and awaits_start(status):
                        self._ask_decision(status)
                    elif site is not None and has_ended(status) and not site.closed and time.monotonic() >= due:
                        self._close(status)
                except (SitesFailed, CannotWrite):
                    self._retries[status.run] = _BACKOFF.after(pause), time.monotonic() + pause
            self._runs.rest(self._link.polling_seconds)

    def _ask_decision(self, status: RunStatus) -> None:
        name, run, refusal = self._link.name, status.run, None
        try:
            if run in self._filed:
                self._caller(status).ask_one(calls.DECISION, name, wire.RunName(run=run))
            else:
                proposed = wire.Proposed(run=run, proposal=self._runs.proposal(run))
                self._caller(status).ask_one(calls.PROPOSE, name, proposed)
        except SitesFailed as failed:
            refusal = failed.codes[name]
        if refusal in (None, Code.AWAITING_APPROVAL, Code.DECLINED):
            self._filed.add(run)
        else:
            self._filed.discard(run)
        with self._runs.changing(run) as latest:
            if awaits_start(latest):
                note_answer(latest, name, refusal)
                place_in_queue(latest)

    def _close(self, status: RunStatus) -> None:
        name, run, caller = self._link.name, status.run, self._caller(status)
        lacks_model = run in self._lacks_model or caller.ask_one(calls.CLOSE, name, wire.RunName(run=run)).lacks_model
        if deliver := lacks_model and status.state == RunStatus.FINISHED:
            self._lacks_model.add(run)
            holders = [holder for holder in caller.connected() if status.sites[holder].has_model]
            quorum = wire.Proposal.FromString(self._runs.proposal(run).body).colluders + 1
            if len(holders) < quorum:
                return
            request = wire.Endorse(run=run, recipient=self._link.certificate.public_bytes(Encoding.DER))
            # Drawn anew each time, so that a holder that cannot answer is no lasting obstacle.
            sealed = endorsements(caller, calls.FINISH, random.sample(holders, quorum), request)
            self._lacks_model.remove(run)
            caller.ask_one(calls.DELIVER, name, wire.Endorsed(run=run, from_sites=sealed))
            with logs.about(run=run):
                log.info("%s has received the model of run %s", name, run)
        with self._runs.changing(run) as latest:
            latest.sites[name].closed = True
            latest.sites[name].has_model |= deliver

    def _caller(self, status: RunStatus) -> Caller:
        return Caller(StreamGrid(status.run, status.sites, self._links), status.sites, self._deadline)
