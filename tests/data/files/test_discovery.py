"""What all formats share: encodings, shards and partitions, stray quotes, system folders, and the count of rows."""

import csv
import gzip
import io
import os
import zipfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.data.made_up import Read, write_eicu, write_mimic3
from tests.data.sepsis_stays import write_sepsis_stays
from wardfed.data.files import tables
from wardfed.data.files.discovery import TextFile, files_under
from wardfed.data.files.table_parts import owning_table
from wardfed.data.formats import format_of
from wardfed.data.ingestion.source import Source
from wardfed.data.mapping import Mapping
from wardfed.data.opt_out import opt_outs_in
from wardfed.errors import UserError
from wardfed_client.baseline.labelled_table import read_labelled_table

LABS = "patient_id,time,code,value,unit\r\nP1,2024-03-04 09:00,creatinine,88.4,µmol/L\r\n"
OMOP = {
    "person.csv": "person_id,gender_concept_id,year_of_birth\n1,8507,1950\n2,8532,1960\n",
    "visit_occurrence_000.csv": "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date\n"
    "1,1,9201,2024-01-01,2024-01-09\n",
}
RESULT = "measurement_concept_id,measurement_date,value_as_number"


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def mapped(**keys):
    return Mapping.checked(keys, "The mapping")


def cells(folder, content, *columns, **mapping):
    source = Source(str(write(folder, {"notes.csv": content})), mapped(**mapping))
    return source.tables(["notes"])["notes"][0].read(columns)


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("a.txt", LABS.replace(",", "\t").encode("utf-16"), "utf-8"),
        ("a.csv", f"\ufeff{LABS}".encode("utf-16-be"), "windows-1252"),
        ("a.csv", LABS.strip().encode("utf-32"), "utf-8"),
        ("a.csv", LABS.encode("utf-8-sig"), "windows-1252"),
        ("a.csv", LABS.encode("cp1252"), "Windows-1252"),
        ("a.csv", LABS.encode("utf-16-le"), "utf-16-le"),
        ("a.csv.gz", gzip.compress(LABS.encode("utf-16")), "utf-8"),
        ("a.csv.gz", gzip.compress(LABS.encode("latin-1")), "latin-1"),
    ],
    ids=range(8),
)
def test_a_table_is_decoded_by_its_mark_or_else_by_the_mapping(tmp_path, name, content, encoding):
    records = Read(write(tmp_path, {name: content}), None, mapping=mapped(encoding=encoding))
    assert records.values("creatinine", "P1") == pytest.approx([1], abs=0.001)


def test_the_mappings_encoding_holds_within_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("labs.csv", LABS.encode("cp1252"))
    assert Read(tmp_path, None, mapping=mapped(encoding="cp1252")).values("creatinine") == pytest.approx([1], abs=0.001)


@pytest.mark.parametrize(
    "content",
    [b"id,text\n1,\xb5\n", b"id,text\n" + b"1,a\n" * 300_000 + b"2,\xb5\n", "id,text\n1,a\n".encode("utf-16-le")],
    ids=["early", "late", "unmarked"],
)
def test_an_encoding_is_never_guessed(tmp_path, content):
    with pytest.raises(UserError, match=r"notes\.csv is not UTF-8 text.* encoding = "):
        cells(tmp_path, content, "id", "text")


def test_a_decoded_file_is_cut_into_blocks_only_between_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_CHARACTERS_PER_BLOCK", 20)
    rows = [(str(number), 'Größe\r\nof "it", 5\r\n' * (number % 3) + "end") for number in range(8)]
    csv.writer(text := io.StringIO()).writerows([("Export",), ("id", "text"), *rows])
    assert cells(tmp_path, text.getvalue().encode("utf-16"), "id", "text").rows() == rows
    with pytest.raises(UserError, match="cut short"):
        cells(tmp_path, "id,x,text\n1,2,3\n4,5".encode("utf-16"), "id")


@pytest.mark.parametrize(
    ("write_records", "name"),
    [(write_mimic3, "mimic-iii"), (write_eicu, "eicu"), (write_sepsis_stays, "physionet-2019")],
)
def test_every_format_reads_the_same_in_utf_16(tmp_path, write_records, name):
    write_records(tmp_path, 2)
    expected = Read(tmp_path, name)
    for path in files_under(tmp_path):
        path.write_bytes(path.read_text().encode("utf-16"))
    assert_frame_equal(Read(tmp_path, name).events, expected.events)


