"""Cells as numbers, times and ids. What could mean two things is an error; what means nothing is null."""

from datetime import datetime, timedelta
from itertools import product
from typing import NamedTuple

import polars as pl

from wardfed.data.mapping import Mapping
from wardfed.errors import UserError

# "None" is not among them: it is a real answer in some columns.
_MISSING = ["", "?", "na", "n/a", "#n/a", "nan", "null", "\\n", "___"]
_MISSING += [".", "._", *(f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz")]  # As SAS and Stata write it.
# Looking a cell up among these is quicker than changing its case.
_MISSING_IN_ANY_CASE = sorted(
    {"".join(letters) for word in _MISSING for letters in product(*zip(word, word.upper(), strict=True))}
)
_PADDING = " \t\r\n\u00a0"
_TIME = pl.Datetime("us")
_EARLIEST = (datetime(1000, 1, 1) - datetime(1970, 1, 1)) // timedelta(microseconds=1)
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d %B %Y", "%B %d %Y", "%Y %B %d")
_CLOCKS = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p")
_YEAR_LAST = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4})\b"
# As FHIR writes it. The general rules would read it the same, in ten times as long.
_ISO = r"(?-u)^\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-](0\d|1[0-4]):[0-5]\d)?)?$"
_PLAIN = r"(?-u)^[\d./-]{8,10}( \d\d?:\d\d(:\d\d(\.\d+)?)?([+-][\d:]+)?)?$"  # It needs no respelling.
_ZONE = r"(?i-u)(:[0-9]{2}(?:\.\d+)?(?: [AP]M)?) ?(Z|UTC|GMT|(?:UTC|GMT)?[+-](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?)$"
_NO_CENTURY = r"^\d{1,2}([./-]\d{1,2}[./-]| [A-Za-z]+ )\d{2}([ :]|$)"
# Spellings that can mean only one thing, each with what it becomes.
_RESPELLINGS = (
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.? ", ""),
    (r"^([A-Za-z]{3} \d\d?) (\d\d:\d\d:\d\d(?: UTC| GMT)?) (\d{4})$", "${1} ${3} ${2}"),  # C's.
    (
        r"^(\d{4})(\d\d)(\d\d)[Tt ]?(\d\d)(\d\d)(\d\d)([ .Z+-]|$)",
        "${1}-${2}-${3} ${4}:${5}:${6}${7}",
    ),  # HL7 version 2's.
    (r"^(\d{4})(\d\d)(\d\d)[Tt ]?(\d\d)(\d\d)([Z+-]|$)", "${1}-${2}-${3} ${4}:${5}${6}"),
    (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일] ?(\d|$)", "${1}-${2}-${3} ${4}"),
    (r"(?i)\b(\d\d?)(?:st|nd|rd|th)\b", "${1}"),
    (r"^(\d\d?|\d{4})[ ./-]*([A-Za-z]{3,9})[ ./-]*(\d+)", "${1} ${2} ${3}"),
    (r"^([A-Za-z]{3,9})[ ./-]+(\d\d?)[ ./-](\d{4})", "${1} ${2} ${3}"),
    (r"(?i)\bsept\b", "Sep"),
    (r"(\d)(?:[Tt_]| at )(\d)", "${1} ${2}"),
    (r"([ ./-]\d{4}):(\d\d?:)", "${1} ${2}"),  # SAS's.
    (
        r"(\d)[ -](\d\d?)\.(\d\d)\.(\d\d)(\.\d+)?( [APap][Mm])?( [+-][0-9:]+)?$",
        "${1} ${2}:${3}:${4}${5}${6}${7}",
    ),  # Oracle's.
    (r"(:\d\d:\d\d):(\d{3})", "${1}.${2}"),  # SQL Server's.
    (r"(?i)(\d) ?([AP])\.?M\.?( |$)", "${1} ${2}M${3}"),
    (r"\[[A-Za-z_/]+\]$| $", ""),  # Java adds the zone's name to its offset.
)
_SIGNS = "<>≤≥≦≧⩽⩾\uff1c\uff1e"
_COMPARATOR = rf"(?:[<>]\s*(?:or\s*)?/?=?|=[<>]|[{_SIGNS}]|(?:less|greater|more)\s+than(?:\s+or\s+equal\s+to)?)"
_CENSORED = rf"(?i)^\s*{_COMPARATOR}\s*([+\-−]?[.,]?\d(?:[\d.,' ]*\d)?(?:e[+-]?\d+)?)\.?\s*$"
_IN_MAPPING = "in the mapping file"


