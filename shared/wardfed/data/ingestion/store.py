"""All events of a data set, however many, handed out in parts that each hold whole patients."""

import io
import secrets
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple

import polars as pl
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from wardfed.data.columns import stacked
from wardfed.data.events import NO_EVENTS
from wardfed.data.ingestion.findings import Findings
from wardfed.data.mapping import Mapping
from wardfed.data.rules.clock import Clock
from wardfed.data.rules.derived import with_derived
from wardfed.dictionary.lookup import Dictionary
from wardfed.errors import CannotWrite

# Events take about 80 bytes each in memory, and a few times that while they become features.
EVENTS_IN_MEMORY = 4_000_000
# Past that, they are written and handed out about this many at a time, which reuses memory and stays in the cache.
_EVENTS_AT_A_TIME = 2**19
_BUCKETS = 128


class _Piece(NamedTuple):
    offset: int
    size: int
    events: int


class EventStore:
    """Holds a data set's events.

    What outgrows memory goes to a nameless temporary file, under a key that ends with the process.
    """

    def __init__(self, dictionary: Dictionary, findings: Findings, clock: Clock | None = None) -> None:
        """Begins an empty store. `clock` is the one that read the times. Without it, they are on one clock already."""
        self.findings = findings
        self._dictionary, self._clock = dictionary, clock or Clock(Mapping())
        self._held: list[pl.DataFrame] = []
        self._events_held = 0
        self._file: IO[bytes] | None = None
        self._cipher = AESGCM(secrets.token_bytes(32))
        self._pieces: dict[int, list[_Piece]] = defaultdict(list)

    def add(self, events: pl.DataFrame) -> None:
        """Takes a batch of events, and spills to the disk once too many are held."""
        self._held.append(events)
        self._events_held += len(events)
        if self._events_held > (_at_a_time() if self._file else EVENTS_IN_MEMORY):
            self._spill()

    def close(self) -> None:
        """Writes out what is still held, so that no later step needs the disk to have room.

        Call it once all is added.
        """
        if self._file:
            self._spill()

    def parts(self) -> Iterator[pl.DataFrame]:
        """Yields all events, with the derived ones, in at least one frame. Each frame holds whole patients."""
        if self._file is None:
            yield with_derived(stacked(self._held or [NO_EVENTS]), self._dictionary, self._clock)
            return
        due: list[_Piece] = []
        for number, pieces in enumerate(self._pieces.values(), start=1):
            due += pieces
            if number == len(self._pieces) or sum(piece.events for piece in due) > _at_a_time():
                yield with_derived(pl.concat(map(self._load, due), rechunk=True), self._dictionary, self._clock)
                due = []

    def frame(self) -> pl.DataFrame:
        """Returns all events in one frame, which must fit in memory."""
        return stacked(list(self.parts()))

    def _spill(self) -> None:
        held, self._held, self._events_held = stacked(self._held or [NO_EVENTS]), [], 0
        try:
            file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for some in held.iter_slices(_EVENTS_AT_A_TIME):
                events = some.with_columns(bucket=pl.col("subject_id").hash() % _BUCKETS)
                for (bucket,), piece in events.partition_by("bucket", as_dict=True, include_key=False).items():
                    self._pieces[bucket].append(self._save(piece, file))
            file.flush()
        except OSError as error:
            raise CannotWrite(
                f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with more room."
            ) from None

    def _save(self, events: pl.DataFrame, file: IO[bytes]) -> _Piece:
        events.write_ipc_stream(plain := io.BytesIO(), compression="lz4")
        offset = file.seek(0, io.SEEK_END)
        size = file.write(self._cipher.encrypt(offset.to_bytes(12), plain.getvalue(), None))
        return _Piece(offset, size, len(events))

    def _load(self, piece: _Piece) -> pl.DataFrame:
        assert self._file is not None
        self._file.seek(piece.offset)
        return pl.read_ipc_stream(self._cipher.decrypt(piece.offset.to_bytes(12), self._file.read(piece.size), None))


def _at_a_time() -> int:
    return min(_EVENTS_AT_A_TIME, EVENTS_IN_MEMORY // 2)
