"""Made-up blood tests. As in real ones, everybody with a high HbA1c has diabetes, and none of them a low glucose."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from tests.learning.surveys import NUMBER, survey_events, survey_study, trained
from tests.support import events_of
from wardfed.data.events import NOMINAL_ADMISSION, as_events
from wardfed.errors import UserError
from wardfed.learning.cliffs import OutcomeHistograms
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.learning.splits import NEVER
from wardfed.modalities.examples import build_examples
from wardfed.privacy.accounting import epsilon_of
from wardfed_coordinator.simulation.members import load_study_for

CPU = torch.device("cpu")
# A larger ε stands in for a larger cohort.
STUDY = load_study_for("diabetes", ["privacy.epsilon=8", "training.rounds=5", "training.sample_rate=1"], 3)


@pytest.fixture(scope="module")
def patients():
    random, people = np.random.default_rng(0), 15_000
    age = random.uniform(18, 80, people)
    is_ill = random.random(people) < age / 500
    columns = {
        "row": np.ones(people),
        "diabetes": 1.0 * is_ill,
        "age": age,
        "bmi": random.normal(27 + 4 * is_ill, 5),
        "hba1c": np.where(is_ill, random.uniform(5.7, 8, people), random.uniform(3.5, 6.6, people)).round(1),
        "glucose": np.where(is_ill, random.uniform(126, 280, people), random.uniform(80, 200, people)).round(),
    }
    rows = pl.DataFrame(columns).with_columns(subject_id=pl.int_range(people).cast(pl.String), time=NOMINAL_ADMISSION)
    long = rows.unpivot(list(columns), index=["subject_id", "time"], variable_name="code", value_name="numeric_value")
    return build_examples(as_events(long), STUDY)


@pytest.fixture(scope="module")
def plan():
    return Plan.of(STUDY)


def histograms_of(plan):
    return next(one for one in plan.sums if isinstance(one, OutcomeHistograms))


def cliffs_in(plan, examples, seed=0):
    one, state = histograms_of(plan), initial_state(STUDY)
    noise = np.random.default_rng(seed).normal(0, one.largest_deviation, one.length)
    cliffs = one.advance(state, one.contribute(state, LocalData(STUDY, examples, CPU)) + noise)["cliffs"].reshape(-1, 3)
    static = list(STUDY.variables.static.items())
    return {static[int(at)][0]: static[int(at)][1].unscaled(value) for at, value, _ in cliffs if value < NEVER}


@pytest.mark.parametrize("is_reversed", [False, True], ids=["rare outcome", "common outcome"])
def test_cliffs_are_found_where_the_healthy_end(plan, patients, is_reversed):
    examples = replace(patients, labels=abs(is_reversed - patients.labels))
    for seed in range(5):
        assert cliffs_in(plan, examples, seed) == {
            "hba1c": pytest.approx(6.7, abs=0.1),
            "glucose": pytest.approx(203, abs=6),
        }


def test_a_cliff_at_the_low_end_is_found_too(plan, patients):
    mirrored = patients.summaries.copy()
    mirrored[:, 2] *= -1
    assert cliffs_in(plan, replace(patients, summaries=mirrored))["hba1c"] == pytest.approx(2 * 5.75 - 6.7, abs=0.1)


@pytest.mark.parametrize("end", [1, -1])
def test_the_leaves_beyond_a_cliff_take_one_step_at_either_end(end):
    study = survey_study(trees={"depth": 2, "cliffs": 1, "per_round": 1})
    one = next(one for one in Plan.of(study).sums if one.release.name == "leaves")
    total = one.full_deviation * np.concatenate([np.linspace(-1, 1, 8), np.full(8, 30)])
    leaves = one.advance(initial_state(study).updated(cliffs=np.array([0.0, 0.0, end])), total)["leaves"]
    before, beyond = leaves[:8].reshape(2, 4)[::end]
    assert (len(set(before)), len(set(beyond))) == (4, 1)


def test_without_a_cliff_none_is_found(plan, patients):
    shuffled = replace(patients, labels=np.random.default_rng(0).permutation(patients.labels))
    assert not any(
        cliffs_in(plan, examples, seed) for examples in (shuffled, patients.take(np.arange(0))) for seed in range(9)
    )


def test_one_diagnostic_value_gives_a_high_risk_whatever_the_other_says(plan, patients):
    model = trained(plan, patients)
    rows = []
    for person, (hba1c, glucose) in enumerate([(7, 90), (5, 250), (5, 90)]):
        answers = {"gender": 0, "age": 45, "bmi": 22, "hba1c": hba1c, "glucose": glucose}
        rows += [(person, 0, "row"), *((person, 0, *answer) for answer in answers.items())]
    examples = build_examples(events_of(*rows), STUDY, labelled=False)
    by_hba1c, by_glucose, healthy = model.predict(examples)[np.argsort(examples.patient_ids)]
    assert by_hba1c > 0.5 and by_glucose > 0.5 and healthy < 0.02


def test_the_release_is_charged_within_epsilon(plan):
    privacy = plan.privacy
    releases = [one for one in privacy.releases if one.population == "train"]
    assert [one.name for one in releases] == ["scales", "statistics", "correlations", "cliffs", "leaves", "gradient"]
    assert 7.9 < epsilon_of(releases, privacy.delta) <= 8


@pytest.mark.parametrize("rows", [1, 50])
def test_one_patient_moves_the_histograms_by_at_most_their_norm(rows):
    study = survey_study(
        {"series": {"shoes": NUMBER}, "static": {"sugar": NUMBER, "years": NUMBER}}, trees={"cliffs": 1}
    )
    one, others, moves = histograms_of(Plan.of(study)), build_examples(survey_events(100), study), []
    for seed in range(6):
        events = survey_events(rows, seed, "frequent")
        events = events.with_columns(pl.col("numeric_value") * pl.when(code="outcome").then(1).otherwise(1 + seed % 3))
        cohorts = others, others.joined([others, build_examples(events, study)])
        without, with_patient = (one.contribute(initial_state(study), LocalData(study, some, CPU)) for some in cohorts)
        moves.append(np.linalg.norm(with_patient - without))
    assert max(moves) == one.clip_norm == np.sqrt(2)


def test_mistakes_are_named():
    with pytest.raises(UserError, match="depth and cliffs must add up to at most 8"):
        survey_study(trees={"depth": 7, "cliffs": 2})
    with pytest.raises(UserError, match="the study has none"):
        survey_study({"static": {}}, trees={"cliffs": 1})
