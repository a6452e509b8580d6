"""The coordinator's side of the control API."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeVar

import grpc

from wardfed.errors import RunFailed, UserError
from wardfed.identity.certificates import Identity, is_current
from wardfed.identity.members import MEMBERS_FILE, MemberList
from wardfed.identity.signatures import sign
from wardfed_coordinator.authority.registry import CaughtUp, Registry
from wardfed_proto import calls
from wardfed_proto.endpoints import dial, remote_text
from wardfed_proto.framing import FramingError, Parcel, from_frames
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2 import Members, MembersHeld, Resume, RunStatus
from wardfed_proto.v1.control_pb2_grpc import ControlStub

if TYPE_CHECKING:
    from wardfed.learning.plan import Plan

Result = TypeVar("Result")

_CALL_SECONDS = 30
_FETCH_SECONDS = 3600
_POLLING_SECONDS = 0.1  # It need not grow, since the channel backs off by itself.
_NO_LINK = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_MISTAKES = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.FAILED_PRECONDITION)


def signed_proposal(plan: Plan, run: str, identity: Identity) -> wire.Signed:
    """Returns the proposal to carry out `plan` as the named run, signed by the coordinator's `identity`."""
    from wardfed_proto.proposals import proposal_of

    return calls.signed_to_wire(sign(identity, calls.PROPOSAL_TOPIC, proposal_of(plan, run).SerializeToString()))


class Control(AbstractContextManager["Control"]):
    """A connection to the aggregator, through which the coordinator starts and steers runs.

    Every call can be repeated safely, so one that finds no link is tried again for `patience` seconds. `on_no_link` is
    told the cause each time.
    """

    def __init__(
        self, registry: Registry, patience: float = 5, on_no_link: Callable[[str], object] = lambda cause: None
    ) -> None:
        self._on_no_link = on_no_link
        self._registry = registry
        self._patience = patience
        self._address, self._identity = registry.config().aggregator, registry.identity()
        if not is_current(self._identity.certificate):
            raise UserError("The coordinator's certificate has expired. Repeat `consortium init` to renew it.")
        self.channel = dial(self._address, self._identity)
        self._stub = ControlStub(self.channel)

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def install_members(self) -> CaughtUp | None:
        """Passes the list on, and catches up if the aggregator had one that this folder has lost."""
        held, caught_up = self._send_members(), None
        if held.earlier_list:
            earlier = MemberList.parse(held.earlier_list, self._identity.authority, "The aggregator's member list")
            if caught_up := self._registry.catch_up(earlier):
                self._send_members()
        # Nothing is revoked on the aggregator's word alone, or it could expel any site for good.
        standing = self._registry.members().in_good_standing
        if names := ", ".join(sorted(name for name, one in standing.items() if one.fingerprint in held.revoked)):
            raise UserError(
                f"The aggregator refuses {names} as revoked, and this folder has no record of that. Was it restored "
                f"from a backup? Give `consortium catch-up` a {MEMBERS_FILE} that has the revocation, "
                "or, if you know that it was made, repeat it with `consortium revoke`."
            )
        return caught_up

    def _send_members(self) -> MembersHeld:
        members = Members(content=self._registry.members().content)
        return self._call(lambda: self._stub.InstallMembers(members, _CALL_SECONDS))

    def start(self, plan: Plan, run: str) -> RunStatus:
        """Passes the member list on, proposes `plan` as the named run, and returns the run's status."""
        if caught_up := self.install_members():  # The plan's sites were chosen from the old list.
            raise UserError(
                f"This folder was behind the aggregator's member list, as after a restore. {caught_up} "
                f"Send {self._registry.path / MEMBERS_FILE} to the members, and start the run again."
            )
        proposal = signed_proposal(plan, run, self._identity)
        return self._call(lambda: self._stub.StartRun(proposal, _CALL_SECONDS))

    def runs(self) -> list[RunStatus]:
        """Returns every run's status, the oldest first."""
        return self._call(lambda: list(self._stub.ListRuns(wire.Nothing(), _CALL_SECONDS)))

    def find(self, run: str | None) -> RunStatus:
        """Returns the status of the named run, or without a name that of the latest."""
        matches = [status for status in self.runs() if run in (None, status.run)]
        if not matches:
            raise UserError(f"There is no run{f' {run!r}' if run else ' yet'}. See `wardfed run list`.")
        return matches[-1]

    def pause(self, run: str) -> RunStatus:
        """Holds a run back until it is resumed, and returns its status."""
        return self._call(lambda: self._stub.PauseRun(wire.RunName(run=run), _CALL_SECONDS))

    def resume(self, run: str, without_undecided: bool = False) -> RunStatus:
        """Lets a run go on, if asked without the sites that have not decided, and returns its status."""
        request = Resume(run=run, without_undecided=without_undecided)
        return self._call(lambda: self._stub.ResumeRun(request, _CALL_SECONDS))

    def cancel(self, run: str) -> RunStatus:
        """Ends a run for good, and returns its status."""
        return self._call(lambda: self._stub.CancelRun(wire.RunName(run=run), _CALL_SECONDS))

    def watch(self, run: str, on_status: Callable[[RunStatus], object]) -> RunStatus:
        """Passes a run's statuses to `on_status` until it ends, across restarts, and returns the last."""

        def follow() -> RunStatus:
            status = RunStatus()
            for status in self._stub.WatchRun(wire.RunName(run=run)):
                on_status(status)
            return status

        return self._call(follow, math.inf)

    def results(self, run: str) -> bytes:
        """Returns a finished run's sealed results, which nothing has checked yet."""

        def fetch() -> bytes:
            frames = self._stub.FetchResults(wire.RunName(run=run), _FETCH_SECONDS)
            return next(from_frames(frames), Parcel()).body

        return self._call(fetch)

    def _call(self, call: Callable[[], Result], patience: float = 0) -> Result:
        deadline = time.monotonic() + (patience or self._patience)
        while True:
            try:
                return call()
            except FramingError as error:
                raise RunFailed(f"The aggregator's answer is damaged: {error}.") from None
            except grpc.RpcError as error:
                cause = remote_text(error.details()).rstrip(".")
                if error.code() in _MISTAKES:
                    raise UserError(f"The aggregator says: {cause}.") from None
                if error.code() not in _NO_LINK or time.monotonic() > deadline:
                    raise RunFailed(f"A call to the aggregator at {self._address} failed: {cause}.") from None
                self._on_no_link(cause)
            time.sleep(_POLLING_SECONDS)
