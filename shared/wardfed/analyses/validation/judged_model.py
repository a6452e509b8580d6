"""The model that a validation carries, beside the existing score."""

import base64

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardfed.errors import UserError
from wardfed.limits import MOST_WIDTHS
from wardfed.metrics.histograms import Floats
from wardfed.models.inputs import FeatureLayout, token_shape
from wardfed.models.network import Network
from wardfed.models.trial import try_network
from wardfed.study.schema import Study
from wardfed.study.validation import ValidationSettings

_DO_NOT_FIT = "analysis.tensors do not fit the study's network. Set about to the model's folder."


class JudgedModel:
    """Scores a validation's examples, whose summaries may hold an existing score that the model must not see."""

    def __init__(self, study: Study, settings: ValidationSettings) -> None:
        """Raises UserError if the tensors do not make a network that runs."""
        self._study, self._settings, self._layout = study, settings, FeatureLayout(study)
        variables, unseen = study.variables, []
        if settings.score and not settings.score_is_input:
            static = {name: one for name, one in variables.static.items() if name != settings.score}
            variables = variables.model_copy(update={"static": static})
            added = (blocks.get(settings.score, slice(0)) for blocks in (self._layout.curves, self._layout.knots))
            unseen = [*self._score_columns(), *np.r_[tuple(added)]]
        self._columns = torch.from_numpy(np.delete(np.arange(self._layout.width), unseen))
        own = study.model_copy(update={"variables": variables})
        if own.pin and unseen:  # The plan tries a package's network only at the study's own width.
            try_network(own)
        try:
            self._network = _loaded(own, base64.b64decode(settings.tensors, validate=True))
            with torch.inference_mode():
                self(torch.zeros(1, 1, self._layout.width), torch.zeros(1, 1, *token_shape(study)))
        except UserError:
            raise
        except Exception:  # Damaged tensors raise errors of many classes. No record has been read yet.
            raise UserError(_DO_NOT_FIT) from None
        self.baseline = self._network.baseline
        self.parameters = sum(one.numel() for one in self._network.parameters())

    def __call__(self, summaries: Tensor, tokens: Tensor) -> Tensor:
        """Returns the model's outputs, as `Network` does."""
        outputs: Tensor = self._network(summaries.index_select(-1, self._columns), tokens)
        return outputs

    def existing_scores(self, summaries: NDArray[np.float32]) -> Floats:
        """Returns each example's existing score, from 0 for the least risk to 1 for the most. NaN if it has none."""
        values, flags = summaries[:, self._score_columns()].astype(np.float64).T
        number = self._study.variables.static[str(self._settings.score)]
        sign = 1 if self._settings.score_direction == "raises" else -1
        return np.where(flags > 0, (sign * values / number.weight / MOST_WIDTHS + 1) / 2, np.nan)

    def _score_columns(self) -> list[int]:
        at = list(self._study.variables.static).index(str(self._settings.score))
        return [self._layout.static[name].start + at for name in ("first", "measured")]


def _loaded(study: Study, tensors: bytes) -> Network:
    """The network is sized before it is built, so that a small study cannot take much memory."""
    with torch.device("meta"):
        if sum(tensor.nbytes for tensor in Network(study).stored_tensors().values()) > len(tensors):
            raise UserError(_DO_NOT_FIT)
    (network := Network(study)).load_stored(safetensors.torch.load(tensors))
    return network
