import itertools
import json
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.record_sets import EICU, MIMIC3, MIMIC4, RECORD_SETS, demo, unpacked
from tests.support import events_of, study_of, wardfed
from wardfed.checking.check import Check
from wardfed.data.cohort import labels, study_events
from wardfed.data.cohort.selection import select_cohort
from wardfed.data.cohort.tally import Tally
from wardfed.data.events import AFTERWARDS, NOMINAL_ADMISSION
from wardfed.data.formats import read_events
from wardfed.data.ingestion.findings import Findings
from wardfed.errors import UserError
from wardfed.modalities.examples import build_examples
from wardfed.modalities.modality import modality_of
from wardfed.study.schema import Study
from wardfed.study_files.loading import load_study

INPUT = {"static": {"y": {"normal": [0, 1], "plausible": [-9, 9]}}}
AKI = load_study("acute-kidney-injury")
OCCURS = {"window_hours": 2, "horizon_hours": 6, "label": "occurs", "outcome": "it"}
HIGH = {"of": "x", "above": 2}
DRUG = {"kind": "codes", "of": "infused_drug", "begins_with": ["Norepinephrine", "Levophed"]}
RISE = {"kind": "change", "of": "x", "rises_by": 2}
DOCUMENTED = re.findall(r"(?s)```toml\n(.*?)```", (Path(__file__).parents[3] / "docs/rules.md").read_text())


def cohort(study, *rows):
    tally = Tally()
    return modality_of(study).labels(events_of(*rows), tally), tally


def labels_of(study, *rows):
    found, tally = cohort(study, *rows)
    return {int(patient): label for patient, label in found.select("subject_id", "label").rows()}, tally


def starts_of(rules, *rows):
    """Returns each patient and hour at which the rule `it` is met."""
    study = study_of({"index_event": "it", "examples": "each", "window_hours": 0}, INPUT, rules=rules)
    found, _ = cohort(study, *rows, *{(row[0], 999, "outcome", 1) for row in rows})
    hours = (found["start"] - NOMINAL_ADMISSION).dt.total_hours()
    return list(zip(map(int, found["subject_id"]), hours, strict=True))


def stay(patient, *creatinines):
    return [(patient, 0, "icu_admission"), *((patient, hour, "creatinine", *rest) for hour, *rest in creatinines)]


def test_the_kidney_template_labels_as_it_says():
    stays = [
        stay(1, (1, 1.1), (30, 1.4)),
        stay(2, (1, 1.1), (30, 1.39)),
        stay(3, (1, 0.4), (72, 0.6)),  # Half as much again, at the horizon.
        stay(4, (1, 1.0), (30, 1.0), (73, 3.0)),
        stay(5, (1, 1.0), (24, 1.3), (30, 1.0)),  # The window's end is in the window.
        stay(6, (1, 1.0), (24, 1.0), (73, 1.0)),
        stay(7, (-1, 1.0), (30, 2.0)),
        stay(8, (1, 2.0), (5, 1.0), (30, 2.1)),  # The baseline is the first, not the lowest.
        stay(9, (1, 0.0), (2, 1.0), (30, 900.0), (31, 1.0)),  # Implausible values are none.
        stay(10, (1, 88.4, "µmol/L"), (30, 1.31)),
        stay(11, (1, 1.0), (30, 5.0, "furlongs")),
    ]
    found, tally = labels_of(AKI, *itertools.chain(*stays))
    assert found == {1: 1, 2: 0, 3: 1, 4: 0, 8: 0, 9: 0, 10: 1}
    assert tally.excluded == {
        "the rule kidney_injury is met in the window": 1,
        "the rule kidney_injury lacks a measurement in the window": 1,
        labels.UNMEASURED: 2,
    }
    assert tally.rules_met == {"kidney_injury": 5, "creatinine_up": 4, "creatinine_up_by_half": 2}
    assert {"creatinine", "icu_admission"} <= set(AKI.codes) and not AKI.rules.keys() & AKI.codes
    assert Study.from_bytes(AKI.to_bytes()).rules == AKI.rules


