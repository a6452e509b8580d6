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
    """The folder with one run's cohort, its draws, its shared states and its last noised vector."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cohort = folder / "cohort.safetensors"
        self._draws = folder / "draws.safetensors"
        self._vector = folder / "vector.safetensors"

    @property
    def has_cohort(self) -> bool:
        """Whether the run's cohort has been stored."""
        return self._cohort.exists()

    @property
    def has_draws(self) -> bool:
        """Whether the run's draws have been stored."""
        return self._draws.exists()

    def begin(self, start: Checkpoint) -> None:
        """Empties the folder, and stores the state from which the run starts."""
        shutil.rmtree(self._folder, ignore_errors=True)
        make_private_folder(self._folder)
        self.keep(start)

    def keep_cohort(self, cohort: FrozenCohort) -> None:
        """Stores the run's cohort."""
        replace_file(self._cohort, cohort.to_bytes())

    def link_cohort(self, approved: Path) -> None:
        """Makes the file of an approved cohort the run's own too."""
        link_file(self._cohort, approved)

    def cohort(self) -> FrozenCohort | CohortWithoutIds:
        """Reads the run's cohort back, and refuses if its files are missing or damaged."""
        with _reading():
            if self.has_cohort:
                return FrozenCohort.from_bytes(self._cohort.read_bytes())
            files = self._folder / FEATURES_FILE, self._folder / OPT_OUTS_FILE
            return CohortWithoutIds.from_bytes(*map(Path.read_bytes, files))

    def keep_draws(self, local: LocalData) -> None:
        """Stores what was noised once for the whole run: the workloads, and the algorithm's own draws."""
        workloads = {name: local.workloads.get(name, Workload(())) for name in _POPULATIONS}
        arrays = {str(name): np.array(workload.patients, np.int64) for name, workload in workloads.items()}
        replace_file(self._draws, pack({**local.draws, **arrays}))

    def restore_draws(self, local: LocalData) -> None:
        """Puts what `keep_draws` stored back into `local`."""
        with _reading():
            bounds = unpack(content := self._draws.read_bytes(), *_POPULATIONS)
        local.draws = {name: draw for name, draw in unpack_all(content).items() if name not in _POPULATIONS}
        local.workloads = {name: Workload(tuple(one.tolist())) for name, one in zip(_POPULATIONS, bounds, strict=True)}

    def checkpoints(self) -> dict[int, Checkpoint]:
        """Returns the stored states, by their position."""
        with _reading():
            stored = [Checkpoint.from_bytes(path.read_bytes()) for path in self._folder.glob("state-*")]
        return {checkpoint.history.position: checkpoint for checkpoint in stored}

    def keep(self, checkpoint: Checkpoint) -> None:
        """Stores a shared state under its position."""
        replace_file(self._state(checkpoint.history.position), checkpoint.to_bytes())

    def drop(self, positions: Collection[int]) -> None:
        """Deletes the states at these positions."""
        for position in positions:
            self._state(position).unlink(missing_ok=True)

    def keep_vector(self, noised: NDArray[np.int32]) -> str:
        """Stores an attempt's noised vector in the place of the last, and returns its salted digest.

        The salt is deleted with the run, and then the digest tells nothing.
        """
        salt = np.frombuffer(secrets.token_bytes(32), np.uint8)
        replace_file(self._vector, content := pack({"noised": noised, "salt": salt}))
        return digest_of("vector", content).hex()

    def vector(self, digest: str) -> NDArray[np.int32]:
        """Returns the stored vector, and refuses unless it is the very one with this digest."""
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
