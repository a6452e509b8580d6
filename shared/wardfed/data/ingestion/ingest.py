"""From a reader's rows to events: codes mapped, cells parsed, units converted, and every row accounted for.

A polars call costs as much for one row as for a thousand, so a step is skipped where no row needs it.
"""

from collections.abc import Callable

import polars as pl

from wardfed.data import parsing
from wardfed.data.columns import stacked
from wardfed.data.events import NO_EVENTS, as_events, nulls
from wardfed.data.ingestion import findings as found
from wardfed.data.ingestion.source import Reader, Source
from wardfed.data.ingestion.store import EventStore
from wardfed.data.rules import vital_status
from wardfed.data.rules.clock import BEGINNINGS, start_of_day
from wardfed.data.rules.discharge_status import OUTCOMES
from wardfed.data.rules.ids import ADMISSIONS, ID, NOT_ID, holds_id
from wardfed.dictionary.lookup import Conversion, Meaning
from wardfed.dictionary.schema import Entry
from wardfed.dictionary.telling_names import holds_discharge_status, holds_vital_status, pair_under
from wardfed.dictionary.unit_spelling import names_no_unit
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
_COLUMNS = (
    *("subject_id", "code", "time", "value", "otherwise", "typed_number", "verbatim", "unit", "dropped"),
    *("is_id", "is_copy", "only_status"),
)
_NUMBER = r"\s*(\d{1,3}(?:[.,]\d+)?)\s*"
_PAIR = rf"^{_NUMBER}/{_NUMBER}(?:[(/]{_NUMBER}\)?)?\s*((?i)mm ?Hg|kPa)?\s*$"  # As in 120/80 (93) mmHg.
_MOST_UNMAPPED_CODES = 100_000
_MOST_PROBLEMS = 20


def ingest(reader: Reader, source: Source) -> EventStore:
    """Turns all of a reader's rows into events.

    It goes on after a table that cannot be read, and then raises one UserError that names them all.
    """
    store, problems = EventStore(source.mapping.dictionary, source.findings, source.clock), []
    try:
        for table, batches in reader(source):
            try:
                for batch in batches:
                    store.add(events := _Batch(source, table, batch).events())
                    source.clock.note_dates(events)
                    source.statuses.note(events)
            except UserError as error:
                problems.append(str(error) if table in str(error) else f"{table}: {error}")
    except UserError as error:
        problems.append(str(error))
    if problems := [*problems[:_MOST_PROBLEMS], *source.clock.errors()]:
        raise UserError("\n".join(problems))
    source.findings.problems += [*source.clock.problems(), *(of_statuses := source.statuses.problems())]
    source.findings.only_for |= dict.fromkeys(of_statuses, OUTCOMES)
    store.close()
    return store


def _count(rows: pl.DataFrame) -> int:
    return int(rows["is_counted"].sum()) if "is_counted" in rows else len(rows)


def _plain_word(word: str) -> str:
    """Normalises a word but keeps its comparator, which is all that tells `<89` from `>89`."""
    return "".join(sign for sign in "<>" if sign in word) + plain_name(word)


