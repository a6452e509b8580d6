import gzip
import io
import re
from datetime import datetime, timedelta

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tests.data.made_up import Read
from tests.data.record_sets import RECORD_SETS
from tests.support import study_of
from wardfed.data.formats import format_of, read_events
from wardfed.data.ingestion import findings, store
from wardfed.data.mapping import Mapping
from wardfed.errors import UserError
from wardfed.modalities.examples import build_examples
from wardfed.study_files.loading import load_study

WIDE = """patient_id,time,HR,Temperature (°F),sex
a1,2024-03-14 08:30:00,80,98.6,female
a1,2024-03-15 21:00:00,92.5,,female
b2,2024-03-16 07:05:00,NA,100.4,male
"""
LONG = """patient_id,time,code,value,unit
a1,2024-03-14 08:30:00,8867-4,80,/min
a1,2024-03-14 08:30:00,temperature,98.6,°F
a1,2024-03-15 21:00:00,Heart rate,92.5,
b2,2024-03-16 07:05:00,temperature,38,Cel
"""


def read(folder, content, name="records.csv", **mapping):
    (path := folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Read(path, "table", mapping=Mapping.checked(mapping, "The mapping"))


def measured(records):
    events = records.events.filter(pl.col("code").is_in(["heart_rate", "temperature"]))
    return events.select("subject_id", "time", "code", pl.col("numeric_value").round(3))


def test_wide_and_long_tables_give_the_same_events(tmp_path):
    wide = read(tmp_path, WIDE)
    assert measured(wide).rows() == [
        ("a1", datetime(2024, 3, 14, 8, 30), "heart_rate", 80),
        ("a1", datetime(2024, 3, 14, 8, 30), "temperature", 37),
        ("a1", datetime(2024, 3, 15, 21), "heart_rate", 92.5),
        ("b2", datetime(2024, 3, 16, 7, 5), "temperature", 38),
    ]
    assert wide.values("gender") == [0, 0, 1]
    assert_frame_equal(measured(read(tmp_path, LONG)), measured(wide))


def dated(form):
    def respell(text):
        for time in set(pl.read_csv(text.encode())["time"]):
            text = text.replace(time, f'"{datetime.fromisoformat(time):{form}}"')
        return text

    return respell


def typed(write):
    def convert(text):
        frame = pl.read_csv(text.encode(), try_parse_dates=True, null_values="NA")
        write(frame, buffer := io.BytesIO())
        return buffer.getvalue()

    return convert


SAVED_AS = {
    "semicolons.csv": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs.tsv": lambda text: text.replace(",", "\t"),
    "windows.csv": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "upper.CSV": lambda text: text.upper().replace("A1", "a1").replace("B2", "b2"),
    "title.csv": lambda text: "Ward export, March 2024\n\n" + text.replace("\n", "\n,,,,\n\n"),
    "mac.csv": lambda text: ("Export\n" + text).replace("\n", "\r"),
    "full title.csv": lambda text: "Ward,North,printed,by,Jo\n" + text,
    "joined.csv": lambda text: text.replace("\nb2", "\n\ufeff" + text.partition("\n")[0] + "\nb2"),
    "blank.csv": lambda text: text + "   \n , , \n",
    "wrapped.csv": lambda text: text.replace("Temperature (°F)", '"Temperature\n\uff08°F\uff09"'),
    "indexed.csv": lambda text: "".join(f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())),
    "two columns of time.csv": lambda text: re.sub(r"(\d) (\d)", r"\1,\2", text.replace("time", "date,time")),
    "padded.csv": lambda text: text.replace(",", " , "),
    "iso.csv": dated("%Y-%m-%dT%H:%MZ"),
    "words.csv": dated("%B %d, %Y %I:%M %p"),
    "zipped.csv.gz": lambda text: gzip.compress(text.encode()),
    "typed.parquet": typed(pl.DataFrame.write_parquet),
    "book.xlsx": typed(pl.DataFrame.write_excel),
    "titled.xlsx": typed(lambda frame, buffer: frame.write_excel(buffer, position="B4")),
}


