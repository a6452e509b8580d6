"""One run's working files, from which a restarted site goes on. They are patient data, and owner-only."""

import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from wardfed.arrays import pack, unpack, unpack_all
from wardfed.digests import digest_of
from wardfed.errors import Code, Refusal
from wardfed.files import link_file, make_private_folder, replace_file
from wardfed.learning.checkpoint import Checkpoint
from wardfed.learning.local import LocalData
from wardfed.privacy.releases import Population
from wardfed.privacy.workload import Workload
from wardfed_client.records.frozen_cohort import FrozenCohort
from wardfed_client.runs.migrated_run import FEATURES_FILE, OPT_OUTS_FILE, CohortWithoutIds

_POPULATIONS: tuple[Population, ...] = get_args(Population)


class Workspace:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cohort = folder / "cohort.safetensors"
        self._draws = folder / "draws.safetensors"
        self._vector = folder / "vector.safetensors"

    @property
    def has_cohort(self) -> bool:
        return self._cohort.exists()

    @property
    def has_draws(self) -> bool:
        return self._draws.exists()

    def begin(self, start: Checkpoint) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        make_private_folder(self._folder)
        self.keep(start)

    def keep_cohort(self, cohort: FrozenCohort) -> None:
        replace_file(self._cohort, cohort.to_bytes())

    def link_cohort(self, approved: Path) -> None:
        link_file(self._cohort, approved)

    def cohort(self) -> FrozenCohort | CohortWithoutIds:
        with _reading():
            if self.has_cohort:
                return FrozenCohort.from_bytes(self._cohort.read_bytes())
            files = self._folder / FEATURES_FILE, self._folder / OPT_OUTS_FILE
            return CohortWithoutIds.from_bytes(*map(Path.read_bytes, files))

    def keep_draws(self, local: LocalData) -> None:
        """What was noised once for the whole run."""
        workloads = {name: local.workloads.get(name, Workload(())) for name in _POPULATIONS}
        arrays = {str(name): np.array(workload.patients, np.int64) for name, workload in workloads.items()}
        replace_file(self._draws, pack({**local.draws, **arrays}))

    def restore_draws(self, local: LocalData) -> None:
        with _reading():
            bounds = unpack(content := self._draws.read_bytes(), *_POPULATIONS)
        local.draws = {name: draw for name, draw in unpack_all(content).items() if name not in _POPULATIONS}
        local.workloads = {name: Workload(tuple(one.tolist())) for name, one in zip(_POPULATIONS, bounds, strict=True)}

    def checkpoints(self) -> dict[int, Checkpoint]:
        with _reading():
            stored = [Checkpoint.from_bytes(path.read_bytes()) for path in self._folder.glob("state-*")]
        return {checkpoint.history.position: checkpoint for checkpoint in stored}

    def keep(self, checkpoint: Checkpoint) -> None:
        replace_file(self._state(checkpoint.history.position), checkpoint.to_bytes())

    def drop(self, positions: Collection[int]) -> None:
        for position in positions:
            self._state(position).unlink(missing_ok=True)

    def keep_vector(self, noised: NDArray[np.int32]) -> str:
        """Returns its digest. The salt is deleted with the run, and then the digest tells nothing."""
        salt = np.frombuffer(secrets.token_bytes(32), np.uint8)
        replace_file(self._vector, content := pack({"noised": noised, "salt": salt}))
        return digest_of("vector", content).hex()

    def vector(self, digest: str) -> NDArray[np.int32]:
        """Only the very one with this digest."""
        with suppress(FileNotFoundError):
            if digest_of("vector", content := self._vector.read_bytes()).hex() == digest:
                return unpack(content, "noised")[0]
        raise Refusal(Code.OUT_OF_ORDER)

    def _state(self, position: int) -> Path:
        return self._folder / f"state-{position}.safetensors"


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError):
        raise Refusal(Code.RUN_FILES_LOST) from None
