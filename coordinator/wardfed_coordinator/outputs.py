"""A run's folder: `model/` and `summary.json`."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wardfed.errors import UserError
from wardfed.files import writing_to

if TYPE_CHECKING:
    from wardfed.models.saved import TrainedModel

FORMAT_VERSION = 1
NOT_PRIVATE = "Trained without privacy: not covered by ε. Treat the model as patient data."


def check_run_folder(folder: Path) -> None:
    """Called before training, so that no privacy is spent on a model that cannot be kept."""
    with writing_to(folder):
        if folder.is_file() or (folder / "model").exists() or (folder / "summary.json").exists():
            raise UserError(f"{folder} holds an earlier result. Remove it, or name another folder with --out.")
        tempfile.TemporaryFile(dir=folder if folder.exists() else folder.parent).close()


@dataclass(frozen=True)
class Outcome:
    model: TrainedModel
    parameters: int
    seconds: float
    bytes_up: int = 0
    bytes_down: int = 0

    def save(self, folder: Path) -> None:
        study, privacy = self.model.study, self.model.privacy
        summary = {
            "format_version": FORMAT_VERSION,
            "study": study.name,
            "algorithm": study.training.algorithm,
            "sites": len(study.members),
            "rounds": study.training.rounds,
            "parameters": self.parameters,
            "seconds": round(self.seconds, 1),
            "bytes_up": self.bytes_up,
            "bytes_down": self.bytes_down,
            "model_digest": self.model.digest.hex(),
            "privacy": privacy.model_dump()
            if privacy
            else {"epsilon": None, "delta": None, "releases": [], "note": NOT_PRIVATE},
        }
        self.model.save(folder / "model")
        with writing_to(folder / "summary.json"):
            (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
