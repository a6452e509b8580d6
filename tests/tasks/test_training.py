import numpy as np
import polars as pl
import pytest
import torch
from sklearn.metrics import roc_auc_score

from tests.support import busy_weights, events_of, study_of
from wardfed.analyses.analysis import findings_in
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.learning.fine_tuning import fine_tune
from wardfed.learning.in_process import noised_total, run_in_process, train_in_process
from wardfed.learning.local import LocalData
from wardfed.learning.model_state import load_state
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import FeatureLayout
from wardfed.models.network import Network
from wardfed.models.weights import get_weights
from wardfed_coordinator.simulation.members import load_study_for

CPU = torch.device("cpu")
KINDS = ["transformer", "cnn", "lstm", "linear"]
X = {"normal": [-0.5, 0.5], "plausible": [-9, 9]}
HOURLY = {"examples": "hourly", "window_hours": 9}


def split(examples, sites=3):
    return [examples.take(examples.patients % sites == site) for site in range(sites)]


def pairs(label, patients=3000):
    values = np.random.default_rng(0).uniform(-1, 1, (patients, 2)).tolist()
    rows = [
        [(n, 0, "start"), (n, 0, "x", x), (n, 0, "y", y), (n, 0, "outcome", label(x, y))]
        for n, (x, y) in enumerate(values)
    ]
    return events_of(*(row for own in rows for row in own))


def trained(task, events, private=True, **tables):
    study = study_of({"window_hours": 0} | task, {"static": {"x": X, "y": X}}, **tables)
    examples = build_examples(events, study)
    model = run_in_process(Plan.of(study) if private else Plan.without_privacy(study), split(examples))
    return model, examples


def test_a_multi_class_head_gives_each_class_its_probability():
    events = pairs(lambda x, y: "up" if y > 0.3 else "left" if x < 0 else "right")
    model, examples = trained({"kind": "multi-class", "classes": ["left", "right", "up"]}, events)
    probabilities = model.predict(examples)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    assert (probabilities.argmax(1) == examples.labels).mean() > 0.85


@pytest.mark.parametrize("log", [False, True])
def test_a_regression_head_predicts_in_the_labels_unit(log):
    events = pairs(lambda x, y: 100 * 2**x if log else 125 + 75 * x)
    model, examples = trained(
        {"kind": "regression", "typical": [50, 200], "log": log}, events, training={"clip_norm": 1.0}
    )
    assert np.abs(model.predict(examples) / examples.labels - 1).mean() < 0.08


def test_fusion_learns_what_no_sum_of_the_inputs_can():
    events, scores = pairs(lambda x, y: int(x * y > 0), 600), []
    for fusion in (0, 16):
        model, examples = trained({}, events, private=False, model={"fusion": fusion}, training={"rounds": 80})
        scores.append(roc_auc_score(examples.labels, model.predict(examples)))
    assert scores[0] < 0.6 < 0.95 < scores[1]


@pytest.mark.parametrize("kind", KINDS)
def test_each_sequence_model_learns_an_order_that_the_summaries_hide(kind):
    def stay(patient):
        values = [0, 2, -2, 0] if patient % 2 else [0, -2, 2, 0]
        return [
            (patient, 0, "start"),
            (patient, 9, "outcome", patient % 2),
            *((patient, at, "x", x) for at, x in enumerate(values)),
        ]

    study = study_of(
        {"window_hours": 4, "token_hours": 1},
        {"series": {"x": X}},
        model={"kind": kind},
        training={"learning_rate": 0.01, "sample_rate": 1.0},
    )
    examples = build_examples(events_of(*(row for patient in range(120) for row in stay(patient))), study)
    scores = train_in_process(Plan.without_privacy(study), split(examples)).predict(examples)
    assert roc_auc_score(examples.labels, scores.round(4)) == (0.5 if kind == "linear" else 1)


def ragged(study, patients=12):
    random = np.random.default_rng(0)
    rows = [(n, 0, "start") for n in range(patients)]
    for patient, hour in ((n, hour) for n in range(patients) for hour in range(1 + n % 9)):
        rows += [(patient, hour, "x", random.normal()), (patient, hour, "outcome", int(random.integers(2)))]
    return build_examples(events_of(*rows), study)


@pytest.mark.parametrize("kind", KINDS)
def test_an_hours_prediction_ignores_later_hours_and_other_patients(kind):
    study = study_of(HOURLY, {"series": {"x": X}}, model={"kind": kind} | ({} if kind == "linear" else {"layers": 2}))
    model, examples = (
        Plan.of(study).result_from(initial_state(study).updated(weights=busy_weights(study))),
        ragged(study),
    )
    early = np.flatnonzero(examples.patients == 8)[:4]
    np.testing.assert_allclose(model.predict(examples.take(early)), model.predict(examples)[early], atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_patients_of_unequal_length_are_each_clipped_whole(kind):
    study = study_of(
        HOURLY, {"series": {"x": X}}, model={"kind": kind}, training={"sample_rate": 1.0, "clip_norm": 1.5}
    )
    state, examples = initial_state(study).updated(weights=busy_weights(study)), ragged(study)
    private_sum = Plan.of(study).sums[1]
    network, expected, norms = load_state(state, Network(study)), 0, []
    for own in split(examples, 12):
        summaries, tokens, labels = (torch.from_numpy(part)[None] for part in (own.summaries, own.tokens, own.labels))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            network(summaries, tokens)[..., 0], labels, reduction="sum"
        )
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(network.parameters()))])
        norms.append(gradient.norm().item())
        expected += gradient.numpy() * min(1, private_sum.gradient_norm / norms[-1])
    assert min(norms) < 1.5 < max(norms)
    np.testing.assert_allclose(private_sum.contribute(state, LocalData(study, examples, CPU)), expected, atol=1e-4)


