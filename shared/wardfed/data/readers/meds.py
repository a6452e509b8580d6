"""MEDS: shards of one event table. Stays, gender and drugs are coded as the MIMIC-IV conversion codes them."""

import json
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import polars as pl

from wardfed.data import parsing
from wardfed.data.events import UNKNOWN
from wardfed.data.files.discovery import SourceFile
from wardfed.data.files.tables import Table
from wardfed.data.ingestion.findings import NO_VALUE, UNMAPPED, UNREADABLE_TIME
from wardfed.data.ingestion.source import Feed, Source
from wardfed.data.readers.rows import Batches, dropping, number_or_text, timed
from wardfed.data.rules.clock import may_be_date, start_of_day
from wardfed.errors import UserError

_MOST_DESCRIPTION_BYTES = 2**20
_NOT_DATA = {"metadata", "tasks", "labels"}
_ABSENT = "UNK"  # For a part of a code that was empty in the source.
_MOMENTS = {
    "MEDS_BIRTH": "birth",
    "MEDS_DEATH": "death",
    "HOSPITAL_ADMISSION": "hospital_admission",
    "ICU_DISCHARGE": "icu_discharge",
}
_ITEM_KINDS = ("LAB", "ICU_CHART", "SUBJECT_FLUID_OUTPUT")
# Newer conversions time a laboratory's result when it was released, and give its sample an event of its own.
_RESULT, _SAMPLE = "LAB//RESULT//", "LAB//SPECIMEN_COLLECTED//"
_LONGEST_TURNAROUND = timedelta(days=14)
# From MIMIC's `omr`, which is left out so that a patient has the same values here as in MIMIC's other forms.
_IS_OUTPATIENT_PRESSURE = (pl.col("code") == "Blood Pressure") & may_be_date(pl.col("time")).fill_null(False)
_MOSTLY_DATED = r"(?i)^(MEDS_DEATH|HOSPITAL_DISCHARGE|ICU_DISCHARGE|DIAGNOSIS|ICD)"
_ICD_CODE = re.compile(
    r"(?i)((DIAGNOS[IE]S|DIAG|DX|CONDITION)//?)?ICD[-_ /]*(9|10)([-_ /]*(CM|GM|AM|CA))?//?(?P<code>[^/]*)(/.*)?"
)
_IDS = {"hospital_admission": "hadm_id", "icu_admission": "icustay_id"}


class _Reading(NamedTuple):
    """What one code says."""

    event: str | None = None  # None if it is not mapped.
    word: str | None = None
    stated_unit: str | None = None
    icu_type: str | None = None
    is_measured: bool = False  # The value is in the row, and not in the code.
    is_timeless: bool = False  # It may go without a time.


_READINGS = pl.Schema(
    dict.fromkeys(("code", "event", "word", "stated_unit", "icu_type"), pl.String())
    | dict.fromkeys(("is_measured", "is_timeless"), pl.Boolean())
)


def read(source: Source) -> Iterator[Feed]:
    """Yields a feed for each Parquet shard of a MEDS data set, and last one for the kinds of ICU."""
    files = list(source.files(lambda path: path.suffix == ".parquet" or path.name == "dataset.json"))
    folders = {file.path: set(file.path.relative_to(source.path).parts[:-1]) for file in files}
    shards = [file for file in files if file.path.suffix == ".parquet" and not folders[file.path] & _NOT_DATA]
    shards = [file for file in shards if "data" in folders[file.path]] or shards
    if not shards:
        raise UserError(f"{source.path} holds no MEDS data: no Parquet file in a folder `data`.")
    metadata = {file.path.name: file for file in files if file.path.parent.name == "metadata"}
    codes = _Codes(source, metadata)
    icu_types: list[pl.DataFrame] = []
    for shard in shards:
        yield Feed(_name(shard), _batches(source, shard, codes, icu_types))
    # An ICU admission gives a second event. Counted apart, the shards' rows are the data set's events.
    yield Feed("ICU types", icu_types)
    source.findings.titles |= {code: title for code, title in codes.titles() if code in source.findings.unmapped}


def _name(shard: SourceFile) -> str:
    return "/".join(shard.path.parts[-2:])


