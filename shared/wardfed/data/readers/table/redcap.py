"""REDCap's exports, raw or with labels, in which one record is spread over rows for its events and repeated forms."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import polars as pl

from wardfed.data import parsing
from wardfed.data.files.tables import Table
from wardfed.naming import plain_name

_EVENT, _INSTRUMENT, _INSTANCE = "redcap_event_name", "redcap_repeat_instrument", "redcap_repeat_instance"
_LABELS = {"eventname": _EVENT, "repeatinstrument": _INSTRUMENT, "repeatinstance": _INSTANCE}
_STATUS_LABEL = "Complete?"
_SIGN = re.compile(r"(?i)redcap_(event_name|repeat_instance)|repeat instance|complete\?")
_CHECKBOX = re.compile(r"(?i)\w*[^\W_]___\w+|.*\(choice=.*\)")
_STATUS = re.compile(r"(?i)\w+_complete|complete\?( \d+)?")
_BOOKKEEPING = re.compile(r"(?i)redcap_\w+|\w+_timestamp|data access group|survey (identifier|timestamp)( \d+)?")
_SAVED = ["1", "2", "unverified", "complete"]


def as_redcap(table: Table) -> Table:
    """Returns the table as an `Export`, if its headings show that it is one."""
    is_export = any(_SIGN.fullmatch(heading) or _CHECKBOX.fullmatch(heading) for heading in table.headings)
    return Export(table) if is_export or table.headings[:2] == ["Record ID", "Event Name"] else table


class Export(Table):
    """A table that REDCap exported.

    REDCap writes "unchecked" for the boxes of a form that nobody has opened. Here those cells are empty.
    """

    def __init__(self, table: Table) -> None:
        self.name, self._table = table.name, table

    @cached_property
    def headings(self) -> list[str]:
        """The headings, with REDCap's own columns under their raw names.

        The labels that every form has are numbered.
        """
        written = self._table.headings
        return [
            f"{heading} {written[:at].count(heading) + 1}"
            if heading in (_STATUS_LABEL, "Survey Timestamp") and heading in written[:at]
            else _LABELS.get(plain_name(heading), heading)
            for at, heading in enumerate(written)
        ]

    @property
    def nested(self) -> list[str]:
        return self._table.nested

    @property
    def spreads_records(self) -> bool:
        """Whether a record may have several rows, for its events or repeated forms."""
        return self.has(_EVENT) or self.has(_INSTANCE)

    @property
    def record_column(self) -> str:
        """The heading of the record's id, which REDCap puts first, whatever its name."""
        return next(filter(plain_name, self.headings))

    def columns_at(self, positions: Sequence[int]) -> Iterator[list[pl.Series]]:
        plain = [at for at, heading in enumerate(self.headings) if plain_name(heading) and heading not in self.nested]
        for columns in self._table.columns_at(plain):
            cells = dict(zip(plain, columns, strict=True))
            cells |= self._without_unasked_boxes(cells)
            yield [cells[at] for at in positions]

    def _without_unasked_boxes(self, cells: dict[int, pl.Series]) -> dict[int, pl.Series]:
        """Empties the unchecked boxes of forms that were not filled in.

        A form's columns end with its status. It was filled in if it was saved as such, or holds any answer.
        """
        forms: list[list[int]] = [[]]
        for at in cells:
            if self.headings[at] != self.record_column and not _BOOKKEEPING.fullmatch(self.headings[at]):
                forms[-1].append(at)
                forms += [[]] * bool(_STATUS.fullmatch(self.headings[at]))
        forms = [form for form in forms if form]
        changed: dict[int, pl.Series] = {}
        for form in forms:
            unchecked = {at: _is_unchecked(self.headings[at], cells[at]) for at in form}
            answers = (self._is_answer(at, cells[at]) & ~unchecked[at] for at in form)
            is_filled = pl.select(pl.any_horizontal(map(pl.lit, answers))).to_series()
            # Without the forms' statuses, nothing tells which boxes are a repeated form's own.
            if len(forms) == 1 and (instrument := self.position(_INSTRUMENT)) is not None:
                is_filled &= parsing.texts(cells[instrument]).is_null()
            changed |= {
                at: cells[at].set(unasked, None) for at in form if (unasked := unchecked[at] & ~is_filled).any()
            }
        return changed

    def _is_answer(self, at: int, cells: pl.Series) -> pl.Series:
        text = parsing.texts(cells)
        if _STATUS.fullmatch(self.headings[at]):
            return text.str.to_lowercase().is_in(_SAVED).fill_null(False)
        return text.is_not_null()


