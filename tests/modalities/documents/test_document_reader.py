import os
from email.message import EmailMessage
from pathlib import PurePath

import polars as pl
import pytest
from hypothesis import given

from tests.modalities.documents.made_up_documents import document_study
from tests.support import mutations_of, study_of
from wardfed.checking.problems import problems
from wardfed.data.cohort.tally import Tally
from wardfed.data.files.discovery import SourceFile
from wardfed.data.formats import format_of, read_events
from wardfed.data.mapping import Mapping
from wardfed.errors import UserError
from wardfed.modalities.documents.files import read_document
from wardfed.modalities.documents.settings import MOST_DOCUMENT_CHARACTERS
from wardfed.modalities.examples import build_examples
from wardfed_client.config import DataSet
from wardfed_client.records.data_set import Records


def mail():
    message = EmailMessage()
    message["From"], message["Subject"] = "a@example.org", "A header"
    message.set_content("Un café, please.", charset="latin-1", cte="base64")
    message.add_alternative("<p>The same again.</p>", subtype="html")
    return message


def read(content, name="1.txt"):
    return read_document(SourceFile(PurePath(name), content))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def rows_of(path, labelled=True, **table):
    events = read_events(path, "documents", labelled=labelled, mapping=Mapping.checked({"table": table}, "It"))
    examples = build_examples(events.parts(), document_study(), labelled=labelled)
    return sorted(zip(examples.ids, examples.patient_ids, examples.labels.tolist(), strict=True))


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (mail().as_bytes(), "Un café, please."),
        (b"\xef\xbb\xbfFrom: a@example.org\r\nSubject: One\r\n two\r\n\r\nA body.\r\nMore.\r\n", "A body.\nMore."),
        (b"Message-ID: <1@x>\nContent-Type: text/html\n\n<style>p {}</style><p>A&amp;B</p><p>C</p>", "A&B\nC"),
        (
            b"CC: Headache.\nFrom: the ward\nDate: today\n\nShe is well.",
            "CC: Headache.\nFrom: the ward\nDate: today\n\nShe is well.",
        ),
    ],
)
def test_mail_loses_its_headers_whatever_its_name_and_a_note_keeps_its_headings(content, text):
    assert read(content).text == read(content, "1").text == text


def test_text_attachments_are_read_and_others_counted():
    message = mail()
    message.add_attachment("An attached note.")
    message.add_attachment(b"%PDF-", maintype="application", subtype="pdf")
    document = read(message.as_bytes(), "a.eml")
    assert (document.text.split("\n")[-1], document.unread_parts) == ("An attached note.", 1)


@pytest.mark.parametrize(
    ("content", "name", "fault"),
    [
        ("A note.".encode("utf-16-le"), "a.txt", "not UTF-8"),
        ("Пациент здоров".encode("cp1251"), "a.txt", "not UTF-8"),
        (b"%PDF-1.4 plain", "a", "not UTF-8"),
        (b"words", "a.docx", "not named as a text file"),
        (b" \n--\n", "a.txt", "no text"),
        (b"Content-Type: text/plain; charset=none\n\nA body.", "a.eml", "unknown character set"),
        (b"a" * (MOST_DOCUMENT_CHARACTERS + 1), "a.txt", "longer than the limit"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_has_a_cause_and_no_text(content, name, fault):
    document = read(content, name)
    assert fault in document.fault
    assert not document.text


@given(mutations_of(mail().as_bytes()))
def test_damaged_mail_gives_text_or_a_cause(content):
    document = read(content, "a.eml")
    assert bool(document.text) != bool(document.fault)


def test_ids_are_stems_made_distinct_and_the_class_is_any_folder_on_the_way(tmp_path):
    names = "a/Public/1.txt", "a/private/x/1.txt", "confidential/2", "public/3.txt", "public/3.eml", "public/2.0.txt"
    write(tmp_path, dict.fromkeys([*names, "public/2.cats", "other/4.txt"], "Some words."))
    assert format_of(str(tmp_path), None) == "documents"
    found = rows_of(tmp_path)
    assert {name: label for name, _, label in found} == {
        **{"a/Public/1": 0, "a/private/x/1": 1, "2": 2},
        **{"./public/3.txt": 0, "./public/3.eml": 0, "2.0": 0},
    }
    assert len({patient for _, patient, _ in found}) == len(names)


def test_files_that_were_not_read_are_named(tmp_path):
    write(tmp_path, {"public/1.txt": "Words.", "public/2.pdf": "Words."})
    (tmp_path / "public" / os.fsdecode(b"\xff.txt")).write_text("")
    found = " ".join(problems(document_study(), Tally(), read_events(tmp_path, "documents").findings))
    assert "'public/2.pdf', since it is not named as a text file" in found
    assert "xff.txt', since it has no text" in found


def test_loose_files_can_be_predicted_and_not_trained_on(tmp_path):
    write(tmp_path, {"a.txt": "Words.", "b.txt": "Words."})
    assert [name for name, *_ in rows_of(tmp_path, labelled=False)] == ["a", "b"]
    with pytest.raises(UserError, match="no class's folder"):
        rows_of(tmp_path)


def test_a_patient_keeps_each_document_with_its_own_label(tmp_path):
    write(tmp_path / "files", dict.fromkeys(["public/7/a.txt", "confidential/7/b.txt", "private/8/c.txt"], "Words."))
    expected = [("a", "7", 0), ("b", "7", 2), ("c", "8", 1)]
    assert rows_of(tmp_path / "files", patient="folder") == expected
    table = {"id": list("adbc"), "MRN": [7, 7, 7, 8], "Label": ["public", None, "Confidential ", "private"]}
    pl.DataFrame(table | {"Text": 'One,\n"two".'}).write_csv(tmp_path / "table.csv")
    assert rows_of(tmp_path / "table.csv") == expected
    with pytest.raises(UserError, match=r"as table\.value"):
        rows_of(tmp_path / "table.csv", value="letter")


def test_a_site_does_not_take_each_document_for_one_person(tmp_path):
    write(tmp_path, {"in/public/1.txt": "Words.", "mapping.toml": "[table]\none_row_per_patient = true"})
    with pytest.raises(UserError, match="whose each document is"):
        Records(tmp_path, DataSet(path="in", format="documents"))
    source = DataSet(path="in", format="documents", mapping="mapping.toml", opt_out=False)
    assert len(Records(tmp_path, source).cohort(document_study()).examples) == 1


def test_another_file_of_the_same_name_does_not_undo_an_opt_out(tmp_path):
    files = dict.fromkeys(["in/public/17.txt", "in/private/17.txt", "in/private/18.txt", "in/public/1.2.txt"], "Words.")
    write(tmp_path, files | {"mapping.toml": "[table]\none_row_per_patient = true", "out.csv": "patient_id\n17\n1.2\n"})
    source = DataSet(path="in", format="documents", mapping="mapping.toml", opt_out="out.csv")
    assert Records(tmp_path, source).cohort(document_study()).examples.patient_ids.tolist() == ["18"]


def test_a_study_cannot_read_a_rows_number_which_depends_on_other_patients(tmp_path):
    write(tmp_path, {"in.csv": "patient_id,label,text\n5,yes,Words.\n6,no,Words.\n"})
    task = {"window_hours": 0, "index_event": "row", "outcome": "label"}
    study, source = (
        study_of(task, {"codes": {"row": {"buckets": 64}}}),
        DataSet(path="in.csv", format="documents", opt_out=False),
    )
    examples = Records(tmp_path, source).cohort(study).examples
    assert len(examples) == 2
    assert not examples.summaries.any()
