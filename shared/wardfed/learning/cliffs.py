"""Cliffs: values of a static number beyond which most patients have the rarer outcome, as at a diagnostic threshold.

Every tree asks about them, so what is learnt on one side of a cliff is not carried over to the other. Otherwise a
normal glucose would outweigh a diabetic HbA1c, since no patient has both to show that it should not.
"""

import math
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from wardfed.learning.local import LocalData
from wardfed.learning.splits import NO_CLIFF
from wardfed.learning.state import State, Vector
from wardfed.learning.statistics import SumOfBins, latest_bins
from wardfed.limits import MOST_WIDTHS

CLIFF_BINS = 96
_BIN_WIDTH = 2 * MOST_WIDTHS / CLIFF_BINS
_BELOW_EDGE = 2.0**-12  # A value on a bin's edge is in the upper bin, and must be above the cut despite rounding.
_LEAST_DEVIATIONS = 4
_LEAST_EXCESS = 20


class OutcomeHistograms(SumOfBins):
    """Adds 1 for the outcome, or −1 for none, to one bin of each static number. A patient weighs at most √numbers."""

    contents = "Histograms of each measurement by outcome, to find values beyond which most have it"

    def initial_entries(self) -> dict[str, Vector]:
        """Returns the `cliffs` entry, with none found yet.

        Each cliff has a static number's position, a value, and 1 or −1 for its high or its low end.
        """
        assert self.study.trees is not None
        return {"cliffs": np.tile(NO_CLIFF, self.study.trees.cliffs)}

    def contribute(self, state: State, local: LocalData) -> Vector:
        examples, series = local.examples, len(self.study.variables.series)
        rows, bins = latest_bins(self.study, examples, CLIFF_BINS)
        labels, is_static = examples.labels[rows], bins >= series * CLIFF_BINS
        votes = 1.0 * (labels == 1) - (labels == 0)
        return np.bincount(bins[is_static] - series * CLIFF_BINS, votes[is_static], self.length).astype(np.float64)

    def advance(self, state: State, total: Vector) -> State:
        """Keeps the cliffs that have the most patients beyond them."""
        histograms = enumerate(total.reshape(-1, CLIFF_BINS).tolist())
        found = [(excess, number, *cut) for number, votes in histograms for excess, *cut in self._cliffs(votes)]
        cliffs = state["cliffs"].reshape(-1, 3).copy()
        for at, (_, number, cut, end) in enumerate(sorted(found, reverse=True)[: len(cliffs)]):
            cliffs[at] = number, cut - _BELOW_EDGE, end
        return state.updated(cliffs=cliffs.ravel())

    def _cliffs(self, votes: list[float]) -> Iterator[tuple[float, float, float]]:
        """Yields any cliff at either end: the rarer outcome's lead beyond the cut, the cut in widths, and the end."""
        rarer = -1 if math.fsum(votes) > 0 else 1
        for end, inwards in ((-1, votes), (1, votes[::-1])):
            excess, bins = max((rarer * lead, at) for at, lead in enumerate(accumulate(inwards), start=1))
            if excess > _LEAST_EXCESS + _LEAST_DEVIATIONS * self.largest_deviation * math.sqrt(bins):
                yield excess, end * (MOST_WIDTHS - bins * _BIN_WIDTH), end
