"""A trained model and its folder: `weights.safetensors`, and `model.json` with the preprocessing."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from pydantic_core import to_json

from wardfed.digests import digest_of
from wardfed.errors import UserError
from wardfed.files import read_limited, replace_file, writing_to
from wardfed.limits import MOST_MESSAGE_BYTES, MOST_SETTINGS_BYTES
from wardfed.models.batches import Batches
from wardfed.models.heads import predictions
from wardfed.models.inputs import Examples
from wardfed.models.network import Network
from wardfed.privacy.releases import PrivacyStatement
from wardfed.settings import Settings
from wardfed.strict_json import parse_json
from wardfed.study.schema import Study

FORMAT_VERSION: Literal[2] = 2
_EVALUATION = "evaluation."
_RECALIBRATION_VALUES = 3


class _Description(Settings):
    """What `model.json` has in every format."""

    format_version: int
    checksum: str
    covered_by_epsilon: bool
    privacy: PrivacyStatement | None
    study: dict[str, Any]


class _Format1(_Description):
    def study_bytes(self) -> bytes:
        """The file has the signed bytes with indentation added. No schema is involved in taking it out."""
        return to_json(self.study)


class _Format2(_Description):
    wardfed_version: str
    signed_study: str  # `study` is the same, laid out for people and other programs.

    def study_bytes(self) -> bytes:
        return self.signed_study.encode()


@dataclass(frozen=True)
class TrainedModel:
    study: Study
    privacy: PrivacyStatement | None  # None after training without privacy.
    weights: bytes  # Safetensors, with the scales, the centre and the evaluation. For a feasibility study, its totals.

    @classmethod
    def of(
        cls, study: Study, privacy: PrivacyStatement | None, network: Network, evaluation: Mapping[str, Any] = {}
    ) -> "TrainedModel":
        tensors = {name: tensor.cpu().clone() for name, tensor in network.state_dict().items()}
        tensors |= {_EVALUATION + name: torch.tensor(part, dtype=torch.float64) for name, part in evaluation.items()}
        return cls(study, privacy, safetensors.torch.save(tensors))

    @property
    def digest(self) -> bytes:
        return digest_of("model", self.study.digest, self.weights)

    def check_trained(self) -> None:
        if not self.study.trains:
            raise UserError(f"{self.study.name} trained no model. Its findings are in summary.json.")

    def network(self) -> Network:
        self.check_trained()
        network = Network(self.study)
        tensors = safetensors.torch.load(self.weights)
        try:
            network.load_state_dict({name: part for name, part in tensors.items() if not name.startswith(_EVALUATION)})
        except RuntimeError:
            raise UserError(f"The weights of {self.study.name} do not fit its study. Copy the model again.") from None
        return network

    @cached_property
    def scorer(self) -> Network:
        """Not to be changed. Building a network takes longer than scoring one stay."""
        return self.network()

    def outputs(self, examples: Examples) -> NDArray[np.float32]:
        return Batches(self.study, examples, torch.device("cpu")).outputs(self.scorer).numpy()

    def predict(self, examples: Examples) -> NDArray[np.float32]:
        """A probability or a value for each example, or a row of probabilities for several classes."""
        return predictions(self.study.task, torch.from_numpy(self.outputs(examples))).numpy()

    @property
    def threshold(self) -> float | None:
        """The risk from which a binary model flags a patient, if its evaluation chose one."""
        recalibration = self._evaluation.get("recalibration")
        return None if recalibration is None else float(recalibration[-1])

    def evaluation(self) -> dict[str, Any] | None:
        """The figures on held-out patients, as `summary.json` has them. None if there was no such sum."""
        if not (stored := self._evaluation):
            return None
        from wardfed.evaluation.estimates import estimates  # SciPy is slow to load, and a prediction needs none.
        from wardfed.evaluation.recalibration import Recalibration

        recalibration = Recalibration(*stored["recalibration"].tolist()) if "recalibration" in stored else None
        return estimates(self.study, stored["total"], float(stored["deviation"]), recalibration)

    @cached_property
    def _evaluation(self) -> dict[str, NDArray[np.float64]]:
        tensors = safetensors.torch.load(self.weights).items()
        return {name.removeprefix(_EVALUATION): part.numpy() for name, part in tensors if name.startswith(_EVALUATION)}

    def save(self, folder: Path) -> None:
        signed_study = self.study.to_bytes().decode()
        readable_study = json.loads(signed_study)
        description = _Format2(
            format_version=FORMAT_VERSION,
            checksum=_checksum(self.weights, readable_study, signed_study),
            covered_by_epsilon=self.privacy is not None,
            privacy=self.privacy,
            study=readable_study,
            wardfed_version=version("wardfed"),
            signed_study=signed_study,
        )
        with writing_to(folder / "model.json"):
            replace_file(folder / "weights.safetensors", self.weights, 0o666)
            replace_file(folder / "model.json", description.model_dump_json(indent=2).encode() + b"\n", 0o666)

    @classmethod
    def load(cls, folder: Path) -> "TrainedModel":
        path = folder / "model.json"
        if not path.is_file():
            raise UserError(f"{folder} is not a model folder: it has no model.json. Give RUN/model.")
        description = _read_description(path)
        weights = read_limited(folder / "weights.safetensors", MOST_MESSAGE_BYTES)
        signed = [description.signed_study] if isinstance(description, _Format2) else []
        if _checksum(weights, description.study, *signed) != description.checksum:
            raise UserError(f"The model in {folder} is damaged or was edited. Copy the folder again.")
        return cls(Study.from_bytes(description.study_bytes(), f"The study in {path}"), description.privacy, weights)


def public_length(weights: bytes) -> int:
    """At least their length, and the same whether or not the held-out patients allowed a recalibration."""
    recalibration = {_EVALUATION + "recalibration": torch.zeros(_RECALIBRATION_VALUES, dtype=torch.float64)}
    return len(safetensors.torch.save(safetensors.torch.load(weights) | recalibration))


def _read_description(path: Path) -> _Format1 | _Format2:
    try:
        table = parse_json(read_limited(path, 8 * MOST_SETTINGS_BYTES))
        format_version = table["format_version"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged. Copy the model folder again.") from None
    if format_version not in (1, FORMAT_VERSION):
        raise UserError(
            f"{path} has format version {format_version!r}, and this wardfed reads versions up to {FORMAT_VERSION}. "
            "Upgrade wardfed."
        )
    return (_Format1 if format_version == 1 else _Format2).checked(table, str(path))


def _checksum(weights: bytes, study: object, *signed_study: str) -> str:
    """Over the study as stored, so that it still holds when later versions add keys with defaults."""
    return digest_of(weights, json.dumps(study), *signed_study).hex()
