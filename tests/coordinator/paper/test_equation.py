"""The printed equation against `predict`."""

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.coordinator.paper.calculator import Calculator
from tests.prediction.small_models import NOTES, busy_model, small_study
from tests.support import events_of, study_of
from wardfed.modalities.examples import build_examples
from wardfed.models.network import Network
from wardfed.results.model import TrainedModel
from wardfed_coordinator import api
from wardfed_coordinator.paper.equation_section import equation_section

TASKS = [
    {},
    {"examples": "each"},
    {"examples": "hourly"},
    {"kind": "survival", "horizon_hours": 240},
    {"kind": "regression", "typical": [2, 20], "log": True},
    {"kind": "regression", "typical": [-3000, 9000]},
    {"kind": "multi-class", "classes": ["home", "ward", "died"], "class_weights": [1, 2, 5]},
]
STATIC = {
    "years": {"normal": [55, 75], "plausible": [0, 120], "knots": [20, 50, 80], "weight": 0.7},
    "marker": {"normal": [0.5, 2], "plausible": [0, 400], "log": True, "weight": 2},
    "balance": {"plausible": [-2e6, 5e6]},
    "acidity": {"normal": [7.35, 7.45], "plausible": [6.5, 8]},
}
SERIES = {
    "pulse": {"normal": [60, 100], "plausible": [10, 300], "weight": 0.6},
    "acid": {"normal": [0.5, 2], "plausible": [0.1, 40], "log": True},
    "flow": {"plausible": [1, 90], "weight": 1.5},
}
WORDS = {
    "categories": {"ward": {"levels": ["east", "west", "north"], "weight": 1.5}},
    "codes": {"diagnosis": {"vocabulary": ["I50", "N17"], "buckets": 4, "characters": 3, "weight": 0.5}},
}
WINDOW = 20


@st.composite
def studies(draw, task):
    has_series = draw(st.booleans())
    variables = {"static": STATIC, "series": SERIES if has_series else {}, **WORDS}
    variables["scaling"] = draw(st.sampled_from(["quantile", "reference", "min-max", "z-score"]))
    variables["imputation"] = draw(st.sampled_from(["normal", "mean"]))
    variables["least_correlation"] = draw(st.sampled_from([0, 0.1])) * ("kind" not in task)
    if draw(st.booleans()):
        variables["summaries"] = draw(st.lists(st.sampled_from(["max", "abs_mean", "renewed", "totals"]), unique=True))
    model = {
        "kind": "linear",
        "logit_offset": draw(st.sampled_from([-2.5, 0.4])),
        "damping": draw(st.sampled_from([0, 0.4])),
    }
    return study_of({"window_hours": WINDOW} | task, variables, model=model)


def random_model(study, random):
    """Every statistic that prepares the inputs is away from its start, and some knots coincide."""
    network = busy_model(study).network()
    tensors = {"centre": random.normal(0, 0.3, network.centre.shape)}
    if network.curves:
        knots = np.sort(random.uniform(-3, 3, network.curves.knots.shape))
        knots[:, 11], knots[:, -4:] = knots[:, 10], knots[:, -5:-4]
        heights = random.normal(0, 0.3, network.curves.heights.shape).cumsum(-1)
        heights[..., -4:] = heights[..., -5:-4]
        tensors |= {"curves.knots": knots, "curves.heights": heights}
    if network.link:
        tensors["link.recalibration"] = np.array([0.83, -0.217])
    if network.selected is not None:
        tensors["selected"] = random.random(network.selected.shape) < 0.7
    for name, values in tensors.items():
        network.get_buffer(name).copy_(torch.from_numpy(values))
    return TrainedModel.of(study, None, network)


def random_record(study, random):
    def reading(number):
        """Usual, cut, implausible, or at the very end of what is plausible."""
        choices = [number.unscaled(random.normal(0, 1.5)), number.unscaled(random.uniform(-5, 5)), *number.plausible]
        return float(f"{random.choice(choices, p=[0.6, 0.3, 0.05, 0.05]):.4g}")

    record = {name: reading(number) for name, number in study.variables.static.items()}
    for name, number in study.variables.series.items():
        hours = random.choice(4 * WINDOW, random.integers(5), replace=False) / 4
        record[name] = [(float(hour), reading(number)) for hour in hours]
    record["ward"] = str(random.choice(["east", "west", "north", "unlisted"]))
    record["diagnosis"] = set(map(str, random.choice(["I50.9", "I50", "N17", "A41", "J18.1"], random.integers(4))))
    return {name: value for name, value in record.items() if random.random() < 0.8}


