import shutil
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tests.data.made_up import Read
from wardfed.checking.check import Check
from wardfed.data.cohort.labels import STRANGE_OUTCOME, UNKNOWN_OUTCOME
from wardfed.data.cohort.tally import Tally
from wardfed.data.events import AFTERWARDS, EVENT_SCHEMA, NOMINAL_ADMISSION
from wardfed.data.formats import read_events
from wardfed.data.ingestion.findings import NO_TIME, UNREADABLE_TIME
from wardfed.data.mapping import Mapping
from wardfed.errors import UserError
from wardfed.modalities.examples import build_examples
from wardfed.study_files.loading import load_study

STAY = "Time,Parameter,Value\n00:00,RecordID,7\n00:00,Height,-1\n07:30,Temp,35.1\n31:05,AST,1.1e+04\n"
OUTCOMES = "RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n7,6,1,5,4,1\n"


def lay_out(folder, stay=STAY, outcomes=OUTCOMES):
    (folder / "set-a").mkdir(parents=True, exist_ok=True)
    for path, content in ((folder / "set-a/7.txt", stay), (folder / "Outcomes-a.txt", outcomes)):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(folder, labelled=True):
    return (
        read_events(folder, "physionet-2012", labelled=labelled)
        .frame()
        .sort("subject_id", "time", "code", "numeric_value")
    )


def test_a_stay_becomes_events_and_only_death_and_discharge_are_taken_from_the_outcomes(tmp_path):
    events = read(lay_out(tmp_path))
    assert events.schema == EVENT_SCHEMA
    assert events.drop("text_value", "unit").rows() == [
        ("7", NOMINAL_ADMISSION, "icu_admission", None),
        ("7", NOMINAL_ADMISSION + timedelta(hours=7.5), "temperature", pytest.approx(35.1)),
        ("7", NOMINAL_ADMISSION + timedelta(hours=31, minutes=5), "ast", 11000),
        ("7", NOMINAL_ADMISSION + timedelta(days=5), "death", 1),
        ("7", NOMINAL_ADMISSION + timedelta(days=5), "hospital_discharge", None),
        ("7", AFTERWARDS, "death_in_hospital", 1),
    ]


def each_line(change):
    return lambda text: "".join(",".join(change(line.split(","))) + "\n" for line in text.splitlines())


SAVED_AS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "upper case": str.upper,
    "title and empty rows": lambda text: "ICU export, 2012\n\n" + text.replace("\n", "\n,,\n\n"),
    "quoted and padded": each_line(lambda cells: [f' "{cell}" ' for cell in cells]),
    "reversed columns": each_line(reversed),
    "trailing separator": each_line(lambda cells: [*cells, ""]),
    "spreadsheet times": lambda text: text.replace("07:30", "7:30").replace("31:05", "31:05:00"),
    "no final newline": str.rstrip,
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them_read_the_same(tmp_path, form):
    variant = lay_out(tmp_path / "variant", SAVED_AS[form](STAY), SAVED_AS[form](OUTCOMES))
    assert_frame_equal(read(variant), read(lay_out(tmp_path / "clean")))


@pytest.mark.parametrize(
    ("stay", "message"),
    [
        ("", "7.txt has no header"),
        (b"\xff\x00\x01", "7.txt is not UTF-8.*encoding"),
        (STAY + "32:0", "7.txt, line 6: .* cut short"),
        (STAY + "32:00,Temp,35,1\n", "line 6: .* more cells"),
        (STAY + "00:00,RecordID,8\n", "line 6: a second RecordID"),
        (STAY.replace("00:00,RecordID,7\n", ""), "7.txt has no RecordID"),
        (STAY.replace("RecordID,7", "RecordID,7.5"), "not a whole number"),
        (STAY + "x" * 5_000_000, "larger than the limit"),
    ],
    ids=range(8),
)
def test_a_damaged_stay_is_named(tmp_path, stay, message):
    with pytest.raises(UserError, match=message):
        read(lay_out(tmp_path, stay))


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        (OUTCOMES.replace("\n7,", "\n8,"), "such as 7, have no row"),
        (OUTCOMES + "7,6,1,5,4,0\n", "line 3: stay 7 has another outcome"),
        (OUTCOMES.splitlines()[0], "have no row"),
    ],
)
def test_damaged_outcomes_stop_training_but_not_prediction(tmp_path, outcomes, message):
    with pytest.raises(UserError, match=message):
        read(lay_out(tmp_path, outcomes=outcomes))
    assert len(read(tmp_path, labelled=False)) == 3


