"""The sums that fit the regression: its information matrix, its Newton steps, and the spread of its scores.

Each is in units of its bound, so its clip norm is 1. A patient's examples are added up before they are clipped.
"""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from wardfed import portable
from wardfed.analyses.associations.bounds import guessed_information, information_bound, information_in, score_bound
from wardfed.analyses.associations.design import Rows
from wardfed.analyses.associations.matrices import (
    exact_product,
    inverse,
    packed,
    product,
    raised,
    root,
    squared_norms,
    unpacked,
)
from wardfed.analyses.associations.survey import INSIDE, RegressionSum, clear
from wardfed.learning.local import LocalData
from wardfed.learning.state import State, Vector
from wardfed.privacy.clipping import clipped_row_sum

_LONGEST_STEP, _LARGEST_COEFFICIENT = 1.5, 30.0
_DAMPING = 2.0  # Noise alone then moves no coefficient by much more than the inverse of this.
_SIZES = np.ldexp(1.0, np.arange(-48, 17))  # The edges of a histogram of squared norms.
_TAIL_DEVIATIONS = 4.0
_SIZE_SPREAD = 0.3  # How far off, as a share, an earlier information matrix is expected to be in size.


class _Fit(RegressionSum):
    """A sum over the examples that are in the regression, at the state's coefficients."""

    @property
    def is_private(self) -> bool:
        """Whether there is noise, and so any reason to clip."""
        return self.release.noise_multiplier > 0

    @property
    def values_per_example(self) -> int:
        size = self.design.size
        return super().values_per_example + self.design.family.baseline_terms * (size + size * size // 64 + 8)

    @abstractmethod
    def of_patients(self, state: State, local: LocalData) -> Iterator[Vector]:
        """Yields the contribution of each block of patients."""

    def contribute(self, state: State, local: LocalData) -> Vector:
        with np.errstate(all="ignore"):  # A warning would tell of a patient.
            return sum(self.of_patients(state, local), np.zeros(self.length))

    def bound_in(self, state: State, name: str) -> Vector:
        """Returns one of the state's bounds."""
        return state[name].reshape(self.design.size, self.design.size)

    def with_bounds(self, state: State) -> State:
        """Returns the state with the bounds that suit its information matrix."""
        return state.updated(
            score_bound=score_bound(state, self.design, self.is_private).ravel(),
            information_bound=information_bound(state, self.design, self.is_private).ravel(),
        )

    def scores(self, state: State, local: LocalData, *, weighted: bool = True) -> Iterator[Vector]:
        """Yields coefficients × patients: each patient's score, in units of its bound, before clipping."""
        whitener = inverse(self.bound_in(state, "score_bound"))
        for rows in self.design.rows(local, state):
            scores = self.design.family.scores(rows.inputs, rows.outcomes, state["coefficients"], state["baseline"])
            scores = exact_product(whitener, scores)
            yield self._by_patient(scores * self._weights(rows, state, whitener) if weighted else scores, rows)

    def information(self, state: State, local: LocalData) -> Iterator[tuple[Rows, list[Vector], Vector]]:
        """Yields the vectors of each example's information, in units of their bound, and each patient's trace."""
        whitener, of_scores = (inverse(self.bound_in(state, name)) for name in ("information_bound", "score_bound"))
        for rows in self.design.rows(local, state):
            parts = self.design.family.information(rows.inputs, rows.outcomes, state["coefficients"], state["baseline"])
            weights = np.sqrt(self._weights(rows, state, of_scores))
            parts = [exact_product(whitener, part) * weights for part in parts]
            yield rows, parts, self._by_patient(sum(map(squared_norms, parts), np.zeros(len(weights))), rows)

    def _weights(self, rows: Rows, state: State, whitener: Vector) -> Vector:
        worst = self.design.family.worst_scores(rows.inputs, state["coefficients"])
        if worst is None:
            return np.ones(len(rows.outcomes))
        return 1 / np.sqrt(np.maximum(squared_norms(exact_product(whitener, worst)), 1))

    def _by_patient(self, values: Vector, rows: Rows) -> Vector:
        return values if self.study.task.examples_per_patient == 1 else np.add.reduceat(values, rows.starts, axis=-1)


class _Sizes(_Fit):
    """A histogram of the patients' squared norms, in bins that double."""

    BINS = len(_SIZES) + 1

    def counts(self, squares: Vector) -> Vector:
        """Returns the histogram of some patients."""
        return np.bincount(np.searchsorted(_SIZES, squares), minlength=self.BINS).astype(np.float64) * INSIDE

    def excess(self, counts: Vector, state: State, bound: str) -> float:
        """Returns how many times larger the norms' squares are than the information matrix implies, or else 1."""
        whitener = inverse(self.bound_in(state, bound))
        expected = portable.total((product(whitener, information_in(state, self.design)) * whitener).ravel())
        found = portable.total(clear(counts, self.largest_deviation) * np.append(0.72 * _SIZES, 1.44 * _SIZES[-1]))
        return min(max(found / expected, 1e-6), 1e4) if found and expected > 0 else 1.0


class InformationSizes(_Sizes):
    """Finds how much information a patient has, which the counts do not tell where patients have several examples."""

    contents = "A histogram of how much patients weigh, to choose where to clip"

    def initial_entries(self) -> dict[str, Vector]:
        identity = np.eye(self.design.size).ravel()
        return {"dispersion": np.ones(1)} | dict.fromkeys(["information", "score_bound", "information_bound"], identity)

    def of_patients(self, state: State, local: LocalData) -> Iterator[Vector]:
        return (self.counts(traces) for _, _, traces in self.information(self._guessed(state), local))

    def advance(self, state: State, total: Vector) -> State:
        state = self._guessed(state)
        excess = max(self.excess(total, state, "information_bound"), 1.0)
        return self.with_bounds(state.updated(information=state["information"] * excess))

    def _guessed(self, state: State) -> State:
        return self.with_bounds(state.updated(information=guessed_information(state, self.design).ravel()))


class ScoreSizes(_Sizes):
    """Finds how widely the scores spread, and sets the last bounds. Theirs is wider if their tail is long."""

    contents = "A histogram of how far patients are from the fit, to choose where to clip"

    def of_patients(self, state: State, local: LocalData) -> Iterator[Vector]:
        return (self.counts(squared_norms(scores)) for scores in self.scores(state, local, weighted=False))

    def advance(self, state: State, total: Vector) -> State:
        family = self.design.family
        dispersion = self.excess(total, state, "score_bound")
        if not family.has_numeric_outcome:  # Only a patient's several examples can spread more than the model says.
            dispersion = max(dispersion, 1.0) if self.study.task.examples_per_patient > 1 else 1.0
        end = min(int(np.flatnonzero(clear(total, self.largest_deviation)).max(initial=0)) + 3, len(_SIZES))
        above = np.append(0, np.cumsum(np.maximum(total[:end][::-1], 0)))
        countable = np.array([max(_TAIL_DEVIATIONS * self.largest_deviation, 1.0)])
        tail = portable.interpolated(np.sqrt(countable), np.sqrt(above), np.append(0, _SIZES[:end])[::-1])[0]
        of_tail = min(family.tail_margin * family.tail_margin * float(tail), family.most_widening * dispersion)
        widening = max(dispersion, of_tail)
        state = state.updated(dispersion=np.array([dispersion]))
        return state.updated(
            score_bound=score_bound(state, self.design, self.is_private, widening).ravel(),
            information_bound=information_bound(state, self.design, self.is_private, is_last=True).ravel(),
        )


class RoughInformation(_Fit):
    """Estimates the information matrix, by which the next steps and bounds are shaped."""

    contents = "How the variables vary together, to shape the steps"

    def of_patients(self, state: State, local: LocalData) -> Iterator[Vector]:
        for rows, parts, traces in self.information(state, local):
            sizes = np.diff(rows.starts, append=len(rows.outcomes))
            yield _clipped_outer_sum(parts, np.repeat(traces, sizes))

    def advance(self, state: State, total: Vector) -> State:
        return self.with_bounds(self.informed(state, total))

    def informed(self, state: State, total: Vector) -> State:
        """Moves the estimate towards the total, by as much of their difference as noise does not explain."""
        size, bound, deviation = self.design.size, self.bound_in(state, "information_bound"), self.largest_deviation
        whitener = inverse(bound)
        before = packed(product(whitener, information_in(state, self.design), whitener.T))
        # Its overall size is one number, which the total tells far better than it does each entry.
        squares, doubt = portable.total(before * before), deviation / _SIZE_SPREAD
        before = before * max(1 + portable.total((total - before) * before) / (squares + doubt * doubt), _SIZE_SPREAD)
        change = total - before
        trust = max(1 - self.length * deviation * deviation / (portable.total(change * change) + 1e-300), 0.2)
        found = unpacked(before + trust * change, size)
        least = max(trust * deviation, 1e-6 * float(abs(found).max()), 1e-30)
        return state.updated(information=product(bound, raised(found, least), bound.T).ravel())


class Information(RoughInformation):
    """The information matrix near the estimate: the bread of the sandwich. The bounds stay as they are."""

    contents = "How the variables vary together, for the intervals"

    def advance(self, state: State, total: Vector) -> State:
        return self.informed(state, total).updated(bread=total)


class RoughStep(_Fit):
    """One Newton step towards the estimate."""

    contents = "The first steps of the fit"

    def of_patients(self, state: State, local: LocalData) -> Iterator[Vector]:
        return (clipped_row_sum(scores.T, self.clip_norm) for scores in self.scores(state, local))

    def advance(self, state: State, total: Vector) -> State:
        return self.stepped(state, state["coefficients"], total, self.largest_deviation)

    def stepped(self, state: State, start: Vector, score: Vector, deviation: float) -> State:
        """Steps from where the score was taken. Where its noise outweighs the information, the step is damped."""
        bound, information = self.bound_in(state, "score_bound"), information_in(state, self.design)
        damping = _DAMPING * deviation * np.sqrt(squared_norms(bound.T))
        whitener = inverse(root(information + np.diag(damping)))
        step = product(whitener.T, product(whitener, product(bound, score))).clip(-_LONGEST_STEP, _LONGEST_STEP)
        squared = portable.total(step * product(information, step)) / information[self.design.terms, self.design.terms]
        step = step / max(1.0, np.sqrt(abs(squared)) / self.design.family.longest_step)
        return state.updated(coefficients=(start + step).clip(-_LARGEST_COEFFICIENT, _LARGEST_COEFFICIENT))


class Step(RoughStep):
    """A step from the mean of all such steps' coefficients and scores, so that their noise averages out."""

    contents = "The steps that give the coefficients"

    def initial_entries(self) -> dict[str, Vector]:
        return {"steps": np.zeros(1)} | dict.fromkeys(["visited", "scores"], np.zeros(self.length))

    def advance(self, state: State, total: Vector) -> State:
        steps, visited, scores = state["steps"] + 1, state["visited"] + state["coefficients"], state["scores"] + total
        state = state.updated(steps=steps, visited=visited, scores=scores)
        return self.stepped(state, visited / steps, scores / steps, self.largest_deviation / float(np.sqrt(steps[0])))


class ScoreSpread(_Fit):
    """The sum of each patient's score times itself: the meat of the sandwich."""

    contents = "How the patients' scores vary, for the intervals"

    def of_patients(self, state: State, local: LocalData) -> Iterator[Vector]:
        return (_clipped_outer_sum([scores], squared_norms(scores)) for scores in self.scores(state, local))

    def advance(self, state: State, total: Vector) -> State:
        return state.updated(meat=total)


def _clipped_outer_sum(parts: list[Vector], traces: Vector) -> Vector:
    """Adds up the outer products of all columns. `traces` has, for each, the squared norms of all its patient's.

    A patient's matrix is positive semidefinite, so its norm is at most its trace, which is clipped to 1.
    """
    weights = np.sqrt(INSIDE / np.maximum(traces, 1))
    return packed(sum((clipped @ clipped.T for part in parts for clipped in [part * weights]), np.zeros((1, 1))))
