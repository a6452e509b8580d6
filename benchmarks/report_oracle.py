"""Reads the figures off a report.html, and finds those that cannot all be true. It shares no code with the report."""

import html
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

Figures = Mapping[str, float]

_ROUNDING = 0.0006  # Of a figure as it is written.
_SLACK = 0.004  # For what is worked out from several.
_NAMES = {
    "accuracy of always giving the commonest outcome": "majority_accuracy",
    "share with the outcome": "prevalence",
    "mean predicted risk": "mean_risk",
    "mean absolute error of always giving the median": "baseline_absolute_error",
    "majority class": "majority_accuracy",
    "always the median": "baseline_absolute_error",
    "brier score of always giving the prevalence": "baseline_brier_score",
    "net benefit of treating all": "net_benefit_of_all",
    "gain in net benefit": "net_benefit_gain",
    "gain in accuracy": "accuracy_gain",
    "gain over the median": "error_gain",
    "mean absolute error in the unit of outcome": "mean_absolute_error_in_unit",
    "mean absolute error in the unit of outcome of always giving the median": "baseline_absolute_error_in_unit",
    "c-index": "concordance",
    "kaplan-meier risk": "observed_risk",
    "predicted less observed risk": "excess_risk",
    "mean error": "bias",
    "patients": "examples",
}


class Shown(NamedTuple):
    estimate: float
    low: float
    high: float


class Page(NamedTuple):
    headline: str
    overall: dict[str, Shown]
    classes: list[dict[str, Shown]]
    subgroups: dict[str, dict[str, Shown]]
    thresholds: Mapping[float, dict[str, Shown]] = {}

    @classmethod
    def read(cls, page: str) -> "Page":
        overall = {_name(heading): one for heading, cells in _rows(page, "figures") if (one := _shown(cells[0]))}
        if count := re.search(r"On about ([\d,]+) held-out \S+\s+\(([\d,]+) to ([\d,]+)\)", page):
            overall["examples"] = Shown(*map(_number, count.groups()))
        classes, subgroups = (
            {heading: _by_name(cells) for heading, cells in _rows(page, one)} for one in ("classes", "subgroups")
        )
        thresholds: dict[float, dict[str, Shown]] = {}
        for heading, cells in _rows(page, "thresholds"):
            for cell in cells:
                if one := _shown(cell):
                    risk = round(_number(re.findall(r"Risk of (\S+)", cell)[0]), 6)
                    thresholds.setdefault(risk, {})[_name(heading)] = one
        return cls(re.findall("<h2>(.*?)</h2>", page)[0], overall, list(classes.values()), subgroups, thresholds)


def contradictions(page: Page) -> list[str]:
    groups = [page.overall, *page.classes, *page.subgroups.values()]
    found = [
        f"{name} is outside its interval"
        for group in (*groups, *page.thresholds.values())
        for name, one in group.items()
        if not one.low <= one.estimate <= one.high
    ]
    overall, classes = _estimates(page.overall), list(map(_estimates, page.classes))
    for group in classes or map(_estimates, groups):
        found += _of_one_group(group)
    found += _of_classes(overall, classes) if classes else []
    for variable in {title.partition(":")[0] for title in page.subgroups}:
        levels = [_estimates(own) for title, own in page.subgroups.items() if title.partition(":")[0] == variable]
        found += _of_levels(overall, levels, is_binary="prevalence" in overall)
    for own in map(_estimates, page.thresholds.values()):
        as_usual = {"recall": own.get("sensitivity"), "precision": own.get("positive_predictive_value")}
        if {"specificity", "sensitivity"} <= own.keys() and "prevalence" in overall:
            share = overall["prevalence"]
            as_usual |= {"accuracy": share * own["sensitivity"] + (1 - share) * own["specificity"], "prevalence": share}
        if not _has_confusion_table({name: one for name, one in as_usual.items() if one is not None}, _SLACK):
            found.append("no confusion table gives the figures at a threshold")
    if page.headline.startswith("The model beats"):
        ranking = page.overall.get("auroc") or page.overall.get("concordance")
        gains = [
            one for own in (page.overall, *page.thresholds.values()) for name, one in own.items() if "gain" in name
        ]
        if not ranking or ranking.low < 0.5 or not any(one.low >= 0 for one in gains):
            found.append("the verdict is not borne out by the figures")
    return found


def _of_one_group(figures: Figures) -> Iterator[str]:
    def has(*names: str) -> bool:
        return figures.keys() >= set(names)

    if not _has_confusion_table(figures):
        yield "no confusion table gives these figures"
    if has("prevalence", "majority_accuracy"):
        commonest = max(figures["prevalence"], 1 - figures["prevalence"])
        if abs(commonest - figures["majority_accuracy"]) > _SLACK:
            yield "the majority's accuracy is not its share"
    if has("prevalence", "mean_risk", "calibration_error"):
        gap = abs(figures["mean_risk"] - figures["prevalence"])
        if gap > figures["calibration_error"] + _SLACK:
            yield "the mean risk is further off than the calibration error"
    if has("auroc", "accuracy", "recall", "prevalence") and figures["prevalence"] < 0.8:
        recall, prevalence = figures["recall"], figures["prevalence"]
        specificity = (figures["accuracy"] - recall * prevalence) / (1 - prevalence)
        if not recall * specificity - _SLACK <= figures["auroc"] <= 1 - (1 - recall) * (1 - specificity) + _SLACK:
            yield "no ROC curve with this area passes through the threshold"
    sizes = [abs(figures[name]) for name in ("bias", "mean_absolute_error", "root_mean_squared_error") if has(name)]
    if sizes != sorted(sizes):
        yield "the errors are out of order"


