"""What a column becomes in a study: a number, a category, a set of codes, or nothing."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl

from wardfed.data.rules.ids import holds_id
from wardfed.dictionary.lookup import built_in
from wardfed.dictionary.schema import Entry
from wardfed.dictionary.titles import title_of
from wardfed.naming import plain_name
from wardfed_coordinator.drafting import ranges
from wardfed_coordinator.drafting.columns import LEAST_PATIENTS, Answer, Column, Values, such_as

ID, DATES = "it looks like an id", "it holds dates or times"

_MOST_LEVELS = 40
_MOST_NUMBERED_LEVELS = 5  # A column with more different numbers is a scale, unless its name says that they are codes.
_MOST_WORDS_AMONG_NUMBERS = 5
_CODE_CHARACTERS = 3
_MOST_LEVEL_WORDS = 8
_LARGEST_NUMBER = 1e11
_OF_CODES = {"id", "code", "cd", "type", "race", "ethnicity", "site", "centre", "center", "region", "country"}
_OF_PEOPLE = re.compile(
    r"(first|last|full|given|family|sur|fore|patient|pt)?name|initials|.*(address|postcode|postalcode|zipcode|email)"
    r"|zip|(tele)?phone(number|no)?"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"(?i)\d{{1,4}}[./-]\d\d?[./-]\d{{1,4}}|^\d\d?:\d\d|^(19|20)\d\d[./-]?[01]\d([0-3]\d)?$|^\d\d?[./](19|20)\d\d$"
    rf"|^(\d\d?[ ./-]*)?{_MONTH}[ ,./-]*\d|^\p{{L}}{{3}}-\d\d$"
)
_SERIAL_DATES = 25_569, 54_789  # How a spreadsheet numbers the days from 1970 to 2050.
# A number with a unit or a currency, or a negative one as accountants write it. Not a code such as 11A.
_MARKED_NUMBER = r"^(\p{Sc} ?#|\(#\)|#(-| ?[%°\p{Sc}].?| \p{L}.{0,11}|\p{L}[\p{L}/].{0,10}))$"
_MOST_MARKED_LEVELS = 10  # A few, such as the doses 5 mg and 10 mg, serve well as a category.
_NUMBER = pl.col("number")


class Unusable(Exception):
    """Says why a column is no input, in words that follow its name."""


@dataclass(frozen=True)
class Input:
    """One line of a study's `[variables]`."""

    column: Column
    group: Literal["static", "categories", "codes"]
    settings: dict[str, Any] | list[Any]
    disclosed: str  # What the line tells of the table.
    rows: pl.DataFrame = field(repr=False)  # Each row's `window`, and its `value` as the model would see it.
    comment: str = ""
    notes: tuple[str, ...] = ()  # For the table's owner.


def input_of(column: Column, values: Values, unit: str | None) -> Input:
    """Returns the input that suits a column's values, or raises `Unusable`. `unit` is the one that the table states."""
    assert column.code
    entry = built_in().variables.get(column.code, Entry())
    if holds_id(column.code) and not len(values):
        raise Unusable(ID)
    if column.code == "note" or _OF_PEOPLE.fullmatch(plain_name(column.code)):
        raise Unusable("its name says that it is free text, or could identify someone")
    if values.patients < LEAST_PATIENTS:
        raise Unusable(f"fewer than {LEAST_PATIENTS} patients have a value that can be read")
    if _holds_dates(column, values):
        raise Unusable(DATES)
    rows = values.rows["window"].n_unique()
    if len(values) > 1.01 * rows:
        if entry.text:
            return _code_set(column, values)
        raise Unusable("its rows have several values, which a site cannot tell apart. Give each column its own name")
    if _holds_numbers(column, values):
        return _number(column, values, entry, unit)
    if len(marked := _marked_numbers(values)):
        raise Unusable(
            f"its numbers cannot be read{such_as(marked)}. Write plain ones, such as -1.5, with any unit in the heading"
        )
    return _category(column, values, entry)


def _holds_dates(column: Column, values: Values) -> bool:
    if {"date", "dob"} & set(column.words) and values.distinct > _MOST_NUMBERED_LEVELS:
        return True
    if _may_be_serial_dates(values) and (column.words[-1] in ("on", "at", "dt") or column.words[-1].endswith("date")):
        return True
    return 2 * values.rows["text"].str.contains(_DATE).sum() > len(values)


