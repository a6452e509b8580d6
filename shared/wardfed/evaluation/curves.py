"""Smooth curves, each in a band that is a 95% interval at every point. A point is [across, estimate, low, high]."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from wardfed.evaluation.intervals import WIDEST_SHARE
from wardfed.metrics.histograms import Floats, Histogram
from wardfed.metrics.risks import net_benefit
from wardfed.metrics.scores import share_of
from wardfed.metrics.smoothing import above, bandwidth_of, rising

Curve = list[list[float]]

_POINTS = 41
_RATES = (1 - np.cos(np.linspace(0, np.pi, _POINTS))) / 2  # Closer at the ends, where a ROC curve bends.
_WIDER_FOR_A_RATE = 1.5  # A rate at one risk has only its neighbours to go on.
_HIGHEST_THRESHOLD = 0.95


def banded(across: Floats, estimate: Floats, draws: Floats, widest: float = np.inf, least: float = 0) -> Curve:
    """Returns the longest stretch of a curve of shares whose band is no wider than `widest`."""
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    points = np.column_stack([across, estimate, np.minimum(low, estimate), np.maximum(high, estimate)])
    is_clear = np.r_[False, points[:, 3] - points[:, 2] <= widest, False]
    start, end = max(np.flatnonzero(np.diff(is_clear)).reshape(-1, 2), key=np.ptp, default=(0, 0))
    points[:, 1:] = points[:, 1:].clip(least, 1)
    return (points[start:end].round(4) + 0.0).tolist() if end - start > 2 else []


class Smoothed:
    """The curves of a histogram of outcome × logit, from its estimate and its draws."""

    def __init__(self, estimate: Histogram, draws: Histogram) -> None:
        self._estimate, self._bandwidth = estimate, bandwidth_of(estimate)
        self._both = estimate._replace(counts=np.concatenate([estimate.counts[None], draws.counts]))
        self._totals = self._both.counts.sum(-1, keepdims=True)

    def roc(self) -> Curve:
        """Returns the recall by the false-positive rate."""
        recalls = np.array([np.interp(_RATES, wrong, right) for wrong, right in self._flagged_shares()])
        recalls[:, 0], recalls[:, -1] = 0, 1
        return banded(_RATES, recalls[0], recalls[1:])

    def precision_recall(self) -> Curve:
        """Returns the precision by the recall."""
        recalls = np.linspace(0, 1, _POINTS)[1:-1]
        rates = np.array([np.interp(recalls, right, wrong) for wrong, right in self._flagged_shares()])
        right, wrong = recalls * self._totals[:, 1], rates * self._totals[:, 0]
        precisions = share_of(right, right + wrong)
        return banded(recalls, precisions[0], precisions[1:], WIDEST_SHARE)

    def calibration(self) -> Curve:
        """Returns the observed rate by the predicted risk. Both are local means, so true risks lie on the diagonal."""
        values, risks = self._estimate.values, expit(self._estimate.values)
        low, high = self._logits_at([0.02, 0.98])
        gaps = np.subtract.outer(values, np.linspace(low, high, _POINTS))
        near = np.exp(-((gaps / (_WIDER_FOR_A_RATE * self._bandwidth)) ** 2) / 2)
        everyone = self._both.counts.sum(-2)
        expected, observed = (
            share_of(one @ near, everyone @ near) for one in (everyone * risks, self._both.counts[:, 1])
        )
        return banded(expected[0], observed[0], (observed - expected + expected[0])[1:], WIDEST_SHARE)

    def decision(self, thresholds: Sequence[float]) -> Curve:
        """Returns the net benefit by the threshold, as far as the model's risks reach, and past these thresholds."""
        top = max(min(float(expit(self._logits_at([0.98])[0])), _HIGHEST_THRESHOLD), *thresholds)
        risks = np.linspace(min(top / _POINTS, *thresholds), top, _POINTS)
        wrong, right = np.moveaxis(above(self._both, logit(risks), self._bandwidth), -2, 0)
        benefits = net_benefit(right, wrong, self._totals.sum(-2), risks)
        prevalence = float(self._totals[0, 1, 0] / self._totals[0].sum())
        return banded(risks, benefits[0], benefits[1:], widest=prevalence, least=-np.inf)

    def _logits_at(self, shares: Sequence[float]) -> Floats:
        running = self._estimate.counts.sum(0).cumsum()
        logits: Floats = self._estimate.values[np.searchsorted(running, running[-1] * np.array(shares))]
        return logits

    def _flagged_shares(self) -> Floats:
        """Returns draws × outcomes × cuts, from flagging nobody to flagging everyone."""
        low, high = self._logits_at([0.001, 0.999])
        cuts = np.linspace(high + 2 * self._bandwidth, low - 2 * self._bandwidth, 4 * _POINTS)
        shares = rising(share_of(above(self._both, cuts, self._bandwidth), self._totals)).clip(0, 1)
        return np.pad(shares, ((0, 0), (0, 0), (1, 1)), constant_values=((0, 0), (0, 0), (0, 1)))
