"""Discharge statuses, and what decides where there is none."""

from datetime import datetime

import pytest

from tests.data.long_table import read_rows
from tests.data.made_up import Read, eicu_tables, mimic4_tables, write_tables
from wardfed.checking.problems import problems
from wardfed.data.cohort.tally import Tally
from wardfed.data.events import ALIVE, DIED, UNKNOWN
from wardfed.data.mapping import Mapping
from wardfed.data.rules.discharge_status import IN_HOSPITAL, Statuses
from wardfed.study_files.loading import load_study

ADMITTED, LEFT = "2024-03-04 08:00,hospital_admission", "2024-03-12 10:00,hospital_discharge"
MEANINGS = {
    DIED: ["Expired", "DEAD/EXPIRED", "exp", "20", "nubc/41", "371828006", "omop/4216643", "Expired at home"],
    ALIVE: ["Home", "01", "nubc/1", "62", "alt-home", "psy", "AGAINST ADVICE", "ACUTE HOSPITAL", "omop/8536"],
    IN_HOSPITAL: ["30", "Still a patient", "still in hospital", "Not yet discharged", "omop/32220"],
    UNKNOWN: ["Unknown", "not recorded"],
    None: ["oth", "Other"],
}


def test_words_and_codes_have_their_meaning():
    read = Statuses(Mapping()).read
    for meaning, names in MEANINGS.items():
        assert {name: read(name) for name in names} == dict.fromkeys(names, meaning)
    for name in ("1", "2", "77", "omop/20", "not expired", "did not die", "Verlegt", "alive or dead"):
        assert read(name) not in MEANINGS


def test_a_bare_number_does_not_overrule_a_concept():
    assert Statuses(Mapping()).read("omop/8536", "20") == ALIVE


def test_a_status_that_is_not_understood_gives_no_label_and_a_problem_until_it_is_mapped(tmp_path):
    rows = [ADMITTED, f"{LEFT},Verstorben"]
    read = read_rows(tmp_path, *rows)
    assert read.values("death_in_hospital") == [None]
    assert "'Verstorben' (1)" in read.findings.problems[0]
    read = read_rows(tmp_path, *rows, variables={"death_in_hospital": {"words": {"verstorben": 1}}})
    assert (read.values("death_in_hospital"), read.findings.problems) == ([1], [])


def test_a_sites_own_meaning_of_a_code_wins():
    mapping = Mapping.checked({"variables": {"death_in_hospital": {"words": {"20": 0, "7": 1}}}}, "The mapping")
    assert [Statuses(mapping).read(name) for name in ("20", "omop/7")] == [ALIVE, DIED]


def test_a_patient_who_is_still_there_has_no_discharge(tmp_path):
    read = read_rows(tmp_path, ADMITTED, f"{LEFT},30", "2024-03-12 10:00,icu_discharge")
    assert read.events["code"].to_list() == ["hospital_admission"]


@pytest.mark.parametrize("time", ["2024-03-12 10:00", "2024-03-12 10:15", "2024-03-12", ""])
def test_a_status_may_have_a_row_of_its_own(tmp_path, time):
    earlier = ["2024-01-04 08:00,hospital_admission", "2024-01-09 10:00,hospital_discharge"]
    read = read_rows(tmp_path, *earlier, ADMITTED, LEFT, f"{time},discharge_disposition,Expired")
    assert read.values("death_in_hospital") == [0, 1]


@pytest.mark.parametrize(
    ("status", "death", "died"),
    [
        ("", "2024-03-12 10:20", 1),
        ("", "2024-03-13 00:20", 0),
        ("Home", "2024-03-12 18:00", 0),
        ("", "", None),  # The patient died, and nobody knows when.
        ("", "2024-13-45", None),
        ("", "2024-03-01", None),
        ("Home", "2024-03-01", None),
    ],
)
def test_without_a_status_the_death_record_decides(tmp_path, status, death, died):
    read = read_rows(tmp_path, ADMITTED, f"{LEFT},{status}", f"{death},death,yes")
    assert read.values("death_in_hospital") == [died]
    assert read.times("hospital_discharge") == [datetime(2024, 3, 12, 10)]


@pytest.mark.parametrize("back", ["2024-03-12", "2024-03-12 15:00"])
def test_a_dated_discharge_comes_before_a_readmission_on_its_day(tmp_path, back):
    stays = [ADMITTED, "2024-03-12,hospital_discharge", f"{back},hospital_admission", "2024-03-15,hospital_discharge"]
    read = read_rows(tmp_path, *stays, "2024-03-15,death")
    assert read.times("hospital_discharge")[0] < read.times("hospital_admission")[1]
    assert read.values("death_in_hospital") == [0, 1]


def test_a_stay_without_a_discharge_does_not_take_the_outcome_of_the_next(tmp_path):
    read = read_rows(tmp_path, "2024-01-04 08:00,hospital_admission", ADMITTED, f"{LEFT},Expired")
    assert read.values("death_in_hospital") == [None, 1]


