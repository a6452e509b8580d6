"""Reading and writing users' files, with errors that name the file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wardfed.errors import UserError


def read_limited(path: Path, most_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > most_bytes:
                raise too_large(str(path), most_bytes)
            return file.read(size or most_bytes)  # A pipe reports no size.
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def too_large(source: str, most_bytes: int) -> UserError:
    return UserError(f"{source} is larger than the limit of {most_bytes >> 20} MiB for such a file.")


def decode_text(content: bytes, source: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{source} is not UTF-8 text. Save it as UTF-8, or restore it if damaged.") from None


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Makes the path's parent, and turns a failure to write inside the block into a clear error."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None


def write_secret(path: Path, content: bytes) -> None:
    """Creates an owner-only file. It never replaces one: a lost key cannot be made again."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
