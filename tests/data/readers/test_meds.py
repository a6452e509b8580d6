import shutil
from datetime import datetime

import polars as pl
import pytest

from tests.data import made_up
from tests.data.made_up import Read, meds_rows, write_meds, write_meds_rows, write_tables
from tests.data.record_sets import MEDS, MIMIC4, demo
from wardfed.data.ingestion.findings import NO_TIME
from wardfed.data.mapping import Mapping
from wardfed.dictionary.lookup import built_in
from wardfed.errors import UserError

NOON = datetime(2020, 5, 6, 12)


def event(code, value=None, **cells):
    return {"subject_id": 1, "time": NOON, "code": code, "numeric_value": value} | cells


def test_the_demo_has_its_published_counts():
    read = demo(MEDS, "meds")
    assert sum(count for table, count in read.findings.read.items() if table.endswith(".parquet")) == 916_166
    assert read.events["subject_id"].n_unique() == 100


def test_the_demo_gives_the_same_events_as_mimic_iv():
    def distinct(read):
        # MEDS does not say "alive" where the destination is unknown. The outcome is in `death_in_hospital`.
        text = pl.when(pl.col("code") != "hospital_discharge").then("text_value")
        known = read.events.filter(pl.col("code").is_in(list(built_in().variables.keys() - {"infused_drug"})))
        return known.with_columns(text_value=text).unique().sort(pl.all())

    events = distinct(demo(MEDS, "meds"))
    assert events["code"].n_unique() > 60
    assert events.equals(distinct(demo(MIMIC4, "mimic-iv")))


def test_made_up_patients_give_the_same_events_as_mimic_iv(tmp_path):
    expected = Read(made_up.write_mimic4(tmp_path / "iv"), "mimic-iv").events
    assert Read(write_meds(tmp_path / "meds"), "meds").events.equals(expected)


def test_only_the_shards_are_read_wherever_the_path_points(tmp_path):
    folder = write_meds(tmp_path / "tasks/set", 2)
    expected = Read(folder, "meds").events
    for other in ("tasks", "metadata", "scratch"):
        write_tables(folder / other, {"ICU mortality": [event("MEDS_DEATH")]}, ".parquet")
    archive = shutil.make_archive(str(tmp_path / "set"), "zip", folder)
    for path in (folder, folder / "data", folder / "data/train/0.parquet", archive):
        assert Read(path, "meds").events.equals(expected)


def test_ids_stored_as_floats_and_reversed_rows_change_nothing(tmp_path):
    rows = [row | {"subject_id": float(row["subject_id"])} for row in reversed(meds_rows(4))]
    expected = Read(write_meds(tmp_path / "plain", 4), "meds").events
    assert Read(write_meds_rows(tmp_path / "floats", rows), "meds").events.equals(expected)


def test_another_hospitals_codes_are_read_by_their_vocabulary_or_their_parents(tmp_path):
    rows = [
        event("LOINC/8310-5", 98.6, unit="[degF]"),
        event("LOINC//8867-4", 70),
        event("LAB//211//umol/L", 88.4),
        event("LAB//220045//bpm", 1),
        event("LOINC/2345-7", text_value="haemolysed"),
        event("ICD10CM/I50.9"),
        event("DX//7"),
        event("SEX", time=None, text_value="female"),
        event("frailty", 3),
    ]
    parents = [{"code": "LAB//211//umol/L", "parent_codes": ["SNOMED/1", "LOINC/2160-0"]}]
    parents += [{"code": "DX//7", "parent_codes": ["ICD9CM/428.0"]}, {"code": "frailty", "parent_codes": None}]
    write_tables(tmp_path / "metadata", {"codes": parents}, ".parquet")
    read = Read(write_meds_rows(tmp_path, rows, name="St Elsewhere"), "meds")
    assert read.values("temperature") == pytest.approx([37])
    assert read.values("creatinine") == pytest.approx([1], abs=0.001)
    assert (read.values("heart_rate"), read.values("gender"), read.values("frailty")) == ([70], [0], [3])
    assert read.texts("glucose") == ["haemolysed"]
    assert set(read.texts("diagnosis")) == {"I50.9", "428.0"}
    assert read.findings.unmapped == {"LAB//220045//bpm": 1}


