"""Tables in CSV, TSV, Parquet or xlsx files, read in batches by their columns' plain names."""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple, Self

import fastexcel
import numpy as np
import polars as pl

from wardfed.data.files.discovery import SourceFile
from wardfed.data.files.quotes import refuse_stray_quote
from wardfed.data.files.table_layout import (
    MOST_TITLE_LINES,
    SEPARATORS,
    TOTAL,
    first_record,
    header_row,
    headings_of,
    is_id,
    names_an_id,
    records,
    width,
)
from wardfed.errors import UserError
from wardfed.files import too_large
from wardfed.naming import plain_name

TABLE_SUFFIX = re.compile(r"(?i)\.(?:(?:csv|tsv|psv|txt|data)(?:\.gz)?|(?:(?:snappy|zstd|gz|lz4)\.)?parquet|xlsx)$")
_LINE_BYTES = 2**20  # Searched for the header, and for the last line.
_CELLS_PER_BATCH = 5_000_000
_CHARACTERS_PER_BLOCK = 2**25
_SHEET_ROWS = 2**20
_MOST_WORKBOOK_BYTES = 256 * 2**20


def table_name(path: PurePath) -> str | None:
    """Returns the plain name of the table in a file, or None for another kind of file."""
    return plain_name(TABLE_SUFFIX.sub("", path.name)) if TABLE_SUFFIX.search(path.name) else None


