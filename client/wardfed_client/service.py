"""The site as a process: it dials the aggregator, answers calls in order, and dials again if cut off."""

import logging
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from queue import SimpleQueue

import grpc

from wardfed.errors import Code
from wardfed_client import metrics
from wardfed_client.app import build_client_app
from wardfed_client.site import Site
from wardfed_proto import calls, flower
from wardfed_proto.endpoints import dial, printable, serve_metrics
from wardfed_proto.framing import FramingError, Parcel, from_frames, to_frames
from wardfed_proto.v1.transport_pb2_grpc import SitesStub

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 3.0
_MOST_UNSENT_REPLIES = 4


def serve(folder: Path) -> None:
    site = Site(folder)
    serve_metrics(site.config.metrics, metrics.REGISTRY)
    answer = answerer(site)
    log.info("%s is dialling %s", site.identity.name, site.config.aggregator)
    pause, last_reason = _FIRST_PAUSE_SECONDS, ""
    while True:
        with dial(site.config.aggregator, site.identity) as channel:
            reason = _converse(SitesStub(channel), answer)
        site.abandon()
        if reason != last_reason:
            log.warning("No link to the aggregator, retrying: %s", reason)
        time.sleep(pause)
        pause, last_reason = min(2 * pause, _LONGEST_PAUSE_SECONDS), reason


def answerer(site: Site) -> Callable[[Parcel], Parcel]:
    app = build_client_app(site)
    context = flower.new_context(flower.numeric_id(site.identity.name))

    def answer(parcel: Parcel) -> Parcel:
        if parcel.type not in calls.MESSAGE_TYPES:
            return Parcel(parcel.id, refusal=Code.MALFORMED_MESSAGE)
        reply = flower.to_parcel(app(flower.request_from(parcel, context.node_id), context), parcel.id)
        metrics.BYTES.labels("down").inc(len(parcel.body))
        metrics.BYTES.labels("up").inc(len(reply.body))
        return reply

    return answer


def _converse(stub: SitesStub, answer: Callable[[Parcel], Parcel]) -> str:
    """Serves one stream, and returns why it ended."""
    outbox: SimpleQueue[Parcel | None] = SimpleQueue()
    try:
        for parcel in from_frames(stub.Connect(chain.from_iterable(map(to_frames, iter(outbox.get, None))))):
            if outbox.qsize() >= _MOST_UNSENT_REPLIES:
                return "the aggregator keeps calling without reading the replies"
            outbox.put(answer(parcel))
    except grpc.RpcError as error:
        return printable(error.details())
    except FramingError as error:
        return str(error)
    finally:
        outbox.put(None)
    return "the aggregator hung up"
