"""Coefficients on three public cohorts, with the noise of five sites, beside statsmodels' exact fit.

Each resample draws as many patients as the table has, with replacement, and is fitted with fresh noise. An interval
covers if it holds statsmodels' coefficient for the whole table. The ratio is the least coverage over 93%.
"""

import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import statsmodels.api as sm
import torch

from benchmarks.cohort_tables import TABLES, CohortTable
from benchmarks.markdown import print_table
from wardfed.analyses.analysis import findings_in
from wardfed.learning.in_process import noised_total
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.metrics.histograms import Floats
from wardfed.models.inputs import Examples
from wardfed.naming import plain_name
from wardfed.study.schema import Study
from wardfed_coordinator.simulation.members import load_study_for

SITES, RESAMPLES, QUICK_RESAMPLES = 5, 200, 30
LEAST_COVERAGE = 0.93
_FEW = {
    "ist": ["AGE", "SEX", "RSBP", "RCONSC", "RATRIAL", "RVISINF", "RDELAY", "RSLEEP"],
    "support2": ["age", "sex", "num.co", "scoma", "meanbp", "hrt", "crea", "ca"],
}
_NUMERIC_OUTCOMES = {"ist": "RSBP", "support2": "slos", "flchain": "kappa"}
_SPELLINGS = {"Y": "yes", "N": "no", "M": "1", "male": "1", "F": "0", "female": "0"}
_COLUMNS = {"terms": "d", "patients": ",d", "given": ".1%", "coverage": ".1%", "least": ".0%", "width": ".2f"}


class Case(NamedTuple):
    """One regression on one table."""

    cohort: str
    regression: str
    has_all_predictors: bool

    @property
    def name(self) -> str:
        return f"{self.cohort}, {self.regression}, {'all' if self.has_all_predictors else 'few'}"

    @property
    def table(self) -> CohortTable:
        table = TABLES[self.cohort]
        outcome = _NUMERIC_OUTCOMES[self.cohort] if self.regression == "linear" else table.outcome
        predictors = table.predictors if self.has_all_predictors else _FEW[self.cohort]
        return table._replace(outcome=outcome, predictors=[name for name in predictors if name != outcome])


CASES = [
    Case(cohort, regression, has_all)
    for regression in ("logistic", "hazards", "linear")
    for cohort in ("ist", "support2", "flchain")
    for has_all in (False, True)
    if (cohort not in _FEW if regression == "linear" else True) or not has_all
    if cohort in _FEW or has_all
]


def run(options: Namespace) -> dict[str, Any]:
    results: dict[str, dict[str, Any]] = {}

    def rows() -> Iterator[list[str]]:
        for case in CASES[:1] if options.quick else CASES:
            found = measure(case, options.data, options.set, QUICK_RESAMPLES if options.quick else RESAMPLES)
            results[case.name] = found
            yield [case.name, *("-" if found[key] is None else format(found[key], _COLUMNS[key]) for key in _COLUMNS)]

    print_table(["case", *_COLUMNS], rows())
    least = min(one["coverage"] for one in results.values() if one["coverage"] is not None)
    return {"cases": results, "aspirin": aspirin(options.data), "ratio": round(least / LEAST_COVERAGE, 3)}


def measure(case: Case, data: Path, overrides: Sequence[str], resamples: int) -> dict[str, Any]:
    """`given` is the share of intervals that were not withheld, and `least` the coverage of the worst term.

    `width` is the median over terms and resamples of an interval's width, over that of statsmodels for the whole table.
    """
    table, is_survival = case.table, case.regression == "hazards"
    rows = table.rows(data)
    study = study_about(table, rows, is_survival, overrides)
    examples, plan = table.examples(rows, study), Plan.of(study)
    names, exact, errors, patients = exact_fit(case, rows[examples.ids.astype(np.intp) - 1], study)
    random, ends = np.random.default_rng(0), []
    for _ in range(resamples):
        found = coefficients(plan, examples, random.integers(len(examples), size=len(examples)))
        ends.append([(found[name]["low"], found[name]["high"]) for name in names])
    low, high = np.array(ends, dtype=np.float64).transpose(2, 0, 1)
    is_given, covers = ~np.isnan(low), (low <= exact) & (exact <= high)
    result = {"terms": len(names), "patients": patients, "given": round(float(is_given.mean()), 4)}
    often = zip(names, covers.sum(0), is_given.sum(0), strict=True)
    by_term = {name: round(float(covered / given), 3) for name, covered, given in often if given >= resamples / 2}
    if not by_term:
        return result | dict.fromkeys(["coverage", "least", "width"])
    return result | {
        "coverage": round(float(covers.sum() / is_given.sum()), 4),
        "least": min(by_term.values()),
        "least_covered": min(by_term, key=by_term.__getitem__),
        "width": round(float(np.nanmedian((high - low) / (2 * 1.96 * errors))), 3),
    }


