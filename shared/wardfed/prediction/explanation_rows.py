"""Which rows get an explanation."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from wardfed.errors import UserError
from wardfed.models.inputs import Examples
from wardfed.prediction.predictor import Predictor


def rows_to_explain(predictor: Predictor, examples: Examples, ids: Collection[str] | None = None) -> NDArray[np.intp]:
    """Returns the rows that have a prediction, among all or among those with `ids`.

    It raises UserError if one of `ids` has no such row or, without `ids`, if there is none at all.
    """
    is_wanted = predictor.is_measured(examples)
    if ids is None:
        if not is_wanted.any():
            raise UserError("Nothing that the model reads was measured for any of these records.")
        return np.flatnonzero(is_wanted)
    wanted = dict.fromkeys(ids)
    for known, fault in (
        (set(examples.ids), "No record that the model can score has the id"),
        (set(examples.ids[is_wanted]), "Nothing that the model reads was measured for"),
    ):
        if absent := [name for name in wanted if name not in known]:
            raise UserError(f"{fault} {', '.join(map(repr, absent)):.500}.")
    return np.flatnonzero(is_wanted & [name in wanted for name in examples.ids])
