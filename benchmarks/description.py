"""A description at ε = 0.5 and five sites, beside the exact figures, on four public cohorts.

Each run describes a fresh resample of a table: as a binary study by its outcome, or as a survival study by one
category. The ratio is the least of target over error, for the worst share and the worst point of the curve in 19 of 20
runs on IST.
"""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import CensoredData, ecdf, rankdata

from benchmarks.cohort_tables import TABLES
from benchmarks.markdown import print_table
from wardfed.analyses.analysis import Findings, findings_in
from wardfed.learning.in_process import noised_total
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.metrics.histograms import Floats
from wardfed.models.inputs import Examples, FeatureLayout
from wardfed.reporting.exhibits import Interval
from wardfed.study.schema import Study

SITES, RUNS, FEWER_RUNS, QUICK_RUNS = 5, 100, 40, 20
SHARE_TARGET, CURVE_TARGET = 0.01, 0.015
_BY = {"ist": "sex", "support2": "sex", "flchain": "sex", "rotterdam": "meno"}
_QUARTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}
_ERRORS = {"share": "worst share", "rank": "worst quartile, in ranks", "curve": "worst point of the curve"}
_COVERED = ("shares", "quartiles", "differences", "bands")

Notes = defaultdict[str, list[float]]


def run(options: Namespace) -> dict[str, Any]:
    results: dict[str, dict[str, Any]] = {}

    def rows() -> Iterator[list[str]]:
        for name in ["ist"] if options.quick else TABLES:
            runs = QUICK_RUNS if options.quick else RUNS if name == "ist" else FEWER_RUNS
            for by in (None, _BY[name]):
                found = results[case := f"{name} by {by or 'outcome'}"] = measure(
                    name, by, options.data, options.set, runs
                )
                errors = (" / ".join(f"{100 * one:.2f}" for one in found.get(key, [])) for key in _ERRORS)
                yield [case, *errors, *(f"{found[key]:.1%}" if key in found else "" for key in (*_COVERED, "withheld"))]

    print(
        "Errors are in points: in the median run / in 19 of 20 runs / in the worst run. Then the intervals' coverage."
    )
    print_table(["cohort", *_ERRORS.values(), *_COVERED, "withheld"], rows())
    by_outcome, by_category = results["ist by outcome"], results[f"ist by {_BY['ist']}"]
    worst_share = max(by_outcome["share"][1], by_category["share"][1])
    return {
        "cases": results,
        "ratio": round(min(SHARE_TARGET / worst_share, CURVE_TARGET / by_category["curve"][1]), 2),
    }


def measure(name: str, by: str | None, data: Path, overrides: Sequence[str], runs: int) -> dict[str, Any]:
    """Errors are of the overall figures. Coverage and `withheld` are of the groups' figures too."""
    table, random = TABLES[name], np.random.default_rng(0)
    keys = ["purpose=description", "privacy.epsilon=0.5", *[f"analysis.by={by}"] * bool(by), *overrides]
    study = table.study(rows := table.rows(data), survival=bool(by), sites=SITES, overrides=keys)
    plan, everyone = Plan.of(study), table.examples(rows, study)
    errors: Notes = defaultdict(list)
    covered: Notes = defaultdict(list)
    for _ in range(runs):
        drawn = everyone.take(random.integers(len(everyone), size=len(everyone)))
        drawn = replace(drawn, patients=np.arange(len(drawn)))
        found = _described(plan, drawn)
        own: Notes = defaultdict(list)
        _judge_table(found, study, drawn, by, own, covered)
        if by:
            _judge_curves(found, study, drawn, everyone, by, own, covered)
        for key, gaps in own.items():
            errors[key].append(max(gaps))
    figures = {key: np.quantile(worst, [0.5, 0.95, 1]).round(4).tolist() for key, worst in errors.items()}
    return figures | {key: round(float(np.mean(held)), 3) for key, held in covered.items()}


def _described(plan: Plan, examples: Examples) -> Findings:
    """The sum is linear, so one site may hold everyone. All five add their noise."""
    (only,), state = plan.sums, initial_state(plan.study)
    vector = only.contribute(state, LocalData(plan.study, examples, torch.device("cpu")))
    total = noised_total(only, [vector, *[np.zeros_like(vector)] * (SITES - 1)])
    return findings_in(plan.result_from(only.advance(state, total)), SITES)


