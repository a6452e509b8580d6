"""The two private histograms from which quantile scaling's curves come.

The first finds where each number lies in its generous range. The second has bins of about equal counts, by outcome.
"""

import math
from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from wardfed import portable
from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.models.curves import CURVES, DISTANCE, KNOTS, SCORE, SCORE_SCALE, SHAPE
from wardfed.models.inputs import FeatureLayout
from wardfed.study.schema import Study
from wardfed.study.variables import Number, Static

BINS = KNOTS - 2  # A curve has a knot in each bin's middle, and one at either end.
_LEAST_BINS = 4
_CLEAR_DEVIATIONS = 1.5  # A smaller count in the first histogram is taken for noise.
_DEVIATIONS_IN_A_BIN = 5  # The second has as many bins as can each hold so many times their noise.
_TAIL = 0.002  # The share of patients beyond either end, where the curves are level.
_END_SCORE = 0.3  # From the outermost bins' middles to the ends.
_DISTANCE_SCALE, _SHAPE_SCALE = 0.5, 1.2
_SHAPE_DEVIATIONS = 1.5  # A bin's log odds count only for as far as they are beyond so much noise.
_MOST_LOG_ODDS = 1e-3


class _Histograms(PrivateSum):
    """Counts one value of each curved number from each patient, so a patient weighs at most √numbers."""

    one_off = True

    @abstractmethod
    def edges(self, state: State) -> Vector:
        """Returns numbers × (BINS + 1) edges, which never fall. The outermost bins take all that lies beyond."""

    def counts(self, state: State, local: LocalData, rows_of_patients: int) -> Vector:
        """Returns numbers × rows × BINS counts, from each patient's last example. A second row is for the outcome."""
        examples, (sources, flags) = local.examples, _columns(self.study)
        starts = examples.starts()
        latest = examples.summaries[starts + examples.sizes() - 1]
        outcomes = self.study.task.patient_outcomes(examples.labels, starts)
        row = (outcomes[:, 0] > 0) * (rows_of_patients > 1 and outcomes.shape[1] == 1)
        counts = []
        for edges, source, flag, number in zip(self.edges(state), sources, flags, _numbers(self.study), strict=True):
            bins = np.searchsorted(edges[1:-1], latest[:, source] / number.weight, side="right")
            counts.append(np.bincount(row * BINS + bins, latest[:, flag] > 0, rows_of_patients * BINS))
        return np.concatenate(counts, dtype=np.float64)


class Locations(_Histograms):
    """Counts each number in fixed bins over its range. They are finer at the low end, where skewed values crowd."""

    contents = "Histograms of each number, to find where its values lie"

    def edges(self, state: State) -> Vector:
        steps = np.arange(BINS + 1) / BINS
        ends = (number.reach for number in _numbers(self.study))
        return np.array([low + (high - low) * steps * np.sqrt(steps) for low, high in ends])

    def initial_entries(self) -> dict[str, Vector]:
        return dict(self.advance(State({}), np.zeros(self.length)))

    def contribute(self, state: State, local: LocalData) -> Vector:
        return self.counts(state, local, 1)

    def advance(self, state: State, total: Vector) -> State:
        """Chooses the second histogram's bins, and curves that serve if that is lost."""
        edges, curves = [], []
        for coarse, counts, number in zip(
            self.edges(state), total.reshape(-1, BINS), _numbers(self.study), strict=True
        ):
            clear = np.where(counts > max(0.5, _CLEAR_DEVIATIONS * self.largest_deviation), counts, 0.0)
            patients = portable.total(clear)
            bins = int(min(BINS, max(_LEAST_BINS, patients / (_DEVIATIONS_IN_A_BIN * self.largest_deviation + 20))))
            below = np.append(0, np.cumsum(clear + 1e-6 if patients else np.diff(coarse)))
            even = np.arange(bins + 1) / bins
            shares = (even + even * even * (3 - 2 * even)) / 2  # The tails get narrower bins, since they tell more.
            fine = portable.interpolated(shares.clip(_TAIL, 1 - _TAIL), below / below[-1], coarse)
            edges.append(_padded(fine, BINS + 1))
            curves.append(_curves(number, fine, np.stack([np.diff(shares), np.zeros(bins)]), math.inf))
        return _with_curves(state, curves).updated(edges=np.ravel(edges))


class Quantiles(_Histograms):
    """Counts each number in the bins that `Locations` chose, apart for those who have the outcome."""

    contents = "Histograms of each number by outcome, to scale the inputs"

    def edges(self, state: State) -> Vector:
        return state["edges"].reshape(-1, BINS + 1)

    def contribute(self, state: State, local: LocalData) -> Vector:
        edges = self.edges(state)
        unused = np.where(edges < edges[:, -1:], edges, np.inf)  # The padding would split off what is beyond the end.
        return self.counts(state.updated(edges=unused.ravel()), local, 2)

    def advance(self, state: State, total: Vector) -> State:
        curves = []
        for edges, counts, number in zip(
            self.edges(state), total.reshape(-1, 2, BINS), _numbers(self.study), strict=True
        ):
            bins = max(1, int(np.count_nonzero(edges < edges[-1])))
            curves.append(_curves(number, edges[: bins + 1], counts[:, :bins], max(self.largest_deviation, 1.0)))
        return _with_curves(state, curves)


