"""The shared model beside what could be had without it. These figures are exact, so no ε covers them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.evaluation.estimates import TOO_FEW, estimates
from wardfed.evaluation.holdout import split
from wardfed.evaluation.measurement import Measurement
from wardfed.modalities.clinical.encoder import encoder_for
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.results.exact_metrics import figures_for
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

    def row(kind: str, name: str, own: Examples, reference: reference_models.ReferenceModel | None) -> dict[str, Any]:
        outputs = None
        if len(unseen):
            outputs = reference_models.outputs_of(reference, study, own, unseen) if reference else model.outputs(unseen)
        return {"kind": kind, "model": name, "patients": len(own.starts()), **_telling_scores(study, outputs, unseen)}

    rows = [
        row("shared", "the shared model", pooled, None),
        *(
            row("alone", f"{name} alone, linear", own, reference_models.linear)
            for name, (own, _) in zip(study.members, sites, strict=True)
        ),
        row("pooled", "all records pooled, linear", pooled, reference_models.linear),
        row("pooled", "all records pooled, boosted trees", pooled, reference_models.trees),
    ]
    return {"covered_by_epsilon": False, "held_out_patients": len(unseen.starts()), "rows": rows}


def auroc_alone(study: Study, own: Examples, unseen: Examples) -> float | None:
    """Returns the AUROC on `unseen` of a linear model fitted to `own`, or None if either has too few patients."""
    outputs = reference_models.outputs_of(reference_models.linear, study, own, unseen)
    return _scores(study.task, outputs, unseen)["auroc"]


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
