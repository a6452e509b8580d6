"""Named columns from many small delimited files at once, however a spreadsheet or an editor saved them."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from wardfed.data import parsing
from wardfed.data.files.discovery import TextFile
from wardfed.data.mapping import Mapping
from wardfed.errors import UserError
from wardfed.naming import plain_name

_SEPARATORS = ",;\t|"
_PADDING = " \t\"'\u00a0"
_MOST_TITLE_LINES = 20
_WITH_POINT = Mapping(decimal_mark=".")  # Under which `spelling.bounds` leaves every comma to the rules here.


@dataclass(frozen=True)
class _Layout:
    separator: str
    width: int
    positions: tuple[int | None, ...]


@dataclass(frozen=True)
class Rows:
    """Text cells, with the `file` (an index into `files`) and the `line` that each row came from.

    `has_comma` says whether any cell of that line has one, which may then be the file's decimal mark.
    """

    files: Sequence[TextFile]
    frame: pl.DataFrame

    def refuse(self, wrong: pl.Expr | pl.Series, problem: str) -> None:
        """Stops at the first wrong row. `problem` may name that row's cells in braces."""
        found = self.frame.filter(wrong)
        if not found.is_empty():
            row = found.row(0, named=True)
            raise UserError(f"{self.files[row['file']].name}, line {row['line']}: {problem.format_map(row)}")

    def numbers(self, column: str, *, censored: bool = False) -> pl.Series:
        """A column as numbers, null where a cell is empty or says so. Anything else is an error.

        With `censored`, a value such as `<0.01` counts at its bound.
        """
        text = pl.col(column)
        if self.frame["has_comma"].any():
            with_commas = self.frame.filter("has_comma")["file"].unique()
            self.refuse(
                pl.col("file").is_in(with_commas.implode()) & text.str.contains(r"^-?[1-9]\d{0,2}\.\d{3}$"),
                f"in {{{column}!r}} the point could mark decimals or thousands, since other values have commas.",
            )
        numbers = self.frame.select(text.cast(pl.Float64, strict=False)).to_series()
        odd = numbers.is_infinite().fill_null(True)
        numbers = numbers.fill_nan(None)
        if not odd.any():
            return numbers
        rest = Rows(self.files, self.frame.filter(odd))
        if censored:
            bounds = parsing.bounds(rest.frame[column], _WITH_POINT)
            rest = Rows(self.files, rest.frame.with_columns(bounds.fill_null(rest.frame[column])))
        rest.refuse(
            text.str.contains(r"^-?[1-9]\d{0,2},\d{3}$"),
            f"in {{{column}!r}} the comma could mark decimals or thousands. Write a plain number with a point.",
        )
        respelt = text.str.replace(",", ".", literal=True).str.replace("−", "-").cast(pl.Float64, strict=False)
        readable = respelt.is_finite().fill_null(False)
        is_missing = pl.lit(parsing.texts(rest.frame[column]).is_null()) | (text.str.to_lowercase() == "none")
        rest.refuse(
            ~readable & ~is_missing,
            f"{{{column}!r:.40}} is not a number. Correct it, or leave the cell empty.",
        )
        return numbers.scatter(odd.arg_true(), rest.frame.select(pl.when(readable).then(respelt)).to_series())


def read_rows(files: Sequence[TextFile], columns: Sequence[str], optional: Sequence[str] = ()) -> Rows:
    """The named columns of all files. Titles above the header, and empty rows, are passed over."""
    by_layout: dict[_Layout, list[tuple[int, int, str]]] = defaultdict(list)
    for index, file in enumerate(files):
        layout, header_line, body = _split_at_header(file, tuple(columns), tuple(optional))
        by_layout[layout].append((index, header_line, body))
    wanted = [*columns, *optional]
    return Rows(files, pl.concat(_cells(files, bodies, layout, wanted) for layout, bodies in by_layout.items()))


def _split_at_header(file: TextFile, columns: tuple[str, ...], optional: tuple[str, ...]) -> tuple[_Layout, int, str]:
    rest = file.text.replace("\r\n", "\n").replace("\r", "\n")
    for number in range(1, _MOST_TITLE_LINES + 2):
        line, _, rest = rest.partition("\n")
        if layout := _layout_of(line[:4096], columns, optional):
            return layout, number, rest
    raise UserError(
        f"{file.name} has no header line with the columns {', '.join(columns)}. "
        "It is empty, damaged or in another format."
    )


@functools.lru_cache(maxsize=64)
def _layout_of(line: str, columns: tuple[str, ...], optional: tuple[str, ...]) -> _Layout | None:
    for separator in _SEPARATORS:
        names = [plain_name(name) for name in line.split(separator)]
        if all(names.count(plain_name(column)) == 1 for column in columns):
            positions = {name: position for position, name in enumerate(names)}
            return _Layout(separator, len(names), tuple(positions.get(plain_name(one)) for one in columns + optional))
    return None


def _cells(
    files: Sequence[TextFile], bodies: list[tuple[int, int, str]], layout: _Layout, columns: Sequence[str]
) -> pl.DataFrame:
    """Lines are split one by one, so that a stray quote cannot swallow the next patient's rows."""
    text = pl.col("text")
    lines = (
        pl.LazyFrame(bodies, schema={"file": pl.UInt32, "header": pl.Int64, "text": pl.String}, orient="row")
        .with_columns(text.str.split("\n"))
        .with_columns(line=pl.int_ranges(pl.col("header") + 1, pl.col("header") + 1 + text.list.len()))
        .explode("text", "line")
        .filter(text.str.strip_chars_start(_PADDING + layout.separator) != "")
    )
    fields = text.str.splitn(layout.separator, layout.width + 1).struct.unnest()
    frame = lines.select("file", "line", "text", fields).collect()
    rows = Rows(files, frame)
    last, beyond = (pl.col(f"field_{position}") for position in (layout.width - 1, layout.width))
    rows.refuse(last.is_null(), "{text!r:.60} has fewer cells than the header. Is the file cut short?")
    rows.refuse(
        beyond.str.strip_chars(_PADDING + layout.separator) != "",
        "{text!r:.60} has more cells than the header. Write numbers with a decimal point and no commas.",
    )
    cells = (pl.lit("") if at is None else pl.col(f"field_{at}").str.strip_chars(_PADDING) for at in layout.positions)
    has_comma = text.str.contains(",", literal=True) if layout.separator != "," else pl.lit(False)
    return frame.select("file", "line", has_comma=has_comma, **dict(zip(columns, cells, strict=True)))
