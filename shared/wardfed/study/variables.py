"""A study's inputs: numbers, categories, codes and notes."""

import math
from abc import ABC, abstractmethod
from itertools import pairwise
from types import GenericAlias
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from wardfed.dictionary.schema import EventCode
from wardfed.kinds import MODALITIES, class_of
from wardfed.limits import MOST_WIDTHS
from wardfed.privacy.units import PATIENT, Unit
from wardfed.settings import AnyCase, Range, Settings
from wardfed.tasks.task import Levels, Lookback, Task

_MOST_EXPONENT = 700  # Its power still fits a float.

Summary = Literal[
    "min", "max", "mean", "change", "count", "recent", "renewed", "abs_last", "abs_mean", "abs_late_mean", "totals"
]

Weight = Annotated[float, Field(ge=1e-3, le=10)]
Wording = Annotated[str, Field(max_length=200)]  # For the questionnaire. Empty: the dictionary's title.

# Of a higher value, or a later level, on the predicted risk.
Direction = Annotated[Literal["raises", "lowers"], AnyCase]


class Alert(Settings):
    """Values, in the variable's unit, at which the questionnaire advises seeing a doctor and gives no figure."""

    at_least: float | None = Field(default=None, ge=-1e12, le=1e12)
    below: float | None = Field(default=None, ge=-1e12, le=1e12)

    def is_met(self, value: float) -> bool:
        """Says whether the value is at or above `at_least`, or under `below`."""
        return (self.at_least is not None and value >= self.at_least) or (self.below is not None and value < self.below)

    @model_validator(mode="after")
    def _leaves_usual_values(self) -> Self:
        if self.at_least is None and self.below is None:
            raise ValueError("give at_least, below or both")
        if self.at_least is not None and self.below is not None and self.below >= self.at_least:
            raise ValueError("below must be less than at_least")
        return self


class Number(Settings):
    """A measurement. Its features are in reference widths from normal, which costs no privacy."""

    unit: str = Field(default="", max_length=80)
    normal: Range | None = None  # Without it, private histograms find where the values lie.
    plausible: Range
    log: bool = False
    weight: Weight = 1.0
    # For public scaling. With `log`, mean and deviation are those of the logarithm.
    range: Range | None = None
    mean: float | None = Field(default=None, ge=-1e12, le=1e12)
    deviation: float | None = Field(default=None, ge=1e-12, le=1e12)

    @property
    def reference(self) -> tuple[float, float]:
        """The midpoint and the width of `normal`. Without it, the plausible range is six widths."""
        ends = self.normal or self.plausible
        low, high = map(math.log, ends) if self.log else ends
        return (low + high) / 2, (high - low) / (1 if self.normal else 2 * MOST_WIDTHS)

    @property
    def reach(self) -> tuple[float, float]:
        """The lowest and the highest feature that a plausible value gives. Rounded, as logarithms' last bits differ."""
        middle, width = self.reference
        ends = (math.log(max(end, 1e-300)) if self.log else end for end in self.plausible)
        low, high = (round(min(max((end - middle) / width, -MOST_WIDTHS), MOST_WIDTHS), 4) for end in ends)
        return (low, high) if low < high else (-MOST_WIDTHS, MOST_WIDTHS)

    def unscaled(self, widths: float) -> float:
        """Returns the value that lies so many widths of normal from its middle."""
        middle, width = self.reference
        value = middle + widths * width
        return math.exp(min(max(value, -_MOST_EXPONENT), _MOST_EXPONENT)) if self.log else value

    @model_validator(mode="after")
    def _has_logarithm(self) -> Self:
        if self.log and ((self.normal or self.plausible)[0] <= 0 or self.plausible[0] < 0):
            raise ValueError("with log = true, normal must be above 0 and plausible not below 0. Or leave log out")
        if not 0 < self.reference[1] < math.inf:
            raise ValueError("normal is too narrow or too wide to scale by")
        return self


