"""The cells of a wide table as events: each column is a variable, and some hold the times of a stay."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from wardfed.data import spelling
from wardfed.data.clock import start_of_day
from wardfed.data.events import AFTERWARDS
from wardfed.data.findings import UNREADABLE_TIME
from wardfed.data.readers.table_stays import timed_outcomes
from wardfed.data.source import Source
from wardfed.data.stand_ins import has_stand_ins, resolved
from wardfed.dictionary.schema import Entry
from wardfed.errors import UserError
from wardfed.naming import plain_name

CELL = "cell "  # Before a heading, it keeps a variable's column apart from those of ids and times.

_ADMISSIONS, _DISCHARGE, _STATUS = ("hospital_admission", "icu_admission"), "hospital_discharge", "discharge_status"
_ENDINGS = ("death_in_hospital", _STATUS)
_AT_ADMISSION = ("age", "gender", "height", "weight", "bmi", "icu_type")
_CELLS_PER_BATCH = 500_000
_NO_ENTRY = Entry()


class _Column(NamedTuple):
    name: str
    code: str
    unit: str | None


def read_times(source: Source, heading: str, cells: pl.Series, rows: pl.DataFrame) -> pl.Series:
    """Under a heading that speaks only of a date, a midnight is how the export wrote one."""
    is_of_dates = "date" in plain_name(heading) and "time" not in plain_name(heading)
    codes = rows.get_column("code", default=None)
    return source.clock.read(cells, rows["subject_id"], codes, midnight_is_date=is_of_dates)


class WideCells:
    """Reads one table. Its rows have `subject_id`, `time`, `dropped`, and a `CELL` column for each variable."""

    def __init__(self, source: Source, any_is_timed: bool) -> None:
        self._source, self._mapping, self._dictionary = source, source.mapping, source.mapping.dictionary
        self._any_is_timed = any_is_timed
        self._outcomes: list[pl.DataFrame] = []

    def events(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        columns, moments = [], dict[str, pl.Series]()
        ignored = {code.casefold() for code in self._mapping.ignore}
        for cells in (cells for cells in rows if cells.name.startswith(CELL)):
            code, unit = self._code_and_unit(cells.name.removeprefix(CELL))
            if has_stand_ins(code, self._mapping):
                rows = rows.with_columns(resolved(cells, code, self._mapping))
            if self._entry(code).moment and _holds_times(cells):
                events = self._moments(rows, cells, code)
                yield events.filter(spelling.texts(cells).is_not_null())
                if code.casefold() not in ignored:  # Of a date and a time for one event, the time is the earlier.
                    name = self._dictionary.name_of(code)
                    moments[name] = pl.select(pl.min_horizontal(events["time"], moments.get(name)))[:, 0]
            else:
                columns.append(_Column(cells.name, code, unit))
        if moments.keys().isdisjoint([*_ADMISSIONS, _DISCHARGE]):
            yield from self._of_rows(rows, columns)
        else:
            yield from self._of_stays(rows, columns, moments)

    def stay_outcomes(self) -> Iterator[pl.DataFrame]:
        """Call it after the last batch, since an outcome's time depends on the patient's other stays."""
        if self._outcomes:
            yield timed_outcomes(pl.concat(self._outcomes))

    def is_measured(self, heading: str) -> bool:
        return bool(self._entry(self._code_and_unit(heading)[0]).unit)

    def _entry(self, code: str) -> Entry:
        return self._dictionary.variables.get(self._dictionary.name_of(code), _NO_ENTRY)

    def _moments(self, rows: pl.DataFrame, cells: pl.Series, code: str) -> pl.DataFrame:
        events = rows.select("subject_id", "dropped", code=pl.lit(code))
        time = read_times(self._source, code, cells, events)
        is_unreadable = pl.when(pl.lit(time.is_null())).then(pl.lit(UNREADABLE_TIME))
        return events.with_columns(time=time, dropped=pl.coalesce("dropped", is_unreadable))

    def _of_rows(self, rows: pl.DataFrame, columns: Sequence[_Column]) -> Iterator[pl.DataFrame]:
        outcomes = {column for column in columns if self._is_outcome(column.code)}
        yield from _filled(rows, [column for column in columns if column not in outcomes])
        yield from _filled(rows.with_columns(time=AFTERWARDS), sorted(outcomes))

    def _of_stays(
        self, rows: pl.DataFrame, columns: Sequence[_Column], moments: dict[str, pl.Series]
    ) -> Iterator[pl.DataFrame]:
        """Gives each stay what its row says of it.

        Rows that are only numbered keep their cells too, for a study that has the row as its index event.
        """
        name_of, never = self._dictionary.name_of, pl.lit(None, pl.Datetime("us"))
        admissions = [start_of_day(pl.lit(moments[name])) for name in _ADMISSIONS if name in moments]
        stays = rows.select("subject_id").with_columns(
            start=pl.coalesce(*admissions, never), end=moments.get(_DISCHARGE, never)
        )
        is_stay = (stays["start"].is_not_null() | stays["end"].is_not_null()) & rows["dropped"].is_null()
        yield from self._of_rows(rows.filter(~is_stay), columns)
        if not self._any_is_timed:
            known = [column for column in columns if name_of(column.code) in _AT_ADMISSION]
            for admission in admissions:
                yield from _filled(rows.with_columns(time=admission).drop_nulls("time"), known)
        is_only_row = rows["subject_id"].is_unique().filter(is_stay)
        rows, stays = rows.filter(is_stay), stays.filter(is_stay)
        for column in columns:
            if self._is_outcome(column.code) or name_of(column.code) in _ENDINGS:
                outcomes = stays.with_columns(
                    code=pl.lit(column.code),
                    value=self._as_text(rows[column.name]),
                    is_status=name_of(column.code) == _STATUS,
                )
                self._outcomes.append(outcomes.unique(maintain_order=True))
        left = [column for column in columns if not self._is_outcome(column.code)]
        # The nominal time of a numbered row would date a death before its own admission.
        deaths = [column for column in left if name_of(column.code) == "death" and not self._any_is_timed]
        yield from _filled(rows.with_columns(time=pl.when(is_only_row).then(AFTERWARDS).otherwise("time")), deaths)
        statuses = [column for column in left if name_of(column.code) == _STATUS]
        yield from (events.with_columns(is_copy=True) for events in _filled(rows, statuses))
        yield from _filled(rows, [column for column in left if column not in (*deaths, *statuses)])

    def _as_text(self, cells: pl.Series) -> pl.Series:
        """A typed number is written with the mapping's decimal mark, by which it will be read."""
        text = spelling.texts(cells.cast(pl.Int8) if cells.dtype == pl.Boolean else cells)
        mark = self._mapping.decimal_mark
        return text.str.replace(".", mark, literal=True) if mark and cells.dtype.is_numeric() else text

    def _is_outcome(self, code: str) -> bool:
        """A stay's outcome is often repeated on each of its rows, long before it was known."""
        usual = _ENDINGS if self._any_is_timed else ()
        return self._dictionary.key(code) in map(self._dictionary.key, [*self._mapping.table.outcomes, *usual])

    def _code_and_unit(self, heading: str) -> tuple[str, str | None]:
        """As in `Glucose (mmol/L)`."""
        match = re.fullmatch(r"(.+?)\s*[(\[](.+)[)\]]", unicodedata.normalize("NFKC", heading[:200]))
        if match and (self._dictionary.knows_unit(match[2]) or self._entry(match[1]).unit):
            return match[1], match[2]
        return heading, None


