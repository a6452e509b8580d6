"""Where things go in a square plot. The templates draw them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_TOPS = (0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
_MOST_TICKS = 5


@dataclass(frozen=True)
class Axes:
    """Maps values from 0 to `top`, on both axes, to coordinates in the SVG's view box."""

    top: float = 1.0

    LEFT, ABOVE, SIDE = 52, 10, 232

    def x(self, value: float) -> float:
        """Returns the horizontal coordinate of a value."""
        return round(self.LEFT + self.SIDE * value / self.top, 1)

    def y(self, value: float) -> float:
        """Returns the vertical coordinate of a value. In SVG it grows downwards."""
        return round(self.ABOVE + self.SIDE * (1 - value / self.top), 1)

    def points(self, pairs: Iterable[Sequence[float]]) -> str:
        """Returns (x, y) pairs as the `points` attribute of a polyline, without repeats."""
        places = (f"{self.x(across)},{self.y(up)}" for across, up in pairs)
        return " ".join(dict.fromkeys(places))

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The value and the label of each tick."""
        percent = round(100 * self.top)
        step = next(step for step in (1, 2, 5, 10, 20) if percent <= step * _MOST_TICKS)
        return [(tick / 100, f"{tick}%") for tick in range(0, percent + 1, step)]


def calibration_axes(bands: Sequence[Mapping[str, Any]]) -> Axes:
    """Returns axes no wider than the bands of risk need, so that a rare outcome's do not crowd into one corner."""
    highest = max((max(band["predicted"], band["observed"]["high"]) for band in bands), default=1)
    return Axes(next(top for top in _TOPS if highest <= top))
