"""Simulated runs, each judged from its rendered report."""

import numpy as np
import pytest

from benchmarks.report_oracle import Page, Shown, contradictions
from benchmarks.report_runs import simulated
from benchmarks.reports import judged

SOUND = {
    "examples": 600,
    "prevalence": 0.1,
    "accuracy": 0.87,
    "recall": 0.6,
    "precision": 0.4,
    "f1": 0.48,
    "auroc": 0.8,
}


def page_with(overall, classes=(), subgroups=()):
    def shown(figures):
        return {name: Shown(value, value, value) for name, value in figures.items()}

    by_title = {f"Ward: {number}": shown(one) for number, one in enumerate(subgroups)}
    return Page(
        "The model beats treating all or none", shown(overall | {"error_gain": 1}), list(map(shown, classes)), by_title
    )


def judged_runs(kind, model, patients, count):
    random = np.random.default_rng(patients)
    return judged([simulated(kind, model, patients, random) for _ in range(count)])


@pytest.mark.parametrize(
    ("page", "fault"),
    [
        (page_with(SOUND, subgroups=[SOUND | {"examples": 300}] * 2), None),
        (page_with({"auroc": 0.8, "accuracy": 0.964, "recall": 0, "prevalence": 0.049}), "no confusion table"),
        (page_with(SOUND | {"precision": 0.45}), "no confusion table"),
        (page_with(SOUND | {"auroc": 0.99}), "no ROC curve"),
        (page_with(SOUND | {"mean_risk": 0.2, "calibration_error": 0.05}), "the mean risk"),
        (page_with(SOUND, subgroups=[{"examples": 310}] * 2), "more patients"),
        (page_with(SOUND, subgroups=[{"examples": 300, "prevalence": 0.3}]), "more cases"),
        (page_with({"auroc": 0.8, "mean_absolute_error": 5, "root_mean_squared_error": 4}), "out of order"),
        (page_with({"auroc": 0.8, "accuracy": 0.9}, [{"prevalence": 0.5, "recall": 0.8}] * 2), "that of the classes"),
        (page_with({"auroc": 0.4}), "the verdict"),
    ],
)
def test_the_oracle_finds_figures_that_cannot_all_be_true(page, fault):
    found = contradictions(page)
    assert any(fault in one for one in found) if fault else not found


@pytest.mark.parametrize(
    ("kind", "patients", "count"),
    [("binary", 600, 12), ("binary", 6000, 12), ("multi-class", 6000, 4), ("regression", 6000, 4)],
)
def test_no_report_contradicts_itself_and_recalibration_mends(kind, patients, count):
    result = judged_runs(kind, "miscalibrated", patients, count)
    assert result["shown_overall"] >= count
    assert result["contradictory"] == 0
    if kind == "binary":
        assert result["noticeably_worse"] == 0
        assert result["mean_log_loss_change"] <= (patients == 6000) * 0.7 * result["best_possible_change"]


@pytest.mark.long
@pytest.mark.parametrize("patients", [600, 6000])
def test_over_200_runs_no_report_contradicts_itself_and_recalibration_does_no_harm(patients):
    trained, calibrated, off = results = [
        judged_runs("binary", model, patients, count)
        for model, count in (("trained", 50), ("calibrated", 75), ("miscalibrated", 75))
    ]
    assert [one["contradictory"] for one in results] == [0, 0, 0]
    assert trained["mean_log_loss_change"] < 0.001  # Its noise is not seeded, and few small runs are recalibrated.
    assert calibrated["mean_log_loss_change"] < 1e-4  # Any change at all can only add to it.
    assert off["mean_log_loss_change"] < 0
    assert calibrated["noticeably_worse"] + off["noticeably_worse"] == 0
    assert min(calibrated["coverage_overall"], off["coverage_overall"]) > 0.9
    assert patients == 600 or min(calibrated["coverage_in_subgroups"], off["coverage_in_subgroups"]) > 0.93
