"""Documents: text files and mail in a folder for each class, or a table with a row for each document."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from wardfed.data import parsing
from wardfed.data.events import NOMINAL_ADMISSION
from wardfed.data.files.discovery import ARCHIVE_SUFFIXES, SourceFile
from wardfed.data.files.tables import Table, table_name
from wardfed.data.ingestion.findings import some_of
from wardfed.data.ingestion.source import Feed, Source
from wardfed.data.readers.table.reader import USUAL_NAMES, refuse_twin_ids
from wardfed.errors import UserError
from wardfed.modalities.documents.files import Document, is_named_as_text, read_document, shown_name
from wardfed.naming import plain_name

DOCUMENT, NOTE, LABEL = "row", "note", "label"
FOLDER = "folder"  # As the mapping's `table.patient`: a file's own folder is named for its patient.

_TEXT_COLUMNS = ("text", "note", "note_text", "body", "content", "document", "message", "transcription")
_LABEL_COLUMNS = ("label", "class", "sensitivity", "category")
_ID_COLUMNS = ("document_id", "note_id", "id")
_DOCUMENTS_PER_BATCH = 1000
_MOST_NAMED = 5
_SCHEMA = pl.Schema(
    {"subject_id": pl.String(), "time": pl.Datetime("us"), "code": pl.String()}
    | dict.fromkeys(("value", "verbatim"), pl.String())
)
_NOT_DOCUMENTS = r"(?i)(readme|licen[sc]e)(\.\w+)?$|~\$"
_HOW_TO_NAME_PATIENTS = (
    "Nothing says whose each document is, so one person's documents could count as several people, and ε would not "
    'hold. In the mapping file\'s [table], set patient to the column that says it, or to "folder" if each file is '
    "in a folder named for its patient; or set one_row_per_patient = true if nobody has two documents."
)


class _Row(NamedTuple):
    id: str
    patient: str | None
    labels: list[str]
    document: Document
    name: str  # For a person to find it by.
    other_id: str | None = None  # What an opt-out list would call its patient.


def read(source: Source) -> Iterator[Feed]:
    """Yields one feed of all documents, each with its text and labels, from files or from tables."""
    source.findings.how_to_name_patients = _HOW_TO_NAME_PATIENTS
    files = list(source.files(_is_wanted))
    if not files:
        raise UserError(f"{source.path} holds no file. Give a folder with a folder for each class, or a table.")
    layout = source.mapping.table
    source.findings.patients_are_guessed = not (layout.patient or layout.one_row_per_patient)
    are_tables = all(table_name(file.path) and file.path.suffix.lower() != ".txt" for file in files)
    rows_of = _rows_of_tables if are_tables and len({file.path.parent for file in files}) == 1 else _rows_of_files
    yield Feed(str(source.path), _batches(source, rows_of(source, files)))


def _is_wanted(path: PurePath) -> bool:
    return not (re.match(_NOT_DOCUMENTS, path.name) or path.name.lower().endswith(ARCHIVE_SUFFIXES))


def _batches(source: Source, rows: Iterator[_Row]) -> Iterator[pl.DataFrame]:
    """Yields the documents' events. A patient's documents are put a day apart, so that each has a window of its own."""
    earlier: Counter[str | None] = Counter()
    unread: dict[str, list[str]] = defaultdict(list)
    partly_read: dict[str, list[str]] = defaultdict(list)
    while some := list(islice(rows, _DOCUMENTS_PER_BATCH)):
        events: list[tuple[object, ...]] = []
        for row in some:
            if row.document.fault:
                unread[row.document.fault].append(row.name)
                continue
            for omission in row.document.omissions:
                partly_read[omission].append(row.name)
            time = NOMINAL_ADMISSION + timedelta(days=earlier[row.patient])
            earlier[row.patient] += 1
            events += [(row.patient, time, DOCUMENT, None, row.id), (row.patient, time, NOTE, None, row.document.text)]
            events += [(row.patient, time, LABEL, label, label) for label in row.labels]
            events += [(row.patient, None, "other_id", None, row.other_id)] * (row.other_id not in (None, row.patient))
        yield pl.DataFrame(events, _SCHEMA, orient="row")
    for fault, names in unread.items():
        reason = f"{_some_of(names)}, since {fault}"
        yield pl.DataFrame({"subject_id": names, "code": NOTE, "dropped": reason})
    source.findings.remarks += [f"Read without {what}: {_some_of(names)}." for what, names in partly_read.items()]
    if not earlier:
        causes = "".join(f" {_some_of(names)}: {fault}." for fault, names in unread.items())
        raise UserError(f"It holds no document that can be read.{causes}")


def _some_of(names: Sequence[str]) -> str:
    return some_of(list(map(repr, names)), _MOST_NAMED)


def _rows_of_files(source: Source, files: Sequence[SourceFile]) -> Iterator[_Row]:
    """Each folder on the way to a file is given as a label. The study knows which of them are classes."""
    by_folder = source.mapping.table.patient is not None
    if by_folder and plain_name(source.mapping.table.patient or "") != FOLDER:
        raise UserError(f'Files have no columns. In the mapping, table.patient can only be "{FOLDER}".')
    root = source.path if source.path.is_dir() else source.path.parent
    paths = [PurePath(shown_name(file.path.relative_to(root))) for file in files]
    if by_folder:
        if loose := [path for path in paths if len(path.parts) < 2]:
            raise UserError(f"{str(loose[0])!r} is in no patient's folder. Move it into one.")
        refuse_twin_ids(pl.Series(sorted({path.parent.name for path in paths})), source)
    if source.labelled and all(len(path.parts) < 2 + by_folder for path in paths):
        raise UserError("Its files are in no class's folder. Put them in folders such as public/ and private/.")
    for file, path, name in zip(files, paths, _distinct_names(paths), strict=True):
        # A patient's id is cleaned up as a spreadsheet's cell is, which must not make one patient of two files.
        is_plain = re.fullmatch(r"[^\W_][\w/-]*", name) and name.lower() not in ("na", "n/a", "nan", "null")
        patient = path.parent.name if by_folder else name if is_plain else f"./{path}"
        labels, other_id = list(path.parts[: -1 - by_folder]), None if by_folder else path.stem
        yield _Row(name, patient, labels, read_document(file), str(path), other_id)


def _distinct_names(paths: Sequence[PurePath]) -> list[str]:
    """Names each file by its stem. Where several share one, it takes the path without its suffix, then with it."""
    names = [path.stem for path in paths]
    for longer in ([str(path.parent / path.stem) for path in paths], [f"./{path}" for path in paths]):
        counts = Counter(name for name, path in zip(names, paths, strict=True) if is_named_as_text(path))
        names = [other if counts[name] > 1 else name for name, other in zip(names, longer, strict=True)]
    return names


def _rows_of_tables(source: Source, files: Sequence[SourceFile]) -> Iterator[_Row]:
    layout, findings, seen = source.mapping.table, source.findings, 0
    ids, patient_columns = [pl.Series(dtype=pl.String)], set()
    for table in (source.table(file, layout.patient) for file in files):
        table.counted_in(findings.rows_read, str(source.path))
        text = _column(table, layout.value, _TEXT_COLUMNS, "value", needed=True)
        label = _column(table, next(iter(layout.outcomes), None), _LABEL_COLUMNS, "outcomes", needed=source.labelled)
        patient = _column(table, layout.patient, USUAL_NAMES["patient"], "patient", needed=bool(layout.patient))
        own_id = _column(table, layout.example, _ID_COLUMNS, "example", needed=bool(layout.example))
        patient_columns.add(patient)
        if len(patient_columns) > 1:
            raise UserError("Its tables name the patient by different columns, or some by none. Give all the same one.")
        findings.patients_are_guessed &= not patient
        findings.ids_are_row_numbers |= not (patient or own_id)
        for cells in table.batches(list(dict.fromkeys(filter(None, (text, label, patient, own_id))))):
            numbers = pl.int_range(seen + 1, (seen := seen + len(cells)) + 1, eager=True).cast(pl.String)
            names = parsing.identifiers(cells[own_id]) if own_id else numbers
            if names.has_nulls():
                raise UserError(f"Row {numbers.filter(names.is_null())[0]} has no {own_id}. Fill it in, or remove it.")
            patients = parsing.identifiers(cells[patient]) if patient else names
            ids.append(patients.unique())
            labels = parsing.texts(cells[label]) if label else [None] * len(cells)
            for name, whose, level, words in zip(names, patients, labels, parsing.texts(cells[text]), strict=True):
                yield _Row(name, whose, [level] if level else [], Document.of_text(words or ""), name)
    refuse_twin_ids(pl.concat(ids).drop_nulls().unique().sort(), source)


def _column(table: Table, named: str | None, usual: Sequence[str], key: str, *, needed: bool) -> str:
    """Returns the named column, or else the first of the usual ones that the table has, or else an empty name."""
    names = [named] if named else usual
    found = next((name for name in names if table.has(name)), "")
    if needed and not found:
        raise UserError(
            f"{table.name} has none of the columns {', '.join(names)}. Its header seems to be: "
            f"{', '.join(table.headings)!r:.200}. Name the column in the mapping, as table.{key}."
        )
    return found
