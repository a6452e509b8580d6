import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import events_of, study_of
from wardfed.checking.check import Check
from wardfed.data import columns
from wardfed.data.cohort import labels, selection, study_events
from wardfed.data.cohort.tally import Tally
from wardfed.data.ingestion.findings import Findings
from wardfed.errors import UserError
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import FeatureLayout

NUMBER = {"normal": [-0.5, 0.5], "plausible": [-100, 100]}
EVERY_KIND = {
    "summaries": ["min", "max", "mean", "count", "recent", "renewed", "abs_late_mean", "totals"],
    "series": {"x": NUMBER},
    "static": {"age": {"normal": [40, 80], "plausible": [0, 120], "knots": [60, 80, 100]}, "y": NUMBER},
    "categories": {"ward": [1, "North wing"]},
    "codes": {"diagnosis": {"vocabulary": ["I50"], "buckets": 4, "characters": 3, "lookback_hours": 100}},
    "notes": {"encoder": "none", "digest": "0" * 64, "width": 2},
}
TASKS = {
    "first": {"window_hours": 6, "token_hours": 2, "gap_hours": 1},
    "each": {"window_hours": 3, "lookback_hours": 3, "token_hours": 3, "examples": "each", "label": "occurs"},
    "hourly": {"window_hours": 8, "examples": "hourly", "lookback_hours": 2},
    "days": {
        "window_hours": 0,
        "kind": "regression",
        "typical": [1, 2],
        "label": "days-until",
        "include": {"y": {"none_of": [1]}},
    },
}


def lengths(notes):
    return np.array([[len(note), 1] for note in notes], dtype=np.float32)


def built(task, *rows, variables=EVERY_KIND, **options):
    tally = Tally()
    examples = build_examples(events_of(*rows), study_of(task, variables), tally=tally, encoder=lengths, **options)
    return examples, tally


def test_whoever_cannot_be_predicted_is_left_out_with_the_reason():
    task = {"window_hours": 24, "gap_hours": 6, "include": {"age": {"between": [18, 120]}}}
    adults = [(patient, -30 * 8766, "birth") for patient in range(1, 7)]
    examples, tally = built(
        task,
        *adults,
        *[(patient, 0, "start") for patient in (1, 2, 3, 4, 5, 7)],
        *[(1, 30, "outcome", "Yes"), (1, 500, "start"), (1, 600, "outcome", 0)],
        *[(2, 20, "death"), (2, 40, "outcome", 1)],
        (3, 29, "outcome", 0),
        (4, -5, "outcome", 1),
        (5, 40, "outcome", 7),
        *[(7, 0, "age", 12), (7, 40, "outcome", 0)],
    )
    assert (examples.ids.tolist(), examples.labels.tolist()) == (["1"], [1])
    reasons = selection.NOT_FIRST, labels.ENDED_EARLY, labels.OUTCOME_EARLY, labels.NO_OUTCOME, labels.STRANGE_OUTCOME
    assert tally.excluded == dict.fromkeys([*reasons, "the rule on age"], 1)
    assert (tally.patients, tally.without_index) == (7, 1)


def test_each_index_event_is_an_example_labelled_by_what_follows_it():
    task = {"window_hours": 0, "examples": "each", "most_examples": 3, "label": "occurs", "horizon_hours": 720}
    stays = [(1, hour, "start", f"stay-{hour}") for hour in (0, 700, 2000, 2100)]
    examples, tally = built(task | {"outcome": "start"}, *stays, (2, 0, "start"), (2, 720, "x", 1))
    assert examples.ids.tolist() == ["stay-0", "stay-700", "stay-2000", "2"]
    assert (examples.labels.tolist(), examples.sizes().tolist()) == ([1, 0, 1, 0], [3, 1])
    assert np.expm1(examples.summaries[:, -1]) == pytest.approx([0, 1, 2, 0])
    assert tally.excluded == {selection.TOO_MANY: 1}
    assert len(built(task, *stays, labelled=False)[0]) == 4


def test_days_and_classes_as_labels():
    rows = (1, 0, "start"), (1, 36, "outcome", "nursing HOME")
    assert built(TASKS["days"] | {"positive": ["Nursing home"]}, *rows)[0].labels.tolist() == [1.5]
    assert not len(built(TASKS["days"], *rows)[0])
    classes = {"window_hours": 1, "kind": "multi-class", "classes": ["home", "Nursing home", 3]}
    assert built(classes, *rows, (2, 0, "start"), (2, 9, "outcome", 3))[0].labels.tolist() == [1, 2]


