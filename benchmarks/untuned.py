"""Studies that nobody tuned: four public cohorts on five sites, in process, beside each site alone and pooled records.

Each fifth of a table is in turn the test fold. The study is drafted from the first site's rows alone. The ratio is our
mean AUROC over that of pooled logistic regression, which has no privacy.
"""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from benchmarks.cohort_tables import TABLES, CohortTable
from benchmarks.markdown import print_table
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.models.inputs import Examples
from wardfed_coordinator.simulation import reference_models

SITES = FOLDS = 5
RUNS = 3
_LEAST_IN_A_COUNTRY = 500  # IST's smaller countries make up one more site together.
_MODELS = {"alone": "a site alone", "wardfed": "wardfed", "regression": "pooled regression", "trees": "pooled trees"}

# The test patients' scores, by model. Each site alone is a model, and so is each of our runs.
Scores = dict[str, list[NDArray[np.floating]]]


def run(options: Namespace) -> dict[str, Any]:
    folds, runs = (1, 1) if options.quick else (FOLDS, RUNS)
    results: dict[str, dict[str, Any]] = {}

    def rows() -> Iterator[list[str]]:
        for name, table in TABLES.items():
            results[name] = one = _dealt_at_random(table, table.rows(options.data), options.set, folds, runs)
            each = " ".join(f"{auroc:.3f}" for auroc in one["each_alone"])
            yield [name, *(f"{one[model]:.4f}" for model in _MODELS), each]
        results["mean"] = {
            model: round(float(np.mean([one[model] for one in results.values()])), 4) for model in _MODELS
        }
        yield ["mean", *(f"{results['mean'][model]:.4f}" for model in _MODELS), ""]

    print_table(["cohort", *_MODELS.values(), "each site alone"], rows())
    countries = _by_country(TABLES["ist"].rows(options.data), options.set, folds)
    print_table(
        ["IST, by country", "patients", *_MODELS.values()],
        (
            [name, f"{one['patients']:,}", *(f"{one[model]:.3f}" for model in _MODELS)]
            for name, one in countries.items()
        ),
    )
    ratio = results["mean"]["wardfed"] / results["mean"]["regression"]
    return {"cohorts": results, "ist_by_country": countries, "ratio": round(ratio, 4)}


def _dealt_at_random(
    table: CohortTable, rows: pl.DataFrame, overrides: Sequence[str], folds: int, runs: int
) -> dict[str, Any]:
    site_of, found = np.random.default_rng(0).permutation(len(rows)) % SITES, []
    for fold in range(folds):
        unseen, scores = _trained(table, rows, site_of, fold, overrides, runs)
        found.append({model: [roc_auc_score(unseen.labels, one) for one in scores[model]] for model in _MODELS})
    each = np.mean([one["alone"] for one in found], 0).round(4).tolist()
    return {model: round(float(np.mean([one[model] for one in found])), 4) for model in _MODELS} | {"each_alone": each}


def _by_country(rows: pl.DataFrame, overrides: Sequence[str], folds: int) -> dict[str, dict[str, float]]:
    """Each country is a site, and every model is scored on that country's own test patients."""
    is_large = pl.len().over("COUNTRY") >= _LEAST_IN_A_COUNTRY
    country = rows.select(pl.when(is_large).then("COUNTRY").otherwise(pl.lit("the others"))).to_series()
    names = country.value_counts(sort=True)["COUNTRY"].to_list()
    site_of = country.replace_strict(names, range(len(names))).to_numpy()
    found: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    for fold in range(folds):
        unseen, scores = _trained(TABLES["ist"], rows, site_of, fold, overrides, runs=1)
        of_unseen = site_of[_is_test(rows, fold)][unseen.ids.astype(np.intp) - 1]
        for site, name in enumerate(names):
            is_own, own = (
                of_unseen == site,
                {model: one[site if model == "alone" else 0] for model, one in scores.items()},
            )
            found[name].append({model: roc_auc_score(unseen.labels[is_own], one[is_own]) for model, one in own.items()})
    return {
        name: {"patients": int((country == name).sum())}
        | {model: round(float(np.mean([one[model] for one in found[name]])), 4) for model in _MODELS}
        for name in names
    }


def _is_test(rows: pl.DataFrame, fold: int) -> NDArray[np.bool_]:
    return np.asarray(np.arange(len(rows)) % FOLDS == fold)


def _trained(
    table: CohortTable, rows: pl.DataFrame, site_of: NDArray[np.integer], fold: int, overrides: Sequence[str], runs: int
) -> tuple[Examples, Scores]:
    """Only wardfed holds patients out of training, for its private evaluation."""
    is_test = _is_test(rows, fold)
    shares = [rows.filter(~is_test & (site_of == site)) for site in range(site_of.max() + 1)]
    study = table.study(shares[0], sites=len(shares), overrides=overrides)
    sites, unseen = [table.examples(share, study) for share in shares], table.examples(rows.filter(is_test), study)

    def fitted(reference: reference_models.ReferenceModel, own: Examples) -> NDArray[np.floating]:
        outputs = reference_models.outputs_of(reference, study, own, unseen)
        assert outputs is not None
        return outputs[:, 0]

    plan, pooled = Plan.of(study), Examples.joined(sites)
    return unseen, {
        "alone": [fitted(reference_models.linear, own) for own in sites],
        "wardfed": [train_in_process(plan, sites).predict(unseen) for _ in range(runs)],
        "regression": [fitted(reference_models.linear, pooled)],
        "trees": [fitted(reference_models.trees, pooled)],
    }
