"""One setting of `icu-mortality`, trained in process and judged on unseen stays, in folds by RecordID % 5."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import polars as pl
import torch

from benchmarks.accuracy import FOLDS, dealt
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.results.exact_metrics import figures_for
from wardfed.results.model import TrainedModel
from wardfed.securesum.ckks import SUM_BLOCK_BYTES, UPLOAD_BLOCK_BYTES
from wardfed.study.schema import Study
from wardfed_coordinator.simulation.members import load_study_for
from wardfed_coordinator.simulation.split_rule import SplitRule
from wardfed_coordinator.simulation.splits import split_events

STUDY = "icu-mortality"
SCORES = "accuracy", "majority_accuracy", "precision", "recall", "f1", "auroc"
_CENTRAL_RATES = 1, 0.3, 0.1, 0.03  # Times the template's, which suits noised gradients.
_VALIDATION_PARTS = 4
_MOST_PROCESSES = 4  # Each holds all the records.


class Setting(NamedTuple):
    sites: int = 5
    overrides: tuple[str, ...] = ()
    by_unit: bool = False  # Each type of ICU is a site. Otherwise stays are dealt in turn.
    central: bool = False


BY_UNIT, _ICU_TYPES = Setting(4, by_unit=True), SplitRule("by", column="icu_type")


class Result(NamedTuple):
    means: dict[str, float]  # Of the scores, and of the training's `cpu_seconds`.
    deviations: dict[str, float]  # Between folds. Empty if there is one.
    epsilon: float | None
    planned_megabytes: float | None


class Folds:
    def __init__(self, events: pl.DataFrame, overrides: Sequence[str], count: int = FOLDS) -> None:
        self._overrides, self._count = overrides, count
        study = self.study(BY_UNIT)
        self._stays = build_examples(events, study)
        self._units = [build_examples(unit, study) for unit in split_events(events, study, _ICU_TYPES)]

    def study(self, setting: Setting) -> Study:
        return load_study_for(STUDY, [*self._overrides, *setting.overrides], setting.sites)

    def results(self, settings: Sequence[Setting]) -> dict[Setting, Result]:
        """Each is measured once, so that it has the same figures in every table, and on a core of its own."""
        distinct, processes = list(dict.fromkeys(settings)), min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
        with ProcessPoolExecutor(processes, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
            return dict(zip(distinct, pool.map(self.result, distinct), strict=True))

    def result(self, setting: Setting) -> Result:
        return self._central() if setting.central else self._federated(setting)

    def _federated(self, setting: Setting) -> Result:
        plan, folds = Plan.of(self.study(setting)), []
        assert plan.privacy is not None
        for fold in range(self._count):
            unseen, training = _cut(self._stays, fold)
            sites = [_cut(unit, fold)[1] for unit in self._units] if setting.by_unit else dealt(training, setting.sites)
            folds.append(_measured(plan, sites, unseen))
        return Result(*_over(folds), plan.privacy.epsilon, planned_megabytes(plan))

    def _central(self) -> Result:
        """Without privacy, a sum over one site with all stays and one with none is plain pooled training."""
        rate, folds = self.study(Setting()).training.rate_in(0), []
        settings = (
            Setting(2, (f"training.learning_rate={rate * factor}", "evaluation.holdout=0")) for factor in _CENTRAL_RATES
        )
        plans = [Plan.without_privacy(self.study(setting)) for setting in settings]
        for fold in range(self._count):
            unseen, training = _cut(self._stays, fold)
            (validation, *rest), nobody = dealt(training, _VALIDATION_PARTS), training.take(np.arange(0))
            aurocs = [_measured(plan, [Examples.joined(rest), nobody], validation)["auroc"] for plan in plans]
            folds.append(_measured(plans[int(np.argmax(aurocs))], [training, nobody], unseen))
        return Result(*_over(folds), None, None)


def planned_megabytes(plan: Plan) -> float:
    """The ciphertexts of all sites, both ways, as `wardfed study plan` counts them."""
    return len(plan.study.members) * sum(plan.blocks) * (UPLOAD_BLOCK_BYTES + SUM_BLOCK_BYTES) / 1e6


def scores_of(model: TrainedModel, unseen: Examples) -> dict[str, float]:
    """A stay is flagged from a risk of 50%."""
    figures = figures_for(model.study.task, model.outputs(unseen).astype(np.float64), unseen.labels)
    assert figures is not None
    return {name: figures[name] for name in SCORES}


def _cut(stays: Examples, fold: int) -> tuple[Examples, Examples]:
    """The fold, and the rest."""
    is_unseen = stays.ids.astype(np.int64) % FOLDS == fold
    return stays.take(is_unseen), stays.take(~is_unseen)


def _measured(plan: Plan, sites: list[Examples], unseen: Examples) -> dict[str, float]:
    started = time.process_time()
    model = train_in_process(plan, sites)
    return {"cpu_seconds": time.process_time() - started, **scores_of(model, unseen)}


def _over(folds: list[dict[str, float]]) -> tuple[dict[str, float], dict[str, float]]:
    columns = {name: np.array([fold[name] for fold in folds]) for name in folds[0]}
    means = {name: round(float(column.mean()), 4) for name, column in columns.items()}
    return means, {name: round(float(column.std(ddof=1)), 4) for name, column in columns.items() if len(folds) > 1}
