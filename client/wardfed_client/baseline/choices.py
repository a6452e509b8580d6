"""What the swarm may change in the stack, with the untuned values and the ranges searched."""

from dataclasses import astuple, dataclass

import numpy as np

from wardfed_client.baseline.rows import Floats


@dataclass(frozen=True)
class Choices:
    """The stack's hyperparameters. The defaults are the untuned ones."""

    kept_share: float = 0.8  # Of the features, by their correlation with the label.
    most_correlation: float = 0.95  # Between two kept features.
    clusters: float = 4
    bayes_smoothing: float = 0.1
    leaf_rows: float = 5
    split_exponent: float = 0.5  # A tree's split looks at the number of features to this power.
    svm_c: float = 1
    svm_gamma: float = 0.3  # Divided by the number of features.

    @classmethod
    def at(cls, position: Floats) -> "Choices":
        """Returns the choices at a point of the unit cube, each of whose axes spans one range on a log scale."""
        return cls(*np.exp(_LOW + position * (_HIGH - _LOW)).tolist())

    @property
    def position(self) -> Floats:
        """The point of the unit cube for which `at` gives these choices."""
        position: Floats = (np.log(astuple(self)) - _LOW) / (_HIGH - _LOW)
        return position


_LOW = np.log(astuple(Choices(0.25, 0.7, 2, 1e-3, 1, 0.25, 0.03, 0.02)))
_HIGH = np.log(astuple(Choices(1, 1, 12, 1, 40, 0.75, 30, 3)))
