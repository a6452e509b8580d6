"""The counts that come before the fit: the outcome, the levels, and where each number lies. They spare any tuning."""

import math
from abc import abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wardfed import portable
from wardfed.analyses.associations.design import Block, Design
from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.models.inputs import starts_of, summary_width
from wardfed.privacy.workload import ROW_VALUES, seconds_for

INSIDE = 1 - 2.0**-18  # Leaves room for the rounding of a sum.
_CLEAR_DEVIATIONS, _HIGHEST_DEVIATIONS, _NEIGHBOUR_DEVIATIONS = 4.0, 3.2, 1.5
_OCTAVES = 42  # On each side of a centre. From the widest range, they reach down to 1.
_TAILS = 3.0, 6.0, 12.0  # In scales from the centre.
_NORMAL_TAIL = 0.003  # The share of a normal distribution that lies beyond the first.
_TAIL_DEVIATIONS = 2.5
_LEAST_SCALE = 1e-100
_REACH = 3.0  # The few largest values lie about so many times as far out as those that can be counted.
_BLOCK_VALUES = 200_000  # What a sum does beside its patients takes as long as this many values.


class RegressionSum(PrivateSum):
    """A sum of an associations study. None is tried again, since each later one builds on it."""

    one_off = True

    @cached_property
    def design(self) -> Design:
        """The study's regression."""
        return Design(self.study)

    @property
    def values_per_example(self) -> int:
        """How many values' time one example takes, beside reading its features."""
        return 3 * len(self.design.factors) + 12 * len(self.design.ranges)

    def seconds(self, state: State, local: LocalData) -> float:
        values = summary_width(self.study) + ROW_VALUES + self.values_per_example
        return seconds_for(local.workloads["train"].rows * values + _BLOCK_VALUES)


class _Histograms(RegressionSum):
    """Counts each patient once in each of some histograms, so a patient weighs the root of their number."""

    @abstractmethod
    def cells(self, block: Block, state: State) -> NDArray[np.intp]:
        """Returns histograms × examples: where each example counts in the whole vector, or its length for nowhere."""

    def contribute(self, state: State, local: LocalData) -> Vector:
        counts = np.zeros(self.length + 1)
        for block in self.design.blocks(local):
            sizes = np.diff(starts_of(block.patients), append=len(block.patients))
            shares = np.repeat(INSIDE / sizes, sizes)
            with np.errstate(all="ignore"):
                for cells in self.cells(block, state):
                    counts += np.bincount(cells, shares, len(counts))
        return counts[:-1]


class Outcomes(_Histograms):
    """Counts the outcomes of those who are in the regression, and last those whom a gap leaves out."""

    contents = "How many are in the regression, and their outcomes"

    def initial_entries(self) -> dict[str, Vector]:
        return dict(self.advance(State({}), np.zeros(self.length)))

    def cells(self, block: Block, state: State) -> NDArray[np.intp]:
        return np.where(block.is_used, self.design.family.cells_of(block.labels), self.length - 1)[None]

    def advance(self, state: State, total: Vector) -> State:
        start, coefficients = self.design.family.start(total[:-1], self.largest_deviation), np.zeros(self.design.size)
        coefficients[self.design.terms] = start.intercept
        patients = max(portable.total(total[:-1]), self.largest_deviation, 1.0)
        cohort = np.array([patients, start.variance])
        return state.updated(outcomes=total, cohort=cohort, coefficients=coefficients, baseline=start.baseline)


class Levels(_Histograms):
    """Counts each factor's levels, with its gaps."""

    contents = "How many have each level, and how many lack each variable"

    def initial_entries(self) -> dict[str, Vector]:
        return dict(self.advance(State({}), np.zeros(self.length)))

    def cells(self, block: Block, state: State) -> NDArray[np.intp]:
        cells: NDArray[np.intp] = block.levels + self.design.level_starts[:-1, None]
        return cells

    def advance(self, state: State, total: Vector) -> State:
        factors = np.split(np.maximum(total, 1 + self.largest_deviation / 2), self.design.level_starts[1:-1])
        return state.updated(levels=total, level_shares=np.concatenate([one / portable.total(one) for one in factors]))