def test_hourly_labels_by_value_and_by_onset():
    stay = (1, 0, "start"), (1, 5.5, "death"), (1, 7, "x", 1)
    by_value, _ = built(TASKS["hourly"], *stay, (1, 0, "outcome", 0), (1, 2, "outcome", 1))
    np.testing.assert_array_equal(by_value.labels, [0, np.nan, 1, np.nan, np.nan, np.nan])
    by_onset, _ = built(TASKS["hourly"] | {"label": "occurs", "horizon_hours": 2}, *stay, (1, 3.5, "outcome"))
    np.testing.assert_array_equal(by_onset.labels, [0, 0, 1, 1, np.nan, np.nan])


def test_an_hourly_rule_sees_only_the_first_hour_and_a_death_of_0_is_none():
    rows = [
        (1, 0, "x", 5),
        (1, 0, "death", 0),
        (2, 3, "x", 5),
        *((n, hour, "start") for n in (1, 2) for hour in (0, 4)),
    ]
    examples, _ = built(TASKS["hourly"] | {"include": {"x": {"between": [4, 6]}}}, *rows, labelled=False)
    assert examples.ids.tolist() == 5 * ["1"]


def test_overlapping_windows_give_the_same_rows_in_slices(monkeypatch):
    rows = [
        (n, hour, *event) for n in (1, 2) for hour in range(9) for event in [("start",), ("x", hour / 4), ("y", hour)]
    ]
    task = TASKS["each"] | {"include": {"y": {"none_of": [2]}}}
    rows += [(n, 9000, "last_contact") for n in (1, 2)]
    whole, _ = built(task, *rows)
    monkeypatch.setattr(study_events, "_EVENTS_PER_SLICE", 60)
    assert_same(built(task, *rows)[0], whole)
    assert whole.sizes().tolist() == [8, 8]


def test_hourly_summaries_worked_by_hand():
    examples, _ = built(
        TASKS["hourly"], (1, 0, "start"), (1, 0.5, "x", 1), (1, 1, "x", 2), (1, 8, "x", -3), labelled=False
    )
    series = FeatureLayout(study_of(TASKS["hourly"], EVERY_KIND)).series
    at = {name: examples.summaries[[0, 1, 5, 8], block].ravel().tolist() for name, block in series.items()}
    assert (at["last"], at["min"], at["max"]) == ([0, 2, 2, -3], [0, 1, 1, -3], [0, 2, 2, 2])
    assert (at["mean"], at["abs_late_mean"]) == ([0, 1.5, 1.5, 0], [0, 1.5, 1.5, 3])
    assert at["recent"] == pytest.approx([0, 1, np.exp(-0.5), 1])
    assert examples.tokens[:3, 0].tolist() == [[0, 0], [1.5, 1], [0, 0]]


def test_age_categories_codes_and_notes_worked_by_hand():
    examples, _ = built(
        TASKS["first"],
        *[(1, 0, "start"), (1, -300 * 8766, "birth"), (1, None, "ward", "NORTH_WING")],
        *[(1, -99, "diagnosis", "i50.9"), (1, -101, "diagnosis", "E11"), (1, None, "diagnosis", "J18")],
        *[(1, 1, "note", "ab"), (1, 1, "note", "ab"), (1, 2, "note", "abcd")],
        labelled=False,
    )
    layout, row = FeatureLayout(study_of(TASKS["first"], EVERY_KIND)), examples.summaries[0]
    assert row[layout.knots["age"]].tolist() == [1, 0.5]
    assert row[layout.static["first"]].tolist() == [(90 - 60) / 40, 0]
    assert (row[layout.levels["ward"]].tolist(), row[layout.levels["diagnosis"]].tolist()) == ([0, 1], [1, 0, 0, 0, 0])
    assert (row[layout.embedding].tolist(), row[layout.has_notes].tolist()) == ([2 * 3, 2], [1])