def _batches(source: Source, shard: SourceFile, codes: "_Codes", icu_types: list[pl.DataFrame]) -> Batches:
    optional = ["numeric_value", "text_value", "unit", *_IDS.values()]
    samples = None
    counted = source.table(shard).counted_in(source.findings.rows_read, _name(shard))
    for rows in counted.batches(["subject_id", "time", "code"], optional):
        rows = _on_clock(rows, source, codes)
        if rows["code"].str.starts_with(_RESULT).any():
            samples = _samples(source.table(shard), source, codes) if samples is None else samples
            rows = _when_sampled(rows, samples)
        rows = rows.join(codes.readings(rows["code"].unique()), on="code")
        is_unmapped = pl.col("event").is_null() | (_IS_OUTPATIENT_PRESSURE & codes.has_mimic_items)
        # The dictionary would take these for names, and make a variable of each.
        source.findings.unmapped.update(dict(rows.filter(is_unmapped)["code"].value_counts().iter_rows()))
        rows = dropping(dropping(rows, is_unmapped, UNMAPPED), pl.col("is_unreadable"), UNREADABLE_TIME)
        rows = rows.with_columns(code="event", unit=pl.coalesce(pl.col("unit").cast(pl.String), "stated_unit"))
        wards = rows.drop_nulls("icu_type").with_columns(time=start_of_day(pl.col("time")))
        icu_types.append(
            timed(wards.select("subject_id", "time", "dropped", code=pl.lit("icu_type"), value="icu_type"))
        )
        for (is_measured, is_timeless), part in rows.partition_by("is_measured", "is_timeless", as_dict=True).items():
            for events in _measured(part) if is_measured else [_stated(part)]:
                events = events.select("subject_id", "time", "code", "value", "unit", "dropped")
                if is_measured:  # Under a code that a mapping ties to an admission, a value may be an answer.
                    events = events.with_columns(is_id=pl.lit(None, pl.Boolean))
                yield events if is_timeless else timed(events)


def _on_clock(rows: pl.DataFrame, source: Source, codes: "_Codes") -> pl.DataFrame:
    """Reads the rows' times. MEDS has no dates, so it writes one as its midnight."""
    code, written = rows["code"].cast(pl.String).fill_null(""), rows["time"]
    # MIMIC has a time for the ends of stays, and its other forms keep it.
    by_day = code == "MEDS_DEATH" if codes.has_mimic_items else code.str.contains(_MOSTLY_DATED)
    time = source.clock.read(written, rows["subject_id"], midnight_is_date=by_day, midnight_may_be_date=True)
    return rows.with_columns(code=code, time=time, is_unreadable=time.is_null() & written.is_not_null())


def _item(prefix: str) -> pl.Expr:
    return pl.col("code").str.extract(f"^{prefix}([^/]+)")


def _samples(table: Table, source: Source, codes: "_Codes") -> pl.DataFrame:
    """Returns when each item's samples were taken. A shard holds whole patients."""
    is_sample = pl.col("code").cast(pl.String).str.starts_with(_SAMPLE)
    rows = pl.concat(
        _on_clock(rows.filter(is_sample), source, codes) for rows in table.batches(["subject_id", "time", "code"])
    )
    return rows.select("subject_id", item=_item(_SAMPLE), sampled="time").drop_nulls().sort("sampled")


def _when_sampled(rows: pl.DataFrame, samples: pl.DataFrame) -> pl.DataFrame:
    """Moves results to the time of their samples.

    A result does not name its sample. The latest before it is never too early.
    """
    is_result = pl.col("code").str.starts_with(_RESULT) & pl.col("time").is_not_null()
    results = rows.filter(is_result).with_columns(item=_item(_RESULT)).sort("time")
    results = results.join_asof(
        samples,
        left_on="time",
        right_on="sampled",
        by=["subject_id", "item"],
        tolerance=_LONGEST_TURNAROUND,
        check_sortedness=False,
    )
    results = results.with_columns(time=pl.coalesce("sampled", "time")).select(rows.columns)
    return pl.concat([rows.filter(~is_result), results])


def _measured(rows: pl.DataFrame) -> Batches:
    if rows["numeric_value"].dtype == pl.Float32:  # Back to 98.6 from 98.59999847, before units are converted.
        rows = rows.with_columns(pl.col("numeric_value").cast(pl.String).cast(pl.Float64))
    return number_or_text(rows, "numeric_value", "text_value")


def _stated(rows: pl.DataFrame) -> pl.DataFrame:
    code = pl.col("code")
    ids = (pl.when(code == event).then(pl.lit(parsing.identifiers(rows[column]))) for event, column in _IDS.items())
    text = pl.when(code.is_in(["gender", "hospital_discharge"])).then(pl.col("text_value").cast(pl.String))
    word = pl.col("word")
    rows = rows.with_columns(value=pl.coalesce(pl.when(word != UNKNOWN).then(word), *ids, text, word))
    return dropping(rows, code.is_in(["gender", "diagnosis", "medication"]) & pl.col("value").is_null(), NO_VALUE)


