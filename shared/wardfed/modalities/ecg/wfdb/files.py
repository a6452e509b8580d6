"""One WFDB record's leads and annotations, through the `wfdb` package.

That package takes some paths for URLs or patterns. So it is never given a user's path: it reads copies in memory,
which also lets it read from an archive without patient data reaching the disk.
"""

import secrets
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

import fsspec
import numpy as np
import wfdb
from numpy.typing import NDArray

from wardfed.data.files.discovery import SourceFile
from wardfed.errors import UserError
from wardfed.files import too_large
from wardfed.naming import plain_name

MOST_HOURS = 48
LEAST_RATE, MOST_RATE = 100, 2000
_MOST_SIGNAL_BYTES = 2**30
_MOST_OTHER_BYTES = 2**24  # Of a header or of annotations.
_MILLIVOLTS = {"v": 1e3, "mv": 1.0, "uv": 1e-3, "μv": 1e-3, "nv": 1e-6}
_MILLIVOLTS |= {"volt": 1e3, "millivolt": 1.0, "microvolt": 1e-3}
_NOTHING = "~"  # In place of a segment's or a signal file's name.
_OWN = "@"  # What the copies of a record's own header and annotations are called. No header can name it.

Files = Mapping[PurePath, SourceFile]


class Annotations(NamedTuple):
    """A record's annotations: each one's sample number, time and symbol."""

    samples: NDArray[np.int64]
    seconds: NDArray[np.float64]
    symbols: list[str]


class Lead(NamedTuple):
    """One signal of a record that is a voltage, with its rate in samples a second."""

    name: str
    per_frame: int  # A frame holds this many of its samples.
    rate: float


