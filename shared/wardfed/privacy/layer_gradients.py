"""Per-patient gradients of single layers, from the layers' inputs and output gradients."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_UNIT_ROUNDOFF = 2.0**-24
_LEAST_NORMAL = 2.0**-126  # A smaller product may come out as zero.
_CASCADE_STEPS = 64  # More than the roundings that one term meets in `sum`.
# `vector_norm` adds in sequence, and its error grows with the row. `sum` adds in a cascade.
_LONGEST_PLAIN_NORM = 2048


@dataclass(frozen=True)
class PerSampleGradient:
    """One row of gradient per patient."""

    rows: Tensor

    def squared_norms(self) -> Tensor:
        """Returns the squared L2 norm of each patient's gradient."""
        if self.rows.shape[1] > _LONGEST_PLAIN_NORM:
            return self.rows.square().sum(1)
        norms: Tensor = torch.linalg.vector_norm(self.rows, dim=1)
        return norms.square_()

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """Returns the float64 sum of the gradients, each times its patient's weight. NaN and infinity count as 0."""
        return weights @ _finite_float64(self.rows)


@dataclass(frozen=True)
class GhostGradient:
    """A weight's gradient, the sum over tokens of backprop ⊗ input, which is never built per patient."""

    inputs: Tensor
    backprops: Tensor

    def squared_norms(self) -> Tensor:
        """Returns an upper bound on the squared L2 norm of each patient's gradient.

        It is never too small, though a factor underflows or tokens cancel: the worst rounding is added back.
        """
        factors = self.inputs, self.backprops
        if self.inputs.shape[1] == 1:
            inputs, backprops = (
                PerSampleGradient(one[:, 0]).squared_norms() + one.shape[2] * _LEAST_NORMAL for one in factors
            )
            return inputs * backprops
        inputs, backprops = (one.bmm(one.mT) for one in factors)
        for products, factor in zip((inputs, backprops), factors, strict=True):
            products.diagonal(dim1=1, dim2=2).add_(2 * factor.shape[1] * factor.shape[2] * _LEAST_NORMAL)
        overlaps = backprops.mul_(inputs)
        uncancelled = overlaps.diagonal(dim1=1, dim2=2).sqrt().sum(1).square_()
        roundings = self.inputs.shape[2] + self.backprops.shape[2] + _CASCADE_STEPS
        return overlaps.sum((1, 2)).clamp_(min=0).add_(uncancelled, alpha=roundings * _UNIT_ROUNDOFF)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """Returns the flat float64 sum of the gradients, each times its patient's weight."""
        inputs, backprops = _finite_float64(self.inputs), _finite_float64(self.backprops)
        # Either factor can take the weights, and the narrower is less work.
        (inputs if inputs.shape[2] < backprops.shape[2] else backprops).mul_(weights.view(-1, 1, 1))
        return backprops.flatten(0, 1).T.mm(inputs.flatten(0, 1)).flatten()


def _finite_float64(values: Tensor) -> Tensor:
    """Returns a float64 copy in which all that is not finite is zero.

    In float32 one patient would change how the others' sum is rounded, and 0 × NaN would be NaN.
    """
    return values.to(torch.float64, copy=True).nan_to_num_(0, 0, 0)


PatientGradients = PerSampleGradient | GhostGradient
_Found = Iterator[tuple[Tensor, PatientGradients]]


def _linear(layer: nn.Linear, inputs: Tensor, backprops: Tensor) -> _Found:
    if layer.weight.numel() <= _direct_limit(inputs.shape[1], layer):
        yield layer.weight, PerSampleGradient(backprops.mT.bmm(inputs).flatten(1))
    else:
        yield layer.weight, GhostGradient(inputs, backprops)
    if layer.bias is not None:
        yield layer.bias, PerSampleGradient(backprops.sum(1))


def _direct_limit(tokens: int, layer: nn.Linear) -> int:
    """Returns the size up to which building each patient's gradient beats the ghost norm."""
    return 2 * (tokens - 1) * (layer.in_features + layer.out_features)


# By exact type: a subclass may compute something else.
RULES: dict[type[nn.Module], Callable[[Any, Tensor, Tensor], _Found]] = {nn.Linear: _linear}
