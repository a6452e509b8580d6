from datetime import timedelta

import polars as pl
import pytest

from tests.data.made_up import Read, eicu_tables, write_tables
from tests.data.record_sets import EICU, demo
from wardfed.data.events import NOMINAL_ADMISSION, UNKNOWN
from wardfed.data.ingestion.findings import (
    MARKED_WRONG,
    NO_TIME,
    NO_VALUE,
    NOT_RUNNING,
    UNKNOWN_STAY,
    UNMAPPED,
    UNREADABLE_TIME,
)
from wardfed.data.readers.eicu import FAR_FROM_STAY
from wardfed.errors import UserError

PATIENT = eicu_tables(1)["patient"][0]
STAY = {"patientunitstayid": PATIENT["patientunitstayid"]}


def read_with(folder, **tables):
    return Read(write_tables(folder, {"patient": [PATIENT]} | tables), "eicu")


def stay(unit_id, hospital_id, **cells):
    return PATIENT | {"patientunitstayid": unit_id, "patienthealthsystemstayid": hospital_id} | cells


def minutes(read, code):
    return [(time - read.times("icu_admission")[0]) / timedelta(minutes=1) for time in read.times(code)]


def test_the_demo_has_its_published_counts():
    read = demo(EICU, "eicu")
    assert read.events["subject_id"].n_unique() == 1841
    assert len(set(read.texts("icu_admission"))) == read.of("icu_type")["numeric_value"].count() == 2520
    # The published outcomes are counted by unit stay. Each takes that of the hospital stay it began in.
    admissions, discharges = read.of("hospital_admission"), read.of("hospital_discharge")
    hospital_stays = admissions.select("subject_id", "time", status=discharges["text_value"]).sort("time")
    stays = read.of("icu_admission").sort("time")
    statuses = stays.join_asof(hospital_stays, on="time", by="subject_id", check_sortedness=False)["status"]
    assert dict(statuses.value_counts().rows()) == {"died": 212, "unknown": 28, "alive": 2280}
    assert max(read.values("age")) == 90
    assert {reason for _, reason in read.findings.dropped} <= {UNMAPPED, NO_VALUE, MARKED_WRONG, NOT_RUNNING}
    assert read.events.filter(pl.col("time").is_null())["code"].unique().to_list() == ["gender"]


def test_over_89_is_90_and_an_unknown_outcome_stays_unknown(tmp_path):
    read = read_with(tmp_path, patient=[PATIENT | {"age": "> 89", "hospitaldischargestatus": None}])
    assert read.values("age") == [90]
    assert read.texts("hospital_discharge") == [UNKNOWN]
    assert read.values("death_in_hospital") == [None]


def test_hospital_stays_lie_years_apart_by_outcome_year_age_and_id(tmp_path):
    stays = [
        stay(5, 1, hospitaldischargeyear=2015, age="> 89", hospitaldischargestatus="Expired"),
        stay(4, 10, hospitaldischargeyear=2015, age="> 89"),
        stay(3, 9, hospitaldischargeyear=2015, age="> 89"),
        stay(2, 20, hospitaldischargeyear=2015, age="89"),
        stay(1, 30, hospitaldischargeyear=2014, age="89"),
    ]
    read = read_with(tmp_path, patient=stays)
    assert read.texts("icu_admission") == ["1", "2", "3", "4", "5"]
    assert read.times("hospital_admission")[0] == NOMINAL_ADMISSION
    assert read.of("hospital_admission")["time"].diff().min() > timedelta(days=2 * 365)
    assert read.values("death_in_hospital") == [0, 0, 0, 0, 1]


def test_unit_stays_lie_within_their_hospital_stay(tmp_path):
    first = stay(1, 7, hospitaladmitoffset=30, unitdischargeoffset=500, hospitaldischargeoffset=5000)
    second = stay(2, 7, hospitaladmitoffset=-970, unitdischargeoffset=900, hospitaldischargeoffset=4000)
    vitals = [{"patientunitstayid": 2, "observationoffset": -5, "heartrate": 80}]
    read = read_with(tmp_path, patient=[first, second], vitalPeriodic=vitals)
    assert (minutes(read, "icu_admission"), minutes(read, "icu_discharge")) == ([0, 1000], [500, 1900])
    assert (minutes(read, "hospital_admission"), minutes(read, "hospital_discharge")) == ([0], [5000])
    assert minutes(read, "heart_rate") == [995]


