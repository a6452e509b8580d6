"""The calls that a site answers, each with its Flower message type and its two bodies."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from google.protobuf.message import DecodeError, Message

from wardfed.digests import digest_of
from wardfed.errors import Code, Refusal
from wardfed.identity.signatures import Signed
from wardfed.limits import MOST_MESSAGE_BYTES, MOST_SITES
from wardfed_proto.v1 import protocol_pb2 as wire

Request = TypeVar("Request", bound=Message)
Reply = TypeVar("Reply", bound=Message)

RUN_NAME_PATTERN = r"[a-z0-9][a-z0-9-]{0,63}"
PROPOSAL_TOPIC = b"proposal"


@dataclass(frozen=True)
class Call(Generic[Request, Reply]):
    message_type: str
    request: type[Request]
    reply: type[Reply]
    most_reply_bytes: int = 2**12  # Small by default, since some replies are passed on to every site.


PROPOSE = Call("query.propose", wire.Signed, wire.Nothing)
OFFER = Call("query.offer", wire.Epoch, wire.Signed)
DEAL = Call("query.deal", wire.Offers, wire.Shares, MOST_SITES * 2**15)
JOIN = Call("query.join", wire.Join, wire.Nothing)
CONTRIBUTE = Call("train.contribute", wire.Attempt, wire.Ciphertexts, MOST_MESSAGE_BYTES)
OPEN = Call("evaluate.open", wire.Ciphertexts, wire.Opened)
FINISH = Call("query.finish", wire.Finish, wire.Sealed, MOST_MESSAGE_BYTES)
ABANDON = Call("query.abandon", wire.Nothing, wire.Nothing)

MESSAGE_TYPES = {call.message_type for call in (PROPOSE, OFFER, DEAL, JOIN, CONTRIBUTE, OPEN, FINISH, ABANDON)}


def model_topic(run: str) -> bytes:
    return digest_of("finished model", run)


def parse(kind: type[Reply], body: bytes) -> Reply:
    try:
        return kind.FromString(body)
    except DecodeError:
        raise Refusal(Code.MALFORMED_MESSAGE) from None


def signed_to_wire(signed: Signed) -> wire.Signed:
    return wire.Signed(certificate=signed.certificate, body=signed.body, signature=signed.signature)


def signed_from_wire(signed: wire.Signed) -> Signed:
    return Signed(signed.certificate, signed.body, signed.signature)
