"""Patients with different numbers of examples, as rectangles that have patients on the first axis."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardfed.models.inputs import Examples, summary_width
from wardfed.study.schema import Study

# Examples per pass are capped by this many activations in one layer, whatever the sampled batch.
_ACTIVATIONS_PER_PASS = {"cpu": 2**18, "cuda": 2**23}


class Batch(NamedTuple):
    """Patients × examples × … A short patient's own last row fills the gap, so no patient sees another."""

    rows: Tensor
    is_real: Tensor
    summaries: Tensor
    tokens: Tensor
    labels: Tensor  # NaN in the gaps.


class Batches:
    def __init__(self, study: Study, examples: Examples, device: torch.device) -> None:
        self._starts, self._sizes, self._device = examples.starts(), examples.sizes(), device
        self._parts = [
            torch.from_numpy(part).to(device) for part in (examples.summaries, examples.tokens, examples.labels)
        ]
        activations = max(study.task.tokens * study.model.width, summary_width(study) // 8, study.task.outputs)
        self.rows_per_pass = max(1, _ACTIVATIONS_PER_PASS[device.type] // activations)
        self.patients = len(self._starts)

    def of(self, patients: NDArray[np.intp]) -> Iterator[Batch]:
        """Patients of like length go together, so that little is padding."""
        patients = patients[np.argsort(-self._sizes[patients], kind="stable")]
        while len(patients):
            longest = int(self._sizes[patients[0]])
            now, patients = np.split(patients, [max(1, self.rows_per_pass // longest)])
            steps, sizes = np.arange(longest), self._sizes[now, None]
            rows = torch.from_numpy(self._starts[now, None] + np.minimum(steps, sizes - 1)).to(self._device)
            is_real = torch.from_numpy(steps < sizes).to(self._device)
            summaries, tokens, labels = (
                part.index_select(0, rows.flatten()).unflatten(0, rows.shape) for part in self._parts
            )
            yield Batch(rows, is_real, summaries, tokens, labels.where(is_real, torch.nan))

    def nobody(self) -> Batch:
        """One blank patient without a label."""
        summaries, tokens, labels = (part.new_zeros(1, 1, *part.shape[1:]) for part in self._parts)
        return Batch(labels.long(), labels.bool(), summaries, tokens, labels + torch.nan)
