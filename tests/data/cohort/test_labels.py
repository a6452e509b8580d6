"""What is not known is never a no, and what would spoil everyone's model is named."""

import json
from collections import Counter
from datetime import date, timedelta

import numpy as np
import pytest
import tomli_w

from tests.support import assert_mistake, events_of, study_of, wardfed
from wardfed.checking.check import Check
from wardfed.data.cohort import labels, selection
from wardfed.data.cohort.tally import Tally
from wardfed.data.events import UNKNOWN_WORDS
from wardfed.data.ingestion.findings import Findings
from wardfed.errors import UserError
from wardfed.modalities.examples import build_examples
from wardfed_coordinator import api

X = {"static": {"x": {"normal": [0, 1], "plausible": [-9, 9]}}}
OCCURS = {"window_hours": 0, "label": "occurs", "horizon_hours": 100, "end_events": ["last_contact"]}
NEVER = 24 * (date(9999, 1, 1) - date(2000, 1, 1)).days


def checked(task, *rows, variables=X, findings=None):
    study, tally = study_of(task, variables), Tally()
    return Check(study, build_examples(events_of(*rows), study, tally=tally), tally, findings or Findings())


def fate(task, *rows):
    """The label of one patient who starts at hour 0, or why there is none."""
    check = checked(task, (1, 0, "start"), *((1, *row) for row in rows))
    return check.examples.labels.item() if len(check.examples) else next(iter(check.tally.excluded))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(100, "last_contact")], 0),
        ([(99, "last_contact")], labels.CENSORED),
        ([(50, "last_contact"), (200, "x", 1)], labels.CENSORED),
        ([(50, "last_contact"), (80, "outcome")], 1),
        ([(50, "last_contact"), (101, "outcome")], 0),
        ([], labels.CENSORED),
        ([(99, "x", 1)], labels.CENSORED),
        ([(100, "anything")], 0),
        ([(100, "followed_until")], 0),
        ([(100, "other_id", "A7")], labels.CENSORED),
        ([(NEVER, "x", 1)], labels.CENSORED),
        ([(50, "death")], 0),
        ([(50, "last_contact"), (60, "death")], 0),
        ([(10, "last_contact"), (60, "death")], labels.CENSORED),
        ([(50, "death", 0)], labels.CENSORED),
        ([(NEVER, "death")], labels.CENSORED),
        ([(50, "outcome", "N")], labels.CENSORED),
        ([(50, "outcome", "N"), (100, "outcome", "Unchecked")], 0),
        ([(50, "outcome", "Unknown"), (100, "last_contact")], labels.UNKNOWN_OUTCOME),
        ([(50, "outcome", "Negative"), (100, "last_contact")], labels.UNKNOWN_OUTCOME),
        ([(0, "outcome", "1999-05-01"), (100, "last_contact")], labels.UNKNOWN_OUTCOME),
        ([(50, "outcome", "Y")], 1),
        ([(50, "outcome", 3)], 1),
        ([(None, "outcome"), (100, "last_contact")], labels.UNKNOWN_OUTCOME),
        ([(0, "outcome", 0)], 0),
        ([(0, "outcome", 0), (50, "x", 1)], labels.CENSORED),
    ],
)
def test_a_negative_needs_follow_up_to_the_horizon(rows, expected):
    assert fate(OCCURS, *rows) == expected


@pytest.mark.parametrize("word", UNKNOWN_WORDS)
def test_every_word_for_unknown_makes_an_outcome_unknown(word):
    assert fate({"window_hours": 0}, (1, "outcome", word.title())) == labels.UNKNOWN_OUTCOME


def test_competing_events_settle_the_rest_of_the_horizon():
    assert fate(OCCURS, (50, "transplant")) == labels.CENSORED
    assert fate(OCCURS | {"competing_events": ["transplant"]}, (50, "transplant")) == 0
    assert fate(OCCURS | {"outcome": "death_in_hospital"}, (50, "death_in_hospital", 0)) == 0


def test_days_until_and_hours_are_censored_too():
    days = OCCURS | {"label": "days-until", "kind": "regression", "typical": [1, 2]}
    assert fate(days, (50, "last_contact")) == labels.CENSORED
    assert fate(days, (100, "last_contact")) == labels.NO_OUTCOME
    stay = days | {"outcome": "hospital_discharge"}
    assert fate(stay, (48, "hospital_discharge", "unknown"), (48, "death_in_hospital", "unknown")) == 2
    assert fate(stay, (48, "death_in_hospital", "unknown"), (96, "hospital_discharge")) == labels.UNKNOWN_OUTCOME
    hourly = OCCURS | {"examples": "hourly", "window_hours": 8, "horizon_hours": 2}
    check = checked(hourly, (1, 0, "start"), (1, 4, "last_contact"))
    np.testing.assert_array_equal(check.examples.labels, [0, 0, 0, np.nan, np.nan])


