"""The key of the hash that decides who is held out. Each run has its own, and its first line is a version."""

import re
import secrets
from pathlib import Path

from wardfed.errors import UserError
from wardfed.files import make_private_folder, read_limited, write_secret
from wardfed.limits import MOST_SETTINGS_BYTES


def new_holdout_secret() -> bytes:
    """Returns a random key for one run, in the form in which it is stored."""
    return f"wardfed holdout key 1\n{secrets.token_hex(32)}\n".encode()


def keep_holdout_secret(path: Path, secret: bytes) -> None:
    """Writes the key to a new file that only its owner can read."""
    make_private_folder(path.parent)
    write_secret(path, secret)


def read_holdout_secret(path: Path) -> bytes:
    """Returns the key in a file. Raises UserError if it is damaged, or of a later version."""
    if not re.fullmatch(rb"wardfed holdout key 1\n[0-9a-f]{64}\n", secret := read_limited(path, MOST_SETTINGS_BYTES)):
        raise UserError(f"{path} is damaged, or from a newer wardfed. Restore it.")
    return secret
