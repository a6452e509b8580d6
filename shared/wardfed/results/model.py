"""A trained model: its weights, its private statistics and its evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from wardfed.errors import UserError
from wardfed.models.batches import Batches
from wardfed.models.inputs import Examples
from wardfed.models.network import Network
from wardfed.privacy.releases import PrivacyStatement
from wardfed.results.result import Result
from wardfed.study.schema import Study

_EVALUATION = "evaluation."
_RECALIBRATION_VALUES = 3


@dataclass(frozen=True)
class TrainedModel(Result):
    """The result of a study that trains."""

    def __post_init__(self) -> None:
        if not self.study.trains:
            raise UserError(f"{self.study.name} trained no model. Its findings are in summary.json.")

    @classmethod
    def of(
        cls, study: Study, privacy: PrivacyStatement | None, network: Network, evaluation: Mapping[str, Any] = {}
    ) -> "TrainedModel":
        """Returns a model with a copy of the network's tensors, and with any arrays from its evaluation."""
        tensors = {name: tensor.cpu().clone() for name, tensor in network.stored_tensors().items()}
        tensors |= {_EVALUATION + name: torch.tensor(part, dtype=torch.float64) for name, part in evaluation.items()}
        return cls(study, privacy, safetensors.torch.save(tensors))

    def network(self) -> Network:
        """Builds a new network with the model's weights. Raises UserError if they do not fit its study."""
        network = Network(self.study)
        tensors = safetensors.torch.load(self.arrays)
        try:
            network.load_stored({name: part for name, part in tensors.items() if not name.startswith(_EVALUATION)})
        except RuntimeError:
            raise UserError(f"The weights of {self.study.name} do not fit its study. Copy the model again.") from None
        return network

    @cached_property
    def scorer(self) -> Network:
        """A network that is kept for scoring, and must not be changed. Building one takes longer than one score."""
        return self.network()

    def outputs(self, examples: Examples) -> NDArray[np.float32]:
        """Returns the network's raw outputs, such as logits, as examples × outputs."""
        return Batches(self.study, examples, torch.device("cpu")).outputs(self.scorer).numpy()

    def predict(self, examples: Examples) -> NDArray[np.float32]:
        """Returns a probability or a value for each example, or a row of probabilities for several classes."""
        return self.study.task.predictions(torch.from_numpy(self.outputs(examples))).numpy()

    @property
    def threshold(self) -> float | None:
        """The risk from which a binary model flags a patient, if its evaluation chose one."""
        recalibration = self._evaluation.get("recalibration")
        return None if recalibration is None else float(recalibration[-1])

    def evaluation(self) -> dict[str, Any] | None:
        """Returns the figures on held-out patients as `summary.json` has them, or None if there was no such sum."""
        if not (stored := self._evaluation):
            return None
        from wardfed.evaluation.estimates import estimates  # SciPy is slow to load, and a prediction needs none.
        from wardfed.evaluation.recalibration import Recalibration

        recalibration = Recalibration(*stored["recalibration"].tolist()) if "recalibration" in stored else None
        return estimates(self.study, stored["total"], float(stored["deviation"]), recalibration)

    @cached_property
    def _evaluation(self) -> dict[str, NDArray[np.float64]]:
        tensors = safetensors.torch.load(self.arrays).items()
        return {name.removeprefix(_EVALUATION): part.numpy() for name, part in tensors if name.startswith(_EVALUATION)}


def public_length(weights: bytes) -> int:
    """Returns a bound on the weights' length that hides whether the held-out patients allowed a recalibration."""
    recalibration = {_EVALUATION + "recalibration": torch.zeros(_RECALIBRATION_VALUES, dtype=torch.float64)}
    return len(safetensors.torch.save(safetensors.torch.load(weights) | recalibration))


def as_model(result: Result) -> TrainedModel:
    """Returns the result as a model. Raises UserError if it is an analysis's."""
    return result if isinstance(result, TrainedModel) else TrainedModel(result.study, result.privacy, result.arrays)
