"""Linear codes for a histogram, in which a patient has a norm of 1 whichever cell they are in.

Each leaves out the histogram's total, which is released once for all histograms.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from wardfed.metrics.histograms import Floats


@dataclass(frozen=True)
class Coding(ABC):
    """Maps counts in so many cells, along the last axis, to as many values and back."""

    cells: int

    @abstractmethod
    def encode(self, counts: Floats) -> Floats:
        """Returns the values that are noised."""

    @abstractmethod
    def decode(self, values: Floats) -> Floats:
        """Returns the counts less their mean."""

    @abstractmethod
    def gradient(self, weights: Floats) -> Floats:
        """Returns how the decoded counts' weighted sum changes with each value. Its norm scales that sum's noise."""


class Centred(Coding):
    """The counts less their mean, for two or more cells that have no order. It halves the noise in a yes or no."""

    def encode(self, counts: Floats) -> Floats:
        return _centred(counts) / self._norm

    def decode(self, values: Floats) -> Floats:
        return _centred(values) * self._norm

    def gradient(self, weights: Floats) -> Floats:
        return self.decode(weights)

    @property
    def _norm(self) -> float:
        return math.sqrt(1 - 1 / self.cells)


class Haar(Coding):
    """For a power of two of ordered cells: halves them again and again, and counts each left half less its right half.

    The noise in the count below any point then grows only with the logarithm of the number of cells. So the cells can
    be fine over all of a generous range, and nothing has to find the values first.
    """

    def encode(self, counts: Floats) -> Floats:
        return self._differences(counts, 1.0) / self._norm

    def decode(self, values: Floats) -> Floats:
        counts = np.zeros_like(values[..., :1])
        while (nodes := counts.shape[-1]) < self.cells:
            differences = values[..., nodes : 2 * nodes] * self._norm
            counts = np.stack([counts + differences, counts - differences], -1).reshape(*values.shape[:-1], -1) / 2
        return counts

    def gradient(self, weights: Floats) -> Floats:
        return self._differences(weights, 0.5) * self._norm

    @property
    def _norm(self) -> float:
        return math.sqrt(self.cells.bit_length() - 1)

    @staticmethod
    def _differences(cells: Floats, scale: float) -> Floats:
        """Returns a zero, and then each level's differences, the coarsest first. `scale` applies once a level."""
        levels = []
        while cells.shape[-1] > 1:
            left, right = scale * cells[..., ::2], scale * cells[..., 1::2]
            levels.append(left - right)
            cells = left + right
        return np.concatenate([np.zeros_like(cells), *reversed(levels)], -1)


def group_code(groups: int, overall_share: float) -> Floats:
    """Returns a square matrix whose columns, one for each group, have a norm of 1.

    Its first row adds the groups up, and has at least `overall_share` of the budget. The rest are Helmert contrasts.
    """
    share = max(overall_share, 1 / groups)
    code = np.full((groups, groups), math.sqrt(share))
    for row in range(1, groups):
        contrast = np.r_[np.ones(row), -row, np.zeros(groups - row - 1)] / math.sqrt(row * (row + 1))
        code[row] = contrast * math.sqrt((1 - share) / (1 - 1 / groups))
    return code


def _centred(values: Floats) -> Floats:
    centred: Floats = values - values.mean(-1, keepdims=True)
    return centred
