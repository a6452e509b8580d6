"""The private mean that centres the summaries."""

from dataclasses import replace

import numpy as np

from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.privacy.clipping import clipped_row_sum

# Below this many deviations of its own noise, the count is too uncertain to divide by.
_LEAST_COUNT_DEVIATIONS = 10


class MeanOfSummaries(PrivateSum):
    """Sums each patient's summaries beside a constant. Clipping scales both, so their ratio is a mean."""

    one_off = True

    @property
    def _constant(self) -> float:
        return self.study.privacy.statistics_norm / 4

    def contribute(self, state: State, local: LocalData) -> Vector:
        summaries = local.examples.summaries
        rows = np.column_stack([summaries, np.full(len(summaries), self._constant)])
        return clipped_row_sum(rows, self.clip_norm)

    def advance(self, state: State, total: Vector) -> State:
        weight = max(total[-1], _LEAST_COUNT_DEVIATIONS * self.full_deviation, self._constant)
        return replace(state, centre=total[:-1] * self._constant / weight)
