"""The subgroups that a study declares, found from each example's own features."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from wardfed.dictionary.titles import level_title, title_of
from wardfed.models.inputs import FeatureLayout
from wardfed.study.schema import Study

_ROUNDING = 1e-5  # A value that stands on a cut belongs above it, though its feature is float32.


def level_names(study: Study, variable: str) -> list[str]:
    """Returns the names of a variable's subgroups: a category's levels, or the ranges between a number's cuts."""
    if category := study.variables.categories.get(variable):
        return list(map(str, category.levels))
    cuts = study.evaluation.subgroups[variable].cuts
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    return [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over"]


def group_title(study: Study, variable: str, level: str) -> str:
    """Returns a subgroup's title, such as "Gender: female". `level` is one of `level_names`."""
    if category := study.variables.categories.get(variable):
        at = level_names(study, variable).index(level)
        level = (category.answers and category.answers[at]) or level_title(variable, category.levels[at])
    return f"{title_of(variable)}: {level}"


def levels_of(study: Study, variable: str, summaries: NDArray[np.float32]) -> NDArray[np.intp]:
    """Returns each example's position in `level_names`, or -1 where the variable was not recorded."""
    layout, static = FeatureLayout(study), study.variables.static
    if variable not in static:
        one_hot = summaries[:, layout.levels[variable]] > 0
        return np.where(one_hot.any(1), one_hot.argmax(1), -1)
    number, at = static[variable], list(static).index(variable)
    values, measured = (summaries[:, layout.static[name]][:, at] for name in ("first", "measured"))
    cuts = np.array(number.scaled(study.evaluation.subgroups[variable].cuts)) - _ROUNDING
    return np.where(measured > 0, np.searchsorted(number.weight * cuts, values), -1)
