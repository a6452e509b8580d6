"""From the opened totals to coefficients, with intervals that hold sampling error and noise."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from wardfed.analyses.associations.design import Design
from wardfed.analyses.associations.matrices import inverse, unpacked
from wardfed.evaluation.intervals import Z95
from wardfed.learning.state import Vector

# A term's status. Only the first two have figures.
ESTIMATED, SWAMPED, NOT_ESTIMABLE, NOT_CONVERGED = "estimated", "swamped", "not estimable", "not converged"
SWAMPED_WIDENING = 2.0

_LEAST_DEVIATIONS = 1.5  # Less information than so many times its noise is raised to that.
_MOST_DOUBT = 0.5  # The noise in a term's information, as a share of it.
_MOST_LAST_STEP = 3.0  # In standard errors.
# Of a log ratio, for one level or one scale of a number. Beyond these the likelihood is too flat, as under separation.
_MOST_ERROR, _MOST_ESTIMATE = 2.5, 6.0
_LEAST_EVENTS = 3.0  # The information on the intercept, which is about the count of the rarer outcome.
_SANDWICH_SPREAD = 0.3  # How far the sandwich variance is expected to be from the model's, as a share of that.
_LEAST_SANDWICH = 0.6


class Noise(NamedTuple):
    """The standard deviation of the noise in one total of each kind."""

    step: float
    bread: float
    meat: float


class Contrast(NamedTuple):
    """A term as users read it, made of the fitted coefficients."""

    term: str
    variable: str
    against: str | None  # None for a number.
    weights: Vector
    unit: float  # Turns the fitted scale into the term's own.


def contrasts(design: Design, totals: Mapping[str, Vector]) -> Iterator[Contrast]:
    """Yields the terms in the order of the study's variables, each level against its factor's first."""
    identity, numbers = np.eye(design.size), list(design.numbers)
    outcome_scale = float(totals["scales"][-1]) if design.family.has_numeric_outcome else 1.0
    fitted = dict(zip(design.fitted_levels(totals["level_shares"]), identity[len(numbers) :], strict=False))
    commonest = np.zeros(design.size)
    for at, factor in enumerate(design.factors):
        if (name := factor.variable) in numbers:
            row = numbers.index(name)
            yield Contrast(name, name, None, identity[row], outcome_scale / float(totals["scales"][row]))
        for level, term in enumerate(factor.terms, start=1):
            weights = fitted.get((at, level), commonest) - fitted.get((at, 0), commonest)
            yield Contrast(term, name, factor.against, weights, outcome_scale)


class Sandwich:
    """The estimate, and its variance by patient: H⁻¹ (scores' spread + noise) H⁻¹, where H is the information."""

    def __init__(self, design: Design, totals: Mapping[str, Vector], noise: Noise) -> None:
        size, steps = design.size, float(totals["steps"][0])
        self._has_ratio, self._noise = bool(design.family.ratio), noise._replace(step=noise.step / math.sqrt(steps))
        self._score_bound, bound = (totals[name].reshape(size, size) for name in ("score_bound", "information_bound"))
        values, vectors = np.linalg.eigh(unpacked(totals["bread"], size))
        self._bread_noise = max(noise.bread, 1e-6 * abs(values).max(), 1e-30)
        self._values = np.maximum(values, _LEAST_DEVIATIONS * self._bread_noise / math.sqrt(2))
        self._axes = vectors.T @ inverse(bound)
        self._visited, self._score = totals["visited"] / steps, totals["scores"] / steps
        self._meat = unpacked(totals["meat"], size)
        self._has_events = np.sum(self._values * (bound[design.terms] @ vectors) ** 2) > _LEAST_EVENTS
        # How many times the model's variance the scores have, over all directions. Under noise, the fit's own guess.
        factor = inverse(self._score_bound) @ bound @ vectors
        modelled, guess = (factor * self._values) @ factor.T, float(totals["dispersion"][0])
        squares = np.sum(modelled * modelled)
        found = _drawn_to(guess, np.sum(modelled * self._meat) / squares, noise.meat / math.sqrt(squares))
        self._dispersion = max(found, guess / 4)

    def of(self, contrast: Contrast) -> dict[str, Any]:
        """Returns a term's entry in `coefficients`."""
        along = self._axes @ contrast.weights
        solved = along / self._values
        of_model, by_score = float(along @ solved), self._score_bound.T @ (self._axes.T @ solved)
        doubt, reach = self._bread_noise * float(solved @ solved) / of_model, float(by_score @ by_score)
        of_model *= self._dispersion
        sandwich = _drawn_to(of_model, by_score @ self._meat @ by_score, self._noise.meat * reach)
        sampling = max(sandwich, _LEAST_SANDWICH * of_model)
        # As Student's t does, the last factor allows for a variance that is itself uncertain.
        error = math.sqrt(sampling + self._noise.step**2 * reach) * (1 + doubt**2)
        last_step, widening = float(by_score @ self._score), error / math.sqrt(sampling)
        entry = {"term": contrast.term, "variable": contrast.variable, "against": contrast.against}
        unknown = dict.fromkeys(["estimate", "low", "high", "widening"])
        estimate = float(contrast.weights @ self._visited) + last_step
        is_flat = self._has_ratio and not (self._has_events and error < _MOST_ERROR and abs(estimate) < _MOST_ESTIMATE)
        if is_flat or not doubt < _MOST_DOUBT:
            return entry | unknown | {"status": NOT_ESTIMABLE}
        if not abs(last_step) < _MOST_LAST_STEP * error:
            return entry | unknown | {"status": NOT_CONVERGED}
        ends = {"estimate": estimate, "low": estimate - Z95 * error, "high": estimate + Z95 * error}
        status = SWAMPED if widening > SWAMPED_WIDENING else ESTIMATED
        return (
            entry | {key: end * contrast.unit for key, end in ends.items()} | {"widening": widening, "status": status}
        )


def _drawn_to(expected: float, found: float, deviation: float) -> float:
    """Returns a noised variance, drawn towards the expected one by as much as its noise calls for."""
    spread = max(_SANDWICH_SPREAD * expected, abs(found - expected) - 2 * deviation, 1e-150)
    return float(expected + (found - expected) / (1 + (deviation / spread) ** 2))
