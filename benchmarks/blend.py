"""`site finetune` beside its two parts, with `icu-mortality` on PhysioNet 2012, in five folds by RecordID % 5.

Each fold's shared model is trained once, and some of its sites blend it with their own regression. The ratio is the
blend's mean AUROC over that of its better part, at the number of sites where that is least.
"""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy import FOLDS, LAST_ID_OF_SET_A, dealt
from wardfed.data.formats import read_events
from wardfed.evaluation.holdout import split
from wardfed.evaluation.secret import new_holdout_secret
from wardfed.learning.fine_tuning import blended, fine_tune
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed_coordinator.simulation.members import load_study_for

_SITES = (3, 5, 20)
_MODELS = ("shared", "own", "blend")
_EPOCHS = 20  # The command's default.


def run(options: Namespace) -> dict[str, Any]:
    events = read_events(options.data / "physionet-2012", "physionet-2012").frame()
    studies = {sites: load_study_for("icu-mortality", options.set, sites) for sites in _SITES}
    stays, results = build_examples(events, studies[5]), {}
    folds, most_sites = (1, 3) if options.quick else (FOLDS, 10)
    for sites, study in studies.items():
        plan = Plan.of(study)
        found = [one for fold in range(folds) for one in _blends(plan, stays, fold, most_sites)]
        result = {name: round(float(np.mean([one[name] for one in found])), 4) for name in found[0]}
        better = max(_MODELS[:2], key=result.__getitem__)
        result["worst_change"] = round(min(one["blend"] - one[better] for one in found), 4)
        print(f"{sites} sites: " + ", ".join(f"{name} {value:.4f}" for name, value in result.items()), flush=True)
        results[str(sites)] = result
    return {"sites": results, "ratio": min(one["blend"] / max(one["shared"], one["own"]) for one in results.values())}


def _blends(plan: Plan, stays: Examples, fold: int, most_sites: int) -> Iterator[dict[str, float]]:
    """Yields each site's AUROCs on the fold, which neither the shared model nor the site has seen."""
    is_test, secret = stays.ids.astype(np.int64) % FOLDS == fold, new_holdout_secret()
    shares, test = dealt(stays.take(~is_test), len(plan.study.members)), stays.take(is_test)
    groups = {"": np.ones(len(test), bool), "_set_b": test.ids.astype(np.int64) > LAST_ID_OF_SET_A}
    shared = train_in_process(plan, shares, secret)
    of_shared = shared.predict(test)
    for share in shares[:most_sites]:
        tuned = fine_tune(shared, split(share, plan.study, secret)[0], torch.device("cpu"), _EPOCHS)
        risks = of_shared, blended(shared, 0, tuned.own).predict(test), tuned.model.predict(test)
        yield {"own_share": tuned.own_share} | {
            name + group: float(roc_auc_score(test.labels[rows], risk[rows]))
            for group, rows in groups.items()
            for name, risk in zip(_MODELS, risks, strict=True)
        }
