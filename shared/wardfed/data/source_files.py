"""Finds text files in a folder, to any depth, and in the archives that publishers ship."""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath

from wardfed.errors import UserError
from wardfed.files import decode_text, read_limited, too_large

ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".zip")
# What an archive may unpack to. Records shrink about tenfold; a decompression bomb, a thousandfold.
_MOST_EXPANSION = 200


@dataclass(frozen=True)
class TextFile:
    name: str
    text: str

    @classmethod
    def read(cls, path: Path, most_bytes: int) -> "TextFile":
        return cls.decode(str(path), read_limited(path, most_bytes))

    @classmethod
    def decode(cls, name: str, content: bytes) -> "TextFile":
        return cls(name, decode_text(content, name))


def files_under(root: Path) -> list[Path]:
    """Hidden files and folders are passed over, and a folder that is linked twice is read once."""
    if not root.is_dir():
        return [root]

    def refuse(error: OSError) -> None:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.")

    found: list[Path] = []
    visited = set()
    for name, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        if (resolved := folder.resolve()) in visited:
            folders.clear()
            continue
        visited.add(resolved)
        folders[:] = sorted(child for child in folders if not child.startswith("."))
        found.extend(folder / file for file in sorted(files) if not file.startswith("."))
    return found


def archived_files(archive: Path, wanted: Callable[[PurePath], bool], most_bytes: int) -> Iterator[TextFile]:
    """Reads members in memory, so that no patient data is unpacked onto the disk."""
    try:
        room = max(most_bytes, _MOST_EXPANSION * archive.stat().st_size)
        for name, size, read in _members(archive):
            if (room := room - size) < 0:
                raise UserError(f"{archive} unpacks to over {_MOST_EXPANSION} times its size. Unpack it yourself.")
            if wanted(PurePath(name)) and not PurePath(name).name.startswith("."):
                if size > most_bytes:
                    raise too_large(f"{archive}:{name}", most_bytes)
                yield TextFile.decode(f"{archive}:{name}", read())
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