class Static(Number):
    """A number that has one value for each example, such as age, and no course over time."""

    question: Wording = ""
    alert: Alert | None = None
    direction: Direction | None = None
    # Between each two, one more feature rises from 0 to 1, so that the linear path can follow a curve.
    knots: list[Annotated[float, Field(ge=-1e12, le=1e12)]] = Field(default=[], max_length=100)

    @property
    def scaled_knots(self) -> list[float]:
        """The knots, in widths of normal from its middle."""
        return self.scaled(self.knots)

    def scaled(self, values: list[float]) -> list[float]:
        """Converts values from the number's unit to widths of normal from its middle."""
        middle, width = self.reference
        return [((math.log(value) if self.log else value) - middle) / width for value in values]

    def can_tell_apart(self, values: list[float]) -> bool:
        """Says whether the values rise, and lie within the reach of the number's feature."""
        if self.log and min(values) <= 0:
            return False
        scaled = self.scaled(values)
        return (
            scaled[0] >= -MOST_WIDTHS and scaled[-1] <= MOST_WIDTHS and all(a + 1e-6 < b for a, b in pairwise(scaled))
        )

    @model_validator(mode="after")
    def _knots_rise(self) -> Self:
        if len(self.knots) == 1 or (self.log and min(self.knots, default=1) <= 0):
            raise ValueError("knots are two or more values, above 0 with log = true")
        if self.knots and not self.can_tell_apart(self.knots):
            raise ValueError("knots must rise, within three widths of normal from its middle")
        return self


class Category(Settings):
    """A variable that takes one of its declared levels. Each level has a column of its own."""

    levels: Annotated[Levels, Field(min_length=1)]
    weight: Weight = 1.0
    direction: Direction | None = None
    question: Wording = ""
    answers: list[Wording] = Field(default=[], max_length=1000)  # What each level is called there.

    @model_validator(mode="after")
    def _parts_suit_levels(self) -> Self:
        if self.answers and len(self.answers) != len(self.levels):
            raise ValueError("give as many answers as levels")
        if self.direction and len(self.levels) < 2:
            raise ValueError("a direction needs two or more levels, in their order")
        return self


# A bare list stands for the levels.
_Category = Annotated[Category, BeforeValidator(lambda given: {"levels": given} if isinstance(given, list) else given)]


class CodeSet(Settings):
    """Which codes a patient has. The vocabulary is declared or hashed, since one learnt from records would leak."""

    vocabulary: list[Annotated[str, Field(min_length=1, max_length=100)]] = Field(default=[], max_length=20_000)
    buckets: int = Field(default=0, ge=0, le=20_000)
    characters: int = Field(default=100, ge=1, le=100)
    lookback_hours: Lookback | None = None
    weight: Weight = 1.0

    @property
    def width(self) -> int:
        """The number of columns: one for each code in the vocabulary, and one for each hash bucket."""
        return len(self.vocabulary) + self.buckets

    @model_validator(mode="after")
    def _has_columns(self) -> Self:
        if not self.width:
            raise ValueError("give a vocabulary, or a number of buckets to hash the codes into, or both")
        return self


class Notes(Settings):
    """Free text as an input, embedded at each site by the pretrained encoder that `digest` pins."""

    encoder: str = Field(min_length=1, max_length=200, pattern=r"^[\w./ ~-]+$")
    digest: str = Field(pattern=r"^[0-9a-f]{64}$")
    width: int = Field(ge=1, le=4096)
    code: EventCode = "note"
    lookback_hours: Lookback | None = None
    weight: Weight = 2.0  # Each step moves all of the many columns at once, so a higher weight makes training unsteady.


class Signal(Settings, ABC):
    """A modality's own input, which stands under that modality's name in `[variables]`. It is the only variable."""

    code: EventCode

    unit: ClassVar[Unit] = PATIENT  # What is clipped as one, and so what `privacy.unit` must say.

    @property
    @abstractmethod
    def summary_names(self) -> list[str]:
        """The name of each summary of one example."""

    @property
    def token_names(self) -> list[str]:
        """The name of each column of a token."""
        return []

    @property
    def token_shape(self) -> tuple[int, int]:
        """The number and width of one example's tokens."""
        return 1, len(self.token_names)

    def unmet_needs(self, task: Task, backbone: str) -> list[str]:
        """Returns, in words, what else the study would have to say for this signal to be read."""
        return []


