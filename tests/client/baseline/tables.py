"""Invented rows for the baseline's tests."""

import itertools

import numpy as np

from wardfed_client.baseline.deadline import Deadline
from wardfed_client.baseline.rows import LabelledRows

NEVER = Deadline(1e9, clock=lambda: 0.0)


def ticking(ticks):
    """A deadline whose clock moves on by a second whenever it is read."""
    return Deadline(ticks, clock=itertools.count().__next__)


def rows_of(size, columns=6, classes=2, signal=1.5, seed=0):
    """Each class is shifted in its own column. The last column has gaps."""
    random = np.random.default_rng(seed)
    labels, features = random.integers(classes, size=size), random.normal(size=(size, columns))
    features[np.arange(size), labels] += signal
    features[random.random(size) < 0.1, -1] = np.nan
    return LabelledRows(features.astype(np.float32), labels, np.arange(size), list("abcdef")[:classes])


def ward_table(size=60):
    random = np.random.default_rng(0)
    died = np.arange(size) % 3 == 0
    return {
        "age": (random.normal(60, 8, size) + 20 * died).round(1).tolist(),
        "ward": random.choice(["North", "South", "West"], size).tolist(),
        "lactate": [None if row % 7 == 0 else round(random.gamma(2), 2) for row in range(size)],
        "died": np.where(died, "yes", "no").tolist(),
    }
