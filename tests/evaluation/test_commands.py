"""The evaluation through real services, and `wardfed evaluate` beside it."""

import json

import numpy as np
import pytest

from tests.services import Services
from tests.support import assert_mistake, study_for, wardfed
from wardfed.data.synthetic import synthetic_icu_events
from wardfed_client.local_work import LocalModel


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """So high an ε leaves little noise, and the private figures can be held against the sites' own."""
    settings = "privacy.epsilon=20", "evaluation.holdout=0.4", "evaluation.subgroups={gender={}}"
    study = study_for(2, "training.rounds=5", *settings)
    with Services(tmp_path_factory.mktemp("consortium"), study, synthetic_icu_events(2000)) as services:
        services.start_the_rest()
        outcome = services.run()
    return services, outcome, next(services.site("site-1").models.iterdir()).name


def test_the_private_figures_are_those_of_the_patients_whom_the_sites_find_again(finished):
    services, outcome, run = finished
    exact = [json.loads(services.command(name, "evaluate", run, "--json").stdout) for name in services.study.members]
    private, counts = outcome.summary()["evaluation"], [one["examples"] for one in exact]
    assert services.model_digests() == [outcome.model.digest] * 2
    assert private["examples"]["estimate"] == pytest.approx(sum(counts), abs=8)
    for name in ("prevalence", "mean_risk", "accuracy"):
        pooled = np.average([one["figures"][name] for one in exact], weights=counts)
        assert private["figures"][name]["estimate"] == pytest.approx(pooled, abs=0.015)
    for level, subgroup in enumerate(private["subgroups"]):
        members = sum(one["subgroups"][level]["examples"] for one in exact)
        assert subgroup["examples"]["estimate"] == pytest.approx(members, abs=10)
    assert services.site("site-1").holdout_key(run).stat().st_mode & 0o777 == 0o600


@pytest.mark.long
def test_other_records_can_be_judged_and_a_wrong_key_is_noticed(finished, stays_folder):
    services, _, run = finished
    site = services.site("site-2")
    shown = wardfed("evaluate", site.models / run, "--data", stays_folder).stdout
    assert "600 examples" in shown
    assert "commonest outcome" in shown
    assert_mistake(wardfed("evaluate", site.models / run), "--data")
    assert_mistake(services.command("site-2", "evaluate", services.site("site-1").models / run), "who was held out")
    site.holdout_key(run).rename(kept := site.path / "kept")
    assert LocalModel(site, run, None).run is None  # So a model tuned now is not named for the run.
    kept.rename(site.holdout_key(run))
    assert LocalModel(site, run, None).run == run
    site.holdout_key(run).write_text("")
    assert_mistake(services.command("site-2", "evaluate", run), "damaged")


@pytest.mark.long
def test_a_comparison_is_marked_as_outside_the_promise(stays_folder, tmp_path):
    common = "simulate", "icu-mortality", "--data", stays_folder, "--sites", 2, "--in-process", "--compare"
    result = wardfed(*common, "--out", tmp_path / "run", "--set", "evaluation.holdout=0.3")
    comparison = json.loads((tmp_path / "run/summary.json").read_text())["comparison"]
    assert "not covered by ε" in result.stdout
    assert comparison["covered_by_epsilon"] is False
    shared, first, second, *pooled = comparison["rows"]
    assert first["patients"] + second["patients"] == shared["patients"] == 600 - comparison["held_out_patients"]
    assert all(row["auroc"] > 0.6 for row in pooled)
    assert_mistake(wardfed(*common, "--out", tmp_path / "none", "--set", "evaluation.holdout=0"), "evaluation.holdout")