def texts(cells: pl.Series) -> pl.Series:
    """Returns the cells as text without padding, and null where a cell is empty or says that it is missing."""
    if cells.dtype.is_float():
        return cells.to_frame().select(pl.first().fill_nan(None).cast(pl.String).str.strip_suffix(".0")).to_series()
    if not cells.count():
        return cells.cast(pl.String)
    text = cells.cast(pl.String).str.strip_chars(_PADDING)
    is_missing = text.is_in(_MISSING_IN_ANY_CASE)
    return text.set(is_missing.fill_null(False), None) if is_missing.any() else text


def identifiers(cells: pl.Series) -> pl.Series:
    """Returns the cells as ids in text, so that 7 and 7.0 are one. Raises UserError for an id that was rounded."""
    if cells.dtype.is_integer() or (cells.dtype == pl.String and not cells.str.contains(r"[^0-9]|^$").any()):
        return cells.cast(pl.String)
    text = texts(cells)
    is_rounded = text.str.contains(r"(?i)^\d([.,]\d+)?e\+\d+$")
    if cells.dtype.is_float():
        is_rounded |= cells.fill_nan(None).abs() >= (2**24 if cells.dtype == pl.Float32 else 2**53)
    if len(rounded := text.filter(is_rounded)):
        raise UserError(
            f"The id {rounded[0]!r} was rounded by a spreadsheet, or as a float. Export it again, with ids as text."
        )
    if len(doubtful := text.filter(text.str.contains(r"^[1-9]\d{0,2}[.,]000$"))):
        raise UserError(f"The id {doubtful[0]!r} could have decimals or thousands. Export it again, with ids as text.")
    cell = pl.first()
    is_grouped = cell.str.contains(r"^[1-9]\d{0,2}([,'\u00a0\u202f]\d{3})+$")
    plain = (
        pl.when(is_grouped).then(cell.str.replace_all(r"\D", "")).otherwise(cell.str.replace(r"^(\d+)[.,]0+$", "${1}"))
    )
    # A dash for a missing id must not make one patient of many.
    return text.to_frame().select(pl.when(cell.str.contains(r"\w")).then(plain)).to_series()


def comparable_id(patient_id: pl.Expr) -> pl.Expr:
    """Normalises an id for matching, since spreadsheets change letter case, drop leading zeros and add `.0`."""
    text = patient_id.str.normalize("NFKC").str.replace_all(r"\p{Cf}", "").str.strip_chars().str.to_lowercase()
    return text.str.replace(r"^'?0*(\w)", "${1}").str.replace(r"^(\d+)\.0+$", "${1}")


def numbers(cells: pl.Series, mapping: Mapping) -> pl.Series:
    """Returns the cells as floats, and null where one is not a finite number.

    Raises UserError if a comma or point could mark decimals or thousands, and the mapping does not say which.
    """
    if cells.dtype != pl.String:
        values = cells.cast(pl.Float64) if cells.dtype.is_numeric() or cells.dtype == pl.Boolean else None
        return numbers(texts(cells), mapping) if values is None else _finite(values)
    if not cells.count():
        return cells.cast(pl.Float64)
    values = _finite(cells.cast(pl.Float64, strict=False))
    odd = cells.is_not_null() if mapping.decimal_mark == "," else cells.is_not_null() & values.is_null()
    if not odd.any():
        return values
    distinct = cells.filter(odd).unique()
    if (with_digits := distinct.filter(distinct.str.contains(r"\p{N}"))).is_empty():
        return values
    if len(with_digits) < len(distinct):  # Spares a million words the work that a few numbers need.
        odd &= cells.is_in(with_digits.implode())
    text = cells.filter(odd).str.head(40).str.normalize("NFKC").str.strip_chars().str.replace("−", "-")
    for _ in range(2):  # Matches cannot overlap, so one pass takes out only every other mark.
        text = text.str.replace_all(r"(\d)[ '\u2019](\d{3})", "${1}${2}")
    comma_groups, point_groups = (rf"^[+-]?[1-9]\d{{0,2}}(\{a}\d{{3}})+(\{b}\d*)?$" for a, b in (",.", ".,"))
    if mapping.decimal_mark is None:
        _refuse_doubtful(text, ",")
        if (text.str.contains(r"^[+-]?[\d.]*\d,\d+$") & ~text.str.contains(comma_groups)).any():
            _refuse_doubtful(cells, ".")
    cell = pl.first()
    by_commas = cell.str.contains(comma_groups) & (mapping.decimal_mark != ",")
    by_points = cell.str.contains(point_groups) & ((mapping.decimal_mark == ",") | cell.str.contains(r",|\..*\."))
    plain = (
        pl.when(by_commas)
        .then(cell.str.replace_all(",", ""))
        .when(by_points)
        .then(cell.str.replace_all(".", "", literal=True))
        .otherwise(cell)
    )
    if mapping.decimal_mark != ".":
        plain = plain.str.replace(",", ".")
    return values.scatter(odd.arg_true(), _finite(text.to_frame().select(plain.cast(pl.Float64, strict=False))[:, 0]))


