"""A static number or a category that was not recorded reads as the mean of those that were."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wardfed.models.inputs import FeatureLayout
from wardfed.study.schema import Study

# The mean of a variable that fewer have is mostly noise, and is pulled towards zero instead.
_LEAST_SHARE_RECORDED = 0.1


class Imputation(nn.Module):
    """Gives 0 for each column of a variable that is missing, and otherwise 1."""

    owners: Tensor
    marks: Tensor

    def __init__(self, study: Study) -> None:
        super().__init__()
        owners, marks = _owners_and_marks(study)
        self._variables = int(owners.max())
        self.register_buffer("owners", torch.from_numpy(owners), persistent=False)
        self.register_buffer("marks", torch.from_numpy(marks).float(), persistent=False)

    def forward(self, summaries: Tensor) -> Tensor:
        marked = summaries * self.marks
        recorded = nn.functional.pad(torch.zeros_like(marked[..., : self._variables]), (1, 0), value=1.0)
        return recorded.scatter_add(-1, self.owners.expand_as(marked), marked).index_select(-1, self.owners)


def means_of_recorded(study: Study, means: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns the means among patients who have each variable, from those in which a missing one counts as zero."""
    owners, marks = _owners_and_marks(study)
    marked = means * marks
    shares = [1.0, *(math.fsum(marked[owners == owner]) for owner in range(1, owners.max() + 1))]
    found: NDArray[np.float64] = means / np.maximum(shares, _LEAST_SHARE_RECORDED)[owners]
    return found


def _owners_and_marks(study: Study) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Returns each column's variable, from 1 or 0 if it is not imputed, and the factor that makes its flag 1."""
    layout, variables = FeatureLayout(study), study.variables
    owners, marks = np.zeros(layout.width, np.int64), np.zeros(layout.width)
    for at, (name, number) in enumerate(variables.static.items()):
        first, measured = layout.static["first"].start + at, layout.static["measured"].start + at
        owners[[first, measured]] = owners[layout.knots.get(name, slice(0))] = 1 + at
        marks[measured] = 1 / number.weight
    for owner, (name, category) in enumerate(variables.categories.items(), start=1 + len(variables.static)):
        owners[layout.levels[name]], marks[layout.levels[name]] = owner, 1 / category.weight
    return owners, marks
