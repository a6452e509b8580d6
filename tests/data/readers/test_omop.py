from datetime import datetime

import polars as pl
import psycopg
import pytest
from polars.testing import assert_frame_equal

from tests.data.converted import comparable_events, mimic4_to_omop
from tests.data.made_up import Read, write_mimic4
from tests.data.postgres import load_omop, running_postgres
from tests.data.record_sets import MIMIC4, unpacked
from wardfed.data.formats import read_events
from wardfed.data.ingestion import findings as found
from wardfed.data.ingestion.findings import NO_TIME, UNKNOWN_PATIENT
from wardfed.data.ingestion.source import Source
from wardfed.data.mapping import Mapping
from wardfed.data.readers.omop import database, reader
from wardfed.errors import UserError

SYNTHEA = "synthea/omop-synthea27nj.tar.xz"
TABLES = {
    "concept": """concept_id,concept_name,domain_id,vocabulary_id,concept_code
10,Heart rate,Measurement,LOINC,8867-4
11,Body temperature,Measurement,LOINC,8310-5
12,Glucose in urine,Measurement,LOINC,2350-7
20,degree Fahrenheit,Unit,UCUM,[degF]
30,Heart failure,Condition,SNOMED,84114007
31,Heart failure,Condition,ICD10CM,I50.9
40,heparin,Drug,RxNorm,5224
""",
    "person": """person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth,person_source_value
1,8532,1950,3,4,007
2,8507,1960,,,
""",
    "death": "person_id,death_date,death_datetime\n1,2020-01-09,2020-01-09 10:00:00\n",
    "care_site": "care_site_id,care_site_name\n1,MICU\n2,SICU\n3,ITU\n",
    "visit_occurrence": "person_id,visit_occurrence_id,visit_concept_id,visit_start_date,visit_start_datetime,"
    """visit_end_date,visit_end_datetime
1,100,9201,2020-01-01,2020-01-01 08:00:00,2020-01-09,2020-01-09 12:00:00
2,200,9201,2020-02-01,2020-02-01 00:00:00,2020-02-05,
2,201,9202,2020-03-01,,2020-03-01,
""",
    "visit_detail": "person_id,visit_detail_id,visit_detail_concept_id,visit_detail_start_date,"
    """visit_detail_start_datetime,visit_detail_end_date,visit_detail_end_datetime,care_site_id,visit_occurrence_id
1,102,581379,2020-01-03,2020-01-03 09:00:00,2020-01-04,2020-01-04 09:00:00,2,100
1,101,32037,2020-01-02,2020-01-02 09:00:00,2020-01-03,2020-01-03 09:00:00,1,100
2,202,123,2020-02-02,,2020-02-03,,3,200
""",
    "measurement": "person_id,measurement_concept_id,measurement_date,measurement_datetime,measurement_time,"
    """value_as_number,unit_concept_id,unit_source_value,measurement_source_value
1,10,2020-01-02,2020-01-02 00:00:00,,81,0,bpm,
1,10,2020-01-02,,,82,,,
1,10,2020-01-02,,11:30,83,,,
2,10,2020-02-02,2020-02-02 00:00:00,,84,,,
1,11,2020-01-02,2020-01-02 10:00:00,,98.6,20,Cel,
1,0,2020-01-02,2020-01-02 10:00:00,,4.5,,,Potassium
1,12,2020-01-02,2020-01-02 10:00:00,,15,,,Glucose
1,11,2020-01-02,2020-01-02 11:00:00,,37,21,,
9,10,2020-01-02,,,85,,,
1,10,,,,86,,,
""",
    "condition_occurrence": "person_id,condition_concept_id,condition_start_date,condition_source_concept_id,"
    "visit_occurrence_id\n1,30,2020-01-01,31,100\n2,30,2020-01-01,0,100\n",
    "drug_exposure": "person_id,drug_concept_id,drug_exposure_start_date,drug_source_value\n"
    "1,40,2020-01-02,HEP5000\n1,0,2020-01-03,own mixture\n1,0,2020-01-03,\n",
    "note": 'person_id,note_date,note_text\n1,2020-01-02,"Stable, ""awake"".\nNo pain in the Ærø man."\n',
}


def lay_out(folder, **changes):
    folder.mkdir(exist_ok=True)
    for name, text in (TABLES | changes).items():
        if text is not None:
            (folder / f"{name}.csv").write_text(text)
    return folder


def events_of(location, **settings):
    return read_events(location, "omop", mapping=Mapping.checked(settings, "test")).frame().sort(pl.all())


def rows(events, code, *columns):
    return events.filter(code=code).select("subject_id", pl.col("time").dt.strftime("%F %R"), *columns).rows()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return lay_out(tmp_path_factory.mktemp("omop"))


