"""Min-max and z-score scaling, as a shift and a spread of each number's reference widths.

It is part of the network, because private statistics arrive only after the features have been frozen.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wardfed.limits import MOST_WIDTHS
from wardfed.models.inputs import FeatureLayout
from wardfed.study.schema import Study
from wardfed.study.variables import Number

LEAST_SPREAD = 1 / 64
_SIGNED = ("last", "min", "max", "mean")
_SIZES = ("abs_last", "abs_mean", "abs_late_mean")
# All features share one clip norm. A series has many that say much the same, and would drown a static number's one.
_OF_SUMMARIES = {"min": 0.7, "max": 0.7, "change": 1.3}
_OF_TOTALS, _OF_STATIC, _OF_CATEGORIES = 0.4, 2.0, 1.5
_OF_CODES = 0.5  # Of hundreds of codes, each tells little.


def public_scales(study: Study) -> NDArray[np.float64]:
    """Returns the scales that follow from the study alone: all numbers' shifts, and then all their spreads.

    They are rounded, so that the last bit of a logarithm cannot differ between sites.
    """
    pairs = [_public_scale(number, study.variables.scaling) for number in study.variables.numbers]
    shifts, spreads = np.array(pairs, dtype=np.float64).reshape(-1, 2).T
    scales = np.concatenate([shifts.clip(-MOST_WIDTHS, MOST_WIDTHS), spreads.clip(LEAST_SPREAD, 2 * MOST_WIDTHS)])
    rounded: NDArray[np.float64] = np.rint(scales * 2**16) / 2**16
    return rounded


def _public_scale(number: Number, scaling: str) -> tuple[float, float]:
    middle, width = number.reference
    if scaling == "z-score":  # A reference range is the mean of the healthy, give or take two deviations.
        return 0 if number.mean is None else (number.mean - middle) / width, (number.deviation or width / 4) / width
    if scaling == "min-max":
        ends = [math.log(max(end, 1e-300)) if number.log else end for end in number.range or number.plausible]
        low, high = (min(max((end - middle) / width, -MOST_WIDTHS), MOST_WIDTHS) for end in ends)
        return low, high - low
    return 0, 1


def _balance(study: Study) -> Tensor | None:
    """Returns a factor for each feature, by which quantile scaling balances series and codes against the rest."""
    layout, variables = FeatureLayout(study), study.variables
    if variables.scaling != "quantile" or not (variables.series or variables.codes):
        return None
    factors = torch.ones(layout.width)
    for name in variables.codes:
        factors[layout.levels[name]] = _OF_CODES
    if not variables.series:
        return factors
    for name in layout.series.keys() & _OF_SUMMARIES:
        factors[layout.series[name]] = _OF_SUMMARIES[name]
    factors[layout.totals], factors[layout.static["first"]] = _OF_TOTALS, _OF_STATIC
    factors[layout.elapsed] = _OF_STATIC
    for name in variables.categories:
        factors[layout.levels[name]] = _OF_CATEGORIES
    return factors


class Scaling(nn.Module):
    """Shifts and divides each number's features by its scale. What was not measured stays zero."""

    scales: Tensor
    balance: Tensor | None

    def __init__(self, study: Study) -> None:
        super().__init__()
        self._layout, self._series = FeatureLayout(study), len(study.variables.series)
        self._changes_nothing = study.variables.scaling in ("quantile", "reference")
        self.register_buffer("scales", torch.zeros(2 * len(study.variables.numbers)))
        self.register_buffer("balance", _balance(study), persistent=False)

    def of_summaries(self, summaries: Tensor) -> Tensor:
        """Returns the summaries with the numbers' values scaled. It is affine."""
        if self._changes_nothing:
            return summaries if self.balance is None else summaries * self.balance
        scaled, (shift, spread) = summaries.clone(), self.scales.view(2, -1)
        groups = (
            (self._layout.series, _SIGNED, slice(self._series)),
            (self._layout.static, ("first",), slice(self._series, None)),
        )
        for blocks, signed, numbers in groups:
            for name in blocks.keys() & signed:
                scaled[..., blocks[name]] -= shift[numbers] * summaries[..., blocks["measured"]]
            for name in blocks.keys() & {*signed, *_SIZES}:
                scaled[..., blocks[name]] /= spread[numbers]
        return scaled

    def of_tokens(self, tokens: Tensor) -> Tensor:
        """Returns the tokens with each series' mean scaled. Their flags stay as they are."""
        if self._changes_nothing:
            return tokens
        (shift, spread), (means, flags) = self.scales.view(2, -1)[:, : self._series], tokens.chunk(2, -1)
        return torch.cat([(means - shift * flags) / spread, flags], -1)
