"""Boosting: each round sums the gradient and curvature in the leaves of a few trees, and takes a Newton step."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.privacy.workload import seconds_for

# With g = y − p and h = p(1 − p), the pair (g, 3h) is never longer than 1. So the curvature costs nothing more.
_CURVATURE = 3.0
_DAMPING_DEVIATIONS = 2  # Added to the curvature, so that a leaf with few patients hardly follows its noise.
_LONGEST_STEP = 2.0
_ROWS_OF_OVERHEAD = 2000  # To ask a question at all takes as long as for this many rows.


@dataclass(frozen=True)
class LeafSums(PrivateSum):
    trees: range

    def contribute(self, state: State, local: LocalData) -> Vector:
        """A patient adds at most 1 to each tree, with all their rows, and so √trees in all."""
        examples, boosted = local.frozen, local.boosted(state)
        risks, is_known = expit(boosted.scores), local.is_present & ~np.isnan(examples.labels)
        pairs = np.where(is_known, [examples.labels - risks, _CURVATURE * risks * (1 - risks)], 0)
        if math.isfinite(self.clip_norm) and len(examples):
            pairs /= np.repeat(np.add.reduceat(np.hypot(*pairs), examples.starts()).clip(1), examples.sizes())
        leaves = self.length // (2 * len(self.trees))
        reached = map(boosted.leaves_reached, self.trees)
        return np.concatenate([np.bincount(leaf, part, leaves) for leaf in reached for part in pairs], dtype=np.float64)

    def seconds(self, state: State, local: LocalData) -> float:
        """After a restart or an absence, earlier trees must be walked too."""
        assert self.study.trees is not None
        ahead, rows = local.trees_ahead(state), local.workloads["train"].rows
        walks = len(self.trees) + (self.trees.start if ahead is None else ahead)
        walking = seconds_for(walks * self.study.trees.depth * (rows + _ROWS_OF_OVERHEAD))
        return walking + super().seconds(state, local) * (ahead is None)

    def advance(self, state: State, total: Vector) -> State:
        """The round's trees all saw the same errors, so they share one step."""
        assert self.study.trees is not None
        gradients, curvatures = total.reshape(len(self.trees), 2, -1).transpose(1, 0, 2)
        steps = gradients / (curvatures.clip(0) / _CURVATURE + _DAMPING_DEVIATIONS * self.full_deviation + 1)
        leaves = state.leaves.reshape(self.study.trees.count, -1).copy()
        rate = self.study.trees.learning_rate / len(self.trees)
        leaves[self.trees.start : self.trees.stop] = rate * steps.clip(-_LONGEST_STEP, _LONGEST_STEP)
        return replace(state, leaves=leaves.ravel())