class _Batch:
    def __init__(self, source: Source, table: str, rows: pl.DataFrame) -> None:
        self._mapping, self._dictionary, self._findings = source.mapping, source.mapping.dictionary, source.findings
        if "only_status" in rows:  # These cells have been counted once.
            self._findings = found.Findings()
        self._table, self._clock, self._statuses = table, source.clock, source.statuses
        self._prefix = f"{rows['system'][0]}/" if "system" in rows and len(rows) else ""
        absent = [nulls(name, len(rows)) for name in ("time", "value", "unit") if name not in rows]
        self._rows = pl.DataFrame([rows[name] for name in _COLUMNS if name in rows] + absent)
        self._variables: set[str] = set()
        self._undated_deaths: list[pl.DataFrame] = []

    def events(self) -> pl.DataFrame:
        return stacked([self._events(), *self._undated_deaths])

    def _events(self) -> pl.DataFrame:
        self._findings.read[self._table] += len(self._rows)
        if "dropped" in self._rows and self._rows["dropped"].count():
            for reason in self._rows["dropped"].drop_nulls().unique():
                self._drop(pl.col("dropped") == reason, reason)
        if self._rows.is_empty():
            return NO_EVENTS
        self._map_codes()
        self._split_pairs()
        self._parse_cells()
        self._translate_words()
        self._convert_units()
        self._apply_ranges()
        self._mark_ids()
        self._findings.kept[self._table] += _count(self._rows)
        self._put(code=self._rows["variable"])
        if vital := list(filter(holds_vital_status, self._variables)):
            stated = self._rows.filter(pl.col("code").is_in(vital))
            self._undated_deaths.append(vital_status.from_vital_statuses(stated, self._dictionary))
        if "hospital_discharge" in self._variables or any(map(holds_discharge_status, self._variables)):
            return self._statuses.among(self._rows)
        return as_events(self._rows)

    def _put(self, **columns: pl.Series) -> None:
        self._rows = pl.DataFrame(self._rows.to_dict() | columns)

    def _having(self, is_wanted: Callable[[Entry], object]) -> dict[str, Entry]:
        """Returns the dictionary's wanted entries among the variables in this batch."""
        entries = self._dictionary.variables
        return {name: entry for name, entry in entries.items() if name in self._variables and is_wanted(entry)}

    def _drop(self, wrong: pl.Expr, reason: str) -> pl.DataFrame:
        marks = self._rows.select(wrong.fill_null(False)).to_series()
        if not marks.any():
            return self._rows.clear()
        gone, self._rows = self._rows.filter(marks), self._rows.filter(~marks)
        if count := _count(gone):
            self._findings.dropped[self._table, reason] += count
        if reason in (found.NO_TIME, found.UNREADABLE_TIME):
            self._keep_deaths(gone)
        return gone

    def _keep_deaths(self, rows: pl.DataFrame) -> None:
        """Keeps dropped deaths as undated ones, since a death whose time is lost must not make a survivor."""
        codes = rows["code"].cast(pl.String)
        deaths = [code for code in codes.drop_nulls().unique() if self._dictionary.name_of(code) == "death"]
        if deaths and not self._prefix:
            self._undated_deaths.append(
                vital_status.from_lost_times(rows.filter(codes.is_in(deaths)), self._dictionary)
            )

    def _map_codes(self) -> None:
        codes = self._rows["code"].cast(pl.String)
        self._put(code=codes.fill_null("") if codes.has_nulls() else codes)
        meanings: list[tuple[str, Meaning]] = []
        if "dropped" in self._rows:
            self._rows.drop_in_place("dropped")
        counts = self._rows["code"].value_counts()
        for written, count in counts.iter_rows():
            code = self._prefix + written
            if self._mapping.ignores(code):
                self._findings.ignored.add(code)
            elif meaning := self._dictionary.meaning(code):
                meanings.append((written, meaning))
                continue
            self._findings.dropped[self._table, found.UNMAPPED] += count
            if code in self._findings.unmapped or len(self._findings.unmapped) < _MOST_UNMAPPED_CODES:
                self._findings.unmapped[code] += count
        known = pl.DataFrame([(code, *meaning) for code, meaning in meanings], _MEANING, orient="row")
        self._variables.update(known["variable"])
        if len(known) < len(counts):
            self._rows = self._rows.filter(pl.col("code").is_in(known["code"].implode()))
        # In one chunk, the joins that follow take a sixth of the time.
        self._rows = self._rows.rechunk()
        positions = self._rows["code"].cast(pl.Enum(known["code"])).to_physical()
        self._rows.hstack([column.gather(positions) for column in known.get_columns()[1:]], in_place=True)

    def _split_pairs(self) -> None:
        """A cell such as `120/80` becomes a row for each part. Only one counts among rows kept or dropped."""
        if "otherwise" in self._rows:
            self._rows = self._rows.with_columns(value=pl.coalesce("value", "otherwise")).drop("otherwise")
        rows = self._rows
        entries = {name: entry.pair or [] for name, entry in self._having(lambda entry: entry.pair).items()}
        # These also keep their own event, for a study to read.
        telling = {
            name: pair for name in self._variables - self._mapping.variables.keys() if (pair := pair_under(name))
        }
        if not (entries := entries | telling) or rows["value"].dtype != pl.String:
            return
        is_pair = rows["variable"].is_in(list(entries)) & rows["value"].str.contains("/", literal=True)
        if not is_pair.any() or not (is_pair := (is_pair & rows["value"].str.contains(_PAIR)).fill_null(False)).any():
            return
        is_kept = pl.col("variable").is_in(list(telling))
        parts, pairs = [rows.filter(is_kept | ~is_pair).with_columns(is_counted=True)], rows.filter(is_pair)
        for at in range(max(map(len, entries.values()))):
            names = {name: own[at] for name, own in entries.items() if at < len(own)}
            part = pairs.with_columns(
                pl.col("variable").replace_strict(names, default=None),
                pl.coalesce(pl.col("value").str.extract(_PAIR, 4), pl.col("unit").cast(pl.String)).alias("unit"),
                pl.col("value").str.extract(_PAIR, at + 1),
                is_counted=~is_kept & (at == 0),
            )
            # Units are converted by code, so each part needs its own.
            parts.append(part.drop_nulls(["variable", "value"]).with_columns(code=pl.col("code") + f" ({at})"))
            self._variables.update(names.values())
        self._rows = pl.concat(parts, how="vertical_relaxed")

    def _numbers(self, cells: pl.Series) -> tuple[pl.Series, pl.Series | None]:
        """Returns the cells as numbers, and which of them are the bound of a censored value, if any are."""
        number = parsing.numbers(cells, self._mapping)
        if cells.dtype != pl.String or number.null_count() == cells.null_count():
            return number, None
        if not parsing.may_be_censored(unread := cells.filter(number.is_null())):
            return number, None
        words = unread.drop_nulls().unique().alias("word").to_frame()
        if (censored := words.filter(parsing.is_censored(pl.first()))["word"]).is_empty():
            return number, None
        # All are read again, since a decimal comma in one cell makes a point in another doubtful.
        plain = cells.replace(censored, parsing.bounds(censored, self._mapping))
        return parsing.numbers(plain, self._mapping), cells.is_in(censored.implode()).fill_null(False)

    def _times(self, rows: pl.DataFrame, patients: pl.Series) -> pl.Series:
        time = rows["time"]
        if isinstance(time.dtype, pl.Datetime) and not time.dtype.time_zone:  # The reader has read them.
            time = time.cast(pl.Datetime("us"))
        else:
            time = self._clock.read(time, patients, rows["variable"])
        if self._variables.isdisjoint(BEGINNINGS):
            return time
        begins = pl.lit(rows["variable"].is_in(BEGINNINGS))
        return pl.select(pl.when(begins).then(start_of_day(pl.lit(time))).otherwise(time)).to_series()

    def _parse_cells(self) -> None:
        rows = self._rows
        cells, typed = rows["value"], rows.get_column("typed_number", default=None)
        is_text = None
        if text_variables := self._having(lambda entry: entry.text):
            is_text = rows["variable"].is_in(list(text_variables))
        number, is_bound = self._numbers(cells if is_text is None else cells.set(is_text, None))
        # A name's cell keeps its text as well, since 250.01 may be a diagnosis. So does >7, which may be a level.
        has_text = (number.is_null() | rows["is_name"]) & cells.is_not_null()
        if is_bound is not None:
            has_text |= is_bound
        text = nulls("text", len(rows))
        if has_text.any():
            text.scatter(has_text.arg_true(), parsing.texts(cells.filter(has_text)))
        if typed is not None:
            number = number.zip_with(cells.is_not_null(), typed if is_text is None else typed.set(is_text, None))
            if (is_typed_name := rows["is_name"] & cells.is_null()).any():
                text = parsing.texts(typed).zip_with(is_typed_name, text)
        if "verbatim" in rows:
            text = rows["verbatim"]
        self._rows = rows
        self._put(
            subject_id=(patients := parsing.identifiers(rows["subject_id"])),
            written_time=rows["time"],
            time=self._times(rows, patients),
            numeric_value=number,
            text_value=text,
            unit=rows["unit"].cast(pl.String),
            is_word=number.is_null() if is_bound is None else number.is_null() | is_bound,
        )
        if self._rows["subject_id"].has_nulls():
            self._drop(pl.col("subject_id").is_null(), found.NO_PATIENT)
        if self._rows["time"].has_nulls():
            was_written = pl.lit(parsing.texts(self._rows["written_time"]).is_not_null())
            self._drop(pl.col("time").is_null() & was_written, found.UNREADABLE_TIME)
            self._drop(pl.col("time").is_null() & ~pl.col("is_name"), found.NO_TIME)
        if number.has_nulls() and not rows["is_name"].all():
            is_empty = pl.col("numeric_value").is_null() & pl.col("text_value").is_null()
            self._drop(~pl.col("is_name") & is_empty, found.NO_VALUE)
        if rows["fixed"].null_count() < len(rows):
            self._rows = self._rows.with_columns(
                numeric_value=pl.coalesce("fixed", "numeric_value"),
                unit=pl.when(pl.col("fixed").is_null()).then("unit"),
            )

    def _translate_words(self) -> None:
        rows, variables = self._rows, self._having(lambda entry: entry.words)
        if not variables or not (is_unread := rows["is_word"] & rows["text_value"].is_not_null()).any():
            return
        unread = rows.lazy().filter(is_unread, pl.col("variable").is_in(list(variables)))
        translated = []
        for name, text in unread.select("variable", "text_value").unique().collect(engine="in-memory").iter_rows():
            words = {_plain_word(word): value for word, value in variables[name].words.items()}
            translated.append((name, text, words.get(_plain_word(text))))
        if translated:
            words_read = pl.DataFrame(translated, {"variable": str, "text_value": str, "word": float}, orient="row")
            self._rows = self._rows.join(words_read, on=["variable", "text_value"], how="left").with_columns(
                numeric_value=pl.coalesce("word", "numeric_value")
            )

    def _convert_units(self) -> None:
        """Converts to the dictionary's units. A name without a unit stays as it is, to be read in the study's."""
        keys, self._rows = ["code", "unit"], self._rows.rechunk()
        self._rows.insert_column(0, self._rows["numeric_value"].alias("written"))
        if not self._rows["unit"].count() and not self._rows["usual_unit"].count():
            return
        pairs = self._rows[[*keys, "variable", "usual_unit", "overrule"]].unique(keys)
        plans: list[tuple[object, ...]] = []
        for (code, written, name, usual, overrule), stated in zip(
            pairs.rows(), parsing.texts(pairs["unit"]), strict=True
        ):
            unit = usual if overrule or stated is None or names_no_unit(stated) else stated
            entry = self._dictionary.variables.get(name)
            if unit is None or entry is None:
                plans.append((code, written, unit, *Conversion()))
            else:
                conversion = self._dictionary.code_conversion(self._prefix + code, name, unit) or (None, None)
                plans.append((code, written, entry.unit or None, *conversion))
        if all((target, times, plus) == (written, *Conversion()) for _, written, target, times, plus in plans):
            return
        schema = {"code": str, "unit": str, "target": str, "times": float, "plus": float}
        self._rows = self._rows.join(pl.DataFrame(plans, schema, orient="row"), on=keys, nulls_equal=True, how="left")
        if self._rows["times"].has_nulls():
            strange = self._drop(pl.col("times").is_null(), found.UNKNOWN_UNIT)
            for name, unit, count in strange.group_by("variable", pl.coalesce("unit", "usual_unit")).len().iter_rows():
                self._findings.unknown_units[name, unit] += count
        self._rows = self._rows.with_columns(
            numeric_value=pl.col("numeric_value") * pl.col("times") + pl.col("plus"),
            unit="target",
        )

    def _mark_ids(self) -> None:
        """Marks values as ids or not, where the reader or the mapping knows more than an event's code shows."""
        layout, variable = self._mapping.table, pl.col("variable")
        id_keys = {self._dictionary.key(column) for column in (layout.patient, layout.example) if column}
        marks = []
        if named := [name for name in self._variables if plain_name(name) in id_keys]:
            marks.append(pl.when(variable.is_in(named)).then(pl.lit(ID)))
        if "is_id" not in self._rows and not self._variables.isdisjoint(ADMISSIONS):
            marks.append(pl.when(pl.col("code").is_in(ADMISSIONS)).then(pl.lit(ID)))  # As readers name a stay.
        if "is_id" in self._rows:
            if self._rows["is_id"].any() and not all(map(holds_id, self._variables)):
                marks.append(pl.when("is_id").then(pl.lit(ID)))
            if not self._variables.isdisjoint(ADMISSIONS):
                marks.append(pl.when(~pl.col("is_id"), variable.is_in(ADMISSIONS)).then(pl.lit(NOT_ID)))
        if marks:
            self._rows = self._rows.with_columns(unit=pl.coalesce(*marks, "unit"))

    def _apply_ranges(self) -> None:
        value = pl.col("numeric_value")
        for name, entry in self._having(lambda entry: entry.mixed_with).items():
            other = entry.mixed_with and self._dictionary.conversion(name, entry.mixed_with, entry.unit)
            if not (other and entry.plausible):
                continue
            own = self._rows["numeric_value"].filter(self._rows["variable"] == name).to_numpy()
            if not ((own < entry.plausible[0]) | (own > entry.plausible[1])).any():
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
            if entry.plausible and name in self._variables:
                is_outside = (pl.col("variable") == name) & ~value.is_between(*entry.plausible)
                self._findings.outside_site_range[name] += len(self._drop(is_outside, found.OUTSIDE_SITE_RANGE))
