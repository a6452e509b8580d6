"""Runs on invented patients whose true risks are known, at five sites and ε = 1.6, each with its rendered report.

A model is either trained privately, with the sites' own noise, or given: its outputs are the true ones, put off by a
known slope and shift. A given model's noise is seeded, so its run can be repeated.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.report_oracle import Page
from wardfed.evaluation.bootstrap import exact_histograms
from wardfed.evaluation.measurement import Measurement
from wardfed.history import History
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.metrics.risks import figures_at, figures_of_fit
from wardfed.metrics.scores import Figures
from wardfed.models.inputs import Examples, FeatureLayout, token_width
from wardfed.results.exact_metrics import figures_for
from wardfed.results.model import as_model
from wardfed.study.schema import Study
from wardfed_coordinator.runs.outputs import Outcome

SITES, _UNSEEN = 5, 20_000
_TASKS: dict[str, dict[str, object]] = {
    "binary": {},
    "multi-class": {"kind": "multi-class", "classes": [0, 1, 2]},
    "regression": {"kind": "regression", "typical": [10, 30]},
    "log regression": {"kind": "regression", "typical": [5, 20], "log": True, "largest_error": 80},
    "survival": {"kind": "survival", "time": "days", "horizon": 365},
}
_SHARES = {"gender": [0.45, 0.55], "icu_type": [0.1, 0.15, 0.35, 0.35]}  # Some have no ICU type.


class Run(NamedTuple):
    page: Page
    truths: list[dict[str, float]]  # The figures on unseen patients: everyone's, and then each subgroup's.
    truths_at: dict[float, dict[str, float]]  # Those at each of the page's thresholds.
    log_loss_change: float  # From recalibration, on unseen patients. NaN unless the task is binary.
    best_change: float  # What the best slope and intercept would have given a given model.


def simulated(kind: str, model: str, patients: int, random: np.random.Generator) -> Run:
    """`model` is trained, calibrated or miscalibrated."""
    plan = _plan(kind, float(random.choice([0.1, 0.1, 0.35])), bool(random.integers(2)), int(random.integers(2)))
    study, base, strength = plan.study, random.uniform(-3.8, 0), random.choice([0, *np.linspace(0.5, 2.5, 9)])
    (cohort, own_truth), (unseen, truth) = (_invented(study, n, base, strength, random) for n in (patients, _UNSEEN))
    if model == "trained":
        sites = [cohort.take(cohort.patients % SITES == site) for site in range(SITES)]
        trained = train_in_process(plan, sites, holdout_secret=random.bytes(32))
    else:
        slope, shift = (1, 0) if model == "calibrated" else (np.exp(random.normal(0, 0.4)), random.normal(0, 0.8))
        shift *= 0.2 if study.task.is_numeric else 1
        own, outputs = (truth.mean() + shift + slope * (one - truth.mean()) for one in (own_truth, truth))
        held_out = random.random(patients) < study.evaluation.holdout
        total = Measurement(study).of(cohort.take(held_out), own[held_out])
        total += random.normal(0, plan.sums[-1].quantizer(SITES).share_deviation * SITES**0.5, len(total))
        trained = as_model(plan.result_from(initial_state(study).updated(scores=total)))
    slope, intercept = link.recalibration.tolist() if (link := trained.scorer.link) else (1, 0)
    if model == "trained":
        outputs = (trained.outputs(unseen).astype(np.float64) - intercept) / slope
    before, after, best = (_log_loss(one, truth) for one in (outputs, slope * outputs + intercept, truth))
    groups = [np.ones(_UNSEEN, bool)]
    groups += [
        one > 0
        for name in study.evaluation.subgroups
        for one in unseen.summaries[:, FeatureLayout(study).levels[name]].T
    ]
    truths = [
        figures_for(study.task, slope * outputs[rows] + intercept, unseen.labels[rows], trained.threshold or 0.5) or {}
        for rows in groups
    ]
    page = Outcome(trained, plan, History.whole(len(plan.sums), study.members), seconds=1).report()
    shown, truths_at = Page.read(page), {}
    if risks := study.task.risks(exact_histograms(study.task, slope * outputs + intercept, unseen.labels)):
        truths[0] |= _plain(figures_of_fit(risks))
        for threshold in shown.thresholds:
            own = truths_at[threshold] = _plain(figures_at(risks, threshold))
            own["net_benefit_gain"] = own["net_benefit"] - max(own["net_benefit_of_all"], 0)
    return Run(shown, truths, truths_at, after - before if kind == "binary" else np.nan, best - before)


def _plain(figures: Figures) -> dict[str, float]:
    return {name: float(value) for name, value in figures.items()}


@cache
def _plan(kind: str, holdout: float, has_subgroups: bool, pace: int) -> Plan:
    """The slow pace leaves a trained model unsure of itself, and the fast one too sure."""
    number = {"normal": [-0.5, 0.5], "plausible": [-9, 9]}
    table = {
        "name": "invented",
        "members": [f"site-{site}" for site in range(SITES)],
        "task": {"index_event": "start", "outcome": "outcome", "window_hours": 0} | _TASKS[kind],
        "variables": {
            "static": dict.fromkeys("xyz", number),
            "categories": {"gender": [0, 1], "icu_type": [1, 2, 3, 4]},
        },
        "model": {"kind": "linear", "logit_offset": -2.0 if kind == "binary" else 0.0},
        "training": {"rounds": 10, "sample_rate": 1.0, "clip_norm": 2.0, "learning_rate": (0.05, 0.25)[pace]},
        "evaluation": {"holdout": holdout, "subgroups": {name: {} for name in _SHARES if has_subgroups}},
    }
    return Plan.of(Study.checked(table, "The study"))


def _invented(
    study: Study, count: int, base: float, strength: float, random: np.random.Generator
) -> tuple[Examples, np.ndarray]:
    """The patients, and the outputs of a model that knows how their outcomes came about."""
    layout, numbers = FeatureLayout(study), random.normal(size=(count, 3))
    summaries = np.zeros((count, layout.width), np.float32)
    summaries[:, layout.static["first"]], summaries[:, layout.static["measured"]] = numbers, 1
    for name, shares in _SHARES.items():
        summaries[:, layout.levels[name]] = random.multinomial(1, [*shares, 0], count)[:, :-1]
    signal = strength * numbers @ [[0.8], [0.6], [0]] + 0.5 * summaries[:, layout.levels["gender"]][:, :1] * (
        strength > 0
    )
    if study.task.kind == "binary":
        truth = base + signal
        labels = random.random(count) < expit(truth[:, 0])
    elif study.task.kind == "multi-class":
        truth = strength * 0.7 * numbers + [0, -0.5, 0.6 * base]
        labels = (truth + random.gumbel(size=truth.shape)).argmax(1)
    elif study.task.kind == "survival":  # A third would be censored before the horizon.
        truth = 0.7 * (base + signal)
        event, end = random.exponential(np.exp(-truth[:, 0])), random.uniform(0, 3, count).clip(max=1)
        labels = np.where(event <= end, event, -end)
    else:
        truth = 0.2 * signal + 0.1 * base
        scaled = truth[:, 0] + random.normal(0, 0.35, count)
        labels = 10 * 4**scaled if study.task.errors_are_factors else 20 + 20 * scaled
    tokens, patients = np.zeros((count, study.task.tokens, token_width(study)), np.float32), np.arange(count)
    return Examples(patients.astype(object), patients, summaries, tokens, labels.astype(np.float32)), truth


def _log_loss(logits: np.ndarray, true_logits: np.ndarray) -> float:
    """Its expectation, so that the luck of the unseen patients' outcomes plays no part."""
    return float(np.mean(np.logaddexp(0, logits) - expit(true_logits) * logits))