def is_censored(text: pl.Expr) -> pl.Expr:
    """Is true for a value that is given only by a bound, as in `<0.01`."""
    return text.str.contains(_CENSORED)


def may_be_censored(cells: pl.Series) -> bool:
    """Says whether any cell has a comparator. This quick test spares most batches the slow one."""
    return cells.str.contains_any([*_SIGNS, "than"], ascii_case_insensitive=True).any()


def bounds(cells: pl.Series, mapping: Mapping) -> pl.Series:
    """Returns the numbers in cells that are `is_censored`, as text.

    One such as `>50,000` may be a category's level, so a doubtful comma makes it unreadable, and refuses no file.
    """
    text = cells.str.extract(_CENSORED)
    return text if mapping.decimal_mark else text.set(text.str.contains(_doubtful(",")).fill_null(False), None)


def without_midnight(date: pl.Expr) -> pl.Expr:
    """Strips the `00:00:00` that exports add to the text of a date, which still has no time of day."""
    return date.str.replace(r"[ T]0?0:00[:0.]*$", "")


class Times(NamedTuple):
    """Times as they are written. A column that no cell has a use for is None."""

    local: pl.Series  # Without any offset. A date is at its midnight.
    is_date: pl.Series | None = None
    offset: pl.Series | None = None
    names_utc: pl.Series | None = None  # As `Z` does, which says nothing of where the patient was.


def written_times(cells: pl.Series, mapping: Mapping) -> Times:
    """Parses cells as times, with their offsets apart. Readers use `Clock.read`, which puts these on one clock."""
    if isinstance(cells.dtype, pl.Datetime):
        if not cells.dtype.time_zone:
            return Times(cells.cast(_TIME))
        local, utc = (one.dt.replace_time_zone(None).cast(_TIME) for one in (cells, cells.dt.convert_time_zone("UTC")))
        return Times(local, None, local - utc, cells.is_not_null() & (cells.dtype.time_zone == "UTC"))
    if cells.dtype == pl.Date or not cells.count():
        return Times(cells.cast(_TIME), cells.is_not_null())
    cells = cells.cast(pl.String)
    parsed = _parsed(cells, "%Y-%m-%d %H:%M:%S")
    odd = parsed.is_null() & cells.is_not_null()
    if not odd.any():
        return Times(parsed)
    rest = cells.filter(odd)
    if rest.str.contains(_ISO).all():
        found = _iso_times(rest)
    else:
        distinct = rest.unique()
        positions = rest.cast(pl.Enum(distinct)).to_physical()
        found = Times._make(part if part is None else part.gather(positions) for part in _any_time(distinct, mapping))
    if len(rest) == len(cells):
        return found
    at = odd.arg_true()
    others = (part if part is None else part.clear(len(cells)).scatter(at, part) for part in found[1:])
    return Times(parsed.scatter(at, found.local), *others)


def _finite(values: pl.Series) -> pl.Series:
    is_finite = values.is_finite()
    return values if is_finite.all() else values.set(~is_finite, None)


def _doubtful(mark: str) -> str:
    return rf"^[+-]?[1-9]\d{{0,2}}\{mark}\d{{3}}$"


