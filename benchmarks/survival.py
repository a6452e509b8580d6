"""Survival on four public cohorts: five sites in process, beside Cox regression at one site and on all records pooled.

Each fifth of a table is in turn the test fold. The study is drafted from the other rows, and nothing is tuned. The
ratio is the lowest of our C-index over that of pooled Cox regression.
"""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cohort_tables import TABLES, CohortTable
from benchmarks.markdown import print_table
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.metrics.histograms import Floats
from wardfed.metrics.survival import exact_figures_of_times
from wardfed.metrics.survival_curves import risks_of
from wardfed.models.inputs import Examples
from wardfed_coordinator.simulation import reference_models

SITES = FOLDS = 5
RUNS = 2
_COLUMNS = {
    "one_site": ("one site, Cox", ".3f"),
    "wardfed": ("wardfed", ".3f"),
    "pooled": ("pooled Cox", ".3f"),
    "kaplan_meier": ("Kaplan-Meier", ".1%"),
    "mean_risk": ("our mean risk", ".1%"),
    "worst_gap": ("furthest run", ".1%"),
}


def run(options: Namespace) -> dict[str, Any]:
    results: dict[str, dict[str, float]] = {}

    def rows() -> Iterator[list[str]]:
        for name in ["rotterdam"] if options.quick else TABLES:
            results[name] = measure(TABLES[name], options.data, options.set, 1 if options.quick else RUNS)
            yield [name, *(format(results[name][key], form) for key, (_, form) in _COLUMNS.items())]

    print_table(["cohort", *(title for title, _ in _COLUMNS.values())], rows())
    return {"cohorts": results, "ratio": round(min(one["wardfed"] / one["pooled"] for one in results.values()), 3)}


def measure(table: CohortTable, data: Path, overrides: Sequence[str], runs: int) -> dict[str, float]:
    """A C-index is the mean over folds and runs. The mean risk is over all test folds, as Kaplan-Meier is.

    `worst_gap` is the furthest that one run's mean risk over the whole table lay from Kaplan-Meier.
    """
    rows = table.rows(data)
    ranked: dict[str, list[float]] = {"one_site": [], "wardfed": [], "pooled": []}
    risks, gaps = [], []
    for fold in range(FOLDS):
        is_test = np.arange(len(rows)) % FOLDS == fold
        study = table.study(rows.filter(~is_test), survival=True, sites=SITES, overrides=overrides)
        training, unseen = (table.examples(rows.filter(part), study) for part in (~is_test, is_test))
        site_of = np.random.default_rng(fold).permutation(len(training)) % SITES
        sites, plan = [training.take(site_of == site) for site in range(SITES)], Plan.of(study)
        for name, own in [("pooled", training), *(("one_site", site) for site in sites)]:
            outputs = reference_models.outputs_of(reference_models.linear, study, own, unseen)
            assert outputs is not None
            ranked[name].append(_figures(outputs, unseen)["concordance"])
        everyone = table.examples(rows, study)
        for model in (train_in_process(plan, sites) for _ in range(runs)):
            outputs = model.outputs(unseen).astype(np.float64)
            ranked["wardfed"].append(_figures(outputs, unseen)["concordance"])
            risks.append(risks_of(outputs[:, 0]))
            whole = _figures(model.outputs(everyone).astype(np.float64), everyone)
            gaps.append(abs(whole["excess_risk"]))
    figures = {name: float(np.mean(found)) for name, found in ranked.items()}
    figures |= {"kaplan_meier": whole["observed_risk"], "mean_risk": np.concatenate(risks).mean()}
    return {name: round(float(figure), 4) for name, figure in (figures | {"worst_gap": max(gaps)}).items()}


def _figures(outputs: Floats, examples: Examples) -> dict[str, float]:
    return {name: float(one) for name, one in exact_figures_of_times(outputs[:, 0], examples.labels).items()}
