"""What a reader is given, and what it gives back."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import NamedTuple

import polars as pl

from wardfed.data.files.discovery import SourceFile, source_files
from wardfed.data.files.table_parts import owning_table, with_partitions
from wardfed.data.files.tables import Table, open_table
from wardfed.data.ingestion.findings import Findings
from wardfed.data.mapping import Mapping
from wardfed.data.rules.clock import Clock
from wardfed.data.rules.discharge_status import Statuses
from wardfed.errors import UserError
from wardfed.naming import plain_name


@dataclass(frozen=True, repr=False)
class Source:
    """One reading of a set of records: where they are, the site's mapping, and the state that its tables share."""

    location: str  # A path, or for `omop` a database's URL.
    mapping: Mapping = field(default_factory=Mapping)
    labelled: bool = True  # Whether outcomes that stand in files of their own are required.
    findings: Findings = field(default_factory=Findings)

    @property
    def path(self) -> Path:
        """The location as a path, for the formats that are files."""
        return Path(self.location)

    @cached_property
    def clock(self) -> Clock:
        """The one clock that reads all of this source's times."""
        return Clock(self.mapping)

    @cached_property
    def statuses(self) -> Statuses:
        """The one reader of this source's discharge statuses."""
        return Statuses(self.mapping)

    def files(self, wanted: Callable[[PurePath], object]) -> Iterator[SourceFile]:
        """Yields the files whose paths are wanted, with the mapping's encoding."""
        return source_files(self.path, wanted, self.mapping.encoding)

    def table(self, file: SourceFile, patient_column: str | None = None, columns: Sequence[str] = ()) -> Table:
        """Opens the table in one file, with the columns that its partition folders hold."""
        table = open_table(file, self.findings.remarks, patient_column, columns)
        return with_partitions(table, self._folders_of(file.path))

    def _folders_of(self, path: PurePath) -> Sequence[str]:
        """Returns the folders between the source's own and a file."""
        return path.parent.parts[len(self.path.parts) :]

    def tables(self, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, list[Table]]:
        """Finds each named table's files: `NAME.csv`, its numbered shards, and the parts under a folder `NAME`.

        Raises UserError if a required table is absent, and remarks on an optional one.
        """
        names = {plain_name(name): name for name in (*required, *optional)}
        found: dict[str, list[Table]] = defaultdict(list)

        def name_of(path: PurePath) -> str:
            return names.get(owning_table(path.name, self._folders_of(path), names) or "", "")

        for file in self.files(name_of):
            name = name_of(file.path)
            found[name].append(self.table(file).counted_in(self.findings.rows_read, name))
        if missing := [name for name in required if name not in found]:
            raise UserError(f"{self.path} lacks these tables: {', '.join(missing)}. Check the path and the format.")
        if absent := [name for name in optional if name not in found]:
            self.findings.remarks.append(f"These tables are not there: {', '.join(absent)}.")
        return found


class Feed(NamedTuple):
    """One table's rows. `batches` should be lazy, so that a fault in it does not hide those of other tables.

    A batch has `subject_id` and `code`, and may have `time`, `value`, `unit` and `dropped`. Cells may be
    as the source spells them. A `time` that is a Datetime without a zone counts as read by `Source.clock` already, or
    as nominal. `code` is SYSTEM/CODE or a name, and `dropped` is null or why not to use the row.
    To spare work on rows that map to nothing, a batch may give its one `system` apart, and an `otherwise` that stands
    in for a null `value`. So does a `typed_number`, to which no rule of spelling applies.
    A `verbatim` is a text that is kept as it is, in place of any `value`.
    `is_id` says whether a value is an id, for where the code does not show it. Null leaves it to the value. Without
    the column, the value of `icu_admission` or `hospital_admission`, spelt just so, is an id.
    """

    table: str
    batches: Iterable[pl.DataFrame]


Reader = Callable[[Source], Iterable[Feed]]


def coded(system: str, code: pl.Expr) -> pl.Expr:
    """Writes a code as SYSTEM/CODE, the form in which the dictionary looks it up."""
    return f"{system}/" + code.cast(pl.String)
