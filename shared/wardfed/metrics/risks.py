"""How good predicted risks are, and what acting on them comes to. Each function takes a histogram of outcome × logit.

Leading axes may hold several draws of it.
"""

import numpy as np
from scipy.special import expit

from wardfed.metrics.histograms import Floats, Histogram
from wardfed.metrics.scores import Figures, flagged_at, share_of

_MOST_STEPS, _SETTLED, _LEAST_INFORMATION = 40, 1e-7, 1e-6
_STEPS_OF_A_DRAW = 3
_TAIL = 0.025  # In a binned histogram, those beyond it get no more leverage, since most of what is there is noise.


def figures_of_fit(histogram: Histogram, like: Histogram | None = None) -> Figures:
    """Returns the Brier score, and the calibration's slope and intercept, which are NaN if they have no finite fit.

    The intercept is that with the slope held at 1. Where some counts are negative, `like` has the denoised ones.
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
    """Fits an intercept, and with two terms a slope too, that are added to the logits.

    Draws each take a few steps from the fit to their mean, since a draw alone may have no fit.
    """
    logits, everyone = like.values, like.counts.sum(0)
    usual = float(share_of(everyone @ logits, everyone.sum()))
    low, high = np.interp([_TAIL, 1 - _TAIL], share_of(everyone.cumsum(), everyone.sum()), logits)
    bounded = logits.clip(low - like.width, high + like.width) if like.width else logits
    inputs, weights = (np.stack([np.ones_like(one), one - usual])[:terms] for one in (logits, bounded))
    mean = histogram.counts.reshape(-1, *like.counts.shape).mean(0)
    # It starts from no skill at all, since steps from a model that is too sure can overshoot.
    negatives, positives = like.counts.sum(-1) + 0.5
    change = np.array([np.log(positives / negatives) - usual, -1])[:terms]
    for _ in range(_MOST_STEPS):
        risks = expit(logits + change @ inputs)
        information = (weights * mean.sum(0) * risks * (1 - risks)) @ inputs.T
        if np.linalg.svd(information, compute_uv=False)[-1] < _LEAST_INFORMATION:
            break
        pull = np.linalg.solve(information, weights).T
        step = (mean[1] - mean.sum(0) * risks) @ pull
        if abs(step).max() < _SETTLED:
            for _ in range(_STEPS_OF_A_DRAW):
                expected = histogram.counts.sum(-2) * expit(logits + change @ inputs)
                change = change + (histogram.counts[..., 1, :] - expected) @ pull
            return change
        change = change + step / max(abs(step).max(), 1)
    return np.full((*histogram.counts.shape[:-2], terms), np.nan)
