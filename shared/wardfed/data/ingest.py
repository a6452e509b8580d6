"""From a reader's rows to events: codes mapped, cells parsed, units converted, and every row accounted for."""

import polars as pl
import polars.selectors as cs

from wardfed.data import findings as found
from wardfed.data import spelling
from wardfed.data.events import as_events
from wardfed.data.source import Reader, Source
from wardfed.data.store import EventStore
from wardfed.dictionary.lookup import Conversion, Meaning
from wardfed.errors import UserError
from wardfed.naming import plain_name

_MEANING = pl.Schema(
    {
        "code": pl.String(),
        "variable": pl.String(),
        "usual_unit": pl.String(),
        "overrule": pl.Boolean(),
        "fixed": pl.Float64(),
        "is_name": pl.Boolean(),
    }
)
_COLUMNS = ("subject_id", "code", "time", "value", "otherwise", "unit", "dropped")
_MOST_UNMAPPED_CODES = 100_000
_MOST_PROBLEMS = 20


def ingest(reader: Reader, source: Source) -> EventStore:
    """Goes on after a table that cannot be read, and then names them all."""
    store, problems = EventStore(source.mapping.dictionary, source.findings), []
    try:
        for table, batches in reader(source):
            try:
                for batch in batches:
                    store.add(_Batch(source, table, batch).events())
            except UserError as error:
                problems.append(str(error) if table in str(error) else f"{table}: {error}")
    except UserError as error:
        problems.append(str(error))
    if problems:
        raise UserError("\n".join(problems[:_MOST_PROBLEMS]))
    store.close()
    return store


