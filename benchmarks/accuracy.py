"""`icu-mortality` on PhysioNet 2012, in process, in five folds by RecordID % 5.

The ratio is the private model's AUROC over that of one of the sites alone, which uses no privacy. The other yardsticks
are a private logistic regression, and XGBoost on the pooled records without privacy.
"""

from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score
from xgboost import XGBClassifier

from wardfed.data.formats import read_events
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed_coordinator.simulation.comparison import auroc_alone
from wardfed_coordinator.simulation.members import load_study_for

FOLDS = 5
# Set A has the lower ids. The template's settings were chosen by scores on set A alone.
LAST_ID_OF_SET_A = 142_673


def run(options: Namespace) -> dict[str, Any]:
    events = read_events(options.data / "physionet-2012", "physionet-2012").frame()
    studies = {sites: load_study_for("icu-mortality", options.set, sites) for sites in (5, 20)}
    stays, repeats = build_examples(events, studies[5]), 1 if options.quick else 5
    results = {}
    for sites, study in studies.items():
        result = results[str(sites)] = _cross_validate(Plan.of(study), stays, repeats)
        print(f"{sites} sites: " + ", ".join(f"{name} {value:.4f}" for name, value in result.items()), flush=True)
    ratio = min(result["auroc"] / result["auroc_alone"] for result in results.values())
    found = {"sites": results, "death_rate": float(stays.labels.mean()), "ratio": ratio}
    if options.quick or options.set:
        return found
    linear = Plan.of(load_study_for("icu-mortality", ["model.kind=linear"], 5))
    pooled = _pooled_xgboost(stays)
    gap = round(pooled["auroc"] - results["5"]["auroc"], 4)
    return {"private_logistic": _cross_validate(linear, stays, repeats), "pooled_xgboost": pooled, "gap": gap} | found


def _pooled_xgboost(stays: Examples) -> dict[str, float]:
    """On the same summaries and folds, with nobody held out. Its settings too were chosen on set A."""
    ids, found = stays.ids.astype(np.int64), []
    trees = XGBClassifier(n_estimators=500, max_depth=4, learning_rate=0.025, subsample=0.7, colsample_bytree=0.15)
    trees.set_params(min_child_weight=5, reg_lambda=10, max_bin=64)
    for unseen in (ids % FOLDS == fold for fold in range(FOLDS)):
        scores = trees.fit(stays.summaries[~unseen], stays.labels[~unseen]).predict_proba(stays.summaries)[:, 1]
        groups = unseen, unseen & (ids > LAST_ID_OF_SET_A)
        found.append([roc_auc_score(stays.labels[rows], scores[rows]) for rows in groups])
    return dict(zip(("auroc", "auroc_set_b"), np.mean(found, 0).round(4).tolist(), strict=True))


def dealt(stays: Examples, sites: int) -> list[Examples]:
    return [stays.take(np.arange(site, len(stays), sites)) for site in range(sites)]


def _cross_validate(plan: Plan, stays: Examples, repeats: int) -> dict[str, float]:
    """Means over folds and over repeats, each with fresh noise."""
    assert plan.privacy is not None
    ids, sites = stays.ids.astype(np.int64), len(plan.study.members)
    auroc, on_set_b, risk = (np.full((repeats, FOLDS), np.nan) for _ in range(3))
    alone = []
    for fold in range(FOLDS):
        held_out = ids % FOLDS == fold
        training, test, in_b = stays.take(~held_out), stays.take(held_out), ids[held_out] > LAST_ID_OF_SET_A
        shares = dealt(training, sites)
        alone.append(auroc_alone(plan.study, shares[fold], test) or 0.5)
        for repeat in range(repeats):
            scores = train_in_process(plan, shares).predict(test)
            auroc[repeat, fold], risk[repeat, fold] = roc_auc_score(test.labels, scores), scores.mean()
            if in_b.any():
                on_set_b[repeat, fold] = roc_auc_score(test.labels[in_b], scores[in_b])
    result = {
        "epsilon": plan.privacy.epsilon,
        "auroc": auroc.mean(),
        "auroc_worst_repeat": auroc.mean(axis=1).min(),
        "auroc_set_b": on_set_b.mean(),
        "auroc_alone": np.mean(alone),
        "mean_risk": risk.mean(),
    }
    return {name: round(float(value), 4) for name, value in result.items() if not np.isnan(value)}
