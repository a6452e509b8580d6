"""ECG records in PhysioNet's WFDB format, cut into beats.

A record is a patient, unless a `patients.csv` among the files says whose it is.
"""

from __future__ import annotations

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from wardfed.data.events import NOMINAL_ADMISSION
from wardfed.data.files.delimited import read_rows
from wardfed.data.files.discovery import SourceFile, files_under, source_files
from wardfed.data.ingestion.source import Feed, Source
from wardfed.data.parsing import comparable_id
from wardfed.errors import UserError
from wardfed.modalities.ecg.events import AFTER_GAP, BEAT, BEAT_CLASS, as_texts, lead_code

if TYPE_CHECKING:
    from wardfed.modalities.ecg.wfdb.beats import BeatPositions
    from wardfed.modalities.ecg.wfdb.files import Files, Record
    from wardfed.modalities.ecg.wfdb.remarks import Notes

_PATIENTS = "patients.csv"
_MOST_PATIENTS_BYTES = 2**26
_DAYS_APART = 3  # Of one patient's records, so that no two of their beats have one time.


def read(source: Source) -> Iterator[Feed]:
    """Yields one feed of all records' beats. Without `labelled`, those of unannotated records are detected."""
    if not find_spec("wfdb"):
        raise UserError("WFDB records need the wfdb package. Run: pip install 'wardfed[ecg]'")
    yield Feed(source.location, _batches(source))


def _batches(source: Source) -> Iterator[pl.DataFrame]:
    from wardfed.modalities.ecg.wfdb.files import opened
    from wardfed.modalities.ecg.wfdb.remarks import Notes

    files = {file.path: file for file in source_files(source.path, _is_of_record)}
    files |= {path: SourceFile(path, path) for path in files_under(source.path) if path.name.lower() == _PATIENTS}
    headers, signal_files = _headers(source, files)
    if others := {path.name for path in signal_files - files.keys()}:
        files |= {file.path: file for file in source_files(source.path, lambda path: path.name in others)}
    patients, earlier = _patients(files, list(headers)), dict[str, int]()
    source.findings.recordings_stand_for_patients = not (patients or source.mapping.table.one_row_per_patient)
    notes = Notes()
    for name, header in headers.items():
        patient = patients.get(name, name)
        earlier[patient] = earlier.get(patient, -1) + 1
        with opened(header, files) as record:
            if (rows := _usable_rows(name, record, notes, labelled=source.labelled)) is not None:
                since = pl.duration(days=_DAYS_APART * earlier[patient], microseconds="microseconds")
                yield rows.with_columns(subject_id=pl.lit(patient), time=NOMINAL_ADMISSION + since)
        if patient != name:
            yield pl.DataFrame({"subject_id": [patient], "code": ["other_id"], "verbatim": [name]})
    source.findings.remarks += notes.remarks
    source.findings.problems += notes.problems
    if not source.findings.read[source.location]:
        raise UserError(f"{source.path} holds no beat that can be used. {' '.join(notes.problems + notes.remarks)}")


def _is_of_record(path: PurePath) -> bool:
    """Picks a record's files. A table that lies beside archives must not make the folder pass for an unpacked one."""
    is_archived = not isinstance(path, Path)
    return path.suffix in (".hea", ".atr", ".dat", ".mat") or (is_archived and path.name.lower() == _PATIENTS)


def _headers(source: Source, files: Files) -> tuple[dict[str, PurePath], set[PurePath]]:
    """Returns each record's header by its name, and the signal files that any header names."""
    from wardfed.modalities.ecg.wfdb.files import opened

    paths, headers = {path for path in files if path.suffix == ".hea"}, dict[str, PurePath]()
    signal_files = set[PurePath]()
    for path in sorted(paths):
        with opened(path, files) as record:
            paths.difference_update(record.segments)
            signal_files |= record.signal_files
    for path in sorted(paths):
        if (other := headers.setdefault(path.stem, path)) != path:
            raise UserError(f"The record {path.stem} is there twice: {other} and {path}. Remove one.")
    if not headers:
        raise UserError(f"{source.path} holds no WFDB record. Give the folder that has the .hea and .dat files.")
    return headers, signal_files


def _patients(files: Files, names: list[str]) -> dict[str, str]:
    """Returns each record's patient. A row that matches no record is an error: its patient could count as two."""
    tables = [file.text(_MOST_PATIENTS_BYTES) for path, file in files.items() if path.name.lower() == _PATIENTS]
    if not tables:
        return {}
    rows = read_rows(tables, ["record", "patient_id"])
    record, patient = comparable_id(pl.col("record")), comparable_id(pl.col("patient_id"))
    known = pl.DataFrame({"record": names}).select("record", key=record)
    rows.refuse(~record.is_in(known["key"].implode()), "there is no record {record!r:.40}. Correct or remove the row.")
    rows.refuse(~patient.str.contains(r"\w"), "the row has no patient_id. Fill it in, or remove the row.")
    rows.refuse(patient.n_unique().over(record) > 1, "the record {record!r:.40} is given to two patients.")
    declared = rows.frame.select(key=record, patient_id=pl.col("patient_id").first().over(patient))
    return dict(known.join(declared, on="key").select("record", "patient_id").iter_rows())


def _usable_rows(name: str, record: Record, notes: Notes, *, labelled: bool) -> pl.DataFrame | None:
    """Returns a record's events, if it gives any. Whatever it does not give is noted."""
    from wardfed.modalities.ecg.wfdb import remarks
    from wardfed.modalities.ecg.wfdb.beats import annotated_beats, detected_beats

    if not record.leads:
        notes.without_leads(name, record)
        return None
    found = annotated_beats(record) if record.is_annotated else None
    if found is None or not len(found.seconds):  # Some annotations mark only rhythms.
        if labelled:
            notes.add(remarks.NO_OUTCOMES, name)
            return None
        found = detected_beats(record)
        notes.on_detection(name, found)
    elif not labelled:
        notes.on_annotations(name, record, found)
    if (rows := _rows(name, record, found) if len(found.seconds) else None) is None:
        notes.add(remarks.NO_BEATS, name)
    return rows


def _rows(name: str, record: Record, found: BeatPositions) -> pl.DataFrame | None:
    from wardfed.modalities.ecg.detection import is_usable
    from wardfed.modalities.ecg.wfdb.beats import signal_for, windows_at

    beats = pl.DataFrame({"microseconds": np.rint(1e6 * found.seconds).astype(np.int64)})

    def rows(code: str, texts: list[str], of: pl.DataFrame = beats) -> pl.DataFrame:
        return of.with_columns(code=pl.lit(code), verbatim=pl.Series(texts, dtype=pl.String))

    leads: dict[str, pl.DataFrame] = {}
    for lead in record.leads:
        code = lead_code(lead.name)
        if code not in leads and is_usable(signal := signal_for(found, record, lead), lead.rate):
            windows, is_valid = windows_at(signal, lead.rate, found.seconds)
            leads[code] = rows(code, as_texts(windows[is_valid]), beats.filter(is_valid))
    marks = [rows(BEAT, [f"{name}:{sample}" for sample in found.samples])]
    if found.detected:
        after_gap = beats.filter(found.detected[1].after_gap)
        marks.append(rows(AFTER_GAP, ["yes"] * len(after_gap), after_gap))
    else:
        marks.append(rows(BEAT_CLASS, found.classes))
    return pl.concat([*marks, *leads.values()]) if leads else None
