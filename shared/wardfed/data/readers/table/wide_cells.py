"""The cells of a wide table as events: each column is a variable, and some hold the times of a stay."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from wardfed.data import parsing
from wardfed.data.events import AFTERWARDS, UNKNOWN
from wardfed.data.ingestion.findings import UNREADABLE_TIME
from wardfed.data.ingestion.source import Source
from wardfed.data.readers.table.stays import timed_outcomes
from wardfed.data.rules.clock import BEGINNINGS, start_of_day
from wardfed.data.rules.follow_up_names import LAST_CONTACTS
from wardfed.data.rules.ids import ADMISSIONS
from wardfed.data.rules.sentinels import has_sentinels, replace_sentinels
from wardfed.dictionary.lookup import Dictionary
from wardfed.dictionary.schema import Entry
from wardfed.dictionary.telling_names import holds_diagnoses
from wardfed.errors import UserError
from wardfed.naming import plain_name

CELL = "cell "  # Before a heading, it keeps a variable's column apart from those of ids and times.

AT_ADMISSION = ("age", "gender", "height", "weight", "bmi", "icu_type")
_DISCHARGE, _FLAG = "hospital_discharge", "death_in_hospital"
_LAST_CONTACTS = set(map(plain_name, LAST_CONTACTS))
_DATE = r"^\s*(\d{1,4}[./-]\d\d?[./-]\d{2,4}|\d{4}[./-]\d\d?[./-]\d|\d\d?[ -]?[A-Za-z]{3,9}[ -]?\d{4})"
_CELLS_TO_JUDGE = 20
_CELLS_PER_BATCH = 500_000
_NO_ENTRY = Entry()


class _Column(NamedTuple):
    name: str
    code: str
    unit: str | None


def read_times(
    source: Source, heading: str, cells: pl.Series, rows: pl.DataFrame, *, is_long: bool = False
) -> pl.Series:
    """Reads a column of times on the source's clock.

    Under a heading that speaks only of a date, a midnight is how the export wrote one.

    In a long table it may be one under any heading. Not in a wide one, whose cells must stay with their row.
    """
    is_of_dates = "date" in plain_name(heading) and "time" not in plain_name(heading)
    codes = rows.get_column("code", default=None)
    return source.clock.read(
        cells, rows["subject_id"], codes, midnight_is_date=is_of_dates, midnight_may_be_date=is_long
    )


def holds_codes(heading: str, dictionary: Dictionary) -> bool:
    """Says whether a column with this heading holds diagnoses or drugs."""
    return holds_diagnoses(heading) or dictionary.name_of(heading) in ("diagnosis", "medication")


class WideCells:
    """Reads one table. Its rows have `subject_id`, `time`, `dropped`, and a `CELL` column for each variable."""

    def __init__(self, source: Source, headings: Sequence[str], time: str | None, any_is_timed: bool) -> None:
        """Prepares for a table whose column `time`, if there is one, gives the rows their time."""
        self._source, self._mapping, self._dictionary = source, source.mapping, source.mapping.dictionary
        self._time, self._any_is_timed = time, any_is_timed
        self._names = self._mapping.variables_in(headings)
        self._outcomes: list[pl.DataFrame] = []

    def events(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yields a batch's cells as rows for ingestion. The outcomes of stays are held back for `stay_outcomes`."""
        columns, moments = [], dict[str, pl.Series]()
        for cells in (cells for cells in rows if cells.name.startswith(CELL)):
            code, unit = self.code_and_unit(cells.name.removeprefix(CELL))
            if has_sentinels(code, self._mapping):
                rows = rows.with_columns(replace_sentinels(cells, code, self._mapping))
            name, times = self._dictionary.name_of(code), None
            if self._entry(code).moment and _holds_times(cells):
                times = cells
            else:
                columns.append(_Column(cells.name, code, unit))
                if plain_name(name) in _LAST_CONTACTS or code == self._time:
                    is_date = parsing.texts(cells).str.contains(_DATE).fill_null(False)
                    times, rows = cells.set(~is_date, None), rows.with_columns(cells.set(is_date, None))
                elif _begins_with_dates(cells):
                    self._source.findings.dates_as_words.add(plain_name(name))
            if times is not None:
                events = self._moments(rows, times, code)
                yield events.filter(parsing.texts(times).is_not_null())
                if not self._mapping.ignores(code):  # Of a date and a time for one event, the time is the earlier.
                    moments[name] = pl.select(pl.min_horizontal(events["time"], moments.get(name)))[:, 0]
        self._source.findings.dated_columns.update(plain_name(name) for name in moments if moments[name].count())
        contacts = [times for name, times in moments.items() if plain_name(name) in _LAST_CONTACTS]
        if contacts and self._time:  # Whether a patient has died is known as of the last contact.
            flags = [one for one in columns if self._dictionary.name_of(one.code) == "death"]
            yield from _filled(rows.with_columns(time=pl.max_horizontal(*contacts).fill_null(pl.col("time"))), flags)
            columns = [column for column in columns if column not in flags]
        if not self._any_is_timed:
            yield from self._at_beginnings(rows, columns, moments)
        if moments.keys().isdisjoint([*ADMISSIONS, _DISCHARGE]):
            yield from self._of_rows(rows, columns)
        else:
            yield from self._of_stays(rows, columns, moments)

    def stay_outcomes(self) -> Iterator[pl.DataFrame]:
        """Yields the stays' outcomes.

        Call it after the last batch, since their times depend on the patient's other stays.
        """
        if self._outcomes:
            outcomes = timed_outcomes(pl.concat(self._outcomes), has_discharges=_DISCHARGE in self._names)
            yield outcomes.filter(~pl.col("is_status"))
            yield outcomes.filter("is_status").with_columns(only_status=True)

    def is_measured(self, heading: str) -> bool:
        """Says whether the column's variable has a unit in the dictionary."""
        return bool(self._entry(self.code_and_unit(heading)[0]).unit)

    def _entry(self, code: str) -> Entry:
        return self._dictionary.variables.get(self._dictionary.name_of(code), _NO_ENTRY)

    def _moments(self, rows: pl.DataFrame, cells: pl.Series, code: str) -> pl.DataFrame:
        events = rows.select("subject_id", "dropped", code=pl.lit(code))
        time = read_times(self._source, code, cells, events)
        is_unreadable = pl.when(pl.lit(time.is_null())).then(pl.lit(UNREADABLE_TIME))
        return events.with_columns(time=time, dropped=pl.coalesce("dropped", is_unreadable))

    def _at_beginnings(
        self, rows: pl.DataFrame, columns: Sequence[_Column], moments: dict[str, pl.Series]
    ) -> Iterator[pl.DataFrame]:
        """Age and the like hold at each of a row's dates that a study could take as its index event."""
        known = [column for column in columns if self._dictionary.name_of(column.code) in AT_ADMISSION]
        for name, times in moments.items():
            if name not in ("birth", "death", _DISCHARGE) and plain_name(name) not in _LAST_CONTACTS:
                time = start_of_day(pl.lit(times)) if name in BEGINNINGS else times
                yield from _filled(rows.with_columns(time=time).drop_nulls("time"), known)

    def _of_rows(self, rows: pl.DataFrame, columns: Sequence[_Column]) -> Iterator[pl.DataFrame]:
        later = rows.with_columns(time=AFTERWARDS)
        yield from self._own(rows, [column for column in columns if not self._is_outcome(column.code)])
        yield from self._own(later, [column for column in columns if self._is_outcome(column.code)])
        for column in filter(self._is_status, columns):
            at = later if self._any_is_timed or self._is_outcome(column.code) else rows
            yield from (events.with_columns(only_status=True) for events in _filled(at, [column]))
        if self._any_is_timed and not self._time:
            unsaid = later.filter(self._is_unsaid(rows, columns)).select("subject_id", "time", "dropped")
            yield unsaid.with_columns(code=pl.lit("discharge_status"), value=pl.lit(UNKNOWN), only_status=True)

    def _own(self, rows: pl.DataFrame, columns: Sequence[_Column]) -> Iterator[pl.DataFrame]:
        """Yields the cells under their own names, without what a status says of its stay."""
        statuses = list(filter(self._is_status, columns))
        yield from (events.with_columns(is_copy=True) for events in _filled(rows, statuses))
        yield from _filled(rows, [column for column in columns if column not in statuses])

    def _of_stays(
        self, rows: pl.DataFrame, columns: Sequence[_Column], moments: dict[str, pl.Series]
    ) -> Iterator[pl.DataFrame]:
        """Gives each stay what its row says of it.

        Rows that are only numbered keep their cells too, for a study that has the row as its index event.
        """
        name_of, never = self._dictionary.name_of, pl.lit(None, pl.Datetime("us"))
        admissions = [start_of_day(pl.lit(moments[name])) for name in ADMISSIONS if name in moments]
        stays = rows.select("subject_id").with_columns(
            start=pl.coalesce(*admissions, never), end=moments.get(_DISCHARGE, never)
        )
        is_stay = (stays["start"].is_not_null() | stays["end"].is_not_null()) & rows["dropped"].is_null()
        yield from self._of_rows(rows.filter(~is_stay), columns)
        is_only_row = rows["subject_id"].is_unique().filter(is_stay)
        rows, stays = rows.filter(is_stay), stays.filter(is_stay)
        is_unsaid = self._is_unsaid(rows, columns)
        for column in columns:
            if self._is_outcome(column.code) or self._is_ending(column):
                outcomes = stays.with_columns(
                    code=pl.lit(column.code),
                    value=self._as_text(rows[column.name]),
                    is_status=self._is_status(column),
                    is_flag=name_of(column.code) == _FLAG,
                    is_unsaid=is_unsaid & self._is_ending(column),
                )
                self._outcomes.append(outcomes.unique(maintain_order=True))
        listed = [column for column in columns if self._is_outcome(column.code)]
        yield from self._own(rows.with_columns(time=AFTERWARDS), list(filter(self._is_status, listed)))
        left = [column for column in columns if column not in listed]
        if self._any_is_timed:
            yield from self._own(rows, left)
            return
        # The nominal time of a numbered row would date a death before its own admission.
        deaths = [column for column in left if name_of(column.code) == "death"]
        yield from _filled(rows.with_columns(time=pl.when(is_only_row).then(AFTERWARDS).otherwise("time")), deaths)
        yield from self._own(rows, left := [column for column in left if column not in deaths])
        yield from self._at_ends(rows, stays, [column for column in left if name_of(column.code) != _FLAG])

    def _at_ends(self, rows: pl.DataFrame, stays: pl.DataFrame, columns: Sequence[_Column]) -> Iterator[pl.DataFrame]:
        """A stay's row is complete at its discharge. Without discharges, only its codes are taken as known at once."""
        codes = [one for one in columns if holds_codes(one.code, self._dictionary)]
        if _DISCHARGE not in self._names:
            yield from _filled(rows.with_columns(time=stays["start"]), codes)
            return
        yield from _filled(rows.with_columns(time=stays["end"].fill_null(AFTERWARDS)), codes)
        values = [one for one in columns if not (one in codes or self._entry(one.code).moment)]
        yield from self._own(rows.with_columns(time=stays["end"]).drop_nulls("time"), values)

    def _is_unsaid(self, rows: pl.DataFrame, columns: Sequence[_Column]) -> pl.Series:
        """Says whether a row leaves blank all the columns in which its table tells how a stay ended."""
        blanks = [parsing.texts(rows[column.name]).is_null() for column in columns if self._is_ending(column)]
        if "death" in self._names or not blanks:
            return pl.repeat(False, len(rows), eager=True)
        return pl.DataFrame(blanks).select(pl.all_horizontal(pl.all())).to_series()

    def _is_status(self, column: _Column) -> bool:
        return self._source.statuses.is_given_by(column.code) and not self._mapping.ignores(column.code)

    def _is_ending(self, column: _Column) -> bool:
        is_flag = self._dictionary.name_of(column.code) == _FLAG and not self._mapping.ignores(column.code)
        return is_flag or self._is_status(column)

    def _as_text(self, cells: pl.Series) -> pl.Series:
        """A typed number is written with the mapping's decimal mark, by which it will be read."""
        text = parsing.texts(cells.cast(pl.Int8) if cells.dtype == pl.Boolean else cells)
        mark = self._mapping.decimal_mark
        return text.str.replace(".", mark, literal=True) if mark and cells.dtype.is_numeric() else text

    def _is_outcome(self, code: str) -> bool:
        """Says whether a column's values belong after every window.

        A stay's outcome is often repeated on each of its rows, long before it was known.
        """
        usual = [_FLAG] * self._any_is_timed
        return self._dictionary.key(code) in map(self._dictionary.key, [*self._mapping.table.outcomes, *usual])

    def code_and_unit(self, heading: str) -> tuple[str, str | None]:
        """Splits a heading such as `Glucose (mmol/L)` into its code and its unit."""
        match = re.fullmatch(r"(.+?)\s*[(\[](.+)[)\]]", unicodedata.normalize("NFKC", heading[:200]))
        if match and (self._dictionary.knows_unit(match[2]) or self._entry(match[1]).unit):
            return match[1], match[2]
        return heading, None


