import random
from datetime import datetime

import polars as pl
import pytest

from tests.data import made_up
from tests.data.made_up import HOUR, Patient, Read, mimic3_tables, mimic4_tables, write_tables
from tests.data.record_sets import MIMIC3, MIMIC4, demo
from wardfed.data.ingestion.findings import (
    MARKED_WRONG,
    NO_TIME,
    NO_VALUE,
    NOT_RUNNING,
    UNKNOWN_STAY,
    UNMAPPED,
    UNREADABLE_TIME,
)
from wardfed.data.mapping import Mapping
from wardfed.data.readers.mimic import UNNAMED_ITEM
from wardfed.errors import UserError

FIRST, DYING = Patient(0), Patient(3)
TABLES = {"mimic-iii": mimic3_tables, "mimic-iv": mimic4_tables, "eicu": made_up.eicu_tables}
every_format = pytest.mark.parametrize("format_name", TABLES)


def charted(itemid, number, **cells):
    row = {"itemid": itemid, "charttime": "2150-01-02 12:00:00", "valuenum": number, "value": None, "valueuom": None}
    return FIRST.keys | row | {"error": None} | cells


def with_chart(folder, rows):
    return Read(write_tables(folder, mimic3_tables(1) | {"chartevents": rows}), "mimic-iii")


@pytest.mark.parametrize(
    ("archive", "format_name", "admissions", "deaths", "stays", "chart", "lab"),
    [(MIMIC3, "mimic-iii", 129, 40, 136, 758_355, 76_074), (MIMIC4, "mimic-iv", 275, 15, 140, 668_862, 107_727)],
)
def test_the_demos_have_their_published_counts(archive, format_name, admissions, deaths, stays, chart, lab):
    read = demo(archive, format_name)
    assert read.events["subject_id"].n_unique() == len(read.of("birth")) == len(read.of("gender")) == 100
    assert len(read.of("hospital_admission")) == len(read.of("death_in_hospital")) == admissions
    assert sum(read.values("death_in_hospital")) == deaths
    assert len(set(read.texts("icu_admission"))) == len(read.of("icu_discharge")) == stays
    assert read.of("icu_type")["numeric_value"].count() == stays
    assert (read.findings.read["chartevents"], read.findings.read["labevents"]) == (chart, lab)
    assert {reason for _, reason in read.findings.dropped} <= {UNMAPPED, NO_VALUE, MARKED_WRONG, NOT_RUNNING}
    assert read.events.filter(pl.col("time").is_null())["code"].unique().to_list() == ["gender"]


def test_the_same_patients_are_the_same_events_in_every_format(tmp_path):
    def since_icu_admission(read):
        start = pl.col("time").filter(code="icu_admission").first().over("subject_id")
        codes = [*made_up.ITEMS, "glasgow_coma_score", "icu_type", "gender", "death", "death_in_hospital", "note"]
        return (
            read.events.with_columns(pl.col("subject_id").str.tail(4), pl.col("time") - start)
            .filter(pl.col("code").is_in([*codes, "hospital_admission", "hospital_discharge", "icu_discharge"]))
            .drop("text_value")
            .sort(pl.all())
        )

    expected = since_icu_admission(Read(made_up.write_mimic4(tmp_path / "iv"), "mimic-iv"))
    assert expected["code"].n_unique() == len(made_up.ITEMS) + 9
    for name, write in [
        ("mimic-iii", made_up.write_mimic3),
        ("eicu", made_up.write_eicu),
        ("meds", made_up.write_meds),
    ]:
        assert since_icu_admission(Read(write(tmp_path / name), name)).equals(expected), name


@every_format
def test_gzip_parquet_capitals_and_row_order_change_nothing(tmp_path, format_name):
    tables = TABLES[format_name](4)
    expected = Read(write_tables(tmp_path / "plain", tables), format_name).events
    for rows in tables.values():
        random.Random(0).shuffle(rows)
    for suffix in (".csv.gz", ".parquet"):
        assert Read(write_tables(tmp_path / suffix[1:], tables, suffix, upper=True), format_name).events.equals(
            expected
        )


@every_format
def test_a_patients_events_do_not_depend_on_other_patients(tmp_path, format_name):
    few, more = (Read(write_tables(tmp_path / str(n), TABLES[format_name](n)), format_name).events for n in (1, 5))
    assert more.filter(subject_id=few["subject_id"][0]).equals(few)


