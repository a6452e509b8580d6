"""The way to an aggregator under stock Flower: a SuperNode brings each call to a Unix socket.

A SuperNode runs whatever code it is sent, so it counts as part of the aggregator, and gets what that would.
"""

import logging
import secrets
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc

from wardfed.errors import Code, Refusal, UserError
from wardfed.limits import MOST_MESSAGE_BYTES
from wardfed_client.folder import SiteFolder
from wardfed_client.transport.presence import Presence
from wardfed_proto.endpoints import PROTOCOL_VERSION, version_mismatch
from wardfed_proto.framing import Parcel
from wardfed_proto.relayed import PING_SECONDS, checked_call, signed_answer
from wardfed_proto.v1.protocol_pb2 import Signed
from wardfed_proto.v1.relay_pb2_grpc import RelayServicer, add_RelayServicer_to_server

log = logging.getLogger(__name__)

_MOST_CALLS = 4
_ENVELOPE_BYTES = 2**14
_SILENT = "no call has come from the SuperNode lately"


class Relay(RelayServicer):
    """Checks each call that a SuperNode brings, and signs the answer. It is for one thread.

    A call must carry the ticket from the answer before it, so that none can be replayed.
    """

    def __init__(self, folder: SiteFolder, answer: Callable[[Parcel], Parcel]) -> None:
        self._folder = folder
        self._answer = answer
        self._ticket = secrets.token_bytes(16)
        self._linked_until = 0.0
        self._problem = _SILENT

    @property
    def presence(self) -> Presence:
        """Whether calls have been coming lately and, if not, why."""
        connected = time.monotonic() < self._linked_until
        return Presence(connected=connected, reason="" if connected else self._problem)

    def Carry(self, request: Signed, context: grpc.ServicerContext) -> Signed:
        """Returns the signed answer to one signed call, or fails with a text that quotes no patient."""
        try:
            return self._carry(request)
        except (Refusal, _OtherVersion) as refusal:
            self._problem = f"a call was refused: {refusal}"
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(refusal))
        except Exception as error:  # gRPC would pass its text on.
            self._problem = str(error) if isinstance(error, UserError) else type(error).__name__
            context.abort(grpc.StatusCode.INTERNAL, Code.SITE_FAULT.explained)

    def _carry(self, signed: Signed) -> Signed:
        identity, call = self._folder.identity(), checked_call(signed, self._folder.trust())
        if call.protocol_version != PROTOCOL_VERSION:
            raise _OtherVersion(version_mismatch(call.protocol_version, "site"))
        if not secrets.compare_digest(call.ticket, self._ticket):
            return signed_answer(identity, signed, self._ticket, Parcel(refusal=Code.SITE_LOST))
        self._ticket, self._linked_until, self._problem = secrets.token_bytes(16), float("inf"), _SILENT
        try:
            reply = self._answer(Parcel(type=call.type, body=call.body)) if call.type else Parcel()
        finally:
            self._linked_until = time.monotonic() + 3 * PING_SECONDS
        return signed_answer(identity, signed, self._ticket, reply)


class _OtherVersion(Exception):
    pass


def keep_listening(
    folder: SiteFolder, answer: Callable[[Parcel], Parcel], announce: Callable[[Presence], None]
) -> None:
    """Answers the calls that come to the site's socket, for ever. `announce` is told whenever the link changes."""
    relay, announced = Relay(folder, answer), None
    server = listening(relay, socket_of(folder))
    while server.wait_for_termination(0.5):  # True when the time is up.
        if (presence := relay.presence) != announced:
            announce(announced := presence)
            if presence.connected:
                log.info("Connected to the aggregator, through a SuperNode")
            else:
                log.warning("No link to the aggregator: %s", presence.reason)


def socket_of(folder: SiteFolder) -> Path:
    """Returns the path of the site's `relay_socket`, and refuses one inside the site's folder."""
    path = (folder.path / str(folder.config().relay_socket)).resolve()
    if path.is_relative_to(folder.path):
        raise UserError(f"relay_socket must be outside {folder.path}, which a SuperNode must not be able to enter.")
    return path


def listening(relay: Relay, path: Path) -> grpc.Server:
    """Starts a server for `relay` on a Unix socket that its owner and group may use, and returns it."""
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):  # gRPC would take a live socket over.
        probe.connect(str(path))
        raise UserError(f"Another service listens at {path}. Give each site a relay_socket of its own.")
    options = [("grpc.max_receive_message_length", MOST_MESSAGE_BYTES + _ENVELOPE_BYTES)]
    server = grpc.server(ThreadPoolExecutor(1), options=options, maximum_concurrent_rpcs=_MOST_CALLS)
    add_RelayServicer_to_server(relay, server)
    try:
        server.add_insecure_port(f"unix:{path}")
        path.chmod(0o660)
    except (RuntimeError, OSError):
        raise UserError(
            f"Cannot make the socket {path}. Its folder must exist and be writable, its name must be free, "
            "and its path can have 100 characters."
        ) from None
    server.start()
    return server
