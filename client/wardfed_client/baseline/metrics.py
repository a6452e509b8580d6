"""AUROC, recall and accuracy of one model on one set of rows, quick enough to resample a thousand times."""

from typing import NamedTuple

import numpy as np

from wardfed.metrics.scores import auroc_of
from wardfed_client.baseline.rows import Floats, Integers


class Figures(NamedTuple):
    """A model's figures. With over two classes, AUROC and recall are the means of each class against the rest."""

    auroc: float
    recall: float
    accuracy: float


class Scorer:
    """Scores one model's probabilities (rows × classes). It ranks them once, so that a resample needs no sorting."""

    def __init__(self, labels: Integers, probabilities: Floats, threshold: float) -> None:
        """With two classes, a row at or above the threshold is flagged. With more, the likeliest is chosen."""
        classes = probabilities.shape[1]
        decisions = probabilities[:, 1] >= threshold if classes == 2 else probabilities.argmax(1)
        self._is_right = decisions == labels
        self._by_class = [
            (labels == one, np.unique(probabilities[:, one], return_inverse=True)[1])
            for one in ([1] if classes == 2 else range(classes))
        ]

    def figures(self, weights: Integers | None = None) -> Figures:
        """Returns the figures of all rows, or of a resample with every class that drew each row `weights` times."""
        weights = np.ones(len(self._is_right), np.intp) if weights is None else weights
        aurocs, recalls = [], []
        for is_own, rank in self._by_class:
            own, others = (np.asarray(np.bincount(rank, weights * rows), np.float64) for rows in (is_own, ~is_own))
            aurocs.append(auroc_of(others, own))
            recalls.append(weights[is_own & self._is_right].sum() / own.sum())
        accuracy = weights[self._is_right].sum() / weights.sum()
        return Figures(float(np.mean(aurocs)), float(np.mean(recalls)), float(accuracy))
