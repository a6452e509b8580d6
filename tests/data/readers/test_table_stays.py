"""Labels and times from plain tables of stays."""

import io
from datetime import datetime

import polars as pl
import pytest

from tests.data.files.test_discovery import mapped, write
from tests.data.made_up import Read
from tests.support import study_of
from wardfed.errors import UserError
from wardfed.modalities.examples import build_examples

IN, OUT = "2024-03-04 08:00", "2024-03-12 10:00"
LONG = f"patient_id,time,code,value\na,{IN},icu_admission,\n"
AGE = {"static": {"age": {"normal": [55, 75], "plausible": [0, 120]}}}


def read(folder, mapping=None, **files):
    return Read(
        write(folder, {f"{name}.csv": text for name, text in files.items()}), None, mapping=mapped(**mapping or {})
    )


def labels(records, **task):
    task = {
        "index_event": "icu_admission",
        "outcome": "death_in_hospital",
        "window_hours": 48,
        "examples": "each",
    } | task
    examples = build_examples(records.events, study_of(task, AGE))
    return list(zip(examples.patient_ids.tolist(), examples.labels.tolist(), strict=True))


@pytest.mark.parametrize("others", [{}, {"vitals": f"patient_id,time,HR\na,{IN},80\n"}], ids=["alone", "joined"])
@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("discharge_status", ["Expired", "Home", "", "Still a patient", "XYZ"], [1, 0]),
        ("Discharge Disposition", ["20", "01", "", "30"], [1, 0]),
        ("death_in_hospital", ["1", "0", ""], [1, 0]),
        ("death_date", ["2024-03-12", "", "2024-06-01", "2024-03-12 00:00:00"], [1, 0, 0, 1]),
        ("ward", ["north", "south"], []),
    ],
    ids=range(5),
)
def test_a_stay_has_a_label_only_where_its_row_tells_how_it_ended(tmp_path, column, cells, expected, others):
    rows = "".join(f"{patient},{IN},{OUT},{cell}\n" for patient, cell in zip("abcde", cells, strict=False))
    records = read(tmp_path, stays=f"patient_id,icu_admission,discharge_date,{column}\n{rows}open,{IN},,\n", **others)
    assert labels(records) == list(zip("abcde", expected, strict=False))


@pytest.mark.parametrize("time", ["", "time"])
@pytest.mark.parametrize("discharge", ["", "discharge_date"])
@pytest.mark.parametrize(("column", "no", "yes"), [("death_in_hospital", 0, 1), ("discharge_status", "Home", "Died")])
def test_each_of_a_patients_stays_has_its_own_outcome(tmp_path, column, no, yes, discharge, time):
    stays = [("2024-09", yes), ("2021-03", no), ("2024-06", "")]
    rows = "".join(f"a,{month}-04 08:00,{month}-04 08:00,{month}-12,{cell}\n" for month, cell in stays)
    records = read(tmp_path, stays=f"patient_id,{time},icu_admission,{discharge},{column}\n{rows}")
    assert labels(records) == [("a", 0), ("a", 1)]


def test_a_row_of_a_stay_serves_both_as_a_stay_and_as_a_row(tmp_path):
    records = read(
        tmp_path,
        stays="patient_id,icu_admission,discharge_date,discharge_status,death,age\n"
        f"a,{IN},{OUT},Expired,1,85\nb,{IN},{OUT},Home,0,65\n",
    )
    as_rows = {"index_event": "row", "window_hours": 0, "horizon_hours": 0}
    assert labels(records) == labels(records, outcome="death", **as_rows) == [("a", 1), ("b", 0)]
    assert labels(records, include={"age": {"between": [80, 90]}}) == [("a", 1)]
    assert labels(records, outcome="death", include={"discharge_status": {"one_of": ["Home"]}}, **as_rows) == [("b", 0)]


def test_a_stay_without_a_status_is_left_to_the_date_of_death(tmp_path):
    rows = f"a,2023-03-04 08:00,2023-03-12,,2024-03-12\na,{IN},{OUT},Expired,2024-03-12\nb,{IN},{OUT},XYZ,\n"
    records = read(tmp_path, stays=f"patient_id,icu_admission,discharge_date,discharge_status,death_date\n{rows}")
    assert labels(records) == [("a", 0), ("a", 1)]
    assert "'XYZ' (1)" in records.findings.problems[0]


