"""Training a survival model: its private baseline, its calibration, and their bounds."""

import numpy as np
import pytest
import torch

from tests.prediction.small_models import KINDS
from tests.support import busy_weights, events_of, study_of
from tests.tasks.lifetimes import TASK, labels_of, lifetimes
from wardfed.evaluation.measurement import Measurement
from wardfed.learning.in_process import train_in_process
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.metrics.survival import exact_figures_of_times
from wardfed.modalities.examples import build_examples
from wardfed.results.exact_metrics import exact_figures
from wardfed_coordinator.simulation.hazard_models import Cox

CPU = torch.device("cpu")
X = {"plausible": [-9, 9]}
STUDY = study_of(TASK, {"static": {"x": X}}, sets_itself=True, model={"kind": "linear"})


def cohort(study, values, times, is_event, patients=None):
    rows = [
        (patient, hour, *event)
        for hour, (patient, x, time, has) in enumerate(
            zip(patients or range(len(values)), values, times, is_event, strict=True)
        )
        for event in [("start",), ("x", float(x)), ("futime", float(time)), ("outcome", int(has))]
    ]
    return build_examples(events_of(*rows), study)


def sites_of(examples):
    return [examples.take(examples.patients % 3 == site) for site in range(3)]


def sum_named(study, name):
    return next(one for one in Plan.of(study).sums if one.release.name == name)


@pytest.mark.parametrize(
    ("examples", "name"),
    [(examples, name) for examples in ("first", "each") for name in ("statistics", "evaluation")]
    + [("first", "calibration")],
)
def test_one_patient_moves_a_sum_by_at_most_its_bound(examples, name):
    study = study_of(TASK | {"examples": examples}, {"static": {"x": X}}, sets_itself=True)
    private_sum, random = sum_named(study, name), np.random.default_rng(0)
    state = initial_state(study).updated(weights=30 * busy_weights(study))
    others = [random.normal(size=40), *lifetimes(np.zeros(40), random)]

    def total(*extra, stays=0):
        columns = (np.append(own, [value] * stays) for own, value in zip(others, extra, strict=True))
        found = cohort(study, *columns, [*range(40), *[99] * stays])
        return private_sum.contribute(state, LocalData(study, found, CPU, found))

    without = total(0, 0, 0)
    changes = [
        np.linalg.norm(total(x, time, has, stays=50) - without)
        for x in (-9, 9)
        for time, has in [(0, 1), (0, 0), (1, 1), (3e38, 0)]
    ]
    assert 0.5 < max(changes) <= private_sum.heaviest


def test_the_evaluation_orders_events_that_all_come_early():
    examples, private_sum = cohort(STUDY, [0, 0], [0.001, 0.2], [1, 1]), sum_named(STUDY, "evaluation")
    state = initial_state(STUDY).updated(baseline=np.array([0, 0.5, 0.7, 0.9, 0.95, 1]))
    total = private_sum.contribute(state, LocalData(STUDY, examples, CPU, examples))
    rows = Measurement(STUDY).opened(total, 0)[0][0].histogram.counts.sum(-1)
    assert rows == pytest.approx([1, 0, 0, 0, 1, 0, 0])


def test_a_patient_who_opts_out_leaves_the_calibration():
    examples, private_sum = cohort(STUDY, [0, 1], [0.5, 2], [1, 0]), sum_named(STUDY, "calibration")
    (local := LocalData(STUDY, examples, CPU)).leave_out({"0"})
    left, alone = (
        private_sum.contribute(initial_state(STUDY), one) for one in (local, LocalData(STUDY, examples.take([1]), CPU))
    )
    np.testing.assert_allclose(left, alone, atol=1e-6)