def test_a_long_stay_does_not_change_how_other_patients_are_clipped():
    """Their two examples nearly cancel, so a margin for rounding would weigh heavily on their norms."""
    study = study_of(
        {"window_hours": 0, "examples": "each"},
        {"static": {"x": X, "y": X}, "codes": {"z": {"buckets": 40}}},
        model={"fusion": 32},
        training={"sample_rate": 1.0, "clip_norm": 1e-3},
    )

    def stays(patient, count):
        return [(patient, at, *event) for at in range(count) for event in [("start",), ("x", 1), ("outcome", at % 2)]]

    others = [row for patient in range(500) for row in stays(patient, 2)]
    state = initial_state(study).updated(weights=busy_weights(study))
    network, one = load_state(state, Network(study)), build_examples(events_of(*stays(0, 2)), study)
    network.head.weight.data *= 30
    network.wide.bias.data += 0.01 - network(torch.from_numpy(one.summaries), torch.from_numpy(one.tokens))[0].data
    state, gradient = state.updated(weights=get_weights(network)), Plan.of(study).sums[1]
    without, with_patient = (
        gradient.contribute(state, LocalData(study, build_examples(events_of(*others, *extra), study), CPU))
        for extra in ([], stays(500, 20))
    )
    assert np.linalg.norm(with_patient - without) <= 1.001e-3


@pytest.mark.parametrize(
    ("scaling", "statistics", "given"),
    [
        ("z-score", "public", {"mean": 1.0, "deviation": 0.577}),
        ("z-score", "private", {}),
        ("min-max", "public", {"range": [0, 2]}),
        ("min-max", "private", {}),
    ],
)
def test_numbers_are_scaled_by_public_or_private_statistics(scaling, statistics, given):
    number = X | given | {"weight": 2.0}
    variables = {"scaling": scaling, "statistics": statistics, "series": {"x": number}, "static": {"y": X}}
    study = study_of({"window_hours": 0}, variables)
    events = pairs(lambda x, y: 0, 12_000).filter(pl.col("code") != "y")
    examples = build_examples(events.with_columns(pl.col("numeric_value") + (pl.col("code") == "x")), study)
    plan, state = Plan.of(study), initial_state(study)
    assert plan.privacy.releases[0].name == ("scales" if statistics == "private" else "statistics")
    vectors = [plan.sums[0].contribute(state, LocalData(study, share, CPU)) for share in split(examples)]
    scaler = load_state(plan.sums[0].advance(state, noised_total(plan.sums[0], vectors)), Network(study)).scaling
    summaries, layout = scaler.of_summaries(torch.from_numpy(examples.summaries)).numpy(), FeatureLayout(study)
    for values in (
        summaries[:, layout.series["last"]] / 2,
        scaler.of_tokens(torch.from_numpy(examples.tokens))[:, 0, 0].numpy(),
    ):
        found = (values.mean(), values.std()) if scaling == "z-score" else (values.min(), values.max())
        assert found == pytest.approx((0, 1), abs=0.08)
    assert not summaries[:, layout.static["first"]].any()


@pytest.mark.long
def test_feasibilitys_intervals_cover_the_truth_and_are_narrow_enough_to_use():
    study = load_study_for("feasibility", [], 5)
    plan, examples = Plan.of(study), build_examples(synthetic_icu_events(8000), study)
    assert (len(plan.sums), plan.privacy.epsilon) == (1, pytest.approx(0.1, abs=1e-3))
    has_albumin = FeatureLayout(study).presence(examples.summaries)[:, study.variables.names.index("albumin")]
    truths = 8000, examples.labels.mean(), has_albumin.mean()
    assert 0.3 < truths[2] < 0.6
    results = [findings_in(run_in_process(plan, split(examples, 5)), 5) for _ in range(200)]
    picked = [(one["patients"], one["outcome"]["death_in_hospital"], one["coverage"]["albumin"]) for one in results]
    for truth, found, widest in zip(truths, zip(*picked, strict=True), (250, 0.025, 0.11), strict=True):
        assert np.mean([one["low"] <= truth <= one["high"] for one in found]) > 0.87
        assert 0.7 < np.std([one["estimate"] for one in found]) * 2 * 1.96 / (found[0]["high"] - found[0]["low"]) < 1.3
        assert found[0]["high"] - found[0]["low"] < widest


@pytest.mark.parametrize(
    ("task", "label", "expected"),
    [
        ({"kind": "regression", "typical": [0, 10]}, lambda x, y: 7 + x, {"outcome": 7}),
        ({"kind": "multi-class", "classes": [1, 2]}, lambda x, y: 1 + (x > 0.5), {"1": 0.75, "2": 0.25}),
    ],
)
def test_feasibility_of_other_kinds_of_task_and_of_nobody(task, label, expected):
    result, examples = trained(task, pairs(label), private=False, purpose="feasibility")
    found = {name: one["estimate"] for name, one in findings_in(result, 3)["outcome"].items()}
    assert found == pytest.approx(expected, abs=0.03)
    empty = run_in_process(Plan.without_privacy(result.study), split(examples.take(np.arange(0))))
    assert findings_in(empty, 3)["coverage"] is None


def test_fine_tuning_fits_a_site_that_is_unlike_the_rest_and_is_not_private():
    shared, _ = trained({}, pairs(lambda x, y: int(x > 0)))
    own = build_examples(pairs(lambda x, y: int(x + y > 0), 1000), shared.study)
    tuned = fine_tune(shared, own, CPU, most_epochs=30)
    before, after = (roc_auc_score(own.labels, model.predict(own)) for model in (shared, tuned.model))
    assert (after > before + 0.03, tuned.loss_after < tuned.loss_before, tuned.model.privacy) == (True, True, None)
