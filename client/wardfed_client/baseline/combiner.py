"""The stack's meta-learner: logistic regression, drawn towards giving every member the same weight."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from wardfed_client.baseline.rows import Floats, Integers

# The prior's standard deviation, for the weight of the members' mean and of each one's departure from it.
# A few dozen positives cannot tell which member is best, and leave the plain mean. Thousands can, and overrule it.
_MEAN_PRIOR = 2.0
_DEPARTURE_PRIOR = 0.2


class Combiner:
    """Learns to turn the members' scores into probabilities. Given one member's, it only calibrates them."""

    def __init__(self, scores: Floats, labels: Integers) -> None:
        self._scaler = StandardScaler().fit(scores.reshape(len(scores), -1))
        self._regression = LogisticRegression(max_iter=200).fit(self._inputs(scores), labels)

    def __call__(self, scores: Floats) -> Floats:
        """Returns a probability for each row and class."""
        probabilities: Floats = self._regression.predict_proba(self._inputs(scores))
        return probabilities

    def _inputs(self, scores: Floats) -> Floats:
        scaled = self._scaler.transform(scores.reshape(len(scores), -1)).reshape(scores.shape)
        mean = scaled.mean(1, keepdims=True)
        return np.hstack([_MEAN_PRIOR * mean, _DEPARTURE_PRIOR * (scaled - mean)]).reshape(len(scores), -1)
