"""Messages of any size up to the limit, as frames that fit gRPC's default limit of 4 MiB."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from wardfed.errors import Code
from wardfed.limits import MOST_MESSAGE_BYTES
from wardfed_proto.v1.transport_pb2 import Frame

CHUNK_BYTES = 2**18  # The aggregator holds a few copies of one for each site.
_LEAST_CHUNK_BYTES = 2**10  # Many tiny ones would take far more memory than the limit on a message.


class FramingError(Exception):
    """The stream cannot be read any further."""


@dataclass(frozen=True)
class Parcel:
    """A call or its answer, as it travels between the aggregator and a site. An answer has the id of its call."""

    id: int = 0
    type: str = ""
    body: bytes = b""
    refusal: Code | None = None
    continues: bool = False  # The body is a part, and the next parcel has more of it.


@dataclass(frozen=True)
class Expected:
    """How large a parcel may be, and whether its reader takes it in parts."""

    most_bytes: int = MOST_MESSAGE_BYTES
    item_bytes: int = 0  # If the body is a list of items of this size, it is handed on in parts as it comes.


def to_frames(parcel: Parcel) -> Iterator[Frame]:
    """Yields a parcel as frames. The first also carries its id, type, refusal and size."""
    body = parcel.body
    yield Frame(id=parcel.id, type=parcel.type, refusal=parcel.refusal or 0, size=len(body), chunk=body[:CHUNK_BYTES])
    for start in range(CHUNK_BYTES, len(body), CHUNK_BYTES):
        yield Frame(chunk=body[start : start + CHUNK_BYTES])


def from_frames(
    frames: Iterable[Frame], expected_of: Callable[[int], Expected] = lambda parcel_id: Expected()
) -> Iterator[Parcel]:
    """Yields the parcels in a stream of frames, and raises FramingError at the first that breaks the rules.

    `expected_of` gives the limits for a parcel's id. They are checked before the rest of its body is read.
    """
    stream = iter(frames)
    for header in stream:
        expected = expected_of(header.id)
        if header.size > (limit := expected.most_bytes):
            raise FramingError(f"a message of {header.size:,} bytes is over the limit of {limit:,}")
        if header.refusal not in {0, *Code}:
            raise FramingError("a message has an unknown refusal code")
        yield from _parcels(header, stream, expected.item_bytes)


def _parcels(header: Frame, stream: Iterator[Frame], item_bytes: int) -> Iterator[Parcel]:
    chunks = [header.chunk]
    received = held = len(chunks[0])
    while received < header.size:
        if 0 < item_bytes <= held:
            held %= item_bytes
            yield Parcel(header.id, header.type, _joined(chunks, keeping=held), continues=True)
        chunks.append(next(stream, Frame()).chunk)
        if not (size := len(chunks[-1])):
            raise FramingError("a message ended before its stated size")
        if size < _LEAST_CHUNK_BYTES and received + size < header.size:
            raise FramingError("a message comes in frames that are too small")
        received, held = received + size, held + size
    if received > header.size:
        raise FramingError("a message is longer than its stated size")
    yield Parcel(header.id, header.type, _joined(chunks), Code(header.refusal) if header.refusal else None)


def _joined(chunks: list[bytes], keeping: int = 0) -> bytes:
    """Moves the bytes out of `chunks`, but for the last `keeping`, so that a waiting stream holds no second copy."""
    last = chunks.pop()
    cut = len(last) - keeping
    body = b"".join([*chunks, memoryview(last)[:cut] if keeping else last])
    chunks[:] = [last[cut:]]
    return body
