"""The three regressions. Each gives an example's score and information from that example alone."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardfed import portable
from wardfed.analyses.associations.matrices import exact_product, product
from wardfed.metrics.survival_curves import rows_of, survival_curve
from wardfed.portable import Floats

_STEEPEST = 30.0


class Start(NamedTuple):
    """The fit without any term. Every site must work out the same bits."""

    intercept: float
    variance: float  # One example's information on the intercept.
    baseline: Floats = np.zeros(0)


class Family(ABC):
    """One kind of regression. Arrays have a column for each example.

    The coefficients are those of the terms, then the intercept, and then any others of the baseline.
    """

    ratio: ClassVar[str] = ""  # What the exponential of a coefficient is called, if it means anything.
    baseline_terms: ClassVar[int] = 1
    cells: ClassVar[int] = 1  # Of the outcome's histogram.
    has_numeric_outcome: ClassVar[bool] = False  # It is then centred and scaled, as a number among the terms is.
    # How large a residual can be, for an example that has a rare level, and for one far out in a number's tail.
    large_residuals: ClassVar[tuple[float, float]]
    tail_margin: ClassVar[float]  # From the largest scores that noise lets us count, to the clip norm.
    most_widening: ClassVar[float] = math.inf  # Of the scores' squared bound, for their tail.
    most_variance: ClassVar[float] = 1.0  # About the most information that one example has on the intercept.
    information_share: ClassVar[float] = 1 / 250  # The most that one patient has of the cohort's information.
    longest_step: ClassVar[float] = 2.0  # In the linear predictor of a usual patient. A longer one may overshoot.

    def cells_of(self, labels: Floats) -> NDArray[np.intp]:
        """Returns each label's cell in the outcome's histogram."""
        return np.zeros(len(labels), np.intp)

    def events(self, counts: Floats) -> Floats:
        """Returns those of the histogram's counts that are of events."""
        return counts[:0]

    @abstractmethod
    def start(self, counts: Floats, deviation: float) -> Start:
        """Returns where to begin, from the outcome's histogram with noise of this deviation."""

    @abstractmethod
    def scores(self, inputs: Floats, outcomes: Floats, coefficients: Floats, baseline: Floats) -> Floats:
        """Returns each example's gradient of the log likelihood. The last row of `inputs` is ones."""

    @abstractmethod
    def information(self, inputs: Floats, outcomes: Floats, coefficients: Floats, baseline: Floats) -> list[Floats]:
        """Returns a few vectors for each example, whose outer products add up to its information matrix."""

    def worst_scores(self, inputs: Floats, coefficients: Floats) -> Floats | None:
        """Returns the largest score that any outcome could give, if there is one.

        A weight that follows from this bounds an example and, unlike clipping, does not bias a model that is right.
        """
        return None


class Logistic(Family):
    """Logistic regression."""

    ratio = "odds ratio"
    cells = 2
    large_residuals = 1.0, 1.6
    tail_margin = 1.0
    most_variance = 0.25

    def cells_of(self, labels: Floats) -> NDArray[np.intp]:
        return (labels > 0).astype(np.intp)

    def events(self, counts: Floats) -> Floats:
        return counts[1:]

    def start(self, counts: Floats, deviation: float) -> Start:
        without, having = np.maximum(counts, max(deviation, 1.0)).tolist()
        rate = having / (without + having)
        return Start(float(portable.log(having / without)), rate * (1 - rate))

    def scores(self, inputs: Floats, outcomes: Floats, coefficients: Floats, baseline: Floats) -> Floats:
        return inputs * (outcomes - self._risks(inputs, coefficients))

    def information(self, inputs: Floats, outcomes: Floats, coefficients: Floats, baseline: Floats) -> list[Floats]:
        risks = self._risks(inputs, coefficients)
        return [inputs * np.sqrt(risks * (1 - risks))]

    def worst_scores(self, inputs: Floats, coefficients: Floats) -> Floats:
        return inputs * (0.5 + abs(self._risks(inputs, coefficients) - 0.5))

    def _risks(self, inputs: Floats, coefficients: Floats) -> Floats:
        return 1 / (1 + _exp(-_predictor(inputs, coefficients)))


class Linear(Family):
    """Least squares."""

    has_numeric_outcome = True
    large_residuals = 2.5, 3.5
    tail_margin = 2.0

    def start(self, counts: Floats, deviation: float) -> Start:
        return Start(0.0, 1.0)

    def scores(self, inputs: Floats, outcomes: Floats, coefficients: Floats, baseline: Floats) -> Floats:
        return inputs * (outcomes - _predictor(inputs, coefficients))

    def information(self, inputs: Floats, outcomes: Floats, coefficients: Floats, baseline: Floats) -> list[Floats]:
        return [inputs]