class _Batch:
    def __init__(self, source: Source, table: str, rows: pl.DataFrame) -> None:
        self._mapping, self._dictionary, self._findings = source.mapping, source.mapping.dictionary, source.findings
        self._table = table
        absent = {name: pl.lit(None, pl.String) for name in ("time", "value", "unit", "dropped") if name not in rows}
        self._prefix = f"{rows['system'][0]}/" if "system" in rows and len(rows) else ""
        self._rows = rows.with_columns(**absent).select(cs.by_name(_COLUMNS, require_all=False))

    def events(self) -> pl.DataFrame:
        self._findings.read[self._table] += len(self._rows)
        for reason in self._rows["dropped"].drop_nulls().unique():
            self._drop(pl.col("dropped") == reason, reason)
        self._rows = self._rows.drop("dropped")
        self._map_codes()
        self._parse_cells()
        self._translate_words()
        self._convert_units()
        self._apply_ranges()
        self._findings.kept[self._table] += len(self._rows)
        return as_events(self._rows.with_columns(code="variable"))

    def _drop(self, wrong: pl.Expr, reason: str) -> pl.DataFrame:
        marks = self._rows.select(wrong.fill_null(False)).to_series()
        if not marks.any():
            return self._rows.clear()
        self._findings.dropped[self._table, reason] += int(marks.sum())
        gone, self._rows = self._rows.filter(marks), self._rows.filter(~marks)
        return gone

    def _map_codes(self) -> None:
        ignored = {code.casefold() for code in self._mapping.ignore}
        self._rows = self._rows.with_columns(pl.col("code").cast(pl.String).fill_null(""))
        meanings: list[tuple[str, Meaning]] = []
        for written, count in self._rows["code"].value_counts().iter_rows():
            code = self._prefix + written
            if code.casefold() not in ignored and (meaning := self._dictionary.meaning(code)):
                meanings.append((written, meaning))
                continue
            self._findings.dropped[self._table, found.UNMAPPED] += count
            if code in self._findings.unmapped or len(self._findings.unmapped) < _MOST_UNMAPPED_CODES:
                self._findings.unmapped[code] += count
        known = pl.DataFrame([(code, *meaning) for code, meaning in meanings], _MEANING, orient="row")
        # In one chunk, the joins that follow take a sixth of the time.
        self._rows = self._rows.filter(pl.col("code").is_in(known["code"].implode())).rechunk().join(known, on="code")

    def _parse_cells(self) -> None:
        rows = self._rows
        if "otherwise" in rows:
            rows = rows.with_columns(value=pl.coalesce("value", "otherwise")).drop("otherwise")
        is_text = rows["variable"].is_in([name for name, entry in self._dictionary.variables.items() if entry.text])
        number = spelling.numbers(rows["value"].set(is_text, None) if is_text.any() else rows["value"], self._mapping)
        # A name's cell keeps its text as well, since 250.01 may be a diagnosis.
        has_text = (number.is_null() | rows["is_name"]) & rows["value"].is_not_null()
        text = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
        if has_text.any():
            text.scatter(has_text.arg_true(), spelling.texts(rows["value"].filter(has_text)))
        self._rows = rows.with_columns(
            subject_id=spelling.identifiers(rows["subject_id"]),
            written_time="time",
            time=spelling.times(rows["time"], self._mapping),
            numeric_value=number,
            text_value=text,
        )
        self._drop(pl.col("subject_id").is_null(), found.NO_PATIENT)
        if self._rows["time"].has_nulls():
            was_written = pl.lit(spelling.texts(self._rows["written_time"]).is_not_null())
            self._drop(pl.col("time").is_null() & was_written, found.UNREADABLE_TIME)
            self._drop(pl.col("time").is_null() & ~pl.col("is_name"), found.NO_TIME)
        self._drop(
            ~pl.col("is_name") & pl.col("numeric_value").is_null() & pl.col("text_value").is_null(), found.NO_VALUE
        )
        is_fixed = pl.col("fixed").is_not_null()
        self._rows = self._rows.with_columns(
            numeric_value=pl.coalesce("fixed", "numeric_value"),
            unit=pl.when(~is_fixed).then(pl.col("unit").cast(pl.String)),
        )

    def _translate_words(self) -> None:
        variables = self._dictionary.variables
        with_words = [name for name, entry in variables.items() if entry.words]
        unread = self._rows.filter(pl.col("numeric_value").is_null()).filter(pl.col("variable").is_in(with_words))
        translated = []
        for name, text in unread.select("variable", "text_value").drop_nulls().unique().iter_rows():
            words = {plain_name(word): value for word, value in variables[name].words.items()}
            translated.append((name, text, words.get(plain_name(text))))
        if translated:
            words_read = pl.DataFrame(translated, {"variable": str, "text_value": str, "word": float}, orient="row")
            self._rows = self._rows.join(words_read, on=["variable", "text_value"], how="left").with_columns(
                numeric_value=pl.coalesce("numeric_value", "word")
            )

    def _convert_units(self) -> None:
        """To the dictionary's unit. A name without a unit stays as it is, to be read in the study's."""
        keys, self._rows = ["code", "unit"], self._rows.rechunk()
        pairs = self._rows.select(*keys, "variable", "usual_unit", "overrule").unique(keys)
        plans: list[tuple[object, ...]] = []
        for (code, written, name, usual, overrule), stated in zip(
            pairs.rows(), spelling.texts(pairs["unit"]), strict=True
        ):
            unit = usual if overrule or stated is None else stated
            entry = self._dictionary.variables.get(name)
            if unit is None or entry is None:
                plans.append((code, written, unit, *Conversion()))
            else:
                conversion = self._dictionary.conversion(name, unit, entry.unit) or (None, None)
                plans.append((code, written, entry.unit or None, *conversion))
        schema = {"code": str, "unit": str, "target": str, "times": float, "plus": float}
        self._rows = self._rows.join(pl.DataFrame(plans, schema, orient="row"), on=keys, nulls_equal=True, how="left")
        strange = self._drop(pl.col("times").is_null(), found.UNKNOWN_UNIT)
        for name, unit, count in strange.group_by("variable", pl.coalesce("unit", "usual_unit")).len().iter_rows():
            self._findings.unknown_units[name, unit] += count
        self._rows = self._rows.with_columns(
            written="numeric_value",
            numeric_value=pl.col("numeric_value") * pl.col("times") + pl.col("plus"),
            unit="target",
        )

    def _apply_ranges(self) -> None:
        value = pl.col("numeric_value")
        for name, entry in self._dictionary.variables.items():
            other = entry.mixed_with and self._dictionary.conversion(name, entry.mixed_with, entry.unit)
            if not (other and entry.plausible):
                continue
            is_wrong = (pl.col("variable") == name) & ~value.is_between(*entry.plausible)
            readings = pl.col("written"), pl.col("written") * other.times + other.plus
            fitting = pl.coalesce(pl.when(reading.is_between(*entry.plausible)).then(reading) for reading in readings)
            mended = self._rows.select(pl.when(is_wrong).then(fitting)).to_series()
            if count := mended.count():
                self._findings.mixed_units[name] += count
                unit = pl.when(mended.is_not_null()).then(pl.lit(entry.unit)).otherwise("unit")
                self._rows = self._rows.with_columns(numeric_value=pl.coalesce(mended, value), unit=unit)
        for name, entry in self._mapping.variables.items():
            if entry.plausible:
                self._drop((pl.col("variable") == name) & ~value.is_between(*entry.plausible), found.OUTSIDE_SITE_RANGE)
