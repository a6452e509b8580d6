"""The PhysioNet/CinC Challenge 2012: one file per stay in `set-*`, and labels in `Outcomes-*.txt`.

The source has no patient id, so each stay counts as a patient.
"""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePath

import polars as pl

from wardfed.data.events import AFTERWARDS, NOMINAL_ADMISSION, UNKNOWN
from wardfed.data.files.delimited import Rows, read_rows
from wardfed.data.files.discovery import ARCHIVE_SUFFIXES, TextFile, archived_files, files_under
from wardfed.data.ingestion.source import Feed, Source
from wardfed.data.mapping import Mapping
from wardfed.data.readers.physionet import as_unreadable, number_and_text
from wardfed.data.readers.visits import time_problem
from wardfed.dictionary.lookup import KNOWN
from wardfed.errors import UserError
from wardfed.naming import plain_name

CODES = {
    "RecordID": "icu_admission",
    "Age": "age",
    "Gender": "gender",
    "Height": "height",
    "ICUType": "icu_type",
    "Weight": "weight",
    "Albumin": "albumin",
    "ALP": "alkaline_phosphatase",
    "ALT": "alt",
    "AST": "ast",
    "Bilirubin": "bilirubin",
    "BUN": "urea_nitrogen",
    "Cholesterol": "cholesterol",
    "Creatinine": "creatinine",
    "DiasABP": "diastolic_pressure",
    "FiO2": "fio2",
    "GCS": "glasgow_coma_score",
    "Glucose": "glucose",
    "HCO3": "bicarbonate",
    "HCT": "haematocrit",
    "HR": "heart_rate",
    "K": "potassium",
    "Lactate": "lactate",
    "MAP": "mean_pressure",
    "MechVent": "ventilated",
    "Mg": "magnesium",
    "Na": "sodium",
    "NIDiasABP": "cuff_diastolic_pressure",
    "NIMAP": "cuff_mean_pressure",
    "NISysABP": "cuff_systolic_pressure",
    "PaCO2": "paco2",
    "PaO2": "pao2",
    "pH": "ph",
    "Platelets": "platelets",
    "RespRate": "respiratory_rate",
    "SaO2": "sao2",
    "SysABP": "systolic_pressure",
    "Temp": "temperature",
    "TroponinI": "troponin_i",
    "TroponinT": "troponin_t",
    "Urine": "urine_output",
    "WBC": "white_cells",
}
OUTCOME = "death_in_hospital"

_CODES_BY_PLAIN_NAME = {
    plain_name(parameter): code if parameter == "RecordID" else f"{KNOWN}/{code}" for parameter, code in CODES.items()
}
_DEATH, _DAYS = "In-hospital_death", "Length_of_stay"
_UNKNOWN, _MOST_DAYS = -1, 100_000
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_MOST_STAY_BYTES = 4 * 2**20  # The largest real stay has 24 KB.
_MOST_OUTCOME_BYTES = 256 * 2**20
_STAYS_PER_BATCH = 1000


def read(source: Source) -> Iterator[Feed]:
    """Yields one feed of all stays, with their outcomes if the source is `labelled`."""
    yield Feed(source.location, _batches(source))


def _batches(source: Source) -> Iterator[pl.DataFrame]:
    paths = files_under(source.path)
    stays, admitted = _stay_files(source.path, paths, source.mapping.encoding), []
    while files := list(islice(stays, _STAYS_PER_BATCH)):
        rows = read_rows(files, ["Time", "Parameter", "Value"])
        source.findings.rows_read["stays"] += len(rows.frame)
        yield (batch := _stay_events(rows, source.mapping))
        admitted.append(batch.filter(pl.col("code") == CODES["RecordID"]).select("subject_id"))
    if not admitted:
        raise UserError(
            f"{source.path} holds no PhysioNet 2012 stays: no set-* folder or archive of RecordID.txt files."
        )
    if source.labelled:
        yield from _outcome_events(source, paths, pl.concat(admitted).unique())


def _is_outcomes(path: PurePath) -> bool:
    return path.name.lower().startswith("outcomes") and path.suffix.lower() in _TEXT_SUFFIXES


def _is_stay(path: PurePath) -> bool:
    if path.suffix.lower() not in _TEXT_SUFFIXES:
        return False
    in_a_set = path.parent.name.lower().startswith("set-") and not re.match("(?i)outcomes|readme", path.name)
    return in_a_set or path.stem.isdigit()


def _stay_files(root: Path, paths: list[Path], encoding: str) -> Iterator[TextFile]:
    """Yields each stay's text.

    A stay that is there twice, unpacked and in its archive, gives identical events, which count once.
    """
    for path in paths:
        name = path.name.lower()
        if name.endswith(ARCHIVE_SUFFIXES):
            if name.startswith("set-") or path == root:
                for file in archived_files(path, _is_stay, _MOST_STAY_BYTES, encoding):
                    yield file.text(_MOST_STAY_BYTES)
        elif _is_stay(path) or path == root:
            yield TextFile.read(path, _MOST_STAY_BYTES, encoding)