_INTERVALS = 40
# In shares of the horizon. They are short at first, where many hazards fall steeply.
_INNER_EDGES = [step**3 / _INTERVALS**3 for step in range(1, _INTERVALS)]
_EVEN_SHARE = 0.01  # Of the hazard, spread over all intervals, so that every example has some.
_GAUSS_RULE = (0.1127, 5 / 18), (0.5, 8 / 18), (0.8873, 5 / 18)


class ProportionalHazards(Family):
    """Cox's model, by the Poisson likelihood, which needs no risk sets.

    The baseline hazard is the whole cohort's, in 40 intervals, times a smooth curve that is fitted with the terms: the
    exponential of a quadratic in the share of events that have passed. Follow-up ends in the middle of its interval.
    """

    ratio = "hazard ratio"
    baseline_terms = 3
    cells = 2 * _INTERVALS + 1
    large_residuals = 3.0, 4.5
    tail_margin = 2.2
    most_widening = 10.0  # A longer tail comes of a fit that is still rough, and would only add noise.
    most_variance = 1.5
    information_share = 1 / 130
    longest_step = 0.6

    def cells_of(self, labels: Floats) -> NDArray[np.intp]:
        return rows_of(labels, _INNER_EDGES)

    def events(self, counts: Floats) -> Floats:
        return counts[:-1:2]

    def start(self, counts: Floats, deviation: float) -> Start:
        """The baseline is each interval's hazard, and then the share of events that come before its middle."""
        least = max(3 * deviation, 1.0)
        curve = survival_curve(counts, 3 * least).clip(0.005, 2)
        patients = max(portable.total(counts), least)
        hazards = _rises(-portable.log(curve), least / patients)
        events = _rises(np.cumsum(self.events(counts)), least)
        passed = (np.cumsum(events) - events / 2) / portable.total(events)
        return Start(0.0, min(portable.total(events) / patients, 1), np.concatenate([hazards, [0], passed, [1]]))

    def scores(self, inputs: Floats, outcomes: Floats, coefficients: Floats, baseline: Floats) -> Floats:
        hazards, shapes = self._baseline(coefficients, baseline)
        ends, risks, is_event = self.cells_of(outcomes) // 2, self._risks(inputs, coefficients), outcomes > 0
        of_shapes = shapes[:, ends] * is_event - risks * _by_middles(hazards * shapes)[:, ends]
        return np.vstack([inputs * (is_event - risks * _by_middles(hazards)[ends]), of_shapes])

    def information(self, inputs: Floats, outcomes: Floats, coefficients: Floats, baseline: Floats) -> list[Floats]:
        """Integrates over each example's follow-up, at three times."""
        hazards, shapes = self._baseline(coefficients, baseline)
        ends, passed = self.cells_of(outcomes) // 2, _by_middles(hazards)
        expected = self._risks(inputs, coefficients) * passed[ends]
        return [
            np.vstack([inputs, shapes[:, np.searchsorted(np.cumsum(hazards)[:-1], share * passed)[ends]]])
            * np.sqrt(weight * expected)
            for share, weight in _GAUSS_RULE
        ]

    def _risks(self, inputs: Floats, coefficients: Floats) -> Floats:
        return _exp(_predictor(inputs, coefficients[: len(inputs)]))

    def _baseline(self, coefficients: Floats, baseline: Floats) -> tuple[Floats, Floats]:
        """Returns each interval's hazard, and the curve's two shapes. Among events, those have a variance of 1."""
        hazards, passed = baseline.reshape(2, -1)
        line = 2 * passed - 1
        shapes = np.stack([np.sqrt(3) * line, np.sqrt(1.25) * (3 * line * line - 1)])
        return hazards * _exp(product(shapes.T, coefficients[-2:])), shapes


FAMILIES: dict[str, Family] = {
    "logistic": Logistic(),
    "linear": Linear(),
    "proportional-hazards": ProportionalHazards(),
}


def _predictor(inputs: Floats, coefficients: Floats) -> Floats:
    predictor: Floats = exact_product(coefficients[None], inputs)[0]
    return predictor


def _exp(values: Floats) -> Floats:
    return portable.exp(values.clip(-_STEEPEST, _STEEPEST))


def _by_middles(rises: Floats) -> Floats:
    return np.cumsum(rises, -1) - rises / 2


def _rises(noised: Floats, least: float) -> Floats:
    """Returns the steps, all above 0, of the rising curve nearest to a noised one. They add up to `least` or more."""
    curve = portable.isotonic(noised).clip(0)
    rises: Floats = np.diff(curve, prepend=0) + max(least - curve[-1], _EVEN_SHARE * curve[-1]) / len(curve)
    return rises
