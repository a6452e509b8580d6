"""Tables in CSV, TSV, Parquet or xlsx files, read in batches by their columns' plain names."""

import csv
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import PurePath

import fastexcel
import polars as pl

from wardfed.data.source_files import SourceFile
from wardfed.errors import UserError
from wardfed.files import too_large
from wardfed.naming import plain_name

_SUFFIX = re.compile(r"(?i)\.(?:(?:csv|tsv|psv|txt)(?:\.gz)?|parquet|xlsx)$")
_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 20
_HEAD_BYTES = 2**18
_CELLS_PER_BATCH = 4_000_000
_MOST_COLUMNS = 10_000
_MOST_WORKBOOK_BYTES = 256 * 2**20


def table_name(path: PurePath) -> str | None:
    """The plain name of the table in a file, or None for another kind of file."""
    return plain_name(_SUFFIX.sub("", path.name)) if _SUFFIX.search(path.name) else None


class Table(ABC):
    """Cells are text in text files, and keep their types elsewhere. `spelling` takes either."""

    name: str

    @property
    @abstractmethod
    def headings(self) -> list[str]: ...

    @abstractmethod
    def _batches(self, positions: Sequence[int]) -> Iterator[list[pl.Series]]: ...

    def position(self, column: str) -> int | None:
        found = [number for number, heading in enumerate(self.headings) if plain_name(heading) == plain_name(column)]
        if len(found) > 1:
            raise UserError(f"{self.name} has two columns named {column!r}. Rename one.")
        return found[0] if found else None

    def has(self, *columns: str) -> bool:
        return all(self.position(column) is not None for column in columns)

    def batches(self, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[pl.DataFrame]:
        """Under the names given here. An optional column that the table lacks is null."""
        if missing := [column for column in required if not self.has(column)]:
            raise UserError(
                f"{self.name} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}. "
                f"Its header seems to be: {', '.join(self.headings)!r:.200}."
            )
        present = {column: at for column in (*required, *optional) if (at := self.position(column)) is not None}
        absent = {column: pl.lit(None, pl.String) for column in optional if column not in present}
        for columns in self._batches(list(present.values())):
            frame = pl.DataFrame(dict(zip(present, columns, strict=True)))
            if all(column.has_nulls() for column in columns):
                frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
            yield frame.with_columns(**absent)

    def read(self, required: Sequence[str], optional: Sequence[str] = ()) -> pl.DataFrame:
        frames = list(self.batches(required, optional))
        empty = pl.DataFrame(schema=dict.fromkeys((*required, *optional), pl.String))
        return pl.concat(frames, how="vertical_relaxed") if frames else empty


def open_table(file: SourceFile) -> Table:
    return {".parquet": _Parquet, ".xlsx": _Workbook}.get(file.path.suffix.lower(), _Delimited)(file)


class _FileTable(Table):
    def __init__(self, file: SourceFile) -> None:
        self.name, self._file = str(file.path), file

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, csv.Error, pl.exceptions.PolarsError, fastexcel.FastExcelError) as error:
            cause = str(error).partition("\n")[0]
            advice = "Save it as UTF-8" if "utf-8" in cause else "Look for a stray quote, or export it again"
            raise UserError(f"{self.name} cannot be read ({cause:.160}). {advice}.") from None

    def _streamed(self, scan: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        with self._reading():
            yield from scan.collect_batches(chunk_size=_CELLS_PER_BATCH // max(8, len(self.headings)))


class _Parquet(_FileTable):
    @cached_property
    def headings(self) -> list[str]:
        with self._reading():
            return pl.scan_parquet(self._file.content, glob=False).collect_schema().names()

    def _batches(self, positions: Sequence[int]) -> Iterator[list[pl.Series]]:
        scan = pl.scan_parquet(self._file.content, glob=False, hive_partitioning=False)
        for batch in self._streamed(scan.select(pl.nth(sorted(set(positions))))):
            yield [batch[self.headings[position]] for position in positions]


class _Delimited(_FileTable):
    @cached_property
    def _header(self) -> tuple[str, int, list[str]]:
        """The separator, the lines up to and including the header, and the headings."""
        lines = self._file.head(_HEAD_BYTES).split("\n")[: _MOST_TITLE_LINES + 1]
        if any("\r" in line.rstrip("\r") for line in lines[:1]):
            raise UserError(f"{self.name} ends its lines with a carriage return alone. Save it as a usual CSV.")
        with self._reading():
            readings = [
                (separator, [next(csv.reader([line.replace("\r", "")], delimiter=separator), []) for line in lines])
                for separator in _SEPARATORS
            ]
        found = [(separator, _header_row(rows), rows) for separator, rows in readings]
        separator, at, rows = max(found, key=lambda one: _filled(one[2][one[1]]))
        return separator, at + 1, _headings(rows[at], self.name)

    @property
    def headings(self) -> list[str]:
        return self._header[2]

    def _batches(self, positions: Sequence[int]) -> Iterator[list[pl.Series]]:
        """One column past the last is read too: polars notices neither a stray quote nor a spare cell otherwise."""
        separator, header_lines, headings = self._header
        scan = pl.scan_csv(
            self._file.content,
            glob=False,
            has_header=False,
            separator=separator,
            # OMOP's vocabulary is published with tabs, and with quotation marks as plain characters.
            quote_char=None if (separator, headings[0].lower()) == ("\t", "concept_id") else '"',
            skip_lines=header_lines - 1,
            schema={str(number): pl.String for number in range(len(headings) + 1)},
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            null_values=[""],
        )
        for number, batch in enumerate(self._streamed(scan.select(pl.nth(sorted({*positions, len(headings)}))))):
            rows = batch[1:] if number == 0 else batch
            if (spare := rows[:, -1]).null_count() < len(rows) and len(
                long := rows.filter(spare.str.strip_chars() != "")
            ):
                raise UserError(
                    f"{self.name}: the row with {' '.join(filter(None, long.row(0)))!r:.100} has more cells "
                    "than the header. Put quotes around a cell that holds the separator."
                )
            yield [rows[str(position)] for position in positions]


class _Workbook(_FileTable):
    @cached_property
    def _sheet(self) -> tuple[list[str], pl.DataFrame]:
        if self._file.size > _MOST_WORKBOOK_BYTES:
            raise too_large(self.name, _MOST_WORKBOOK_BYTES)
        with self._reading():
            book = fastexcel.read_excel(self._file.content)
            sheets = [book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names]
            filled = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1]
            if len(filled) != 1:
                raise UserError(f"{self.name} has {len(filled)} sheets with a table. Keep one table in each file.")
            cells = filled[0].to_polars()
        rows = [[cell or "" for cell in row] for row in cells.head(_MOST_TITLE_LINES + 1).rows()]
        at = _header_row(rows)
        return _headings(rows[at], self.name), cells[at + 1 :]

    @property
    def headings(self) -> list[str]:
        return self._sheet[0]

    def _batches(self, positions: Sequence[int]) -> Iterator[list[pl.Series]]:
        for batch in self._sheet[1].iter_slices(_CELLS_PER_BATCH // len(self.headings)):
            yield [batch[:, position] for position in positions]


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _header_row(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is mostly words and nearly as full as any. A title has fewer cells, and data has numbers."""
    rows = rows[: _MOST_TITLE_LINES + 1]
    fullest = max(map(_filled, rows), default=0)
    for at, row in enumerate(rows):
        words = sum(any(map(str.isalpha, cell)) for cell in row)
        is_remark = row and row[0].startswith("#") and len(row[0].split()) > 2
        if 4 * _filled(row) >= 3 * fullest and 2 * words > _filled(row) and not is_remark:
            return at
    return 0


def _headings(row: Sequence[str], source: str) -> list[str]:
    if not _filled(row):
        raise UserError(f"{source} has no header line. It is empty or damaged.")
    if len(row) > _MOST_COLUMNS:
        raise UserError(f"{source} has more than {_MOST_COLUMNS:,} columns. Export it as a long table.")
    return [cell.strip() for cell in row]
