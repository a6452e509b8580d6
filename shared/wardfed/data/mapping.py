"""A site's mapping file: its own codes and units, and how its files spell things."""

import zoneinfo
from collections.abc import Iterable
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from wardfed.dictionary.lookup import Dictionary, built_in
from wardfed.dictionary.schema import Entries, EventCode
from wardfed.naming import plain_name
from wardfed.settings import AnyCase, Settings


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError('this is no text encoding. Give one such as "utf-8", "windows-1252" or "latin-1"') from None
    return name


def _known_time_zone(name: str) -> str:
    """Returns the name in the letter case that the time zone database has."""
    known = {one.casefold(): one for one in zoneinfo.available_timezones() - {"localtime", "Factory"}}
    if name.casefold() not in known:
        raise ValueError('this is no time zone. Give a name from the IANA database, such as "Europe/Berlin" or "UTC"')
    return known[name.casefold()]


def _as_date(written: object) -> object:
    try:
        return date.fromisoformat(written) if isinstance(written, str) else written
    except ValueError:
        raise ValueError("write a day as 2024-12-31") from None


class TableLayout(Settings):
    """The mapping's `[table]`, which gives columns their roles. Any other is looked for by its usual names."""

    columns: list[str] = Field(default=[])  # The headings, for files that have none.
    file_column: EventCode | None = None  # The files are parts of one table, and this column holds each one's name.
    patient: str | None = None
    one_row_per_patient: bool = False
    example: str | None = None
    time: str | None = None
    date: str | None = None  # Where `time` holds only the time of day.
    code: str | None = None
    value: str | None = None
    unit: str | None = None
    row_event: EventCode = "row"
    outcomes: list[str] = Field(default=[])

    @model_validator(mode="after")
    def _columns_differ(self) -> Self:
        names = [name for name in map(plain_name, [*self.columns, self.file_column or ""]) if name]
        if len(set(names)) < len(names) or (self.columns and not any(map(plain_name, self.columns))):
            raise ValueError("give each of columns, and file_column, a name of its own")
        return self


class Mapping(Entries):
    """A site's mapping file: its additions to the dictionary, and how its records write dates, numbers and text."""

    format_version: Literal[1] = 1
    date_order: Annotated[Literal["dmy", "mdy"], AnyCase] | None = None
    decimal_mark: Literal[".", ","] | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"  # Of text files without a byte-order mark.
    time_zone: Annotated[str, AfterValidator(_known_time_zone)] | None = None  # Of times without an offset.
    vocabularies: dict[Literal["diagnosis", "medication"], list[str]] = Field(default={})  # Best first.
    # Every patient's outcomes are recorded up to this day.
    followed_until: Annotated[date, BeforeValidator(_as_date)] | None = None
    ignore: list[str] = Field(default=[])
    table: TableLayout = TableLayout()

    @classmethod
    def at(cls, path: Path | None) -> "Mapping":
        """Loads the mapping in a file, or returns the default one if there is no path."""
        return cls.from_file(path) if path else cls()

    @cached_property
    def dictionary(self) -> Dictionary:
        """The built-in dictionary with this site's entries laid over it."""
        return Dictionary([*built_in().layers, self]) if self.variables or self.units else built_in()

    @cached_property
    def _ignored(self) -> set[str]:
        return {code.casefold() for code in self.ignore}

    def ignores(self, *codes: str | None) -> bool:
        """Says whether `ignore` lists any of these codes, in any letter case."""
        return any(code.casefold() in self._ignored for code in codes if code is not None)

    def variables_in(self, headings: Iterable[str]) -> set[str]:
        """Returns the variables that columns with these headings hold, without those that are ignored."""
        return {self.dictionary.name_of(heading) for heading in headings if not self.ignores(heading)}

    @model_validator(mode="after")
    def _keeps_built_in_units(self) -> Self:
        for name, entry in self.variables.items():
            if (usual := built_in().name_of(name)) != name:
                raise ValueError(f"variables.{name}: the dictionary calls this {usual}. Write variables.{usual}")
            known = built_in().variables.get(name)
            if known and "unit" in entry.model_fields_set and entry.unit != known.unit:
                raise ValueError(
                    f"variables.{name}: its unit is {known.unit!r} at every site. Give your own unit with the code, "
                    f'as in names = [{{ code = "YOURS", unit = "{entry.unit}" }}]'
                )
        return self