@pytest.mark.parametrize("name", SAVED_AS)
@pytest.mark.parametrize("clean", [WIDE, LONG], ids=["wide", "long"])
def test_files_as_people_save_them_read_the_same(tmp_path, clean, name):
    saved, expected = read(tmp_path, SAVED_AS[name](clean), name), read(tmp_path, clean)
    assert_frame_equal(measured(saved), measured(expected))
    assert (len(saved.events), saved.findings.dropped, saved.findings.remarks) == (len(expected.events), {}, [])


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("patient_id,8867-4,1,2\na,80,NA,yes\n", ("a", 80)),
        ("patient_id;HR;x\n1;80,5;a, b, c, d\n", ("1", 80.5)),
        ("HR;x\n80,5;1,5\n", ("1", 80.5)),
        (",HR\nfirst,80\n", ("1", 80)),
        ('patient_id,HR\n"42,519,267",80\n-,70\n', ("42519267", 80)),
        ("kind,HR\nTotal,80\nTotal,\n", ("1", 80)),
    ],
)
def test_odd_headers_and_ids_are_understood(tmp_path, content, row):
    assert read(tmp_path, content).of("heart_rate").select("subject_id", "numeric_value").rows() == [row]


@pytest.mark.parametrize("foot", ["Total,,172.5,199,\n", "Total,3", "(3 rows affected)\n", "-----,---,--,--,--\n"])
def test_a_total_or_a_footer_is_no_patient(tmp_path, foot):
    records = read(tmp_path, WIDE + foot)
    assert_frame_equal(records.events, read(tmp_path, WIDE).events)
    assert "passed over" in records.findings.remarks[0]


def test_what_may_be_incomplete_is_remarked_on(tmp_path):
    assert "cut short" in read(tmp_path, "patient_id,HR\n1,12").findings.remarks[0]
    assert "without a time (1)" in read(tmp_path, WIDE + "b2,,70,,\n").findings.remarks[0]


def workbook(patient=123456789012345, others=(("Column", "Meaning"), ("patient_id", "who"), ("HR", "pulse"))):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        notes, sheet = book.add_worksheet("Notes"), book.add_worksheet("Data")
        for number, row in enumerate(others):
            notes.write_row(number, 0, row)
        sheet.merge_range("A1:D1", "Ward export")
        sheet.write_row("A2", ["Who", "When", None, "Vitals"])
        sheet.write_row("A3", ["patient_id", "date", "time", "HR"])
        for row, rate in ((3, 80.125), (4, "90,5")):
            sheet.write_row(row, 0, [patient, None, None, rate])
            sheet.write(row, 1, datetime(2024, 3, row), book.add_format({"num_format": "dd/mm/yyyy"}))
            sheet.write(row, 2, datetime(2024, 3, 1, 8, 30).time(), book.add_format({"num_format": "hh:mm"}))
    return buffer.getvalue()


def test_a_workbook_keeps_its_typed_cells_and_its_notes_are_passed_over(tmp_path):
    records = read(tmp_path, workbook(), "book.xlsx", decimal_mark=",")
    assert measured(records).rows() == [
        ("123456789012345", datetime(2024, 3, 3, 8, 30), "heart_rate", 80.125),
        ("123456789012345", datetime(2024, 3, 4, 8, 30), "heart_rate", 90.5),
    ]
    assert "only 'Data'" in records.findings.remarks[0]
    with pytest.raises(UserError, match="rounded"):
        read(tmp_path, workbook(patient=1234567890123456), "book.xlsx")
    with pytest.raises(UserError, match="several tables: Notes, Data"):
        read(tmp_path, workbook(others=[("patient_id", "age"), (1, 50)]), "book.xlsx")