def test_a_status_in_a_table_of_its_own_finds_its_discharge(tmp_path):
    events = f"{LONG}a,{OUT},hospital_discharge,\n"
    assert labels(read(tmp_path, events=events, people="patient_id,discharged_to\na,Morgue\n")) == [("a", 1)]


def test_a_death_that_is_dated_only_does_not_cut_its_stay_short(tmp_path):
    stays = f"patient_id,icu_admission,discharge_time,death_date\na,{IN},2024-03-06 22:00,2024-03-06\n"
    assert labels(read(tmp_path, stays=stays)) == [("a", 1)]


@pytest.mark.parametrize("form", ["text", "typed", "midnight", "workbook"])
def test_a_date_alone_counts_at_the_end_of_its_day(tmp_path, form):
    heading, day = "date" if form == "midnight" else "time", datetime(2024, 3, 6)
    cell = {"text": "2024-03-06", "midnight": day}.get(form, day.date())
    frame = pl.DataFrame({"patient_id": ["a"], heading: [cell], "lactate": [4.1]})
    name, save = ("a.xlsx", frame.write_excel) if form == "workbook" else ("a.parquet", frame.write_parquet)
    save(buffer := io.BytesIO())
    records = Read(write(tmp_path, {name: buffer.getvalue()}), None)
    assert records.times("lactate") == records.times("row") == [datetime(2024, 3, 6, 23, 59, 59)]


def test_the_cells_of_a_dated_admission_stay_with_it(tmp_path):
    records = read(tmp_path, {"table": {"row_event": "icu_admission"}}, stays="patient_id,date,age\na,2024-03-04,70\n")
    assert records.times("age") == records.times("icu_admission") == [datetime(2024, 3, 4)]


@pytest.mark.parametrize("stays", [LONG, f"patient_id,icu_admission\na,{IN}\n"], ids=["long", "wide"])
def test_offsets_among_local_times_need_the_time_zone(tmp_path, stays):
    labs = "patient_id,time,lactate\na,2024-03-04T09:00:00+10:00,4.1\n"
    with pytest.raises(UserError, match=r"mix times.*time_zone"):
        read(tmp_path, stays=stays, labs=labs)
    records = read(tmp_path, {"time_zone": "Australia/Brisbane"})
    assert (records.times("lactate")[0] - records.times("icu_admission")[0]).total_seconds() == 3600


@pytest.mark.parametrize("is_long", [False, True])
def test_pairs_bounds_dots_and_loinc_codes_are_read(tmp_path, is_long):
    cells = {"blood_pressure": "120/80", "lactate": ">15", "sodium": ".", "4548-4": "8.9", "39156-5": "31"}
    wide = f"patient_id,time,{','.join(cells)}\na,{IN},{','.join(cells.values())}\n"
    long = LONG + "".join(f"a,{IN},{code},{cell}\n" for code, cell in cells.items())
    records = read(tmp_path, values=long if is_long else wide)
    assert sorted(records.events["numeric_value"].drop_nulls()) == pytest.approx([8.9, 15, 31, 80, 120])
    assert (records.values("hba1c"), records.values("bmi")) == (pytest.approx([8.9]), [31])
    assert records.texts("sodium") == records.values("sodium") == [None] * is_long


@pytest.mark.parametrize("mapping", [{}, {"table": {"file_column": "part"}}], ids=["plain", "named"])
def test_a_patients_rows_in_two_shards_stay_two_examples(tmp_path, mapping):
    records = read(tmp_path, mapping, a_0="patient_id,age,back\n1,50,1\n", a_1="back,patient_id,age\n0,1,51\n")
    assert labels(records, index_event="row", outcome="back", window_hours=0) == [("1", 1), ("1", 0)]
    assert list(records.findings.rows_read.values()) == [1, 1]
    assert records.texts("part") == ["a_0.csv", "a_1.csv"] * bool(mapping)