def rows_of(patient, start, record):
    yield patient, start, "start"
    for name, value in record.items():
        readings = (
            value if isinstance(value, list) else [(0, one) for one in (value if isinstance(value, set) else [value])]
        )
        yield from ((patient, start + hour, name, one) for hour, one in readings)


def assert_agrees(study, seed):
    random = np.random.default_rng(seed)
    model, stays = random_model(study, random), 2 if study.task.examples == "each" else 1
    records = {(patient, stay): random_record(study, random) for patient in range(8) for stay in range(stays)}
    events = events_of(*(row for (patient, stay), one in records.items() for row in rows_of(patient, 100 * stay, one)))
    predicted = model.predict(examples := build_examples(events, study, labelled=False))
    calculator, places = Calculator(equation_section(model)), zip(examples.patients, examples.hours(), strict=True)
    by_hand = [
        calculator.predicted(records[patient, 0], hour=nth)
        if study.task.is_hourly
        else calculator.predicted(records[patient, nth], hour=WINDOW, earlier=nth)
        for patient, nth in places
    ]
    scale = study.task.formula.scale
    np.testing.assert_allclose(np.reshape(by_hand, predicted.shape), predicted, rtol=2e-4, atol=5e-5 * scale)
    assume(np.ptp(predicted) > 0)  # A regression whose every value is cut shows too little to count.


@pytest.mark.parametrize("count", [4, pytest.param(60, marks=pytest.mark.long)])
@pytest.mark.parametrize("task", TASKS, ids=str)
def test_a_reader_with_a_calculator_gets_what_predict_gives(task, count):
    @settings(max_examples=count, deadline=None, derandomize=True)
    @given(studies(task), st.integers(0, 2**16))
    def check(study, seed):
        assert_agrees(study, seed)

    check()


@pytest.mark.long
@pytest.mark.parametrize("options", [{}, {"time": "days", "horizon": 365}])
def test_the_equation_of_a_drafted_study_gives_its_predictions(options):
    random, size = np.random.default_rng(0), 6000
    table = pl.DataFrame(
        {
            "id": np.arange(size),
            "age": random.normal(68, 12, size).round(),
            "marker": np.where(random.random(size) < 0.2, np.nan, random.lognormal(0, 1, size).round(2)),
            "visits": random.poisson(0.6, size),
            "ward": random.choice(["east", "west", "north"], size),
        }
    ).fill_nan(None)
    days = random.exponential(700 * np.exp((68 - table["age"].to_numpy()) / 15)).round() + 1
    table = table.with_columns(dead=days < 400, **({"days": days.clip(max=400)} if options else {}))
    simulation = api.simulate(api.draft_study(table, "dead", **options).study, table, in_process=True, quiet=True)
    assert simulation.summary["simulated"] and simulation.summary["date"]
    model = simulation.model
    calculator = Calculator(equation_section(model._predictor.model))
    predicted = dict(model.predict(table.head(500), strict=False).iter_rows())
    by_hand = {str(row["id"]): calculator.predicted(row)[0] for row in table.head(500).iter_rows(named=True)}
    assert calculator.curves and np.ptp(list(predicted.values())) > 0.3
    assert by_hand == pytest.approx(predicted, abs=2e-5)


def test_a_straight_number_has_its_coefficient_for_one_of_its_own_unit():
    variables = {"scaling": "reference", "static": {"years": {"normal": [50, 70], "plausible": [18, 200]}}}
    network = Network(study := study_of({"window_hours": 0}, variables, model={"kind": "linear", "logit_offset": -1}))
    network.load_stored(
        network.stored_tensors() | {"wide.weight": torch.tensor([[0.8, 0]]), "wide.bias": torch.zeros(1)}
    )
    numbers, terms = equation_section(TrainedModel.of(study, None, network)).tables
    assert numbers.rows == [["years", "", "18 to 200", "18 to 120", "linear"]]
    assert [row[1:] for row in terms.rows] == [["", "−3.40000"], ["value", "0.04000000"], ["is not known", "2.40000"]]


@pytest.mark.parametrize(
    ("study", "reason"),
    [
        (small_study(kind="cnn"), "neural network"),
        (small_study(kind="linear", variables=NOTES), "reads text"),
        (study_of({"window_hours": 0}, WORDS, model={"kind": "linear"}, trees={"rounds": 2}), "boosted trees"),
    ],
)
def test_a_model_without_an_equation_says_why_and_what_to_do(study, reason):
    section = equation_section(busy_model(study))
    assert reason in section.introduction and "wardfed export" in section.introduction
    assert not section.tables and not section.notes


def test_weights_that_a_dishonest_site_spoilt_give_no_equation():
    network = busy_model(study := small_study(kind="linear")).network()
    network.centre[0] = torch.nan
    assert "not finite" in equation_section(TrainedModel.of(study, None, network)).introduction
