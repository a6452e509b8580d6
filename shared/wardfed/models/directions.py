"""Which way each feature may move the score, where the study declares its variable's direction.

Such a variable acts only through the linear path and the trees. Both are projected onto what the directions allow
after each noised step, which is post-processing and costs no privacy.
"""

import numpy as np
from numpy.typing import NDArray

from wardfed import portable
from wardfed.models.inputs import FeatureLayout
from wardfed.study.schema import Study

_SIGNS = {"raises": 1, "lowers": -1}


class Directions:
    """A study's monotonicity constraints, as a sign for each feature and a projection of the weights."""

    def __init__(self, study: Study) -> None:
        layout, variables = FeatureLayout(study), study.variables
        # 1 for a feature that may only raise the score as it grows, and −1 for one that may only lower it.
        self.signs = np.zeros(layout.width)
        self._orders: list[tuple[slice, int]] = []
        for at, (name, number) in enumerate(variables.static.items()):
            if number.direction:
                further = (blocks.get(name, slice(0)) for blocks in (layout.knots, layout.curves))
                columns = np.r_[layout.static["first"].start + at, *further]
                self.signs[columns] = _SIGNS[number.direction]
        self._of_numbers = self.signs.copy()
        self.is_declared: NDArray[np.bool_] = self.signs != 0
        for name, category in variables.categories.items():
            if category.direction:
                levels, sign = layout.levels[name], _SIGNS[category.direction]
                self._orders.append((levels, sign))
                self.is_declared[levels] = True
                self.signs[[levels.start, levels.stop - 1]] = -sign, sign

    @property
    def is_middle_level(self) -> NDArray[np.bool_]:
        """Marks the inner levels of ordered categories. Such a flag rises and then falls, so no tree may use it."""
        found: NDArray[np.bool_] = self.is_declared & (self.signs == 0)
        return found

    def projected(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Returns the nearest weights that keep to the directions. The linear path's must come first in them."""
        if not self.is_declared.any():
            return weights
        weights = weights.copy()
        linear = weights[: len(self.signs)]
        linear[linear * self._of_numbers < 0] = 0
        for levels, sign in self._orders:
            linear[levels] = sign * portable.isotonic(sign * linear[levels])
        return weights
