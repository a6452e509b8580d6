"""A binary model's risks corrected, and its threshold chosen, from the noised histogram.

A correction that is fitted to noise makes a model worse. So the fit is followed only as far as it would still do no
harm if the model were off by the least that the evidence allows.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from wardfed.evaluation.denoising import trimmed, without_negatives
from wardfed.evaluation.measurement import NOISE_IN_A_TOTAL, RECONSTRUCTION, NoisedHistogram
from wardfed.metrics.histograms import Floats, Histogram

_STEPS, _HALVINGS = 25, 8
_LEAST_SLOPE, _MOST_SLOPE = 0.05, 5.0
_PRIOR = np.diag(1 / np.array([0.5, 2.0]) ** 2)  # From how far a slope, and the usual logit, are apt to be off.
_LEAST_EVIDENCE = 4.0  # Standard deviations. Luck takes a calibrated model that far once in 3,000 runs.
# In log loss, twice the true correction is no worse than none. The rest of that margin is for a wrong direction.
_MOST_OVERSHOOT = 1.5
_LEAST_THRESHOLD = 0.001
_CORRELATION = RECONSTRUCTION.T @ RECONSTRUCTION


class Recalibration(NamedTuple):
    """A linear correction of a binary model's logit (Platt scaling), and the threshold that goes with it."""

    slope: float  # On the logit.
    intercept: float
    threshold: float  # On the corrected risk.

    @classmethod
    def from_histogram(cls, noised: NoisedHistogram) -> "Recalibration":
        """Fits the correction, and the threshold with the best F1, to a histogram of outcome × logit.

        Each site works it out alone. It is rounded, so that the last bits of a sum cannot make them differ.
        """
        fit = _Fit(noised)
        change = fit.likeliest()
        supported = change * min(1, _MOST_OVERSHOOT * fit.least_share(change))
        slope, intercept = (round(value, 3) + 0.0 for value in fit.line(supported))
        threshold = round(float(expit(slope * fit.best_cut(change) + intercept)), 3)
        return cls(slope, intercept, min(max(threshold, _LEAST_THRESHOLD), 1 - _LEAST_THRESHOLD))

    def applied_to(self, histogram: Histogram) -> Histogram:
        """Returns the histogram with its bins moved to the corrected logits."""
        values, width = self.slope * histogram.values + self.intercept, self.slope * histogram.width
        return histogram._replace(values=values, width=width)


class _Fit:
    """A logistic fit that weighs each bin by its privacy noise and its sampling error together.

    A change is to the slope, and to the logit of the usual example.
    """

    def __init__(self, noised: NoisedHistogram) -> None:
        self._noised, self._logits = noised, noised.histogram.values
        self._everyone = _without_tails(noised)
        self._usual = float(self._everyone @ self._logits / self._everyone.sum())
        self._inputs = np.column_stack([self._logits - self._usual, np.ones_like(self._logits)])

    def line(self, change: Floats) -> tuple[float, float]:
        """Returns the slope and the intercept after a change."""
        return 1 + float(change[0]), float(change[1] - change[0] * self._usual)

    def likeliest(self) -> Floats:
        change = np.zeros(2)
        for _ in range(_STEPS):
            score, information = self._score(change)
            change += np.linalg.solve(information + _PRIOR, score - _PRIOR @ change).clip(-1, 1) / 2
            change[0] = np.clip(change[0], _LEAST_SLOPE - 1, _MOST_SLOPE - 1)
        return change

    def least_share(self, change: Floats) -> float:
        """Returns the least share of the change that a score test does not reject as too small."""
        share = 0.0
        for step in 0.5 ** np.arange(1, _HALVINGS + 1):
            score, information = self._score((share + step) * change)
            share += step * (change @ score > _LEAST_EVIDENCE * np.sqrt(change @ information @ change))
        return float(share)

    def best_cut(self, change: Floats) -> float:
        """Returns the logit, as trained, with the best F1. For calibrated risks, the risk there is half that F1."""
        right, flagged = (self._everyone * self._risks(change))[::-1].cumsum(), self._everyone[::-1].cumsum()
        slope, intercept = self.line(change)
        return float(logit((right / (flagged + right[-1])).max()) - intercept) / slope

    def _risks(self, change: Floats) -> Floats:
        risks: Floats = expit(self._logits + self._inputs @ change)
        return risks

    def _score(self, change: Floats) -> tuple[Floats, Floats]:
        """Returns the score, and its covariance if the change is the true one."""
        noised, risks = self._noised, self._risks(change)
        factors = np.stack([-risks, 1 - risks])  # A count times its factor is what it adds to a bin's residual.
        noise = factors * noised.deviations[:, None]
        spread = self._everyone * risks * (1 - risks)
        sampling = spread * (noised.most_per_patient @ abs(factors))
        covariance = _CORRELATION * (noise.T @ noise) + np.diag(sampling + 1e-6)
        weighted = np.linalg.solve(covariance, slopes := self._inputs * spread[:, None])
        return weighted.T @ (factors * noised.histogram.counts).sum(0), weighted.T @ slopes


def _without_tails(noised: NoisedHistogram) -> Floats:
    """Returns everyone's counts, less what noise alone could have put at the ends, where it has most leverage."""
    tail = NOISE_IN_A_TOTAL * float(np.linalg.norm(noised.deviations))
    return trimmed(without_negatives(noised.histogram.counts.sum(0)), tail, tail)