def test_parquet_columns_of_any_type_are_read_passed_over_or_refused(tmp_path):
    def read_typed(**columns):
        pl.DataFrame({"patient_id": [1]} | columns).write_parquet(buffer := io.BytesIO())
        return read(tmp_path, buffer.getvalue(), "typed.parquet", decimal_mark=",")

    records = read_typed(HR=[80], a=[[1]], b=[{"x": 1}], c=[b"\xff"], d=[timedelta(1)])
    assert records.values("heart_rate") == [80]
    assert "passed over: a, b, c, d" in records.findings.remarks[0]
    assert read_typed(code=["HR"], value=[80.125], text_value=["fine"]).values("heart_rate") == [80.125]
    with pytest.raises(UserError, match="'time' must hold plain"):
        read_typed(time=[[1]])
    with pytest.raises(UserError, match="rounded"):
        read_typed(patient_id=pl.Series([123456789], dtype=pl.Float32))


def test_thousands_of_columns_are_read_in_few_batches(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(store.EventStore, "add", lambda _, events: sizes.append(len(events)))
    read(tmp_path, pl.DataFrame({f"expression_of_a_gene_{n:050}": [1, 2] for n in range(5000)}).write_csv())
    assert sizes == [2, 10_000]


def test_what_is_ambiguous_is_refused_until_the_mapping_settles_it(tmp_path):
    with pytest.raises(UserError, match=r'date_order.*suggest "dmy"'):
        read(tmp_path, day_first := dated("%d/%m/%Y %H:%M")(LONG))
    assert_frame_equal(measured(read(tmp_path, day_first, date_order="dmy")), measured(read(tmp_path, LONG)))
    with pytest.raises(UserError, match="decimal_mark"):
        read(tmp_path, doubtful := 'patient_id,x\n1,"1,250"\n')
    assert [read(tmp_path, doubtful, decimal_mark=mark).values("x") for mark in ",."] == [[1.25], [1250]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        (WIDE.partition("\n")[0], "no rows"),
        (WIDE.encode("utf-16-le"), "not UTF-8"),
        (WIDE.replace("92.5", "92,5"), "more cells"),
        (WIDE.replace("92.5", '"92.5'), "stray quote"),
        (WIDE.replace("sex", "hr"), "two columns"),
        (WIDE.replace("a1", "1.23457E+11"), "rounded by a spreadsheet"),
        (dated("%d/%m/%y")(WIDE), "no century"),
        (LONG.replace("patient_id", "who"), "needs a patient column"),
        ("patient_id,time,x\n1,45321,5\n", "name the column hours"),
        ("patient_id,date,time,x\n1,2024-03-04,1430,5\n", "not a date"),
        ("patient_id,time,x\n1,3,5\n2,2024-03-04,5\n", "both plain numbers and other values"),
        (WIDE[:-9], "cut short"),
        (WIDE.partition("\n")[2], "no header"),
        (WIDE + "patient_id,time,sex,HR,x\n", "second header"),
        (WIDE.replace("a1", "2.000"), "decimals or thousands"),
        ("sex,HR\nmale,80\nTotal,80\n", "last row begins with 'Total'"),
        ("patient_id,glucose\n,mmol/L\n1,5.5\n", "seems to hold units"),
    ],
    ids=range(18),
)
def test_a_fault_is_named_with_its_file(tmp_path, content, message):
    with pytest.raises(UserError, match=message) as raised:
        read(tmp_path, content)
    assert "records.csv" in str(raised.value)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("patient_id,x\n007,1\n", "patient_id,y\n7,1\n", "'007' and '7' could be one patient"),
        ("patient_id,x\n007A,1\n", "patient_id,y\n'7a,1\n", "could be one patient"),
        ("patient_id,mrn,x\n1,2,3\n", "mrn,y\n2,1\n", "different columns, mrn and patient_id"),
        ("patient_id,x\n1,1\n", "patient_id,death\n1,0\n2,2020-01-05\n", "both dates and other values"),
    ],
)
def test_doubt_about_who_is_who_is_refused(tmp_path, first, second, message):
    (tmp_path / "first.csv").write_text(first)
    (tmp_path / "second.csv").write_text(second)
    with pytest.raises(UserError, match=message):
        read_events(tmp_path, "table")


