"""Arithmetic that gives the same bits on every CPU, for what all sites must work out alike.

IEEE 754 fixes + − × ÷ and √ to the last bit. It does not fix logarithms, powers, or the order in which NumPy adds.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


def total(values: Floats) -> float:
    """Returns the exact sum, rounded once."""
    return math.fsum(values.tolist())


def log(values: ArrayLike) -> Floats:
    """Returns the natural logarithm of positive values, to about 9 digits."""
    root = _root(values, 20)
    logarithms: Floats = 2.0**19 * (root - 1 / root)
    return logarithms


def exp(values: ArrayLike) -> Floats:
    """Returns the exponential of moderate values, to about 8 digits."""
    small = np.asarray(values, np.float64) / 2.0**21
    power: Floats = (1 + small) / (1 - small)
    for _ in range(20):
        power = power * power
    return power


def normal_scores(shares: Floats) -> Floats:
    """Returns about the standard normal quantiles, by Tukey's lambda distribution with λ = 1/8."""
    return 5.42 * (_root(shares, 3) - _root(1 - shares, 3))


def interpolated(at: Floats, knots: Floats, heights: Floats) -> Floats:
    """Returns the straight line through the points, which is level beyond its ends. The knots must not fall."""
    left = (np.searchsorted(knots, at, side="right") - 1).clip(0, len(knots) - 2)
    share = ((at - knots[left]) / np.maximum(knots[left + 1] - knots[left], 1e-300)).clip(0, 1)
    found: Floats = heights[left] + share * (heights[left + 1] - heights[left])
    return found


def isotonic(values: Floats) -> Floats:
    """Returns the nearest values that never fall, by pooling adjacent violators."""

    def mean(pool: list[float]) -> float:
        return math.fsum(pool) / len(pool)

    pools: list[list[float]] = []
    for value in values.tolist():
        pools.append([value])
        while len(pools) > 1 and mean(pools[-2]) > mean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    return np.array([level for pool in pools for level in [mean(pool)] * len(pool)])


def _root(values: ArrayLike, halvings: int) -> Floats:
    root = np.asarray(values, np.float64)
    for _ in range(halvings):
        root = np.sqrt(root)
    return root
