"""How much one patient may weigh in each direction. It follows from opened totals alone, and is the same at all sites.

A bound is an ellipsoid, kept as its Cholesky factor L: a vector v is inside if L⁻¹v is no longer than 1. Clipping moves
the estimate away from the plain fit, so the bounds are wide enough for nearly every patient. They are wider still
along a rare level or a long tail, which adds noise to those terms and to no others.
"""

import numpy as np

from wardfed.analyses.associations.design import Design
from wardfed.analyses.associations.matrices import root
from wardfed.learning.state import State, Vector

_SCORE_SHARE = 1 / 90  # Of the whole cohort's information. At ε = 1.6, it widens an interval by about a tenth.
# In a small cohort, the bounds are at least so many times a usual patient's.
_LEAST_SCORES, _LEAST_INFORMATION = 5.0, 2.0
_LAST_INFORMATION_SHARE = 1 / 140
_COLLINEAR = 1e-4  # Of the intercept's information. A direction with less is not stretched further.
_TAIL_IN_INFORMATION, _TAIL_IN_FIRST_STEPS = 0.25, 0.7
_LARGE_VARIANCES = 3.0  # An example at high risk has so many times the usual information.
_UNBOUNDED = 1e8


def information_in(state: State, design: Design) -> Vector:
    """Returns the latest estimate of the information matrix."""
    return state["information"].reshape(design.size, design.size)


def guessed_information(state: State, design: Design) -> Vector:
    """Returns the information matrix that the counts imply, if the variables are independent."""
    fitted, first = design.fitted_levels(state["level_shares"]), len(design.numbers)
    factors = np.array([factor for factor, _ in fitted])
    shares = state["level_shares"][[design.level_starts[factor] + level for factor, level in fitted]]
    covariance, within = np.eye(design.size), np.multiply.outer(shares, shares) * (factors == factors[:, None])
    covariance[first : design.terms, first : design.terms] = np.diag(shares) - within
    patients, variance = state["cohort"].tolist()
    guess: Vector = patients * variance * covariance
    return guess


def score_bound(state: State, design: Design, is_private: bool, widening: float | None = None) -> Vector:
    """Returns the bound on a patient's score. Without `widening`, it is for the first steps, which need less room."""
    (patients, variance), information = state["cohort"].tolist(), information_in(state, design)
    share = max(_SCORE_SHARE, max(_LEAST_SCORES, 1 / variance) * design.size / patients)
    residuals = design.family.large_residuals if widening else (1.0, _TAIL_IN_FIRST_STEPS)
    extremes = _extremes(state, design, *residuals) * _examples(state, design) * state["dispersion"][0]
    return _bound(design, information, share * (widening or 1.0), extremes, is_private)


def information_bound(state: State, design: Design, is_private: bool, *, is_last: bool = False) -> Vector:
    """Returns the bound on the vectors that a patient's information is made of."""
    (patients, variance), information = state["cohort"].tolist(), information_in(state, design)
    share = max(design.family.information_share, _LEAST_INFORMATION * design.size / patients)
    if is_last:  # It has less noise, and what it clips off would widen the intervals.
        share = max(share, min(2 * _LEAST_INFORMATION * design.size / patients, _LAST_INFORMATION_SHARE))
    large = min(_LARGE_VARIANCES * variance, design.family.most_variance) * _examples(state, design)
    return _bound(design, information, share, large * _extremes(state, design, 1, _TAIL_IN_INFORMATION), is_private)


def _examples(state: State, design: Design) -> float:
    """Returns about how many examples' information a patient has."""
    patients, variance = state["cohort"].tolist()
    found = float(information_in(state, design)[design.terms, design.terms]) / (patients * variance)
    return min(max(found, 1.0), design.study.task.examples_per_patient)


def _extremes(state: State, design: Design, of_levels: float, of_tails: float) -> Vector:
    """Returns the square of what each term must have room for."""
    levels = np.full(design.terms - len(design.numbers), of_levels)
    sizes: Vector = np.concatenate([of_tails * state["reaches"], levels, np.zeros(design.family.baseline_terms)])
    return sizes * sizes


def _bound(design: Design, information: Vector, share: float, extremes: Vector, is_private: bool) -> Vector:
    usual = share * information
    added = np.maximum(extremes - np.diag(usual) / 2, _COLLINEAR * usual[design.terms, design.terms])
    return root((usual + np.diag(added)) * (1 if is_private else _UNBOUNDED))
