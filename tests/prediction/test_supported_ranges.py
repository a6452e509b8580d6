import numpy as np
import polars as pl
import pytest
import torch

from tests.learning.surveys import survey_study
from tests.support import study_of
from wardfed.data.events import NOMINAL_ADMISSION, as_events
from wardfed.history import History
from wardfed.learning.checkpoint import Checkpoint
from wardfed.learning.in_process import noised_total
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.modalities.examples import build_examples
from wardfed.prediction.supported_ranges import supported_ranges
from wardfed.results.model import TrainedModel

NUMBERS = {
    "years": {"normal": [30, 70], "plausible": [0, 120]},
    "build": {"normal": [20, 35], "plausible": [8, 120], "log": True, "weight": 0.3},
    "mood": {"normal": [2, 8], "plausible": [0, 10]},
}
PRIVATE = {"scaling": "z-score", "statistics": "private"}
PLAUSIBLE = {name: tuple(number["plausible"]) for name, number in NUMBERS.items()}


def study_with(**variables):
    task, privacy = {"window_hours": 0, "horizon_hours": 0}, {"statistics_share": 0.08}
    return study_of(task, {"static": NUMBERS} | variables, 5, privacy=privacy, model={"kind": "linear"})


def histograms_of(study, people):
    """The plan, and its first sum's total without noise. Nobody is under 18 or over 82."""
    random = np.random.default_rng(0)
    columns = {
        "start": np.ones(people),
        "outcome": np.zeros(people),
        "years": random.integers(18, 83, people),
        "build": random.lognormal(np.log(28), 0.25, people),
        "mood": random.uniform(0, 10, people),
    }
    rows = pl.DataFrame(columns).with_columns(subject_id=pl.int_range(people).cast(pl.String), time=NOMINAL_ADMISSION)
    events = as_events(
        rows.unpivot(list(columns), index=["subject_id", "time"], variable_name="code", value_name="numeric_value")
    )
    plan, local = Plan.of(study), LocalData(study, build_examples(events, study), torch.device("cpu"))
    return plan, plan.sums[0].contribute(initial_state(study), local)


def state_from(plan, counts, seed=0):
    noise = np.random.default_rng(seed).normal(0, plan.sums[0].largest_deviation, len(counts))
    return plan.sums[0].advance(initial_state(plan.study), counts + noise)


@pytest.mark.parametrize("scaling", [PRIVATE, {}], ids=["private scales", "public scales"])
def test_a_range_ends_where_the_patients_do(scaling):
    plan, counts = histograms_of(study_with(supported_ranges=True, **scaling), 3300)
    for seed in range(20):
        ranges = supported_ranges(plan.result_from(state := state_from(plan, counts, seed)))
        assert 10 <= ranges["years"][0] <= 20 and 80 <= ranges["years"][1] <= 90
        assert 10 <= ranges["build"][0] <= 19 and 42 <= ranges["build"][1] <= 70
        assert ranges["mood"] == (0, 10)
        assert np.array_equal(state["scales"], initial_state(plan.study)["scales"]) == (not scaling)


def test_noise_does_not_shut_out_most_of_a_small_cohort():
    plan, counts = histograms_of(study_with(supported_ranges=True), 500)
    ends = np.array([supported_ranges(plan.result_from(state_from(plan, counts, seed)))["years"] for seed in range(20)])
    assert np.mean(np.diff(ends.clip(18, 82))) > 0.8 * (82 - 18)


def test_nothing_is_claimed_of_pure_noise_or_of_public_scales():
    plan = Plan.of(study_with(supported_ranges=True))
    assert supported_ranges(plan.result_from(state_from(plan, np.zeros(plan.sums[0].length)))) == PLAUSIBLE
    study = study_with(scaling="z-score")
    assert supported_ranges(Plan.of(study).result_from(initial_state(study))) == PLAUSIBLE


@pytest.mark.parametrize(("scaling", "expected"), [("z-score", (0, 107)), ("min-max", (10, 90))])
def test_a_model_without_ranges_falls_back_on_its_private_scales(scaling, expected):
    plan, counts = histograms_of(study_with(**PRIVATE | {"scaling": scaling}), 10_000)
    assert supported_ranges(plan.result_from(state_from(plan, counts)))["years"] == pytest.approx(expected, abs=2)


def test_a_pile_at_one_end_leaves_the_other_open_and_an_end_near_normal_reaches_it():
    plan = Plan.of(study_with(**PRIVATE))
    piled = initial_state(plan.study).updated(scales=np.array([0, 0, -0.7, 0.5, 0.5, 0.3]))
    assert supported_ranges(plan.result_from(piled))["mood"] == (0, 10)
    plan = Plan.of(study_with(supported_ranges=True))
    state = initial_state(plan.study).updated(ranges=np.array([-0.125, 0.3, -0.4, 1, -3, 3]))
    assert supported_ranges(plan.result_from(state)) == {"years": (45, 70), "build": (20, 47), "mood": (0, 10)}


def test_ranges_cost_nothing_beside_private_scales_and_are_charged_without_them():
    releases = [Plan.of(study_with(**PRIVATE, supported_ranges=wanted)).privacy.releases for wanted in (True, False)]
    assert releases[0] == releases[1]
    assert Plan.of(study_with(supported_ranges=True)).privacy.releases == releases[0]
    assert "scales" not in {one.name for one in Plan.of(study_with()).privacy.releases}


def test_ranges_are_in_the_digest_the_checkpoint_and_the_saved_model(tmp_path):
    plan, counts = histograms_of(study_with(supported_ranges=True), 3000)
    state = plan.sums[0].advance(initial_state(plan.study), noised_total(plan.sums[0], [counts / 5] * 5))
    assert state.updated(ranges=state["ranges"] / 2).digest != state.digest
    assert Checkpoint.from_bytes(Checkpoint(state, History()).to_bytes()).state.digest == state.digest
    plan.result_from(state).save(tmp_path)
    assert supported_ranges(TrainedModel.load(tmp_path))["years"][1] < 95


def test_a_model_of_categories_alone_has_no_ranges():
    study = survey_study({"static": {}, "least_correlation": 0.1})
    assert supported_ranges(Plan.without_privacy(study).result_from(initial_state(study))) == {}
