"""The shape of the built-in dictionary, and of a site's additions to it."""

from typing import Annotated

from pydantic import Field

from wardfed.settings import Range, Settings

EventCode = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,63}$")]
Factors = dict[str, Annotated[float, Field(gt=0)]]


class Unit(Settings):
    """A value in this unit is `times` × value + `plus` in its dimension's base unit."""

    times: float = Field(default=1.0, gt=0)
    plus: float = 0.0
    also: list[str] = Field(default=[])  # Other spellings.
    omop: list[int] = Field(default=[])  # Concept ids, which a reader writes as omop/8840.


class SourceCode(Settings):
    """One source's code for a variable, with what is special about the values under it."""

    code: str | int
    omop: int | None = None  # The code's concept id, which means the same.
    unit: str | None = None  # For rows that state none.
    overrule: bool = False  # Also for rows that state another.
    value: float | None = None  # Stands for whatever the row holds, as a ventilator setting means "ventilated".
    converts: Factors = Field(default={})  # Before the variable's own, as for urea by mass among urea nitrogen.
    general: bool = False  # It names no method, so a code beside it that does name one wins.


Codes = list[str | int | SourceCode]


class Entry(Settings):
    """One variable of the dictionary: its unit, its ranges, and its names and codes in each source."""

    title: str = ""  # What a clinician calls it, where the name with spaces will not do.
    level_titles: dict[str, str] = Field(default={})
    unit: str = ""
    usual_units: list[str] = Field(default=[])  # Those that people know it in, for the questionnaire to offer.
    normal: Range | None = None
    plausible: Range | None = None
    log: bool = False
    # What one of a unit of another dimension is in `unit`, which depends on the substance.
    converts: Factors = Field(default={})
    # A unit that gets filed under this one's name and the reverse. Their plausible values must not overlap.
    mixed_with: str | None = None
    words: dict[str, float] = Field(default={})
    missing: list[str | float] = Field(default=[])  # What a table writes for "not known".
    sum_of: list[EventCode] = Field(default=[])
    # A cell such as 120/80 or 120/80 (93) under this variable holds a value of each of these, in order.
    pair: Annotated[list[EventCode], Field(min_length=2, max_length=3)] | None = None
    moment: bool = False  # It has a time and no number, so a column of this name holds times.
    text: bool = False  # Its values are never numbers.
    names: Codes = Field(default=[])
    loinc: Codes = Field(default=[])
    mimic: Codes = Field(default=[])
    eicu: Codes = Field(default=[])
    omop: Codes = Field(default=[])


class Entries(Settings):
    """One layer of the dictionary: the variables and units of a built-in file or of a site's mapping."""

    variables: dict[EventCode, Entry] = Field(default={})
    units: dict[str, dict[str, Unit]] = Field(default={})  # By dimension.
