"""The open streams to sites."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from queue import SimpleQueue
from typing import Protocol

import grpc
from cryptography import x509

from wardfed.errors import Code
from wardfed.identity.certificates import Member
from wardfed.securesum.ckks import UPLOAD_BLOCK_BYTES
from wardfed_proto import calls
from wardfed_proto.framing import Expected, FramingError, Parcel, from_frames, to_frames
from wardfed_proto.v1.protocol_pb2 import Upload
from wardfed_proto.v1.transport_pb2 import Frame
from wardfed_proto.v1.transport_pb2_grpc import SitesServicer
from wardfed_server.transport.access import certificate_of
from wardfed_server.transport.membership import Membership

log = logging.getLogger(__name__)

_GOODBYE_SECONDS = 1.0
# Any run of an upload's blocks is an Upload too, so it can be added before the rest has come.
_ITEM_BYTES: dict[object, int] = {calls.CONTRIBUTE: Upload(blocks=[bytes(UPLOAD_BLOCK_BYTES)]).ByteSize()}


class Answers(Protocol):
    """Where a link puts the answer to a call."""

    def put(self, parcel: Parcel, /) -> None:
        """Takes an answer or a part of one. It may wait for room, but only with a part that continues."""


class Link:
    """One site's stream. Each call gets exactly one answer, perhaps after parts of one: the site's, or SITE_LOST."""

    def __init__(
        self, certificate: x509.Certificate, cancel: Callable[[], object], polling_seconds: float = 1.0
    ) -> None:
        self.name = Member.of(certificate).name
        self.certificate = certificate
        self.polling_seconds = polling_seconds  # Between questions about a person's decision.
        self.outbox: SimpleQueue[Parcel | None] = SimpleQueue()
        self.ending: tuple[grpc.StatusCode, str] | None = None
        self._cancel = cancel
        self._awaited: dict[int, tuple[Expected, Answers]] = {}
        self._lock = threading.Lock()

    def call(self, parcel: Parcel, answers: Answers) -> None:
        """Queues a call for the site, whose answer will be put into `answers`."""
        with self._lock:
            if self.ending:
                answers.put(Parcel(parcel.id, refusal=Code.SITE_LOST))
            else:
                call = calls.BY_MESSAGE_TYPE[parcel.type]
                self._awaited[parcel.id] = Expected(call.most_reply_bytes, _ITEM_BYTES.get(call, 0)), answers
                self.outbox.put(parcel)

    def receive(self, frames: Iterator[Frame]) -> None:
        """Hands each answer in `frames` to its caller, and closes the link when they end or break the rules."""
        try:
            for parcel in from_frames(frames, self._expected):
                with self._lock:
                    awaited = (self._awaited.get if parcel.continues else self._awaited.pop)(parcel.id, None)
                if awaited:
                    awaited[1].put(parcel)
                del parcel  # Or it would be kept until the site next answers.
        except FramingError as error:
            self.close(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except grpc.RpcError:
            self.close(grpc.StatusCode.CANCELLED, "the stream broke")
        finally:
            self.close(grpc.StatusCode.OK, "the site hung up")

    def close(self, status: grpc.StatusCode, reason: str) -> None:
        """Ends the link for this reason, and answers its open calls with SITE_LOST. Only the first reason counts."""
        with self._lock:
            if self.ending:
                return
            self.ending = status, reason
            while self._awaited:
                parcel_id, (_, answers) = self._awaited.popitem()
                answers.put(Parcel(parcel_id, refusal=Code.SITE_LOST))
            self.outbox.put(None)
        # A site that has stopped reading would otherwise keep its call open.
        timer = threading.Timer(_GOODBYE_SECONDS, self._cancel)
        timer.daemon = True
        timer.start()

    def _expected(self, parcel_id: int) -> Expected:
        """A site only answers, once, so it cannot send faster than it is asked."""
        if awaited := self._awaited.get(parcel_id):
            return awaited[0]
        raise FramingError("a message answers no open call")


class SiteLinks(SitesServicer):
    """Accepts the sites' streams, and keeps the latest link of each."""

    def __init__(self, membership: Membership, attend: Callable[[Link], None]) -> None:
        """`attend` gets a thread of its own for each new link."""
        self._membership = membership
        self._attend = attend
        self._links: dict[str, Link] = {}
        self._lock = threading.Lock()

    def Connect(self, request_iterator: Iterator[Frame], context: grpc.ServicerContext) -> Iterator[Frame]:
        """Serves one site's stream: it yields a greeting and then the calls, and takes the answers in."""
        with self.holding(link := Link(certificate_of(context), context.cancel)):
            threading.Thread(target=link.receive, args=(request_iterator,), daemon=True).start()
            yield Frame()
            yield from chain.from_iterable(map(to_frames, iter(link.outbox.get, None)))
        assert link.ending
        context.set_code(link.ending[0])
        context.set_details(link.ending[1])

    @contextmanager
    def holding(self, link: Link) -> Iterator[None]:
        """Makes `link` its site's only one while the block lasts, and starts its `attend` thread."""
        with self._lock:
            if earlier := self._links.get(link.name):
                earlier.close(grpc.StatusCode.ABORTED, "the same site connected again")
            self._links[link.name] = link
        log.info("%s connected", link.name)
        threading.Thread(target=self._attend, args=(link,), daemon=True).start()
        try:
            yield
        finally:
            link.close(grpc.StatusCode.CANCELLED, "the stream broke")
            with self._lock:
                if self._links.get(link.name) is link:
                    del self._links[link.name]
                    log.info("%s left: %s", link.name, link.ending and link.ending[1])

    def connected(self) -> list[str]:
        """Returns the names of the sites that have an open link."""
        with self._lock:
            return [name for name, link in self._links.items() if not link.ending]

    def call(self, name: str, parcel: Parcel, answers: Answers) -> None:
        """Sends a call to the named site. If that has no link, `answers` gets SITE_LOST or REVOKED at once."""
        if link := self._links.get(name):
            link.call(parcel, answers)
        else:
            answers.put(
                Parcel(parcel.id, refusal=Code.REVOKED if self._membership.is_revoked(name) else Code.SITE_LOST)
            )

    def cut_off_non_members(self) -> None:
        """Closes each link whose certificate has been revoked or has expired."""
        with self._lock:
            for link in self._links.values():
                if objection := self._membership.objection_to(link.certificate):
                    link.close(grpc.StatusCode.UNAUTHENTICATED, objection)
