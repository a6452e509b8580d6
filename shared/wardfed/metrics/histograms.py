"""What is counted for each kind of task. An example falls into one row of each part, at one value.

| task | parts: rows × value |
| binary | outcome × logit |
| multi-class | for each class, whether it is that × its logit; then true class × predicted class |
| regression | label above the middle of its typical range × prediction; the error; the label |
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wardfed.models.heads import scaled_labels
from wardfed.study.variables import MOST_WIDTHS
from wardfed.tasks.task import Task

Floats = NDArray[np.float64]

BINS, REACH = 80, 8.0
BIN_WIDTH = 2 * REACH / BINS
CENTRES = (np.arange(BINS) + 0.5) * BIN_WIDTH - REACH
PER_WIDTH = REACH / MOST_WIDTHS  # Stretches a regression's values over the bins.


class Part(NamedTuple):
    strata: Floats  # Rows × strata: 1 where a row counts that stratum. A stratum is an outcome, a class or a side.
    share: float  # Of the budget.

    @property
    def rows(self) -> int:
        return len(self.strata)


class Histogram(NamedTuple):
    values: Floats  # Rising.
    counts: Floats  # … × rows × values.
    width: float = 0.0  # Of a bin, or 0 where the values are exact.
    is_noised: bool = False  # Its counts are then unbiased, but some are negative.


def parts_of(task: Task) -> list[Part]:
    if task.kind == "binary":
        return [Part(np.eye(2), 1.0)]
    if task.kind == "regression":
        return [Part(np.eye(2), 0.35), Part(np.ones((1, 2)), 0.4), Part(np.ones((1, 2)), 0.25)]
    classes = np.eye(task.outputs)
    return [*(Part(np.stack([1 - one, one]), 0.5 / task.outputs) for one in classes), Part(classes, 0.5)]


def placed(task: Task, outputs: Floats, labels: NDArray[np.float32]) -> list[tuple[NDArray[np.intp], Floats]]:
    """For each part, every example's row and value. Outputs and labels must be finite."""
    if task.kind == "binary":
        return [(labels.astype(np.intp), outputs[:, 0])]
    if task.kind == "regression":
        actual = PER_WIDTH * scaled_labels(task, torch.from_numpy(labels)).double().numpy()
        predicted, only = (PER_WIDTH * outputs[:, 0]).clip(-REACH, REACH), np.zeros(len(labels), np.intp)
        return [((actual > 0).astype(np.intp), predicted), (only, predicted - actual), (only, actual)]
    against_rest = [
        ((labels == one).astype(np.intp), outputs[:, one] - np.logaddexp.reduce(np.delete(outputs, one, 1), 1))
        for one in range(task.outputs)
    ]
    return [*against_rest, (labels.astype(np.intp), class_values(task.outputs)[outputs.argmax(1)])]


def class_values(classes: int) -> Floats:
    """Far apart, since close bins are hard to tell apart under noise."""
    return CENTRES[np.linspace(0, BINS - 1, classes).round().astype(np.intp)]
