"""The control API, through which a coordinator starts a run, watches it and fetches its results."""

import queue
import re
from collections.abc import Iterator

import grpc

from wardfed.errors import Refusal
from wardfed.identity.certificates import Role
from wardfed.identity.names import MEMBER_NAME_PATTERN
from wardfed.limits import MOST_MESSAGE_BYTES, MOST_SITES, MOST_SUMS
from wardfed.securesum.ckks import SUM_BLOCK_BYTES
from wardfed_proto.calls import RUN_NAME_PATTERN, parse
from wardfed_proto.framing import Parcel, to_frames
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2 import RunName, RunStatus
from wardfed_proto.v1.control_pb2_grpc import ControlServicer
from wardfed_proto.v1.transport_pb2 import Frame
from wardfed_server.access import caller
from wardfed_server.runs import MOST_QUEUED_RUNS, RunRecord, RunStore


class Control(ControlServicer):
    def __init__(self, runs: RunStore) -> None:
        self._runs = runs

    def StartRun(self, request: wire.Signed, context: grpc.ServicerContext) -> RunStatus:
        """The signature is for the sites to check: they do not take the aggregator's word for it."""
        caller(context, Role.COORDINATOR)
        try:
            proposal = parse(wire.Proposal, request.body)
        except Refusal:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the proposal is malformed")
        if problem := _problem_with(proposal):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, problem)
        run = RunRecord(request, proposal)
        try:
            if not self._runs.add(run):
                context.abort(grpc.StatusCode.ALREADY_EXISTS, "a run of this name exists")
        except queue.Full:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{MOST_QUEUED_RUNS} runs are already waiting")
        return run.status

    def WatchRun(self, request: RunName, context: grpc.ServicerContext) -> Iterator[RunStatus]:
        yield from self._find(request, context).watch(context.is_active)

    def FetchResults(self, request: RunName, context: grpc.ServicerContext) -> Iterator[Frame]:
        run = self._find(request, context)
        if run.status.state != RunStatus.FINISHED:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "the run has not finished")
        yield from to_frames(Parcel(body=run.results.SerializeToString()))

    def _find(self, request: RunName, context: grpc.ServicerContext) -> RunRecord:
        caller(context, Role.COORDINATOR)
        return self._runs.get(request.run) or context.abort(grpc.StatusCode.NOT_FOUND, "there is no such run")


def _problem_with(proposal: wire.Proposal) -> str | None:
    members = proposal.members
    if not re.fullmatch(RUN_NAME_PATTERN, proposal.run):
        return "a run's name is up to 64 lower-case letters, digits and hyphens"
    if not 2 <= len(set(members)) == len(members) <= MOST_SITES:
        return f"a run needs 2 to {MOST_SITES} distinct members"
    if not all(re.fullmatch(MEMBER_NAME_PATTERN, name) for name in members):
        return "a member's name is not valid"
    if not 1 <= len(proposal.blocks) <= MOST_SUMS:
        return f"a run has 1 to {MOST_SUMS:,} sums"
    if not 1 <= min(proposal.blocks) <= max(proposal.blocks) <= MOST_MESSAGE_BYTES // SUM_BLOCK_BYTES:
        return "a sum is empty or over the limit on a message's size"
    return None
