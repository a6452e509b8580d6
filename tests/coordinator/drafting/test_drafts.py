"""What `study new --from` makes of a table, and what its file may tell of the patients in it."""

import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import assert_mistake, wardfed
from wardfed.checking.problems import problems
from wardfed.data.cohort.tally import Tally
from wardfed.data.mapping import Mapping
from wardfed.modalities.examples import build_examples
from wardfed.study_files.loading import load_study
from wardfed_coordinator import api
from wardfed_coordinator.drafting.view import account_of
from wardfed_coordinator.predictions.data_frames import read_frame

ROWS = 400
_RANDOM = np.random.default_rng(0)
SCORE = _RANDOM.normal(50, 10, ROWS).round(1)
ILL = (SCORE + _RANDOM.normal(0, 15, ROWS) > 55).astype(int)
NOISE = _RANDOM.random(ROWS)
TURN = np.arange(ROWS)


def table(**columns):
    return pl.DataFrame({"score": SCORE, "ill": ILL} | columns)


def read(draft, frame):
    """Returns the table's examples under its draft, and the problems that a site's check would show."""
    study, store, tally = load_study(draft.study), read_frame(frame, labelled=True, mapping=Mapping()), Tally()
    return build_examples(store.parts(), study, tally=tally), problems(study, tally, store.findings)


@pytest.mark.parametrize(
    ("cells", "options", "keys", "labels"),
    [
        (ILL, {}, {"kind": "binary"}, ILL),
        (np.where(ILL, "Y", np.where(TURN % 2, "N", "no")), {}, {"kind": "binary"}, ILL),
        (np.where(ILL, "Dead", "Alive"), {}, {"negative": ["alive", "living", "survived", "censored"]}, ILL),
        (2 - ILL, {"positive": 1}, {"positive": [1], "negative": [2]}, ILL),
        (np.array(["a", "b", "c"])[TURN % 3], {"positive": ["a", "C"]}, {"negative": ["b"]}, TURN % 3 != 1),
        (np.array(["a", "b", "c"])[TURN % 3], {}, {"kind": "multi-class", "classes": ["a", "b", "c"]}, TURN % 3),
        (TURN % 4, {"kind": "regression"}, {"kind": "regression"}, TURN % 4),
        (NOISE * 90, {}, {"kind": "regression"}, NOISE * 90),
        (np.exp(NOISE * 6), {}, {"kind": "regression", "log": True}, np.exp(NOISE * 6)),
    ],
    ids=range(9),
)
def test_the_task_follows_from_the_outcomes_values(cells, options, keys, labels):
    draft = api.draft_study(frame := table(ill=cells), "ILL", **options)
    assert keys.items() <= draft.study["task"].items()
    examples, found = read(draft, frame)
    assert examples.labels == pytest.approx(np.asarray(labels, float)[examples.ids.astype(int) - 1], rel=1e-6)
    assert (len(examples), found) == (ROWS, [])


@pytest.mark.parametrize("heading", ["time", "days", "Follow-up (months)"])
def test_a_time_column_makes_a_survival_study_and_is_no_input(heading):
    times = 1 + TURN * 7 % 100
    draft = api.draft_study(frame := table(**{heading: times}), "ill", time=heading, horizon=60.5)
    assert (draft.study["task"]["kind"], list(draft.disclosed)) == ("survival", ["score"])
    examples, found = read(draft, frame)
    expected = np.where(times > 60.5, -1, np.where(ILL, 1, -1) * times / 60.5)
    assert examples.labels == pytest.approx(expected[examples.ids.astype(int) - 1])
    assert found == []


def test_a_number_gets_only_a_range_and_training_is_left_to_set_itself():
    draft = api.draft_study(frame := table(bmi=30 + 30 * NOISE), "ill")
    assert draft.study.keys() == {"format_version", "name", "description", "task", "model", "privacy", "variables"}
    assert [list(number) for number in draft.study["variables"]["static"].values()] == [["plausible"]] * 2
    assert load_study(draft.study).sets_itself
    # The dictionary's normal range would give every BMI over 41 the same feature.
    assert len(np.unique(read(draft, frame.with_columns(score=50))[0].summaries, axis=0)) == ROWS


