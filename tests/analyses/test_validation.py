"""A finished model, judged at other sites beside an existing score."""

import base64
import json
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from tests.support import assert_mistake, wardfed
from wardfed.analyses.analysis import analysis_of, findings_in
from wardfed.data.mapping import Mapping
from wardfed.errors import UserError
from wardfed.learning.in_process import run_in_process, train_in_process
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.modalities.examples import build_examples
from wardfed.models.network import Network
from wardfed.reporting.notation import Notation
from wardfed.results.exact_metrics import exact_figures
from wardfed.results.model import TrainedModel
from wardfed.study.schema import Study
from wardfed_client.rule import is_plain
from wardfed_coordinator.predictions.data_frames import read_frame
from wardfed_coordinator.simulation.members import load_study_for

OLD_SCORE = "analysis.score=old", "analysis.score_range=[-200,800]"  # Far wider than its values.
ELSEWHERE = 'members=["north","south","west"]'
TASKS = {"binary": {}, "survival": {"kind": "survival", "time": "days", "horizon": 30}}


def patients(count, seed):
    """The old score knows one of the two causes, and a tenth lack it."""
    random = np.random.default_rng(seed)
    first, second = random.normal(size=(2, count))
    days = random.exponential(60 / np.exp(first + second))
    old = np.where(random.random(count) < 0.1, np.nan, np.round(20 + 5 * first))
    table = {"patient_id": np.arange(count), "first": first, "second": second, "old": old, "days": days.clip(0.1, 30)}
    ward = random.choice(["east", "west"], count)
    return pl.DataFrame(table | {"ward": ward, "died": 1 * (days < 30)}, nan_to_null=True)


def examples_of(rows, study):
    return build_examples(read_frame(rows, labelled=True, mapping=Mapping()).parts(), study)


