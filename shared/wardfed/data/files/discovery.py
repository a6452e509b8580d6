"""Finds files in a folder, to any depth, and in the archives that publishers ship."""

import codecs
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path, PurePath
from typing import BinaryIO, cast

from wardfed.errors import UserError
from wardfed.files import decode_text, encoding_of, read_limited, too_large, undecodable

ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".zip")
# What an archive may unpack to. Records shrink about tenfold; a decompression bomb, a thousandfold.
_MOST_EXPANSION = 200
_MOST_ARCHIVED_BYTES = 2 * 2**30  # Of the tables in one archive, which are held in memory together.
# A file system or a file server keeps these for itself. They hold deleted files and old copies, if anything.
_SYSTEM_FOLDERS = re.compile(
    r"(?i)lost\+found|system volume information|\$recycle\.bin|recycler|[#@]recycle|[#~]snapshot|@eadir|__macosx"
)
_MARK_BYTES = 4  # The longest byte-order mark, and a multiple of every encoding's code unit.


@dataclass(frozen=True, repr=False)
class SourceFile:
    """A file of records, on the disk or inside an archive, and perhaps compressed with gzip."""

    path: PurePath
    content: Path | bytes  # A member of an archive is held in memory.
    declared_encoding: str | None = None  # The mapping's, where one applies.

    @property
    def size(self) -> int:
        """The number of bytes as stored, before gzip is undone."""
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    @contextmanager
    def open(self) -> Iterator[io.BufferedIOBase]:
        """Opens the file for reading bytes, and undoes gzip if its name ends in `.gz`."""
        try:
            with io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb") as stream:
                yield gzip.open(stream) if self.path.suffix.lower() == ".gz" else stream  # noqa: SIM115
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or "it is damaged or cut short"
            raise UserError(f"Cannot read {self.path}: {cause}.") from None

    @cached_property
    def _start(self) -> bytes:
        with self.open() as stream:
            return stream.read(_MARK_BYTES)

    @property
    def encoding(self) -> str:
        """The codec's name, by the byte-order mark or else by the declared encoding."""
        return codecs.lookup(encoding_of(self._start, self.declared_encoding)).name

    def undecodable(self) -> UserError:
        """Returns the error to raise if the file is not text in its encoding."""
        return undecodable(str(self.path), self._start, self.declared_encoding)

    @contextmanager
    def open_text(self) -> Iterator[io.TextIOWrapper]:
        """Opens the file as text. Line breaks stay as they are written, and so does a byte-order mark."""
        try:
            with self.open() as stream, io.TextIOWrapper(cast(BinaryIO, stream), self.encoding, newline="") as text:
                yield text
        except UnicodeError:
            raise self.undecodable() from None

    def head(self, characters: int) -> str:
        """Returns the whole lines among the first characters."""
        with self.open_text() as stream:
            text = stream.read(characters)
        return (text[: _after_last_line(text)] if len(text) == characters else text).removeprefix("\ufeff")

    def unended_line(self, most_bytes: int) -> str:
        """Returns what follows the last line break, or nothing for a gzip file, in which a cut shows anyway."""
        if self.path.suffix.lower() == ".gz":
            return ""
        with self.open() as stream:
            stream.seek(max(0, self.size - most_bytes) // _MARK_BYTES * _MARK_BYTES)
            text = stream.read().decode(self.encoding, errors="replace")
        return text[start:] if (start := _after_last_line(text)) else ""

    def text(self, most_bytes: int) -> "TextFile":
        """Reads and decodes the whole file. Raises UserError if it holds more than `most_bytes`."""
        with self.open() as stream:
            content = stream.read(min(most_bytes, self.size * _MOST_EXPANSION) + 1)
            if len(content) > most_bytes or stream.read(1):
                raise too_large(str(self.path), most_bytes)
        return TextFile.decode(str(self.path), content, self.declared_encoding)


@dataclass(frozen=True)
class TextFile:
    """A file's decoded text, with the name by which messages call it."""

    name: str
    text: str

    @classmethod
    def read(cls, path: Path, most_bytes: int, declared_encoding: str | None = None) -> "TextFile":
        """Reads and decodes a file on the disk. Raises UserError if it holds more than `most_bytes`."""
        return cls.decode(str(path), read_limited(path, most_bytes), declared_encoding)

    @classmethod
    def decode(cls, name: str, content: bytes, declared_encoding: str | None = None) -> "TextFile":
        """Decodes bytes by their byte-order mark, or else by the declared encoding."""
        return cls(name, decode_text(content, name, declared_encoding))


def _after_last_line(text: str) -> int:
    return max(text.rfind("\n"), text.rfind("\r")) + 1


def files_under(root: Path, *, hidden: bool = False) -> list[Path]:
    """Lists the files under a folder to any depth, or the one file that `root` is.

    Hidden files, and hidden and system folders, are passed over by default. A folder linked twice is read once.
    """
    if not root.is_dir():
        return [root]

    def refuse(error: OSError) -> None:
        if (folder := Path(error.filename)) == root or not _SYSTEM_FOLDERS.fullmatch(folder.name):
            raise UserError(
                f"Cannot read {folder}: {error.strerror}. It could hold records, so make it readable or move it away."
            )

    found: list[Path] = []
    visited = set()
    for name, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        if (resolved := folder.resolve()) in visited:
            folders.clear()
            continue
        visited.add(resolved)
        folders[:] = sorted(child for child in folders if hidden or not _is_hidden(child))
        found.extend(folder / file for file in sorted(files) if hidden or not file.startswith("."))
    return found


def _is_hidden(folder: str) -> bool:
    return folder.startswith(".") or bool(_SYSTEM_FOLDERS.fullmatch(folder))


def source_files(
    root: Path, wanted: Callable[[PurePath], object], declared_encoding: str | None = None
) -> Iterator[SourceFile]:
    """Yields the wanted files under a folder. Archives are looked into only if it has none unpacked."""
    paths = files_under(root)
    unpacked = [SourceFile(path, path, declared_encoding) for path in paths if wanted(path)]
    yield from unpacked
    for archive in () if unpacked else paths:
        if archive.name.lower().endswith(ARCHIVE_SUFFIXES):
            held = 0
            for file in archived_files(archive, wanted, _MOST_ARCHIVED_BYTES, declared_encoding):
                if (held := held + file.size) > _MOST_ARCHIVED_BYTES:
                    raise UserError(f"{archive} holds over {_MOST_ARCHIVED_BYTES >> 30} GiB. Unpack it first.")
                yield file


def archived_names(archive: Path) -> list[str]:
    """Returns the names of an archive's first members, which are enough to recognise a format."""
    with _opening(archive):
        return [name for name, _, _ in islice(_members(archive), 200)]


def archived_files(
    archive: Path, wanted: Callable[[PurePath], object], most_bytes: int, declared_encoding: str | None = None
) -> Iterator[SourceFile]:
    """Yields an archive's wanted members in memory, so that no patient data is unpacked onto the disk."""
    with _opening(archive):
        room = max(2**22, _MOST_EXPANSION * archive.stat().st_size)
        for name, size, read in _members(archive):
            if (room := room - size) < 0:
                raise UserError(f"{archive} unpacks to over {_MOST_EXPANSION} times its size. Unpack it yourself.")
            if wanted(PurePath(name)) and not PurePath(name).name.startswith("."):
                if size > most_bytes:
                    raise too_large(f"{archive}:{name}", most_bytes)
                yield SourceFile(PurePath(f"{archive}/{name}"), read(), declared_encoding)


@contextmanager
def _opening(archive: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error):
        raise UserError(f"The archive {archive} is damaged or unreadable. Download it again.") from None


def _members(archive: Path) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                yield entry.filename, entry.file_size, partial(zipped.read, entry)
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isfile() and (file := tar.extractfile(member)):
                yield member.name, member.size, file.read
        # tarfile takes a cut-off or garbled header for the end of the archive. A true end is all zeros,
        # and reading on to it also verifies the compression's checksum.
        tar.fileobj.seek(tar.offset)
        ending = tar.fileobj.read(2**20)
        if not ending or ending.strip(b"\0"):
            raise tarfile.ReadError