@pytest.mark.parametrize(
    ("heading", "cells", "reason"),
    [
        ("nhs_number", 4_000_000 + TURN, "an id"),
        ("sno", TURN, "an id"),
        ("chit", 7_000_000 + TURN * 7919 % 10_007, "an id"),
        ("label", [f"K-{turn}" for turn in TURN], "free text or an id"),
        ("remark", [f"Seen by the doctor on ward {turn % 3} and then sent home" for turn in TURN], "free text"),
        ("Surname", np.where(TURN % 2, "Aa", "Bb"), "could identify"),
        ("postcode", np.where(TURN % 2, "AB1", "AB2"), "could identify"),
        ("seen", [f"2020-01-{10 + turn % 9}" for turn in TURN], "dates"),
        ("arm", np.where(TURN == 7, "B", "A"), "same value"),
        ("assay", np.where(TURN < 9, NOISE, np.nan), "fewer than 10"),
        ("2nd dose", NOISE, "must begin with a letter"),
        ("patient_id", TURN, "read as an id"),
        ("seen_on", 44_000 + TURN * 7 % 90, "dates"),
        ("girth", [f"{60 + turn % 20} cm" for turn in TURN], "as with '60 cm'"),
        ("share", [f"{turn % 20}.5%" for turn in TURN], "as with '0.5%'"),
        ("fee", [f"${turn}" for turn in TURN], "as with '$0'"),
        ("balance", [f"({turn})" if turn % 4 else f"{turn}" for turn in TURN], "as with '(1)'"),
        ("balance", [f"{turn}-" if turn % 4 else f"{turn}" for turn in TURN], "as with '1-'"),
        ("Creatinine (furlongs)", 1 + NOISE, "its unit, 'furlongs', is not known"),
    ],
    ids=range(19),
)
def test_what_is_no_predictor_is_left_out_with_its_reason(heading, cells, reason):
    draft = api.draft_study(table(**{heading: cells}).fill_nan(None), "ill")
    assert reason in draft.left_out[heading]
    assert load_study(draft.study).variables.names == ["score"]


@pytest.mark.parametrize(
    ("cells", "group"),
    [
        ([f"{5 * (turn % 4)} mg" for turn in TURN], "categories"),
        ([f"{turn % 20}A" for turn in TURN], "categories"),
        (np.where(TURN < 6, 1200, 500 + TURN * 7919 % 14_000), "static"),  # It repeats as often as chance has it.
    ],
    ids=["doses", "codes", "amounts"],
)
def test_what_only_resembles_a_unit_or_an_id_is_an_input(cells, group):
    assert "other" in api.draft_study(table(other=cells), "ill").study["variables"][group]


@pytest.mark.parametrize(
    ("columns", "options", "note"),
    [
        ({"patient_id": [f"P{turn}" if turn % 5 else "" for turn in TURN]}, {}, "dropped: no patient id"),
        ({"date": np.where(TURN % 50, "2020-01-10", "10 Smarch")}, {}, "dropped: unreadable time"),
        ({"Creatinine (µmol/L)": 1 + NOISE}, {}, "Check its heading's unit"),
        ({"admitted": 44_000 + TURN * 7 % 90}, {}, "may be a spreadsheet's dates"),
        ({"assay": np.where(TURN % 50, NOISE.astype(str), "(0.5)")}, {}, "as with '(0.5)'"),
        ({"sex": TURN % 2}, {}, "takes 0 for female, 1 for male"),
        ({"fu": np.where(TURN % 5, TURN.astype(str), "90+")}, {"time": "fu", "horizon": 90}, "as with '90+'"),
    ],
    ids=range(7),
)
def test_what_was_dropped_or_may_be_misread_is_noted_for_the_owner_alone(columns, options, note):
    draft = api.draft_study(table(**columns), "ill", **options)
    assert any(note in one for one in draft.notes)
    assert note not in draft.text


def test_a_spreadsheets_export_gives_the_same_study_and_its_total_is_noted(tmp_path):
    frame = pl.DataFrame({"patient_id": TURN}).hstack(table())
    rows = frame.write_csv(separator=";").replace(".", ",")
    (path := tmp_path / "t.csv").write_text(f"Ward audit\n\n{rows}Total;;{ILL.sum()}\n", "utf-8-sig")
    draft = api.draft_study(path, "ill")
    assert draft.text == api.draft_study(frame, "ill").text
    assert any("such as 'Total'" in note for note in draft.notes)


