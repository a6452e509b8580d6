"""The public record sets beside the checkout, unpacked once for all test runs."""

import functools
import os
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.data.made_up import Read

# Not from `tests.support`, which imports far more than a reader's test needs.
RECORD_SETS = Path(__file__).resolve().parents[2].parent / "shared/data"

MIMIC3 = "mimic-demo/mimic-iii-demo-1.4.tar.xz"
MIMIC4 = "mimic-demo/mimic-iv-demo-2.2.tar.xz"
MEDS = "mimic-demo/mimic-iv-demo-meds.tar.xz"
EICU = "eicu-demo/eicu-demo.tar.xz"


def unpacked(relative_archive_path: str) -> Path:
    """The archive's one top folder, or the folder of its files. Read it only: other tests share it."""
    archive = RECORD_SETS / relative_archive_path
    if not archive.is_file():
        pytest.skip(f"{relative_archive_path} is not beside the checkout")
    cache = Path(tempfile.gettempdir()) / f"wardfed-record-sets-{os.getuid()}"
    cache.mkdir(mode=0o700, exist_ok=True)
    folder = cache / f"{archive.name}-{archive.stat().st_size}"
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=cache) as scratch, tarfile.open(archive) as tar:
            whole = Path(scratch) / "whole"
            tar.extractall(whole, filter="data")
            try:
                whole.rename(folder)
            except OSError:
                if not folder.is_dir():  # Otherwise another run was quicker.
                    raise
    members = list(folder.iterdir())
    return members[0] if len(members) == 1 and members[0].is_dir() else folder


@functools.cache
def demo(relative_archive_path: str, format_name: str) -> Read:
    return Read(unpacked(relative_archive_path), format_name)
