"""A model's exact figures on records at hand. They are patient data: no ε covers them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wardfed.errors import UserError
from wardfed.evaluation.bootstrap import Resampled, exact_histograms, interval_of, resampled
from wardfed.evaluation.intervals import Interval, range_of
from wardfed.evaluation.subgroups import group_title, level_names, levels_of
from wardfed.evaluation.thresholds import intervals_at, thresholds_for
from wardfed.metrics.histograms import Floats, Histogram
from wardfed.metrics.risks import figures_of_fit
from wardfed.metrics.scores import Figures, calibration_bands, figures_of_class
from wardfed.models.inputs import Examples
from wardfed.results.model import TrainedModel
from wardfed.study.schema import MOST_SCORED_CLASSES, Study
from wardfed.tasks.task import Task


def exact_figures(model: TrainedModel, examples: Examples) -> dict[str, Any]:
    """Returns the model's metrics on the labelled examples: overall, by subgroup and by class. No ε covers them.

    Beside each `figures` stand its `intervals`, from a bootstrap by patient.
    """
    study, task, threshold = model.study, model.study.task, model.threshold or 0.5
    has_label = ~np.isnan(examples.labels)
    if not has_label.any():
        raise UserError(f"None of these patients has an outcome, {task.outcome}, to judge the model by.")
    outputs, examples = model.outputs(examples)[has_label].astype(np.float64), examples.take(has_label)

    def of(rows: np.ndarray) -> dict[str, Any]:
        return judged(study, outputs[rows], examples.labels[rows], examples.patients[rows], threshold)

    result = {"kind": task.kind, "patients": len(set(examples.patient_ids)), **of(np.ones(len(examples), bool))}
    result["subgroups"] = []
    for variable in study.evaluation.subgroups:
        for number, level in enumerate(level_names(study, variable)):
            own = of(levels_of(study, variable, examples.summaries) == number)
            names = {"variable": variable, "level": level, "title": group_title(study, variable, level)}
            result["subgroups"].append(names | {key: own[key] for key in ("examples", "figures", "intervals")})
    if task.gives_risk:
        result["threshold"] = threshold
    return result


def judged(study: Study, outputs: Floats, labels: np.ndarray, patients: np.ndarray, threshold: float) -> dict[str, Any]:
    """Returns one group's figures with their intervals, and those at its thresholds or of its classes."""
    task, figures = study.task, figures_for(study.task, outputs, labels, threshold) if len(labels) else None
    result: dict[str, Any] = {"examples": len(labels), "figures": figures, "intervals": {}}
    # With very many classes, the draws would not fit into memory.
    parts = resampled(task, outputs, labels, patients) if figures and task.outputs <= MOST_SCORED_CLASSES else None
    if task.class_levels and len(labels):
        ways = parts or [exact_histograms(task, outputs, labels)]
        result["classes"] = [
            {"class": name, "figures": None, "intervals": {}}
            | (_reported(_intervals(*(figures_of_class(way, one) for way in ways))) if one in labels else {})
            for one, name in enumerate(task.class_names)
        ]
    if not (figures and parts):
        return result
    intervals = _intervals(figures, *(figures_in(task, way, parts, threshold) for way in parts[1:]))
    if "calibration_error" in intervals:
        intervals["calibration_error"] = _calibration_error(figures["calibration_error"], parts)
    if task.has_risks:
        result["thresholds"] = []
    if len(risks := [one for way in parts if (one := task.risks(way))]) == len(parts):
        intervals |= _intervals(*map(figures_of_fit, risks, (*risks[:2], risks[1])))
        for risk in thresholds_for(study, risks[0]):
            result["thresholds"].append({"threshold": risk, **_reported(intervals_at(risk, risks, interval_of))})
    return result | _reported(intervals)


def figures_in(task: Task, way: list[Histogram], parts: Resampled, threshold: float = 0.5) -> Figures:
    """Returns the task's metrics in `way`, which is one of the three of `parts`."""
    return task.metrics(way, threshold, _with_both(task, parts.exact) or [0])


def figures_for(task: Task, outputs: Floats, labels: np.ndarray, threshold: float = 0.5) -> dict[str, float] | None:
    """Returns the task's exact metrics for these outputs, or None unless there are two outcomes to tell apart."""
    if (own := task.exact_metrics(outputs, labels)) is not None:
        return _plain(own) or None
    parts = exact_histograms(task, outputs, labels)
    with_both = _with_both(task, parts)
    return _plain(task.metrics(parts, threshold, with_both)) if with_both else None


def _with_both(task: Task, parts: list[Histogram]) -> list[int]:
    return [one for one in range(task.outputs) if parts[one].counts.sum(-1).all()]


def _intervals(exact: Mapping[str, Any], *others: Figures) -> dict[str, Interval]:
    """Without the figures of the merged histograms and of the draws, the ends are NaN."""
    return {
        name: interval_of(value, *(one[name] for one in others)) if others else Interval(float(value), np.nan, np.nan)
        for name, value in exact.items()
    }


def _calibration_error(error: float, parts: Resampled) -> Interval:
    """Chance inflates it, so its draws lie too high. It is off by no more than the bands' gaps are, all together."""
    (_, expected, observed), (examples, *drawn) = (calibration_bands(way[0], parts.merged[0]) for way in parts[1:])
    moved = abs(drawn[0] - drawn[1] - expected + observed).sum(-1) / examples.sum(-1)
    reach = float(np.quantile(moved, 0.95))
    return Interval(error, error - reach, error + reach)


def _reported(intervals: Mapping[str, Interval]) -> dict[str, Any]:
    """A figure that the records cannot give is left out."""
    return {
        "figures": {name: one.estimate for name, one in intervals.items() if np.isfinite(one.estimate)},
        "intervals": {
            name: dict(zip(("low", "high"), np.clip(one[1:], *range_of(name)).tolist(), strict=True))
            for name, one in intervals.items()
            if np.isfinite(one).all()
        },
    }


def _plain(figures: Figures) -> dict[str, float]:
    return {name: float(value) for name, value in figures.items()}
