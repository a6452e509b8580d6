"""Named columns from many small delimited files at once, however a spreadsheet or an editor saved them.

`tables` scans one file at a time, which is far too slow for a file per stay. Both give cells as text, for `parsing`.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from wardfed.data.files.discovery import TextFile
from wardfed.data.files.table_layout import MOST_TITLE_LINES, SEPARATORS
from wardfed.errors import UserError
from wardfed.naming import plain_name

_PADDING = " \t\"'\u00a0"


@dataclass(frozen=True)
class _Layout:
    separator: str
    width: int
    positions: tuple[int | None, ...]


@dataclass(frozen=True)
class Rows:
    """Text cells, with the `file` (an index into `files`) and the `line` that each row came from."""

    files: Sequence[TextFile]
    frame: pl.DataFrame

    def refuse(self, wrong: pl.Expr | pl.Series, problem: str) -> None:
        """Stops at the first wrong row. `problem` may name that row's cells in braces."""
        found = self.frame.filter(wrong)
        if not found.is_empty():
            row = found.row(0, named=True)
            raise UserError(f"{self.files[row['file']].name}, line {row['line']}: {problem.format_map(row)}")


def read_rows(files: Sequence[TextFile], columns: Sequence[str], optional: Sequence[str] = ()) -> Rows:
    """Reads the named columns of all files as text.

    Titles above the header, and empty rows, are passed over. An optional column that a file lacks is empty.
    """
    by_layout: dict[_Layout, list[tuple[int, int, str]]] = defaultdict(list)
    for index, file in enumerate(files):
        layout, header_line, body = _split_at_header(file, tuple(columns), tuple(optional))
        by_layout[layout].append((index, header_line, body))
    wanted = [*columns, *optional]
    return Rows(files, pl.concat(_cells(files, bodies, layout, wanted) for layout, bodies in by_layout.items()))


def _split_at_header(file: TextFile, columns: tuple[str, ...], optional: tuple[str, ...]) -> tuple[_Layout, int, str]:
    rest = file.text.replace("\r\n", "\n").replace("\r", "\n")
    for number in range(1, MOST_TITLE_LINES + 2):
        line, _, rest = rest.partition("\n")
        if layout := _layout_of(line[:4096], columns, optional):
            return layout, number, rest
    raise UserError(
        f"{file.name} has no header line with the columns {', '.join(columns)}. "
        "It is empty, damaged or in another format."
    )


@functools.lru_cache(maxsize=64)
def _layout_of(line: str, columns: tuple[str, ...], optional: tuple[str, ...]) -> _Layout | None:
    for separator in SEPARATORS:
        names = [plain_name(name) for name in line.split(separator)]
        if all(names.count(plain_name(column)) == 1 for column in columns):
            positions = {name: position for position, name in enumerate(names)}
            return _Layout(separator, len(names), tuple(positions.get(plain_name(one)) for one in columns + optional))
    return None


def _cells(
    files: Sequence[TextFile], bodies: list[tuple[int, int, str]], layout: _Layout, columns: Sequence[str]
) -> pl.DataFrame:
    """Splits lines into cells one by one, so that a stray quote cannot swallow the next patient's rows."""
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
    return frame.select("file", "line", **dict(zip(columns, cells, strict=True)))
