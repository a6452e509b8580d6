"""`revocations.toml`: every revocation that a party has seen, whichever member list it has installed now."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from wardfed.errors import UserError
from wardfed.files import locked, writing_to
from wardfed.identity.names import Fingerprint
from wardfed.settings import Settings

REVOCATIONS_FILE = "revocations.toml"


class _Stored(Settings):
    format_version: Literal[1]
    revoked: list[Fingerprint]


def remembered_in(*folders: Path) -> frozenset[str]:
    """Returns every revoked fingerprint that any of the folders records. A damaged record raises UserError."""
    paths = [folder / REVOCATIONS_FILE for folder in folders]
    try:
        return frozenset(one for path in paths if path.exists() for one in _Stored.from_file(path).revoked)
    except UserError as error:
        raise UserError(f"{error}\nRestore that file: without it, a revoked key could be trusted again.") from None


def remember(revoked: Iterable[str], *folders: Path) -> None:
    """Leaves in each folder these fingerprints, and all that any of the folders had. It makes no folder."""
    known = remembered_in(*folders).union(revoked)
    for folder in folders:
        if folder.is_dir() and not known <= remembered_in(folder):
            # A lock of its own, since callers may hold the folder's.
            with writing_to(lock := folder / f".{REVOCATIONS_FILE}.lock"):
                lock.touch(0o600)
                with locked(lock):
                    stored = _Stored(format_version=1, revoked=sorted(known | remembered_in(folder)))
                    stored.save(folder / REVOCATIONS_FILE, 0o644)