class _Codes:
    def __init__(self, source: Source, metadata: dict[str, SourceFile]) -> None:
        self._dictionary, self._statuses = source.mapping.dictionary, source.statuses
        self._descriptions: dict[str, str] = {}
        self.has_mimic_items = "mimic" in _dataset_name(metadata.get("dataset.json")).lower()
        self._parents: dict[str, list[str]] = {}
        self._known: dict[str, _Reading] = {}
        file = metadata.get("codes.parquet")
        table = file and source.table(file)
        if table and table.has("code", "description"):
            for code, description in table.read(["code", "description"]).drop_nulls().cast(pl.String).iter_rows():
                if not code.startswith(_SAMPLE):  # It has no value that a mapping could gain.
                    self._descriptions[code] = description
        if table and table.has("code", "parent_codes"):
            pairs = table.read(["code", "parent_codes"], nested=True)
            if pairs["parent_codes"].dtype == pl.List:
                pairs = pairs.with_columns(pl.col("parent_codes").list.unique()).explode("parent_codes")
            self._parents = dict(pairs.drop_nulls().group_by("code").agg(pl.col("parent_codes").sort()).iter_rows())

    def titles(self) -> Iterator[tuple[str, str]]:
        """Yields the description of each code that was read, under the name that it is listed by."""
        for code, reading in self._known.items():
            if code in self._descriptions:
                yield reading.event or code, self._descriptions[code]

    def readings(self, codes: pl.Series) -> pl.DataFrame:
        self._known |= {code: self._reading(code) for code in codes if code not in self._known}
        return pl.DataFrame([(code, *self._known[code]) for code in codes], _READINGS, orient="row")

    def _reading(self, code: str) -> _Reading:
        kind, *rest = code.split("//")
        parts = [None if part in ("", _ABSENT) else part for part in rest] + [None] * 2
        if kind.upper() == "HOSPITAL_DISCHARGE":
            return _Reading("hospital_discharge", self._statuses.read(*parts) if any(parts) else self._unstated(rest))
        if code.startswith(_SAMPLE):
            return _Reading()
        parts = [*parts[1:], None] if code.startswith(_RESULT) else parts
        if reading := _by_convention(kind.upper(), parts):
            return reading
        unit = parts[1] if kind in (*_ITEM_KINDS, "LOINC") else None
        if kind in _ITEM_KINDS and self.has_mimic_items and (parts[0] or "").isdigit():
            # Its parents are not asked: the dictionary leaves some items out on purpose.
            return _Reading(f"mimic/{parts[0]}", stated_unit=unit, is_measured=True)
        is_name = "/" not in code
        if self._is_variable(code):
            return _Reading(code, stated_unit=unit, is_measured=True, is_timeless=is_name)
        for standard in (code, *self._parents.get(code, [])):
            vocabulary, concept, *_ = [*re.split("//?", standard), ""]
            if icd := _ICD_CODE.fullmatch(standard):
                return _Reading("diagnosis", None if icd["code"] in ("", _ABSENT) else icd["code"])
            if vocabulary.upper() == "LOINC" and self._is_variable(f"loinc/{concept}"):
                return _Reading(f"loinc/{concept}", stated_unit=unit, is_measured=True)
        if kind.upper() == "DIAGNOSIS" and (bare := re.fullmatch(r"(ICD//)?([A-Z]\d[\w.]{1,6})", "//".join(rest))):
            return _Reading("diagnosis", bare[2])
        return _Reading(code, is_measured=True, is_timeless=True) if is_name else _Reading()

    def _unstated(self, parts: list[str]) -> str | None:
        """Returns the status of a discharge that names none.

        MIMIC records every death, and its conversion writes UNK where it has no destination.
        """
        return UNKNOWN if _ABSENT in parts and not self.has_mimic_items else None

    def _is_variable(self, code: str) -> bool:
        meaning = self._dictionary.meaning(code)
        return meaning is not None and meaning.variable in self._dictionary.variables


def _by_convention(kind: str, parts: list[str | None]) -> _Reading | None:
    match kind, parts:
        case "GENDER" | "SEX", [word, *_]:
            return _Reading("gender", word, is_timeless=True)
        case "ICU_ADMISSION", [unit, *_]:
            return _Reading("icu_admission", icu_type=unit)
        case "DIAGNOSIS", ["ICD", _, str(code), *_]:
            return _Reading("diagnosis", code)
        case "MEDICATION", ["START", *name]:
            # Newer conversions add the product's number.
            return _Reading("medication", re.sub(r"//\d+$", "", "//".join(filter(None, name))) or None)
    return _Reading(_MOMENTS[kind]) if kind in _MOMENTS else None


def _dataset_name(file: SourceFile | None) -> str:
    """Returns the data set's name.

    Another hospital's `LAB//211` is not MIMIC's heart rate. Only a set without a name is taken to be MIMIC.
    """
    try:
        description = json.loads(file.text(_MOST_DESCRIPTION_BYTES).text) if file else {}
        return str(description.get("dataset_name") or "MIMIC")
    except (ValueError, AttributeError, RecursionError):
        raise UserError(f"{file and file.path} is not a JSON object. Restore it or remove it.") from None
