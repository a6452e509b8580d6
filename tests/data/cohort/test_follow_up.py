"""A time to an event is the patient's own, and one that is not known gives no label."""

import numpy as np
import pytest

from tests.data.cohort.test_labels import NEVER, X, checked, fate
from tests.support import study_of
from wardfed.data.cohort import follow_up, labels
from wardfed.errors import UserError

TABLE = {"kind": "survival", "window_hours": 0, "horizon_hours": 0, "time": "futime", "horizon": 200}
EVENTS = {"kind": "survival", "window_hours": 10, "gap_hours": 14, "horizon_hours": 240, "end_events": ["last_contact"]}


def near(expected):
    return expected if isinstance(expected, str) else pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("status", "time", "expected"),
    [
        (1, 50, 0.25),
        ("No", 50, -0.25),
        (1, 200, 1),
        (1, 200.5, -1),
        (0, 200, -1),
        (1, 0, 1e-9),
        (0, 0, -1e-9),
        (1, -1, follow_up.NO_TIME),
        (1, None, follow_up.NO_TIME),
        (0, "soon", follow_up.NO_TIME),
        (0, float("inf"), follow_up.NO_TIME),
        ("unknown", 50, labels.UNKNOWN_OUTCOME),
        (7, 50, labels.STRANGE_OUTCOME),
    ],
)
def test_a_rows_time_and_status(status, time, expected):
    assert fate(TABLE, (0, "outcome", status), (0, "futime", time)) == near(expected)


def test_an_event_on_a_horizon_that_float32_rounds_up_counts():
    assert fate(TABLE | {"horizon": 0.1}, (0, "outcome", 1), (0, "futime", 0.1)) == 1


@pytest.mark.parametrize("hour", [None, NEVER])
def test_both_may_stand_in_a_table_of_outcomes(hour):
    assert fate(TABLE, (hour, "outcome", 1), (hour, "futime", 100)) == 0.5


def test_a_row_never_takes_the_time_of_the_next():
    rows = [(1, hour, *cell) for hour in (0, 30_000) for cell in (("start",), ("outcome", 1))]
    check = checked(TABLE | {"examples": "each"}, *rows, (1, 30_000, "futime", 100))
    assert check.examples.labels.tolist() == [0.5]
    assert check.tally.excluded == {follow_up.NO_TIME: 1}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(84, "outcome")], 0.25),
        ([(264, "outcome")], 1),
        ([(265, "outcome")], -1),
        ([(84, "last_contact")], -0.25),
        ([(84, "x", 1)], -0.25),
        ([(999, "x", 1)], -1),
        ([(84, "death"), (999, "followed_until")], -0.25),
        ([(84, "last_contact"), (144, "outcome")], -0.25),
        ([(80, "last_contact"), (84, "outcome")], 0.25),
        ([(84, "outcome", 0), (144, "outcome", 1)], 0.5),
        ([(20, "outcome")], labels.OUTCOME_EARLY),
        ([(20, "last_contact")], labels.ENDED_EARLY),
        ([(20, "x", 1)], follow_up.NO_FOLLOW_UP),
        ([(None, "outcome"), (999, "x", 1)], labels.UNKNOWN_OUTCOME),
    ],
)
def test_the_time_of_events_counts_from_the_end_of_the_gap(rows, expected):
    assert fate(EVENTS, *rows) == near(expected)


@pytest.mark.parametrize("task", [TABLE, EVENTS])
def test_a_label_is_the_same_alone_and_in_company(task):
    random = np.random.default_rng(0)
    patients = [
        [(n, 0, "start"), (n, 0, "futime", 300 * random.random()), (n, 24 + 300 * random.random(), "last_contact")]
        for n in range(12)
    ]
    for n, rows in enumerate(patients):
        rows.append((n, 0 if "time" in task else 24 + 200 * random.random(), "outcome", n % 2))
    together = checked(task, *(row for rows in patients for row in rows)).examples.labels
    assert together.tolist() == [checked(task, *rows).examples.labels.item() for rows in patients]


@pytest.mark.parametrize(
    ("task", "variables", "cause"),
    [
        (TABLE | {"time": "x"}, X, "cannot also be an input"),
        (TABLE | {"include": {"fu_time": {"between": [9, 99]}}}, X, "cannot also be an input, a rule"),
        (TABLE | {"time": "outcome"}, X, "task.time is part of the outcome"),
        (TABLE | {"horizon": None}, X, "give horizon"),
        (TABLE | {"time": None}, X, "for a table, give time"),
        (TABLE | {"label": "occurs"}, X, 'label is "value"'),
        (EVENTS | {"horizon_hours": 0}, X, "horizon_hours above 0"),
    ],
)
def test_a_study_without_one_clear_clock_is_refused(task, variables, cause):
    with pytest.raises(UserError, match=cause):
        study_of(task, variables)