@pytest.mark.parametrize(
    ("test", "is_met"),
    [
        ({"rises_by": 0.3}, lambda old, new: new - old >= Decimal("0.3")),
        ({"falls_by": 0.3}, lambda old, new: old - new >= Decimal("0.3")),
        ({"times": 1.5}, lambda old, new: new >= old * Decimal("1.5")),
        ({"times": 0.7}, lambda old, new: new <= old * Decimal("0.7")),
    ],
)
def test_a_change_is_judged_as_on_the_written_decimals(test, is_met):
    olds = [Decimal(cents) / 100 for cents in range(40, 3000, 10)]
    edges = [(old, old * Decimal(str(test["times"]))) for old in olds] if "times" in test else []
    edges = edges or [(old, old + Decimal("0.3") * sign) for old in olds for sign in (1, -1)]
    pairs = [(old, new + Decimal(step) / 1000) for old, new in edges for step in (-1, 0, 1)]
    rows = [(at, hour, "x", float(value)) for at, pair in enumerate(pairs) for hour, value in enumerate(pair)]
    rule = {"kind": "change", "of": "x", "baseline": "lowest", "within_hours": 1} | test
    assert starts_of({"it": rule}, *rows) == [(at, 1) for at, pair in enumerate(pairs) if is_met(*pair)]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"above": 1.1}, [0, 0, 1, 1, 0, None]),
        ({"at_least": 1.1}, [0, 1, 1, 1, 0, 1]),
        ({"below": 1.1}, [1, 0, 0, 0, 1, 0]),
        ({"at_least": 1.1, "at_most": 1.1}, [0, 1, 0, 0, 0, None]),
    ],
)
def test_a_threshold_knows_its_edge_and_what_a_bound_leaves_open(bounds, expected):
    values = [(1.0, None), (1.1, None), (1.2, None), (1.1, ">1.1"), (1.1, "< 1.1"), (1.1, ">=1.1")]
    events = events_of(*((at, 3, "x", value) for at, (value, _) in enumerate(values)))
    events = events.with_columns(text_value=events["text_value"].scatter([3, 4, 5], [one for _, one in values[3:]]))
    study = study_of(OCCURS | {"negative_needs": "measurement"}, INPUT, rules={"it": {"of": "x"} | bounds})
    found = modality_of(study).labels(events.vstack(events_of(*((at, 0, "start") for at in range(6)))), Tally())
    assert list(map(dict(found.select("subject_id", "label").rows()).get, "012345")) == expected


def test_rules_combine_and_look_back():
    rows = [(1, 1, "x", 3.0), (1, 4, "infused_drug", "NOREPINEPHRINE 4 mg"), (1, 5, "infused_drug", "levophed-k")]
    rows += [
        (1, 40, "infused_drug", "Levophed"),
        (2, 1, "infused_drug", "Propofol"),
        (2, 2, "x", 9.0),
        (2, 3, "x", 1.0),
    ]

    def starts(**rule):
        return starts_of({"it": rule, "high": HIGH, "pressor": DRUG}, *rows)

    assert starts(kind="any", of=["high", "pressor"]) == [(1, 1), (1, 4), (1, 5), (1, 40), (2, 2)]
    assert starts(kind="all", of=["high", "pressor"], within_hours=3) == [(1, 4)]
    assert starts(kind="first", of="pressor") == [(1, 4)]
    assert starts(kind="history", of="pressor", not_after="pressor", within_hours=24) == [(1, 4), (1, 40)]
    assert starts(kind="history", of="pressor", after="high", within_hours=4) == [(1, 4), (1, 5)]
    assert starts(kind="history", of="high", after="pressor") == []
    assert starts(kind="level", of="x", one_of=[1, 3]) == [(1, 1), (2, 3)]
    assert starts(kind="change", of="x", falls_by=8, baseline="highest", within_hours=1) == [(2, 3)]


@pytest.mark.parametrize(("level", "patients"), [("yes", [0, 1, 2]), (1, [0, 1, 2]), ("No", [3, 4]), ("maybe", [5])])
def test_a_level_of_yes_or_no_matches_any_spelling(level, patients):
    rows = [(at, 0, "x", value) for at, value in enumerate(["Yes", "TRUE", 1, "false", 0, "maybe"])]
    assert [at for at, _ in starts_of({"it": {"kind": "level", "of": "x", "one_of": [level]}}, *rows)] == patients


def test_a_rule_on_age_works_from_a_date_of_birth():
    rows = [(patient, -years * 8766, "birth") for patient, years in ((1, 64), (2, 66))]
    rows += [(patient, 0, "icu_admission") for patient in (1, 2)]
    assert starts_of({"it": {"of": "age", "unit": "years", "at_least": 65}}, *rows) == [(2, 0)]


