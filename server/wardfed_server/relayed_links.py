"""Links to sites that stand behind Flower SuperNodes. To the rest of the aggregator they are like any other."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty

import grpc
from cryptography import x509

from wardfed.errors import Code, Refusal
from wardfed_proto.backoff import Backoff
from wardfed_proto.calls import parse
from wardfed_proto.framing import Parcel
from wardfed_proto.relayed import PING_SECONDS, checked_answer, signed_call
from wardfed_proto.v1.protocol_pb2 import Signed
from wardfed_proto.v1.relay_pb2 import RelayedAnswer
from wardfed_proto.v1.transport_pb2 import Frame
from wardfed_server.service import Aggregator
from wardfed_server.transport.links import Link
from wardfed_server.transport.post import Post, Undelivered

log = logging.getLogger(__name__)

# Each call starts a process on the SuperNode, so they are few.
_POLLING_SECONDS = 10.0
_BACKOFF = Backoff(first_seconds=0.5, longest_seconds=30.0)


class Node:
    """One SuperNode, on a thread of its own. Which site it relays for is known from that site's signature."""

    def __init__(self, number: int, post: Post, aggregator: Aggregator) -> None:
        self._number = number
        self._post = post
        self._aggregator = aggregator
        self._ticket = b""

    def keep_linked(self) -> None:
        """Keeps a link to the site behind this SuperNode, for as long as Flower lists the node."""
        pause, last_problem = _BACKOFF.first_seconds, ""
        while self._number in self._post.nodes:
            self._ticket = b""  # So that only a call over a link shows the site that it has one.
            began = time.monotonic()
            try:
                certificate, _ = self._call(Parcel())
            except Undelivered as problem:
                if str(problem) != last_problem:
                    log.warning("No site answers behind SuperNode %d: %s", self._number, problem)
                last_problem = str(problem)
            else:
                link, last_problem = Link(certificate, lambda: None, _POLLING_SECONDS), ""
                log.info("SuperNode %d relays for %s", self._number, link.name)
                with self._aggregator.links.holding(link):
                    link.receive(self._answers(link))
            # Two nodes in front of one site would otherwise take its link from each other all the time.
            lasted = time.monotonic() - began > 2 * _BACKOFF.longest_seconds
            pause = _BACKOFF.after(0 if lasted else pause)
            time.sleep(pause)

    def _answers(self, link: Link) -> Iterator[Frame]:
        """Relays the link's calls and yields the answers, one at a time, since each call needs the last ticket."""
        try:
            while parcel := _next_or_ping(link):
                certificate, answer = self._call(parcel)
                if certificate != link.certificate or answer.refusal == Code.SITE_LOST:
                    raise Undelivered("it has restarted, or has a new certificate")
                if parcel.type:
                    yield Frame(id=parcel.id, refusal=answer.refusal, size=len(answer.body), chunk=answer.body)
        except Undelivered as problem:
            link.close(grpc.StatusCode.UNAVAILABLE, str(problem))

    def _call(self, parcel: Parcel) -> tuple[x509.Certificate, RelayedAnswer]:
        identity = self._aggregator.identity
        call = signed_call(identity, self._ticket, parcel)
        reply = self._post.exchange(self._number, call.SerializeToString())
        try:
            certificate, answer = checked_answer(parse(Signed, reply), call, identity.authority)
        except Refusal:
            raise Undelivered("the answer was not signed, for this call, by a site of the consortium") from None
        if objection := self._aggregator.membership.objection_to(certificate):
            raise Undelivered(objection)
        self._ticket = answer.ticket
        return certificate, answer


def _next_or_ping(link: Link) -> Parcel | None:
    with suppress(Empty):
        parcel = link.outbox.get(timeout=PING_SECONDS)
        return None if link.ending else parcel
    return Parcel()
