"""Dates without times, time zones, and the ways to spell a time."""

from datetime import date, datetime

import polars as pl
import pytest

from tests.data.long_table import read_rows
from tests.data.made_up import Read, write_meds_rows
from wardfed.data import parsing
from wardfed.data.events import days_between
from wardfed.data.mapping import Mapping
from wardfed.errors import UserError

ADMITTED = "2024-03-04 08:00,icu_admission"


def hours(read, *codes):
    start = read.times("icu_admission")[0]
    return [round((time - start).total_seconds() / 3600, 2) for code in codes for time in read.times(code)]


def test_a_date_alone_counts_at_the_end_of_its_day_and_a_midnight_among_times_is_a_time(tmp_path):
    dated = "2024-03-04,lactate,4", "2024-03-06,creatinine,3"
    read = read_rows(tmp_path, ADMITTED, *dated, "2024-03-06 00:00,ph,7", "2024-03-05 10:30,sodium,140")
    assert hours(read, "lactate", "creatinine", "ph") == [16, 64, 40]


def test_a_typed_date_is_a_date(tmp_path):
    rows = {"patient_id": 1, "time": date(2024, 3, 4), "code": ["icu_admission", "birth", "lactate"], "value": 4}
    pl.DataFrame(rows).write_parquet(tmp_path / "events.parquet")
    read = Read(tmp_path, "table")
    assert read.times("icu_admission") == read.times("birth") == [datetime(2024, 3, 4)]
    assert read.times("lactate") == [datetime(2024, 3, 4, 23, 59, 59)]


@pytest.mark.parametrize("death", ["2024-03-06", "2024-03-06 00:00:00"])
def test_a_death_that_is_dated_only_comes_at_that_days_discharge_or_else_at_its_end(tmp_path, death):
    rows = [ADMITTED, f"{death},death"]
    assert hours(read_rows(tmp_path, *rows), "death") == [64]
    read = read_rows(tmp_path, *rows, "2024-03-06 22:00,hospital_discharge")
    assert hours(read, "death", "hospital_discharge", "death_in_hospital") == [62, 62, 62]
    assert read.values("death_in_hospital") == [1]


def test_two_dates_are_whole_days_apart():
    ends = [datetime(2024, 3, 12, 23, 59, 59), datetime(2024, 3, 4, 23, 59, 59), datetime(2024, 3, 12, 12)]
    days = pl.select(days_between(pl.lit(datetime(2024, 3, 4)), pl.lit(pl.Series(ends)))).to_series()
    assert days.to_list() == pytest.approx([8, 0, 8.5])


MIXED = [ADMITTED, "2024-03-04T09:00:00+10:00,lactate,4", "2024-03-06T05:00:00Z,creatinine,3", "2024-03-05,ph,7"]


def test_a_mix_of_offsets_and_local_times_needs_the_zone(tmp_path):
    with pytest.raises(UserError, match=r"mix .*'2024-03-04T09:00:00\+10:00'.*'2024-03-04 08:00'.*time_zone = "):
        read_rows(tmp_path, *MIXED)
    read = read_rows(tmp_path, *MIXED, time_zone="Australia/Brisbane")
    assert hours(read, "lactate", "creatinine", "ph") == [1, 55, 40]


def test_without_a_zone_a_date_goes_by_the_patients_nearest_offset(tmp_path):
    rows = ["2024-07-04T08:00:00-07:00,icu_admission", "2024-01-04T08:00:00-08:00,visit", "2024-07-04,ph,7"]
    assert hours(read_rows(tmp_path, *rows, "2024-07-04T16:00:00Z,lactate,4"), "ph", "lactate") == [16, 1]


def test_dates_among_times_in_utc_are_a_problem_until_the_zone_is_known(tmp_path):
    rows = ["2024-03-04T08:00:00Z,icu_admission", "1950-01-01,birth"]
    assert read_rows(tmp_path, *rows).findings.problems == []
    assert "time_zone" in read_rows(tmp_path, *rows, "2024-03-05,ph,7").findings.problems[0]
    assert read_rows(tmp_path, *rows, "2024-03-05,ph,7", time_zone="UTC").findings.problems == []


def test_hours_are_true_ones_across_a_change_of_summer_time(tmp_path):
    times = ["2024-10-27T02:30:00+02:00", "2024-10-27T02:10:00+01:00", "2024-10-27 08:00", "2024-10-27"]
    rows = ["2024-10-26 08:00,icu_admission", *(f"{time},ph,7" for time in times)]
    assert hours(read_rows(tmp_path, *rows, time_zone="Europe/Berlin"), "ph") == [18.5, 19.17, 25, 41]
    skipped = ["2024-03-31 01:00,icu_admission", "2024-03-31 02:30,ph,7"]
    assert hours(read_rows(tmp_path, *skipped, time_zone="Europe/Berlin"), "ph") == [1.5]


def test_a_midnight_in_meds_is_a_time_only_among_the_patients_other_times(tmp_path):
    def pulse(patient, day, hour=0):
        return {"subject_id": patient, "time": datetime(2024, 3, day, hour), "code": "pulse", "numeric_value": 70.0}

    series = [pulse(3, 4) | {"code": "ph"}, pulse(3, 5) | {"code": "ph"}, pulse(3, 4, 9)]
    read = Read(write_meds_rows(tmp_path, [pulse(1, 4), pulse(1, 4, 9), pulse(2, 4), *series]), "meds")
    assert [time.hour for time in read.times("heart_rate", 1)] == [0, 9]
    assert [time.hour for time in read.times("heart_rate", 2) + read.times("ph", 3)] == [23, 23, 23]


def test_spellings_that_can_mean_only_one_thing():
    cells = [
        *("04MAR2024:20:05:09", "4mar2024 20:05:09", "04MAR2024:20:05:09.000", "04-MAR-2024 08.05.09.000000 PM"),
        *("20240304200509", "20240304T200509", "2024-03-04-20.05.09.000000", "2024-03-04 20:05:09,000"),
        *(
            "Mon, 04 Mar 2024 20:05:09",
            "Mon Mar  4 20:05:09 2024",
            "Mar  4 2024  8:05:09:000PM",
            "2024-Mar-04 20:05:09",
        ),
        *("March 4th, 2024 at 8:05:09 p.m.", "04/Mar/2024:20:05:09", "2024年3月4日 20:05:09", "4. March 2024 20:05:09"),
    ]
    read = parsing.written_times(pl.Series(cells), Mapping()).local
    assert dict(zip(cells, read, strict=True)) == dict.fromkeys(cells, datetime(2024, 3, 4, 20, 5, 9))


def test_spellings_of_an_offset():
    zones = {"+05:30": 330, " -0800": -480, "+01": 60, " GMT+01:00": 60, "Z": 0, " UTC": 0, "+01:00[Europe/Paris]": 60}
    read = parsing.written_times(pl.Series([f"2024-03-04T20:05:09{zone}" for zone in zones]), Mapping())
    assert read.offset.dt.total_minutes().to_list() == list(zones.values())
    assert set(read.local) == {datetime(2024, 3, 4, 20, 5, 9)}


@pytest.mark.parametrize("cell", ["04MAR24:08:00:00", "04-Mar-24", "04MAR24"])
def test_a_year_without_its_century_is_refused(cell):
    with pytest.raises(UserError, match="no century"):
        parsing.written_times(pl.Series([cell]), Mapping())


def test_the_mapping_can_say_until_when_everyone_was_followed(tmp_path):
    read = read_rows(tmp_path, ADMITTED, followed_until="2024-03-05", time_zone="Asia/Tokyo")
    assert hours(read, "followed_until") == [40]