@pytest.mark.parametrize(("lost", "followed", "stops"), [(2, 2, False), (5, 95, False), (6, 94, True), (3, 0, True)])
def test_more_than_a_few_censored_are_grave(lost, followed, stops):
    ends = [50] * lost + [100] * followed
    rows = [row for n, end in enumerate(ends) for row in [(n, 0, "start"), (n, end, "last_contact"), (n, 0, "x", 1)]]
    check = checked(OCCURS, *rows, ("outside", 0, "outcome"))
    assert check.grave_problems == [check.censoring] * stops
    assert check.tally.excluded == {labels.CENSORED: lost}


def test_an_index_event_that_says_no_starts_nothing():
    rows = [(n, 0, "start", answer) for n, answer in enumerate(["yes", 1, "S-0", 0, "No", "n"])]
    assert checked({"window_hours": 0}, *rows, *((n, 1, "outcome", 1) for n in range(6))).tally.without_index == 3
    measured = checked({"window_hours": 0, "index_event": "urine_output"}, (1, 0, "urine_output", 0))
    assert measured.tally.without_index == 0


def test_a_bound_is_not_the_level_of_its_number():
    events = events_of((1, 0, "start"), (1, 1, "outcome", ">0")).with_columns(numeric_value=np.float32(0))
    study = study_of({"window_hours": 0}, X)
    assert len(build_examples(events[1:].vstack(events_of((1, 0, "start"))), study)) == 0


@pytest.mark.parametrize("task", [OCCURS, {"window_hours": 0}])
def test_an_outcome_that_occurs_nowhere_is_grave(task):
    rows = [(1, 0, "start"), (1, 0, "x", 1), (1, 200, "outcome", 0)]
    (problem,) = checked(task, *rows).grave_problems
    assert "outcome occurs nowhere" in problem
    assert checked(task, *rows, (2, 5, "outcome", 1)).as_json()["problems"] == []


def test_many_without_a_value_of_the_outcome_are_a_problem():
    check = checked({"window_hours": 0}, *((n, 0, "start") for n in range(4)), (0, 0, "x", 1), (0, 1, "outcome", 1))
    assert [problem[:35] for problem in check.as_json()["problems"]] == ["3 of 4 examples (75%) have no known"]


@pytest.mark.parametrize(
    ("rows", "order"),
    [
        ([(-30, "death")], "death before start"),
        ([(500, "death"), (501, "hospital_admission")], "death before hospital_admission"),
        ([(9, "icu_admission"), (8, "icu_discharge")], "icu_discharge before icu_admission"),
        ([(48, "birth")], "start before birth"),
        ([(24, "death"), (30, "hospital_admission")], None),  # Midnight may be a date.
        ([(5, "birth")], None),
        ([(-30, "death", 0)], None),
        ([(-30, "death", 1)], "death before start"),
        ([(-48, "death", 1)], None),  # An answer, in a row without a time.
        ([(-9, "icu_discharge"), (1, "icu_admission"), (8, "icu_discharge")], None),  # The export began in a stay.
    ],
)
def test_an_impossible_order_is_grave_and_gives_no_label(rows, order):
    rows = [(0, "start"), (0, "x", 1), (2, "outcome", 1), *rows]
    check = checked({"window_hours": 0}, *((1, *row) for row in rows))
    assert [problem.partition(",")[0] for problem in check.grave_problems] == [f"1 patients have {order}"] * bool(order)
    assert check.tally.excluded == ({selection.IMPOSSIBLE_ORDER: 1} if order else {})


