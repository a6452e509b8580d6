"""A model's exact figures on records at hand. They are patient data: no ε covers them."""

from typing import Any

import numpy as np

from wardfed.errors import UserError
from wardfed.evaluation.subgroups import group_title, level_names, levels_of
from wardfed.metrics.histograms import Floats, Histogram
from wardfed.metrics.scores import Figures, figures_of_class
from wardfed.models.inputs import Examples
from wardfed.results.model import TrainedModel
from wardfed.tasks.task import Task


def exact_figures(model: TrainedModel, examples: Examples) -> dict[str, Any]:
    """Returns the model's metrics on the labelled examples: overall, by subgroup and by class. No ε covers them."""
    study, task, threshold = model.study, model.study.task, model.threshold or 0.5
    has_label = ~np.isnan(examples.labels)
    if not has_label.any():
        raise UserError(f"None of these patients has an outcome, {task.outcome}, to judge the model by.")
    outputs, examples = model.outputs(examples)[has_label].astype(np.float64), examples.take(has_label)

    def of(rows: np.ndarray) -> dict[str, Any]:
        return {
            "examples": int(rows.sum()),
            "figures": figures_for(task, outputs[rows], examples.labels[rows], threshold),
        }

    patients = len(set(examples.patient_ids))
    result = {"kind": task.kind, "patients": patients, **of(np.ones(len(examples), bool))}
    result["subgroups"] = [
        {"variable": variable, "level": level, "title": group_title(study, variable, level)}
        | of(levels_of(study, variable, examples.summaries) == number)
        for variable in study.evaluation.subgroups
        for number, level in enumerate(level_names(study, variable))
    ]
    if task.gives_risk:
        result["threshold"] = threshold
    if task.class_levels:
        parts = _histograms(task, outputs, examples.labels)
        result["classes"] = [
            {"class": str(name), "figures": _plain(figures_of_class(parts, one)) if one in examples.labels else None}
            for one, name in enumerate(task.class_levels)
        ]
    return result


def figures_for(task: Task, outputs: Floats, labels: np.ndarray, threshold: float = 0.5) -> dict[str, float] | None:
    """Returns the task's exact metrics for these outputs, or None unless there are two outcomes to tell apart."""
    if (own := task.exact_metrics(outputs, labels)) is not None:
        return _plain(own) or None
    parts = _histograms(task, outputs, labels)
    with_both = [one for one in range(task.outputs) if parts[one].counts.sum(-1).all()]
    return _plain(task.metrics(parts, threshold, with_both)) if with_both else None


def _histograms(task: Task, outputs: Floats, labels: np.ndarray) -> list[Histogram]:
    histograms = []
    for part, (rows, values) in zip(task.parts(), task.placed(outputs, labels), strict=True):
        distinct, columns = np.unique(values, return_inverse=True)
        np.add.at(counts := np.zeros((part.rows, len(distinct))), (rows, columns), 1)
        histograms.append(Histogram(distinct, counts))
    return histograms


def _plain(figures: Figures) -> dict[str, float]:
    return {name: float(value) for name, value in figures.items()}