def test_a_note_is_never_taken_for_the_header_nor_a_footer_for_a_patient(tmp_path):
    note = "fever; cough; admission for covid; on oxygen; stable"
    records = read(tmp_path, f"patient_id,time,note\n1,2024-03-14,{note}\n2,2024-03-14,well\n2 rows selected.\n")
    assert (records.texts("note"), len(records.of("row"))) == ([note, "well"], 2)


def test_a_mapping_cannot_give_a_variable_a_second_name():
    with pytest.raises(UserError, match=r"Write variables\.note"):
        Mapping.checked({"variables": {"notes": {"names": ["Freitext"]}}}, "The mapping")


def test_faults_in_several_files_are_named_together(tmp_path):
    (tmp_path / "first.csv").write_text(WIDE.replace("92.5", "92,5"))
    (tmp_path / "second.csv").write_text(dated("%d/%m/%Y")(WIDE))
    with pytest.raises(UserError, match=r"(?s)first.csv.*more cells.*second.csv.*date_order"):
        read_events(tmp_path, None)


def test_what_cannot_be_used_is_counted(tmp_path):
    rows = ["a1,soon,HR,70,", ",2024-03-14,HR,70,", "a1,2024-03-14,HR,70,knots", "a1,2024-03-14,99999-9,1,"]
    mixed = ["a1,2024-03-17,fio2,0.4,%", "a1,2024-03-18,fio2,40,", "a1,2024-03-19,temperature,98.6,°C"]
    records = read(tmp_path, LONG + "\n".join([*rows, *mixed, "a1,2024-03-20,HR,fast,"]))
    reasons = findings.UNREADABLE_TIME, findings.NO_PATIENT, findings.UNKNOWN_UNIT, findings.UNMAPPED
    assert {reason: count for (_, reason), count in records.findings.dropped.items()} == dict.fromkeys(reasons, 1)
    assert records.values("fio2") == pytest.approx([0.4, 0.4])
    assert records.findings.mixed_units == {"fio2": 2, "temperature": 1}
    assert records.values("heart_rate") == [80, 92.5, None]


def test_a_site_extends_the_dictionary(tmp_path):
    records = read(
        tmp_path,
        "Fall,Stunde,BZ,Puls,HR\n7,1,5.55,250,1\n7,2,,70,1\n",
        table={"patient": "Fall", "row_event": "icu_admission"},
        variables={
            "glucose": {"names": [{"code": "BZ", "unit": "mmol/L"}]},
            "heart_rate": {"names": ["Puls"], "plausible": [20, 220]},
        },
        ignore=["HR"],
    )
    assert records.values("glucose") == pytest.approx([100], abs=0.1)
    assert (records.values("heart_rate"), len(records.of("icu_admission"))) == ([70], 2)
    assert not records.findings.patients_are_guessed


def test_rows_without_a_time_are_examples_that_see_only_themselves(tmp_path):
    records = read(
        tmp_path, "encounter_id,patient_nbr,x,outcome\n20,7,2,\n3,7,1,no\n100,7,3,yes\n100,7,3,yes\n5,8,,no\n"
    )
    task = {"index_event": "row", "examples": "each", "window_hours": 0}
    study = study_of(task, {"static": {"x": {"normal": [-0.5, 0.5], "plausible": [0, 9]}}})
    examples = build_examples(records.events, study)
    assert (examples.ids.tolist(), examples.sizes().tolist()) == (["3", "100", "5"], [2, 1])
    assert (examples.summaries[:, 0].tolist(), examples.labels.tolist()) == ([1, 3, 0], [0, 1, 0])


def test_a_table_without_a_patient_column_numbers_its_rows_and_says_so(tmp_path):
    records = read(tmp_path, "x,y\n5,1\n,\n5,1\n")
    assert (records.of("x")["subject_id"].to_list(), records.findings.patients_are_guessed) == (["1", "2"], True)