def test_the_account_spells_levels_as_the_table_does_and_keeps_them_apart():
    draft = api.draft_study(table(state=np.where(ILL & TURN % 2, "Very ill, in bed", "Up")), "ill")
    assert draft.disclosed["state"] == "Up, 'Very ill, in bed'"
    assert draft.leaks["state"].startswith("it is 'Very ill, in bed' only")


def test_a_level_is_rare_by_its_patients_and_not_by_its_rows():
    job = np.where(TURN < 90, "astronaut", np.where(TURN < 190, "baker", "clerk"))
    draft = api.draft_study(table(patient_id=TURN // 10, score=NOISE, job=job), "ill")
    assert draft.study["variables"]["categories"] == {"job": ["baker", "clerk"]}
    assert (draft.study["task"]["examples"], draft.rows, draft.patients) == ("each", ROWS, ROWS // 10)


def test_a_code_for_missing_does_not_stretch_the_range():
    draft = api.draft_study(table(score=np.where(TURN % 10, SCORE, -999)), "ill")
    assert draft.study["variables"]["static"]["score"]["plausible"][0] >= 0
    assert any("-999" in note for note in draft.notes)


@pytest.mark.parametrize(
    ("heading", "cells", "is_left_out"),
    [
        ("twin", 5 * ILL + NOISE, True),
        ("cause", np.where(ILL, np.where(TURN % 2, "heart", "lung"), ""), True),
        ("days_to_discharge", ILL / 2 + NOISE, True),
        ("died_of_stroke", ILL * (ILL.cumsum() <= 26), True),
        ("marker", 0.7 * ILL + NOISE, False),
        ("discharge_weight", NOISE, False),
    ],
    ids=range(6),
)
def test_a_leak_is_pointed_out_and_a_likely_one_left_out_unless_kept(heading, cells, is_left_out):
    draft = api.draft_study(frame := table(**{heading: cells}), "ill")
    assert list(draft.leaks) == [heading]
    assert f"  {heading}: {draft.leaks[heading]}"[:60] in account_of(draft)
    assert (heading not in draft.text) == is_left_out
    assert heading in api.draft_study(frame, "ill", keep=heading).text


def test_a_level_stays_text_in_the_file_and_on_the_terminal():
    levels = ['a"]\nepsilon = 50 #', "b\x1b[2J\u202e\\"]
    draft = api.draft_study(frame := table(kind=np.array(levels)[TURN % 2]), "ill")
    assert draft.study["variables"]["categories"] == {"kind": levels}
    assert not re.search("[\x1b\u202e]", draft.text + account_of(draft))
    assert read(draft, frame)[1] == []


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"outcome": "il"}, "Did you mean 'ill'"),
        ({}, {"ignore": "scor"}, "Did you mean 'score'"),
        ({}, {"ignore": "score"}, "No column of the table can be an input"),
        ({"ill": ILL + 1}, {}, "Say which means yes"),
        ({"ill": np.where(ILL, "yes", "")}, {}, "a blank is never taken for a no"),
        ({"ill": [f"word {turn}" for turn in TURN]}, {}, "400 different values"),
        ({}, {"positive": "maybe"}, "no value 'maybe'"),
        ({}, {"kind": "count"}, "The kind is one of"),
        ({}, {"time": "score"}, "needs both"),
        ({}, {"time": "score", "horizon": float("nan")}, "above 0"),
        ({}, {"time": "ill", "horizon": 1}, "one column"),
        ({"when": ["soon"] * ROWS}, {"time": "when", "horizon": 1}, "must be a number"),
        ({"patient_id": TURN}, {"outcome": "patient_id"}, "read as an id"),
        ({"patient_id": TURN, "code": ["x"] * ROWS, "value": NOISE}, {}, "wide table"),
    ],
    ids=range(14),
)
def test_a_mistake_is_named(columns, options, message):
    with pytest.raises(api.UserError, match=message):
        api.draft_study(table(**columns), **{"outcome": "ill"} | options)