@pytest.mark.parametrize(
    ("format_name", "table", "start"),
    [
        ("mimic-iv", "inputevents", "starttime"),
        ("mimic-iii", "inputevents_mv", "starttime"),
        ("mimic-iii", "inputevents_cv", "charttime"),
    ],
)
def test_an_infusion_is_what_runs_at_a_rate(tmp_path, format_name, table, start):
    row = FIRST.keys | {"itemid": 221906, start: FIRST.icu_in + HOUR, "rate": 0.05, "statusdescription": "Changed"}
    changes = [{}, {"rate": 0}, {"rate": None}, {"statusdescription": "Rewritten"}, {"itemid": 1}]
    tables = {table: [row | one for one in changes], "d_items": [{"itemid": 221906, "label": "Norepinephrine"}]}
    read = Read(write_tables(tmp_path, TABLES[format_name](1) | tables), format_name)
    assert (read.texts("infused_drug"), read.times("infused_drug")) == (["Norepinephrine"], [FIRST.icu_in + HOUR])
    assert [read.findings.dropped[table, why] for why in (NOT_RUNNING, MARKED_WRONG, UNNAMED_ITEM)] == [2, 1, 1]


def test_a_mappings_decimal_mark_does_not_touch_typed_numbers(tmp_path):
    rows = [charted(211, 80.125, value="80.125"), charted(211, None, value="81,5")]
    folder = write_tables(tmp_path, mimic3_tables(1) | {"chartevents": rows}, ".parquet")
    assert Read(folder, "mimic-iii", mapping=Mapping(decimal_mark=",")).values("heart_rate") == [80.125, 81.5]


def test_a_birth_shifted_by_three_centuries_is_read(tmp_path):
    tables = mimic3_tables(1)
    tables["patients"][0]["dob"] = datetime(1804, 5, 6)
    assert Read(write_tables(tmp_path, tables), "mimic-iii").times("birth") == [datetime(1804, 5, 6)]


def test_a_birth_follows_from_the_anchor_or_is_reported(tmp_path):
    tables = mimic4_tables(3)
    tables["patients"][1]["anchor_age"], tables["patients"][2]["anchor_age"] = None, 10**6
    read = Read(write_tables(tmp_path, tables), "mimic-iv")
    assert read.times("birth") == [datetime(2150 - FIRST.age, 1, 1)]
    assert read.findings.dropped == {("patients", NO_TIME): 1, ("patients", UNREADABLE_TIME): 1}


def test_mixed_up_units_are_converted_and_counted(tmp_path):
    rows = [charted(223762, 98.6), charted(223761, 98.6, valueuom="?F"), charted(223835, 40), charted(223835, 0.4)]
    read = with_chart(tmp_path, rows)
    assert read.values("temperature") == pytest.approx([37, 37])
    assert read.values("fio2") == pytest.approx([0.4, 0.4])
    assert read.findings.mixed_units == {"temperature": 1, "fio2": 1}


def test_rows_that_cannot_be_used_are_dropped_with_their_reason(tmp_path):
    rows = [charted(211, 70), charted(211, None, value="see notes"), charted(211, 71, error=1), charted(211, None)]
    rows += [charted(99, 1), *(charted(211, 72, charttime=time) for time in (None, "NA", "noon", "2150-13-45"))]
    read = with_chart(tmp_path, rows)
    assert read.of("heart_rate").select("numeric_value", "text_value").rows() == [(None, "see notes"), (70, None)]
    assert read.findings.unmapped == {"mimic/99": 1}
    assert {reason: count for (_, reason), count in read.findings.dropped.items()} == {
        MARKED_WRONG: 1,
        NO_VALUE: 1,
        UNMAPPED: 1,
        NO_TIME: 2,
        UNREADABLE_TIME: 2,
    }


def test_a_fatal_stay_ends_at_the_precise_death_and_a_later_death_has_its_date(tmp_path):
    tables = mimic4_tables(4)
    tables["patients"][0]["dod"] = FIRST.discharged.date()
    read = Read(write_tables(tmp_path, tables), "mimic-iv")
    assert DYING.discharged > DYING.died
    assert read.times("death", DYING.id) == read.times("hospital_discharge", DYING.id) == [DYING.died]
    assert read.times("death", FIRST.id) == [FIRST.discharged.replace(hour=23, minute=59, second=59)]
    assert read.values("death_in_hospital") == [0, 0, 0, 1]


