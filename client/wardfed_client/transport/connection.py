"""The usual way to the aggregator: the site dials it, answers calls in order, and dials again if cut off."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue

import grpc

from wardfed.errors import UserError
from wardfed.identity.certificates import is_current
from wardfed_client.folder import SiteFolder
from wardfed_client.transport.presence import Presence
from wardfed_proto.backoff import Backoff
from wardfed_proto.endpoints import dial, remote_text
from wardfed_proto.framing import FramingError, Parcel, from_frames, to_frames
from wardfed_proto.v1.transport_pb2 import Frame
from wardfed_proto.v1.transport_pb2_grpc import SitesStub

log = logging.getLogger(__name__)

_BACKOFF = Backoff(first_seconds=0.1, longest_seconds=2.0)
_CHECK_SECONDS = 0.1


def keep_dialling(folder: SiteFolder, answer: Callable[[Parcel], Parcel], announce: Callable[[Presence], None]) -> None:
    """Dials the aggregator and answers its calls, for ever. `announce` is told whenever the link changes."""
    pause, last_reason = _BACKOFF.first_seconds, ""

    def on_link() -> None:
        nonlocal last_reason
        last_reason = ""
        log.info("Connected to the aggregator")
        announce(Presence(connected=True, reason=""))

    while True:
        dialled = time.monotonic()
        reason = _converse(folder, answer, on_link)
        if reason != last_reason:
            log.warning("No link to the aggregator, retrying: %s", reason)
            announce(Presence(reason=reason))
        lasted = time.monotonic() - dialled > _BACKOFF.longest_seconds
        pause, last_reason = _BACKOFF.after(0 if lasted else pause), reason
        time.sleep(pause * random.uniform(0.5, 1))


def _converse(folder: SiteFolder, answer: Callable[[Parcel], Parcel], on_link: Callable[[], None]) -> str:
    """Dials once, and returns why the link ended. A renewed certificate is picked up here."""
    try:
        config, identity = folder.config(), folder.identity()
        if not is_current(identity.certificate):
            return "this site's certificate has expired, or the clock is wrong. Run `wardfed site renew`"
        with dial(config.aggregator, identity, config.proxy) as channel:
            return answer_calls(channel, answer, on_link)
    except UserError as error:
        return str(error)


def answer_calls(
    channel: grpc.Channel, answer: Callable[[Parcel], Parcel], on_link: Callable[[], object] = lambda: None
) -> str:
    """Serves one stream, and returns why it ended."""
    outbox: SimpleQueue[Parcel | None] = SimpleQueue()
    sent = threading.Semaphore(0)

    def frames() -> Iterator[Frame]:
        for reply in iter(outbox.get, None):
            yield from to_frames(reply)
            sent.release()

    try:
        parcels = from_frames(stream := SitesStub(channel).Connect(frames()))
        if next(parcels, None):  # The aggregator's greeting.
            on_link()
        for parcel in parcels:
            outbox.put(answer(parcel))
            # A reply that left during the next call would show, by its delays, when that call's work gave way to sleep.
            while not sent.acquire(timeout=_CHECK_SECONDS) and stream.is_active():
                pass
    except grpc.RpcError as error:
        return remote_text(error.details())
    except FramingError as error:
        return str(error)
    finally:
        outbox.put(None)
    return "the aggregator hung up"
