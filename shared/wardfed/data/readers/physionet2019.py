"""The PhysioNet/CinC Challenge 2019: one `.psv` file per stay, with a row for each hour.

The source has no patient id, so each stay counts as a patient.
"""

from collections.abc import Iterator
from itertools import islice

import polars as pl

from wardfed.data import parsing
from wardfed.data.events import NOMINAL_ADMISSION, OLDEST_AGE
from wardfed.data.files.delimited import read_rows
from wardfed.data.files.discovery import SourceFile
from wardfed.data.files.table_layout import TOTAL
from wardfed.data.ingestion.source import Feed, Source
from wardfed.data.mapping import Mapping
from wardfed.data.readers.physionet import as_unreadable, number_and_text
from wardfed.data.readers.visits import time_problem
from wardfed.dictionary.lookup import KNOWN
from wardfed.errors import UserError

# Pressures are not told apart by how they were taken.
SERIES = {
    "HR": "heart_rate",
    "O2Sat": "spo2",
    "Temp": "temperature",
    "SBP": "systolic_pressure",
    "MAP": "mean_pressure",
    "DBP": "diastolic_pressure",
    "Resp": "respiratory_rate",
    "EtCO2": "end_tidal_co2",
    "BaseExcess": "base_excess",
    "HCO3": "bicarbonate",
    "FiO2": "fio2",
    "pH": "ph",
    "PaCO2": "paco2",
    "SaO2": "sao2",
    "AST": "ast",
    "BUN": "urea_nitrogen",
    "Alkalinephos": "alkaline_phosphatase",
    "Calcium": "calcium",
    "Chloride": "chloride",
    "Creatinine": "creatinine",
    "Bilirubin_direct": "direct_bilirubin",
    "Glucose": "glucose",
    "Lactate": "lactate",
    "Magnesium": "magnesium",
    "Phosphate": "phosphate",
    "Potassium": "potassium",
    "Bilirubin_total": "bilirubin",
    "TroponinI": "troponin_i",
    "Hct": "haematocrit",
    "Hgb": "haemoglobin",
    "PTT": "ptt",
    "WBC": "white_cells",
    "Fibrinogen": "fibrinogen",
    "Platelets": "platelets",
}
DESCRIPTORS = ["Age", "Gender", "Unit1", "Unit2", "HospAdmTime", "ICULOS"]
LABEL = "SepsisLabel"

_MOST_STAY_BYTES = 4 * 2**20  # The largest real stay has 60 KB.
_STAYS_PER_BATCH = 2000
_MOST_HOURS = 100_000
_MEDICAL, _SURGICAL = 3, 4
_KEYS = ["subject_id", "time"]


def read(source: Source) -> Iterator[Feed]:
    """Yields one feed of all stays, with each hour's sepsis label if the source is `labelled`."""
    yield Feed(source.location, _batches(source))


def _batches(source: Source) -> Iterator[pl.DataFrame]:
    files = source.files(lambda path: path.name.lower().endswith((".psv", ".psv.gz")))
    seen: dict[str, SourceFile] = {}
    while batch := list(islice(files, _STAYS_PER_BATCH)):
        names = [file.path.name.partition(".")[0] for file in batch]
        for name, file in zip(names, batch, strict=True):
            if (earlier := seen.setdefault(name, SourceFile(file.path, b""))).path != file.path:
                raise UserError(f"The stay {name} is there twice: {earlier.path} and {file.path}. Remove one.")
        yield from _rows(source, batch, names)
    if not seen:
        raise UserError(f"{source.path} holds no PhysioNet 2019 stays: no .psv file, nor an archive of them.")


def _rows(source: Source, files: list[SourceFile], names: list[str]) -> Iterator[pl.DataFrame]:
    columns = [*SERIES, *DESCRIPTORS, *[LABEL] * source.labelled]
    rows = read_rows([file.text(_MOST_STAY_BYTES) for file in files], columns)
    source.findings.rows_read[source.location] += len(rows.frame)
    if empty := set(range(len(files))) - set(rows.frame["file"].unique()):
        raise UserError(f"{files[min(empty)].path} has no rows. The file is damaged; restore it.")
    numbered = parsing.numbers(rows.frame["ICULOS"], source.mapping)
    is_total = pl.col(columns[0]).str.contains(TOTAL)  # Its sum of ICULOS would pass for an hour.
    hours = rows.frame.with_columns(hour=pl.when(numbered.is_between(0, _MOST_HOURS), ~is_total).then(numbered))
    hour = pl.col("hour") - pl.col("hour").min().over("file")
    hours = hours.with_columns(
        hour,
        subject_id=pl.lit(pl.Series(names)).gather(pl.col("file")),
        time=NOMINAL_ADMISSION + pl.duration(hours=hour),
        dropped=time_problem(pl.col("hour"), pl.col("ICULOS") != ""),
    )
    yield _cells(hours, SERIES)
    if source.labelled:
        yield _cells(hours, {LABEL: "sepsis"})
    first = hours.filter(pl.col("hour") == 0)
    yield _descriptors(first, source.mapping)
    yield first.select(*_KEYS, code=pl.lit("icu_admission"))
    # An hour in which nothing was measured still needs its prediction.
    last = hours.group_by("subject_id").agg(pl.col("time").max()).drop_nulls()
    yield last.with_columns(code=pl.lit("icu_discharge"))


def _cells(hours: pl.DataFrame, variables: dict[str, str]) -> pl.DataFrame:
    """Returns a row for each cell of these columns. Most are empty, and those are left out here to save time."""
    keys = [*_KEYS, *["dropped"] * bool(hours["dropped"].count())]
    return pl.concat(
        hours.lazy()
        .filter(pl.col(column) != "NaN", pl.col(column) != "")
        .select(*keys, code=pl.lit(f"{KNOWN}/{variable}"), value=column)
        for column, variable in variables.items()
    ).collect(engine="in-memory")


def _descriptors(first: pl.DataFrame, mapping: Mapping) -> pl.DataFrame:
    """Returns what each stay's first hour says of the patient and the unit."""
    number, text = {}, {}
    for column in DESCRIPTORS:
        number[column], text[column] = map(pl.lit, number_and_text(first[column], mapping))
    unit = pl.when(number["Unit1"] == 1).then(_MEDICAL).when(number["Unit2"] == 1).then(_SURGICAL)
    values = {
        "age": (
            number["Age"].clip(upper_bound=OLDEST_AGE),
            text["Age"],
        ),  # Hospital B writes 100 for all who are older.
        "gender": (number["Gender"], text["Gender"]),
        "icu_type": (
            unit.cast(pl.Float64),
            pl.when(unit.is_null()).then(pl.coalesce(as_unreadable(one, text[one]) for one in ("Unit1", "Unit2"))),
        ),
        "hours_before_icu": ((-number["HospAdmTime"]).clip(0), as_unreadable("HospAdmTime", text["HospAdmTime"])),
    }
    rows = pl.concat(
        first.select(*_KEYS, code=pl.lit(f"{KNOWN}/{name}"), typed_number=typed, value=value)
        for name, (typed, value) in values.items()
    )
    return rows.filter(pl.any_horizontal(pl.col("typed_number", "value").is_not_null()))
