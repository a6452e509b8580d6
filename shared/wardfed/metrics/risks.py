"""How good predicted risks are, and what acting on them comes to. Each function takes a histogram of outcome × logit.

Leading axes may hold several draws of it.
"""

import numpy as np
from scipy.special import expit

from wardfed.metrics.histograms import Floats, Histogram
from wardfed.metrics.scores import Figures, flagged_at, share_of

_MOST_STEPS, _SETTLED = 40, 1e-7
_TAIL = 0.01  # In a binned histogram, those beyond it get no more leverage, since most of what is there is noise.


def figures_of_fit(histogram: Histogram, like: Histogram | None = None) -> Figures:
    """Returns the Brier score, and the calibration's slope and intercept, which are NaN if they have no finite fit.

    The intercept is that with the slope held at 1. For draws, `like` is the estimate: each takes one step from its fit.
    """
    risks, totals = expit(histogram.values), histogram.counts.sum(-1)
    squared = histogram.counts[..., 0, :] @ risks**2 + histogram.counts[..., 1, :] @ (1 - risks) ** 2
    prevalence = share_of(totals[..., 1], totals.sum(-1))
    return {
        "brier_score": share_of(squared, totals.sum(-1)),
        "baseline_brier_score": prevalence * (1 - prevalence),
        "calibration_slope": 1 + _correction(histogram, like or histogram, terms=2)[..., 1],
        "calibration_intercept": _correction(histogram, like or histogram, terms=1)[..., 0],
    }


def figures_at(histogram: Histogram, threshold: float) -> Figures:
    """Returns the figures of flagging every risk of `threshold` or more. A share of nobody is NaN."""
    (wrong, right), (negatives, positives) = (
        np.moveaxis(totals, -1, 0) for totals in (flagged_at(histogram, threshold), histogram.counts.sum(-1))
    )
    everyone = negatives + positives
    return {
        "sensitivity": _share_of_some(right, positives),
        "specificity": _share_of_some(negatives - wrong, negatives),
        "positive_predictive_value": _share_of_some(right, right + wrong),
        "negative_predictive_value": _share_of_some(negatives - wrong, everyone - right - wrong),
        "net_benefit": net_benefit(right, wrong, everyone, threshold),
        "net_benefit_of_all": net_benefit(positives, negatives, everyone, threshold),
    }


def net_benefit(right: Floats, wrong: Floats, everyone: Floats, threshold: float | Floats) -> Floats:
    """Returns the cases found for each example, less the false alarms, which weigh as the threshold's odds."""
    return share_of(right - wrong * threshold / (1 - threshold), everyone)


def _share_of_some(part: Floats, whole: Floats) -> Floats:
    return np.where(abs(whole) > 1e-9, share_of(part, whole), np.nan)


def _correction(histogram: Histogram, like: Histogram, terms: int) -> Floats:
    """Fits an intercept, and with two terms a slope too, that are added to the logits."""
    logits, everyone = like.values, like.counts.sum(0)
    centred = logits - share_of(everyone @ logits, everyone.sum())
    reach = np.interp([_TAIL, 1 - _TAIL], share_of(everyone.cumsum(), everyone.sum()), centred)
    bounded = centred.clip(reach[0] - like.width, reach[1] + like.width) if like.width else centred
    inputs, weights = (np.stack([np.ones_like(logits), one])[:terms] for one in (centred, bounded))

    def step(counts: Floats, change: Floats) -> Floats:
        risks = expit(logits + change @ inputs)
        information = (weights * everyone * risks * (1 - risks)) @ inputs.T
        if np.linalg.svd(information, compute_uv=False)[-1] < 1e-6:
            return np.full((*counts.shape[:-2], terms), np.nan)
        steps: Floats = (counts[..., 1, :] - counts.sum(-2) * risks) @ weights.T @ np.linalg.inv(information).T
        return steps

    # From no skill at all, Newton's steps do not overshoot, as they can from a model that is too sure.
    change = np.array([np.log((like.counts[1].sum() + 0.5) / (like.counts[0].sum() + 0.5)) - (logits - centred)[0], -1])
    change = change[:terms]
    for _ in range(_MOST_STEPS):
        size = abs(last := step(like.counts, change)).max()
        if not size > _SETTLED:
            return change + step(histogram.counts, change)
        change = change + last / max(size, 1)
    return np.full((*histogram.counts.shape[:-2], terms), np.nan)
