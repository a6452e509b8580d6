"""The open streams to sites."""

import logging
import threading
from collections.abc import Collection, Iterator
from queue import SimpleQueue

import grpc

from wardfed.errors import Code
from wardfed.identity.certificates import Role
from wardfed_proto.framing import FramingError, Parcel, from_frames, to_frames
from wardfed_proto.v1.transport_pb2 import Frame
from wardfed_proto.v1.transport_pb2_grpc import SitesServicer
from wardfed_server import metrics
from wardfed_server.access import caller

log = logging.getLogger(__name__)


class Link:
    """One site's stream. Each call gets exactly one answer: the site's first, or SITE_LOST."""

    def __init__(self) -> None:
        self.outbox: SimpleQueue[Parcel | None] = SimpleQueue()
        self.ending: tuple[grpc.StatusCode, str] | None = None
        self._awaited: dict[int, SimpleQueue[Parcel]] = {}
        self._lock = threading.Lock()

    def call(self, parcel: Parcel, answers: SimpleQueue[Parcel]) -> None:
        with self._lock:
            if self.ending:
                answers.put(Parcel(parcel.id, refusal=Code.SITE_LOST))
            else:
                self._awaited[parcel.id] = answers
                self.outbox.put(parcel)

    def receive(self, frames: Iterator[Frame]) -> None:
        try:
            for parcel in from_frames(frames):
                with self._lock:
                    if answers := self._awaited.pop(parcel.id, None):
                        answers.put(parcel)
        except FramingError as error:
            self.close(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except grpc.RpcError:
            self.close(grpc.StatusCode.CANCELLED, "the stream broke")
        finally:
            self.close(grpc.StatusCode.OK, "the site hung up")

    def close(self, status: grpc.StatusCode, reason: str) -> None:
        with self._lock:
            self.ending = self.ending or (status, reason)
            while self._awaited:
                parcel_id, answers = self._awaited.popitem()
                answers.put(Parcel(parcel_id, refusal=Code.SITE_LOST))
            self.outbox.put(None)


class SiteLinks(SitesServicer):
    def __init__(self) -> None:
        self._links: dict[str, Link] = {}
        self._changed = threading.Condition()
        metrics.CONNECTED_SITES.set_function(lambda: len(self._links))

    def Connect(self, request_iterator: Iterator[Frame], context: grpc.ServicerContext) -> Iterator[Frame]:
        name = caller(context, Role.SITE).name
        link = Link()
        with self._changed:
            if earlier := self._links.get(name):
                earlier.close(grpc.StatusCode.ABORTED, "the same site connected again")
            self._links[name] = link
            self._changed.notify_all()
        log.info("%s connected", name)
        threading.Thread(target=link.receive, args=(request_iterator,), daemon=True).start()
        try:
            for parcel in iter(link.outbox.get, None):
                yield from to_frames(parcel)
        finally:
            link.close(grpc.StatusCode.CANCELLED, "the stream broke")
            with self._changed:
                if self._links.get(name) is link:
                    del self._links[name]
        if link.ending:
            log.info("%s left: %s", name, link.ending[1])
            context.set_code(link.ending[0])
            context.set_details(link.ending[1])

    def wait_for(self, names: Collection[str], timeout: float) -> dict[str, Link]:
        """The links to these sites, once all are there. After the timeout, those that are."""
        with self._changed:
            self._changed.wait_for(lambda: all(name in self._links for name in names), timeout)
            return {name: self._links[name] for name in names if name in self._links}
