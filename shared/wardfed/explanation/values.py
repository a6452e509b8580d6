"""What a row of features still tells of the patient's own values, in clinical names and units."""

import math
from typing import NamedTuple

from wardfed.limits import MOST_WIDTHS
from wardfed.study.variables import Number

_DIGITS = 5  # Float32 features carry a little more.
_ROUNDING = 1e-6


class Reading(NamedTuple):
    """A patient's value, as far as its feature tells.

    Features are cut far from normal, and there they tell only that the reading was at least or at most `value`.
    """

    value: float
    comparator: str = "="  # Or ">=" or "<=".

    def __str__(self) -> str:
        return f"{self.value:g}" if self.comparator == "=" else f"{self.comparator} {self.value:g}"


class Scale:
    """Converts a number's features back to its clinical unit."""

    def __init__(self, number: Number) -> None:
        self._number = number
        self._decimals = _DIGITS - 1 - math.floor(math.log10(number.reference[1]))
        low, high = self._value(-MOST_WIDTHS), self._value(MOST_WIDTHS)
        self._floor = Reading(low, "<=" if low > number.plausible[0] else "=")
        self._ceiling = Reading(high, ">=" if high < number.plausible[1] else "=")

    def reading(self, feature: float) -> Reading:
        """Returns the rounded value that a feature stands for, or a bound if the feature was cut off."""
        widths = feature / self._number.weight
        if abs(widths) > MOST_WIDTHS - _ROUNDING:
            return self._ceiling if widths > 0 else self._floor
        return Reading(self._value(widths))

    def _value(self, widths: float) -> float:
        value = self._number.unscaled(widths)
        if self._number.log:
            return float(f"{value:.{_DIGITS}g}")
        return round(value, self._decimals) + 0.0  # No negative zero.
