"""The part of a network that differs between kinds of model."""

import math
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from wardfed.digests import digest_of
from wardfed.privacy.randomness import keyed_uniforms


class Backbone(nn.Module):
    """Turns each example into `width` features, from which a linear head predicts.

    Every layer must keep patients on its first axis, and never mix them. Where a patient's examples are hours, none
    may see a later one.
    """

    width: int
    # What stands before its tensors' names in a saved model.
    stored_prefix: ClassVar[str] = "backbone."
    # Whether it reads summaries as they were built, and not scaled, centred and selected.
    reads_raw_summaries: ClassVar[bool] = False

    def forward(self, summaries: Tensor, tokens: Tensor) -> Tensor:
        """Maps patients × examples × summaries, and the same × tokens × token width, to the same × `width`."""
        raise NotImplementedError

    def initial_weights(self, seed: bytes) -> NDArray[np.float64]:
        """Returns all parameters as one vector, whose bits must be the same at every site.

        They are drawn with exact arithmetic, since torch's generators differ between CPUs.
        """
        parts = [np.zeros(0)]
        for layer_name, layer in self.named_modules():
            for name, parameter in layer.named_parameters(recurse=False):
                if name == "bias" or self.starts_at_zero(layer_name):
                    parts.append(np.zeros(parameter.numel()))
                else:
                    key = digest_of("weights", seed, self.stored_prefix + layer_name)
                    parts.append((2 * keyed_uniforms(key, parameter.numel()) - 1) / math.sqrt(parameter[0].numel()))
        return np.concatenate(parts)

    def starts_at_zero(self, layer_name: str) -> bool:
        """Says whether this layer's weights start at zero, as every bias does."""
        return False

    def prepare_for_export(self) -> None:
        """Replaces any layer that ONNX cannot hold. Afterwards the backbone need not run."""
