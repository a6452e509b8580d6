"""Cells of a table that stand for something else: a band for an age, or a word or number for "not known"."""

import re

import polars as pl

from wardfed.data import parsing
from wardfed.data.events import OLDEST_AGE
from wardfed.data.mapping import Mapping
from wardfed.dictionary.schema import Entry

_BAND = re.compile(r"[\[(]?(\d{1,3}) ?(?:[-\u2013\u2014]|to) ?(\d{1,3})[\])]?")
_OVER = re.compile(r"(?:>=?|≥|over) ?(\d{1,3})|(\d{1,3}) ?(?:\+|(?:or|and) (?:older|over|above|more))")
_UNDER = re.compile(r"(?:<=?|≤|under) ?(\d{1,3})")
_OPEN_BAND_YEARS = 5


def has_sentinels(code: str, mapping: Mapping) -> bool:
    """Says whether a code's cells may hold age bands, or the dictionary's values for "not known"."""
    name = mapping.dictionary.name_of(code)
    return name == "age" or bool(mapping.dictionary.variables.get(name, Entry()).missing)


def replace_sentinels(cells: pl.Series, code: str, mapping: Mapping) -> pl.Series:
    """Empties the cells that mean "not known", and turns age bands into ages, for a code that `has_sentinels`."""
    entry = mapping.dictionary.variables[name := mapping.dictionary.name_of(code)]
    if numbers := [float(one) for one in entry.missing if not isinstance(one, str)]:
        cells = cells.set(parsing.numbers(cells, mapping).is_in(numbers).fill_null(False), None)
    if cells.dtype.is_numeric() or cells.dtype.is_temporal():
        return cells
    cells = cells.cast(pl.String)
    missing, words = {_plain(one) for one in entry.missing if isinstance(one, str)}, set(map(_plain, entry.words))
    distinct, changed = cells.drop_nulls().unique(), {}
    for cell in distinct.filter(distinct.cast(pl.Float64, strict=False).is_null()):
        if (text := _plain(cell)) in missing:
            changed[cell] = ""
        elif name == "age" and text not in words and (age := _age_of(text)) is not None:
            changed[cell] = str(age)
    return cells.replace(changed) if changed else cells


def _plain(text: str) -> str:
    """Folds letter case and spacing."""
    return " ".join(text[:100].casefold().split())


def _age_of(band: str) -> int | None:
    """Returns an age within a band, in whole years, which read the same with either decimal mark."""
    band = re.sub(r"^aged? | ?(years?( old)?|yrs?)\b", "", band)
    if (found := _BAND.fullmatch(band)) and int(found[1]) < int(found[2]):
        return (int(found[1]) + int(found[2])) // 2
    if found := _OVER.fullmatch(band):
        lowest = int(found[1] or found[2])
        return max(lowest, min(lowest + _OPEN_BAND_YEARS, OLDEST_AGE))
    return int(found[1]) // 2 if (found := _UNDER.fullmatch(band)) else None
