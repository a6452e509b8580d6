"""Times to an event, grouped into intervals, and the survival curve that follows from them.

A label is the time of follow-up as a share of the horizon: positive if it ended in the event, and otherwise negative.
A score is the log of the cumulative hazard at the horizon.

For n intervals there are 2n + 1 rows: each interval's events and then its censorings, and last those who reached the
horizon.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wardfed.metrics.histograms import Floats

HIGHEST_SCORE = 30.0


def risks_of(scores: Floats) -> Floats:
    """Returns the risk by the horizon that each score stands for."""
    risks: Floats = -np.expm1(-np.exp(scores.clip(max=HIGHEST_SCORE)))
    return risks


def rows_of(labels: NDArray[np.floating], inner_edges: Sequence[float]) -> NDArray[np.intp]:
    """Returns each label's row, for intervals that meet at these shares of the horizon."""
    rows = 2 * np.searchsorted(inner_edges, abs(labels)) + (labels <= 0)
    return np.where(labels <= -1, 2 * len(inner_edges) + 2, rows)


def survival_curve(totals: Floats, least_at_risk: float = 1.0) -> Floats:
    """Returns the share without the event at the end of each interval, from each row's total.

    This is Kaplan-Meier for grouped times: the censored are at risk for half of their interval. It adds in a fixed
    order, so every CPU gets the same bits.
    """
    remaining = totals[..., ::-1].cumsum(-1)[..., ::-1]
    at_risk = (remaining[..., :-1:2] - totals[..., 1::2] / 2).clip(least_at_risk)
    curve: Floats = (1 - (totals[..., :-1:2] / at_risk).clip(-1, 1)).cumprod(-1)
    return curve
