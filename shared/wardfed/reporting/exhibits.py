"""Tables and plots as plain values. The terminal, the report and the files for a paper are all made from these."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

Interval = Mapping[str, float]  # With `estimate`, `low` and `high`.
Point = tuple[float, float]

_MOST_TICKS = 5


class Estimate(NamedTuple):
    """A figure in a table: as people read it, and as numbers in the same unit. A withheld one has no interval."""

    text: str
    ends: str = ""
    interval: Interval | None = None
    is_share: bool = False  # It is then also drawn as a bar from 0 to 1.


class Term(str):
    """A row's name, with a line that the page sets beneath it. Everywhere else it is plain text."""

    meaning: str

    def __new__(cls, name: str, meaning: str = "") -> "Term":
        term = super().__new__(cls, name)
        term.meaning = meaning
        return term


class Table(NamedTuple):
    """A table whose first column names the rows."""

    key: str  # Names its file.
    headings: Sequence[str]
    rows: Sequence[Sequence[str | Estimate]]
    caption: str = ""


class Axis(NamedTuple):
    """One side of a plot."""

    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()
    is_logarithmic: bool = False

    @classmethod
    def over(cls, title: str, low: float, high: float, form: str = ",g") -> "Axis":
        """Returns an even axis with round ticks that takes in the range. `form` is the ticks' format, such as ".0%"."""
        span = (high - low) or 1.0
        size = 10 ** math.floor(math.log10(span / _MOST_TICKS))
        step = next(size * factor for factor in (1, 2, 5, 10, 20) if span <= size * factor * _MOST_TICKS * (1 + 1e-9))
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        values = [round(step * count, 12) + 0.0 for count in range(first, last + 1)]
        return cls(title, values[0], values[-1], [(value, format(value, form).replace("-", "−")) for value in values])

    def share(self, value: float) -> float:
        """Returns how far along the axis a value lies, cut to between 0 and 1."""
        ends = self.low, min(max(value, self.low), self.high), self.high
        low, cut, high = map(math.log, ends) if self.is_logarithmic else ends
        return (cut - low) / (high - low)


class Line(NamedTuple):
    """A curve, perhaps in a shaded band. A reference is dashed and grey."""

    points: Sequence[Point]
    label: str = ""  # With one, it is in the legend.
    band: Sequence[tuple[float, float, float]] = ()  # Across, low and high.
    is_reference: bool = False


class Dot(NamedTuple):
    """A point, with a whisker in each direction in which it has an interval."""

    across: float | Interval
    up: float | Interval
    label: str = ""  # It stands above the dot, at the plot's left edge, as in a forest plot.


class Plot(NamedTuple):
    """A figure with two axes."""

    key: str  # Names its file.
    title: str
    caption: str
    alternative: str  # What it shows, for those who cannot see it.
    across: Axis
    up: Axis
    lines: Sequence[Line] = ()
    dots: Sequence[Dot] = ()
    height: float = 1.0  # As a multiple of its width.


class Section(NamedTuple):
    """One part of a report. The terminal shows its introduction and tables."""

    key: str
    title: str
    introduction: str
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    notes: Sequence[str] = ()
