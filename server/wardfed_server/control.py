"""The control API, through which a coordinator starts runs, steers them and fetches their results."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from wardfed.errors import Code, Refusal, UserError
from wardfed.identity.names import MEMBER_NAME_PATTERN
from wardfed.limits import MOST_MESSAGE_BYTES, MOST_SITES, MOST_SUMS
from wardfed.securesum.ckks import SUM_BLOCK_BYTES
from wardfed_proto.calls import RUN_NAME_PATTERN, parse
from wardfed_proto.framing import Parcel, to_frames
from wardfed_proto.statuses import state_of
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2 import Members, MembersHeld, Resume, RunStatus
from wardfed_proto.v1.control_pb2_grpc import ControlServicer
from wardfed_proto.v1.transport_pb2 import Frame
from wardfed_server.rounds.approvals import awaits_start, note_answer, place_in_queue
from wardfed_server.runs import RunStore, has_ended
from wardfed_server.transport.links import SiteLinks
from wardfed_server.transport.membership import Membership


class Control(ControlServicer):
    """Serves the coordinator's calls. It only stores what was asked, and the aggregator's own loop acts on that."""

    def __init__(self, runs: RunStore, membership: Membership, links: SiteLinks) -> None:
        self._runs = runs
        self._membership = membership
        self._links = links

    def StartRun(self, request: wire.Signed, context: grpc.ServicerContext) -> RunStatus:
        """Stores a proposal as a new run, and returns its status.

        The signature is for the sites to check: they do not take the aggregator's word for it.
        """
        with _explaining(context):
            return self._runs.add(request, _checked_proposal(request.body))

    def WatchRun(self, request: wire.RunName, context: grpc.ServicerContext) -> Iterator[RunStatus]:
        """Yields a run's status now and after each change, until it ends."""
        yield from self._runs.watch(self._find(request.run, context).run, context.is_active)

    def ListRuns(self, request: wire.Nothing, context: grpc.ServicerContext) -> Iterator[RunStatus]:
        """Yields every run's status, the oldest first."""
        yield from self._runs.all()

    def PauseRun(self, request: wire.RunName, context: grpc.ServicerContext) -> RunStatus:
        """Holds a run back until it is resumed, and returns its status."""
        with self._steering(request.run, context) as status:
            status.paused = True
            if status.state > RunStatus.QUEUED:
                status.state, status.reason = RunStatus.QUEUED, ""
        return status

    def ResumeRun(self, request: Resume, context: grpc.ServicerContext) -> RunStatus:
        """Lets a run go on, if asked without the sites that have not decided, and returns its status."""
        with self._steering(request.run, context) as status:
            status.paused = False
            status.without_undecided |= request.without_undecided
            if awaits_start(status):
                place_in_queue(status)
        return status

    def CancelRun(self, request: wire.RunName, context: grpc.ServicerContext) -> RunStatus:
        """Ends a run for good, and returns its status. Cancelling it again changes nothing."""
        if (status := self._find(request.run, context)).state != RunStatus.CANCELLED:
            with self._steering(request.run, context) as status:
                status.state, status.reason = RunStatus.CANCELLED, ""
        return status

    def FetchResults(self, request: wire.RunName, context: grpc.ServicerContext) -> Iterator[Frame]:
        """Yields a finished run's sealed results, as frames."""
        if (status := self._find(request.run, context)).state != RunStatus.FINISHED:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"the run has no model: it is {state_of(status)}")
        yield from to_frames(Parcel(body=self._runs.results(request.run)))

    def InstallMembers(self, request: Members, context: grpc.ServicerContext) -> MembersHeld:
        """Takes up a member list, and returns the one that was in use before, with all known revocations."""
        with _explaining(context):
            earlier = self._membership.install(request.content)
        self.enforce_membership()
        return MembersHeld(earlier_list=earlier.content, revoked=sorted(self._membership.listed.revoked))

    def enforce_membership(self) -> None:
        """Cuts off members who are revoked or have expired, and stops proposals from waiting for a revoked site."""
        self._links.cut_off_non_members()
        for waiting in filter(awaits_start, self._runs.all()):
            if revoked := list(filter(self._membership.is_revoked, waiting.sites)):
                with self._runs.changing(waiting.run) as status:
                    if awaits_start(status):
                        for name in revoked:
                            note_answer(status, name, Code.REVOKED)
                        place_in_queue(status)

    def _find(self, run: str, context: grpc.ServicerContext) -> RunStatus:
        return self._runs.get(run) or context.abort(grpc.StatusCode.NOT_FOUND, "there is no such run")

    @contextmanager
    def _steering(self, run: str, context: grpc.ServicerContext) -> Iterator[RunStatus]:
        with _explaining(context), self._runs.changing(self._find(run, context).run) as status:
            if has_ended(status):
                raise UserError(f"the run is {state_of(status)} already")
            yield status


@contextmanager
def _explaining(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))


def _checked_proposal(body: bytes) -> wire.Proposal:
    try:
        proposal = parse(wire.Proposal, body)
    except Refusal:
        raise UserError("the proposal is malformed") from None
    members, blocks = proposal.members, proposal.blocks
    if not re.fullmatch(RUN_NAME_PATTERN, proposal.run):
        raise UserError("a run's name is up to 40 lower-case letters, digits and hyphens")
    if not 2 <= len(set(members)) == len(members) <= MOST_SITES:
        raise UserError(f"a run needs 2 to {MOST_SITES} distinct members")
    if not all(re.fullmatch(MEMBER_NAME_PATTERN, name) for name in members):
        raise UserError("a member's name is not valid")
    if not 1 <= len(blocks) <= MOST_SUMS or len(proposal.one_offs) > len(blocks):
        raise UserError(f"a run has 1 to {MOST_SUMS:,} sums")
    if not 1 <= min(blocks) <= max(blocks) <= MOST_MESSAGE_BYTES // SUM_BLOCK_BYTES:
        raise UserError("a sum is empty or over the limit on a message's size")
    if not max(1, proposal.colluders) < proposal.least_roster <= len(members):
        raise UserError("the least roster must exceed the colluders, and be from 2 to the number of members")
    if len(proposal.title) > 80:
        raise UserError("a run's title is up to 80 characters")
    return proposal