def _may_be_serial_dates(values: Values) -> bool:
    return values.numbers.is_between(*_SERIAL_DATES).sum() > 0.95 * len(values)


def _marked_numbers(values: Values) -> pl.Series:
    """Returns the cells such as `72 kg`, if most words are of one such form and too varied to be levels."""
    if values.words.n_unique() <= _MOST_MARKED_LEVELS:
        return values.words.clear()
    forms = values.words.str.replace(r"-?\d[\d.,]*", "#")
    marked = values.words.filter((forms == forms.mode().min()) & forms.str.contains(_MARKED_NUMBER))
    is_most = 2 * len(marked) > len(forms) and marked.n_unique() > _MOST_MARKED_LEVELS
    return marked if is_most else marked.clear()


def _holds_numbers(column: Column, values: Values) -> bool:
    """Says whether the column is a scale. A few words among its numbers, such as "not done", mean "not measured"."""
    words = values.rows.filter(_NUMBER.is_null())["key"]
    if words.n_unique() > _MOST_WORDS_AMONG_NUMBERS and len(words) > 0.05 * len(values):
        return False
    distinct = values.numbers.n_unique()
    if distinct <= _MOST_NUMBERED_LEVELS and len(words):
        return not values.are_whole and 2 * len(words) < len(values)
    if not values.are_whole:
        return True
    if column.words[-1] in _OF_CODES:
        return False
    # As a number, a short scale keeps its rare steps.
    has_rare_step = distinct > 2 and not all(one.is_common for one in values.commonest(_MOST_NUMBERED_LEVELS))
    return distinct > _MOST_NUMBERED_LEVELS or has_rare_step


def _number(column: Column, values: Values, entry: Entry, unit: str | None) -> Input:
    if _are_ids(values):
        raise Unusable(ID)
    missing = ranges.codes_for_missing(rows := values.rows.drop_nulls("number"))
    rows = rows.filter(~_NUMBER.is_in([float(code) for code in missing]))
    if rows["subject_id"].n_unique() < LEAST_PATIENTS or not (bounds := ranges.generous_range(rows)):
        raise Unusable("too few patients have a number that differs from the rest")
    if max(map(abs, bounds)) > _LARGEST_NUMBER:
        raise Unusable("its numbers are too large for a measurement")
    notes = [f"{code} is taken to mean that the value is not known." for code in missing]
    settings: dict[str, Any] = {"unit": unit} if unit else {}
    if entry.plausible and (known := _within(bounds, entry.plausible, rows)):
        bounds = known
    elif entry.unit and not unit and not _fits(rows, entry.plausible):
        settings["unit"] = ""
        notes.append(
            f"wardfed expects {title_of(column.code or '')} in {entry.unit}, which its values do not fit. They are "
            "taken as plain numbers, so every site must write them in the same way."
        )
    elif entry.unit and not _fits(rows, entry.plausible):
        notes.append(f"its values are not plausible for {title_of(column.code or '')}. Check its heading's unit.")
    if _may_be_serial_dates(values):
        notes.append("its numbers may be a spreadsheet's dates. If so, leave it out with --ignore.")
    low, high = settings["plausible"] = list(map(ranges.written, bounds))
    if outside := len(rows) - len(rows := rows.filter(_NUMBER.is_between(low, high))):
        notes.append(f"values outside the range ({outside:,}) will count as not measured.")
    if len(words := values.words):
        notes.append(f"values that are not numbers ({len(words):,}) will count as not measured{such_as(words)}.")
    disclosed = f"from {low} to {high} {unit or ''}".strip()
    return Input(column, "static", settings, disclosed, rows.select("window", value=_NUMBER), notes=tuple(notes))


def _within(bounds: ranges.Bounds, known: ranges.Bounds, rows: pl.DataFrame) -> ranges.Bounds | None:
    """Cuts a range to what the dictionary holds possible, unless that would cut into the table's usual values."""
    low, high = ranges.inner_range(rows)
    return (max(bounds[0], known[0]), min(bounds[1], known[1])) if known[0] <= low and high <= known[1] else None


def _fits(rows: pl.DataFrame, known: ranges.Bounds | None) -> bool:
    return not known or rows["number"].is_between(*known).sum() >= 0.8 * len(rows)


