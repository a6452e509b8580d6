"""Boosting: each round sums the gradient and curvature in the leaves of a few trees, and takes a Newton step."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.special import expit

from wardfed.learning.boosted_scores import ScoreCache
from wardfed.learning.local import LocalData
from wardfed.learning.model_state import tree_splits
from wardfed.learning.monotone_leaves import monotone_leaves
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.splits import NEVER
from wardfed.learning.state import State, Vector
from wardfed.models.directions import Directions
from wardfed.privacy.workload import seconds_for

# With g = y − p and h = p(1 − p), the pair (g, 3h) is never longer than 1. So the curvature costs nothing more.
_CURVATURE = 3.0
_DAMPING_DEVIATIONS = 2  # Added to the curvature, so that a leaf with few patients hardly follows its noise.
_APART_DEVIATIONS = 3  # Beyond a cliff, a leaf follows its own gradient only where that is so far from the rest.
_LONGEST_STEP = 2.0
_ROWS_OF_OVERHEAD = 2000  # To ask a question at all takes as long as for this many rows.


@dataclass(frozen=True)
class LeafSums(PrivateSum):
    """One round of boosting, which grows or refits `trees`."""

    trees: range

    contents = "Sums over each leaf of the boosted trees, from which its value comes"

    def initial_entries(self) -> dict[str, Vector]:
        assert self.study.trees is not None
        return {"leaves": np.zeros(self.study.trees.count * self.study.trees.leaves)}

    def contribute(self, state: State, local: LocalData) -> Vector:
        """Returns the sums of gradient and curvature in each leaf of the round's trees.

        A patient adds at most 1 to each tree, with all their rows, and so √trees in all.
        """
        examples, boosted = local.frozen, local.cache(ScoreCache).scores(state, local)
        risks, is_known = expit(boosted.scores), local.is_present & ~np.isnan(examples.labels)
        pairs = np.where(is_known, [examples.labels - risks, _CURVATURE * risks * (1 - risks)], 0)
        if math.isfinite(self.clip_norm) and len(examples):
            pairs /= np.repeat(np.add.reduceat(np.hypot(*pairs), examples.starts()).clip(1), examples.sizes())
        leaves = self.length // (2 * len(self.trees))
        reached = map(boosted.leaves_reached, self.trees)
        return np.concatenate([np.bincount(leaf, part, leaves) for leaf in reached for part in pairs], dtype=np.float64)

    def seconds(self, state: State, local: LocalData) -> float:
        """Returns the time to walk the round's trees and, after a restart or an absence, earlier ones too."""
        assert self.study.trees is not None
        ahead, rows = local.cache(ScoreCache).trees_ahead(state), local.workloads["train"].rows
        grown = int(state["leaves"].reshape(self.study.trees.count, -1).any(1).sum())
        walks = len(self.trees) + (grown if ahead is None else ahead)
        walking = seconds_for(walks * self.study.trees.levels * (rows + _ROWS_OF_OVERHEAD))
        return walking + super().seconds(state, local) * (ahead is None)

    def advance(self, state: State, total: Vector) -> State:
        """Moves the leaves by a damped Newton step. The round's trees all saw the same errors, so they share it."""
        assert self.study.trees is not None
        gradients, curvatures = total.reshape(len(self.trees), 2, -1).transpose(1, 0, 2)
        curvatures, own = curvatures.clip(0) / _CURVATURE, slice(self.trees.start, self.trees.stop)
        steps = gradients / self._damped(curvatures)
        if self.study.trees.cliffs:
            # A cliff at a low end has its patients on the side of "no". So the leaves before all cliffs come first.
            depth, is_low = self.study.trees.depth, state["cliffs"][2::3] < 0
            order = np.arange(steps.shape[1]) ^ sum(1 << depth + at for at in np.flatnonzero(is_low).tolist())
            sides = (part[:, order].reshape(-1, 1 << depth) for part in (gradients, curvatures))
            steps[:, order[1 << depth :]] = self._shared_steps(*sides).reshape(steps.shape)[:, 1 << depth :]
        leaves = state["leaves"].reshape(self.study.trees.count, -1).copy()
        rate = self.study.trees.learning_rate / len(self.trees)
        leaves[own] += rate * steps.clip(-_LONGEST_STEP, _LONGEST_STEP)
        if self.study.variables.directions:
            columns, thresholds = tree_splits(self.study, state)
            signs = np.where(thresholds[own] < NEVER, Directions(self.study).signs[columns[own]], 0.0)
            leaves[own] = monotone_leaves(leaves[own], self._damped(curvatures), signs)
        return state.updated(leaves=leaves.ravel())

    def _damped(self, curvatures: Vector) -> Vector:
        return curvatures + _DAMPING_DEVIATIONS * self.full_deviation + 1

    def _shared_steps(self, gradients: Vector, curvatures: Vector) -> Vector:
        """Returns one step for each row of leaves beyond the same cliffs, but for what clearly sets a leaf apart.

        So a leaf without patients follows its neighbours, and not its noise.
        """
        # Added one by one, since NumPy's own sums differ between CPUs.
        shared = (reduce(np.add, gradients.T) / self._damped(reduce(np.add, curvatures.T))).clip(
            -_LONGEST_STEP, _LONGEST_STEP
        )[:, None]
        apart, noise = gradients - shared * curvatures, _APART_DEVIATIONS * self.full_deviation
        steps: Vector = shared + (apart - apart.clip(-noise, noise)) / self._damped(curvatures)
        return steps
