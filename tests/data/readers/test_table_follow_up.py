"""Times in wide tables: from when follow-up counts, and when a row's cells hold."""

from datetime import datetime

import pytest

from tests.data.readers.test_table_stays import AGE, IN, OUT, labels, read
from tests.support import study_of
from wardfed.checking.check import Check
from wardfed.data.cohort.tally import Tally
from wardfed.modalities.examples import build_examples

ROW = {"index_event": "row", "window_hours": 0}
TEN_YEARS = ROW | {"outcome": "death", "label": "occurs", "horizon_hours": 87_660, "end_events": ["last_contact"]}
LAST = ["2013-01-01", "2012-01-01", "2021-06-01", "2021-03-01"]
DATES, FLAGS = [LAST[0], "", "", LAST[3]], [1, 0, 0, 1]
RIGHT = [("a", 1), ("c", 0), ("d", 0)]  # Dead in year 3; alive, and dead, in year 11. The other is lost in year 2.
LABS = f"patient_id,time,code,value\na,{IN},lactate,2\n"


def cohort(folder, headings, deaths, mapping=None):
    rows = (f"{one},2010-01-01,50,{death},{last}\n" for one, death, last in zip("abcd", deaths, LAST, strict=True))
    baseline, later = headings.split(",", 1)
    return read(folder, mapping, cohort=f"patient_id,{baseline},age,{later}\n{''.join(rows)}")


def checked(records, task, variables=AGE):
    study, tally = study_of(task, variables), Tally()
    return Check(study, build_examples(records.events, study, tally=tally), tally, records.findings)


@pytest.mark.parametrize(
    ("headings", "deaths"),
    [
        ("baseline_date,death_date,last_contact", DATES),
        ("admission_date,death_date,last_contact_date", DATES),
        ("Date of enrolment,death,Last follow-up", FLAGS),
        ("date,death,last_contact", FLAGS),
    ],
    ids=range(4),
)
def test_follow_up_counts_from_the_baseline_to_the_last_contact(tmp_path, headings, deaths):
    records = cohort(tmp_path, headings, deaths)
    assert labels(records, **TEN_YEARS, include={"age": {"between": [40, 60]}}) == RIGHT


def test_a_flag_of_death_is_still_its_rows_value(tmp_path):
    records = cohort(tmp_path, "date,death,last_contact", FLAGS)
    assert labels(records, **ROW, outcome="death", horizon_hours=0) == list(zip("abcd", FLAGS, strict=True))


def test_time_from_a_row_without_one_is_a_grave_problem(tmp_path):
    records = cohort(tmp_path, "seen,death_date,last_contact", DATES)
    assert "table.time" in checked(records, TEN_YEARS).grave_problems[0]
    assert labels(read(tmp_path, {"table": {"time": "seen"}}), **TEN_YEARS) == RIGHT


def test_dates_that_were_read_as_words_are_a_grave_problem(tmp_path):
    records = cohort(tmp_path, "date,death_date,left_study", DATES)
    problem = checked(records, TEN_YEARS | {"end_events": ["left_study"]}).grave_problems[0]
    assert "moment = true under [variables.left_study]" in problem


def test_age_holds_at_a_marked_date_and_what_does_not_is_named(tmp_path):
    rows = "patient_id,surgery,age,lactate,death_date\na,2010-01-01,50,2,2013-01-01\n"
    records = read(tmp_path, {"variables": {"surgery": {"moment": True}}}, cohort=rows)
    variables = {"static": AGE["static"] | {"lactate": {"normal": [0.5, 2], "plausible": [0, 30]}}}
    check = checked(records, TEN_YEARS | {"index_event": "surgery"}, variables).as_json()
    assert check["variables"]["age"]["coverage"] == 1
    assert "in no example's window: lactate." in check["problems"][0]