def _stay_events(rows: Rows, mapping: Mapping) -> pl.DataFrame:
    files = rows.files
    parameters, times = (rows.frame[column].unique().to_list() for column in ("Parameter", "Time"))
    codes = {name: _CODES_BY_PLAIN_NAME.get(plain_name(name), name.lower()) for name in parameters}
    offsets = {time: _microseconds(time) for time in times}
    frame = rows.frame.with_columns(
        *number_and_text(rows.frame["Value"], mapping),
        code=pl.col("Parameter").replace_strict(codes, return_dtype=pl.String),
        offset=pl.col("Time").replace_strict(offsets, return_dtype=pl.Int64),
    )
    is_id = pl.col("code") == CODES["RecordID"]
    ids = _record_ids(Rows(files, frame.filter(is_id)), "Value")
    distinct = Rows(files, ids.unique(["file", "subject_id"], keep="first", maintain_order=True))
    distinct.refuse(~pl.col("file").is_first_distinct(), "a second RecordID. Keep one stay in each file.")
    if nameless := set(range(len(files))) - set(ids["file"]):
        raise UserError(f"{files[min(nameless)].name} has no RecordID row. The file is damaged; restore it.")

    number, time = pl.col("typed_number"), NOMINAL_ADMISSION + pl.col("offset").cast(pl.Duration("us"))
    events = (
        frame.lazy()
        .filter((number != _UNKNOWN) | pl.col("value").is_not_null())
        .select(
            "code",
            "value",
            subject_id=pl.lit(distinct.frame.sort("file")["subject_id"]).gather(pl.col("file")),
            time=time,
            typed_number=pl.when(~is_id).then(number),
            dropped=time_problem(pl.col("offset"), pl.col("Time") != ""),
        )
    )
    return events.collect(engine="in-memory")


def _microseconds(time: str) -> int | None:
    """Parses a time since admission, or returns None. A spreadsheet writes 07:30 back as 7:30 or 07:30:00."""
    match = re.fullmatch(r"(\d{1,5}):([0-5]\d)(?::([0-5]\d))?", time)
    if match is None:
        return None
    hours, minutes, seconds = map(int, match.groups("0"))
    return ((hours * 60 + minutes) * 60 + seconds) * 10**6


def _record_ids(rows: Rows, column: str) -> pl.DataFrame:
    """Adds `subject_id`. Ids are digits alone, so they stay plain text wherever they are written."""
    digits = pl.col(column).str.extract(r"^0*([0-9]{1,30})(?:[.,]0*)?$")
    rows.refuse(digits.is_null(), f"the RecordID {{{column}!r:.40}} is not a whole number in plain digits.")
    return rows.frame.with_columns(subject_id=digits)


def _outcome_events(source: Source, paths: list[Path], admitted: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Reads the death and the day of discharge. The severity scores and the survival time would give them away."""
    root = source.path
    files = [TextFile.read(path, _MOST_OUTCOME_BYTES, source.mapping.encoding) for path in paths if _is_outcomes(path)]
    if not files:
        raise UserError(f"{root} has no Outcomes-*.txt. Training needs it beside the set-* folders.")
    rows = read_rows(files, ["RecordID", _DEATH], optional=[_DAYS])
    source.findings.rows_read["outcomes"] += len(rows.frame)
    died, word = number_and_text(rows.frame[_DEATH], source.mapping)
    days, unread_days = number_and_text(rows.frame[_DAYS], source.mapping)
    is_answer, is_blank = pl.lit(died).is_in([0.0, 1.0]).fill_null(False), pl.lit(died.is_null() & word.is_null())
    frame = _record_ids(rows, "RecordID").with_columns(
        typed_number=pl.when(is_answer).then(died),
        value=pl.when(is_blank).then(pl.lit(UNKNOWN)).when(~is_answer).then(as_unreadable(_DEATH, pl.col(_DEATH))),
        days=pl.when(days.is_between(0, _MOST_DAYS)).then(days),
        has_days=(days != _UNKNOWN) | unread_days.is_not_null(),
    )
    outcomes = Rows(files, frame.unique(["subject_id", "typed_number", "value"], keep="first", maintain_order=True))
    outcomes.refuse(~pl.col("subject_id").is_first_distinct(), "stay {subject_id} has another outcome elsewhere.")
    unlabelled = admitted.join(outcomes.frame, on="subject_id", how="anti")["subject_id"].sort()
    if len(unlabelled):
        raise UserError(
            f"{len(unlabelled):,} of the stays in {root}, such as {unlabelled[0]}, have no row in Outcomes-*.txt. "
            "Add their outcomes, or move those stays elsewhere."
        )
    known = outcomes.frame.join(admitted, on="subject_id", how="semi")
    yield known.select("subject_id", "typed_number", "value", code=pl.lit(f"{KNOWN}/{OUTCOME}"), time=AFTERWARDS)
    yield known.filter("has_days").select(
        "subject_id",
        code=pl.lit("hospital_discharge"),
        time=NOMINAL_ADMISSION + pl.duration(days=pl.col("days")),
        value=pl.lit(UNKNOWN),
        dropped=time_problem(pl.col("days"), pl.col("has_days")),
    )
