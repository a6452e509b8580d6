"""Messages of any size up to the limit, as frames that fit gRPC's default limit of 4 MiB."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from wardfed.errors import Code
from wardfed.limits import MOST_MESSAGE_BYTES
from wardfed_proto.v1.transport_pb2 import Frame

CHUNK_BYTES = 2**20


class FramingError(Exception):
    """The stream cannot be read any further."""


@dataclass(frozen=True)
class Parcel:
    id: int = 0
    type: str = ""
    body: bytes = b""
    refusal: Code | None = None


def to_frames(parcel: Parcel) -> Iterator[Frame]:
    body = parcel.body
    yield Frame(id=parcel.id, type=parcel.type, refusal=parcel.refusal or 0, size=len(body), chunk=body[:CHUNK_BYTES])
    for start in range(CHUNK_BYTES, len(body), CHUNK_BYTES):
        yield Frame(chunk=body[start : start + CHUNK_BYTES])


def from_frames(
    frames: Iterable[Frame], most_bytes: Callable[[int], int] = lambda parcel_id: MOST_MESSAGE_BYTES
) -> Iterator[Parcel]:
    stream = iter(frames)
    for header in stream:
        if header.size > (limit := most_bytes(header.id)):
            raise FramingError(f"a message of {header.size:,} bytes is over the limit of {limit:,}")
        if header.refusal not in {0, *Code}:
            raise FramingError("a message has an unknown refusal code")
        body = bytearray(header.chunk)
        while len(body) < header.size:
            if not (chunk := next(stream, Frame()).chunk):
                raise FramingError("a message ended before its stated size")
            body += chunk
        if len(body) > header.size:
            raise FramingError("a message is longer than its stated size")
        yield Parcel(header.id, header.type, bytes(body), Code(header.refusal) if header.refusal else None)
