"""Kaplan-Meier curves from counts of when follow-up ended, with bands for sampling and noise together."""

from typing import Any

import numpy as np

from wardfed.analyses.description.counts import Counts, interval, is_clear
from wardfed.analyses.description.traits import Times
from wardfed.evaluation.intervals import Z95
from wardfed.metrics.histograms import Floats


def curves(times: Times, counts: Counts, *, by_group: bool) -> dict[str, Any]:
    """Returns the curve of everyone, and perhaps that of each group."""
    groups = np.eye(len(counts.raw))
    point, cell = np.arange(len(times.points))[:, None], np.arange(counts.coding.cells)
    is_at_risk = ((cell >= point) & (cell < len(cell) - point)).astype(float)
    marked = np.searchsorted(times.points, times.marks)
    # Rounded by group, so that the groups' numbers add up to everyone's.
    whole = np.rint(counts.fitted @ is_at_risk[marked].T)

    def curve(chosen: Floats) -> dict[str, Any]:
        variances = counts.variance(chosen, is_at_risk)
        found = zip(times.marks, chosen @ whole, is_at_risk[marked] @ (chosen @ counts.raw), marked, strict=True)
        at_risk = [
            {"time": float(time), **interval(count, raw, variances[at], 0, np.inf)} for time, count, raw, at in found
        ]
        # The curve ends where too few are left to tell from the noise.
        followed = int(np.cumprod(is_clear(is_at_risk @ (chosen @ counts.fitted), variances)).sum())
        return {"points": _points(times.points, counts, chosen, is_at_risk[:followed]), "at_risk": at_risk}

    return {"overall": curve(groups.sum(0)), "groups": list(map(curve, groups)) if by_group else []}


def _points(times: Floats, counts: Counts, chosen: Floats, is_at_risk: Floats) -> list[dict[str, float]]:
    """The variance is Greenwood's plus the noise's, by the delta method."""
    fitted = chosen @ counts.fitted
    events, at_risk = fitted[: len(is_at_risk)], is_at_risk @ fitted
    survival = np.cumprod((1 - events / at_risk).clip(0, 1))
    remaining = np.maximum(at_risk - events, 0.5)
    hazards = events / (at_risk * remaining)
    slopes = np.cumsum(is_at_risk * hazards[:, None] - np.eye(*is_at_risk.shape) / remaining[:, None], 0)
    margins = Z95 * survival * np.sqrt(hazards.cumsum() + counts.variance(chosen, slopes))
    columns = times, survival, (survival - margins).clip(0), (survival + margins).clip(max=1)
    rows = zip(*(column.tolist() for column in columns), strict=False)
    return [dict(zip(("time", "estimate", "low", "high"), row, strict=True)) for row in rows]