def test_mimic_without_any_column_for_deaths_has_no_labels(tmp_path):
    tables = mimic4_tables(4)
    for name in ("patients", "admissions"):
        gone = {"dod", "deathtime", "hospital_expire_flag"}
        tables[name] = [{key: cell for key, cell in row.items() if key not in gone} for row in tables[name]]
    assert Read(write_tables(tmp_path, tables), "mimic-iv").values("death_in_hospital") == [None] * 4


def test_mimic_and_eicu_name_a_status_that_they_do_not_understand(tmp_path):
    mimic, eicu = mimic4_tables(2), eicu_tables(2)
    for at, (flag, word) in enumerate([("0.000E+00", "Alive."), ("#DIV/0!", "#DIV/0!")]):
        mimic["admissions"][at]["hospital_expire_flag"], eicu["patient"][at]["hospitaldischargestatus"] = flag, word
    for name, tables in (("mimic-iv", mimic), ("eicu", eicu)):
        read = Read(write_tables(tmp_path / name, tables), name)
        assert read.values("death_in_hospital") == [0, None]
        assert "'#DIV/0!' (1)" in read.findings.problems[0]


def test_a_wide_table_has_labels_only_by_a_status_or_a_column_for_deaths(tmp_path):
    def outcomes(heading, first, second):
        stay = "2024-03-04 08:00,2024-03-12 10:00"
        text = f"patient_id,icu_admission,discharge_date,{heading}\n1,{stay},{first}\n2,{stay},{second}\n"
        (tmp_path / "stays.csv").write_text(text)
        return Read(tmp_path, "table").values("death_in_hospital")

    assert outcomes("discharge_status", "Expired", "Home") == [1, 0]
    assert outcomes("discharge_status", "Expired", "") == [1, None]
    assert outcomes("death_date", "2024-03-12", "") == [1, 0]
    assert outcomes("death_date", "", "") == [0, 0]
    assert outcomes("ward", "A", "B") == [None, None]


@pytest.mark.parametrize("text", ["Dead/Alive unknown", "Deceased - No", "Alive: no", "Transferred to ICU"])
def test_a_doubt_or_a_move_within_the_hospital_is_not_understood(text):
    assert Statuses(Mapping()).read(text) not in MEANINGS


@pytest.mark.parametrize(
    ("rows", "deaths"),
    [
        ([f"{LEFT},Expired"], [datetime(2024, 3, 12, 10)]),
        ([f"{LEFT},Expired", "2024-03-12 09:00,death"], [datetime(2024, 3, 12, 9)]),
        ([LEFT, "2024-03-04 08:00,death_in_hospital,1"], [datetime(2024, 3, 12, 10)]),
        ([LEFT, ",death_in_hospital,yes"], [datetime(2024, 3, 12, 10)]),
        (["2024-03-09 07:00,death_in_hospital,1"], [datetime(2024, 3, 9, 7)]),
        (["2024-03-04 08:00,death_in_hospital,1"], []),
        ([f"{LEFT},Home"], []),
    ],
)
def test_a_fatal_discharge_is_a_death(tmp_path, rows, deaths):
    assert read_rows(tmp_path, ADMITTED, *rows).times("death") == deaths


@pytest.mark.parametrize("code", ["death", "vital_status"])
def test_death_understands_words(tmp_path, code):
    read = read_rows(tmp_path, *(f"2024-03-12 10:00,{code},{word}" for word in ("Alive", "living", "DECEASED")))
    assert (sorted(read.values("death")), len(read.texts(code))) == ([0, 0, 1], 3)


def test_columns_of_statuses_stay_apart(tmp_path):
    at = "2024-03-12 10:00"
    read = read_rows(tmp_path, ADMITTED, LEFT, f"{at},discharge_status,Expired", f"{at},discharge_location,4 West")
    assert (read.texts("discharge_status"), read.texts("discharge_location")) == (["Expired"], ["4 West"])
    assert read.values("death_in_hospital") == [1]
    own = {"discharge_disposition": {"names": ["dispo"]}}
    read = read_rows(tmp_path, ADMITTED, LEFT, f"{at},dispo,Expired", variables=own)
    assert (read.texts("discharge_disposition"), read.values("death_in_hospital")) == (["Expired"], [1])


@pytest.mark.parametrize(
    ("other", "count"),
    [("2024-03-05,age,50", 1), ("2025-01-01,death", 0), (",death_in_hospital,0", 0), (",discharge_status,Home", 0)],
)
def test_blank_statuses_without_any_death_record_are_a_problem(tmp_path, other, count):
    found = read_rows(tmp_path, ADMITTED, LEFT, other).findings.problems
    assert sum("no death record at all" in problem for problem in found) == count


@pytest.mark.parametrize(("outcome", "count"), [("death_in_hospital", 1), ("sepsis", 0)])
def test_statuses_are_a_problem_only_for_a_study_that_reads_their_outcome(tmp_path, outcome, count):
    study = load_study("icu-mortality", [f"task.outcome={outcome}"])
    findings = read_rows(tmp_path, ADMITTED, f"{LEFT},Verlegt").findings
    assert sum("not understood" in problem for problem in problems(study, Tally(), findings)) == count
