"""Imputation, scaling, feature selection and k-means features, all learnt from training rows alone."""

import math

import numpy as np
from sklearn.cluster import KMeans
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

from wardfed_client.baseline.choices import Choices
from wardfed_client.baseline.rows import Floats, Integers, LabelledRows

_MOST_FEATURES = 200
_LEAST_FEATURES = 4
_MOST_DEVIATIONS = 8
_CLUSTERED_ROWS = 5000


class Preparation:
    """Turns raw features into the members' inputs, by steps that it fits to the `training` rows."""

    def __init__(self, training: LabelledRows, choices: Choices, random: np.random.Generator) -> None:
        self._imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        filled = self._imputer.fit_transform(training.features)
        self._scaler = StandardScaler().fit(filled)
        scaled = self._scaled(filled)
        self.kept = _selected(scaled, training.labels, choices)
        sample = scaled[random.permutation(len(scaled))[:_CLUSTERED_ROWS]][:, self.kept]
        clusters = min(round(choices.clusters), len(sample))
        self._clusters = KMeans(clusters, n_init=1, max_iter=30, random_state=random.integers(2**31)).fit(sample)
        self._distance_scaler = StandardScaler().fit(self._clusters.transform(sample))

    def __call__(self, features: Floats) -> Floats:
        """Returns the kept features, and the distance to each cluster's centre."""
        kept = self._scaled(self._imputer.transform(features))[:, self.kept]
        return np.hstack([kept, self._distance_scaler.transform(self._clusters.transform(kept))])

    def _scaled(self, filled: Floats) -> Floats:
        scaled: Floats = self._scaler.transform(filled).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).astype(np.float32)
        return scaled


def _selected(scaled: Floats, labels: Integers, choices: Choices) -> list[int]:
    """Returns the features most correlated with the label, less each that is collinear with a better one."""
    varying = np.flatnonzero(np.ptp(scaled, axis=0) > 0)
    if not len(varying):
        return [0]
    # The variance between classes. For two, it is the square of Pearson's correlation.
    relevance = sum(np.mean(labels == one) * scaled[labels == one].mean(0) ** 2 for one in np.unique(labels))
    wanted = min(max(math.ceil(choices.kept_share * len(varying)), _LEAST_FEATURES), _MOST_FEATURES)
    best = varying[np.argsort(-np.asarray(relevance)[varying], kind="stable")[:wanted]]
    is_collinear = np.abs(np.atleast_2d(np.corrcoef(scaled[:, best], rowvar=False))) > choices.most_correlation
    kept: list[int] = []
    for candidate in range(len(best)):
        if not is_collinear[candidate, kept].any():
            kept.append(candidate)
    return sorted(best[kept].tolist())