@pytest.fixture(scope="module")
def events(folder):
    return events_of(folder)


@pytest.fixture(scope="module")
def server():
    with running_postgres() as url:
        yield url


def test_people(events):
    assert rows(events, "birth") == [("1", "1950-03-04 00:00"), ("2", "1960-07-01 00:00")]
    assert rows(events, "gender", "numeric_value") == [("1", None, 0), ("2", None, 1)]
    assert rows(events, "other_id", "text_value") == [("1", None, "007")]


def test_only_inpatient_visits_are_stays_and_a_death_decides_the_outcome(events):
    assert events.filter(code="visit")["text_value"].to_list() == ["100", "200", "201"]
    assert events.filter(code="hospital_admission")["text_value"].to_list() == ["100", "200"]
    outcomes = [("1", "2020-01-09 10:00", 1), ("2", "2020-02-05 23:59", 0)]
    assert rows(events, "death_in_hospital", "numeric_value") == outcomes


def test_without_a_death_table_nobody_is_taken_to_have_survived(tmp_path):
    assert events_of(lay_out(tmp_path, death=None)).filter(code="death_in_hospital")["numeric_value"].count() == 0


def test_a_move_between_icus_is_one_stay(events):
    assert rows(events, "icu_admission", "text_value") == [("1", "2020-01-02 09:00", "101")]
    assert rows(events, "icu_type", "numeric_value") == [("1", "2020-01-02 09:00", 3)]
    assert rows(events, "icu_discharge") == [("1", "2020-01-04 09:00")]


def test_a_ward_visit_that_follows_an_icu_visit_is_the_same_admission(tmp_path):
    stays = TABLES["visit_occurrence"].splitlines()[0] + "\n1,5,32037,2020-01-01,,2020-01-03,\n"
    stays += "1,6,9201,2020-01-03,,2020-01-10,\n1,7,9201,2020-01-04,,2020-01-05,\n"
    events = events_of(lay_out(tmp_path, visit_occurrence=stays, visit_detail=None))
    assert rows(events, "icu_discharge") == [("1", "2020-01-03 23:59")]
    assert rows(events, "hospital_admission", "text_value") == [("1", "2020-01-01 00:00", "5")]
    assert events.filter(code="death_in_hospital")["numeric_value"].to_list() == [1]


@pytest.mark.parametrize("own", [{"omop": [123]}, {"names": ["itu"]}])
def test_a_site_can_name_its_own_icu(folder, own):
    events = events_of(folder, variables={"icu_admission": own})
    assert events.filter(code="icu_admission")["text_value"].to_list() == ["101", "202"]


def test_a_date_alone_counts_at_the_end_of_its_day(events):
    assert rows(events, "heart_rate", "numeric_value") == [
        ("1", "2020-01-02 00:00", 81),
        ("1", "2020-01-02 11:30", 83),
        ("1", "2020-01-02 23:59", 82),
        ("2", "2020-02-02 23:59", 84),  # No value of this patient has a time, so midnight is none either.
    ]
    assert rows(events, "medication", "text_value") == [
        ("1", "2020-01-02 23:59", "heparin"),
        ("1", "2020-01-03 23:59", "own mixture"),
    ]
    assert rows(events, "note", "text_value") == [
        ("1", "2020-01-02 23:59", 'Stable, "awake".\nNo pain in the Ærø man.')
    ]


def test_many_results_at_midnight_get_a_remark(tmp_path):
    results = TABLES["measurement"] + "1,10,2020-01-03,2020-01-03 00:00:00,,81,,,\n" * 10
    remarks = read_events(lay_out(tmp_path, measurement=results), "omop").findings.remarks
    assert "55% of measurement is timed at midnight" in remarks[-1]


def test_a_diagnosis_is_known_when_the_patients_own_visit_ends(events):
    diagnoses = [("1", "2020-01-09 12:00", "I50.9"), ("2", "2020-01-01 23:59", "84114007")]
    assert rows(events, "diagnosis", "text_value") == diagnoses


def test_concepts_come_before_source_values(folder, events):
    assert events.filter(code="temperature")["numeric_value"].to_list() == [pytest.approx(37)]
    assert events.filter(code="potassium")["numeric_value"].to_list() == [4.5]
    assert events.filter(code="glucose").is_empty()
    assert events_of(folder, variables={"glucose": {"omop": [12]}}).filter(code="glucose").height == 1


