"""The shared model beside what could be had without it. These figures are exact, so no ε covers them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.evaluation.bootstrap import interval_of, resampled
from wardfed.evaluation.estimates import TOO_FEW, estimates
from wardfed.evaluation.holdout import split
from wardfed.evaluation.measurement import Measurement
from wardfed.metrics.histograms import Floats
from wardfed.modalities.clinical.encoder import encoder_for
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.results.exact_metrics import figures_for, figures_in
from wardfed.results.model import TrainedModel
from wardfed.study.schema import Study
from wardfed.tasks.task import Task
from wardfed_coordinator.simulation import reference_models


def on_held_out(model: TrainedModel, shares: Sequence[pl.DataFrame], holdout_secret: bytes) -> dict[str, Any]:
    """Returns the summary's `comparison`: the shared model beside each site alone, and all records pooled.

    `shares` has each site's events. Every model is trained on the run's training patients, and scored on all sites'
    held-out ones.
    """
    study, encoder = model.study, encoder_for(model.study)
    sites = [split(build_examples(share, study, encoder=encoder), study, holdout_secret) for share in shares]
    pooled, unseen = (Examples.joined(population) for population in zip(*sites, strict=True))

    models = [
        ("shared", "the shared model", pooled, None),
        *(
            ("alone", f"{name} alone, linear", own, reference_models.linear)
            for name, (own, _) in zip(study.members, sites, strict=True)
        ),
        ("pooled", "all records pooled, linear", pooled, reference_models.linear),
        ("pooled", "all records pooled, boosted trees", pooled, reference_models.trees),
    ]
    chief, rows, drawn = "mean_absolute_error" if study.task.is_numeric else study.task.ranking_metric, [], []
    for kind, name, own, reference in models:
        outputs = None
        if len(unseen):
            outputs = reference_models.outputs_of(reference, study, own, unseen) if reference else model.outputs(unseen)
        scores = _telling_scores(study, outputs, unseen)
        drawn.append(
            _drawn(study.task, chief, outputs, unseen) if outputs is not None and scores[chief] is not None else None
        )
        lead = _lead(chief, drawn[0], drawn[-1:]) if reference else None
        rows.append({"kind": kind, "model": name, "patients": len(own.starts()), **scores, "lead": lead})
    joining = {"figure": chief, "lead": _lead(chief, drawn[0], drawn[1 : 1 + len(sites)])}
    return {"covered_by_epsilon": False, "held_out_patients": len(unseen.starts()), "rows": rows, "joining": joining}


def auroc_alone(study: Study, own: Examples, unseen: Examples) -> float | None:
    """Returns the AUROC on `unseen` of a linear model fitted to `own`, or None if either has too few patients."""
    outputs = reference_models.outputs_of(reference_models.linear, study, own, unseen)
    return _scores(study.task, outputs, unseen)["auroc"]


def _drawn(task: Task, name: str, outputs: NDArray[np.floating], unseen: Examples) -> Floats | None:
    """Returns a figure's exact value, its value in the merged histograms, and then its draws."""
    known = ~np.isnan(unseen.labels)
    scores, labels = outputs[known].astype(np.float64), unseen.labels[known]
    if not (exact := figures_for(task, scores, labels)):
        return None
    parts = resampled(task, scores, labels, unseen.patients[known])
    return np.hstack([exact[name], *(figures_in(task, way, parts)[name] for way in parts[1:])])


def _lead(name: str, shared: Floats | None, others: Sequence[Floats | None]) -> dict[str, float] | None:
    """Returns by how much the shared model is better than the mean of the others, with a paired interval."""
    known = [one for one in others if one is not None]
    if shared is None or not known:
        return None
    lead = (shared - np.mean(known, 0)) * (-1 if name == "mean_absolute_error" else 1)
    return interval_of(lead[0], lead[1], lead[2:]).written(-np.inf, np.inf)


def _telling_scores(study: Study, outputs: NDArray[np.floating] | None, unseen: Examples) -> dict[str, Any]:
    """Returns the scores, less those that sampling error alone leaves meaningless, by the private figures' rule."""
    scores, reasons = _scores(study.task, outputs, unseen), {"figures": TOO_FEW}
    if outputs is not None:
        reasons = estimates(study, Measurement(study).of(unseen, outputs.astype(np.float64)), 0.0, None)["withheld"]
    withheld = {name: reason for name in scores if (reason := reasons.get(name, reasons.get("figures")))}
    return scores | dict.fromkeys(withheld) | {"withheld": withheld}


def _scores(task: Task, outputs: NDArray[np.floating] | None, unseen: Examples) -> dict[str, float | None]:
    known = ~np.isnan(unseen.labels)
    found = outputs is not None and figures_for(task, outputs[known].astype(np.float64), unseen.labels[known])
    names = [task.ranking_metric, *["mean_absolute_error" if task.is_numeric else "auprc"] * (not task.follow_up)]
    return {name: round(found[name], 4) if found else None for name in names}
