"""A trained model and its folder: `weights.safetensors`, and `model.json` with the preprocessing."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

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
from wardfed.study.schema import Study

FORMAT_VERSION: Literal[1] = 1


class _Description(Settings):
    format_version: Literal[1]
    checksum: str
    covered_by_epsilon: bool
    privacy: PrivacyStatement | None
    study: Study


@dataclass(frozen=True)
class TrainedModel:
    study: Study
    privacy: PrivacyStatement | None  # None after training without privacy.
    weights: bytes  # In the safetensors format, with the scales and the centre. For a feasibility study, its totals.

    @classmethod
    def of(cls, study: Study, privacy: PrivacyStatement | None, network: Network) -> "TrainedModel":
        tensors = {name: tensor.cpu().clone() for name, tensor in network.state_dict().items()}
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
        network.load_state_dict(safetensors.torch.load(self.weights))
        return network

    @torch.inference_mode()
    def predict(self, examples: Examples) -> NDArray[np.float32]:
        """A probability or a value for each example, or a row of probabilities for several classes."""
        network, task = self.network(), self.study.task
        batches = Batches(self.study, examples, torch.device("cpu"))
        outputs = torch.empty(len(examples), task.outputs)
        for batch in batches.of(np.arange(batches.patients)):
            outputs[batch.rows[batch.is_real]] = network(batch.summaries, batch.tokens)[batch.is_real]
        return predictions(task, outputs).numpy()

    def save(self, folder: Path) -> None:
        description = _Description(
            format_version=FORMAT_VERSION,
            checksum=_checksum(self.weights, json.loads(self.study.to_bytes())),
            covered_by_epsilon=self.privacy is not None,
            privacy=self.privacy,
            study=self.study,
        )
        with writing_to(folder / "model.json"):
            replace_file(folder / "weights.safetensors", self.weights, 0o666)
            replace_file(folder / "model.json", description.model_dump_json(indent=2).encode() + b"\n", 0o666)

    @classmethod
    def load(cls, folder: Path) -> "TrainedModel":
        path = folder / "model.json"
        if not path.is_file():
            raise UserError(f"{folder} is not a model folder: it has no model.json. Give RUN/model.")
        try:
            table = json.loads(read_limited(path, 8 * MOST_SETTINGS_BYTES))
            version = table["format_version"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise UserError(f"{path} is damaged. Copy the model folder again.") from None
        if version != FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version!r}, and this wardfed reads version {FORMAT_VERSION}. "
                "Upgrade wardfed."
            )
        description = _Description.checked(table, str(path))
        weights = read_limited(folder / "weights.safetensors", MOST_MESSAGE_BYTES)
        if _checksum(weights, table["study"]) != description.checksum:
            raise UserError(f"The model in {folder} is damaged or was edited. Copy the folder again.")
        return cls(description.study, description.privacy, weights)


def _checksum(weights: bytes, study: object) -> str:
    """Over the study as stored, so that it still holds when later versions add keys with defaults."""
    return digest_of(weights, json.dumps(study)).hex()