class Record:
    """One WFDB record, whose signals are read when they are asked for. Get one from `opened`."""

    def __init__(self, header: PurePath, files: Files, folder: str) -> None:
        self._path, self._files, self._folder = header, files, folder
        self._header = self._read_header(header.name, f"{_OWN}.hea")
        self._copied = set[str]()
        self.frame_rate = float(self._header.fs)
        self.is_annotated = header.with_suffix(".atr") in files

    @property
    def segments(self) -> list[PurePath]:
        """The headers of its segments, which are not records of their own."""
        names = (segment.name for segment in getattr(self._header, "segments", ()))
        return [self._path.with_name(f"{name}.hea") for name in names if name != _NOTHING]

    @property
    def signal_files(self) -> set[PurePath]:
        """The signal files that its own header names. They may have any suffix."""
        return {self._path.parent / name for name in _file_names(self._header)}

    @property
    def seconds(self) -> float:
        """The record's length, which is measured from a signal if the header does not give it."""
        if frames := sum(frames or 0 for _, _, frames in self._parts):
            return frames / self.frame_rate
        return max((len(self.signal(lead)) / lead.rate for lead in self.leads[:1]), default=0.0)

    @property
    def other_units(self) -> dict[str, str]:
        """The unit of each named signal that is no voltage."""
        return {signal.name.strip(): signal.units for signal in self._signals if not _millivolts(signal)}

    @cached_property
    def voltages(self) -> list[Lead]:
        """The named signals that are voltages, at any rate."""
        return [lead for lead in dict.fromkeys(map(self._lead, self._signals)) if lead]

    @property
    def leads(self) -> list[Lead]:
        """The voltages that have the rate of an ECG."""
        return [lead for lead in self.voltages if LEAST_RATE <= lead.rate <= MOST_RATE]

    def signal(self, lead: Lead) -> NDArray[np.float64]:
        """Reads a lead in millivolts. NaN marks a sample as invalid, and fills the segments that lack the lead."""
        self._check_length(max(self._header.n_frames or 0, sum(frames or 0 for _, _, frames in self._parts)))
        parts = [np.zeros(0)]
        for name, header, frames in self._parts:
            leads = [self._lead(signal) for signal in header.signals] if header else []
            if lead not in leads or frames == 0:
                parts.append(np.full((frames or 0) * lead.per_frame, np.nan))
                continue
            parts.append(self._read_channel(name, header, leads.index(lead)))
            if header.fs != self.frame_rate or (frames and len(parts[-1]) != frames * lead.per_frame):
                raise UserError(f"{self._path} gives its segment {name} another length or rate than it has. Mend it.")
        self._check_length(sum(map(len, parts)) // lead.per_frame)
        return np.concatenate(parts)

    @cached_property
    def _parts(self) -> list[tuple[str, Any, int | None]]:
        """Each segment's header, by its copy's name, and its frames. A record that is not in segments is one part.

        Segments are read one by one, since the package would join those in mV and those in µV as they are.
        """
        if not hasattr(self._header, "segments"):
            return [(f"{_OWN}.hea", self._header, self._header.n_frames or None)]
        headers = {path.name: self._read_header(path.name, path.name) for path in self.segments}
        if any(hasattr(header, "segments") for header in headers.values()):
            raise UserError(f"{self._path} has a segment that is in segments itself. WFDB does not allow that.")
        return [(name := f"{one.name}.hea", headers.get(name), one.n_frames) for one in self._header.segments]

    @property
    def _signals(self) -> list[Any]:
        return [signal for _, header, _ in self._parts if header for signal in header.signals if signal.name]

    def _lead(self, signal: Any) -> Lead | None:
        if not (plain_name(signal.name or "") and _millivolts(signal)):
            return None
        return Lead(signal.name.strip(), per_frame := signal.samples_per_frame or 1, per_frame * self.frame_rate)

    def _read_channel(self, name: str, header: Any, channel: int) -> NDArray[np.float64]:
        for file_name in _file_names(header) - self._copied:
            self._copy(file_name, file_name, _MOST_SIGNAL_BYTES)
            self._copied.add(file_name)
        with self._reading():
            read = wfdb.read_record(f"{self._folder}/{name}", layout="expanded", channels=[channel])
        values: NDArray[np.float64] = _millivolts(header.signals[channel]) * read.signals.values[0]
        return values

    def annotations(self) -> Annotations:
        """Reads the record's `.atr` file. Raises UserError if that is absent or damaged."""
        copy = self._copy(self._path.with_suffix(".atr").name, f"{_OWN}.atr", _MOST_OTHER_BYTES)
        with self._reading():
            found = wfdb.read_annotations(copy)
        return Annotations(found.sample, found.sample / (found.fs or self.frame_rate), found.symbol)

    def _check_length(self, frames: int) -> None:
        if frames > MOST_HOURS * 3600 * self.frame_rate:
            raise UserError(f"{self._path} is longer than {MOST_HOURS} hours. Cut it into several records.")

    def _read_header(self, name: str, new_name: str) -> Any:
        copy = self._copy(name, new_name, _MOST_OTHER_BYTES)
        with self._reading():
            return wfdb.read_header(copy)

    def _copy(self, name: str, new_name: str, most_bytes: int) -> str:
        if PurePath(name).name != name or not (file := self._files.get(self._path.parent / name)):
            raise UserError(f"{self._path} needs {name!r} beside it. Give the folder that holds both.")
        if not file.size and name.endswith(".hea"):
            raise UserError(f"The record {self._path} is damaged or cut short: {name} is empty. Restore it.")
        if file.size > most_bytes:
            raise too_large(str(file.path), most_bytes)
        with file.open() as stream:
            fsspec.filesystem("memory").pipe_file(copy := f"{self._folder}/{new_name}", stream.read(most_bytes))
        return copy

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            # The package warns of a header's odd date or time, and neither is used here.
            with warnings.catch_warnings(action="ignore"):
                yield
        except Exception as error:  # A damaged file can make the package raise any kind.
            cause = str(error).replace(f"{self._folder}/", "")
            raise UserError(f"The record {self._path} is damaged or cut short ({cause!r:.200}). Restore it.") from None


def _millivolts(signal: Any) -> float:
    """Returns the millivolts in one of the signal's units, or 0 if it is no voltage."""
    return _MILLIVOLTS.get(plain_name(signal.units).replace("volts", "volt"), 0.0)


def _file_names(header: Any) -> set[str]:
    return {signal.file_name for signal in getattr(header, "signals", ())} - {_NOTHING}


@contextmanager
def opened(header: PurePath, files: Files) -> Iterator[Record]:
    """Opens the record with this header, and removes its copies from memory when the block ends."""
    memory, folder = fsspec.filesystem("memory"), f"memory://{secrets.token_hex(16)}"
    try:
        yield Record(header, files, folder)
    finally:
        for copy in memory.find(folder):
            memory.rm_file(copy)
