"""Where things go in a plot's SVG. The template draws them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from wardfed.reporting.exhibits import Dot, Line, Plot, Point

_BELOW = 42
_LONGEST_LABEL = 38


@dataclass(frozen=True)
class Frame:
    """Maps a plot's values to coordinates in its view box."""

    plot: Plot

    WIDTH, RIGHT, TOP, LEGEND_ROW = 304, 284, 10, 17

    @property
    def left(self) -> int:
        """The left edge. Without ticks, it needs no room for them."""
        return 52 if self.plot.up.ticks else 20

    @property
    def bottom(self) -> int:
        """The lower edge."""
        return round(self.TOP + 232 * self.plot.height)

    @property
    def legend(self) -> list[tuple[int, Line, int]]:
        """Each line that has a label, with its number and the height of its row."""
        labelled = [(number, line) for number, line in self.numbered if line.label]
        return [(*one, self.bottom + _BELOW + 10 + self.LEGEND_ROW * row) for row, one in enumerate(labelled)]

    @property
    def numbered(self) -> list[tuple[int, Line]]:
        """The lines, each with the number that chooses its colour and dashes. Curves and references count apart."""
        kinds = [line.is_reference for line in self.plot.lines]
        return [(kinds[:at].count(line.is_reference) % 6, line) for at, line in enumerate(self.plot.lines)]

    @property
    def height(self) -> int:
        """The height of the view box."""
        return self.bottom + _BELOW + self.LEGEND_ROW * len(self.legend)

    def x(self, value: float | Mapping[str, float]) -> float:
        """Returns the horizontal coordinate of a value, or of an interval's estimate."""
        return round(self.left + (self.RIGHT - self.left) * self.plot.across.share(_estimate(value)), 1)

    def y(self, value: float | Mapping[str, float]) -> float:
        """Returns the vertical coordinate. In SVG it grows downwards."""
        return round(self.bottom - (self.bottom - self.TOP) * self.plot.up.share(_estimate(value)), 1)

    def points(self, pairs: Iterable[Point]) -> str:
        """Returns the `points` attribute of a polyline or a polygon."""
        return " ".join(f"{self.x(across)},{self.y(up)}" for across, up in pairs)

    def outline(self, line: Line) -> str:
        """Returns the `points` of a line's band."""
        return self.points([(at, low) for at, low, _ in line.band] + [(at, high) for at, _, high in line.band[::-1]])

    def whiskers(self, dot: Dot) -> list[str]:
        """Returns the `points` of each of a dot's whiskers."""
        across, up, whiskers = _estimate(dot.across), _estimate(dot.up), []
        if isinstance(dot.across, Mapping):
            whiskers.append([(dot.across["low"], up), (dot.across["high"], up)])
        if isinstance(dot.up, Mapping):
            whiskers.append([(across, dot.up["low"]), (across, dot.up["high"])])
        return list(map(self.points, whiskers))

    @staticmethod
    def fitted(label: str) -> str:
        """Returns a label that is no wider than the plot."""
        return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 13]}…{label[-12:]}"


def _estimate(value: float | Mapping[str, float]) -> float:
    return value["estimate"] if isinstance(value, Mapping) else value