def dealt(examples):
    return [examples.take(examples.patients % 3 == site) for site in range(3)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folders = {}
    for kind, task in TASKS.items():
        number = {"plausible": [-9, 9]}
        table = {
            "name": kind,
            "task": {"index_event": "row", "outcome": "died", "window_hours": 0} | task,
            "variables": {"static": {"first": number, "second": number}, "categories": {"ward": ["east", "west"]}},
            "model": {"kind": "linear"},
            "training": {"rounds": 10},
        }
        study, folders[kind] = load_study_for(table, (), 3), tmp_path_factory.mktemp(kind)
        train_in_process(Plan.of(study), dealt(examples_of(patients(4000, 0), study))).save(folders[kind])
    return folders


def validation(folder, *overrides):
    return load_study_for("validation", [f"about={folder}", *overrides], 3)


def judged(study, rows, plan=Plan.of):
    findings = findings_in(run_in_process(plan(study), dealt(examples_of(rows, study))), 3)
    return findings, analysis_of(study).verdict(findings, 3, Notation(study))


@pytest.mark.parametrize("kind", TASKS)
def test_without_noise_it_gives_the_models_exact_figures_on_everyone(models, kind):
    model, rows = TrainedModel.load(models[kind]), patients(3000, 1)
    evaluation = judged(validation(models[kind]), rows, Plan.without_privacy)[0]["evaluation"]
    exact = exact_figures(model, examples_of(rows, model.study))["figures"]
    assert evaluation["examples"]["estimate"] == 3000
    assert not evaluation["in_sample"]
    for name in (model.study.task.ranking_metric, "mean_risk"):
        assert evaluation["figures"][name]["estimate"] == pytest.approx(exact[name], abs=0.01)


def test_the_model_and_a_score_are_compared_on_those_who_have_both(models):
    model, rows = TrainedModel.load(models["binary"]), patients(6000, 2)
    findings, verdict = judged(validation(models["binary"], *OLD_SCORE, ELSEWHERE), rows, Plan.without_privacy)
    both, score = rows.drop_nulls("old"), findings["existing_score"]
    examples = examples_of(both, model.study)
    own, old = roc_auc_score(examples.labels, model.predict(examples)), roc_auc_score(both["died"], both["old"])
    assert score["patients_without"]["estimate"] == len(rows) - len(both)
    assert (score["auroc"]["estimate"], score["difference"]["estimate"]) == pytest.approx((old, own - old), abs=0.004)
    widths = [
        one["high"] - one["low"]
        for one in (score["difference"], score["auroc"], findings["evaluation"]["figures"]["auroc"])
    ]
    assert 0.5 * widths[1] < widths[0] < 0.85 * np.hypot(*widths[1:])  # Pairing narrows it.
    assert (verdict.tone, verdict.headline) == ("good", "The model ranks patients better than old")


@pytest.mark.parametrize(
    ("score", "headline"),
    [
        ((*OLD_SCORE, "analysis.score_direction=lowers"), "cannot be compared with old"),
        (("analysis.score=truth", "analysis.score_range=[0,1]"), "not shown to beat truth"),
        (("analysis.score=cheat", "analysis.score_range=[0,1]"), "less well than cheat"),
        (("analysis.score=FIRST",), "better than first"),
    ],
)
def test_the_verdict_leads_with_the_score(models, score, headline):
    rows = patients(2000, 3)
    rows = rows.with_columns(truth=expit(rows["first"] + rows["second"]), cheat=1 - pl.col("days") / 30)
    assert headline in judged(validation(models["binary"], *score), rows, Plan.without_privacy)[1].headline


def test_it_warns_where_the_same_sites_trained_the_model(models):
    findings, verdict = judged(validation(models["binary"], 'members=["site-2","south","west"]'), patients(3000, 4))
    assert findings["also_trained_at"] == ["site-2"]
    assert verdict.tone == "unsure"
    assert "no external validation: site-2 also trained" in verdict.cautions[0]


@pytest.fixture(scope="module", params=TASKS)
def with_score(request, models):
    """Each patient has up to three rows, and the values are hostile."""
    study = validation(models[request.param], *OLD_SCORE)
    study = Study.checked(
        study.model_dump()
        | {
            "task": study.task.model_dump() | {"examples": "each"},
            "variables": study.variables.model_dump() | {"count_earlier": False},
            "evaluation": {"most_examples": 2, "subgroups": {"ward": {}}},
        },
        "It",
    )
    examples = examples_of(patients(30, 5), study)
    return Plan.of(study), replace(
        examples, patients=np.sort(np.arange(30) % 12), patient_ids=np.sort(np.arange(30) % 12).astype(object)
    )


@settings(max_examples=6)
@given(seed=st.integers(0, 2**32), scale=st.sampled_from([0, 1, 100, 1e12]), absent=st.integers(0, 11))
def test_one_patient_moves_no_sum_by_more_than_its_bound_whatever_the_totals(with_score, seed, scale, absent):
    (plan, examples), random = with_score, np.random.default_rng(seed)
    state = initial_state(plan.study)
    state = state.updated(**{name: scale * random.normal(size=len(one)) for name, one in state.items()})
    examples = replace(
        examples,
        summaries=examples.summaries * np.where(examples.patients == absent, scale, 1).astype(np.float32)[:, None],
    )
    everyone, fewer = (LocalData(plan.study, examples, torch.device("cpu")) for _ in range(2))
    fewer.leave_out({absent})
    for private_sum in plan.sums:
        moved = private_sum.contribute(state, everyone) - private_sum.contribute(state, fewer)
        assert np.linalg.norm(moved) <= private_sum.heaviest
        assert moved.any() or private_sum.release.name != "score range"


def test_a_patient_who_has_opted_out_is_in_no_sum(with_score):
    plan, examples = with_score
    leaving, left = (
        LocalData(plan.study, some, torch.device("cpu")) for some in (examples, examples.take(examples.patients != 3))
    )
    leaving.leave_out({3})
    state = initial_state(plan.study)
    for private_sum in plan.sums:
        total = private_sum.contribute(state, left)
        assert total.any()
        np.testing.assert_allclose(private_sum.contribute(state, leaving), total, atol=1e-9)
        state = private_sum.advance(state, total)


def test_the_consent_screen_is_told_of_subgroups_and_the_score(with_score):
    study = with_score[0].study
    assert "overall and by ward, beside the score old" in study.analysis.in_words(study)


def test_a_huge_network_is_refused_without_being_built(models):
    table = validation(models["binary"]).model_dump() | {"model": {"kind": "dense", "hidden": [4096] * 24}}
    with patch.object(Network, "load_stored") as loading, pytest.raises(UserError, match="do not fit"):
        Plan.of(Study.checked(table, "It"))
    loading.assert_not_called()


def test_a_site_without_patients_sends_zeros_in_the_time_allowed(with_score):
    plan, examples = with_score
    local = plan.prepare(LocalData(plan.study, examples.take(np.zeros(0, np.intp)), torch.device("cpu")))
    for private_sum in plan.sums:
        assert private_sum.contribute(initial_state(plan.study), local).tolist() == [0] * private_sum.length
        assert private_sum.seconds(initial_state(plan.study), local) > 0


@pytest.mark.parametrize("content", [b"", b"no tensors", safetensors.torch.save({"wide.weight": torch.zeros(3)})])
def test_tensors_that_do_not_fit_are_refused_before_anything_is_spent(models, content):
    table = validation(models["binary"]).model_dump()
    table["analysis"]["tensors"] = base64.b64encode(content).decode()
    with pytest.raises(UserError, match="do not fit"):
        Plan.of(Study.checked(table, "It"))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["about=icu-mortality"], "about=RUN/model"),
        (["variables.static.first.log=true"], r"cannot change \[variables\]"),
        (["task.outcome=old"], r"cannot change \[task\]"),
        (["analysis.score=old"], "lowest and the highest"),
        (["analysis.score=died", "analysis.score_range=[0,1]"], "cannot also be an input"),
        (["analysis.scor=old"], "did you mean 'score'"),
    ],
)
def test_mistakes_are_named(models, overrides, cause):
    with pytest.raises(UserError, match=cause):
        validation(models["binary"], *overrides)


def test_a_model_without_privacy_is_shown_to_no_site_unless_its_data_is_public(models, tmp_path):
    replace(TrainedModel.load(models["binary"]), privacy=None).save(tmp_path)
    with pytest.raises(UserError, match="without privacy"):
        validation(tmp_path)
    assert not is_plain(validation(tmp_path, "analysis.public=true"))


@pytest.mark.long
def test_through_real_services(models, tmp_path):
    patients(6000, 6).write_csv(tmp_path / "rows.csv")
    settings = [part for one in (f"about={models['survival']}", *OLD_SCORE) for part in ("--set", one)]
    result = wardfed("simulate", "validation", *settings, "--data", tmp_path / "rows.csv", "--out", tmp_path / "run")
    assert result.returncode == 0, result.stderr
    assert "better than old" in result.stdout
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["bytes_up"]
    assert summary["evaluation"]["figures"]["concordance"]["low"] > 0.72
    assert summary["validation"]["model_digest"] == TrainedModel.load(models["survival"]).digest.hex()
    assert_mistake(
        wardfed("predict", tmp_path / "run/model", "--data", tmp_path / "rows.csv", "--out", tmp_path / "risks.csv"),
        "trained no model",
    )