@pytest.mark.parametrize(("column", "yes", "no"), [("hospital_expire_flag", 1, 0), ("discharged_to", "Morgue", "Home")])
@pytest.mark.parametrize("is_apart", [False, True])
def test_a_blank_ending_is_unknown_beside_a_long_table(tmp_path, column, yes, no, is_apart):
    if is_apart:
        stays = "".join(f"{one},{IN},icu_admission,\n{one},{OUT},hospital_discharge,\n" for one in "abc")
        files = {"labs": LABS + stays, "people": f"patient_id,{column}\na,{yes}\nb,{no}\nc,\n"}
    else:
        rows = f"a,{IN},{OUT},{yes}\nb,{IN},{OUT},{no}\nc,{IN},{OUT},\n"
        files = {"labs": LABS, "stays": f"patient_id,icu_admission,discharge_time,{column}\n{rows}"}
    assert labels(read(tmp_path, **files)) == [("a", 1), ("b", 0)]


def test_a_stay_that_is_still_open_has_not_been_survived(tmp_path):
    stays = f"patient_id,icu_admission,discharge_time,hospital_expire_flag\na,{IN},,0\nb,{IN},,1\nc,{IN},{OUT},0\n"
    assert labels(read(tmp_path, stays=stays)) == [("b", 1), ("c", 0)]


def test_a_status_in_a_timed_row_keeps_its_name_and_time(tmp_path):
    records = read(tmp_path, rows=f"patient_id,time,discharge_disposition,y\na,{IN},Expired,0\nb,{IN},Home,1\n")
    rule = {"discharge_disposition": {"none_of": ["Expired"]}}
    assert labels(records, **ROW, outcome="y", include=rule) == [("b", 1)]


NO_FAILURE = {"diagnosis": {"none_of": ["I50"]}}


@pytest.mark.parametrize("column", ["diag_1", "diag_4", "DX 12", "secondary_diagnosis"])
def test_a_rule_sees_every_column_of_diagnoses(tmp_path, column):
    records = read(tmp_path, people=f"patient_id,diag_2,{column},y\na,E11,I50.9,1\nb,E11,J45,0\n")
    assert labels(records, **ROW, outcome="y", include=NO_FAILURE) == [("b", 0)]


def test_a_rule_sees_every_row_of_a_list_of_codes(tmp_path):
    records = read(
        tmp_path,
        people="patient_id,y\na,1\nb,0\n",
        dx="patient_id,seq_num,icd_code\na,1,E11\na,2,I50\nb,1,E11\nb,2,J45\n",
    )
    assert labels(records, **ROW, outcome="y", include=NO_FAILURE) == [("b", 0)]
    assert len(records.times("row")) == 2


def test_a_stays_code_counts_from_its_discharge(tmp_path):
    stays = [(1990, "E11", 0), (1992, "I50", 0), (1994, "E11", 1)]
    rows = "".join(f"a,{year}-01-01,{year}-01-09,{code},{died}\n" for year, code, died in stays)
    records = read(tmp_path, stays=f"patient_id,icu_admission,discharge_date,diag_1,hospital_expire_flag\n{rows}")
    assert labels(records, include=NO_FAILURE) == [("a", 0), ("a", 0)]
    assert labels(records, **ROW, include=NO_FAILURE) == [("a", 0)]
    later = read(tmp_path, stays=(tmp_path / "stays.csv").read_text().replace("199", "202"))
    assert labels(later, include=NO_FAILURE) == [("a", 0), ("a", 0)]


def test_midnights_in_a_long_table_are_dates_unless_the_patient_has_times(tmp_path):
    rows = "".join(f"a,2024-03-0{day} 00:00:00,creatinine,1\n" for day in (5, 6))
    rows += "b,2024-03-05 00:00:00,lactate,1\nb,2024-03-05 01:00:00,lactate,2\n"
    rows += "a,2024-03-05 00:00:00,icu_admission,\na,2024-03-05 00:00:00,age,50\n"
    records = read(tmp_path, labs=f"patient_id,time,code,value\n{rows}")
    assert records.times("creatinine") == [datetime(2024, 3, day, 23, 59, 59) for day in (5, 6)]
    assert records.times("lactate") == [datetime(2024, 3, 5, hour) for hour in (0, 1)]
    assert records.times("age") == records.times("icu_admission") == [datetime(2024, 3, 5)]