def test_values_are_converted_to_the_studys_unit():
    variables = {"static": {"glucose": {"unit": "mmol/L", "normal": [4.5, 5.5], "plausible": [1, 50]}}}
    values = [(1, 0, "glucose", 108.096, "mg/dL"), (2, 0, "glucose", 6), (3, 0, "glucose", 6, "furlongs")]
    examples, tally = built(
        TASKS["first"], *values, *[(n, 0, "start") for n in (1, 2, 3)], variables=variables, labelled=False
    )
    assert examples.summaries[:, 0].tolist() == pytest.approx([1, 1, 0], abs=1e-3)
    assert tally.unknown_units == {("glucose", "furlongs"): 1}


CODES = st.sampled_from(["start", "outcome", "x", "x", "y", "ward", "diagnosis", "note", "birth", "death"])
VALUES = st.none() | st.sampled_from([0, 1, -2.5, 1e30, float("nan"), float("inf"), "I50", "north wing", "yes", ""])
HOURS = st.none() | st.integers(-8, 24).map(lambda half: half / 2) | st.sampled_from([-1e7, 6e7])
ROWS = st.lists(st.tuples(st.integers(1, 3), HOURS, CODES, VALUES), max_size=40)
STARTS = [(patient, 0, "start") for patient in (1, 2, 3)]


def assert_same(first, second):
    for part in ("summaries", "tokens", "labels"):
        np.testing.assert_array_equal(getattr(first, part), getattr(second, part))


@pytest.mark.parametrize("name", TASKS)
@given(ROWS)
def test_a_patients_rows_depend_on_nobody_else_nor_on_order_and_no_content_fails(name, rows):
    rows = [*STARTS, *rows]
    together, tally = built(TASKS[name], *rows)
    alone = [built(TASKS[name], *(2 * [row for row in rows[::-1] if row[0] == one]))[0] for one in (1, 2, 3)]
    assert_same(together, type(together).joined(alone))
    assert together.sizes().tolist() == [len(one) for one in alone if len(one)]
    assert np.isfinite(together.summaries).all()
    check = Check(study_of(TASKS[name], EVERY_KIND), together, tally, Findings()).as_json()
    assert check["patients"] == sum(len(one) > 0 for one in alone)


@pytest.mark.parametrize("name", ["first", "hourly"])
@given(ROWS, st.integers(0, 8))
def test_nothing_after_the_moment_of_prediction_reaches_a_feature(name, rows, hour):
    hour = hour if name == "hourly" else 6
    frame = [(1, 0, "start"), (1, 9, "x", 0)]
    own = [(1, *row[1:]) for row in rows if row[2] not in ("start", "death", "birth")]
    past = [row for row in own if row[1] is None or row[1] <= hour]
    whole, earlier = (built(TASKS[name], *frame, *some, labelled=False)[0] for some in (own, past))
    seen = np.arange(hour + 1 if name == "hourly" else 1)
    assert_same(whole.take(seen), earlier.take(seen))


def test_no_events_give_no_examples():
    for task in TASKS.values():
        assert len(build_examples(events_of(), study_of(task, EVERY_KIND))) == 0


def test_chunks_on_several_threads_and_many_distinct_codes_give_the_same_rows(monkeypatch):
    events = [("start",), ("x", 0.5), ("y", 2), ("ward", "north wing"), ("diagnosis", "I50.1"), ("birth",), ("other",)]
    rows = [(n, hour + at / 10, *event) for n in (1, 2, 3) for hour in range(5) for at, event in enumerate(events)]
    whole = {name: built(task, *rows, labelled=False) for name, task in TASKS.items()}
    monkeypatch.setattr(columns, "_ROWS_PER_CHUNK", 8)
    monkeypatch.setattr(study_events, "_MOST_PAIRS", 0)
    for name, task in TASKS.items():
        examples, tally = built(task, *rows, labelled=False)
        assert_same(examples, whole[name][0])
        assert tally == whole[name][1]


@pytest.mark.parametrize("rows", [[], [(1, 0, "start"), (1, 5, "outcome", 1)]])
def test_a_fault_in_a_category_shows_whether_or_not_anyone_has_it(rows, monkeypatch):
    with pytest.raises(UserError, match="levels"):
        study_of({"window_hours": 1}, {"categories": {"ward": [1, 10**400]}})
    monkeypatch.setattr("wardfed.modalities.clinical.features.one_hot", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        build_examples(events_of(*rows), study_of({"window_hours": 1}, {"categories": {"ward": [1, 2]}}))
