"""The trees' scores for a site's examples, kept between rounds, so that a round need not walk all earlier trees."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardfed.learning.local import LocalData
from wardfed.learning.model_state import load_state, statistics_of
from wardfed.learning.state import State
from wardfed.models.forest import Forest
from wardfed.models.network import Network


class BoostedScores:
    """The trees' running score for each of a site's examples.

    Each is added up tree by tree in float64, so that not even its last bit depends on another row.
    """

    def __init__(self, forest: Forest, inputs: Tensor, state: State) -> None:
        self._forest, self._inputs, self._statistics = forest, inputs, statistics_of(state)
        self._added = np.zeros(forest.leaves.shape)
        self.scores = np.full(len(inputs), forest.logit_offset)

    def leaves_reached(self, tree: int) -> NDArray[np.intp]:
        """Returns the leaf of this tree that each example falls in."""
        return self._forest.leaves_reached(self._inputs, slice(tree, tree + 1))[:, 0].numpy()

    def suits(self, state: State) -> bool:
        """Says whether the state's trees have the splits for which these scores were made."""
        return self._statistics == statistics_of(state)

    def missing(self, state: State) -> NDArray[np.intp]:
        """Returns the indices of the state's trees that are not in the scores yet, or have other leaves by now."""
        return np.flatnonzero((state["leaves"].reshape(self._added.shape) != self._added).any(1))

    def catch_up(self, state: State) -> None:
        """Brings the scores up to the state's leaves. It walks only the trees that have changed."""
        leaves = state["leaves"].reshape(self._added.shape)
        for tree in self.missing(state).tolist():
            self.scores += (leaves[tree] - self._added[tree])[self.leaves_reached(tree)]
        self._added = leaves


class ScoreCache:
    """A site's latest `BoostedScores`. They follow from opened totals, so nothing in them is ever taken back."""

    def __init__(self) -> None:
        self._kept: BoostedScores | None = None

    def trees_ahead(self, state: State) -> int | None:
        """Returns how many trees `scores` would have to add, or None if it would begin afresh."""
        return len(self._kept.missing(state)) if self._kept and self._kept.suits(state) else None

    def scores(self, state: State, local: LocalData) -> BoostedScores:
        """Returns the scores of the state's trees for the rows of `local.frozen`."""
        if not (self._kept and self._kept.suits(state)):
            network = load_state(state, Network(local.study))
            assert network.forest is not None
            self._kept = BoostedScores(network.forest, network.inputs(torch.from_numpy(local.frozen.summaries)), state)
        self._kept.catch_up(state)
        return self._kept
