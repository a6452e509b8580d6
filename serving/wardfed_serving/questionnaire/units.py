"""The units in which a number may be typed, and how a value is written in each."""

import math
from typing import NamedTuple

from wardfed.dictionary.lookup import Conversion, built_in
from wardfed.dictionary.schema import Entry

# People give these as a whole number and a remainder in a smaller unit.
_PARTS = {"ft": ("in", "feet and inches"), "st": ("lb", "stone and pounds")}
# No laboratory reports less, though the conversion would allow it. So an HbA1c of 7 can only be in percent.
_LEAST = {"mmol/mol": 10.0}


class Unit(NamedTuple):
    """A unit in which the answer to a question may be typed."""

    name: str
    conversion: Conversion = Conversion()  # To the question's own unit.
    part: str = ""  # The smaller unit of the remainder, if there is one.
    parts: int = 1

    @property
    def label(self) -> str:
        """The name that the form shows."""
        return _PARTS[self.name][1] if self.part else self.name

    def to_own(self, number: float) -> float:
        """Converts a number in this unit to the question's own."""
        return converted(number, self.conversion)

    def from_own(self, value: float) -> float:
        """Converts a value in the question's own unit to this one, rounded as people write it."""
        if self.conversion == Conversion():
            return float(in_figures(value))
        number = converted(value, self.conversion.inverse())
        return round(number * self.parts) / self.parts if self.part else as_reported(number, self.name)

    def ends(self, low: float, high: float) -> tuple[float, float]:
        """Converts a range in the question's own unit to the ends that are shown in this one."""
        return max(self.from_own(low), _LEAST.get(self.name, -math.inf)), self.from_own(high)

    def written(self, number: float) -> str:
        """Returns a number with this unit, such as "6.5%" or "5 ft 10 in"."""
        if self.part:
            whole, rest = divmod(round(number * self.parts, 1), self.parts)
            return f"{whole:g} {self.name} {rest:g} {self.part}"
        return in_figures(number) + " " * (self.name not in ("", "%")) + self.name

    def between(self, low: float, high: float) -> str:
        """Returns a range in the question's own unit as text in this one."""
        first, last = self.ends(low, high)
        return f"{self.written(first) if self.part else in_figures(first)} to {self.written(last)}"


def units_for(name: str, own: str) -> list[Unit]:
    """Returns the dictionary's usual units of a variable, after the study's `own` if that is none of them."""
    dictionary, units = built_in(), []
    for usual in entry_of(name).usual_units if own else ():
        if conversion := dictionary.conversion(dictionary.name_of(name), usual, own):
            part = _PARTS.get(usual, ("",))[0]
            within = dictionary.conversion("", usual, part)
            assert within
            units.append(Unit(usual, conversion, part, round(within.times)))
    return units if any(unit.conversion == Conversion() for unit in units) else [Unit(own), *units]


def entry_of(name: str) -> Entry:
    """Returns the built-in dictionary's entry for a variable, or an empty one."""
    return built_in().variables.get(built_in().name_of(name)) or Entry()


def is_in_dictionary(name: str) -> bool:
    """Says whether the dictionary defines the variable, which then means one thing however a question is worded."""
    return built_in().name_of(name) in built_in().variables


def converted(value: float, conversion: Conversion) -> float:
    """Returns the value in the unit to which the conversion leads."""
    return value * conversion.times + conversion.plus


def as_reported(number: float, unit: str) -> float:
    """Rounds to the digits that a laboratory or a home device gives: 6.5%, 48 mmol/mol, 11.1 mmol/L, 100.4 °F."""
    if abs(number) < 1:
        return float(f"{number:.2g}")
    return round(number, 2 if abs(number) < 2 else 1 if abs(number) < 20 or unit.startswith("°") else 0)


def in_figures(value: float) -> str:
    """Returns a number as text, with at most six significant digits."""
    return f"{float(f'{value:.6g}'):.15g}"  # Twice, so that a million needs no exponent.
