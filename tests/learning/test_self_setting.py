"""Studies that state no scale, start, clip norm or step."""

import hashlib
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.isotonic import isotonic_regression
from sklearn.metrics import roc_auc_score

from tests.learning.surveys import survey_events, trained
from tests.services import PLAIN_KERNELS
from tests.support import ROOT, busy_weights, study_of
from wardfed import portable
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.quantiles import BINS
from wardfed.learning.recipe import initial_state
from wardfed.modalities.examples import build_examples
from wardfed.models.curves import CURVES, SHAPE
from wardfed.models.inputs import Examples

CPU = torch.device("cpu")
TASKS = {
    "binary": ({}, [0, 1]),
    "multi-class": ({"classes": ["a", "b", "c"]}, [0, 1, 2]),
    "regression": ({"typical": [2, 8]}, [-1e30, 3, 5, 1e30]),
    "survival": ({"time": "days", "horizon": 30}, [1e-9, 0.6, -0.8, -1]),
}


def untuned(kind="binary", widest=200, examples="each", **tables):
    task = {"kind": kind, "examples": examples, "window_hours": 0, "horizon_hours": 0} | TASKS[kind][0]
    static = {name: {"plausible": [-100, widest]} for name in ("sugar", "years", "shoes")}
    variables = {"static": static, "categories": {"smoker": ["never", "once", "still"]}}
    tables = {"model": {"kind": "linear"}, "training": {"sample_rate": 1}, "evaluation": {"holdout": 0}} | tables
    return study_of(task, variables, sets_itself=True, **tables)


def people(study, count, seed=0):
    return build_examples(survey_events(count, seed), study)


def states_after(plan, totals):
    state = initial_state(plan.study)
    for one in plan.sums:
        yield one, state
        state = one.advance(state, totals(one, state))


@pytest.mark.parametrize(("kind", "stays"), [(kind, stays) for kind in TASKS for stays in (1, 64)])
def test_one_extreme_patient_moves_each_sum_by_at_most_its_bound(kind, stays):
    study = untuned(kind, examples="each" if stays > 1 else "first", training={"rounds": 2, "sample_rate": 1})
    random, cohort = np.random.default_rng(0), people(untuned(examples=study.task.examples), 300)
    cohort = replace(cohort, labels=random.choice(np.float32(TASKS[kind][1]), len(cohort)))
    extreme = replace(
        cohort.take(np.zeros(stays, np.intp)),
        patients=np.full(stays, 300),
        summaries=np.full((stays, cohort.summaries.shape[1]), 3, np.float32),
        labels=np.full(stays, TASKS[kind][1][-1], np.float32),
    )
    without, together = (LocalData(study, one, CPU) for one in (cohort, Examples.joined([cohort, extreme])))
    seen = []
    for one, state in states_after(Plan.of(study), lambda one, state: one.contribute(state, without)):
        change = np.linalg.norm(one.contribute(state, together) - one.contribute(state, without))
        assert 0 < change <= one.heaviest, one.release.name
        seen.append(one.release.name)
    assert seen[:4] == ["locations", "quantiles", "statistics", "gradient"]


@pytest.mark.parametrize("kind", TASKS)
@pytest.mark.parametrize("size", [0, 1, 1e3, 1e9])
def test_no_total_can_make_the_state_or_a_contribution_infinite(kind, size):
    study = untuned(kind, training={"rounds": 3, "sample_rate": 1})
    local, random = LocalData(study, people(untuned(), 20), CPU), np.random.default_rng(0)
    for one, state in states_after(Plan.of(study), lambda one, _: random.normal(0, size, one.length)):
        assert np.isfinite(one.contribute(state, local)).all()
        assert np.isfinite(state["weights"]).all()


def digest_of_states():
    digest, random = hashlib.sha256(), np.random.default_rng(0)
    for kind in TASKS:
        plan = Plan.of(untuned(kind, examples="first", training={"rounds": 5}))
        for _, state in states_after(plan, lambda one, _: random.integers(-200, 4000, one.length) / 8):
            digest.update(b"".join(state[name].tobytes() for name in ("weights", "heights", "settings", "step")))
    return digest.hexdigest()


def test_every_cpu_works_out_the_same_states():
    code = f"from {__name__} import digest_of_states; print(digest_of_states())"
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | PLAIN_KERNELS, cwd=ROOT, text=True)
    assert printed.strip() == digest_of_states()


