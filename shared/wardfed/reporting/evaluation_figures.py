"""An evaluation's figures for everyone together, each with what it means and what to hold it against."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from wardfed.reporting.exhibits import Estimate, Table, Term
from wardfed.reporting.notation import NAMES, Notation

Evaluation = Mapping[str, Any]

_MEANINGS = {
    "auroc": "How often a case is ranked above a non-case",
    "concordance": "Concordance: how often the one who had the event first is given the higher risk",
    "auprc": "Precision, averaged over all levels of recall",
    "accuracy": "The share of answers that are right",
    "majority_accuracy": "The majority-class score, which takes no model",
    "accuracy_gain": "In percentage points. Above 0, it beats always giving the commonest class",
    "calibration_slope": "Below 1, risks are too extreme. Above 1, they are too close together",
    "calibration_intercept": "On the log odds, with the slope held at 1. Below 0, risks run high",
    "brier_score": "The mean squared gap between risk and outcome. Lower is better",
    "baseline_brier_score": "The score to beat, which takes no model",
    "sensitivity": "Of the cases, the share that are flagged",
    "specificity": "Of the non-cases, the share that are not flagged",
    "positive_predictive_value": "Of those flagged, the share that are cases",
    "negative_predictive_value": "Of those not flagged, the share that are non-cases",
    "net_benefit": "Cases found, less false alarms times the threshold's odds, as a share of everyone",
    "net_benefit_of_all": "That of treating none is 0",
    "net_benefit_gain": "Over the better of treating all and treating none",
    "mean_absolute_error_in_unit": "How far off a prediction is on average",
    "baseline_absolute_error_in_unit": "The score to beat, which takes no model",
    "error_gain": "The median's mean absolute error less the model's. Above 0, the model is better",
    "recall": "Of the cases, the share that are flagged",
    "precision": "Of those flagged, the share that are cases",
    "f1": "The harmonic mean of precision and recall",
    "prevalence": "The prevalence",
    "mean_risk": "It should be near the share who have the outcome",
    "observed_risk": "The share with the event by the horizon, allowing for those who were censored",
    "excess_risk": "In percentage points. Above 0, predictions run high",
    "calibration_error": "The mean gap between predicted risk and observed rate",
    "mean_absolute_error": "How far off a prediction is on average",
    "baseline_absolute_error": "The score to beat, which takes no model",
    "root_mean_squared_error": "It weighs large errors more",
    "bias": "Above 0, predictions run high",
}
# The figures that each is read against, with their short names.
_BESIDE = {
    "auprc": {"prevalence": "Chance"},
    "accuracy": {"majority_accuracy": "Majority class", "recall": ""},
    "mean_risk": {"observed_risk": "Kaplan-Meier"},
    "mean_absolute_error": {"baseline_absolute_error": "Always the median"},
    "mean_absolute_error_in_unit": {"baseline_absolute_error_in_unit": "Always the median"},
    "brier_score": {"baseline_brier_score": "Always the prevalence"},
}
_IDEALS = {"calibration_slope": "Ideal: 1", "calibration_intercept": "Ideal: 0"}
_MOST_KEY_FIGURES = 5


class Figure(NamedTuple):
    """One of the figures for everyone, as a tile or a row shows it."""

    name: Term
    value: Estimate
    against: str


def key_figures(evaluation: Evaluation, write: Notation) -> list[Figure]:
    """Returns the few figures that stand at the top of a report."""
    names = ["mean_absolute_error_in_unit", "mean_absolute_error", "error_gain", "bias", write.ranking, "auprc"]
    names += ["brier_score", "calibration_slope", "accuracy", "accuracy_gain", "f1"]
    names += ["mean_risk", "excess_risk"]
    known = [name for name in names if name in evaluation["figures"]]
    return [_figure(name, evaluation, write) for name in known[:_MOST_KEY_FIGURES]]


def all_figures(evaluation: Evaluation, write: Notation) -> Table:
    """Returns a table of every figure for everyone."""
    rows = [_figure(name, evaluation, write) for name in NAMES if name in evaluation["figures"]]
    return Table("figures", ["Figure", "Estimate, with 95% interval", "Against"], rows)


def at_thresholds(evaluation: Evaluation, write: Notation) -> Table:
    """Returns a table with a column for each threshold."""
    columns = [one["figures"] or {} for one in evaluation["thresholds"]]
    rows: list[list[str | Estimate]] = [
        [Term(write.title(name), _MEANINGS[name])]
        + [write.cell(name, own.get(name))._replace(is_share=False) for own in columns]
        for name in NAMES
        if any(name in own for own in columns)
    ]
    headings = [f"Risk of {write.threshold(one['threshold'])} or more" for one in evaluation["thresholds"]]
    return Table("thresholds", ["Figure", *headings], rows)


def heading(name: str, evaluation: Evaluation, write: Notation, of_one_class: bool = False) -> str:
    """Returns a figure's title, marked if the figure is in-sample."""
    return write.title(name, of_one_class) + " (in-sample)" * (name in evaluation["in_sample"])


def _figure(name: str, evaluation: Evaluation, write: Notation) -> Figure:
    term, interval = Term(heading(name, evaluation, write), _meaning(name, write)), evaluation["figures"][name]
    against = _against(name, evaluation, write) if interval else ""
    return Figure(term, write.cell(name, interval)._replace(is_share=False), against)


def _meaning(name: str, write: Notation) -> str:
    if name == "auroc" and write.middle:
        return f"How often a value above {write.middle} is ranked over one below"
    if name == "bias" and write.task.errors_are_factors:
        return "Above ×1, predictions run high"
    if name == "error_gain" and write.task.errors_are_factors:
        return "The median's error over the model's. Above ×1, the model is better"
    return _MEANINGS.get(name, "")


def _against(name: str, evaluation: Evaluation, write: Notation) -> str:
    figures = evaluation["figures"]
    if name == write.ranking:
        return f"Chance: {write.number(name, 0.5)}"
    if name == "calibration_error":
        return f"Noise alone: {write.number(name, evaluation['calibration_error_from_noise'])}"
    if name == "auprc" and "classes" in evaluation:
        shares = [one["figures"]["prevalence"] for one in evaluation["classes"] if one["figures"]]
        if shares and all(shares):
            return f"Chance: {write.number(name, sum(one['estimate'] for one in shares) / len(shares))}"
    return _IDEALS.get(name) or ". ".join(
        f"{words or write.title(other)}: {write.estimate(name, figures[other])}"
        for other, words in _BESIDE.get(name, {}).items()
        if other in figures
    )
