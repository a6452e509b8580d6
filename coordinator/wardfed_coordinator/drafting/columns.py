"""A table's columns under the names that a study can give them, and their values as a site would read them."""

import difflib
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl
from pydantic import TypeAdapter, ValidationError

from wardfed.data.cohort.study_events import level_word
from wardfed.data.events import NO_WORDS, YES_WORDS
from wardfed.data.ingestion.findings import some_of
from wardfed.data.mapping import Mapping
from wardfed.data.parsing import is_censored
from wardfed.dictionary.lookup import built_in
from wardfed.dictionary.schema import EventCode
from wardfed.errors import UserError
from wardfed.naming import plain_name
from wardfed.tasks.task import Level

LEAST_PATIENTS = 10  # A word that fewer patients have is never written into a study.
_LONGEST_LEVEL = 100
_NUMBER, _TEXT = pl.col("numeric_value"), pl.col("text_value")
_CODE = TypeAdapter(EventCode)


@dataclass(frozen=True)
class Column:
    """One variable of a table. The reader takes several headings for one variable if they are its synonyms."""

    headings: tuple[str, ...]
    code: str | None  # That of its events. None if the reader takes it for the rows' id or time.

    @property
    def title(self) -> str:
        """What the table calls it."""
        return ", ".join(self.headings)

    @property
    def words(self) -> list[str]:
        """The words of its first heading, in lower case."""
        return words_of(self.headings[0])

    @cached_property
    def name(self) -> str | None:
        """Its name in a study, as near to its heading as may be. None if no allowed name means this column."""
        for name in ("_".join(self.words), "_".join(words_of(self.code or "")), plain_name(self.code or "")):
            if self.code and _is_allowed(name) and built_in().key(name) == built_in().key(self.code):
                return name
        return None

    @property
    def how_to_name(self) -> str:
        """Advice for a column that has no `name`."""
        return (
            "its heading must begin with a letter, in plain ASCII of up to 64 characters. Rename it, or list it in a "
            "mapping under the names of a variable"
        )


def words_of(heading: str) -> list[str]:
    """Splits a heading at punctuation, and where a capital begins a word, as in `HeartDisease`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading).lower())


def _is_allowed(name: str) -> bool:
    try:
        _CODE.validate_python(name)
    except ValidationError:
        return False
    return True


def columns_of(codes: dict[str, str | None], mapping: Mapping) -> list[Column]:
    """Returns the columns in the table's order, from the code that the reader gave each heading."""
    variables = {heading: code and mapping.dictionary.name_of(code) for heading, code in codes.items()}
    headings = defaultdict(list)
    for heading, variable in variables.items():
        if plain_name(heading) and not mapping.ignores(heading, codes[heading]):
            headings[plain_name(variable) if variable else (heading,)].append(heading)
    return [Column(tuple(same), variables[same[0]]) for same in headings.values()]


def column_named(given: str, columns: list[Column], option: str) -> Column:
    """Finds a column by its heading or its variable's name, in any letter case. `option` is for the message."""
    for column in columns:
        if plain_name(given) in map(plain_name, column.headings):
            return column
    for column in columns:
        if column.code and built_in().key(given) == built_in().key(column.code):
            return column
    headings = {heading.lower(): heading for column in columns for heading in column.headings}
    close = [headings[one] for one in difflib.get_close_matches(given.lower(), headings, n=1)]
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {some_of(list(map(repr, headings.values())), 40)}."
    raise UserError(f"The table has no column {given!r}, which is named as {option}. {hint}")


def such_as(cells: pl.Series) -> str:
    """Returns the commonest cell as the end of a clause for the table's owner, or nothing if there is no cell."""
    return f", as with {cells.mode().min()!r:.40}" if len(cells) else ""


class Answer(NamedTuple):
    """One distinct value of a column, in all of its spellings."""

    key: str  # As in `Values.rows`.
    level: Level | None  # How a study writes it. None for a fraction or a long text, which cannot be a level.
    spelling: str  # The table's most usual one.
    rows: int
    patients: int

    @property
    def is_common(self) -> bool:
        """Whether enough patients have it for a study to name it."""
        return self.level is not None and self.patients >= LEAST_PATIENTS

    @property
    def shown(self) -> str:
        """The value for a message to the table's owner."""
        return f"{self.spelling!r:.40} ({self.rows:,})"


class Values:
    """The filled cells of one column.

    Attributes:
        rows: The `subject_id`, `window`, `number`, `text` and `key` of each. Spellings of one value have one key.
    """

    def __init__(self, events: pl.DataFrame) -> None:
        """Takes events that have `window`, which numbers the table's rows."""
        events = events.filter(_NUMBER.is_not_null() | _TEXT.is_not_null())
        distinct = events.select(_NUMBER, _TEXT).unique()
        is_word = _NUMBER.is_null() | is_censored(_TEXT).fill_null(False)
        digits = _NUMBER.cast(pl.String).str.strip_suffix(".0")
        distinct = distinct.with_columns(
            key=pl.when(is_word).then(level_word(_TEXT)).otherwise(digits), text=pl.coalesce(_TEXT, digits)
        )
        self.rows = (
            events.join(_with_yes_and_no_merged(distinct), on=["numeric_value", "text_value"], nulls_equal=True)
            .select("subject_id", "window", "key", "text", number=_NUMBER.cast(pl.Float64))
            .unique(["window", "key"])
        )

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def distinct(self) -> int:
        """The number of different values."""
        return self.rows["key"].n_unique()

    @cached_property
    def patients(self) -> int:
        """The number of patients who have any value."""
        return self.rows["subject_id"].n_unique()

    @cached_property
    def numbers(self) -> pl.Series:
        """The values that are numbers."""
        return self.rows["number"].drop_nulls()

    @cached_property
    def words(self) -> pl.Series:
        """The values that are not numbers, as the table spells them."""
        return self.rows.filter(pl.col("number").is_null())["text"]

    @cached_property
    def are_whole(self) -> bool:
        """Whether every number is a whole one."""
        return bool((self.numbers == self.numbers.round()).all())

    def commonest(self, most: int) -> list[Answer]:
        """Returns the values that the most patients have, the commonest first."""
        counts = self.rows.group_by("key").agg(
            spelling=pl.col("text").mode().min(), rows=pl.len(), patients=pl.col("subject_id").n_unique()
        )
        counts = counts.sort("patients", "key", descending=[True, False]).head(most)
        return [Answer(key, _level(key, spelling), spelling, *rest) for key, spelling, *rest in counts.iter_rows()]


def _with_yes_and_no_merged(distinct: pl.DataFrame) -> pl.DataFrame:
    """Gives all spellings of yes one key, and likewise of no. A lone `N` may be a code, so both must occur."""
    keys = set(distinct["key"])
    noes, yeses = [*NO_WORDS, "0"], [*YES_WORDS, "1"]
    if keys.isdisjoint(noes) or keys.isdisjoint(yeses) or keys.isdisjoint([*NO_WORDS, *YES_WORDS]):
        return distinct
    return distinct.with_columns(pl.col("key").replace(dict.fromkeys(noes, "no") | dict.fromkeys(yeses, "yes")))


def _level(key: str, spelling: str) -> Level | None:
    if re.fullmatch(r"0|-?[1-9]\d{0,6}", key):
        return int(key)
    if key in ("no", "yes"):
        return key
    return spelling if key and len(spelling) <= _LONGEST_LEVEL else None