@pytest.mark.parametrize("shape", [0.4, 1, 1.5])
def test_the_baseline_and_the_expected_outcomes_follow_the_true_hazard(shape):
    task, labels = STUDY.task, labels_of(*lifetimes(np.full(50_000, -0.5), np.random.default_rng(0), shape))
    start = task.start(task.outcome_statistics(labels, np.arange(len(labels))).mean(0), 0.0)
    times, baseline = torch.tensor([-1 / 16, 1 / 4, -1, torch.nan]), torch.tensor(start.baseline).float()
    assert start.outputs == pytest.approx([-0.5], abs=0.04)
    np.testing.assert_allclose(task.on_baseline(times, baseline), times.sign() * times.abs() ** shape, atol=0.015)
    risk = float(task.expected_outcomes(torch.from_numpy(labels), baseline).mean())
    assert risk == pytest.approx(1 - np.exp(-np.exp(-0.5)), abs=0.008)


@pytest.mark.parametrize("deviation", [0, 1e-3, 0.2, 1e9, np.inf])
def test_any_noise_leaves_a_baseline_that_rises(deviation):
    random = np.random.default_rng(0)
    for size in [0, 1e-4, 0.1, 1, 1e9] * 10:
        start = STUDY.task.start(size * random.normal(size=STUDY.task.statistics_width), deviation)
        assert np.isfinite([*start.outputs, *start.baseline]).all()
        assert (np.diff(start.baseline.astype(np.float32)) > 0).all()
        assert start.curvature > 0


def test_a_private_model_ranks_as_the_truth_does_and_its_mean_risk_is_kaplan_meiers():
    """Most have the event, and early, which is where clipping biases the risk most."""
    random = np.random.default_rng(0)
    values = random.normal(size=9000)
    examples = cohort(STUDY, values, *lifetimes(0.7 + 1.5 * values, random, 0.5, 1.5))
    runs = [exact_figures(train_in_process(Plan.of(STUDY), sites_of(examples)), examples)["figures"] for _ in range(5)]
    truth = exact_figures_of_times(examples.summaries[:, 0].astype(float), examples.labels)
    assert np.median([run["concordance"] for run in runs]) > truth["concordance"] - 0.005
    assert max(abs(run["excess_risk"]) for run in runs) < 0.02


@pytest.mark.parametrize("error", [-0.3, 0.3])
def test_the_calibration_moves_the_intercept_to_the_observed_risk(error):
    count, private_sum, state = 5000, sum_named(STUDY, "calibration"), initial_state(STUDY)
    examples = cohort(STUDY, np.zeros(count), *lifetimes(np.full(count, error), np.random.default_rng(0), 1, 1e9))
    total = private_sum.contribute(state, LocalData(STUDY, examples, CPU))
    assert private_sum.advance(state, total)["weights"][-1] == pytest.approx(error, abs=0.05)
    assert abs(private_sum.advance(state, total / 500)["weights"][-1]) < 0.01  # So few could be noise.


@pytest.mark.long
@pytest.mark.parametrize(("kind", "algorithm"), [("cnn", "fedavg"), *((kind, "fedsgd") for kind in KINDS)])
def test_any_backbone_learns_a_time_from_events(kind, algorithm):
    task = {"kind": "survival", "window_hours": 2, "token_hours": 1, "horizon_hours": 240, "end_events": ["left"]}
    training = {"algorithm": algorithm, "rounds": 10}
    study = study_of(task, {"series": {"x": X}}, sets_itself=True, model={"kind": kind}, training=training)
    random = np.random.default_rng(0)
    values = random.normal(size=3000)
    rows = [
        [(n, 0, "start"), (n, 1, "x", x), (n, 2.1 + 240 * time, "outcome" if has else "left")]
        for n, (x, time, has) in enumerate(zip(values, *lifetimes(values - 0.5, random), strict=True))
    ]
    examples = build_examples(events_of(*(row for own in rows for row in own)), study)
    found = exact_figures(train_in_process(Plan.of(study), sites_of(examples)), examples)["figures"]
    assert found["concordance"] > 0.68
    assert abs(found["excess_risk"]) < 0.05


def test_the_reference_cox_regression_finds_the_true_hazards():
    random = np.random.default_rng(0)
    inputs = random.normal(3, [1, 0.01, 0], (20_000, 3))
    truth = (inputs - 3) @ [0.8, -50, 0] - 0.5
    model = Cox().fit(inputs, labels_of(*lifetimes(truth, random, shape=0.5)))
    assert np.abs(model.predict(inputs) - truth).mean() < 0.04