def test_documents_mail_stays_and_opt_out_lists_are_decoded_too(tmp_path):
    mail = "From: a@example.org\nSubject: Hello\n\nGröße"
    files = {"a/1.txt": "Größe".encode("utf-16"), "a/2.txt": "Größe".encode("cp1252")}
    files |= {"b/3.eml": mail.encode("utf-16"), "b/4.eml": mail.encode("cp1252")}
    mapping = mapped(encoding="cp1252")
    assert Read(write(tmp_path / "texts", files), "documents", mapping=mapping).texts("note") == ["Größe"] * 4
    stay = "Größe der Liste\nTime,Parameter,Value\n00:00,RecordID,7\n01:00,HR,80\n".encode("cp1252")
    stays = Read(write(tmp_path / "stays", {"set-a/7.txt": stay}), None, mapping=mapping, labelled=False)
    assert (stays.values("heart_rate"), stays.findings.rows_read) == ([80], {"stays": 2})
    assert opt_outs_in(TextFile.decode("list", "sep=,\r\npatient_id\r\nÄ7\r\n".encode("utf-16"))).to_list() == ["ä7"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"encoding": "ANSI-ish"}, "encoding: .*windows-1252"),
        ({"encoding": "base64"}, "no text encoding"),
        ({"time_zone": "Sydney"}, "time_zone: .*Europe/Berlin"),
        ({"time_zone": "../etc/passwd"}, "no time zone"),
        ({"followed_until": "31/12/2024"}, "followed_until: write a day as"),
        ({"vocabularies": {"diagnoses": ["ICD10CM"]}}, "'diagnosis' or 'medication'"),
    ],
)
def test_a_mapping_names_what_it_cannot_use(keys, message):
    with pytest.raises(UserError, match=message):
        mapped(**keys)


def test_physionet_has_the_same_bounds_and_missing_values_as_tables(tmp_path):
    stay = "Time,Parameter,Value\n00:00,RecordID,7\n01:00,TroponinT,<0.01\n01:00,HR,.\n"
    records = Read(write(tmp_path, {"set-a/7.txt": stay}), None, labelled=False)
    assert (records.values("troponin_t"), records.values("heart_rate")) == (pytest.approx([0.01]), [])


def test_a_decimal_comma_in_one_column_makes_a_point_doubtful_in_another(tmp_path):
    text = "x;y;label\n" + "".join(f"{row},5;1.{row:03};{row % 2}\n" for row in range(60))
    stay = "Time;Parameter;Value\n00:00;RecordID;7\n01:00;Temp;35,5\n01:00;Urine;1.000\n"
    with pytest.raises(UserError, match=r"'1\.000'.* decimal_mark"):
        Read(write(tmp_path / "stays", {"set-a/7.txt": stay}), None, labelled=False)
    with pytest.raises(UserError, match="decimal_mark"):
        read_labelled_table(write(tmp_path, {"a.csv": text}) / "a.csv", "label", None, Mapping())


def test_the_baseline_decodes_its_table_and_counts_a_censored_value_at_its_bound(tmp_path):
    text = "Größe,label\n" + "".join(f"{f'{row}.5' if row % 3 else '<0.5'},{row % 2}\n" for row in range(60))
    path = write(tmp_path, {"a.csv": text.encode("cp1252")}) / "a.csv"
    table = read_labelled_table(path, "label", None, mapped(encoding="cp1252"))
    assert (table.columns, table.rows.features[:3].tolist()) == (["Größe"], [[0.5], [1.5], [2.5]])


def test_a_time_zone_may_be_in_any_letter_case():
    assert mapped(time_zone="australia/sydney").time_zone == "Australia/Sydney"


@pytest.mark.parametrize(
    ("path", "table"),
    [
        ("measurement_0_0_0.csv.gz", "measurement"),
        ("MEASUREMENT000000000000.csv", "measurement"),
        ("measurement-00001-of-00004.parquet", "measurement"),
        ("measurement0000_part_00.snappy.parquet", "measurement"),
        ("cdm/measurement.part2.csv", "measurement"),
        ("measurement/year=2024/month=1/results.csv", "measurement"),
        ("measurement/2024/north/part-0.csv", "measurement"),
        ("measurement.parquet/part-00000-9f3c-c000.snappy.parquet", "measurement"),
        ("measurement/_temporary/0/part-0.csv", None),
        ("measurement (1).csv", None),
        ("concept_ancestor.csv", None),
        ("concept_ancestor_000.csv", None),
        ("note_nlp/part-0.csv", None),
        ("note/cdm/provider.csv", None),
        ("note/note_1.csv", "note"),
    ],
)
def test_a_shard_belongs_to_its_table_and_another_table_does_not(path, table):
    *folders, file = path.split("/")
    assert owning_table(file, folders, ["measurement", "concept", "note"]) == table


def test_shards_and_partitions_are_all_read_and_a_folder_may_hold_a_column(tmp_path):
    parts = {
        "measurement_0_0_0.csv": f"person_id,{RESULT}\n1,3027018,2024-01-02,70\n",
        "measurement/year=2024/part-0.csv": f"person_id,{RESULT}\n1,3027018,2024-01-03,80\n",
        "measurement/year=2024/person_id=2/000000.txt": f"{RESULT}\n3027018,2024-01-04,90\n\n",
        "note_nlp.csv": "note_nlp_id,snippet\n1,a\n",
    }
    assert format_of(str(write(tmp_path, OMOP | parts)), None) == "omop"
    records = Read(tmp_path, "omop")
    assert (records.values("heart_rate", 1), records.values("heart_rate", 2)) == ([70, 80], [90])
    assert records.findings.rows_read == {"person": 2, "visit_occurrence": 1, "measurement": 3}


