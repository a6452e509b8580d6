"""The site's `work/` folder, which holds patient data: each approval's cohort, and each running run's files."""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from wardfed.digests import digest_of
from wardfed.files import make_private_folder, replace_file, writing_to
from wardfed_client.config import DataSet
from wardfed_client.ledger.entries import Approved
from wardfed_client.ledger.state import LedgerState
from wardfed_client.pacing import taking

# tar, borg, restic and others can skip a folder that has this file. See bford.info/cachedir.
_NO_BACKUP_TAG = b"Signature: 8a477f597d28d172789f06886806bc55\n"
_LONGEST_DRAFTING_SECONDS = 86_400
_DELETING_SECONDS = 0.05


class WorkFolder:
    """Names, stores and deletes the patient data that approvals and runs need."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def of_run(self, run: str) -> Path:
        """Returns the path of one run's folder."""
        return self._path / run

    def make(self) -> None:
        """Creates the folder, for its owner only, with a tag that asks backups to skip it."""
        make_private_folder(self._path)
        if not (tag := self._path / "CACHEDIR.TAG").exists():
            replace_file(tag, _NO_BACKUP_TAG)

    def approved_cohort(self, token: str, data_set: DataSet) -> Path:
        """Returns the path of the cohort of the approval with this `token`.

        Its name covers the settings that withhold notes, so that changing them ends the approval.
        """
        withheld = digest_of(data_set.model_dump_json(include={"notes", "screen"})).hex()[:16]
        return self._path / f"{token}.{withheld}.cohort"

    def has_cohort(self, approval: Approved, data_set: DataSet) -> bool:
        """Says whether an approval's cohort is still there. An approval from version 1 needs none."""
        return approval.cohort is None or self.approved_cohort(approval.cohort, data_set).exists()

    @contextmanager
    def drafting(self, content: bytes) -> Iterator[Path]:
        """Writes `content` to a draft and gives its path. The draft is deleted unless the block keeps it.

        A cohort is written before the ledger is locked, or the service's replies would wait on its size.
        """
        self.make()
        draft = self._path / f"{secrets.token_hex(16)}.draft"
        try:
            replace_file(draft, content)
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def keep_approved(self, draft: Path, data_set: DataSet) -> str:
        """Keeps a draft as an approval's cohort, and returns the approval's token. The ledger must be held."""
        with writing_to(path := self.approved_cohort(draft.stem, data_set)):
            draft.replace(path)
        return draft.stem

    def sweep(self, ledger_state: LedgerState) -> None:
        """Deletes what no approval and no running run needs any more. The ledger must be held."""
        runs = {run for run, account in ledger_state.accounts.items() if account.is_running}
        tokens = {approval.cohort for approval in ledger_state.live_approvals()}
        folders = [path for path in self._path.glob("*/") if path.name not in runs]
        files = [path for path in self._path.glob("*.cohort") if path.name.partition(".")[0] not in tokens]
        files += filter(_is_abandoned, self._path.glob("*.draft*"))
        with taking(_DELETING_SECONDS) if folders or files else nullcontext():
            for path in folders:
                shutil.rmtree(path, ignore_errors=True)
            for path in files:
                path.unlink(missing_ok=True)


def _is_abandoned(draft: Path) -> bool:
    """Says whether a draft is so old that the command which wrote it must have been killed."""
    with suppress(FileNotFoundError):
        return time.time() - draft.stat().st_mtime > _LONGEST_DRAFTING_SECONDS
    return False
