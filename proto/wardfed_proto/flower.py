"""The only module that imports Flower: its telemetry must be off first, and some names are private."""

import logging
import os
import time

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

from flwr.app import DEFAULT_TTL, ArrayRecord, ConfigRecord, Context, Error, Message, Metadata, MetricRecord, RecordDict
from flwr.app.message.message import make_message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import Strategy
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from wardfed.digests import digest_of
from wardfed.errors import Code, Refusal
from wardfed_proto.framing import Parcel

__all__ = [
    "ArrayRecord",
    "ClientApp",
    "ConfigRecord",
    "Context",
    "Grid",
    "Message",
    "MetricRecord",
    "RecordDict",
    "Run",
    "ServerApp",
    "Strategy",
]

logging.getLogger("flwr").setLevel(logging.WARNING)

_RECORD = "wardfed"
_AGGREGATOR_NODE = 1


def numeric_id(name: str) -> int:
    """Returns the 63-bit number that stands for a site's or a run's name, since Flower knows both by number."""
    return int.from_bytes(digest_of("flower id", name)[:8]) >> 1


def new_context(node: int = _AGGREGATOR_NODE, run: int = 0) -> Context:
    """Returns an empty Flower context for a node, which by default is the aggregator's."""
    return Context(run_id=run, node_id=node, node_config={}, state=RecordDict(), run_config={})


def enter_run(run: Run) -> None:
    """Sets the process-wide run that Flower stamps on each new message. Our messages name their run themselves."""
    if TaskIdentity._run_id is None:  # A SuperLink has set its own, and would refuse any other.
        TaskIdentity.run_id = TaskIdentity.task_id = run.run_id
        TaskIdentity.node_id = _AGGREGATOR_NODE


def content_of(body: bytes, continues: bool = False) -> RecordDict:
    """Wraps a body as a Flower message's content. `continues` marks it as a part, with more to come."""
    return RecordDict({_RECORD: ConfigRecord({"body": body, "continues": True} if continues else {"body": body})})


def continues(reply: Message) -> bool:
    """Says whether this is only a part of an answer. Our Grid yields an upload in parts, so that none is held whole."""
    return reply.has_content() and "continues" in reply.content.config_records[_RECORD]


def body_of(message: Message) -> bytes:
    """Returns a message's body, or raises the refusal that the message carries."""
    if message.has_error():
        raise Refusal(Code(message.error.code))
    body = message.content.config_records[_RECORD]["body"]
    if not isinstance(body, bytes):
        raise Refusal(Code.MALFORMED_MESSAGE)
    return body


def reply_to(request: Message, answer: bytes | Code, continues: bool = False) -> Message:
    """Returns the Flower reply to `request`, which carries either a body or a refusal's code."""
    if isinstance(answer, Code):
        return Message(Error(int(answer)), reply_to=request)
    return Message(content_of(answer, continues), reply_to=request)


def to_parcel(message: Message, parcel_id: int) -> Parcel:
    """Converts a Flower message to a parcel with this id."""
    if message.has_error():
        return Parcel(parcel_id, refusal=Code(message.error.code))
    return Parcel(parcel_id, message.metadata.message_type, body_of(message))


def request_from(parcel: Parcel, node: int) -> Message:
    """Converts a parcel from the aggregator to the Flower message that the site's `node` receives."""
    metadata = Metadata(
        run_id=0,
        message_id=str(parcel.id),
        src_node_id=_AGGREGATOR_NODE,
        dst_node_id=node,
        reply_to_message_id="",
        group_id="",
        created_at=time.time(),
        ttl=DEFAULT_TTL,
        message_type=parcel.type,
    )
    return make_message(metadata, content_of(parcel.body))
