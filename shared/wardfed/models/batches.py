"""Patients with different numbers of examples, as rectangles that have patients on the first axis."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardfed.models.inputs import Examples, activations_per_example, values_per_example
from wardfed.study.schema import Study

# Examples per pass are capped by this many activations, whatever the sampled batch.
_ACTIVATIONS_PER_PASS = {"cpu": 2**19, "cuda": 2**23}
_MOST_PATIENTS_PER_PASS = 2**10

BLANK = -1  # A slot without a patient.


@cache
def _keep_freed_memory() -> None:
    """Freeing one large block raises glibc's threshold for returning memory (see mallopt(3)).

    Without it, every pass faults its buffers in anew, which takes a third of the time.
    """
    np.empty(31 * 2**20, dtype=np.uint8)


class Batch(NamedTuple):
    """The tensors for one pass, each of them patients × examples × …

    A short patient's own last row fills the gap, so no patient sees another.
    """

    rows: Tensor
    is_real: Tensor
    summaries: Tensor
    tokens: Tensor
    labels: Tensor  # NaN in the gaps.


class Batches:
    """Gathers a set of examples into padded batches that fit one pass on the device."""

    def __init__(self, study: Study, examples: Examples, device: torch.device) -> None:
        _keep_freed_memory()
        self.starts, self.sizes, self.device = examples.starts(), examples.sizes(), device
        # The last of each is that of `BLANK`.
        self._starts, self._sizes = np.append(self.starts, 0), np.append(self.sizes, 0)
        self._features = examples.summaries, examples.tokens, examples.labels
        self._on_device: list[Tensor] = []
        # The CPU's kernel keeps no attention scores.
        scores = 0 if device.type == "cpu" else study.model.attention_scores(study.task, study.variables)
        gradients = study.model.kept_gradients(study.task, study.variables) if study.trains else 0
        activations = max(
            1, activations_per_example(study), values_per_example(study) // 8, scores // 4, gradients // 32
        )
        self._rows_per_pass = max(1, _ACTIVATIONS_PER_PASS[device.type] // activations)
        self.patients, self._shape = len(self.sizes), (len(examples), study.task.outputs)

    def to_device(self) -> list[Tensor]:
        """Returns the summaries, tokens and labels on the device.

        They are moved at the first call, so that features which are only counted never reach the device.
        """
        if not self._on_device:
            parts = (part if len(part) else np.zeros((1, *part.shape[1:]), part.dtype) for part in self._features)
            self._on_device = [torch.from_numpy(part).to(self.device) for part in parts]
        return self._on_device

    def most_patients(self, length: int) -> int:
        """Returns how many patients fit in one pass, with `length` examples each."""
        return max(1, min(self._rows_per_pass // length, _MOST_PATIENTS_PER_PASS))

    def gathered(self, slots: NDArray[np.intp], length: int) -> Batch:
        """Returns the batch of the patients in `slots`. A blank has zeros and no label, and takes as much work."""
        sizes, steps = self._sizes[slots, None], np.arange(length)
        rows, is_real = (
            torch.from_numpy(part).to(self.device, non_blocking=True)
            for part in (self._starts[slots, None] + np.minimum(steps, sizes - 1).clip(0), steps < sizes)
        )
        summaries, tokens, labels = (
            part.index_select(0, rows.flatten()).unflatten(0, rows.shape) for part in self.to_device()
        )
        is_patient = is_real[:, :1, None].to(summaries.dtype)
        summaries, tokens = summaries.mul_(is_patient), tokens.mul_(is_patient[..., None])
        return Batch(rows, is_real, summaries, tokens, labels.where(is_real, torch.nan))

    def of(self, patients: NDArray[np.intp]) -> Iterator[Batch]:
        """Yields these patients in batches of like length, to save padding. A private sum takes `Passes` instead."""
        lengths = _padded(self.sizes[patients])
        for length in np.unique(lengths).tolist():
            alike, most = patients[lengths == length], self.most_patients(length)
            yield from (self.gathered(alike[start : start + most], length) for start in range(0, len(alike), most))

    @torch.inference_mode()
    def outputs(self, network: Callable[[Tensor, Tensor], Tensor], batches: Iterable[Batch] | None = None) -> Tensor:
        """Returns the network's outputs, examples × outputs. If `batches` are given, they must hold every patient."""
        outputs = torch.empty(self._shape, device=self.device)
        for batch in self.of(np.arange(self.patients)) if batches is None else batches:
            outputs[batch.rows[batch.is_real]] = network(batch.summaries, batch.tokens)[batch.is_real]
        return outputs


def _padded(sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Rounds each size up to three significant binary digits."""
    step = 1 << (np.frexp(sizes)[1] - 3).clip(0)
    lengths: NDArray[np.intp] = -(-sizes // step) * step
    return lengths