def with_visits(tmp_path, *visits, **changes):
    headings = "person_id,visit_occurrence_id,visit_concept_id,visit_type_concept_id,discharged_to_concept_id,"
    headings += "visit_start_date,visit_end_date\n"
    stays = headings + "".join(f"{visit},2020-01-01,2020-01-05\n" for visit in visits)
    return lay_out(tmp_path, **{"visit_occurrence": stays, "visit_detail": None} | changes)


def test_a_patient_who_is_still_there_has_no_discharge(tmp_path):
    events = events_of(with_visits(tmp_path, "1,5,32037,32220,0", "2,6,32037,32817,32220"))
    assert len(events.filter(code="icu_admission")) == 2
    assert {"icu_discharge", "hospital_discharge", "death_in_hospital"}.isdisjoint(events["code"])


def test_the_concepts_that_count_as_a_stay_are_listed_and_can_be_removed(tmp_path):
    folder = with_visits(tmp_path, "1,5,32037,,", "2,6,4160026,,", "2,7,9202,,")
    store = read_events(folder, "omop")
    assert store.findings.counted["Counted as intensive care"] == {"omop/32037": 1}
    assert (store.findings.unmapped["omop/4160026"], store.findings.unmapped["omop/9202"]) == (1, 0)
    events = events_of(folder, ignore=["omop/32037"], variables={"icu_admission": {"omop": [4160026]}})
    assert events.filter(code="icu_admission")["text_value"].to_list() == ["6"]


def test_standard_concepts_and_units_need_no_concept_table(tmp_path):
    results = "person_id,measurement_concept_id,measurement_date,value_as_number,unit_concept_id\n"
    results += "1,3027018,2020-01-02,80,8541\n1,3016723,2020-01-02,88.4,8749\n"
    events = events_of(lay_out(tmp_path, concept=None, measurement=results))
    values = [events.filter(code=code)["numeric_value"].item() for code in ("heart_rate", "creatinine")]
    assert values == pytest.approx([80, 1], abs=0.001)


def test_a_site_can_choose_the_vocabulary_and_sees_the_mix(folder):
    assert read_events(folder, "omop").findings.counted["Vocabularies of diagnosis"] == {"icd10": 1, "snomed": 1}
    events = events_of(folder, vocabularies={"diagnosis": ["snomed"], "medication": ["rxnorm"]})
    assert events.filter(code="diagnosis")["text_value"].to_list() == ["84114007"] * 2
    assert events.filter(code="medication")["text_value"].to_list() == ["5224", "own mixture"]


def test_an_unmapped_code_has_the_sources_own_name(folder):
    assert read_events(folder, "omop").findings.titles["loinc/2350-7"] == "Glucose in urine"


def test_every_row_is_kept_or_has_a_reason(tmp_path):
    findings = read_events(
        lay_out(tmp_path, measurement=TABLES["measurement"] + "1,10,soon,,,87,,,\n"), "omop"
    ).findings
    reasons = [found.UNMAPPED, found.UNKNOWN_UNIT, UNKNOWN_PATIENT, NO_TIME, found.UNREADABLE_TIME]
    assert [findings.dropped["measurement", reason] for reason in reasons] == [1] * 5
    assert (findings.read["measurement"], findings.kept["measurement"]) == (11, 6)
    assert findings.read.total() == findings.kept.total() + findings.dropped.total()


def test_the_order_of_rows_does_not_matter(tmp_path, events):
    for name, text in TABLES.items():
        pl.read_csv(text.encode(), infer_schema=False).reverse().write_csv(tmp_path / f"{name.upper()}.csv")
    assert_frame_equal(events_of(tmp_path), events)


def test_typed_parquet_gives_the_same_events_whatever_the_decimal_mark(tmp_path, events):
    for name, text in TABLES.items():
        kept_as_text = dict.fromkeys(["person_source_value", "measurement_time"], pl.String)
        overrides = {column: kind for column, kind in kept_as_text.items() if column in text}
        table = pl.read_csv(text.encode(), try_parse_dates=True, schema_overrides=overrides)
        table.cast({pl.Int64: pl.Float64}).write_parquet(tmp_path / f"{name}.parquet")
    assert_frame_equal(events_of(tmp_path, decimal_mark=","), events)


def test_tables_may_be_empty(tmp_path):
    assert events_of(lay_out(tmp_path, **{name: text.splitlines()[0] for name, text in TABLES.items()})).is_empty()


def test_faults_in_several_tables_are_named_together(tmp_path):
    with pytest.raises(UserError, match=r"(?s)lacks the columns? .*value_as_number.*lacks the columns? .*drug_exp"):
        events_of(lay_out(tmp_path, measurement="person_id,other\n1,2\n", drug_exposure="who,other\n1,2\n"))


