"""The four chronic-disease templates on five sites, in process. Every fifth row is the test set.

The ratio is the lowest of the private models' AUROC over that of pooled boosted trees without privacy. Asthma, in
which there is nothing to find, is left out of it.
"""

import shutil
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from wardfed.data.formats import read_events
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.results.model import TrainedModel
from wardfed.study.schema import Study
from wardfed_coordinator.simulation import reference_models
from wardfed_coordinator.simulation.members import load_study_for
from wardfed_coordinator.simulation.split_rule import SplitRule
from wardfed_coordinator.simulation.splits import split_events

SITES = RUNS = 5
TABLES = {
    "stroke": "healthcare-dataset-stroke-data.csv",
    "diabetes": "diabetes_prediction_dataset.tar.xz",
    "heart-disease": "heart_2020_cleaned.tar.xz",
    "asthma": "asthma_disease_data.csv",
}


def run(options: Namespace) -> dict[str, Any]:
    results = {}
    for name in ["stroke"] if options.quick else TABLES:
        results[name] = measure(name, options.data, options.set, 1 if options.quick else RUNS)
        print(name, results[name], flush=True)
    ratios = (one["auroc"] / one["pooled_trees"] for name, one in results.items() if name != "asthma")
    return {"templates": results, "ratio": round(min(ratios), 3)}


def measure(name: str, data: Path, overrides: list[str], runs: int) -> dict[str, float]:
    """Means over the runs."""
    study = load_study_for(name, overrides, SITES)
    shares, unseen = _split(study, data / "tabular" / TABLES[name])
    plan = Plan.of(study)
    found = [_figures(train_in_process(plan, shares), unseen) for _ in range(runs)]
    pooled = reference_models.outputs_of(reference_models.trees, study, Examples.joined(shares), unseen)
    figures = {key: np.mean([one[key] for one in found]) for key in found[0]} | {
        "lowest_auroc": min(one["auroc"] for one in found),
        "highest_auroc": max(one["auroc"] for one in found),
        "always_no": 1 - unseen.labels.mean(),
        "pooled_trees": roc_auc_score(unseen.labels, pooled),
    }
    return {key: round(float(figure), 4) for key, figure in figures.items()}


def _split(study: Study, table: Path) -> tuple[list[Examples], Examples]:
    with tempfile.TemporaryDirectory() as scratch:
        if table.suffix == ".xz":
            shutil.unpack_archive(table, scratch, filter="data")
            (table,) = Path(scratch).rglob("*.csv")
        header, *rows = table.read_text().splitlines()
        parts, events = ([row for at, row in enumerate(rows, start=1) if at % 5], rows[4::5]), []
        for part in parts:
            (path := Path(scratch, "part.csv")).write_text("\n".join([header, *part]))
            events.append(read_events(path, "table").frame())
    shares = split_events(events[0], study, SplitRule("iid"))
    return [build_examples(share, study) for share in shares], build_examples(events[1], study)


@torch.inference_mode()
def _figures(model: TrainedModel, unseen: Examples) -> dict[str, float]:
    def flagging(is_flagged: NDArray[np.bool_], suffix: str = "") -> dict[str, float]:
        accuracy, recall = (is_flagged == unseen.labels).mean(), is_flagged[unseen.labels == 1].mean()
        return {f"accuracy{suffix}": accuracy, f"recall{suffix}": recall}

    network, risks, summaries = model.network(), model.predict(unseen), torch.from_numpy(unseen.summaries)
    members = {"network_auroc": network(summaries, torch.from_numpy(unseen.tokens), with_trees=False)}
    members |= {"trees_auroc": network.forest(network.inputs(summaries))} if network.forest else {}
    return {
        "auroc": roc_auc_score(unseen.labels, risks),
        **{name: roc_auc_score(unseen.labels, scores) for name, scores in members.items()},
        **flagging(risks >= 0.5),
        **flagging(risks >= (model.threshold or 0.5), "_at_threshold"),
        "mean_risk": float(risks.mean()),
        "better_than_chance": float(bool((model.evaluation() or {}).get("better_than_chance"))),
    }
