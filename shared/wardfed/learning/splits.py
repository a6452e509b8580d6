"""The questions that the trees ask. They are drawn from public numbers, so the budget all goes to the leaves.

See Maddock et al., arXiv:2210.02910.
"""

from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from wardfed.digests import digest_of
from wardfed.models.directions import Directions
from wardfed.models.inputs import FeatureLayout
from wardfed.privacy.randomness import keyed_uniforms
from wardfed.study.schema import Study

_Vector = NDArray[np.float64]

_CUTS_OF_A_NUMBER = 3  # A flag has one useful cut, so a number is asked about this many times as often.
_LEAST_CORRELATION = 0.03  # A feature can matter without a trend, as both little and much sleep do.
_REACH = 3  # In deviations. Cuts thin out towards it, as values do.
NEVER = 1e30  # No feature is above this threshold.
NO_CLIFF = (0.0, NEVER, 1.0)


def draw_splits(
    study: Study, centre: _Vector, spreads: _Vector, correlations: _Vector, is_kept: NDArray[np.bool_]
) -> tuple[NDArray[np.intp], _Vector]:
    """Returns the splits' columns and thresholds, trees × depth. A feature is drawn by its squared correlation."""
    assert study.trees is not None
    shape, heights = (study.trees.count, study.trees.depth), _heights_of_flags(study)
    chances = np.square(abs(correlations) + _LEAST_CORRELATION) * np.where(heights, 1, _CUTS_OF_A_NUMBER)
    can_ask = (is_kept | ~is_kept.any()) & ~Directions(study).is_middle_level
    edges = np.array(list(accumulate(np.where(can_ask, chances, 0).tolist())))
    choice, *halves = keyed_uniforms(digest_of("splits", study.digest), 3 * shape[0] * shape[1]).reshape(3, *shape)
    columns = np.searchsorted(edges, choice * edges[-1])
    of_numbers = _REACH * (halves[0] - halves[1]) * spreads[columns]
    return columns, np.where(heights[columns], heights[columns] / 2 - centre[columns], of_numbers)


def cliff_splits(study: Study, cliffs: _Vector, scales: _Vector, centre: _Vector) -> tuple[NDArray[np.intp], _Vector]:
    """Returns a column and a threshold for each cliff, whose value is scaled and centred as its number is."""
    numbers, values = cliffs[::3].astype(np.intp), cliffs[1::3]
    columns = FeatureLayout(study).static["first"].start + numbers
    shifts, spreads = scales.reshape(2, -1)[:, len(study.variables.series) + numbers]
    weights = np.array([number.weight for number in study.variables.static.values()])[numbers]
    return columns, np.where(values < NEVER, weights * (values - shifts) / spreads - centre[columns], NEVER)


def _heights_of_flags(study: Study) -> _Vector:
    """Returns, for each column that is either zero or one other value, that value. The rest get zero."""
    layout, variables = FeatureLayout(study), study.variables
    heights = np.zeros(layout.width)
    heights[layout.of_numbers("measured", "measured")] = [number.weight for number in variables.numbers]
    for name, variable in (variables.categories | variables.codes).items():
        heights[layout.levels[name]] = variable.weight
    return heights