def test_a_released_result_counts_from_when_its_sample_was_taken(tmp_path):
    early, late = NOON.replace(hour=6), NOON.replace(hour=9)
    rows = [event("LAB//SPECIMEN_COLLECTED//50813//STAT", time=time) for time in (early, late, NOON.replace(hour=13))]
    rows += [event("LAB//RESULT//50813//mmol/L", 3.0), event("LAB//RESULT//50912//mg/dL", text_value="<0.5")]
    rows += [event("LAB//RESULT//51491//units", 6.0), event("Blood Pressure", text_value="120/80")]
    write_tables(tmp_path / "metadata", {"codes": [{"code": rows[-2]["code"], "description": "Urine pH"}]}, ".parquet")
    read = Read(write_meds_rows(tmp_path, rows), "meds")
    assert read.events.select("code", "time", "numeric_value").rows() == [
        ("lactate", late, 3),
        ("blood pressure", NOON, None),
        ("creatinine", NOON, 0.5),
        ("cuff_diastolic_pressure", NOON, 80),
        ("cuff_systolic_pressure", NOON, 120),
    ]
    assert read.findings.titles == {"mimic/51491": "Urine pH"}


def test_a_site_can_map_a_code_by_its_name(tmp_path):
    mapping = Mapping.checked({"variables": {"heart_rate": {"names": ["VITALS//PULS"]}}}, "mapping")
    read = Read(write_meds_rows(tmp_path, [event("VITALS//PULS", 70)]), "meds", mapping=mapping)
    assert read.values("heart_rate") == [70]


def test_a_measurement_or_a_diagnosis_without_a_time_is_dropped(tmp_path):
    rows = [event("MEDS_BIRTH"), event("LOINC/8867-4", 70, time=None), event("DIAGNOSIS//ICD//10//I10", time=None)]
    read = Read(write_meds_rows(tmp_path, rows), "meds")
    assert read.events["code"].to_list() == ["birth"]
    assert read.findings.dropped == {("train/0.parquet", NO_TIME): 2}


def test_a_damaged_data_set_is_refused_with_the_cause(tmp_path):
    with pytest.raises(UserError, match="holds no MEDS data"):
        Read(tmp_path, "meds")
    with pytest.raises(UserError, match="lacks the column code"):
        Read(write_meds_rows(tmp_path, [{"subject_id": 1, "time": NOON}]), "meds")
    (tmp_path / "metadata/dataset.json").write_text("[")
    with pytest.raises(UserError, match=r"dataset\.json is not a JSON object"):
        Read(tmp_path, "meds")


def test_diagnoses_are_read_in_their_usual_spellings(tmp_path):
    codes = ["DIAGNOSIS//ICD10//I509", "DIAGNOSIS//ICD-10-CM/I509", "DX//ICD10CM//I509", "ICD//10//I509"]
    codes += ["DIAGNOSIS//I509", "PROCEDURE//ICD//10//0DJ08ZZ", "ICD10PCS/0DJ08ZZ", "DIAGNOSIS//ICD//10//UNK"]
    assert Read(write_meds_rows(tmp_path, list(map(event, codes))), "meds").texts("diagnosis") == ["I509"] * 5


@pytest.mark.parametrize(("name", "text", "died"), [("MIMIC", None, 0), ("Own", None, None), ("Own", "Died", 1)])
def test_a_discharge_to_unk_is_unknown_outside_mimic(tmp_path, name, text, died):
    rows = [event("HOSPITAL_DISCHARGE//UNK", text_value=text)]
    assert Read(write_meds_rows(tmp_path, rows, name=name), "meds").values("death_in_hospital") == [died]
