"""Cells that hold something else than one plain number."""

import polars as pl
import pytest

from tests.data.long_table import read_rows
from tests.data.made_up import Read, eicu_tables, mimic4_tables, write_tables
from wardfed.data import parsing

NOON = "2024-03-04 12:00"


def test_a_censored_value_counts_at_its_bound(tmp_path):
    cells = {"<0.01": 0.01, ">15": 15, "<= 2": 2, "≥3": 3, '"< 0,5"': 0.5, "GREATER THAN 20.": 20, ">.5": 0.5}
    read = read_rows(tmp_path, *(f"{NOON[:-2]}0{at},lactate,{cell}" for at, cell in enumerate(cells)))
    assert read.values("lactate") == pytest.approx(list(cells.values()))


def test_a_bound_is_converted_like_any_value(tmp_path):
    assert read_rows(tmp_path, f"{NOON},2345-7,>30,mmol/L").values("glucose") == pytest.approx([540], abs=1)


def test_a_level_or_a_diagnosis_that_looks_censored_keeps_its_words(tmp_path):
    rows = [f"{NOON},readmitted,<30", f"{NOON},diagnosis,>7", f'{NOON},income,">50,000"', f"{NOON},ph,<7 or >8"]
    assert read_rows(tmp_path, *rows).events.select("code", "numeric_value", "text_value").rows() == [
        ("diagnosis", None, ">7"),
        ("income", None, ">50,000"),
        ("ph", None, "<7 or >8"),
        ("readmitted", 30, "<30"),
    ]


def test_a_word_in_the_mapping_wins_over_its_bound(tmp_path):
    read = read_rows(tmp_path, f"{NOON},egfr,>60", f"{NOON},egfr,<60", variables={"egfr": {"words": {">60": 90}}})
    assert read.values("egfr") == [60, 90]


def test_mimic_and_eicu_give_a_censored_value_as_text_alone(tmp_path):
    mimic, eicu = mimic4_tables(1), eicu_tables(1)
    mimic["labevents"][0] |= {"value": "GREATER THAN 150", "valuenum": None}
    eicu["lab"][0] |= {"labresulttext": ">150", "labresult": None}
    for name, tables in (("mimic-iv", mimic), ("eicu", eicu)):
        assert Read(write_tables(tmp_path / name, tables), name).values("urea_nitrogen")[0] == 150


@pytest.mark.parametrize(
    ("row", "kind", "values"),
    [
        ("blood_pressure,120/80,mmHg", "cuff_", [[120], [80], []]),
        ("85354-9,120 / 80 (93),", "cuff_", [[120], [80], [93]]),
        ("cuff_systolic_pressure,120/80 mmHg,", "cuff_", [[120], [80], []]),
        ("ABP,16/8,kPa", "", [[pytest.approx(120, abs=0.1)], [pytest.approx(60, abs=0.1)], []]),
        ("lactate,120/80,", "cuff_", [[], [], []]),
    ],
)
def test_a_blood_pressure_is_two_values_or_three(tmp_path, row, kind, values):
    read = read_rows(tmp_path, f"{NOON},{row}")
    assert [read.values(f"{kind}{part}_pressure") for part in ("systolic", "diastolic", "mean")] == values


def test_the_dots_of_sas_and_stata_are_missing_values():
    assert parsing.texts(pl.Series([".", " . ", ".A", ".z", "._", ".5", "A."])).to_list() == [None] * 5 + [".5", "A."]


def test_names_for_a_blood_pressure_keep_their_own_values(tmp_path):
    read = read_rows(tmp_path, f"{NOON},bp,80", f"{NOON},nibp,120/70")
    assert (read.values("bp"), read.texts("nibp"), read.values("cuff_diastolic_pressure")) == ([80], ["120/70"], [70])
    assert read.findings.kept.total() == 2
    own = {"bp": {"names": ["pain"]}, "blood_pressure": {"unit": "kPa"}}
    read = read_rows(tmp_path, f"{NOON},pain,3/10", f"{NOON},blood_pressure,120,mmHg", variables=own)
    assert (read.texts("bp"), read.values("cuff_systolic_pressure")) == (["3/10"], [])
    assert read.values("blood_pressure") == [pytest.approx(16, abs=0.01)]