def test_the_synthea_set_has_its_published_counts():
    store = read_events(unpacked(SYNTHEA), "omop")
    counts = dict(store.frame()["code"].value_counts().rows())
    assert [counts[code] for code in ("birth", "death", "visit")] == [28, 3, 1791]
    assert store.findings.read["measurement"] == 10_040
    assert {reason for _, reason in store.findings.dropped} == {found.UNMAPPED, found.NO_VALUE}


@pytest.mark.parametrize("records", ["made up", pytest.param("demo", marks=pytest.mark.long)])
def test_mimic_as_omop_gives_the_same_events(tmp_path, records):
    mimic = unpacked(MIMIC4) if records == "demo" else tmp_path / "mimic"
    if records == "made up":
        write_mimic4(mimic, patients=20)
    # In OMOP a dose at midnight cannot be told from one with a date alone.
    expected = comparable_events(mimic, "mimic-iv", without=["medication"])
    assert {"heart_rate", "icu_type", "death_in_hospital"} <= set(expected["code"])
    converted = mimic4_to_omop(mimic, tmp_path / "omop")
    assert_frame_equal(comparable_events(converted, "omop", without=["medication"]), expected)


@pytest.mark.parametrize("spell", [str.lower, str.upper])
def test_a_database_gives_the_same_events_as_files(server, folder, events, spell, monkeypatch):
    monkeypatch.setattr(database, "_ROWS_PER_BATCH", 4)
    monkeypatch.setenv("PGDATESTYLE", "German")
    assert_frame_equal(events_of(load_omop(server, folder, spell.__name__, spell)), events)


def test_the_synthea_set_is_the_same_in_a_database(server):
    folder = unpacked(SYNTHEA)
    assert_frame_equal(events_of(load_omop(server, folder, "synthea")), events_of(folder))


def test_all_tables_are_read_from_one_snapshot(server, folder):
    url = load_omop(server, folder, "changing")
    feeds = reader.read(Source(url))
    list(next(feeds).batches)
    with psycopg.connect(url) as connection:
        connection.execute("UPDATE death SET death_datetime = '2021-01-01'")
    assert [batch["time"][0] for batch in next(feeds).batches] == [datetime(2020, 1, 9, 10)]
    feeds.close()


def test_reading_cannot_write_and_goes_on_after_a_table_that_fails(server, folder):
    url = load_omop(server, folder, "failing")
    with psycopg.connect(url) as connection:
        connection.execute(
            "CREATE SEQUENCE counter; ALTER TABLE death RENAME TO deaths; ALTER TABLE note DROP note_text;"
            "CREATE VIEW death AS SELECT nextval('counter') AS person_id, death_date FROM deaths"
        )
    with pytest.raises(UserError, match=r"(?s)failing.death cannot be read.*read-only.*note lacks the column"):
        events_of(url)


def test_tables_in_another_schema_are_pointed_out(server, folder):
    load_omop(server, folder, "elsewhere")
    with pytest.raises(UserError, match=r"person, visit_occurrence.*schema.*elsewhere.*search_path"):
        events_of(server)


def test_the_password_may_come_from_the_environment(server, folder, events, monkeypatch):
    url = load_omop(server, folder, "guarded").replace("owner@", "reader@")
    with psycopg.connect(server) as connection:
        connection.execute("CREATE ROLE reader LOGIN PASSWORD 'hunter2' IN ROLE pg_read_all_data")
    monkeypatch.setenv("PGPASSWORD", "wrong")
    with pytest.raises(UserError, match="password authentication failed"):
        events_of(url)
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    assert_frame_equal(events_of(url), events)


@pytest.mark.parametrize("spelled", ["nobody:hunter2@", "nobody:hunter2%zz@", "nobody:x@hunter2@", "nobody:hunter2 x@"])
def test_no_error_shows_the_urls_password(server, spelled):
    for url in (server.replace("owner@", spelled), f"{server}&password=hunter2%zz"):
        with pytest.raises(UserError, match="Cannot connect") as caught:
            events_of(url)
        assert "hunter2" not in str(caught.value)
        assert caught.value.__context__ is None


def test_follow_up_reaches_the_end_of_the_latest_observation_period(tmp_path):
    files = {
        "person": "person_id,gender_concept_id,year_of_birth\n1,8507,1950\n",
        "visit_occurrence": "person_id,visit_occurrence_id,visit_concept_id,visit_start_date,visit_end_date\n",
        "observation_period": "person_id,observation_period_end_date\n1,2024-01-01\n1,2016-01-01\n",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text)
    assert list(map(str, Read(tmp_path, "omop").times("followed_until"))) == ["2024-01-01 23:59:59"]