@pytest.mark.parametrize("widest", [200, 1000])
def test_a_generous_range_is_enough_to_learn_a_curve_and_the_mean_risk(widest):
    study = untuned(widest=widest)
    unseen = people(study, 8000, seed=1)
    risks = trained(Plan.of(study), people(study, 8000)).predict(unseen)
    assert roc_auc_score(unseen.labels, risks) > 0.88  # A straight line in sugar reaches 0.65.
    assert risks.mean() == pytest.approx(unseen.labels.mean(), abs=0.02)


def bend_shown_for(log_odds_of):
    """Returns the height of a number's third curve, from the expected counts of 9,000 patients."""
    plan = Plan.of(untuned(examples="first"))
    locations, quantiles = plan.sums[:2]
    state = locations.advance(initial_state(plan.study), np.full(locations.length, 1e4))
    scores = norm.ppf((np.arange(BINS) + 0.5) / BINS)
    having = 9000 / BINS / (1 + np.exp(-log_odds_of(scores)))
    state = quantiles.advance(state, np.tile(np.append(9000 / BINS - having, having), 3))
    return np.ptp(state["heights"].reshape(3, CURVES, -1)[0, SHAPE])


def test_a_steep_line_shows_no_bend_where_its_risk_nears_0_or_1_but_a_threshold_does():
    assert bend_shown_for(lambda scores: 4 * scores) < 0.1
    assert bend_shown_for(lambda scores: np.where(scores > 1, 2.0, -2.0)) > 1


def test_clipping_does_not_lower_the_risk_of_a_rare_outcome():
    study = untuned()
    cohort = people(study, 20_000)
    cohort = replace(cohort, labels=cohort.labels * (np.random.default_rng(0).random(len(cohort)) < 0.1))
    assert trained(Plan.of(study), cohort).predict(cohort).mean() == pytest.approx(cohort.labels.mean(), rel=0.1)


def test_a_run_learns_even_if_its_statistics_are_all_lost():
    study = untuned()
    plan, cohort = Plan.of(study), people(study, 8000)
    state, local = initial_state(study), LocalData(study, cohort, CPU)
    for one in plan.sums[3:]:
        state = one.advance(state, one.contribute(state, local))
    assert roc_auc_score(cohort.labels, plan.result_from(state).predict(cohort)) > 0.55


def test_a_stated_key_wins():
    study = untuned(model={"kind": "linear", "logit_offset": -5}, training={"clip_norm": 0.01, "sample_rate": 1})
    local, plan = LocalData(study, people(study, 1).take(np.arange(1)), CPU), Plan.of(study)
    gradient, state = list(states_after(plan, lambda one, state: one.contribute(state, local)))[3]
    assert not state["weights"].any()
    contribution = gradient.contribute(state.updated(weights=busy_weights(study) - 9), local)
    assert np.linalg.norm(contribution) <= 0.01
    assert gradient.clip_norm == 0.01


def test_only_an_hourly_task_has_the_timing_of_tests_by_default():
    def timing(examples, **variables):
        task = {"examples": examples, "window_hours": 12} | ({"horizon_hours": 6} if examples == "hourly" else {})
        study = study_of(task, {"series": {"pulse": {"plausible": [0, 300]}}, **variables}, sets_itself=True)
        return {"recent", "renewed"} & set(study.variables.summaries)

    assert timing("hourly") == {"recent", "renewed"}
    assert timing("first") == set()
    assert timing("first", summaries=["mean", "recent"]) == {"recent"}


def test_all_releases_fit_in_epsilon():
    assert 1.58 < Plan.of(untuned("survival", examples="first")).privacy.epsilon <= 1.6


@settings(max_examples=50)
@given(st.lists(st.floats(0.005, 0.995), min_size=1, max_size=20).map(np.array))
def test_portable_arithmetic_agrees_with_the_libraries(shares):
    np.testing.assert_allclose(portable.log(shares), np.log(shares), atol=1e-8)
    np.testing.assert_allclose(portable.exp(20 * shares - 10), np.exp(20 * shares - 10), rtol=1e-7)
    np.testing.assert_allclose(portable.normal_scores(shares), norm.ppf(shares), atol=0.06)
    np.testing.assert_allclose(portable.isotonic(shares), isotonic_regression(shares))


def test_the_time_of_a_sum_allows_for_each_class(monkeypatch):
    def allowances(classes):
        monkeypatch.setitem(TASKS, "multi-class", ({"classes": list(range(classes))}, []))
        plan = Plan.of(untuned("multi-class", examples="first"))
        local = plan.prepare(LocalData(plan.study, people(untuned(), 2000), CPU))
        return np.array([one.seconds(initial_state(plan.study), local) for one in plan.sums[:3]])

    assert (allowances(1000) > 2 * allowances(3)).all()