def aspirin(data: Path) -> dict[str, Any]:
    """Returns aspirin's odds ratio for death within 14 days in IST, and the trial's own."""
    table = TABLES["ist"]._replace(outcome="ID14", predictors=["RXASP"])
    rows = table.rows(data)
    examples = table.examples(rows, study := study_about(table, rows, False, ()))
    found = coefficients(Plan.of(study), examples, np.arange(len(examples)))["rxasp=yes"]
    ends = {key: round(float(np.exp(found[key])), 3) for key in ("estimate", "low", "high")}
    return ends | {"trial": round(872 / (9720 - 872) / (909 / (9715 - 909)), 3)}


def study_about(table: CohortTable, rows: pl.DataFrame, is_survival: bool, overrides: Sequence[str]) -> Study:
    with tempfile.TemporaryDirectory() as folder:
        table.draft(rows, survival=is_survival).save(path := Path(folder) / "study.toml")
        return load_study_for("associations", [f"about={path}", *overrides], SITES)


def coefficients(plan: Plan, examples: Examples, drawn: Any) -> dict[str, dict[str, Any]]:
    """Fits the drawn examples, each as a patient of its own, and returns the coefficients by term."""
    local = LocalData(plan.study, replace(examples.take(drawn), patients=np.arange(len(drawn))), torch.device("cpu"))
    state = initial_state(plan.study)
    for private_sum in plan.sums:  # A total does not depend on which site has whom, and one large site is quicker.
        vectors = [private_sum.contribute(state, local), *[np.zeros(private_sum.length)] * (SITES - 1)]
        state = private_sum.advance(state, noised_total(private_sum, vectors))
    return {one["term"]: one for one in findings_in(plan.result_from(state), SITES)["coefficients"]}


def exact_fit(case: Case, rows: pl.DataFrame, study: Study) -> tuple[list[str], Floats, Floats, int]:
    """Returns the terms, coefficients, standard errors and number of complete cases, from the table's own cells."""
    table, variables = case.table, study.variables
    by_name = {plain_name(column): column for column in table.predictors}
    terms: dict[str, pl.Expr] = {}
    for name, number in variables.static.items():
        value = _number(by_name[plain_name(name)])
        terms[name] = pl.when(value.is_between(*number.plausible)).then(value)
    for name, category in variables.categories.items():
        cell, levels = pl.col(by_name[plain_name(name)]), list(map(str, category.levels))
        level = pl.when(cell.is_in(levels)).then(cell).otherwise(cell.replace(_SPELLINGS))
        terms |= {f"{name}={one}": (level == one).cast(pl.Float64) for one in levels[1:]}
    outcome = _number(table.event if case.regression == "hazards" else table.outcome)
    cells = rows.select(**terms, outcome=outcome, time=_number(table.time)).drop_nulls([*terms, "outcome"])
    inputs, outcomes, times = cells[list(terms)].to_numpy(), cells["outcome"].to_numpy(), cells["time"].to_numpy()
    if case.regression == "hazards":
        events = outcomes * (times <= table.horizon)
        times, inputs = np.minimum(times, table.horizon), inputs - inputs.mean(0)
        # From zero, statsmodels' Newton steps overflow on flchain.
        start = sm.GLM(events, sm.add_constant(inputs), sm.families.Poisson(), exposure=times + 30).fit().params[1:]
        fit = sm.PHReg(times, inputs, events).fit(start_params=start)
    else:
        model = sm.Logit if case.regression == "logistic" else sm.OLS
        fit = model(outcomes, sm.add_constant(inputs, prepend=False)).fit(disp=False)
    return list(terms), fit.params[: len(terms)], fit.bse[: len(terms)], len(cells)


def _number(column: str) -> pl.Expr:
    return pl.col(column).str.strip_chars().replace({"Y": "1", "N": "0"}).cast(pl.Float64, strict=False)