def _holds_times(cells: pl.Series) -> bool:
    """Says whether a column holds times, and refuses a mixture.

    A column `death` may hold dates, or only 0 and 1. With both, one row would decide how the rest are read.
    """
    text = parsing.texts(cells).drop_nulls()
    is_time = text.str.contains(r"\d{4}|\d[./-]\d+[./-]")
    if is_time.any() and not is_time.all():
        raise UserError(
            f"The column {cells.name.removeprefix(CELL)!r} holds both dates and other values, such as "
            f"{text.filter(is_time)[0]!r:.40} and {text.filter(~is_time)[0]!r:.40}. "
            "Leave cells without a date empty."
        )
    return bool(is_time.any())


def _begins_with_dates(cells: pl.Series) -> bool:
    """Looks for dates in the first cells. This only reports a problem, since it depends on other patients' rows."""
    if cells.dtype != pl.String:
        return cells.dtype.is_temporal()
    return any(re.match(_DATE, cell) for cell in cells.drop_nulls().head(_CELLS_TO_JUDGE).to_list())


def _filled(rows: pl.DataFrame, columns: Sequence[_Column]) -> Iterator[pl.DataFrame]:
    """Yields an event for each filled cell.

    Columns of one type go together, since a step for each would take minutes.
    """
    kinds: dict[pl.DataType, list[_Column]] = defaultdict(list)
    for column in columns:
        kinds[rows[column.name].dtype].append(column)
    for alike in kinds.values():
        named = pl.DataFrame(alike, dict.fromkeys(("variable", "code", "unit"), pl.String), orient="row")
        for part in rows.iter_slices(_CELLS_PER_BATCH // len(alike)):
            filled = part.unpivot(named["variable"].to_list(), index=["subject_id", "time", "dropped"])
            filled = filled.drop_nulls("value")
            filled = filled.filter(parsing.texts(filled["value"]).is_not_null())
            filled = filled.join(named, on="variable", maintain_order="left").drop("variable")
            yield filled.with_columns(is_id=False)  # A column icu_admission without times holds answers.