class Variables(Settings):
    """The `[variables]` table. Beside its own keys, it may have one that names a modality, for that one's `Signal`."""

    model_config = ConfigDict(extra="allow")

    scaling: Annotated[Literal["quantile", "reference", "min-max", "z-score"], AnyCase] = "quantile"
    statistics: Annotated[Literal["public", "private"], AnyCase] = "public"
    supported_ranges: bool = False  # Whether the model keeps each number's range, from private histograms.
    imputation: Annotated[Literal["normal", "mean"], AnyCase] = "normal"
    least_correlation: float = Field(default=0.0, ge=0, lt=1)
    count_earlier: bool = True  # With `each`, whether the number of earlier examples is a feature.
    summaries: list[Summary] = Field(default=list(get_args(Summary)), max_length=20)  # Beside `last` and `measured`.
    series: dict[EventCode, Number] = Field(default={}, max_length=1000)
    static: dict[EventCode, Static] = Field(default={}, max_length=1000)
    categories: dict[EventCode, _Category] = Field(default={}, max_length=1000)
    codes: dict[EventCode, CodeSet] = Field(default={}, max_length=20)
    notes: Notes | None = None

    @classmethod
    def known_keys(cls) -> list[str]:
        return [*super().known_keys(), *(name for name in MODALITIES if class_of(MODALITIES, name).signal_type)]

    @model_validator(mode="before")
    @classmethod
    def _read_signals(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        read = {key: value for key, value in table.items() if key not in MODALITIES or value is not None}
        for name in read.keys() & MODALITIES:
            if signal_type := class_of(MODALITIES, name).signal_type:
                by_name: Any = GenericAlias(dict, (str, signal_type))  # So that an error's path has the name.
                read |= TypeAdapter(by_name).validate_python({name: read[name]})
        return read

    @property
    def signals(self) -> dict[str, Signal]:
        """The signal, if there is one, by its modality's name."""
        return self.model_extra or {}

    @property
    def signal(self) -> Signal | None:
        """The input of a modality that has one of its own."""
        return next(iter(self.signals.values()), None)

    @property
    def numbers(self) -> list[Number]:
        """All numeric variables: the series, and then the static numbers."""
        return [*self.series.values(), *self.static.values()]

    @property
    def curved(self) -> list[str]:
        """The numbers that quantile scaling applies to. Beside series, one that has a `normal` is scaled by that."""
        numbers = (self.series | self.static).items() if self.scaling == "quantile" else ()
        return [name for name, number in numbers if not (self.series and number.normal)]

    @property
    def names(self) -> list[str]:
        """The name of every input: series, static numbers, categories, code sets, and then notes or a signal."""
        others = [one.code for one in (self.notes, *self.signals.values()) if one]
        return [*self.series, *self.static, *self.categories, *self.codes, *others]

    @property
    def directions(self) -> dict[str, str]:
        """The direction of each variable that declares one, by name."""
        return {name: one.direction for name, one in (self.static | self.categories).items() if one.direction}

    @property
    def texts(self) -> dict[str, CodeSet | Notes]:
        """The code sets and the notes, by name."""
        return {**self.codes, **({self.notes.code: self.notes} if self.notes else {})}

    @property
    def lookbacks(self) -> dict[str, int]:
        """The hours of look-back for each variable that has its own, by name."""
        return {name: one.lookback_hours for name, one in self.texts.items() if one.lookback_hours is not None}

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if not self.names:
            raise ValueError("a study needs at least one variable")
        if len(set(self.names)) < len(self.names):
            raise ValueError("a name may stand in only one of series, static, categories, codes and notes")
        if self.statistics == "private" and (self.scaling in ("quantile", "reference") or not self.numbers):
            raise ValueError('statistics = "private" goes with numbers, and scaling = "min-max" or "z-score"')
        if self.supported_ranges and not self.numbers:
            raise ValueError("supported_ranges needs at least one number among the variables")
        return self
