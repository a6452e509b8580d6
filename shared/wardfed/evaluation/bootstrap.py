"""A bootstrap by patient of the histograms behind exact figures. Its cost hardly grows with the number of examples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from wardfed.evaluation.intervals import Interval
from wardfed.metrics.histograms import Floats, Histogram
from wardfed.tasks.task import Labels, Task

_DRAWS = 600
_MOST_LOTS = 2000  # Beyond it, patients are dealt into so many lots at random, and the lots are drawn.
_EDGES = 150  # Of each kind: at even steps in the values, and at even steps in their ranks.


class Resampled(NamedTuple):
    """A task's histograms, three ways. A figure's interval is its spread in `draws`, set around its `exact` value."""

    exact: list[Histogram]
    merged: list[Histogram]  # With close values in one column.
    draws: list[Histogram]  # Of `merged`.


def exact_histograms(task: Task, outputs: Floats, labels: Labels) -> list[Histogram]:
    """Returns the task's histograms, with a column for every value that there is."""
    histograms = []
    for size, (rows, values) in task.exact_places(outputs, labels):
        distinct, columns = np.unique(values, return_inverse=True)
        histograms.append(Histogram(distinct, _counts(size, rows, len(distinct), columns)))
    return histograms


def resampled(task: Task, outputs: Floats, labels: Labels, patients: NDArray[np.integer]) -> Resampled:
    """Draws a Bayesian bootstrap. The same patients get the same draws, so those of two models are paired."""
    random = np.random.default_rng(0)
    _, patients = np.unique(patients, return_inverse=True)
    lots = (random.permutation(patients.max() + 1) % _MOST_LOTS)[patients]
    weights = random.standard_exponential((lots.max() + 1, _DRAWS))
    merged, draws = [], []
    for size, (rows, values) in task.exact_places(outputs, labels):
        columns = _columns(values)
        means = np.bincount(columns, values) / np.bincount(columns)
        cells = csr_array((np.ones(len(rows)), (rows * len(means) + columns, lots)), (size * len(means), len(weights)))
        drawn = (cells @ weights).T
        # One more patient, anywhere, keeps a figure of 0% or 100% from looking certain.
        drawn[np.arange(_DRAWS), (random.random(_DRAWS) * drawn.shape[1]).astype(np.intp)] += (
            random.standard_exponential(_DRAWS)
        )
        merged.append(Histogram(means, _counts(size, rows, len(means), columns)))
        draws.append(Histogram(means, drawn.reshape(_DRAWS, size, len(means))))
    return Resampled(exact_histograms(task, outputs, labels), merged, draws)


def interval_of(exact: Floats | float, merged: Floats, draws: Floats) -> Interval:
    """Returns a figure's interval from its values in the three parts of `Resampled`. Draws that lack it are skipped."""
    gaps = (draws - merged)[np.isfinite(draws)]
    low, high = np.quantile(gaps, [0.025, 0.975]).tolist() if len(gaps) else (np.nan, np.nan)
    return Interval(float(exact), float(exact) + min(low, 0), float(exact) + max(high, 0))


def _columns(values: Floats) -> NDArray[np.intp]:
    distinct, columns = np.unique(values, return_inverse=True)
    if len(distinct) > 2 * _EDGES:
        edges = np.r_[np.linspace(distinct[0], distinct[-1], _EDGES), np.quantile(values, np.linspace(0, 1, _EDGES))]
        columns = np.unique(np.sort(edges).searchsorted(distinct), return_inverse=True)[1][columns]
    return columns


def _counts(size: int, rows: NDArray[np.intp], width: int, columns: NDArray[np.intp]) -> Floats:
    return np.bincount(rows * width + columns, minlength=size * width).reshape(size, width).astype(float)