def _curves(number: Number, edges: Vector, counts: Vector, deviation: float) -> tuple[Vector, Vector]:
    """Returns one number's knots and heights, from its counts without and with the outcome."""
    everyone = np.maximum(counts[0] + counts[1], 0)
    everyone = everyone + 1e-3 * portable.total(everyone) / len(everyone) + 1e-9
    shares = everyone / portable.total(everyone)

    def centred(values: Vector) -> Vector:
        return values - portable.total(shares * values)

    scores = centred(portable.normal_scores((np.cumsum(shares) - shares / 2).clip(0.005, 0.995)))
    to_ends = np.concatenate([scores[:1] - _END_SCORE, scores, scores[-1:] + _END_SCORE])
    direction = number.direction if isinstance(number, Static) else None
    shape = _shape(counts, everyone, scores, deviation, direction) if math.isfinite(deviation) else 0 * scores
    heights = np.zeros((CURVES, len(to_ends)))
    heights[SCORE] = SCORE_SCALE * to_ends
    if not direction:
        heights[DISTANCE] = _DISTANCE_SCALE * (abs(to_ends) - portable.total(shares * abs(scores)))
    heights[SHAPE] = _SHAPE_SCALE * np.pad(centred(shape), 1, mode="edge")
    knots = np.concatenate([edges[:1], (edges[:-1] + edges[1:]) / 2, edges[-1:]])
    return _padded(knots, KNOTS), _padded(heights, KNOTS)


def _shape(counts: Vector, everyone: Vector, scores: Vector, deviation: float, direction: str | None) -> Vector:
    """Returns how far each bin's log odds are from a straight line in the scores, less what noise could explain.

    So it is zero in a small cohort, and shows a threshold in a large one. With a direction, it only ever rises.
    """
    without, having = np.maximum(counts, 0)
    overall = min(max(portable.total(having) / portable.total(everyone), 0.01), 0.99)

    def shown(rates: Vector) -> Vector:
        """Noise hides how near a rate is to 0 or 1, so each is drawn towards the overall one."""
        drawn: Vector = (rates * (having + without) + deviation * overall) / (having + without + deviation)
        return drawn.clip(_MOST_LOG_ODDS, 1 - _MOST_LOG_ODDS)

    def variances(rates: Vector) -> Vector:
        of_noise = [deviation / (everyone * share + deviation / 2) for share in (rates, 1 - rates)]
        return of_noise[0] * of_noise[0] + of_noise[1] * of_noise[1] + 1 / (everyone * rates * (1 - rates) + 1)

    rates = shown(having / (having + without + 1e-9))
    weights = 1 / (variances(rates) + 0.01)

    def mean(values: Vector) -> float:
        return portable.total(weights * values) / portable.total(weights)

    log_odds, across = _log_odds(rates), scores - mean(scores)
    line = across * mean(across * log_odds) / (mean(across * across) + 1e-9)
    # The line is drawn in as the rates were. Otherwise the ends of a steep one would seem to bend back.
    on_line = shown(1 / (1 + portable.exp(-line - mean(log_odds))))
    gaps = log_odds - _log_odds(on_line)
    noise = _SHAPE_DEVIATIONS * np.sqrt(np.maximum(variances(rates), variances(on_line)))
    beyond: Vector = gaps - gaps.clip(-noise, noise)
    if not direction:
        return beyond
    sign = 1 if direction == "raises" else -1
    return portable.isotonic(sign * (line + beyond)) * bool(beyond.any()) / 2


def _log_odds(rates: Vector) -> Vector:
    return portable.log(rates / (1 - rates))


def _with_curves(state: State, curves: list[tuple[Vector, Vector]]) -> State:
    knots, heights = zip(*curves, strict=True)
    return state.updated(knots=np.ravel(knots), heights=np.ravel(heights))


def _padded(values: Vector, length: int) -> Vector:
    return values[..., np.arange(length).clip(max=values.shape[-1] - 1)]


def _numbers(study: Study) -> list[Number]:
    numbers: dict[str, Number] = {**study.variables.series, **study.variables.static}
    return [numbers[name] for name in study.variables.curved]


def _columns(study: Study) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns the columns of each curved number's value, and of its flag."""
    layout, variables = FeatureLayout(study), study.variables
    is_curved = np.isin([*variables.series, *variables.static], variables.curved)
    return layout.of_numbers("last", "first")[is_curved], layout.of_numbers("measured", "measured")[is_curved]