@pytest.mark.parametrize(
    ("findings", "rows", "name"),
    [
        (Findings(unmapped=Counter({"omop/7": 2}), titles={"omop/7": "Heart rate by EKG"}), [], "heart_rate"),
        (Findings(unmapped=Counter({"omop/7": 1}), titles={"omop/7": "Heart rate by EKG"}), [], None),
        (Findings(unmapped=Counter({"omop/7": 2}), titles={"omop/7": "Heart rate alarm"}), [], None),
        (Findings(unmapped=Counter({"omop/7": 2}), titles={"omop/7": "Heart rate"}, ignored={"omop/7"}), [], None),
        (Findings(unmapped=Counter({"mimic/7": 2}), titles={"mimic/7": "Heart rate"}), [], None),
        (Findings(unknown_units=Counter({("heart_rate", "furlongs"): 2})), [], "heart_rate"),
        (Findings(), [(1, hour, "heart_rate", "fast") for hour in (1, 2)], "heart_rate"),
        (Findings(), [(1, hour, "heart_rate_monitor", 80) for hour in (1, 2, 3)], "heart_rate"),
        (Findings(), [(1, hour, "heart_rate_at_rest", 80) for hour in (1, 2)], None),
        (Findings(), [(1, 0, "ward", "Nord")], "ward"),
    ],
)
def test_a_variable_of_which_most_rows_are_unmapped_is_grave(findings, rows, name):
    variables = {"series": {"heart_rate": {"normal": [60, 100], "plausible": [0, 300]}}, "categories": {"ward": [1]}}
    usual = [(1, 0, "start"), (1, 0, "heart_rate", 70), (1, 9, "outcome", 1)]
    check = checked({"window_hours": 4}, *usual, *rows, variables=variables, findings=findings)
    assert [problem.partition(": most")[0] for problem in check.grave_problems] == [name] * bool(name)


@pytest.mark.parametrize("name", ["diagnosis", "procedure"])
def test_a_rule_on_codes_means_any_of_them_by_prefix(name):
    codes = {
        "second": [(0, "E11.9"), (1, "i50.22")],
        "long-ago": [(-90_000, "I5023")],
        "undated": [(None, "I50")],
        "icd9": [(0, "428.0")],
        "listed": [(0, "E11.9; J45,I50.9")],
        "later": [(5, "I50.9")],
        "other": [(0, "I51"), (0, "XI50")],
        "none": [],
    }
    rows = [(patient, hour, name, code) for patient, own in codes.items() for hour, code in own]
    rows += [row for patient in codes for row in [(patient, 0, "start"), (patient, 9, "outcome", 1)]]
    variables = X | ({} if name == "diagnosis" else {"codes": {name: {"buckets": 4}}})

    def included(**rule):
        return checked({"window_hours": 4, "include": {name: rule}}, *rows, variables=variables)

    assert set(included(one_of=["I50", 428]).examples.ids) == {"second", "long-ago", "undated", "icd9", "listed"}
    assert set((check := included(none_of=["I50", 428])).examples.ids) == {"later", "other", "none"}
    assert "1 examples get a code of the rule" in " ".join(check.as_json()["problems"])
    assert len(included(one_of=["."]).examples) == 0


def test_a_rule_on_what_no_record_has_is_grave():
    task = {"window_hours": 0, "include": {"diagnosis": {"none_of": ["I50"]}}}
    (problem,) = checked(task, (1, 0, "start"), (1, 0, "dx", "I50"), (1, 1, "outcome", 1)).grave_problems
    assert problem.startswith("No record has diagnosis")


def test_check_and_simulate_stop_at_censoring_until_the_site_states_its_follow_up(tmp_path):
    lines = ["patient_id,time,code,value"]
    for n in range(40):
        later = date(2000, 1, 1) + timedelta(days=200 + n)
        lines += [f"{n},2000-01-01,start,", f"{n},2000-01-01 00:00,x,1", f"{n},{later},{'x' if n % 4 else 'death'},1"]
    (data := tmp_path / "events.csv").write_text("\n".join(lines))
    task = {"index_event": "start", "outcome": "death", "label": "occurs", "window_hours": 24}
    (study := tmp_path / "study.toml").write_text(tomli_w.dumps({"name": "death", "task": task, "variables": X}))
    stopped = wardfed("site", "check", study, "--data", data, "--json")
    assert_mistake(stopped, "30 of 40 examples (75%) are censored")
    assert 'task.kind = "survival"' in stopped.stderr
    assert json.loads(stopped.stdout)["outcome"] == {"negative": 0, "positive": 10}
    with pytest.raises(UserError, match="30 of 40"):
        api.simulate(study, data, in_process=True)
    (mapping := tmp_path / "mapping.toml").write_text("followed_until = 2003-01-01")
    followed = json.loads(wardfed("site", "check", study, "--data", data, "--mapping", mapping, "--json").stdout)
    assert (followed["outcome"], followed["problems"]) == ({"negative": 30, "positive": 10}, [])