def test_a_plain_tables_partition_folders_are_columns(tmp_path):
    for code, value in (("heart%20rate", 80), ("__HIVE_DEFAULT_PARTITION__", 1)):
        (folder := tmp_path / "patient_id=7" / f"code={code}").mkdir(parents=True)
        pl.DataFrame({"hours": [1], "value": [value]}).write_parquet(folder / "0.parquet")
    assert Read(tmp_path, None).events.select("subject_id", "code", "numeric_value").rows() == [("7", "heart_rate", 80)]


def with_quotes(first, second, column=1, last=900, row="{},stable,7"):
    rows = [row.format(number).split(",") for number in range(1, 1001)]
    rows[99][column], rows[last - 1][column] = first, second
    return "id,remark,x\n" + "".join(",".join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "content",
    [
        with_quotes('"', '"'),
        with_quotes('"', '"', column=2),
        with_quotes('"', '"', column=0),
        with_quotes('"', '"', last=101),
        with_quotes('"big', '"small'),
        with_quotes('5"', '6"'),
        with_quotes('"', "none"),
        with_quotes('"', '"', row="{},,"),
        with_quotes('"', '"', row="Ann,well,no"),
        with_quotes('"', '"', row='{},ok,"7"'),
        with_quotes('"', '"').replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=range(11),
)
def test_a_stray_quote_is_named_even_in_a_column_that_is_not_read(tmp_path, content):
    with pytest.raises(UserError, match=r"notes\.csv, line 101: a stray quote"):
        cells(tmp_path, content, "id")


@pytest.mark.parametrize(
    "content",
    [
        'id,age,y\n"Ann,50,0\nBob,60,1\nCy",70,1\nDi,70,1\n',
        'id, age, note, y\n1, 50,"big, 0\n2, 60, x, 1\n3, 70, 3", 1\n4, 70, x, 1\n',
        'id,note,age\nab,"big,50\ncd,x,60\ngh,3",70\nij,x,70\n',
        'id,note,age\nab,"big,50\ngh,3",70\nij,x,70\n',
    ],
    ids=["first column", "spaced", "letters for ids", "two rows"],
)
def test_a_stray_quote_over_a_few_rows_is_named(tmp_path, content):
    with pytest.raises(UserError, match="line 2: a stray quote"):
        cells(tmp_path, content, "id")


def test_a_numbered_list_in_a_table_with_tabs_is_read(tmp_path):
    note = "Plan\n1.\tRest\n2.\tFluids"
    assert cells(tmp_path, f'id\ttext\n7\t"{note}"\n', "text")["text"].to_list() == [note]


@pytest.mark.parametrize("header", [("id", "text"), ("text", "label"), ("id", "date", "text"), ("id", "text", "date")])
def test_quoted_notes_of_several_lines_are_read_whatever_their_commas(tmp_path, header):
    notes = ["\nAdmitted.\n\nHe is 5'10\".\n", "Pupils\n3, equal, reactive", "Drugs:\n1, aspirin\n2, statin"]
    notes += ["Dear Ann,\nHello,", "Fever, cough\n" * 9 + "Well, now", "BP\n120/80\n118/76", "Best,\nAnn"]
    rows = [{"id": at, "date": "2024-03-04", "label": "public", "text": note} for at, note in enumerate(notes)]
    writer = csv.DictWriter(text := io.StringIO(), header, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    assert cells(tmp_path, text.getvalue(), *header)["text"].to_list() == notes


def test_only_a_folder_that_could_hold_records_stops_the_reading_when_unreadable(tmp_path, monkeypatch):
    def scandir(path, allowed=os.scandir):  # File modes would not stop root.
        if Path(path).name in ("lost+found", "2023"):
            raise PermissionError(13, "Permission denied", path)
        return allowed(path)

    write(tmp_path, dict.fromkeys(("labs.csv", "lost+found/1.csv", "$RECYCLE.BIN/labs.csv"), LABS))
    monkeypatch.setattr(os, "scandir", scandir)
    assert files_under(tmp_path) == [tmp_path / "labs.csv"]
    assert len(files_under(tmp_path, hidden=True)) == 2
    (tmp_path / "2023").mkdir()
    with pytest.raises(UserError, match="2023: Permission denied"):
        files_under(tmp_path)


def test_rows_are_counted_apart_from_the_values_that_they_give(tmp_path):
    path = write(tmp_path, {"a.csv": "Export\npatient_id,age,bmi\n1,50,22\n\n2,60,\nTotal,110,22\n"}) / "a.csv"
    findings = Read(path, None).findings
    assert (findings.rows_read, findings.read) == ({str(path): 2}, {str(path): 5})
