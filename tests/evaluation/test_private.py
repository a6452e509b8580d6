"""The evaluation's privacy: who is held out, what reads them, and how much one of them weighs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.learning.devices import CASES, last_sum, random_examples, study_with
from tests.support import events_of, study_for, study_of
from wardfed.errors import UserError
from wardfed.evaluation.holdout import split
from wardfed.evaluation.measurement import Measurement
from wardfed.learning.device import choose_device
from wardfed.learning.in_process import noised_total
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import FeatureLayout
from wardfed.study.schema import Study

SECRET = b"a secret"


def with_evaluation(study, **evaluation):
    return Study.checked(study.model_dump() | {"evaluation": evaluation}, "The study")


@given(st.integers(0, 299), st.binary(min_size=1, max_size=8))
def test_a_patient_is_held_out_whole_whoever_else_is_there(absent, secret):
    study = with_evaluation(study_with(*CASES["hourly"]), holdout=0.3)
    examples = random_examples(study, 300)
    training, held_out = split(examples, study, secret)
    assert not set(training.patients) & set(held_out.patients)
    assert len(training) + len(held_out) == len(examples)
    assert 50 < len(held_out.starts()) < 130
    _, without_one = split(examples.take(examples.patients != absent), study, secret)
    assert set(without_one.patients) == set(held_out.patients) - {absent}
    assert set(split(examples, study, secret + b"!")[1].patients) != set(held_out.patients)


@pytest.mark.parametrize("setting", ["purpose=feasibility", "evaluation.holdout=0"])
def test_without_an_evaluation_nobody_is_held_out(examples, setting):
    study = study_for(3, setting)
    assert not len(split(examples, study, SECRET)[1])
    assert {release.population for release in Plan.of(study).privacy.releases} == {"train"}


@pytest.mark.parametrize("algorithm", ["fedsgd", "fedavg"])
def test_each_sum_reads_only_the_population_that_it_is_charged_to(examples, algorithm):
    settings = "variables.scaling=z-score", "variables.statistics=private", "training.sample_rate=1"
    study = study_for(3, "training.rounds=1", f"training.algorithm={algorithm}", *settings)
    plan, (training, held_out) = Plan.without_privacy(study), split(examples, study, SECRET)

    def vectors(*populations):
        local = plan.prepare(LocalData(study, populations[0], choose_device("cpu"), populations[1]))
        return [private_sum.contribute(initial_state(study), local) for private_sum in plan.sums]

    whole = vectors(training, held_out)
    for population, fewer in (
        ("train", vectors(training.take(np.arange(20, len(training))), held_out)),
        ("holdout", vectors(training, held_out.take(np.arange(20, len(held_out))))),
    ):
        changed = [not np.allclose(one, other, atol=1e-4) for one, other in zip(whole, fewer, strict=True)]
        assert changed == [private_sum.release.population == population for private_sum in plan.sums]


@pytest.mark.parametrize("case", ["transformer", "wide", "hourly", "cnn classes", "lstm regression"])
@given(seed=st.integers(0, 2**32), spread=st.sampled_from([0, 1, 1e30]), cuts=st.booleans())
def test_one_patient_moves_the_whole_vector_by_at_most_one(case, seed, spread, cuts):
    subgroups = {"z": {"cuts": [-0.5, 0.5]}} if cuts else {}
    study = with_evaluation(study_with(*CASES[case]), subgroups=subgroups, most_examples=4, most_positives=2)
    examples, random = random_examples(study, 6), np.random.default_rng(seed)
    examples.summaries[:, FeatureLayout(study).static["measured"]] = 1
    examples = replace(examples, labels=random.choice(np.float32([0, 1, 1, np.nan]), len(examples)))
    outputs = spread * random.normal(size=(len(examples), study.task.outputs))
    outputs[random.random(len(outputs)) < 0.1] = random.choice([np.nan, np.inf])
    measurement = Measurement(study)
    whole = measurement.of(examples, outputs)
    for patient in range(6):
        others = examples.patients != patient
        moved = whole - measurement.of(examples.take(others), outputs[others])
        assert np.linalg.norm(moved) <= 1 + 1e-9
        np.testing.assert_allclose(moved, measurement.of(examples.take(~others), outputs[~others]), atol=1e-12)


@pytest.mark.parametrize("case", ["transformer", "wide", "linear"])
def test_no_bit_of_a_held_out_patients_score_depends_on_the_others(case, monkeypatch):
    study, seen = study_with(*CASES[case]), []
    examples, (_, state) = random_examples(study, 150), last_sum(study)
    monkeypatch.setattr(Measurement, "of", lambda self, held_out, outputs, clipped: seen.append(outputs))
    for held_out in (examples, examples.take(examples.patients > 0)):
        Plan.of(study).sums[-1].contribute(state, LocalData(study, examples, choose_device("cpu"), held_out))
    assert np.array_equal(seen[0][examples.patients > 0], seen[1])


def test_the_patient_is_drawn_and_not_the_stay():
    study = study_of(
        {"examples": "each", "window_hours": 1}, {"static": {"age": {"normal": [0, 9], "plausible": [0, 9]}}}
    )
    stays = [(patient, *event) for patient in range(400) for event in ((0, "start", "emergency"), (5, "outcome", 1))]
    assert 15 < len(split(build_examples(events_of(*stays), study), study, SECRET)[1]) < 70


@pytest.mark.parametrize(
    ("task", "evaluation", "most"),
    [
        ({"examples": "each"}, {}, 1),
        ({"examples": "each"}, {"most_examples": 4}, 4),
        ({"examples": "each"}, {"most_positives": 2}, 8),
        ({"examples": "each"}, {"most_examples": None}, 8),  # As an earlier release signed it.
        ({"examples": "each", "outcome": "start", "label": "occurs"}, {}, 8),
        ({"examples": "hourly"}, {}, 25),
    ],
)
def test_how_many_examples_of_a_patient_count_and_that_the_signed_bytes_keep_it(task, evaluation, most):
    study = study_of({"window_hours": 24} | task, {"categories": {"ward": [1]}}, evaluation=evaluation)
    assert study.most_scored_examples == Study.from_bytes(study.to_bytes()).most_scored_examples == most


def test_a_patients_examples_share_one_weight():
    study = study_with(*CASES["dense"])
    examples, measurement = random_examples(study, 30), Measurement(study)
    (counted,), *_ = measurement.opened(measurement.of(examples, np.zeros((len(examples), 1))), 0)
    cases = sum(examples.labels[examples.patients == patient].mean() for patient in range(30))
    assert counted.histogram.counts.sum(-1) == pytest.approx([30 - cases, cases])


def test_a_lone_patient_uses_the_whole_bound():
    study = study_for(3, "evaluation.subgroups={age={cuts=[65]}}")
    examples = random_examples(study, 1)
    examples.summaries[:] = 1
    assert np.linalg.norm(Measurement(study).of(examples, np.zeros((1, 1)))) == pytest.approx(1)


def test_empty_sites_send_the_planned_noise_and_the_model_knows_how_much(examples):
    plan = Plan.of(study := study_for(3, "evaluation.subgroups={icu_type={}, gender={}, age={cuts=[40, 60, 80]}}"))
    last, state = plan.sums[-1], initial_state(study)
    vector = last.contribute(state, LocalData(study, examples, choose_device("cpu")))
    total = noised_total(last, [vector] * 3)
    planned = last.release.noise_multiplier * (3 / 2) ** 0.5
    assert total.std() == pytest.approx(planned, rel=0.1)
    model = plan.result_from(last.advance(state, total))
    assert model._evaluation["deviation"] == pytest.approx(planned, rel=0.002)


@pytest.mark.parametrize(
    "subgroups",
    ["{lactate={}}", "{age={}}", "{gender={cuts=[1]}}", "{age={cuts=[70, 50]}}", "{age={cuts=[1e6]}}", "{race={}}"],
)
def test_subgroups_that_the_features_cannot_show_are_refused(subgroups):
    with pytest.raises(UserError, match=r"evaluation\.subgroups\.\w+ must be"):
        study_for(3, f"evaluation.subgroups={subgroups}")
