"""Reference models for a survival task. They take its labels, and predict the log cumulative hazard at the horizon."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.base import BaseEstimator, clone

from wardfed.metrics.histograms import Floats

_Array = NDArray[np.floating]
_LEAST_EXPOSURE, _LEAST_DEVIATION = 1e-6, 1e-9
_WIDEST_SCORE = 50.0


class Cox(BaseEstimator):  # type: ignore[misc]
    """Cox regression with a ridge penalty of `alpha` on standardised inputs, and Breslow's rule for tied times."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def fit(self, inputs: _Array, labels: _Array) -> Self:
        """Maximises the penalised partial likelihood."""
        self.mean_, risk_sets = inputs.mean(0, dtype=np.float64), _RiskSets(labels)
        deviations = inputs.std(0, dtype=np.float64)
        deviations[deviations < _LEAST_DEVIATION] = np.inf
        scaled = (inputs - self.mean_) / deviations

        def objective(weights: Floats) -> tuple[float, Floats]:
            loss, residuals = risk_sets.loss_and_gradient(scaled @ weights)
            return loss + self.alpha / 2 * float(weights @ weights), residuals @ scaled + self.alpha * weights

        weights = minimize(objective, np.zeros(inputs.shape[1]), jac=True, method="L-BFGS-B").x
        self.coef_, self.hazards_ = weights / deviations, risk_sets.cumulative_hazards(scaled @ weights)
        return self

    def predict(self, inputs: _Array) -> Floats:
        """Returns the log cumulative hazard at the horizon."""
        scores: Floats = (inputs - self.mean_) @ self.coef_ + np.log(max(self.hazards_.max(), _LEAST_EXPOSURE))
        return scores

    def score(self, inputs: _Array, labels: _Array) -> float:
        """Returns the partial log likelihood, by which cross-validation chooses the penalty."""
        return -_RiskSets(labels).loss_and_gradient(self.predict(inputs))[0]


class BoostedHazards(BaseEstimator):  # type: ignore[misc]
    """Boosted trees on the Poisson form of the likelihood, with the baseline hazard's shape from a Cox regression."""

    def __init__(self, trees: Any) -> None:
        self.trees = trees

    def fit(self, inputs: _Array, labels: _Array) -> Self:
        """Fits the rate of events for each unit of baseline hazard."""
        hazards = Cox(alpha=10.0).fit(inputs, labels).hazards_
        exposures = (hazards / hazards.max()).clip(_LEAST_EXPOSURE)
        self.fitted_ = clone(self.trees).set_params(loss="poisson", early_stopping=False)
        self.fitted_.fit(inputs, (labels > 0) / exposures, sample_weight=exposures)
        return self

    def predict(self, inputs: _Array) -> Floats:
        """Returns the log cumulative hazard at the horizon."""
        scores: Floats = np.log(self.fitted_.predict(inputs))
        return scores


class _RiskSets:
    def __init__(self, labels: _Array) -> None:
        self._is_event, self._turns = labels > 0, np.unique(abs(labels), return_inverse=True)[1]
        self._events = np.bincount(self._turns, self._is_event)

    def cumulative_hazards(self, scores: Floats) -> Floats:
        """Returns Breslow's baseline at each example's own time."""
        hazards: Floats = (self._events / self._at_risk(scores)).cumsum()[self._turns]
        return hazards

    def loss_and_gradient(self, scores: Floats) -> tuple[float, Floats]:
        """Returns the negative partial log likelihood, and its gradient in the scores."""
        scores = scores.clip(-_WIDEST_SCORE, _WIDEST_SCORE)
        loss = self._events @ np.log(self._at_risk(scores)) - scores @ self._is_event
        return float(loss), np.exp(scores) * self.cumulative_hazards(scores) - self._is_event

    def _at_risk(self, scores: Floats) -> Floats:
        at_risk: Floats = np.bincount(self._turns, np.exp(scores))[::-1].cumsum()[::-1]
        return at_risk
