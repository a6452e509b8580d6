"""Which variable a source's code means, and how its unit converts."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from wardfed.dictionary.schema import Entries, Entry, Factors, SourceCode, Unit
from wardfed.dictionary.unit_spelling import plain_unit
from wardfed.naming import plain_name
from wardfed.settings import read_toml

# A reader writes a code as SYSTEM/CODE. Anything else is a name, such as a column's.
SYSTEMS = ("loinc", "mimic", "eicu", "omop")
KNOWN = "known"  # As in known/heart_rate: a variable of the dictionary, in the dictionary's unit.
_CACHE_SIZE, _LONGEST_CACHED = 2**15, 200

Answer = TypeVar("Answer")


class Meaning(NamedTuple):
    """The variable that a code stands for, and how to read its values.

    `unit`, `overrule` and `value` are as in `SourceCode`. `is_name` is false for a code of a system such as LOINC.
    """

    variable: str
    unit: str | None = None
    overrule: bool = False
    value: float | None = None
    is_name: bool = True


class Conversion(NamedTuple):
    """A change of unit, which takes a value to `times` × value + `plus`."""

    times: float = 1.0
    plus: float = 0.0

    def then(self, other: "Conversion") -> "Conversion":
        """Returns the conversion that applies this one and then `other`."""
        return Conversion(self.times * other.times, self.plus * other.times + other.plus)

    def inverse(self) -> "Conversion":
        """Returns the conversion that undoes this one."""
        return Conversion(1 / self.times, -self.plus / self.times)


def _memoized(look_up: Callable[..., Answer]) -> Callable[..., Answer]:
    """Caches a look-up, only for short texts, so that a service's memory stays bounded whatever it is sent."""
    remembered = functools.lru_cache(_CACHE_SIZE)(look_up)
    return lambda *texts: (remembered if max(map(len, texts)) <= _LONGEST_CACHED else look_up)(*texts)


_plain_unit = _memoized(plain_unit)


class Dictionary:
    """Looks up variables by code or name, and converts their units."""

    def __init__(self, layers: Sequence[Entries]) -> None:
        """Merges the layers. A later one adds to the earlier ones, and wins where they differ."""
        self.layers = list(layers)
        self.meaning: Callable[[str], Meaning | None] = _memoized(self._meaning)
        self.key: Callable[[str], str] = _memoized(self._key)
        self.conversion: Callable[[str, str, str], Conversion | None] = _memoized(self._conversion)
        self.variables: dict[str, Entry] = {}
        self._units: dict[str, dict[str, Unit]] = {}  # By spelling, then by dimension.
        self._codes: dict[tuple[str, str], tuple[str, SourceCode]] = {}
        for layer in layers:
            for dimension, units in layer.units.items():
                for name, unit in units.items():
                    for spelling in *map(_plain_unit, (name, *unit.also)), *(f"omop/{id_}" for id_ in unit.omop):
                        self._units.setdefault(spelling, {})[dimension] = unit
            for name, entry in layer.variables.items():
                self._add(name, entry)

    def _add(self, name: str, entry: Entry) -> None:
        earlier = self.variables.get(name, Entry())
        given = {key: getattr(entry, key) for key in entry.model_fields_set}
        merged = {"words": earlier.words | entry.words, "converts": earlier.converts | entry.converts}
        self.variables[name] = earlier.model_copy(update=given | merged)
        for system in (*SYSTEMS, "names"):
            for code in [name] * (system == "names") + getattr(entry, system):
                source = code if isinstance(code, SourceCode) else SourceCode(code=code)
                self._codes[system, _plain_code(system, str(source.code))] = name, source
                if source.omop:
                    self._codes["omop", str(source.omop)] = name, source

    def _meaning(self, code: str) -> Meaning | None:
        """Looks a code up. A name that the dictionary lacks is its own variable, for a study to declare."""
        system, _, rest = code.partition("/")
        if system == KNOWN and rest in self.variables:
            return Meaning(rest, self.variables[rest].unit or None, is_name=False)
        system, plain = _system_and_code(code)
        is_name = system == "names"
        if found := self._codes.get((system, plain)):
            name, source = found
            unit = source.unit or (None if is_name else self.variables[name].unit or None)
            return Meaning(name, unit, source.overrule, source.value, is_name)
        return Meaning(code.strip().lower()) if is_name and plain_name(code)[:1].isalpha() else None

    def is_general(self, code: str) -> bool:
        """Says whether a more specific code for the same result, such as one that names the method, should win."""
        found = self._codes.get(_system_and_code(code))
        return found is not None and found[1].general

    def name_of(self, code: str) -> str:
        """Returns the name of the variable that a code means, or the code itself if it means none."""
        meaning = self.meaning(code)
        return meaning.variable if meaning else code

    def _key(self, name: str) -> str:
        """Returns a key that is equal for any two names of one variable."""
        return plain_name(self.name_of(name))

    def knows_unit(self, unit: str) -> bool:
        """Says whether the dictionary has this unit, in any spelling."""
        return _plain_unit(unit) in self._units

    def code_conversion(self, code: str, variable: str, unit: str) -> Conversion | None:
        """Returns the conversion to the variable's own unit for a value under this code, or None if there is none."""
        found = self._codes.get(_system_and_code(code))
        own = found and self._by_factors(found[1].converts, unit)
        return own or self.conversion(variable, unit, self.variables[variable].unit)

    def _conversion(self, variable: str, source: str, target: str) -> Conversion | None:
        """Returns the conversion between two units, or None if they are unrelated. An empty target takes any unit."""
        if not target:
            return Conversion()
        if direct := self._within_dimension(source, target):
            return direct
        entry = self.variables.get(variable, Entry())
        there, back = (self._by_factors({entry.unit: 1.0, **entry.converts}, unit) for unit in (source, target))
        return there.then(back.inverse()) if there and back else None

    def _by_factors(self, factors: Factors, unit: str) -> Conversion | None:
        for bridge, times in factors.items():
            if conversion := self._within_dimension(unit, bridge):
                return conversion.then(Conversion(times))
        return None

    def _within_dimension(self, source: str, target: str) -> Conversion | None:
        source, target = _plain_unit(source), _plain_unit(target)
        if source == target:
            return Conversion()
        targets = self._units.get(target, {})
        for dimension, first in reversed(self._units.get(source, {}).items()):
            if (second := targets.get(dimension)) is first:  # Exactly 1, which 2.54 / 2.54 by the inverse is not.
                return Conversion()
            if second:
                return Conversion(first.times, first.plus).then(Conversion(second.times, second.plus).inverse())
        return None


def _system_and_code(code: str) -> tuple[str, str]:
    system, _, rest = code.partition("/")
    if system not in SYSTEMS:
        system, rest = "loinc" if re.fullmatch(r"\s*\d+-\d\s*", code) else "names", code
    return system, _plain_code(system, rest)


def _plain_code(system: str, code: str) -> str:
    """Normalises a code. Punctuation tells eICU's names apart. A spreadsheet may have added `.0` to a number."""
    return plain_name(code) if system == "names" else " ".join(code.casefold().split()).removesuffix(".0")


@functools.cache
def built_in() -> Dictionary:
    """Returns the dictionary that comes with wardfed, which is loaded once."""
    return Dictionary(
        [Entries.checked(read_toml(path), str(path)) for path in sorted(Path(__file__).parent.glob("*.toml"))]
    )
