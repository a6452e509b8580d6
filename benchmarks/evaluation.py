"""The private evaluation of `icu-mortality` on PhysioNet 2012, against exact figures, in process at five sites.

Each run leaves out one fold by RecordID % 5 as unseen. The ratio is the share of runs whose interval covers the
exact AUROC of the held-out patients, over the 95% that it claims.
"""

from argparse import Namespace
from typing import Any

import numpy as np

from benchmarks.accuracy import FOLDS, dealt
from wardfed.data.formats import read_events
from wardfed.errors import UserError
from wardfed.evaluation.holdout import split
from wardfed.evaluation.secret import new_holdout_secret
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.results.exact_metrics import exact_figures
from wardfed_coordinator.simulation.members import load_study_for

SITES = 5


def run(options: Namespace) -> dict[str, Any]:
    plan = Plan.of(load_study_for("icu-mortality", options.set, SITES))
    stays = build_examples(read_events(options.data / "physionet-2012", "physionet-2012").frame(), plan.study)
    folds, runs = stays.ids.astype(np.int64) % FOLDS, FOLDS * (1 if options.quick else 4)
    results, errors = [], []
    for _ in range(runs // FOLDS):
        risks = np.empty(len(stays))
        for fold in range(FOLDS):
            result, risks[folds == fold] = _one_run(plan, stays.take(folds != fold), stays.take(folds == fold))
            results.append(result)
        errors.append(_calibration_error(risks, stays.labels))
    means = {name: round(float(np.mean([one[name] for one in results])), 4) for name in results[0]}
    means["calibration_error_all_folds"] = round(float(np.mean(errors)), 4)
    print(f"{runs} runs: " + ", ".join(f"{name} {value}" for name, value in means.items()))
    return {"runs": runs, **means, "ratio": means["covers_held_out"] / 0.95}


def _one_run(plan: Plan, training: Examples, unseen: Examples) -> tuple[dict[str, float], np.ndarray]:
    secret = new_holdout_secret()
    model = train_in_process(plan, dealt(training, SITES), holdout_secret=secret)
    evaluation, risks = model.evaluation(), model.predict(unseen)
    assert evaluation is not None
    private = (evaluation["figures"] or {}).get("auroc")
    if not private:
        raise UserError("With these settings AUROC is withheld. Raise evaluation.holdout or privacy.epsilon.")
    held_out, other = (exact_figures(model, one)["figures"] for one in (split(training, plan.study, secret)[1], unseen))
    chance = np.random.default_rng().random(len(risks)) < risks
    return {
        "covers_held_out": private["low"] <= held_out["auroc"] <= private["high"],
        "covers_unseen": private["low"] <= other["auroc"] <= private["high"],
        "interval_width": private["high"] - private["low"],
        "auroc_unseen": other["auroc"],
        "recalibrated": evaluation["recalibration"] != {"slope": 1, "intercept": 0},
        "calibration_error_one_fold": _calibration_error(risks, unseen.labels),
        "calibration_error_one_fold_if_perfect": _calibration_error(risks, chance),
    }, risks


def _calibration_error(risks: np.ndarray, outcomes: np.ndarray) -> float:
    """In ten bands of equal width."""
    return float(abs(np.bincount((10 * risks).astype(np.intp).clip(0, 9), risks - outcomes)).sum() / len(risks))
