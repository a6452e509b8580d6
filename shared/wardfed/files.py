"""Reading and writing users' files, with errors that name the file."""

import codecs
import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wardfed.errors import CannotWrite, UserError

_MOST_HEAD_BYTES = 2**19  # A header of a thousand classes fits.
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


def read_limited(path: Path, most_bytes: int) -> bytes:
    """Returns a file's bytes. Raises UserError if it cannot be read, or is larger than `most_bytes`."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > most_bytes:
                raise too_large(str(path), most_bytes)
            return file.read(size or most_bytes)  # A pipe reports no size.
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def too_large(source: str, most_bytes: int) -> UserError:
    """Returns the error for a file that is over its limit."""
    return UserError(f"{source} is larger than the limit of {most_bytes >> 20} MiB for such a file.")


def encoding_of(content: bytes, declared: str | None) -> str:
    """Returns the encoding that the byte-order mark names, or else the declared one, or else UTF-8."""
    return next((name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark)), declared or "utf-8")


def decode_text(content: bytes, source: str, declared: str | None = None) -> str:
    """Returns the text without any byte-order mark, or raises a UserError that names `source`.

    `declared` is the mapping's `encoding`, for the files that a mapping describes.
    """
    try:
        return content.decode(encoding_of(content, declared)).removeprefix("\ufeff")
    except UnicodeError:
        raise undecodable(source, content, declared) from None


def undecodable(source: str, start: bytes, declared: str | None) -> UserError:
    """Returns the error for a file that begins with `start`, and is not in the encoding that it is taken to have."""
    fault = f"{source} is not {encoding_of(start, declared).upper()} text"
    if start.startswith(tuple(_BYTE_ORDER_MARKS)):
        return UserError(f"{fault}, though its byte-order mark says so. Export it again, or restore it if damaged.")
    if declared is None:
        return UserError(f"{fault}. Save it as UTF-8, or restore it if damaged.")
    return UserError(
        f'{fault}. Name its encoding in the mapping, as in encoding = "windows-1252", or save it as UTF-8.'
    )


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Makes the path's parent, and turns a failure to write inside the block into a clear error."""
    with _naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        yield


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotWrite(f"Cannot write {path}: {error.strerror or error}.") from None


def refuse_to_replace(path: Path, earlier: str, *, unless: Callable[[bytes], bool]) -> None:
    """Raises UserError if `path` has contents, `unless` its first bytes show an earlier output of the same kind.

    `earlier` names that kind, for the message.
    """
    with _naming(path):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(_MOST_HEAD_BYTES)
            if head and not unless(head):
                raise UserError(f"{path} exists and is not an earlier {earlier}. Name another file with --out.")


def make_private_folder(path: Path) -> None:
    """Creates a folder that only its owner can open. A folder that exists keeps its mode."""
    with writing_to(path):
        path.mkdir(mode=0o700, exist_ok=True)


def write_secret(path: Path, content: bytes) -> None:
    """Creates an owner-only file. It never replaces one: a lost key cannot be made again."""
    with _naming(path), _draft(path, content, 0o600) as draft:
        path.hardlink_to(draft)


def replace_file(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Writes a file atomically.

    Whatever fails, the path holds the old content or the new. On return, the new is on disk.
    """
    with _naming(path), _draft(path, content, mode) as draft:
        draft.replace(path)


def link_file(path: Path, existing: Path) -> None:
    """Makes `path` a hard link to an existing file. On return, the link is on disk."""
    with _naming(path), _descriptor_of(path.parent) as descriptor:
        path.hardlink_to(existing)
        os.fsync(descriptor)


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Holds an exclusive lock on a path, across processes. Without `wait`, a second holder gets BlockingIOError."""
    with _descriptor_of(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


@contextmanager
def _draft(path: Path, content: bytes, mode: int) -> Iterator[Path]:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)
    with _descriptor_of(path.parent) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _descriptor_of(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