def test_a_folder_joins_its_tables_by_patient(tmp_path):
    (tmp_path / "people.csv").write_text(
        "patient_id,sex,date of birth,icu_admission,died\n1,F,1950-02-03,2024-03-14 08:00,0\n"
    )
    (tmp_path / "vitals.csv").write_text("patient_id,time,HR,death_in_hospital\n1,2024-03-14 09:00,100,1\n")
    (tmp_path / "legend.csv").write_text("key,meaning\n1,one\n")
    records = Read(tmp_path, "table")
    examples = build_examples(records.events, load_study("icu-mortality"))
    assert (examples.labels.tolist(), examples.summaries[0, 0]) == ([1], 0.5)
    assert (records.times("gender"), records.times("birth")) == ([None], [datetime(1950, 2, 3)])
    assert "legend.csv" in records.findings.remarks[0]


@given(st.integers(0, len(WIDE)), st.integers(0, 10), st.text(',;:\n\r"-.e019{}/ \x00é', max_size=6))
def test_any_edit_gives_events_or_a_clear_error(tmp_path_factory, position, removed, inserted):
    try:
        records = read(tmp_path_factory.mktemp("edit"), WIDE[:position] + inserted + WIDE[position + removed :])
    except UserError as error:
        assert "records.csv" in str(error)
    else:
        assert records.findings.read.total() > 0


def test_events_past_memory_come_back_whole_and_are_never_on_disk_in_the_clear(stays_folder, examples, monkeypatch):
    expected = read_events(stays_folder, None).frame()
    monkeypatch.setattr(store, "EVENTS_IN_MEMORY", 20_000)
    spilled = read_events(stays_folder, None)
    parts = list(spilled.parts())
    assert len(parts) > 3
    assert sum(part["subject_id"].n_unique() for part in parts) == len(examples)
    assert_frame_equal(pl.concat(parts), expected, check_row_order=False)
    spilled._file.seek(0)
    assert b"subject_id" not in spilled._file.read()


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("physionet-2012", "physionet-2012"),
        ("physionet-2019", "physionet-2019"),
        ("eicu-demo", "eicu"),
        ("mimic-demo/mimic-iii-demo-1.4.tar.xz", "mimic-iii"),
        ("mimic-demo/mimic-iv-demo-2.2.tar.xz", "mimic-iv"),
        ("mimic-demo/mimic-iv-demo-meds.tar.xz", "meds"),
        ("synthea/omop-synthea27nj.tar.xz", "omop"),
        ("synthea/synthea-r4-bundles.tar.xz", "fhir"),
        ("tabular/diabetes-130-hospitals.tar.xz", "table"),
    ],
)
def test_a_format_shows_in_its_files_names(real_stays, path, name):
    assert format_of(str(RECORD_SETS / path), None) == name


@pytest.mark.parametrize(
    ("path", "outcome", "positive", "counts"),
    [
        ("diabetes-130-hospitals.tar.xz", "readmitted", "<30", (71_518, 101_766, 11_357)),
        ("healthcare-dataset-stroke-data.csv", "stroke", "1", (5110, 5110, 249)),
        ("asthma_disease_data.csv", "diagnosis", "1", (2392, 2392, 124)),
        pytest.param(
            "diabetes_prediction_dataset.tar.xz", "diabetes", "1", (100_000, 100_000, 8500), marks=pytest.mark.long
        ),
        pytest.param(
            "heart_2020_cleaned.tar.xz", "heartdisease", "Yes", (319_795, 319_795, 27_373), marks=pytest.mark.long
        ),
    ],
)
def test_the_real_tables_have_their_published_counts(real_stays, path, outcome, positive, counts):
    events = read_events(RECORD_SETS / "tabular" / path, "table").frame()
    found = (
        events["subject_id"].n_unique(),
        len(events.filter(code="row")),
        len(events.filter(code=outcome, text_value=positive)),
    )
    assert found == counts