def _holds_times(cells: pl.Series) -> bool:
    """A column `death` may hold dates, or only 0 and 1. With both, one row would decide how the rest are read."""
    text = spelling.texts(cells).drop_nulls()
    is_time = text.str.contains(r"\d{4}|\d[./-]\d+[./-]")
    if is_time.any() and not is_time.all():
        raise UserError(
            f"The column {cells.name.removeprefix(CELL)!r} holds both dates and other values, such as "
            f"{text.filter(is_time)[0]!r:.40} and {text.filter(~is_time)[0]!r:.40}. "
            "Leave cells without a date empty."
        )
    return bool(is_time.any())


def _filled(rows: pl.DataFrame, columns: Sequence[_Column]) -> Iterator[pl.DataFrame]:
    """An event for each filled cell. Columns of one type go together, since a step for each would take minutes."""
    kinds: dict[pl.DataType, list[_Column]] = defaultdict(list)
    for column in columns:
        kinds[rows[column.name].dtype].append(column)
    for alike in kinds.values():
        named = pl.DataFrame(alike, dict.fromkeys(("variable", "code", "unit"), pl.String), orient="row")
        for part in rows.iter_slices(_CELLS_PER_BATCH // len(alike)):
            filled = part.unpivot(named["variable"].to_list(), index=["subject_id", "time", "dropped"])
            filled = filled.drop_nulls("value")
            filled = filled.filter(spelling.texts(filled["value"]).is_not_null())
            filled = filled.join(named, on="variable", maintain_order="left").drop("variable")
            yield filled.with_columns(is_id=False)  # A column icu_admission without times holds answers.