def _members(study: Study, examples: Examples, by: str | None) -> list[np.ndarray]:
    """Returns who is in the whole cohort, and in each of its two groups."""
    second = examples.summaries[:, FeatureLayout(study).levels[by]][:, 1] > 0 if by else examples.labels > 0
    return [np.ones(len(examples), bool), ~second, second]


def _judge_table(found: Findings, study: Study, drawn: Examples, by: str | None, errors: Notes, covered: Notes) -> None:
    layout, members = FeatureLayout(study), _members(study, drawn, by)

    def judge(kind: str, given: Interval | None, exact: float) -> None:
        covered["withheld"].append(given is None)
        if given:
            slack = 1e-6 * (1 + abs(exact))  # Features are float32.
            covered[kind].append(given["low"] - slack <= exact <= given["high"] + slack)

    def judge_difference(row: Findings, scores: Floats, is_known: np.ndarray) -> None:
        first, second = (scores[is_known & group] for group in members[1:])
        if spread := np.sqrt((first.var() + second.var()) / 2):
            judge("differences", row["differences"][0], (second.mean() - first.mean()) / spread)

    def judge_shares(row: Findings, has: np.ndarray, is_known: np.ndarray) -> None:
        for given, group in zip([row["overall"], *row["groups"]], members, strict=False):
            judge("shares", given, has[is_known & group].mean())
        if row["overall"]:
            errors["share"].append(abs(row["overall"]["estimate"] - has[is_known].mean()))
        judge_difference(row, has.astype(float), is_known)

    for variable in found["variables"]:
        if (name := variable["name"]) in study.variables.categories:
            levels = drawn.summaries[:, layout.levels[name]] > 0
            is_known = np.asarray(levels.any(1))
            for row, has in zip(variable["levels"], levels.T, strict=True):
                judge_shares(row, has, is_known)
        elif number := study.variables.static.get(name):
            at, (middle, width) = list(study.variables.static).index(name), number.reference
            feature, flag = (
                drawn.summaries[:, layout.static[one]][:, at].astype(float) for one in ("first", "measured")
            )
            values, is_known = middle + width * feature / number.weight, flag > 0
            values = np.exp(values) if number.log else values
            for key, share in _QUARTILES.items():
                row = variable[key]
                for given, group in zip([row["overall"], *row["groups"]], members, strict=False):
                    judge(
                        "quartiles", given, float(np.quantile(values[is_known & group], share, method="inverted_cdf"))
                    )
                if row["overall"]:
                    errors["rank"].append(_rank_error(values[is_known], row["overall"]["estimate"], share))
            ranks = rankdata(np.where(is_known, values, np.inf))
            judge_difference(variable["median"], ranks, is_known)
        else:
            continue
        judge_shares(variable["missing"], ~is_known, members[0])


def _rank_error(values: Floats, estimate: float, share: float) -> float:
    """Returns how far the share is from those that lie below the nearest value, with its ties or without."""
    nearest = values[np.abs(values - estimate).argmin()]
    return float(max((values < nearest).mean() - share, share - (values <= nearest).mean(), 0))


def _judge_curves(
    found: Findings, study: Study, drawn: Examples, everyone: Examples, by: str, errors: Notes, covered: Notes
) -> None:
    """The error is from the resample's own curve, on every day. A band should hold the curve of the whole table."""
    assert study.task.follow_up is not None
    horizon, survival = study.task.follow_up.horizon, found["survival"]

    def exact(labels: np.ndarray, times: Floats) -> Floats:
        days = np.round(np.abs(labels) * horizon, 2)
        return np.asarray(ecdf(CensoredData.right_censored(days, labels < 0)).sf.evaluate(times))

    for curve, group in zip([survival["overall"], *survival["groups"]], _members(study, everyone, by), strict=False):
        times, estimates, low, high = np.array([list(point.values()) for point in curve["points"]]).T
        truth, is_day = exact(everyone.labels[group], times), times == np.round(times)
        covered["bands"] += ((low <= truth) & (truth <= high))[is_day].tolist()
        if group.all():
            days = np.arange(times[-1] + 1e-9)
            stepped = estimates[np.searchsorted(times, days, side="right") - 1]
            errors["curve"].append(np.abs(stepped - exact(drawn.labels, days)).max())
