"""Tables that an export has split into shards, or into folders of partitions."""

import re
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from urllib.parse import unquote

import polars as pl

from wardfed.data.files.tables import TABLE_SUFFIX, Table
from wardfed.naming import plain_name

# What exports add to a table's name: _0_0_0, 000000000000, -00001-of-00004, 0000_part_00 or .part1.
SHARD_NUMBER = r"(?:[-_.]?+(?:part|shard|chunk|of)?[-_]?\d++)+"
_SHARD = re.compile(rf"(?i)(.*?[a-z]){SHARD_NUMBER}")
_NAMELESS = re.compile(r"(?i)(part|data|shard|chunk)(?![a-z])|\d|[\da-f]{8}")
_PARTITION = re.compile(r"[^=]+=.*|[\d_-]+")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def owning_table(file: str, folders: Sequence[str], tables: Container[str]) -> str | None:
    """Returns the plain name, among `tables`, of the table that a file under these folders holds, wholly or in part."""
    stem = TABLE_SUFFIX.sub("", file)
    if stem == file or any(map(_is_bookkeeping, folders)):
        return None
    shard = _SHARD.fullmatch(stem)
    for name in map(plain_name, [stem, shard[1]] if shard else [stem]):
        if name in tables:
            return name
    for folder in reversed(folders):
        if (name := plain_name(TABLE_SUFFIX.sub("", folder))) in tables:  # Spark writes a folder NAME.parquet.
            return name
        # Further up, a folder may have a table's name by chance, as in lab/export/hospital.csv.
        if not (_PARTITION.fullmatch(folder) or _NAMELESS.match(stem)):
            break
    return None


def _is_bookkeeping(folder: str) -> bool:
    return folder in ("_temporary", "_delta_log", "_spark_metadata")


def with_partitions(table: Table, folders: Sequence[str]) -> Table:
    """Adds a constant column for each Hive folder above the table, such as `year=2024`."""
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
    cells = {column: None if cell in ("", _HIVE_NULL) else cell for column, cell in pairs if plain_name(column)}
    return WithConstants(table, cells) if cells else table


class Concatenated(Table):
    """Tables of the same columns, in any order, one after the other."""

    def __init__(self, parts: Sequence[Table]) -> None:
        self.name, self._parts = f"{parts[0].name} and {len(parts) - 1:,} more", parts

    @property
    def headings(self) -> list[str]:
        return self._parts[0].headings

    @property
    def nested(self) -> list[str]:
        return self._parts[0].nested

    def columns_at(self, positions: Sequence[int]) -> Iterator[list[pl.Series]]:
        for part in self._parts:
            yield from (batch.get_columns() for batch in part.batches([self.headings[at] for at in positions]))


class WithConstants(Table):
    """A table with further columns that have one cell throughout. Its own columns win."""

    def __init__(self, table: Table, cells: dict[str, str | None]) -> None:
        self.name, self._table, self._cells = table.name, table, cells

    @cached_property
    def headings(self) -> list[str]:
        return [*self._table.headings, *(column for column in self._cells if not self._table.has(column))]

    @property
    def nested(self) -> list[str]:
        return self._table.nested

    def columns_at(self, positions: Sequence[int]) -> Iterator[list[pl.Series]]:
        own = [at for at in positions if at < len(self._table.headings)] or [0]
        for columns in self._table.columns_at(own):
            rows = pl.DataFrame({str(at): column for at, column in zip(own, columns, strict=True)})
            rows = rows.filter(pl.any_horizontal(pl.all().is_not_null())).with_columns(
                pl.lit(self._cells[self.headings[at]], pl.String).alias(str(at)) for at in set(positions) - set(own)
            )
            yield [rows[str(at)] for at in positions]
