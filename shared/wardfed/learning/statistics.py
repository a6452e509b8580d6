"""The private statistics that scale and centre the summaries, and tell how far each number reaches."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.limits import MOST_WIDTHS
from wardfed.models.imputation import means_of_recorded
from wardfed.models.inputs import Examples, FeatureLayout
from wardfed.models.scaling import Scaling
from wardfed.privacy.clipping import clipped_row_sum
from wardfed.privacy.workload import seconds_for
from wardfed.study.schema import Study

BINS = 24
_BIN_WIDTH = 2 * MOST_WIDTHS / BINS
# Below this many deviations of its own noise, the count is too uncertain to divide by.
_LEAST_COUNT_DEVIATIONS = 10
_LEAST_BIN_DEVIATIONS = 6  # The opened total holds more noise than is accounted, and one stray bin would be a maximum.
_LEAST_END_DEVIATIONS = 4  # Of all the noise that the total can hold. An empty bin passes it once in 30,000 times.
_HIDDEN_DEVIATIONS = 2
_USUAL_NORM = 20.0
_TAIL_BINS = 3
_STEPS_TO_A_BIN = 4


def mean_norm(study: Study) -> float:
    """Returns the norm to which `MeanOfSummaries` clips a patient."""
    return study.privacy.statistics_norm or _USUAL_NORM


class MeanOfSummaries(PrivateSum):
    """Sums each patient's mean summaries beside a constant. Clipping scales both, so their ratio is a mean."""

    contents = "The mean of the inputs, to centre them"
    one_off = True

    def initial_entries(self) -> dict[str, Vector]:
        return {"centre": np.zeros(self.length - 1)}

    @property
    def _constant(self) -> float:
        return mean_norm(self.study) / 4

    def contribute(self, state: State, local: LocalData) -> Vector:
        scaling = Scaling(self.study)
        scaling.scales.copy_(torch.from_numpy(state["scales"]))
        examples = local.examples
        if self.study.variables.curved:
            means = examples.patient_means(local.inputs(state).numpy())
        else:  # The scaling is affine, so only one row of each patient need go through it.
            means = scaling.of_summaries(torch.from_numpy(examples.patient_means(examples.summaries))).numpy()
        return clipped_row_sum(np.column_stack([means, np.full(len(means), self._constant)]), self.clip_norm)

    def advance(self, state: State, total: Vector) -> State:
        weight = max(total[-1], _LEAST_COUNT_DEVIATIONS * self.full_deviation, self._constant)
        means, imputes = total[:-1] * self._constant / weight, self.study.variables.imputation == "mean"
        return state.updated(centre=means_of_recorded(self.study, means) if imputes else means)


class SumOfBins(PrivateSum):
    """A one-off private sum of histograms, whose contribution is made from `latest_bins`."""

    one_off = True

    def seconds(self, state: State, local: LocalData) -> float:
        values = local.workloads["train"].rows * len(self.study.variables.numbers)
        return super().seconds(state, local) + seconds_for(_STEPS_TO_A_BIN * values)


class Histograms(SumOfBins):
    """Counts one value of each number from each patient, so a patient weighs at most √numbers."""

    contents = "Histograms of each measurement, to scale the inputs"

    def initial_entries(self) -> dict[str, Vector]:
        """Returns the widest `ranges`, if the study keeps any: each number's lowest and highest value, in widths."""
        variables = self.study.variables
        widest = np.tile([-MOST_WIDTHS, MOST_WIDTHS], len(variables.numbers))
        return {"ranges": widest} if variables.supported_ranges else {}

    def contribute(self, state: State, local: LocalData) -> Vector:
        _, bins = latest_bins(self.study, local.examples, BINS)
        return np.bincount(bins, minlength=self.length).astype(np.float64)

    def advance(self, state: State, total: Vector) -> State:
        variables, histograms = self.study.variables, total.reshape(-1, BINS).tolist()
        if variables.supported_ranges:
            deviation = self.largest_deviation
            state = state.updated(ranges=np.ravel([_supported_range(counts, deviation) for counts in histograms]))
        return self._scaled(state, histograms) if variables.statistics == "private" else state

    def _scaled(self, state: State, histograms: list[list[float]]) -> State:
        """Sets the scales from the histograms. A number whose counts all drown in noise keeps its public scale."""
        scales = state["scales"].reshape(2, -1).copy()
        for number, counts in enumerate(histograms):
            least = max(0.5, _LEAST_BIN_DEVIATIONS * self.full_deviation)
            clear = {(at + 0.5) * _BIN_WIDTH - MOST_WIDTHS: count for at, count in enumerate(counts) if count > least}
            if clear:
                scales[:, number] = (_z_score if self.study.variables.scaling == "z-score" else _min_max)(clear)
        return state.updated(scales=scales.ravel())


def latest_bins(study: Study, examples: Examples, bins: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns, for each number measured in a patient's last row, that row and its bin among all numbers' bins."""
    rows, layout = examples.starts() + examples.sizes() - 1, FeatureLayout(study)
    latest = examples.summaries[rows]
    weights = latest[:, layout.of_numbers("measured", "measured")]  # Zero where it was not measured.
    patient, number = weights.nonzero()
    values = latest[:, layout.of_numbers("last", "first")][patient, number] / weights[patient, number]
    own = ((np.nan_to_num(values) + MOST_WIDTHS) / (2 * MOST_WIDTHS / bins)).clip(0, bins - 1).astype(np.intp)
    return rows[patient], number * bins + own


def _supported_range(counts: list[float], deviation: float) -> tuple[float, float]:
    return -_upper_end(counts[::-1], deviation), _upper_end(counts, deviation)


def _upper_end(counts: list[float], deviation: float) -> float:
    """Returns where the patients from the last clear bin on would end, if they stood as densely as those before.

    Those whom the noise may hide count too, so a small cohort gets a generous range. With no clear bin, it has no end.
    """
    clear = [at for at, count in enumerate(counts) if count > max(0.5, _LEAST_END_DEVIATIONS * deviation)]
    if not clear:
        return MOST_WIDTHS
    last = clear[-1]
    tail = max(math.fsum(counts[last : last + _TAIL_BINS]), counts[last]) + _HIDDEN_DEVIATIONS * deviation
    return min((last + tail / max(counts[max(last - 1, 0) : last + 1])) * _BIN_WIDTH - MOST_WIDTHS, MOST_WIDTHS)


def _min_max(counts: dict[float, float]) -> tuple[float, float]:
    return min(counts) - _BIN_WIDTH / 2, max(counts) - min(counts) + _BIN_WIDTH


def _z_score(counts: dict[float, float]) -> tuple[float, float]:
    """Returns a histogram's mean and standard deviation. `fsum` is exact, and so the same on every CPU."""
    total = math.fsum(counts.values())
    mean = math.fsum(value * count for value, count in counts.items()) / total
    variance = math.fsum((value - mean) * (value - mean) * count for value, count in counts.items()) / total
    return mean, math.sqrt(variance + _BIN_WIDTH * _BIN_WIDTH / 12)
