"""What an evaluation counts. An example falls into one row of each of its task's parts, at one value."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardfed.limits import MOST_WIDTHS

Floats = NDArray[np.float64]
Places = tuple[NDArray[np.intp], Floats]  # Each example's row and value in one part.

BINS, REACH = 80, 8.0
BIN_WIDTH = 2 * REACH / BINS
CENTRES = (np.arange(BINS) + 0.5) * BIN_WIDTH - REACH
PER_WIDTH = REACH / MOST_WIDTHS  # Stretches a regression's values over the bins.


class Part(NamedTuple):
    """The layout of one of a task's histograms: what each row counts, and its share of the privacy budget."""

    strata: Floats  # Rows × strata: 1 where a row counts that stratum. A stratum is an outcome, a class or a side.
    share: float  # Of the budget.

    @property
    def rows(self) -> int:
        """The number of rows in the histogram."""
        return len(self.strata)


class Histogram(NamedTuple):
    """Counts of examples by row and value. Leading axes may hold several draws of it."""

    values: Floats  # Rising.
    counts: Floats  # … × rows × values.
    width: float = 0.0  # Of a bin, or 0 where the values are exact.
    is_noised: bool = False  # Its counts are then unbiased, but some are negative.


def class_values(classes: int) -> Floats:
    """Returns the bin centre that stands for each class. They are far apart, since noise blurs close bins."""
    return CENTRES[np.linspace(0, BINS - 1, classes).round().astype(np.intp)]
