"""Standard codes and units, from a format's files to the events."""

import json

import pytest

from tests.data.made_up import Read
from wardfed.dictionary.lookup import built_in
from wardfed.dictionary.telling_names import holds_diagnoses

TIME = "2024-03-04 09:00:00"


def write(folder, **tables):
    for name, lines in tables.items():
        (folder / f"{name}.csv").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return folder


def assert_values(read, expected):
    assert not read.findings.unknown_units
    assert not read.findings.unmapped
    assert {name: read.values(name) for name in expected} == {
        name: pytest.approx(values, rel=0.003) for name, values in expected.items()
    }


def long_table(folder, results):
    rows = (f"P1,{TIME},{result}" for result in results)
    return Read(write(folder, results=["patient_id,time,code,value,unit", *rows]), "table")


def test_a_table_may_spell_its_units_in_any_usual_way(tmp_path):
    results = [
        "WBC,6.1,x10(3)/mcL",
        "WBC,6.2,THOU/MM3",
        "WBC,6300,cells/cumm",
        "pulse,70,{H.B.}/min",
        "ALT,25,IntlUnit/L",
    ]
    assert_values(long_table(tmp_path, results), {"white_cells": [6.1, 6.2, 6.3], "heart_rate": [70], "alt": [25]})


def test_a_table_may_give_chronic_disease_by_loinc(tmp_path):
    read = long_table(tmp_path, ["4548-4,7.4,%", "59261-8,86,", "39156-5,27,kg/m2", "14771-0,5.55,", "20150-9,2500,mL"])
    assert_values(read, {"hba1c": [7.4, 10], "bmi": [27], "glucose": [100], "fev1": [2.5]})


def test_urea_by_mass_becomes_urea_nitrogen(tmp_path):
    read = long_table(tmp_path, ["3091-6,42.9,mg/dL", "3091-6,0.643,g/L", "3094-0,40,mg/dL", "22664-7,17.85,"])
    assert_values(read, {"urea_nitrogen": [20, 30, 40, 50]})


def test_a_haematocrit_is_read_as_a_fraction_or_a_percentage_whichever_its_code_implies(tmp_path):
    read = long_table(tmp_path, ["71833-8,0.31,", "71833-8,32,", "4544-3,0.33,", "4544-3,34,"])
    assert_values(read, {"haematocrit": [31, 32, 33, 34]})
    assert read.findings.mixed_units == {"haematocrit": 2}


def test_ucum_annotations_in_fhir_mean_nothing(tmp_path):
    results = [("76282-3", 70, "{beats}/min"), ("3141-9", 154, "[lb_us]"), ("777-3", 250, "10*3{platelets}/uL")]
    resources = [{"resourceType": "Patient", "id": "p"}] + [
        {
            "resourceType": "Observation",
            "id": code,
            "status": "final",
            "subject": {"reference": "Patient/p"},
            "code": {"coding": [{"system": "http://loinc.org", "code": code}]},
            "effectiveDateTime": "2024-03-04T09:00:00Z",
            "valueQuantity": {"value": value, "code": unit},
        }
        for code, value, unit in results
    ]
    (tmp_path / "export.ndjson").write_text("".join(f"{json.dumps(one)}\n" for one in resources))
    assert_values(Read(tmp_path, "fhir"), {"heart_rate": [70], "weight": [69.9], "platelets": [250]})


def test_omop_needs_no_concept_table(tmp_path):
    results = [
        "21490872,70,8541,",
        "3020564,88.4,8749,",
        "3022060,98.6,9289,",
        "3000905,7500,8647,",
        "3007194,12,,",
        "40762351,8.69,0,",
        "42869588,0.42,0,Geen",
        "40762499,96,0,None",
    ]
    write(
        tmp_path,
        person=["person_id,gender_concept_id,year_of_birth", "1,8532,1960"],
        visit_occurrence=[
            "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date",
            "1,1,9201,2024-03-03,2024-03-09",
        ],
        measurement=[
            "person_id,measurement_date,measurement_concept_id,value_as_number,unit_concept_id,unit_source_value",
            *(f"1,2024-03-04,{result}" for result in results),
        ],
    )
    expected = {"heart_rate": 70, "creatinine": 1, "temperature": 37, "white_cells": 7.5, "glasgow_coma_score": 12}
    expected |= {"haemoglobin": 14, "haematocrit": 42, "spo2": 96, "gender": 0}
    assert_values(Read(tmp_path, "omop"), {name: [value] for name, value in expected.items()})


def test_smoking_status_is_read_by_its_standard_answers(tmp_path):
    answers = ["Never smoked tobacco", "Former smoker", "Current every day smoker"]
    assert_values(long_table(tmp_path, [f"72166-2,{answer}," for answer in answers]), {"smoking_history": [0, 1, 2]})


def test_a_blood_pressure_may_have_its_mean_in_brackets(tmp_path):
    read = long_table(tmp_path, ["85354-9,120/80 (93),mm[Hg]", "ABP,110/60 (77),"])
    assert_values(read, {"cuff_mean_pressure": [93], "mean_pressure": [77], "diastolic_pressure": [60]})


def test_further_columns_of_diagnoses_are_known_and_stay_their_own():
    names = ["diag_4", "dx1", "DX 12", "icd10_code", "diagnosis_2", "primary_diagnosis"]
    others = ["diagnosis_date", "number_diagnoses", "dx_count", "icd_version"]
    assert list(filter(holds_diagnoses, names + others)) == names
    assert "diagnosis" not in map(built_in().name_of, names)
