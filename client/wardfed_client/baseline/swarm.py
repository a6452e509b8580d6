"""Particle-swarm tuning, by cross-validation inside the training rows."""

from typing import NamedTuple

import numpy as np
from pymoo.algorithms.soo.nonconvex.pso import PSO
from pymoo.core.problem import Problem
from pymoo.core.termination import NoTermination
from scipy.stats import qmc

from wardfed_client.baseline.choices import Choices
from wardfed_client.baseline.combiner import Combiner
from wardfed_client.baseline.deadline import Deadline
from wardfed_client.baseline.members import TREES_PER_BATCH, member_scores
from wardfed_client.baseline.rows import Floats, LabelledRows

_PARTICLES = 8
_FOLDS = 3
_MOST_ROWS = 3000
_ROWS_PER_SECOND = 300  # Of the budget, so that a short one is not spent on a single trial.
_LEAST_ROWS = 600


class Tuning(NamedTuple):
    """The best choices that the swarm found, and the number of trials that it made."""

    choices: Choices
    trials: int


def tune(training: LabelledRows, most_trials: int, deadline: Deadline, seed: int) -> Tuning:
    """Searches for the choices that give the stack the least log loss, until the trials or the time run out.

    Log loss is steadier than AUROC when positives are few.
    """
    random = np.random.default_rng(seed)
    most_rows = int(np.clip(_ROWS_PER_SECOND * deadline.left, _LEAST_ROWS, _MOST_ROWS))
    folds = list(training.at_most(most_rows, random).folds(_FOLDS, random))
    labels = np.concatenate([held.labels for _, held in folds])

    def loss(position: Floats) -> float:
        choices = Choices.at(position)
        scores = np.concatenate(
            [member_scores(part, held.features, choices, TREES_PER_BATCH, deadline, seed)[0] for part, held in folds]
        )
        return float(-np.log(Combiner(scores, labels)(scores)[np.arange(len(labels)), labels]).mean())

    untuned = Choices().position
    start = np.vstack([untuned, qmc.LatinHypercube(len(untuned), seed=random).random(_PARTICLES - 1)])
    swarm = PSO(pop_size=_PARTICLES, sampling=start)
    swarm.setup(Problem(n_var=len(untuned), xl=0.0, xu=1.0), termination=NoTermination(), seed=seed)
    losses: list[float] = []
    best, began = Choices(), deadline.left
    while True:
        particles = swarm.ask()
        for position in particles.get("X"):
            left = deadline.left
            if len(losses) >= most_trials or left <= (began - left) / max(len(losses), 1):
                return Tuning(best, len(losses))
            losses.append(loss(position))
            if np.argmin(losses) == len(losses) - 1 > 0:
                best = Choices.at(position)
        particles.set("F", np.array(losses[-len(particles) :])[:, None])
        swarm.tell(infills=particles)