def _is_unchecked(heading: str, cells: pl.Series) -> pl.Series:
    words = ["unchecked", *["0", "0.0"] * bool(_CHECKBOX.fullmatch(heading))]
    return parsing.texts(cells).str.to_lowercase().is_in(words).fill_null(False)


class Visits(NamedTuple):
    """An export's rows, joined into visits.

    Both frames have the export's columns, and the number of the `VISIT` that each row belongs to.
    """

    rows: pl.DataFrame  # One for each visit, with the first value of each column.
    repeats: pl.DataFrame  # The further values of repeated forms.


VISIT = "(visit)"


def join_forms(rows: pl.DataFrame, record: str, time: str | None, constants: Collection[str]) -> Visits:
    """Joins repeated forms to their record or event, unless they have a `time` of their own.

    Events without times are joined until one fills a column again, which makes it another visit. `constants` are the
    columns that hold for a whole record, such as its patient.
    """
    own = [name for name in rows.columns if name not in (record, *constants) and not _BOOKKEEPING.fullmatch(name)]
    rows = rows.with_columns(rows[name].set(parsing.texts(rows[name]).is_null(), None) for name in rows.columns)
    event, instrument, instance = (
        pl.col(name) if name in rows else pl.lit(None, pl.String) for name in (_EVENT, _INSTRUMENT, _INSTANCE)
    )
    is_form = instrument.is_not_null() & (pl.col(time).is_null() if time else True) & pl.col(record).is_not_null()
    keys = rows.with_row_index("row").select(
        "row",
        record=record,
        event=event,
        is_form=is_form,
        # An event may repeat as a whole, and then its rows have an instance and no instrument.
        instance=instance.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False),
    )
    row, same_event = pl.col("row"), ("record", "event")
    is_base = ~pl.col("is_form") & pl.col("instance").is_null()
    first = pl.coalesce(row.filter(is_base).min().over(same_event), row.filter("is_form").min().over(same_event))
    visit = keys.select(pl.when("is_form").then(first).otherwise(row).alias(VISIT)).to_series()
    if not time and _EVENT in rows:
        visit = _joined_events(rows[record], visit, rows.select(pl.col(own).is_not_null()))
    order = keys.with_columns(visit).sort(VISIT, "is_form", "instance", "row")["row"]
    rows = rows.with_columns(visit)[order]
    rows = rows.with_columns(
        pl.col(name).fill_null(
            pl.when(pl.col(record).is_not_null()).then(pl.col(name).drop_nulls().first().over(record))
        )
        for name in constants
    )
    rows = rows.with_columns(_checked_first(rows, name) for name in own if _is_unchecked(name, rows[name]).any())
    is_new = {name: pl.col(name).ne_missing(pl.col(name).drop_nulls().first().over(VISIT)) for name in own}
    repeats = rows.select(VISIT, *(pl.when(is_new[name]).then(name) for name in own))
    return Visits(
        rows.group_by(VISIT, maintain_order=True).agg(pl.all().drop_nulls().first()),
        repeats.filter(pl.any_horizontal(pl.col(own).is_not_null())) if own else repeats.clear(),
    )


def _checked_first(rows: pl.DataFrame, name: str) -> pl.Expr:
    """A box is checked if it is on any row of the visit."""
    is_unchecked = pl.lit(_is_unchecked(name, rows[name]))
    is_checked = rows.with_columns(checked=pl.col(name).is_not_null() & ~is_unchecked).select(
        pl.col("checked").any().over(VISIT)
    )
    return pl.when(~(is_unchecked & pl.lit(is_checked.to_series()))).then(name)


def _joined_events(records: pl.Series, visits: pl.Series, is_filled: pl.DataFrame) -> pl.Series:
    """Joins each event to the visit before it, unless both fill one column. REDCap exports events in their order."""
    events = is_filled.with_columns(visits).group_by(VISIT).agg(pl.all().any()).sort(VISIT)
    latest: dict[object, tuple[int, int]] = {}  # Each record's visit, and the columns that it has filled, as bits.
    joined_to = {}
    for record, (event, *filled) in zip(records.gather(events[VISIT]), events.iter_rows(), strict=True):
        columns = int.from_bytes(bytes(filled))
        visit, earlier = latest.get(record, (event, 0))
        if record is None or earlier & columns:
            visit, earlier = event, 0
        latest[record], joined_to[event] = (visit, earlier | columns), visit
    return visits.replace_strict(joined_to, return_dtype=visits.dtype)