def test_a_doubtful_comma_asks_for_the_decimal_mark_as_in_a_table(tmp_path):
    lay_out(tmp_path, STAY.replace(",", ";") + "32:00;Urine;1,200\n")
    with pytest.raises(UserError, match=r"'1,200'.* decimal_mark"):
        read(tmp_path)
    for mark, value in ((".", 1200), (",", 1.2)):
        records = Read(tmp_path, "physionet-2012", mapping=Mapping(decimal_mark=mark))
        assert records.values("urine_output") == pytest.approx([value])


@pytest.mark.parametrize("cell", ["high", "inf", "None", "#DIV/0!"])
def test_a_bad_value_is_counted_and_reported_as_in_a_table(tmp_path, cell):
    (table := tmp_path / "table.csv").write_text(f"patient_id,hours,code,value\n7,0,icu_admission,\n7,32,HR,{cell}\n")
    folder = lay_out(tmp_path / "stays", f"{STAY}32:00,HR,{cell}\n")
    for records in Read(table, "table"), Read(folder, "physionet-2012"):
        assert records.values("heart_rate") == [None]
        examples = build_examples(records.events, study := load_study("icu-mortality"), tally=(tally := Tally()))
        reported = Check(study, examples, tally, records.findings).as_json()["problems"]
        assert f"heart_rate: 1 values are not numbers, and count as not measured: {cell!r} (1)." in reported


def test_a_bad_time_or_length_of_stay_is_dropped_and_counted(tmp_path):
    lay_out(tmp_path, STAY + "noon,HR,80\n,HR,81\n", OUTCOMES.replace(",5,", ",five,"))
    records = Read(tmp_path, "physionet-2012")
    assert {reason: count for (_, reason), count in records.findings.dropped.items()} == {
        UNREADABLE_TIME: 2,
        NO_TIME: 1,
    }
    assert set(records.events["code"]) == {"icu_admission", "temperature", "ast", "death_in_hospital"}


@pytest.mark.parametrize(
    ("cell", "reason"), [("2", STRANGE_OUTCOME), ("<1", STRANGE_OUTCOME), ("x", STRANGE_OUTCOME), ("", UNKNOWN_OUTCOME)]
)
def test_a_bad_outcome_gives_no_label_and_is_counted(tmp_path, cell, reason):
    events, tally = read(lay_out(tmp_path, outcomes=OUTCOMES.replace("4,1\n", f"4,{cell}\n"))), Tally()
    assert len(build_examples(events, load_study("icu-mortality"), tally=tally)) == 0
    assert tally.excluded == {reason: 1}


def test_missing_things_are_named(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        read(tmp_path / "absent")
    with pytest.raises(UserError, match="no PhysioNet 2012 stays"):
        read(tmp_path)
    with pytest.raises(UserError, match="no Outcomes"):
        read(lay_out(tmp_path) / "set-a")
    with pytest.raises(UserError, match="no format 'xml'"):
        read_events(tmp_path, "xml", labelled=True).frame()


@pytest.mark.parametrize("kind", [pytest.param("xztar", marks=pytest.mark.long), "gztar", "zip", "tar"])
def test_archives_read_like_folders_and_a_cut_one_is_refused(stays_folder, tmp_path, kind):
    archive = tmp_path / shutil.make_archive(tmp_path / "deep/er/set-a", kind, stays_folder, "set-a")
    shutil.copy(stays_folder / "Outcomes-a.txt", tmp_path)
    assert_frame_equal(read(tmp_path), read(stays_folder), check_row_order=False)
    content = archive.read_bytes()
    for kept in range(len(content) // 1024 * 512, len(content), 512)[:8]:
        archive.write_bytes(content[:kept])
        with pytest.raises(UserError, match="is damaged"):
            read(tmp_path)


@given(st.integers(0, len(STAY)), st.integers(0, 10), st.text(',;:\n"-.e019{} \x00é', max_size=6))
def test_any_edit_gives_events_or_a_clear_error(tmp_path_factory, position, removed, inserted):
    folder = lay_out(tmp_path_factory.mktemp("edit"), STAY[:position] + inserted + STAY[position + removed :])
    try:
        events = read(folder, labelled=False)
    except UserError as error:
        assert "7.txt" in str(error)
    else:
        assert events["subject_id"].n_unique() == 1


@pytest.mark.long
def test_the_real_stays_have_their_published_counts(real_stays):
    events = read(real_stays)
    assert events["subject_id"].n_unique() == 8000
    assert events.filter(pl.col("code") == "death_in_hospital")["numeric_value"].sum() == 554 + 568