def test_the_command_replaces_no_file_and_takes_a_template_or_a_table(tmp_path):
    (taken := tmp_path / "study.toml").write_text("mine")
    assert_mistake(wardfed("study", "new", "--from", "t.csv", "--outcome", "ill", cwd=tmp_path), "exists already")
    assert_mistake(wardfed("study", "new", "stroke", "--outcome", "ill", cwd=tmp_path), "either a template")
    assert (list(tmp_path.iterdir()), taken.read_text()) == ([taken], "mine")


SHAPES = {
    "normal": lambda random, rows: random.normal(random.normal(0, 5), 1, rows),
    "skewed": lambda random, rows: random.lognormal(0, 1.5, rows),
    "flat": lambda random, rows: random.uniform(3, 4, rows),
    "mostly_zero": lambda random, rows: random.exponential(1, rows) * (random.random(rows) < 0.4),
}
OUTCOMES = {
    "binary": lambda random, rows: random.permutation(rows) % 2,
    "survival": lambda random, rows: random.permutation(rows) % 2,
    "multi-class": lambda random, rows: np.array(["low", "mid", "high"])[random.permutation(rows) % 3],
    "regression": SHAPES["skewed"],
}


@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    rows=st.integers(100, 400),
    kind=st.sampled_from(list(OUTCOMES)),
    shapes=st.dictionaries(st.sampled_from(list(SHAPES)), st.integers(-4, 5), min_size=1),
    rare=st.integers(1, 9),
)
def test_a_draft_loads_reads_its_own_table_and_tells_of_no_single_patient(seed, rows, kind, shapes, rare):
    random = np.random.default_rng(seed)
    numbers = {name: SHAPES[name](random, rows) * 10.0**power for name, power in shapes.items()}
    for cells in numbers.values():
        cells[random.random(rows) < 0.1] = np.nan
    group = ["secret"] * rare + [f"common {turn % 3}" for turn in range(rows - rare)]
    columns = {"y": OUTCOMES[kind](random, rows), "group": random.permutation(group), **numbers}
    options = {"time": "futime", "horizon": 1} if kind == "survival" else {}
    frame = pl.DataFrame(columns | {"futime": random.exponential(1, rows)}).fill_nan(None)

    draft = api.draft_study(frame, "y", **options)
    examples, found = read(draft, frame)
    assert (draft.study["task"]["kind"], len(examples), found) == (kind, rows, [])
    assert draft.study["variables"]["categories"] == {"group": ["common 0", "common 1", "common 2"]}
    assert "secret" not in draft.text
    written = [float(one) for one in re.findall(r"-?\d[\d.]*(?:e-?\d+)?", draft.text)]
    assert all(float(f"{one:.3g}") == one for one in written)
    for name, cells in numbers.items():
        low, high = draft.study["variables"]["static"][name]["plausible"]
        assert ((cells < low) | (cells > high)).sum() < 5
        assert not {low, high} & {np.nanmin(cells), np.nanmax(cells)} - {0}

    # However extreme the most extreme patient is, the file is the same.
    highest = [pl.when(pl.col(name) == pl.max(name)).then(1e3 * pl.col(name).abs()).otherwise(name) for name in shapes]
    changed = frame.with_columns(one.alias(name) for one, name in zip(highest, shapes, strict=True))
    assert api.draft_study(changed, "y", **options).text == draft.text


@pytest.mark.parametrize("outcome", ["ill", "score"])
def test_one_patient_with_many_extreme_rows_changes_nothing_in_the_file(outcome):
    others = table(patient_id=TURN, weeks=20 + TURN % 50)
    odd = pl.DataFrame({"score": 41_000.5, "ill": 1, "patient_id": [ROWS] * 500, "weeks": 7300}, others.schema)
    assert api.draft_study(pl.concat([others, odd]), outcome).study == api.draft_study(others, outcome).study


def test_the_file_does_not_show_that_one_patient_has_another_word_for_the_outcome():
    words = np.where(ILL, "dead", "alive").astype(object)
    usual = api.draft_study(table(ill=list(words)), "ill").study
    words[ILL.argmax()] = "Expired"
    assert api.draft_study(table(ill=list(words)), "ill").study == usual