class Locations(_Histograms):
    """Counts each number in bins that double in width away from its centre, and so finds a better centre and scale.

    The first count is about zero and spans the whole range, however generous. Each later one closes in.
    """

    contents = "Histograms of each number, to find its centre and spread"
    BINS = 2 * _OCTAVES + 1

    def initial_entries(self) -> dict[str, Vector]:
        low, high = self.design.ranges.T
        finest = np.where(high - low > 2.0**30, high - low, (high - low) * 2.0**30) / 2.0**52
        pivots = np.zeros(len(low)).clip(low, high)
        scales = np.maximum((high - low) / 6, _LEAST_SCALE)
        return {"centres": (low + high) / 2, "scales": scales, "pivots": pivots, "finest": finest}

    def cells(self, block: Block, state: State) -> NDArray[np.intp]:
        bins = [
            np.where(np.isnan(values), self.length, at * self.BINS + np.searchsorted(edges[1:-1], values))
            for at, (values, edges) in enumerate(zip(block.numbers, self._edges(state), strict=True))
        ]
        return np.array(bins)

    def advance(self, state: State, total: Vector) -> State:
        found = {name: state[name].copy() for name in ("centres", "scales", "pivots", "finest")}
        ranges = self.design.ranges
        for at, (edges, counts) in enumerate(zip(self._edges(state), total.reshape(-1, self.BINS), strict=True)):
            edges = edges.clip(*ranges[at])
            widths, middles = np.diff(edges), (edges[1:] + edges[:-1]) / 2
            counts = clear(np.where(widths > 0, counts, 0), self.largest_deviation)
            if everyone := portable.total(counts):
                centre = portable.total(counts * middles) / everyone
                squares = np.square(middles - centre) + widths * widths / 12
                scale = max(math.sqrt(portable.total(counts * squares) / everyone), _LEAST_SCALE)
                for name, value in {"centres": centre, "pivots": centre, "scales": scale, "finest": scale / 4}.items():
                    found[name][at] = value
        return state.updated(**found)

    def _edges(self, state: State) -> Vector:
        doubling = np.append(np.ldexp(1.0, np.arange(_OCTAVES)), np.inf)
        edges = state["pivots"][:, None] + state["finest"][:, None] * np.concatenate([-doubling[::-1], doubling])
        return np.sort(edges)  # Among unsorted edges, NumPy's search for one value depends on the value before it.


class Tails(_Histograms):
    """Counts each patient under the one number in which they lie furthest out, to find those with a long tail.

    A few patients in such a tail can decide a coefficient, so the fit makes room for them, at the price of more noise.
    """

    contents = "How many lie far out in each number"
    BINS = len(_TAILS) + 1

    def cells(self, block: Block, state: State) -> NDArray[np.intp]:
        distances = abs(self.design.scaled(block, state)[: len(self.design.numbers)])
        cells = distances.argmax(0) * self.BINS + np.searchsorted(_TAILS, distances.max(0))
        return np.where(block.is_used, cells, self.length)[None]

    def advance(self, state: State, total: Vector) -> State:
        beyond = np.cumsum(total.reshape(-1, self.BINS)[:, :0:-1], 1)[:, ::-1]
        least = _TAIL_DEVIATIONS * self.largest_deviation + _NORMAL_TAIL * state["cohort"][0] * np.array([1, 0, 0])
        count = len(beyond)
        furthest = np.array([0, *_TAILS])[np.cumprod(beyond > least, 1).sum(1)]
        possible = abs(self.design.ranges[:count] - state["centres"][:count, None]).max(1) / state["scales"][:count]
        return state.updated(reaches=np.minimum(_REACH * furthest, possible))


def clear(counts: Vector, deviation: float) -> Vector:
    """Returns a histogram without the bins that could be noise. Next to a clear bin, a smaller count is believed."""
    is_clear = counts > max(0.5, _CLEAR_DEVIATIONS * deviation)
    if not is_clear.any():
        is_clear = (counts == counts.max()) & (counts > max(0.5, _HIGHEST_DEVIATIONS * deviation))
    is_likely = counts > max(0.5, _NEIGHBOUR_DEVIATIONS * deviation)
    while (grown := is_likely & (np.convolve(is_clear, [1, 1, 1], "same") > 0)).sum() > is_clear.sum():
        is_clear = grown
    return np.where(is_clear, counts, 0.0)