def test_a_diagnosis_counts_from_the_discharge_of_the_patients_own_admission(tmp_path):
    tables = mimic4_tables(4)
    tables["diagnoses_icd"].append({"subject_id": FIRST.id, "hadm_id": DYING.admission_id, "icd_code": "I10"})
    read = Read(write_tables(tmp_path, tables), "mimic-iv")
    assert read.of("diagnosis", FIRST.id).select("time", "text_value").rows() == [(FIRST.discharged, "0389")]
    assert read.findings.dropped == {("diagnoses_icd", UNKNOWN_STAY): 1}


def test_what_has_only_a_date_counts_at_the_end_of_that_day(tmp_path):
    tables = mimic3_tables(1)
    note, end_of_day = tables["noteevents"][0], FIRST.icu_in.replace(hour=23, minute=59, second=59)
    tables["noteevents"] += [
        note | {"charttime": None},
        note | {"storetime": end_of_day + HOUR},
        note | {"iserror": 1},
        note | {"charttime": None, "chartdate": None, "storetime": None},
    ]
    read = Read(write_tables(tmp_path, tables), "mimic-iii")
    assert read.of("medication").select("time", "text_value").rows() == [(end_of_day, made_up.DRUG)]
    assert read.times("note") == [note["charttime"], end_of_day, end_of_day + HOUR]
    assert set(read.texts("note")) == {made_up.NOTE}
    assert read.findings.dropped == {("noteevents", MARKED_WRONG): 1, ("noteevents", NO_TIME): 1}


def test_a_discharge_summary_does_not_count_from_the_midnight_before(tmp_path):
    summary = FIRST.keys | {"charttime": FIRST.discharged.replace(hour=0), "storetime": None, "text": "Went home."}
    read = Read(write_tables(tmp_path, mimic4_tables(1) | {"discharge": [summary]}), "mimic-iv")
    assert read.of("note").filter(text_value="Went home.")["time"].item() > FIRST.discharged


def test_an_unmapped_item_has_its_label(tmp_path):
    tables = mimic4_tables(1) | {"d_labitems": [{"itemid": 51478, "label": "Glucose", "fluid": "Urine"}]}
    tables["labevents"][0]["itemid"] = 51478
    assert Read(write_tables(tmp_path, tables), "mimic-iv").findings.titles == {"mimic/51478": "Glucose in urine"}


def test_an_order_in_both_drug_tables_counts_once(tmp_path):
    order = FIRST.keys | {"starttime": FIRST.icu_in, "medication": made_up.DRUG}
    read = Read(write_tables(tmp_path, mimic4_tables(1) | {"pharmacy": [order]}), "mimic-iv")
    assert read.times("medication") == [FIRST.icu_in]


def test_only_the_tables_of_patients_and_stays_are_required(tmp_path):
    tables = {name: mimic4_tables(2)[name] for name in ("patients", "admissions", "icustays")}
    read = Read(write_tables(tmp_path, tables), "mimic-iv")
    assert len(read.of("icu_admission")) == 2
    assert "chartevents" in read.findings.remarks[0]
    (tmp_path / "icustays.csv").unlink()
    with pytest.raises(UserError, match="lacks these tables: icustays"):
        Read(tmp_path, "mimic-iv")


def test_every_missing_column_is_named_once(tmp_path):
    tables = mimic4_tables(1)
    for name, column in (("admissions", "dischtime"), ("labevents", "itemid")):
        tables[name] = [{key: cell for key, cell in row.items() if key != column} for row in tables[name]]
    with pytest.raises(UserError) as caught:
        Read(write_tables(tmp_path, tables), "mimic-iv")
    first, second = str(caught.value).splitlines()
    assert "admissions.csv lacks the column dischtime" in first
    assert "labevents.csv lacks the column itemid" in second


@every_format
def test_padded_cells_and_a_repeated_header_change_nothing(tmp_path, format_name):
    folder = write_tables(tmp_path, TABLES[format_name](4))
    expected = Read(folder, format_name)
    for name in {"admissions.csv", "patients.csv", "patient.csv"} & {path.name for path in folder.iterdir()}:
        text = (folder / name).read_text().replace(",", ", ")
        (folder / name).write_text(text + text.partition("\n")[0] + "\n")
    assert Read(folder, format_name).events.equals(expected.events)