def _has_confusion_table(figures: Figures, slack: float = _ROUNDING) -> bool:
    """A linear programme over the shares of true and false positives and negatives."""
    tp, fp, fn, tn = np.eye(4)
    ratios = {
        "prevalence": (tp + fn, tp + fp + fn + tn),
        "accuracy": (tp + tn, tp + fp + fn + tn),
        "recall": (tp, tp + fn),
        "precision": (tp, tp + fp),
        "f1": (2 * tp, 2 * tp + fp + fn),
    }
    at_most_zero = [
        sign * (part - figures[name] * whole) - slack * whole
        for name, (part, whole) in ratios.items()
        if name in figures
        for sign in (1, -1)
    ]
    if not at_most_zero:
        return True
    return bool(linprog(np.zeros(4), at_most_zero, np.zeros(len(at_most_zero)), [np.ones(4)], [1]).success)


def _of_classes(overall: Figures, classes: Sequence[Figures]) -> Iterator[str]:
    shares = [one["prevalence"] for one in classes if "prevalence" in one]
    unknown = 1 - sum(shares)
    if unknown < -_SLACK or (len(shares) == len(classes) and unknown > _SLACK):
        yield "the classes' shares do not add up"
    if shares and overall.get("majority_accuracy", 1) < max(shares) - _SLACK:
        yield "a class is commoner than the majority"
    known = [one for one in classes if one.keys() >= {"prevalence", "recall"}]
    right, rest = sum(one["prevalence"] * one["recall"] for one in known), 1 - sum(one["prevalence"] for one in known)
    if not right - _SLACK <= overall.get("accuracy", right) <= right + rest + _SLACK:
        yield "the accuracy is not that of the classes"
    for name in overall.keys() & {"auroc", "auprc", "recall", "precision", "f1"}:
        own = [one.get(name, np.nan) for one in classes if one]
        if own and abs(np.mean(own) - overall[name]) > _SLACK:
            yield f"macro {name} is not the mean of the classes'"


def _of_levels(overall: Figures, levels: Sequence[Figures], is_binary: bool) -> Iterator[str]:
    """Whatever is counted, the subgroups of one variable cannot have more of it than everyone has."""
    counted: dict[str, Callable[[Figures], float]] = {
        "patients": lambda own: 1,
        "right answers": lambda own: own["accuracy"],
        "wrong answers": lambda own: 1 - own["accuracy"],
        "risk": lambda own: own["mean_risk"],
        "error": lambda own: own["mean_absolute_error"],
    }
    if is_binary:
        counted["cases"] = lambda own: own["prevalence"]
        counted["non-cases"] = lambda own: 1 - own["prevalence"]
        counted["flagged cases"] = lambda own: own["prevalence"] * own["recall"]
        counted["missed cases"] = lambda own: own["prevalence"] * (1 - own["recall"])
    for what, share in counted.items():
        whole, *parts = (_count(own, share) for own in (overall, *levels))
        if whole is not None:
            each = max(1, whole / overall["examples"])
            rounding = each * (0.5 * (len(levels) + 1) + 2 * _SLACK * overall["examples"] * (what != "patients"))
            if sum(filter(None, parts)) > whole + rounding:
                yield f"the subgroups have more {what} than everyone"


def _count(figures: Figures, share: Callable[[Figures], float]) -> float | None:
    try:
        return figures["examples"] * share(figures)
    except KeyError:
        return None


def _estimates(group: Mapping[str, Shown]) -> dict[str, float]:
    return {name: one.estimate for name, one in group.items()}


def _rows(page: str, section: str) -> Iterator[tuple[str, list[str]]]:
    for content in re.findall(f'<section id="{section}">(.*?)</section>', page, re.S):
        for heading, cells in re.findall('role="rowheader">(.*?)</th>(.*?)</tr>', content, re.S):
            yield html.unescape(heading), re.findall("<td.*?</td>", cells, re.S)


def _by_name(cells: Sequence[str]) -> dict[str, Shown]:
    return {_name(cell.partition('aria-hidden="true">')[2]): one for cell in cells if (one := _shown(cell))}


def _name(heading: str) -> str:
    words = heading.partition("<")[0].strip().lower().removeprefix("macro ").removesuffix(" (in-sample)")
    return _NAMES.get(words, words.replace(" ", "_"))


def _shown(cell: str) -> Shown | None:
    found = re.search(r"<b>(\S+)( points)?</b> <small>(\S+) to (\S+)</small>", cell)
    return Shown(*(_number(found[at]) / (100 if found[2] else 1) for at in (1, 3, 4))) if found else None


def _number(text: str) -> float:
    """A factor is read as its logarithm."""
    if text.startswith("×"):
        return math.log(_number(text[1:]))
    return float(text.replace(",", "").replace("−", "-").rstrip("%")) / (100 if text.endswith("%") else 1)
