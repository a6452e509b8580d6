"""How wide the private intervals of a ranking metric are, and how often they cover, at five sites and ε = 1.6.

A model is trained on one half of a record set. Cohorts are drawn with replacement from the other half, whose own figure
is then the truth. The ratio is the lowest coverage over the 93% that is asked of it.
"""

import math
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata

from benchmarks.accuracy import LAST_ID_OF_SET_A, dealt
from benchmarks.cohort_tables import TABLES
from benchmarks.markdown import print_table
from wardfed.analyses.analysis import findings_in
from wardfed.data.formats import read_events
from wardfed.evaluation.estimates import estimates
from wardfed.evaluation.measurement import Measurement
from wardfed.learning.in_process import noised_total, run_in_process, train_in_process
from wardfed.learning.plan import Plan
from wardfed.metrics.histograms import Floats
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.results.exact_metrics import figures_for
from wardfed.results.model import TrainedModel
from wardfed_coordinator.simulation.members import load_study_for

SITES, LEAST_COVERAGE = 5, 0.93
_SCORE, _SCORE_RANGE = "aps", [0, 300]  # SUPPORT2's APACHE III physiology score.

_random = np.random.default_rng(0)


def run(options: Namespace) -> dict[str, Any]:
    runs = 20 if options.quick else 300
    cases = _on_icu_stays(options.data, runs)
    if not options.quick:
        cases += [_beside_a_score(options.data, 200, survival=survival) for survival in (False, True)]
    print_table(
        ["figure", "patients", "runs", "median width", "exact width", "covers"],
        (
            [
                one["figure"],
                f"{one['patients']:,}",
                str(one["runs"]),
                f"{one['width']:.4f}",
                f"{one['exact_width']:.4f}",
                f"{one['covers']:.1%}",
            ]
            for one in cases
        ),
    )
    return {"cases": cases, "ratio": round(min(one["covers"] for one in cases) / LEAST_COVERAGE, 3)}


def _on_icu_stays(data: Path, runs: int) -> list[dict[str, Any]]:
    """The stays are scored once. Each run then makes the evaluation's own sum, with its noise, from their scores."""
    plan = Plan.of(load_study_for("icu-mortality", (), SITES))
    stays = build_examples(read_events(data / "physionet-2012", "physionet-2012").frame(), plan.study)
    is_other = stays.ids.astype(np.int64) > LAST_ID_OF_SET_A
    model, others = train_in_process(plan, dealt(stays.take(~is_other), SITES)), stays.take(is_other)
    outputs, cases = model.outputs(others).astype(np.float64), []
    truth, _ = _delong(outputs[:, 0], others.labels)
    for figure, own, patients in (("AUROC, held out", plan, 800), ("AUROC, validation", _validation(model), 4000)):
        last, intervals, exact = own.sums[-1], [], []
        deviation = last.quantizer(SITES).share_deviation * math.sqrt(SITES)
        for rows in _random.integers(len(others), size=(runs, patients)):
            vectors = [Measurement(own.study).of(_drawn(others, some), outputs[some]) for some in np.split(rows, SITES)]
            intervals.append(estimates(own.study, noised_total(last, vectors), deviation, None)["figures"]["auroc"])
            exact.append(2 * 1.96 * _delong(outputs[rows, 0], others.labels[rows])[1])
        cases.append(_case(figure, patients, intervals, truth, float(np.median(exact))))
    return cases


def _beside_a_score(data: Path, runs: int, *, survival: bool) -> dict[str, Any]:
    """The exact width is that of the middle 95% of the cohorts' exact differences."""
    table = TABLES["support2"]
    rows = table.rows(data)
    ours, theirs = rows[::2], rows[1::2].drop_nulls(_SCORE)
    study = table.study(ours, survival=survival)
    model = train_in_process(Plan.of(study), dealt(table.examples(ours, study), SITES))
    plan = _validation(model, f"analysis.score={_SCORE}", f"analysis.score_range={_SCORE_RANGE}")
    others = table._replace(predictors=[*table.predictors, _SCORE]).examples(theirs, plan.study)
    scores = theirs[_SCORE].str.strip_chars().cast(float).to_numpy()[others.ids.astype(np.intp) - 1, None]
    outputs, ranking = model.outputs(table.examples(theirs, study)).astype(np.float64), study.task.ranking_metric

    def difference(rows: np.ndarray) -> float:
        own, existing = (
            figures_for(study.task, one[rows], others.labels[rows]) or {} for one in (outputs, scores / 50)
        )
        return own[ranking] - existing[ranking]

    intervals, exact = [], []
    for drawn in _random.integers(len(others), size=(runs, 4000)):
        result = run_in_process(plan, [_drawn(others, some) for some in np.split(drawn, SITES)])
        intervals.append(findings_in(result, SITES)["existing_score"]["difference"])
        exact.append(difference(drawn))
    width = float(np.ptp(np.quantile(exact, [0.025, 0.975])))
    return _case(f"{ranking}, less APACHE III's", 4000, intervals, difference(np.arange(len(others))), width)


def _validation(model: TrainedModel, *overrides: str) -> Plan:
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder))
        return Plan.of(load_study_for("validation", [f"about={folder}", *overrides], SITES))


def _drawn(examples: Examples, rows: np.ndarray) -> Examples:
    """Each draw is a patient of its own."""
    return replace(examples.take(rows), patients=np.arange(len(rows)))


def _delong(scores: Floats, labels: np.ndarray) -> tuple[float, float]:
    """Returns the AUROC and its standard error."""
    ranks, sides = rankdata(scores), (labels == 1, labels == 0)
    cases, others = ((ranks[side] - rankdata(scores[side])) / (~side).sum() for side in sides)
    return float(cases.mean()), math.sqrt(cases.var(ddof=1) / len(cases) + others.var(ddof=1) / len(others))


def _case(figure: str, patients: int, intervals: list[Any], truth: float, exact_width: float) -> dict[str, Any]:
    return {
        "figure": figure,
        "patients": patients,
        "runs": len(intervals),
        "width": round(float(np.median([one["high"] - one["low"] for one in intervals])), 4),
        "exact_width": round(exact_width, 4),
        "covers": float(np.mean([one["low"] <= truth <= one["high"] for one in intervals])),
    }
