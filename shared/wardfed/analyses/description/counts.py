"""From the opened total back to counts that agree with each other, and to the noise in whatever is made of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from wardfed.analyses.description.codings import Coding, Haar
from wardfed.analyses.description.counting import Block
from wardfed.evaluation.denoising import adding_up_to
from wardfed.evaluation.intervals import Z95
from wardfed.metrics.histograms import Floats
from wardfed.reporting.exhibits import Interval

_CLEAR_DEVIATIONS = 3
_FITTING_STEPS = 30


def interval(estimate: float, unbiased: float, variance: float, least: float, most: float) -> Interval:
    """Returns a 95% interval around the unbiased figure, within the possible range and wide enough for the estimate."""
    margin, middle = Z95 * max(variance, 0) ** 0.5, min(max(unbiased, least), most)  # So it never shrinks to a point.
    low, high = float(max(middle - margin, least)), float(min(middle + margin, most))
    return {"estimate": float(estimate), "low": min(low, float(estimate)), "high": max(high, float(estimate))}


def is_clear(count: Floats | float, variance: Floats | float) -> np.ndarray:
    """Says whether a count can be told from none."""
    return np.asarray(count > np.maximum(0.5, _CLEAR_DEVIATIONS * np.sqrt(variance)))


@dataclass(frozen=True)
class Sizes:
    """Some counts: unbiased, with the covariance of their noise, and fitted so that none is negative."""

    raw: Floats
    covariance: Floats
    fitted: Floats

    @classmethod
    def decoded(cls, values: Floats, code: Floats, deviation: float, *, last_is_rare: bool = False) -> "Sizes":
        """Undoes a `group_code`. The fitted counts are whole. A rare one is zero unless it is clear of the noise."""
        inverse = np.linalg.inv(code)
        raw, covariance = inverse @ values, deviation**2 * inverse @ inverse.T
        kept = len(raw) - bool(last_is_rare and not is_clear(raw[-1], covariance[-1, -1]))
        fitted = np.zeros(len(raw))
        fitted[:kept] = np.diff(np.rint(np.cumsum(adding_up_to(raw[:kept], max(raw.sum(), 0)))), prepend=0)
        return cls(raw, covariance, fitted)

    def count(self, chosen: Floats) -> Interval:
        """Returns the total of those counts at which `chosen` is 1."""
        variance = float(chosen @ self.covariance @ chosen)
        return interval(float(chosen @ self.fitted), float(chosen @ self.raw), variance, 0, np.inf)

    def is_clear(self, chosen: Floats) -> bool:
        """Says whether that total can be told from none."""
        return bool(is_clear(chosen @ self.fitted, chosen @ self.covariance @ chosen))

    def pooled(self) -> "Sizes":
        """Returns the one count of all together."""
        return Sizes(self.raw.sum(keepdims=True), self.covariance.sum(keepdims=True), self.fitted.sum(keepdims=True))


@dataclass(frozen=True)
class Counts:
    """One histogram of groups × cells. `raw` is unbiased, and `fitted` is possible: it adds up to the groups' sizes.

    Figures are worked out from the fitted counts, so none contradicts another. Their intervals come from the raw ones.
    In the methods, `groups` has a 1 for each group that is meant, and `weights` has one weight for each cell.
    """

    coding: Coding
    sizes: Sizes
    raw: Floats
    fitted: Floats
    between_groups: Floats  # The covariance of the noise in one coded value.

    @classmethod
    def decoded(cls, values: Floats, block: Block, deviation: float, sizes: Sizes) -> "Counts":
        """Undoes a block's code, given its groups' sizes."""
        inverse, cells = np.linalg.inv(block.code), block.coding.cells
        centred = block.coding.decode(inverse @ values.reshape(-1, cells))
        near = centred + sizes.fitted[:, None] / cells
        if isinstance(block.coding, Haar):
            fitted = np.diff(_fitted(near.cumsum(1), sizes.fitted, _rising), prepend=0)
        else:
            fitted = _fitted(near, sizes.fitted, adding_up_to)
        raw = centred + sizes.raw[:, None] / cells
        return cls(block.coding, sizes, raw, fitted, deviation**2 * inverse @ inverse.T)

    def covariance(self, groups: Floats, weights: Floats, other_groups: Floats, other_weights: Floats) -> Floats:
        """Returns the covariance of the noise in two weighted sums of the raw counts, for each row of weights."""
        first = self.coding.gradient(weights)
        second = first if other_weights is weights else self.coding.gradient(other_weights)
        of_cells = (groups @ self.between_groups @ other_groups) * (first * second).sum(-1)
        of_sizes = (groups @ self.sizes.covariance @ other_groups) * weights.mean(-1) * other_weights.mean(-1)
        return np.asarray(of_cells + of_sizes)

    def variance(self, groups: Floats, weights: Floats) -> Floats:
        """Returns the variance of the noise in a weighted sum of the raw counts, for each row of weights."""
        return self.covariance(groups, weights, groups, weights).clip(0)

    def within(self, weights: Floats) -> Sizes:
        """Returns each group's count in the cells whose weight is 1."""
        of_cells, of_sizes = np.square(self.coding.gradient(weights)).sum(), weights.mean() ** 2
        covariance = of_cells * self.between_groups + of_sizes * self.sizes.covariance
        return Sizes(self.raw @ weights, covariance, self.fitted @ weights)


def _fitted(near: Floats, sizes: Floats, possible: Callable[[Floats, float], Floats]) -> Floats:
    """Returns the nearest possible rows that add up to the nearest possible total, by ascent on the dual.

    The total has the least noise, and adding up rows that were each made possible alone would spoil it.
    """
    target, shift = possible(near.sum(0), sizes.sum()), np.zeros(near.shape[1])
    for _ in range(_FITTING_STEPS):
        rows = np.array([possible(row + shift, size) for row, size in zip(near, sizes, strict=True)])
        shift += (target - rows.sum(0)) / max(np.count_nonzero(sizes), 1)
    return rows


def _rising(cumulative: Floats, total: float) -> Floats:
    return np.append(isotonic_regression(cumulative[:-1]).x.clip(0, total), total)
