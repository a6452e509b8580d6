"""How far a ranking metric moves with one example: the basis of DeLong's variance for a paired difference."""

import numpy as np

from wardfed.evaluation.denoising import without_negatives
from wardfed.evaluation.measurement import RECONSTRUCTION, NoisedHistogram
from wardfed.metrics.histograms import Floats
from wardfed.tasks.task import Task

_NUDGE = 1e-3  # Examples.


def influence(task: Task, noised: NoisedHistogram) -> Floats:
    """Returns, for each row and bin, the change in the task's ranking metric from one more example there."""
    counts = without_negatives(noised.histogram.counts) + _NUDGE
    nudged = counts + _NUDGE * np.eye(counts.size).reshape(-1, *counts.shape)
    return np.nan_to_num((task.ranking_of(nudged) - task.ranking_of(counts)) / _NUDGE).reshape(counts.shape)


def unit_of(*influences: Floats) -> float:
    """Returns the gap between two influences that counts as 1 in the sum of squares. Hardly any gap is wider."""
    return max(float(abs(np.stack(influences)).max()), 1e-12)


def noise_variance(own_influence: Floats, noised: NoisedHistogram) -> float:
    """Returns the variance that a histogram's noise gives its ranking metric."""
    return float(np.square(own_influence @ RECONSTRUCTION.T * noised.deviations[:, None]).sum())
