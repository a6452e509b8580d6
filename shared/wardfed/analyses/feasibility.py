"""One cheap sum that tells whether a study is worth its budget: cohort size, outcome and coverage."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray

from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.models.heads import scaled_labels, unscaled_labels
from wardfed.models.inputs import Examples, FeatureLayout
from wardfed.privacy.clipping import clipped_row_sum
from wardfed.results.model import TrainedModel
from wardfed.study.schema import Study
from wardfed.study.variables import MOST_WIDTHS
from wardfed.tasks.task import Task

# A row is a 1, then the outcome, then the coverage. Each of the three parts has a norm of at most 1.
NORM = math.sqrt(3) * (1 + 2**-16)
_LEAST_COUNT_DEVIATIONS = 3
_Z95 = 1.96


def totals_length(study: Study) -> int:
    return 1 + study.task.outputs + len(study.variables.names)


class Feasibility(PrivateSum):
    one_off = True

    def contribute(self, state: State, local: LocalData) -> Vector:
        examples = local.examples
        is_covered = np.logical_or.reduceat(FeatureLayout(self.study).presence(examples.summaries), examples.starts())
        signs = (2.0 * is_covered - 1) / math.sqrt(is_covered.shape[1])
        rows = np.column_stack([np.ones(len(signs)), _outcomes(self.study.task, examples), signs])
        return clipped_row_sum(rows, self.clip_norm)

    def advance(self, state: State, total: Vector) -> State:
        return replace(state, weights=total)


def _outcomes(task: Task, examples: Examples) -> NDArray[np.float64]:
    """For each patient: ±1 for ever having the outcome, the share of each class, or the mean scaled label."""
    labels = examples.labels[:, None]
    if task.kind == "binary":
        return 2.0 * np.logical_or.reduceat(labels == 1, examples.starts()) - 1
    if task.kind == "regression":
        values = np.nan_to_num(scaled_labels(task, torch.from_numpy(labels)).numpy()) / np.float32(MOST_WIDTHS)
    else:
        values = (labels == np.arange(task.outputs)).astype(np.float32)
    return examples.patient_means(values) / examples.patient_means((~np.isnan(labels)).astype(np.float32))


def estimates(result: TrainedModel, sites: int) -> dict[str, Any]:
    """Each as a value with a 95% interval for the noise. Shares are None where the cohort drowns in it."""
    study, task = result.study, result.study.task
    deviation = 0.0
    if result.privacy:
        deviation = (
            NORM * result.privacy.releases[0].noise_multiplier * math.sqrt(sites / (sites - result.privacy.colluders))
        )
    count, *totals = safetensors.numpy.load(result.weights)["totals"].tolist()

    def interval(value: float, error: float, low: float, high: float) -> dict[str, float]:
        ends = {"estimate": value, "low": value - _Z95 * error, "high": value + _Z95 * error}
        return {name: min(max(end, low), high) for name, end in ends.items()}

    def mean(total: float, times: float, plus: float, low: float = 0, high: float = 1) -> dict[str, float]:
        ratio = total / count
        return interval(plus + times * ratio, times * deviation * math.hypot(1, ratio) / count, low, high)

    patients = interval(count, deviation, 0, math.inf)
    if count <= max(0.5, _LEAST_COUNT_DEVIATIONS * deviation):
        return {"patients": patients, "outcome": None, "coverage": None}
    if task.kind == "binary":
        outcome = {task.outcome: mean(totals[0], 0.5, 0.5)}
    elif task.kind == "regression":
        scaled = mean(totals[0], MOST_WIDTHS, 0, -MOST_WIDTHS, MOST_WIDTHS)
        outcome = {
            task.outcome: {name: float(unscaled_labels(task, torch.tensor(end))) for name, end in scaled.items()}
        }
    else:
        outcome = {str(level): mean(total, 1, 0) for level, total in zip(task.classes, totals, strict=False)}
    names = study.variables.names
    coverage = zip(names, totals[task.outputs :], strict=True)
    return {
        "patients": patients,
        "outcome": outcome,
        "coverage": {name: mean(total, math.sqrt(len(names)) / 2, 0.5) for name, total in coverage},
    }
