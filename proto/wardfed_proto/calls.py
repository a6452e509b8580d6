"""The calls that a site answers, each with its Flower message type and its two bodies."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from google.protobuf.message import DecodeError, Message

from wardfed.errors import Code, Refusal
from wardfed.identity.signatures import Signed
from wardfed.limits import MOST_MESSAGE_BYTES, MOST_SITES
from wardfed_proto.v1 import protocol_pb2 as wire

Request = TypeVar(
    "Request",
    bound=wire.Proposed
    | wire.RunName
    | wire.Endorse
    | wire.Endorsed
    | wire.Epoch
    | wire.Offers
    | wire.Join
    | wire.Attempt
    | wire.Total,
)
Reply = TypeVar("Reply", bound=Message)

RUN_NAME_PATTERN = r"[a-z0-9][a-z0-9-]{0,39}"  # Too short to pass for a digest.
PROPOSAL_TOPIC = b"proposal"


@dataclass(frozen=True)
class Call(Generic[Request, Reply]):
    """One kind of call to a site: its Flower message type, the protobuf types of its bodies, and a reply's limit."""

    message_type: str
    request: type[Request]
    reply: type[Reply]
    most_reply_bytes: int = 2**12  # Small by default, since some replies are passed on to every site.

    @property
    def name(self) -> str:
        """The message type without its category, as the audit log shows it."""
        return self.message_type.partition(".")[2]


PROPOSE = Call("query.propose", wire.Proposed, wire.Nothing)
DECISION = Call("query.decision", wire.RunName, wire.Nothing)
BEGIN = Call("query.begin", wire.Proposed, wire.Standing, 2**14)
ENDORSE_STATE = Call("query.endorse_state", wire.Endorse, wire.Sealed, MOST_MESSAGE_BYTES)
CATCH_UP = Call("query.catch_up", wire.Endorsed, wire.Nothing)
OFFER = Call("query.offer", wire.Epoch, wire.Signed)
DEAL = Call("query.deal", wire.Offers, wire.Shares, MOST_SITES * 2**15)
JOIN = Call("query.join", wire.Join, wire.Nothing)
CONTRIBUTE = Call("train.contribute", wire.Attempt, wire.Upload, MOST_MESSAGE_BYTES)
OPEN = Call("evaluate.open", wire.Total, wire.Opened)
FINISH = Call("query.finish", wire.Endorse, wire.Sealed, MOST_MESSAGE_BYTES)
CLOSE = Call("query.close", wire.RunName, wire.Closed)
DELIVER = Call("query.deliver", wire.Endorsed, wire.Nothing)

BY_MESSAGE_TYPE: dict[str, Call[Any, Any]] = {
    call.message_type: call for call in list(globals().values()) if isinstance(call, Call)
}


def parse(kind: type[Reply], body: bytes) -> Reply:
    """Returns `body` as a protobuf message of this `kind`, and refuses one that is malformed."""
    try:
        return kind.FromString(body)
    except DecodeError:
        raise Refusal(Code.MALFORMED_MESSAGE) from None


def signed_to_wire(signed: Signed) -> wire.Signed:
    """Converts a signed statement to its protobuf form."""
    return wire.Signed(certificate=signed.certificate, body=signed.body, signature=signed.signature)


def signed_from_wire(signed: wire.Signed) -> Signed:
    """Converts a signed statement from its protobuf form, without checking the signature."""
    return Signed(signed.certificate, signed.body, signed.signature)
