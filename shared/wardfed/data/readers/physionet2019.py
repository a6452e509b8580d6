"""The PhysioNet/CinC Challenge 2019: one `.psv` file per stay, with a row for each hour.

The source has no patient id, so each stay counts as a patient.
"""

from collections.abc import Iterator
from itertools import islice

import polars as pl

from wardfed.data.events import NOMINAL_ADMISSION
from wardfed.data.files.delimited import read_rows
from wardfed.data.files.discovery import SourceFile
from wardfed.data.ingestion.source import Feed, Source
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
_MEDICAL, _SURGICAL = 3, 4


def read(source: Source) -> Iterator[Feed]:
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
    hours = (
        rows.frame.select(
            "file", "line", **{column: rows.numbers(column, censored=column in (*SERIES, "Age")) for column in columns}
        )
        .sort("file", "line")
        .with_columns(hour=pl.col("ICULOS") - pl.col("ICULOS").min().over("file"))
    )
    rows.refuse(
        rows.numbers("ICULOS").is_between(0, 100_000).fill_null(False).not_(), "ICULOS must be the hour's number."
    )
    hours = hours.with_columns(
        subject_id=pl.lit(pl.Series(names)).gather(pl.col("file")),
        time=NOMINAL_ADMISSION + pl.duration(hours=pl.col("hour")),
    )
    keys = ["subject_id", "time"]
    yield _cells(hours, keys, {variable: pl.col(column) for column, variable in SERIES.items()})
    if source.labelled:
        yield _cells(hours, keys, {"sepsis": pl.col(LABEL)})
    first = hours.filter(pl.col("hour") == 0)
    descriptors = {
        "age": pl.col("Age").clip(upper_bound=90),  # Hospital B writes 100 for all who are older.
        "gender": pl.col("Gender"),
        "icu_type": pl.when(pl.col("Unit1") == 1).then(_MEDICAL).when(pl.col("Unit2") == 1).then(_SURGICAL),
        "hours_before_icu": (-pl.col("HospAdmTime")).clip(0),
    }
    yield _cells(first, keys, descriptors)
    yield first.select(*keys, code=pl.lit("icu_admission"))
    # An hour in which nothing was measured still needs its prediction.
    yield hours.group_by("subject_id").agg(pl.col("time").max()).with_columns(code=pl.lit("icu_discharge"))


def _cells(hours: pl.DataFrame, keys: list[str], values: dict[str, pl.Expr]) -> pl.DataFrame:
    return pl.concat(
        hours.select(*keys, code=pl.lit(f"{KNOWN}/{name}"), value=value.cast(pl.Float64)).drop_nulls("value")
        for name, value in values.items()
    )