def test_inclusion_needs_a_measurement_unless_the_study_says_otherwise():
    rows = [(1, 1, "x", 3.0), (2, 1, "x", 1.0), (3, 3, "x", 3.0), (4, -5, "x", 3.0), (4, 0, "x", 1.0)]
    rows += [row for patient in (1, 2, 3, 4) for row in [(patient, 0, "start"), (patient, 5, "outcome", 1)]]

    def included(**rule):
        study = study_of({"window_hours": 2, "include": {"high": rule}}, INPUT, rules={"high": HIGH})
        return list(labels_of(study, *rows)[0])

    assert included(met=True) == [1]
    assert included(met=False) == [2, 4]
    assert included(met=False, or_unmeasured=True) == [2, 3, 4]
    assert included(met=False, lookback_hours=5) == [2]


def test_a_negative_needs_follow_up_and_enough_measurements_to_tell():
    followed = [row for patient in range(1, 6) for row in [(patient, 0, "start"), (patient, 9, "y", 0)]]
    rows = [(1, 3, "x", 3.0), (1, 4, "infused_drug", "Levophed"), (2, 4, "infused_drug", "Levophed"), (4, 3, "x", 1.0)]
    rows += [(5, -9, "infused_drug", "Levophed"), (6, 0, "start"), (6, 3, "x", 1.0)]

    def found(**rule):
        return labels_of(study_of(OCCURS, INPUT, rules={"it": rule, "high": HIGH, "pressor": DRUG}), *followed, *rows)[
            0
        ]

    assert found(**HIGH) == {1: 1, 4: 0}
    assert found(**DRUG) == {1: 1, 2: 1, 3: 0, 4: 0, 5: 0}
    assert found(kind="first", of="pressor") == {1: 1, 2: 1, 3: 0, 4: 0}
    assert found(kind="any", of=["high", "pressor"]) == {1: 1, 2: 1, 4: 0}
    assert found(kind="all", of=["high", "pressor"], within_hours=2) == {1: 1, 3: 0, 4: 0, 5: 0}


def test_an_event_that_is_undated_or_unclear_makes_no_negative():
    undated = (AFTERWARDS - NOMINAL_ADMISSION).total_seconds() / 3600
    rows = [row for patient in range(1, 6) for row in [(patient, 0, "start"), (patient, 9, "y", 0)]]
    rows += [(1, 3, "fall", "Yes"), (2, 3, "fall", "no"), (3, 3, "fall", "Negative"), (4, undated, "fall", 1)]
    study = study_of(OCCURS, INPUT, rules={"it": {"kind": "event", "of": "fall"}})
    assert labels_of(study, *rows, (5, None, "fall", 1), (2, 3, "it", 1))[0] == {1: 1, 2: 0}


def test_a_rule_gives_an_outcome_in_a_row_by_the_hour_and_as_a_time():
    def found(task, *rows):
        return cohort(study_of(OCCURS | task, INPUT, rules={"it": HIGH}), *rows)[0]["label"].to_list()

    in_row = {"index_event": "row", "window_hours": 0, "horizon_hours": 0}
    assert found(in_row, (1, 0, "row"), (1, 0, "x", 3.0), (2, 0, "row"), (2, 0, "x", 1.0), (3, 0, "row")) == [1, 0]
    rows = [(1, 0, "start"), (1, 1, "x", 1.0), (1, 3, "x", 3.0), (1, 4, "y", 0)]
    assert found({"examples": "hourly", "window_hours": 4, "horizon_hours": 1}, *rows) == [0, None, 1, None, None]
    rows += [(2, 0, "start"), (2, 5, "x", 1.0), (2, 50, "y", 0)]
    assert found({"kind": "survival", "negative_needs": "measurement"}, *rows) == pytest.approx([1 / 6, -0.5])


def test_no_rule_can_test_an_id():
    rows = [(7, 0, "patient_id", 7.0), (7, 0, "mrn", "A7"), (7, 0, "icu_admission", 7.0), (7, 0, "x", 7.0, "(id)")]
    for code in ("patient_id", "mrn", "icu_admission", "x"):
        for rule in (
            {"at_least": 7},
            {"kind": "level", "one_of": [7, "A7"]},
            {"kind": "codes", "begins_with": [7, "A"]},
        ):
            assert starts_of({"it": rule | {"of": code}}, *rows) == []


