"""The other templates for hospital stays on five sites, in process, in five folds of patients.

The ratio is the lowest of the private models' scores over those of pooled boosted trees without privacy.
"""

from argparse import Namespace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score

from wardfed.data.formats import read_events
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.study.schema import Study
from wardfed_coordinator.simulation.members import load_study_for

SITES = FOLDS = 5
RECORDS = {
    "readmission": "tabular/diabetes-130-hospitals.tar.xz",
    "length-of-stay": "physionet-2012",
    "sepsis": "physionet-2019",
    "acute-kidney-injury": "physionet-2019",
}


def run(options: Namespace) -> dict[str, Any]:
    results = {}
    for name in ["readmission"] if options.quick else RECORDS:
        study = load_study_for(name, options.set, SITES)
        events = read_events(options.data / RECORDS[name], None).frame()
        folds = [_measure(study, events, fold) for fold in range(1 if options.quick else FOLDS)]
        results[name] = {key: round(float(np.mean([fold[key] for fold in folds])), 4) for key in folds[0]}
        results[name]["worst_fold"] = round(min(fold["score"] for fold in folds), 4)
        print(name, results[name], flush=True)
    return {
        "templates": results,
        "ratio": min(round(one["score"] / one["pooled_trees"], 3) for one in results.values()),
    }


def _measure(study: Study, events: pl.DataFrame, fold: int) -> dict[str, float]:
    """Patients are dealt to the folds, and then to the sites, in the order of their ids."""
    ids = events["subject_id"].unique().sort()
    place = events["subject_id"].replace_strict(ids, np.arange(len(ids)))
    is_unseen, site = place % FOLDS == fold, place // FOLDS % SITES
    unseen = build_examples(events.filter(is_unseen), study)
    shares = [build_examples(events.filter(~is_unseen, site == number), study) for number in range(SITES)]
    plan = Plan.of(study)
    assert plan.privacy is not None
    predictions = train_in_process(plan, shares).predict(unseen)
    return {
        "epsilon": plan.privacy.epsilon,
        "score": _score(study, unseen, predictions),
        "pooled_trees": _score(study, unseen, _pooled_trees(study, Examples.joined(shares), unseen)),
        "mean_prediction": float(predictions.mean()),
        "mean_label": float(unseen.labels.mean()),
    }


def _score(study: Study, unseen: Examples, predictions: NDArray[np.floating]) -> float:
    """AUROC, or for a duration the correlation of the logarithms."""
    if study.task.kind == "regression":
        return float(np.corrcoef(np.log(predictions), np.log(unseen.labels))[0, 1])
    return float(roc_auc_score(unseen.labels, predictions))


def _pooled_trees(study: Study, pooled: Examples, unseen: Examples) -> NDArray[np.floating]:
    settings = {
        "max_iter": 150,
        "learning_rate": 0.05,
        "max_depth": 4,
        "min_samples_leaf": 100,
        "early_stopping": False,
    }
    predictions: NDArray[np.floating]
    if study.task.kind == "regression":
        regressor = HistGradientBoostingRegressor(**settings).fit(pooled.summaries, np.log(pooled.labels))
        predictions = np.exp(regressor.predict(unseen.summaries))
    else:
        pooled = pooled.take(np.arange(0, len(pooled), 4 if study.task.is_hourly else 1))  # Hours are much alike.
        classifier = HistGradientBoostingClassifier(**settings).fit(pooled.summaries, pooled.labels)
        predictions = classifier.predict_proba(unseen.summaries)[:, 1]
    return predictions
