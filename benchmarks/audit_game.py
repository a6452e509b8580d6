"""One run with a random half of the canaries, and what the aggregator and one site can tell from it."""

from collections.abc import Sequence
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.audit_canaries import CANARIES, Canaries
from benchmarks.secure_sum import agreed_keys
from wardfed.learning import in_process
from wardfed.learning.boosted_scores import ScoreCache
from wardfed.learning.boosting import LeafSums
from wardfed.learning.fedavg import AveragedUpdate
from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum, SumOfGradients
from wardfed.learning.recipe import initial_state
from wardfed.learning.state import Vector
from wardfed.learning.statistics import MeanOfSummaries
from wardfed.securesum.adding import EncryptedSum
from wardfed.securesum.view import View


class Game(NamedTuple):
    scores: Vector  # Higher for a canary that seems to have taken part.
    is_in: NDArray[np.bool_]


def play(canaries: Canaries) -> Game:
    """The first site colludes, and has no patients. The canaries are dealt to the others."""
    study, examples, adversary = canaries.plan.study, canaries.examples, _Adversary(canaries)
    is_in = np.random.default_rng().random(CANARIES) < 0.5
    site_of = np.where(is_in, 1 + np.arange(CANARIES) % (len(study.members) - 1), -1)[examples.patients]
    keys, attempts = agreed_keys(study.members), iter(range(len(canaries.plan.sums)))

    def secure_sum(private_sum: PrivateSum, vectors: Sequence[Vector]) -> Vector:
        grid, roster, name = private_sum.quantizer(len(vectors)), tuple(study.members), private_sum.release.name
        view = View(b"study", "audit", next(attempts), roster, name, b"state", private_sum.length)
        noised, running = [grid.encode(vector) for vector in vectors], EncryptedSum()
        for site, integers in zip(keys, noised, strict=True):
            running.add(site.seal(integers, view))
        opened = keys[0].open(running.to_blocks(), view)
        adversary.see(private_sum, grid.decode(opened), own=grid.decode(noised[0]))
        return grid.decode(opened)

    with patch.object(in_process, "noised_total", secure_sum):
        in_process.train_in_process(canaries.plan, [examples.take(site_of == site) for site in range(len(keys))])
    return Game(adversary.scores, is_in)


class _Adversary:
    """Knows every canary's records, each opened total and its own noised part of it, but not who is in."""

    def __init__(self, canaries: Canaries) -> None:
        study, examples = canaries.plan.study, canaries.examples
        self.scores = np.zeros(CANARIES)
        self._state, self._first_stays = initial_state(study), np.unique(examples.patients, return_index=True)[1]
        self._suspects = LocalData(study, examples, torch.device("cpu"))

    def see(self, private_sum: PrivateSum, total: Vector, own: Vector) -> None:
        self.scores += self._evidence(private_sum, total - own)
        self._state = private_sum.advance(self._state, total)

    def _evidence(self, private_sum: PrivateSum, others: Vector) -> Vector:
        """Where a run has several kinds of evidence, each is weighed by its signal over its noise's variance."""
        study, release = private_sum.study, private_sum.release
        weight = release.sample_rate / (release.noise_multiplier**2 * private_sum.clip_norm)
        match private_sum:
            case LeafSums():
                return self._in_leaves(private_sum.trees, others)
            case AveragedUpdate():
                return others[:CANARIES] / float(others[-1])
            case SumOfGradients() if not study.trees:
                return -weight * others[:CANARIES]
            case MeanOfSummaries() if not study.trees and study.training.algorithm == "fedsgd":
                return weight * others[:CANARIES]
        return np.zeros(CANARIES)

    def _in_leaves(self, trees: range, others: Vector) -> Vector:
        """How much each canary's leaves hold beyond half of the canaries who would reach them."""
        boosted, evidence = self._suspects.cache(ScoreCache).scores(self._state, self._suspects), np.zeros(CANARIES)
        for tree, (gradients, _) in zip(trees, others.reshape(len(trees), 2, -1), strict=True):
            leaf = boosted.leaves_reached(tree)[self._first_stays]
            evidence += gradients[leaf] - np.bincount(leaf)[leaf] / 2
        return evidence - float(evidence.mean())  # Canaries share leaves, and so a part of their noise.