COMPOUND = {
    "high": HIGH,
    "pressor": DRUG,
    "rise": RISE,
    "fall": {"kind": "change", "of": "x", "times": 0.5, "baseline": "highest", "within_hours": 3},
    "new_drug": {"kind": "history", "of": "pressor", "not_after": "pressor", "within_hours": 2},
    "both": {"kind": "all", "of": ["high", "pressor"], "within_hours": 2},
    "begins": {"kind": "any", "of": ["new_drug", "both", "fall"]},
    "it": {"kind": "any", "of": ["rise", "both"]},
}
EACH = {"index_event": "begins", "examples": "each", "include": {"rise": {"met": False, "or_unmeasured": True}}}
EVENT = st.tuples(st.just("x"), st.sampled_from([0.0, 1.0, 3.0, 5.0, float("inf"), "junk"])) | st.tuples(
    st.just("infused_drug"), st.sampled_from(["Levophed", "Saline"])
)
ROWS = st.lists(st.tuples(st.integers(1, 3), st.integers(0, 12) | st.none(), EVENT), max_size=40).map(
    lambda rows: [(patient, hour, *event) for patient, hour, event in rows]
)


@settings(max_examples=12)
@given(rows=ROWS, cut=st.integers(2, 12))
def test_a_patient_is_judged_alone_and_chosen_without_the_future(rows, cut):
    study = study_of(OCCURS | EACH | {"negative_needs": "measurement"}, INPUT, rules=COMPOUND)

    def labelled(rows):
        return [row for row in cohort(study, *rows)[0].select("subject_id", "start", "label").rows() if row[0] == "1"]

    assert labelled(rows) == labelled(row for row in reversed(rows) if row[0] == 1)

    def chosen(rows):
        events = study_events.StudyEvents(events_of(*rows), study, Tally())
        found = select_cohort(events, study, Tally(), labelled=False).select("subject_id", "start").rows()
        return [row for row in found if (row[1] - NOMINAL_ADMISSION).total_seconds() / 3600 + 2 <= cut]

    assert chosen(rows) == chosen(row for row in rows if (row[1] or 0) <= cut)


def test_each_window_has_its_own_baseline_however_it_is_sliced(monkeypatch):
    study = study_of(OCCURS | {"examples": "each", "negative_needs": "measurement"}, INPUT, rules={"it": RISE})
    rows = [(1, 0, "start"), (1, 1, "x", 1.0), (1, 4, "start"), (1, 5, "x", 3.0), (1, 8, "x", 4.0)]
    assert cohort(study, *rows)[0]["label"].to_list() == [1, 0]
    monkeypatch.setattr(study_events, "_EVENTS_PER_SLICE", 1)
    assert cohort(study, *rows)[0]["label"].to_list() == [1, 0]


def test_a_caller_who_gives_the_index_event_is_believed():
    study = study_of({"index_event": "it", "window_hours": 0}, INPUT, rules={"it": HIGH})
    events = events_of((1, 0, "it"), (1, 0, "y", 1.0))
    assert [len(build_examples(events, study, labelled=False, at_present=one)) for one in (False, True)] == [0, 1]
    assert len(build_examples(events_of((1, 0, "x", 3.0)), study, labelled=False, at_present=True)) == 1


def test_the_check_counts_rules_and_names_what_they_cannot_read():
    rules = {"it": {"kind": "any", "of": ["high", "pressor"]}, "high": HIGH | {"plausible": [0, 9]}, "pressor": DRUG}
    study, tally = study_of(OCCURS, INPUT, rules=rules), Tally()
    examples = build_examples(events_of((1, 0, "start"), (1, 3, "x", 3.0), (1, 4, "x", 300.0)), study, tally=tally)
    check = Check(study, examples, tally, Findings())
    assert check.as_json()["rules"] == {"it": {"patients": 1}, "high": {"patients": 1}, "pressor": {"patients": 0}}
    assert [problem[:26] for problem in check.grave_problems] == ["No record has infused_drug"]
    assert any("The rule high cannot use 1 of 2 values of x" in problem for problem in check.as_json()["problems"])


def test_a_rule_takes_its_unit_and_range_from_the_variable_or_the_dictionary():
    rules = load_study(
        "acute-kidney-injury",
        ["rules.cold={of='temperature', below=36}", "rules.tall={of='height', unit='m', above=2}"],
    ).rules
    assert (rules["cold"].unit, rules["cold"].plausible) == ("°C", AKI.variables.series["temperature"].plausible)
    assert 2 < rules["tall"].plausible[1] < 3


def test_the_manuals_examples_load(tmp_path):
    whole, rules, include, in_row = DOCUMENTED
    task = '[task]\nindex_event = "first_shock"\nwindow_hours = 6\noutcome = "bleeding"\nlabel = "occurs"\n'
    named, inputs = 'name = "x"\n', "[variables.static]\nage = {}\n"
    for text in (whole, named + rules + task + include + inputs, named + in_row + inputs):
        (path := tmp_path / "study.toml").write_text(text)
        assert (study := load_study(str(path))).task.outcome in study.rules