class Table(ABC):
    """Rows under named columns, read in batches.

    Cells are text in text files, and keep their types elsewhere. `parsing` takes either.
    """

    name: str
    _tally: tuple[Counter[str], str] | None = None

    @property
    @abstractmethod
    def headings(self) -> list[str]:
        """The columns' names as they are written, in order."""

    @abstractmethod
    def columns_at(self, positions: Sequence[int]) -> Iterator[list[pl.Series]]:
        """Yields the columns at these positions, a batch of rows at a time."""

    def counted_in(self, rows_read: Counter[str], name: str) -> Self:
        """Adds its rows to `rows_read[name]`, the first time that it is read to its end."""
        self._tally = rows_read, name
        return self

    @property
    def nested(self) -> list[str]:
        """The headings of columns that hold neither numbers, nor text, nor times."""
        return []

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for number, heading in enumerate(self.headings):
            found[plain_name(heading)].append(number)
        return found

    def position(self, column: str) -> int | None:
        """Finds a column by its plain name. Returns None if it is absent, and raises UserError if it is there twice."""
        found = self._positions.get(plain_name(column), [])
        if len(found) > 1:
            first, second = (self.headings[at] for at in found[:2])
            raise UserError(f"{self.name} has two columns of one name: {first!r} and {second!r}. Rename one.")
        return found[0] if found else None

    def has(self, *columns: str) -> bool:
        """Says whether the table has all of these columns."""
        return all(self.position(column) is not None for column in columns)

    def batches(
        self, required: Sequence[str], optional: Sequence[str] = (), *, nested: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Yields these columns a batch at a time, under the names given here and without empty rows.

        An optional column that the table lacks is null. A missing required one raises UserError.
        """
        if missing := [column for column in required if not self.has(column)]:
            raise UserError(
                f"{self.name} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}. "
                f"Its header seems to be: {', '.join(self.headings)!r:.200}."
            )
        present = {column: at for column in (*required, *optional) if (at := self.position(column)) is not None}
        if not nested and (odd := set(self.nested) & {self.headings[at] for at in present.values()}):
            raise UserError(f"{self.name}: the column {min(odd)!r} must hold plain numbers, text or times. Convert it.")
        absent = {column: pl.lit(None, pl.String) for column in optional if column not in present}
        rows = 0
        for columns in self.columns_at(list(present.values())):
            frame = pl.DataFrame(dict(zip(present, columns, strict=True)))
            if all(column.has_nulls() for column in columns):
                frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
            rows += len(frame)
            yield frame.with_columns(**absent)
        if self._tally:
            (rows_read, name), self._tally = self._tally, None
            rows_read[name] += rows

    def read(self, required: Sequence[str], optional: Sequence[str] = (), *, nested: bool = False) -> pl.DataFrame:
        """Returns all that `batches` would yield, as one frame."""
        frames = list(self.batches(required, optional, nested=nested))
        empty = pl.DataFrame(schema=dict.fromkeys((*required, *optional), pl.String))
        return pl.concat(frames, how="vertical_relaxed") if frames else empty


def open_table(
    file: SourceFile, remarks: list[str], patient_column: str | None = None, columns: Sequence[str] = ()
) -> Table:
    """Opens a file as a table of the kind that its suffix shows.

    What is passed over in reading is added to `remarks`. `columns` are the headings of a file that has none.
    """
    kind = {".parquet": _Parquet, ".xlsx": _Workbook}.get(file.path.suffix.lower(), _Delimited)
    return kind(file, remarks, patient_column, columns)


class _FileTable(Table):
    _advice = "Export it again"

    def __init__(
        self, file: SourceFile, remarks: list[str], patient_column: str | None, columns: Sequence[str]
    ) -> None:
        self.name, self._file, self._remarks, self._patient_column = str(file.path), file, remarks, patient_column
        self._columns = list(columns)

    def _remark(self, text: str) -> None:
        if (remark := f"{self.name}: {text}") not in self._remarks:  # Some tables are read twice.
            self._remarks.append(remark)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pl.exceptions.PolarsError, fastexcel.FastExcelError) as error:
            cause = str(error).partition("\n")[0]
            raise self._failure(cause) from None

    def _failure(self, cause: str) -> UserError:
        return UserError(f"{self.name} cannot be read ({cause:.160}). {self._advice}.")

    def _streamed(self, scan: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        with self._reading():
            yield from scan.collect_batches(chunk_size=_CELLS_PER_BATCH // max(8, len(self.headings)))


class _Parquet(_FileTable):
    @cached_property
    def _schema(self) -> pl.Schema:
        with self._reading():
            return pl.scan_parquet(self._file.content, glob=False).collect_schema()

    @cached_property
    def headings(self) -> list[str]:
        return self._schema.names()

    @property
    def nested(self) -> list[str]:
        return [name for name, kind in self._schema.items() if kind.is_nested() or kind in (pl.Binary, pl.Duration)]

    def columns_at(self, positions: Sequence[int]) -> Iterator[list[pl.Series]]:
        scan = pl.scan_parquet(self._file.content, glob=False, hive_partitioning=False)
        for batch in self._streamed(scan.select(pl.nth(sorted(set(positions))))):
            yield [batch[self.headings[position]] for position in positions]


class _Report(_FileTable):
    """A file of text cells that may have been laid out for people to read."""

    @abstractmethod
    def _cells(self, positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        """Yields the rows below the header, in these columns, which are named by their positions."""

    def _first_record(self, rows: Sequence[Sequence[str]]) -> int:
        at = first_record(rows, self._columns, self.name)
        if titles := [row[0] for row in rows[:at] if width(row) == 1]:
            self._remark(f"lines above the rows were passed over, such as {titles[0]!r:.60}.")
        return at

    def columns_at(self, positions: Sequence[int]) -> Iterator[list[pl.Series]]:
        first = next(at for at, heading in enumerate(self.headings) if heading)
        read = sorted({first, *positions})
        begins_with_id = is_id(self.headings[first], self._patient_column)
        for cells in self._cells(read):
            rows, others = records(cells, [self.headings[at] for at in read], begins_with_id=begins_with_id)
            if others:
                self._remark(f"totals, rules or footers were passed over, such as {others[0]!r:.60}.")
            yield [rows[str(position)] for position in positions]


class _Header(NamedTuple):
    separator: str
    line_end: str
    lines_above: int
    cells: list[str]


class _Delimited(_Report):
    _advice = "Look for a stray quote, or export it again"

    @cached_property
    def _header(self) -> _Header:
        lines = list(islice(io.StringIO(self._file.head(_LINE_BYTES), newline=""), MOST_TITLE_LINES + 1)) or [""]
        if "\0" in lines[0]:  # UTF-16 without its mark is valid UTF-8.
            raise self._file.undecodable()
        line_end = "\r" if lines[0].endswith("\r") else "\n"
        readings = {}
        for separator in SEPARATORS:
            reader, rows, starts = csv.reader(lines, delimiter=separator), [], [0]
            with suppress(csv.Error):  # With the wrong separator, a long line is one cell, and too long.
                for row in reader:
                    rows.append(row)
                    starts.append(reader.line_num)
            readings[separator] = rows, starts
        if self._columns:
            # Decimal commas may cut a row into more cells than its separator does.
            counts = {separator: list(map(len, rows)) for separator, (rows, _) in readings.items()}
            separator = max(counts, key=lambda one: (counts[one].count(len(self._columns)), sum(counts[one])))
            rows, starts = readings[separator]
            return _Header(separator, line_end, starts[self._first_record(rows)], self._columns)
        found = []
        for separator, (rows, starts) in readings.items():
            at = header_row(rows, self._patient_column)
            found.append(_Header(separator, line_end, starts[at], rows[at] if rows else []))
        # The earliest, since with a wrong separator a later row's prose can look like a header.
        with_ids = [header for header in found if names_an_id(header.cells, self._patient_column)]
        return max(with_ids or found, key=lambda header: (-header.lines_above * bool(with_ids), width(header.cells)))

    @cached_property
    def headings(self) -> list[str]:
        return headings_of(self._header.cells, self.name)

    def _cells(self, positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        """Yields the rows below the header.

        One column past the last is read too: polars notices neither a stray quote nor a spare cell otherwise.
        """
        self._check_last_line(positions)
        for number, batch in enumerate(self._scanned([*positions, len(self.headings)])):
            rows = batch[1:] if number == 0 and not self._columns else batch
            if (spare := rows[:, -1]).null_count() < len(rows) and len(
                long := rows.filter(spare.str.strip_chars() != "")
            ):
                raise UserError(
                    f"{self.name}: the row with {' '.join(filter(None, long.row(0)))!r:.100} has more cells "
                    "than the header. Put quotes around a cell that holds the separator."
                )
            yield rows.drop(spare.name)

    def _scanned(self, positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        """Yields the columns as polars reads them.

        Where there are fewer rows than lines, some cell holds line breaks, and may have swallowed rows.
        """
        rows = 0
        for number, block in enumerate(self._blocks()):
            above = 0 if number else self._header.lines_above
            for batch in self._streamed(self._scan(block, above).select(pl.nth(*positions))):
                rows += len(batch)
                yield batch
        if self._quote and rows < self._lines() - self._header.lines_above:
            self._refuse_stray_quote()

    def _lines(self) -> int:
        """Counts in pieces, since polars would map the whole file into memory."""
        end, lines, is_open = self._header.line_end.encode(), 0, False
        with self._file.open() as stream:
            while piece := stream.read(_LINE_BYTES):
                lines += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord(end)))
                is_open = not piece.rstrip(b"\0").endswith(end)
        return lines + is_open

    def _blocks(self) -> Iterator[Path | bytes]:
        """Yields the content to scan.

        Polars reads only UTF-8. Other text is decoded for it in blocks of whole rows, and never onto the disk.
        """
        if self._file.encoding in ("utf-8", "utf-8-sig"):
            yield self._file.content
            return
        with self._file.open_text() as text:
            while block := text.read(_CHARACTERS_PER_BLOCK):
                parts = [block + text.readline()]
                is_open = self._quote and parts[0].count(self._quote) % 2
                while is_open and (line := text.readline()):
                    parts.append(line)
                    is_open = not line.count('"') % 2
                yield "".join(parts).encode()

    @property
    def _quote(self) -> str | None:
        """The quote character, if there is one.

        OMOP's vocabulary is published with tabs, and with quotation marks as plain characters.
        """
        return None if (self._header.separator, self.headings[0].lower()) == ("\t", "concept_id") else '"'

    def _scan(self, content: Path | bytes, lines_above: int) -> pl.LazyFrame:
        return pl.scan_csv(
            content,
            glob=False,
            has_header=False,
            separator=self._header.separator,
            eol_char=self._header.line_end,
            quote_char=self._quote,
            skip_lines=lines_above,
            schema={str(number): pl.String for number in range(len(self.headings) + 1)},
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            null_values=[""],
        )

    def _refuse_stray_quote(self) -> None:
        with self._file.open_text() as text:
            lines = islice(enumerate(text, start=1), self._header.lines_above, None)
            refuse_stray_quote(lines, self._header.separator, len(self.headings), self.name)

    def _failure(self, cause: str) -> UserError:
        if "utf-8" in cause.lower():
            return self._file.undecodable()
        if self._quote:
            self._refuse_stray_quote()
        return super()._failure(cause)

    def _check_last_line(self, positions: Sequence[int]) -> None:
        """Refuses a file whose last row is cut short.

        A file that was cut off has no final line break. But nor have some whole ones.
        """
        line = self._file.unended_line(_LINE_BYTES)
        if line.count('"') % 2 or not line.strip(f" {self._header.separator}"):  # Polars finds an unclosed quote.
            return
        cells = re.sub(r'"[^"]*"', "", line).split(self._header.separator)
        if re.match(TOTAL, cells[0]) or re.fullmatch(r"\(\d+ rows?.*\)", line):
            return
        if any(self.headings[len(cells) :]):
            raise UserError(
                f"{self.name} seems cut short: its last line, {line!r:.60}, has fewer cells than the header. "
                "Copy it again, or end that line with a line break if it is whole."
            )
        if len(cells) - 1 in positions:
            self._remark("its last line has no line break. If the file was cut short, so is its last value.")


class _Workbook(_Report):
    @cached_property
    def _sheet(self) -> tuple[list[str], pl.DataFrame, pl.DataFrame]:
        """The headings, the cells below them as text, and the same cells with null for what is not a number."""
        if self._file.size > _MOST_WORKBOOK_BYTES:
            raise too_large(self.name, _MOST_WORKBOOK_BYTES)
        with self._reading():
            book = fastexcel.read_excel(self._file.content)
            sheets = {
                name: book.load_sheet(name, header_row=None, dtypes="string").to_polars() for name in book.sheet_names
            }
            cells = sheets[name := self._table_among(sheets)]
            numbers = book.load_sheet(name, header_row=None, dtypes="boolean").to_polars()
        if len(cells) == _SHEET_ROWS:
            raise UserError(f"{self.name} fills its sheet to the last row, so it was likely cut off. Export it as CSV.")
        at, row = (self._first_record(_top(cells)) - 1, self._columns) if self._columns else self._header_of(cells)
        return headings_of(row, self.name), cells[at + 1 :], numbers[at + 1 :]

    def _header_of(self, cells: pl.DataFrame) -> tuple[int, list[str]]:
        rows = _top(cells)
        return (at := header_row(rows, self._patient_column)), rows[at]

    def _table_among(self, sheets: dict[str, pl.DataFrame]) -> str:
        """A sheet of notes has no ids, or only one column."""
        filled = [name for name, cells in sheets.items() if len(cells)]
        tables = (
            [name for name in filled if names_an_id(self._header_of(sheets[name])[1], self._patient_column)]
            or [name for name in filled if min(sheets[name].shape) > 1]
            or filled
        )
        if not tables:
            raise UserError(f"{self.name} has only empty sheets.")
        if len(tables) > 1:
            raise UserError(f"{self.name} has several tables: {', '.join(tables):.200}. Keep one in each file.")
        if len(filled) > 1:
            self._remark(f"of its sheets, only {tables[0]!r} was read.")
        return tables[0]

    @property
    def headings(self) -> list[str]:
        return self._sheet[0]

    def _cells(self, positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        _, cells, numbers = self._sheet
        texts = pl.DataFrame({str(at): cells[:, at] for at in positions})
        yield from texts.select(
            _unmistakable(pl.col(str(at)), numbers[:, at].is_not_null()) for at in positions
        ).iter_slices(_CELLS_PER_BATCH // len(self.headings))


def _top(cells: pl.DataFrame) -> list[list[str]]:
    return [[cell or "" for cell in row] for row in cells.head(MOST_TITLE_LINES + 1).rows()]


def _unmistakable(text: pl.Expr, is_number: pl.Series) -> pl.Expr:
    """Spells a workbook's typed cells so that they are not taken for something else."""
    # With a fourth decimal, a point cannot mark thousands.
    number = text.str.replace(r"^(-?\d{1,3}\.\d{3})$", "${1}0")
    # A spreadsheet keeps 15 digits. With an exponent, a longer id is refused as rounded.
    rounded = pl.format("{}.{}e+{}", text.str.head(1), text.str.slice(1), text.str.len_bytes() - 1)
    # A time of day alone is stored on a day of its own, and a date alone as its midnight.
    clock = text.str.strip_prefix("1899-12-31 ").str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")
    return pl.when(~is_number).then(clock).when(text.str.contains(r"^\d{16,}$")).then(rounded).otherwise(number)
