"""Each input's share of the trees' score: its exact Shapley value, against a record with nothing in it."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from wardfed.models.forest import Forest


class TreeShares:
    """Works out exact Shapley values for a forest. `blank` holds the inputs of a record with nothing in it."""

    def __init__(self, forest: Forest, blank: torch.Tensor) -> None:
        self._forest, self._columns = forest, forest.columns.numpy()
        self._trees, self._blank_leaves = np.arange(len(self._columns)), forest.leaves_reached(blank).numpy()
        leaves = forest.leaves.double().numpy()
        # A row is known by the levels at which it answers otherwise than the blank record does.
        by_difference = np.take_along_axis(leaves, self._blank_leaves[:, None] ^ np.arange(leaves.shape[1]), 1)
        self._shares = np.tensordot(by_difference, _shapley_weights(self._columns.shape[1]), 1)
        self.baseline = float(by_difference[:, 0].sum()) + forest.logit_offset

    def of(self, inputs: torch.Tensor) -> NDArray[np.float64]:
        """Returns the shares, rows × inputs. With `baseline`, a row's shares add up to its score."""
        rows, width = inputs.shape
        shares = self._shares[self._trees, self._forest.leaves_reached(inputs).numpy() ^ self._blank_leaves]
        places = np.arange(rows)[:, None, None] * width + self._columns
        return np.bincount(places.ravel(), shares.ravel(), rows * width).reshape(rows, width).astype(np.float64)


def _shapley_weights(depth: int) -> NDArray[np.float64]:
    """Returns how much a leaf's value counts in a level's share, as leaf × row's leaf × level. Sets are bits."""
    weights = np.zeros((2**depth, 2**depth, depth))
    for differing in range(2**depth):
        players = differing.bit_count()
        for some in (some for some in range(differing) if some & differing == some):
            weight = 1 / (players * math.comb(players - 1, some.bit_count()))
            for level in (level for level in range(depth) if (differing & ~some) >> level & 1):
                weights[some | 1 << level, differing, level] += weight
                weights[some, differing, level] -= weight
    return weights