def _chain(length):
    return {"it": HIGH} | {f"r{at}": {"kind": "first", "of": f"r{at - 1}" if at else "it"} for at in range(length)}


@pytest.mark.parametrize(
    ("task", "rules", "message"),
    [
        ({}, {"it": {"kind": "python", "of": "x"}}, "must be one of 'threshold'"),
        ({}, {"it": {"of": "x"}}, "give at_least or above"),
        ({}, {"it": HIGH | {"below": 1}}, "no value is within both bounds"),
        ({}, {"it": RISE | {"times": 2}}, "give one of rises_by"),
        ({}, {"it": RISE | {"baseline": "lowest"}}, "each needs the other"),
        ({}, {"it": {"kind": "first", "of": "hihg"}, "high": HIGH}, "Did you mean 'high'"),
        ({}, {"it": {"kind": "first", "of": "it"}}, "cannot be a part of itself"),
        ({}, _chain(6), "nested at most 6 deep"),
        ({}, {f"r{at}": {"kind": "any", "of": ["it"] * 30} for at in range(4)} | {"it": HIGH}, "at most 100 rules"),
        ({}, {"it": HIGH, "death": HIGH}, "Give the rule one of its own"),
        ({}, {"it": DRUG | {"of": "notes"}}, "cannot read notes or ids"),
        ({}, {"it": {"of": "y", "above": 1, "unit": "m"}}, "Use one unit"),
        ({}, {"it": {"of": "lactate", "above": 1, "unit": "kg"}}, "cannot be converted"),
        ({"index_event": "it"}, {"it": RISE}, "only include and outcome can name it"),
        ({"include": {"it": {"one_of": [1]}}}, {"it": HIGH}, "write met = true"),
        ({"include": {"x": {"met": True}}}, {"it": HIGH}, "there is no rule 'x'"),
        ({"label": "value"}, {"it": HIGH}, 'Set label = "occurs"'),
        ({"horizon_hours": 0}, {"it": HIGH | {"of": "y"}}, "y gives the outcome away"),
        ({"negative_needs": "measurement"}, {"it": DRUG}, "a rule on a measurement"),
    ],
)
def test_a_wrong_rule_is_refused_with_its_fix(task, rules, message):
    with pytest.raises(UserError, match=message):
        study_of(OCCURS | task, INPUT, rules=rules)


@pytest.mark.long
def test_the_kidney_template_finds_its_cohort_in_physionet_2019():
    if not (folder := RECORD_SETS / "physionet-2019").exists():
        pytest.skip("PhysioNet 2019 is not beside the checkout")
    labels = build_examples(read_events(folder, None).parts(), AKI).labels
    assert np.bincount(labels.astype(int)).tolist() == [14_036, 1_699]


@pytest.mark.long
def test_the_kidney_template_trains_on_the_mimic_iv_demo(tmp_path):
    result = wardfed("simulate", "acute-kidney-injury", "--data", unpacked(MIMIC4), "--sites", 3, "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "summary.json").read_text())["rounds"] > 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("archive", "format_name", "patients"), [(MIMIC3, "mimic-iii", 38), (MIMIC4, "mimic-iv", 43), (EICU, "eicu", 225)]
)
def test_the_manuals_study_finds_who_starts_a_vasopressor_in_real_stays(archive, format_name, patients, tmp_path):
    (path := tmp_path / "study.toml").write_text(DOCUMENTED[0])
    tally = Tally()
    examples = build_examples(demo(archive, format_name).events, load_study(str(path)), tally=tally)
    assert tally.rules_met["vasopressor"] == patients  # As counted straight from the tables.
    assert set(examples.labels) == {0, 1}


@pytest.mark.parametrize("name", ["a", "b", "c", "d", "e", "f"])
def test_a_rule_on_age_sees_a_derived_index_event_whatever_the_names(name):
    rules = {name: HIGH, "old": {"of": "age", "above": 40, "unit": "years"}}
    study = study_of({"index_event": name, "window_hours": 1, "end_events": ["old"]}, INPUT, rules=rules)
    rows = [(1, -500_000, "birth"), (2, -100_000, "birth")]
    rows += [row for patient in (1, 2) for row in ((patient, 0, "x", 3), (patient, 5, "outcome", 1))]
    assert labels_of(study, *rows)[0] == {2: 1}
