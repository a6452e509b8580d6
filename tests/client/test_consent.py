"""What a person reads of a study's task before approving it, and which studies need that person."""

import pytest

from tests.support import study_of
from wardfed.kinds import PURPOSES
from wardfed.study_files.loading import TEMPLATES, load_study
from wardfed.tasks.wording import duration
from wardfed_client.commands.task_words import task_in_words
from wardfed_client.policy import _may_repeat
from wardfed_client.rule import is_plain

INPUT = {"categories": {"ward": [1, 2]}}
ROW = {"index_event": "row", "window_hours": 0, "outcome": "dead"}
STAY = {"index_event": "icu_admission", "window_hours": 24, "outcome": "dead"}
HIGH = {"of": "lactate", "above": 4, "unit": "mmol/L"}


def shown(study, has_dates=True):
    return {title: " ".join(texts) for title, texts in task_in_words(study, has_dates=has_dates).items()}


def test_the_kidney_template_is_told_in_full():
    words = shown(load_study("acute-kidney-injury"))
    assert words["Predicts"] == "Whether rule kidney_injury is met within 48 hours after the window."
    assert "the first icu_admission" in words["From"] and "to 24 hours after it" in words["From"]
    assert "A no needs a value of creatinine" in words["Follow-up"]
    assert "rule kidney_injury is not met in the window" in words["Includes"]
    for test in ("at least 0.3 mg/dL above its first value", "at least 1.5 times its first value", "are ignored"):
        assert test in words["Rules"]


@pytest.mark.parametrize("task", [{}, {"horizon_hours": 0}, {"kind": "survival", "time": "days", "horizon": 180}])
def test_a_flat_table_is_told_without_hours_or_follow_up(task):
    words = shown(study_of(ROW | task, INPUT), has_dates=False)
    assert list(words) == ["Predicts", "From", "Includes"]
    assert ("days reaches 180" if "time" in task else "in the same row") in words["Predicts"]
    assert not any(unit in text for unit in ("hour", "year") for text in words.values())


def test_a_table_is_not_said_to_stop_at_the_row_where_it_does_not():
    assert "next value within 1 year" in shown(study_of(ROW, INPUT))["Predicts"]
    assert "within 30 days" in shown(study_of(ROW | {"horizon_hours": 720}, INPUT), has_dates=False)["Predicts"]


def test_survival_from_events_keeps_those_who_are_lost():
    words = shown(study_of(STAY | {"kind": "survival", "horizon_hours": 2160}, INPUT))
    assert words["Predicts"].startswith("Whether, and how soon, dead is recorded within 90 days after the window.")
    assert "counts for that part" in words["Follow-up"]


DRUG = {"kind": "codes", "of": "medication", "begins_with": ["a"]}
BASE_RULES = {"high": HIGH, "pressor": DRUG, "it": DRUG | {"begins_with": ["b"]}}
BASE_TASK = STAY | {"label": "occurs", "outcome": "it", "horizon_hours": 48}
CHANGE = {"kind": "change", "of": "x"}
TASKS = [
    {},
    *({key: 5} for key in ("window_hours", "lookback_hours", "gap_hours", "horizon_hours")),
    *({key: value} for key in ("index_event", "outcome") for value in ("high", "visit")),
    *({key: [value]} for key in ("end_events", "competing_events") for value in ("high", "visit")),
    *({"examples": "each", "most_examples": most} for most in (2, 3)),
    {"examples": "hourly"},
    {"kind": "survival"},
    {"kind": "survival", "competing_events": ["visit"]},
    *({"outcome": "visit", "positive": [word]} for word in ("flu", "cold")),
    {"outcome": "high", "negative_needs": "measurement"},
    *(
        {"include": {"high": {"met": met} | more}}
        for met in (True, False)
        for more in ({}, {"or_unmeasured": True}, {"lookback_hours": 9})
    ),
    *({"include": {name: {key: [1, 2]}}} for name in ("x", "diagnosis") for key in ("one_of", "none_of")),
    {"include": {"x": {"between": [1, 2]}}},
]
RULES = [
    *({"of": "x", key: 1.00001} for key in ("above", "at_least", "below", "at_most")),
    *({"of": "x", "above": 1} | more for more in ({}, {"below": 2}, {"unit": "m"}, {"plausible": [0, 9]})),
    *(CHANGE | {key: size} for key in ("rises_by", "falls_by", "times") for size in (0.5, 2)),
    *(CHANGE | {"times": 2, "baseline": one, "within_hours": n} for one in ("lowest", "highest") for n in (1, 2)),
    {"kind": "level", "of": "x", "one_of": ["a"]},
    {"kind": "event", "of": "x"},
    {"kind": "first", "of": "pressor"},
    {"kind": "any", "of": ["high", "pressor"]},
    *({"kind": "all", "of": ["high", "pressor"], "within_hours": hours} for hours in (0, 1000, 1001, 8760)),
    *(
        {"kind": "history", "of": "high", key: "pressor"} | more
        for key in ("after", "not_after")
        for more in ({}, {"within_hours": 1})
    ),
]


def test_studies_that_differ_in_any_setting_of_the_cohort_read_differently():
    studies = [study_of(BASE_TASK | task, INPUT, rules=BASE_RULES) for task in TASKS]
    studies += [study_of(BASE_TASK, INPUT, rules=BASE_RULES | {"it": rule}) for rule in RULES]
    screens = [str(shown(study)) for study in studies]
    assert [screen for screen in screens if screens.count(screen) > 1] == []


def test_a_unit_cannot_pass_for_part_of_the_rule():
    rules = {"it": {"of": "score", "above": 88, "unit": "points, or is at most 88"}}
    assert (
        "above 88 (in the unit 'points, or is at most 88')" in shown(study_of(BASE_TASK, INPUT, rules=rules))["Rules"]
    )


@pytest.mark.parametrize("name", sorted(TEMPLATES.keys() - PURPOSES.keys()))
def test_every_template_names_its_outcome(name):
    study = load_study(name)
    assert study.task.outcome in shown(study)["Predicts"]


@pytest.mark.parametrize(
    ("hours", "words"),
    [(1, "1 hour"), (72, "72 hours"), (720, "30 days"), (1001, "41 days and 17 hours"), (8784, "1 year")],
)
def test_a_length_of_time_is_told_as_people_say_it(hours, words):
    assert duration(hours) == words


def test_no_study_with_a_rule_is_approved_without_a_person():
    assert is_plain(study_of(STAY, INPUT))
    for use in ({}, {"index_event": "high"}, {"end_events": ["high"]}):
        assert not is_plain(study_of(STAY | use, INPUT, rules={"high": HIGH}))


def test_a_refusal_covers_what_the_studys_rules_read():
    refused = study_of(STAY | {"index_event": "high"}, INPUT, rules={"high": HIGH})
    later = [study_of({"window_hours": 0}, {"categories": {name: [1, 2]}}) for name in ("lactate", "stage")]
    assert [_may_repeat(study, refused) for study in later] == [True, False]
