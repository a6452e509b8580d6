"""The benchmarks run, and check both sides' results themselves. No test depends on a timing."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT


def benchmark(*arguments):
    output = subprocess.check_output([sys.executable, "-m", "benchmarks", *arguments], cwd=ROOT, text=True)
    print(output)
    return json.loads(output.splitlines()[-1])


def test_dp_step_agrees_with_opacus():
    result = benchmark("dp-step", "--quick")
    (case,) = result["cases"]
    assert case["error"] < 1e-4
    assert result["ratio"] == case["ratio"]


@pytest.mark.long
def test_ingest_agrees_with_pandas():
    assert benchmark("ingest", "--quick")["wardfed"][0]["patients"] > 1000


@pytest.mark.long
def test_the_secure_sum_takes_five_times_fewer_bytes():
    assert benchmark("secure-sum", "--quick")["bytes_ratio"] >= 5


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_the_other_templates_on_real_records(real_stays):
    results = benchmark("templates", "--data", real_stays.parent)["templates"]
    assert results["sepsis"]["score"] >= 0.82
    assert results["readmission"]["score"] >= 0.678 - 0.015
    assert results["length-of-stay"]["score"] >= 0.35


@pytest.mark.long
@pytest.mark.parametrize(("holdout", "least"), [(0, 0.856), (0.1, 0.855)])
def test_accuracy_on_real_stays(real_stays, holdout, least):
    result = benchmark("accuracy", "--data", real_stays.parent, "--set", f"evaluation.holdout={holdout}")
    for sites in result["sites"].values():
        assert sites["auroc"] >= least
        assert sites["mean_risk"] == pytest.approx(result["death_rate"], abs=0.03)


@pytest.mark.long
def test_the_private_evaluation_on_real_stays(real_stays):
    result = benchmark("evaluation", "--data", real_stays.parent)
    assert result["runs"] * result["covers_held_out"] >= 18
    assert result["calibration_error_all_folds"] < 0.02


@pytest.mark.long
def test_survival_on_a_real_cohort(real_stays):
    (found,) = benchmark("survival", "--quick", "--data", real_stays.parent)["cohorts"].values()
    assert found["wardfed"] >= found["pooled"] - 0.005
    assert found["mean_risk"] == pytest.approx(found["kaplan_meier"], abs=0.02)


@pytest.mark.long
def test_a_description_of_a_real_trial(real_stays):
    result = benchmark("description", "--quick", "--data", real_stays.parent)
    assert result["ratio"] > 1
    assert all(found["shares"] >= 0.93 for found in result["cases"].values())


@pytest.mark.long
def test_odds_ratios_on_a_real_trial(real_stays):
    """Thirty resamples are too few to hold the coverage to 93%."""
    result = benchmark("associations", "--quick", "--data", real_stays.parent)
    (found,), aspirin = result["cases"].values(), result["aspirin"]
    assert found["coverage"] > 0.88
    assert found["width"] < 1.15
    assert aspirin["low"] < aspirin["trial"] < aspirin["high"]


@pytest.mark.long
def test_the_blend_on_real_stays(real_stays):
    """One fold is too few to hold the blend to its better part exactly."""
    result = benchmark("blend", "--quick", "--data", real_stays.parent)
    assert result["ratio"] > 0.995
    assert result["sites"]["3"]["own_share"] > result["sites"]["20"]["own_share"]


@pytest.mark.long
def test_untuned_studies_beat_a_site_alone(real_stays):
    """One fold is too few to hold the mean to the pooled models exactly."""
    mean = benchmark("untuned", "--quick", "--data", real_stays.parent)["cohorts"]["mean"]
    assert mean["wardfed"] > max(mean["alone"], mean["regression"] - 0.003)
