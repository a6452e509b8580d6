"""Writes a new study file, and never replaces one."""

from pathlib import Path

from wardfed.errors import UserError
from wardfed.files import writing_to


def refuse_existing(path: Path) -> None:
    """Raises UserError if a new study file would replace anything."""
    if path.exists():
        raise UserError(f"{path} exists already. Move it, or name another file with --out.")


def write_new_study(path: Path, content: bytes) -> None:
    """Writes a study file that does not exist yet."""
    refuse_existing(path)
    with writing_to(path):
        path.write_bytes(content)