def _are_ids(values: Values) -> bool:
    """Says whether whole numbers differ between all patients, or all rows, where measurements would have repeated."""
    if not values.are_whole or values.distinct < 0.98 * values.patients:
        return False
    numbers = values.rows.drop_nulls("number").sort("window")["number"].to_numpy()
    is_of_patient = values.rows.n_unique(["subject_id", "key"]) == values.patients
    if not is_of_patient and values.distinct < 0.98 * len(values):
        return False
    # Numbers drawn evenly from a range repeat about n² / 2 / range times, as birthdays do.
    repeats = (values.patients if is_of_patient else len(values)) - values.distinct
    are_dense = values.distinct**2 / 2 > (5 + 3 * repeats) * np.ptp(numbers)
    have_one_length = numbers.min() >= 1e5 and len(str(int(numbers.min()))) == len(str(int(numbers.max())))
    return bool(are_dense or have_one_length or (np.diff(numbers) >= 0).all())


def _category(column: Column, values: Values, entry: Entry) -> Input:
    answers = values.commonest(_MOST_LEVELS)
    is_flag = {one.level for one in answers} in ({0, 1}, {"no", "yes"})  # Its levels tell of nobody.
    kept = [one for one in answers if one.is_common or is_flag]
    rows = values.rows.filter(pl.col("key").is_in([one.key for one in kept]))
    if 2 * len(rows) < len(values) or sum(_is_sentence(one) * one.rows for one in kept) > len(rows) / 2:
        raise Unusable("it looks like free text or an id")
    levels = sorted((one.level for one in kept if one.level is not None), key=lambda one: (isinstance(one, str), one))
    notes = []
    if rare := values.distinct - len(kept):
        notes.append(
            f"rare levels ({rare:,}) are not named. Their rows ({len(values) - len(rows):,}) count as not known."
        )
    numbered = {str(level) for level in levels if isinstance(level, int)}
    if is_known := bool(numbered) and numbered <= entry.level_titles.keys() and any(map(_is_translated, kept)):
        levels = [*map(int, entry.level_titles), *(level for level in levels if isinstance(level, str))]
    elif entry.level_titles and numbered - entry.level_titles.keys():
        notes.append(f"wardfed's own codes for it are {_titles(entry)}. Yours differ, so every site must use yours.")
    elif entry.level_titles and numbered:
        notes.append(f"wardfed takes {_titles(entry)}. If yours mean otherwise, write them as words.")
    comment = _titles(entry) if is_known else ""
    disclosed = ", ".join(repr(one) if "," in str(one) else str(one) for one in levels) + f" ({comment})" * is_known
    rows = rows.select("window", value=pl.col("key").replace({one.key: str(one.level) for one in kept}))
    return Input(column, "categories", levels, disclosed, rows, comment, tuple(notes))


def _is_sentence(answer: Answer) -> bool:
    return len(answer.spelling.split()) > _MOST_LEVEL_WORDS


def _is_translated(answer: Answer) -> bool:
    """Says whether the dictionary made a number of a word, as it does for `female`."""
    return isinstance(answer.level, int) and answer.spelling != answer.key


def _titles(entry: Entry) -> str:
    return ", ".join(f"{level} for {title}" for level, title in entry.level_titles.items())


def _code_set(column: Column, values: Values) -> Input:
    """Reads several columns of diagnoses or drugs as one set. Only diagnoses' codes are shortened."""
    shortened = {"characters": _CODE_CHARACTERS} if column.code == "diagnosis" else {}
    texts = values.rows["text"].unique().to_list()
    codes = {text: plain_name(text)[: shortened.get("characters", 100)].upper() for text in texts}
    events = values.rows.select("subject_id", "window", text_value=pl.col("text").replace_strict(codes))
    coded = Values(events.with_columns(numeric_value=pl.lit(None, pl.Float32)))
    if not (vocabulary := sorted(one.spelling for one in coded.commonest(_MOST_LEVELS) if one.is_common)):
        raise Unusable("too few patients share any of its codes")
    rows = coded.rows.filter(pl.col("text").is_in(vocabulary)).sort("window", "key").select("window", value="key")
    return Input(column, "codes", {"vocabulary": vocabulary, **shortened}, ", ".join(vocabulary), rows)
