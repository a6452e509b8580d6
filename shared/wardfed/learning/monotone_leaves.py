"""Trees' leaves, moved as little as it takes to keep to the declared directions. All arithmetic is elementwise."""

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.float64]

_SWEEPS = 3


def monotone_leaves(values: _Array, weights: _Array, signs: _Array) -> _Array:
    """Returns the leaves' values, trees × leaves, put in the order that `signs`, trees × levels, asks for.

    Where a level's sign is 1, "yes" never gives less than "no", and where it is −1 never more. Two leaves in the wrong
    order both take their weighted mean.
    """
    leaves = np.arange(values.shape[1])
    # For each level: the leaf with the other answer, and 1 for the leaf that must be the higher, or −1 for the lower.
    levels = [(leaves ^ 1 << at, sign[:, None] * (2 * (leaves >> at & 1) - 1)) for at, sign in enumerate(signs.T)]
    for others, sides in levels * _SWEEPS:
        pooled = (values * weights + (values * weights)[:, others]) / (weights + weights[:, others])
        values = np.where(sides * (values - values[:, others]) < 0, pooled, values)
    # Pooling at one level can unsettle another, whereas raising a leaf to the one below it cannot.
    for others, sides in levels:
        values = np.where((sides > 0) & (values < values[:, others]), values[:, others], values)
    return values