def test_rows_that_cannot_be_placed_are_dropped_with_their_reason(tmp_path):
    row = STAY | {"labresultoffset": "60", "labname": "BUN", "labresult": 20}
    rows = [row, row | {"patientunitstayid": 1}]
    rows += [row | {"labresultoffset": offset} for offset in (None, "soon", "-52578464", "1e300")]
    read = read_with(tmp_path, lab=rows)
    assert minutes(read, "urea_nitrogen") == [60]
    dropped = {reason: count for (table, reason), count in read.findings.dropped.items() if table == "lab"}
    assert dropped == {UNKNOWN_STAY: 1, NO_TIME: 1, UNREADABLE_TIME: 1, FAR_FROM_STAY: 2}


def test_only_single_volumes_of_urine_count(tmp_path):
    cells = [
        ("Output (ml)", "Urine", 100),
        ("Output (ml)", "Output (mL)-Urethral Catheter Latex 14 Fr.", 200),
        ("Output (ml)", "Urine Count", 1),
        ("Intake (ml)", "Foley", 30),
    ]
    shared = STAY | {"intakeoutputoffset": 60, "outputtotal": 4000}
    rows = [shared | {"cellpath": f"I&O|{side}|{x}", "celllabel": x, "cellvaluenumeric": ml} for side, x, ml in cells]
    assert read_with(tmp_path, intakeOutput=rows).values("urine_output") == [100, 200]


def test_the_coma_score_is_found_in_the_paths_of_an_examination(tmp_path):
    paths = [(1, "Eyes Score/3"), (1, "Verbal Score/4"), (1, "Motor Score/5"), (1, "Score/scored"), (2, "9")]
    rows = [
        STAY
        | {"physicalexamoffset": offset, "physicalexamtext": path.split("/")[-1]}
        | {"physicalexampath": f"notes/Progress Notes/Physical Exam/Physical Exam/Neurologic/GCS/{path}"}
        for offset, path in paths
    ]
    assert read_with(tmp_path, physicalExam=rows).values("glasgow_coma_score") == [12, 9]


def test_oxygen_is_read_however_it_is_spelled(tmp_path):
    row = STAY | {"respchartoffset": 1, "respchartvaluelabel": "FiO2"}
    read = read_with(tmp_path, respiratoryCharting=[row | {"respchartvalue": text} for text in ("40", "40%", "0.4")])
    assert read.values("fio2") == pytest.approx([0.4] * 3)


def test_drugs_notes_and_diagnoses_count_from_when_they_were_known(tmp_path):
    order = STAY | {"drugstartoffset": 10, "drugorderoffset": 5, "drugordercancelled": "No", "drugname": "A"}
    read = read_with(
        tmp_path,
        medication=[order, order | {"drugorderoffset": 20}, order | {"drugordercancelled": "Yes"}],
        infusionDrug=[STAY | {"infusionoffset": 30, "drugname": "Propofol (mcg/kg/min)"}],
        note=[STAY | {"noteoffset": 1, "noteenteredoffset": 40, "notetext": "Calm."}],
        diagnosis=[STAY | {"diagnosisoffset": 50, "icd9code": "401.9, I10"}],
    )
    assert (read.texts("medication"), minutes(read, "medication")) == (["A", "A", "Propofol"], [10, 20, 30])
    assert minutes(read, "note") == [40]
    assert (set(read.texts("diagnosis")), minutes(read, "diagnosis")) == ({"401.9", "I10"}, [50, 50])
    assert read.findings.dropped["medication", MARKED_WRONG] == 1


def test_an_infusion_runs_unless_its_rate_says_otherwise(tmp_path):
    rates = [("5", None), ("0", None), ("OFF", None), (None, None), (None, "2.5"), ("0", "0")]
    rows = [
        STAY | {"infusionoffset": at, "drugname": "Dopamine (ml/hr)", "drugrate": rate, "infusionrate": other}
        for at, (rate, other) in enumerate(rates)
    ]
    read = read_with(tmp_path, infusionDrug=rows)
    assert (set(read.texts("infused_drug")), minutes(read, "infused_drug")) == ({"Dopamine"}, [0, 3, 4])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"lab": [STAY]}, "lacks these tables: patient"),
        ({"patient": [STAY]}, "lacks the columns uniquepid"),
        ({"patient": [PATIENT], "lab": [STAY | {"labname": "BUN"}]}, "lacks the columns labresultoffset, labresult"),
        ({"patient": [PATIENT, PATIENT | {"uniquepid": "002-1"}]}, "two different rows for the unit stay 3000"),
    ],
)
def test_a_damaged_record_set_is_refused_with_the_cause(tmp_path, tables, message):
    with pytest.raises(UserError, match=message):
        Read(write_tables(tmp_path, tables), "eicu")