def _refuse_doubtful(text: pl.Series, mark: str) -> None:
    if len(doubtful := text.filter(text.str.contains(_doubtful(mark)))):
        raise UserError(
            f'In {doubtful[0]!r} the "{mark}" could mark decimals or thousands. '
            f'Set decimal_mark to "," or "." {_IN_MAPPING}.'
        )


def _parsed(text: pl.Series, spelling: str) -> pl.Series:
    """Parses one format. A year of fewer than four digits is unreadable, and not one in antiquity."""
    parsed = text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False).cast(_TIME)
    return parsed.set(is_early, None) if (is_early := parsed.to_physical() < _EARLIEST).any() else parsed


def _iso_times(text: pl.Series) -> Times:
    is_date = text.str.len_bytes() == len("2000-01-01")
    if is_date.all():
        return Times(_parsed(text, "%Y-%m-%d"), is_date)
    cell = pl.first()
    has_offset = cell.str.slice(-6, 1).is_in(["+", "-"]) & ~pl.lit(is_date)
    zone = pl.when(cell.str.ends_with("Z")).then(pl.lit("Z")).when(has_offset).then(cell.str.tail(6))
    local = pl.when(is_date).then(cell + "T00:00:00").otherwise(cell.str.strip_suffix(zone.fill_null("")))
    parts = text.to_frame().select(local=local, zone=zone)
    return _with_zones(_parsed(parts["local"], "%Y-%m-%dT%H:%M:%S%.f"), is_date, parts["zone"])


def _any_time(text: pl.Series, mapping: Mapping) -> Times:
    text = text.str.normalize("NFKC").str.replace(r"(:[0-9]{2}),([0-9])", "${1}.${2}")
    text = text.str.replace_all(r"[\s,]+", " ").str.strip_chars()
    if not text.str.contains(_PLAIN).all():
        for spelling, usual in _RESPELLINGS:
            text = text.str.replace(f"(?-u){spelling}" if spelling.isascii() else spelling, usual)
    if len(short := text.filter(text.str.contains(_NO_CENTURY))):
        raise UserError(f"The date {short[0]!r} has no century. Export the file again, with four-digit years.")
    zone, text = text.str.extract(_ZONE, 2), _year_first(text.str.replace(_ZONE, "${1}"), mapping)
    parsed = pl.repeat(None, len(text), dtype=_TIME, eager=True)
    for spelling in (date + clock for date in _DATES for clock in _CLOCKS):
        if (left := parsed.is_null().arg_true()).is_empty():
            break
        parsed.scatter(left, _parsed(text.gather(left), spelling))
    return _with_zones(parsed, ~text.str.contains(":", literal=True), zone)


def _with_zones(local: pl.Series, is_date: pl.Series, zone: pl.Series) -> Times:
    if not (zones := zone.drop_nulls().unique().to_list()):
        return Times(local, is_date)
    positions = zone.cast(pl.Enum(zones)).to_physical()
    offsets = pl.Series(list(map(_offset, zones)), dtype=pl.Duration("us"))
    names_utc = pl.Series([one.isalpha() for one in zones])
    return Times(local, is_date, offsets.gather(positions), names_utc.gather(positions))


def _offset(zone: str) -> timedelta:
    digits = "".join(filter(str.isdigit, zone))
    offset = timedelta(hours=int(digits[:2] or 0), minutes=int(digits[2:] or 0))
    return -offset if "-" in zone else offset


def _year_first(text: pl.Series, mapping: Mapping) -> pl.Series:
    """Rewrites dates by the mapping's `date_order`.

    The order is never inferred: one patient's dates must not decide how another's are read.
    """
    found = text.filter(text.str.contains(_YEAR_LAST))
    if found.is_empty():
        return text
    if mapping.date_order is None:
        first, second = (found.str.extract(_YEAR_LAST, group).cast(pl.Int8) for group in (1, 2))
        orders = [order for order, day in (("dmy", first), ("mdy", second)) if (day > 12).any()]
        hint = f' These dates suggest "{orders[0]}".' if len(orders) == 1 else ""
        raise UserError(
            f"Dates such as {found[0]!r} can have the day or the month first. "
            f'Set date_order to "dmy" or "mdy" {_IN_MAPPING}.{hint}'
        )
    return text.str.replace(_YEAR_LAST, "${3}-${2}-${1}" if mapping.date_order == "dmy" else "${3}-${1}-${2}")
