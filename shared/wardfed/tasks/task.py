"""Who is in a study, which of their events it may see, and what it predicts."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wardfed.dictionary.schema import EventCode
from wardfed.settings import AnyCase, Range, Settings

MOST_TOKENS = 512
YEAR_HOURS = 24 * 366

Level = Annotated[int, Field(ge=-(2**53), le=2**53)] | Annotated[str, Field(min_length=1, max_length=100)]
Levels = Annotated[list[Level], Field(max_length=1000)]
Lookback = Annotated[int, Field(ge=0, le=100 * YEAR_HOURS)]


class Rule(Settings):
    """On a variable's first value in the window or, for codes, on the beginning of any up to the window's end.

    Only `none_of` lets in a patient who has no value.
    """

    between: Range | None = None
    one_of: Levels = Field(default=[])
    none_of: Levels = Field(default=[])

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if sum(map(bool, (self.between, self.one_of, self.none_of))) != 1:
            raise ValueError("give one of between, one_of and none_of")
        return self


class Task(Settings):
    kind: Annotated[Literal["binary", "multi-class", "regression"], AnyCase] = "binary"
    index_event: EventCode
    examples: Annotated[Literal["first", "each", "hourly"], AnyCase] = "first"
    most_examples: int = Field(default=64, ge=1, le=MOST_TOKENS)
    include: dict[EventCode, Rule] = Field(default={}, max_length=20)
    end_events: list[EventCode] = Field(default=["death"], max_length=20)
    # After one of these the outcome cannot happen, so a patient needs no further follow-up.
    competing_events: list[EventCode] = Field(default=["death"], max_length=20)

    lookback_hours: Lookback = 0
    window_hours: int = Field(ge=0, le=YEAR_HOURS)
    token_hours: int | None = Field(default=None, ge=1)
    gap_hours: int = Field(default=0, ge=0, le=YEAR_HOURS)
    horizon_hours: int = Field(default=YEAR_HOURS, ge=0, le=20 * YEAR_HOURS)

    outcome: EventCode
    label: Annotated[Literal["value", "occurs", "days-until"], AnyCase] = "value"
    positive: Levels = Field(default=[1, "yes", "true"])
    negative: Levels = Field(default=[0, "no", "false"])
    classes: Levels = Field(default=[])
    class_weights: list[Annotated[float, Field(ge=0.1, le=10)]] = Field(default=[], max_length=1000)
    typical: Range | None = None
    log: bool = False

    @property
    def is_hourly(self) -> bool:
        return self.examples == "hourly"

    @property
    def span_hours(self) -> int:
        return self.lookback_hours + self.window_hours

    @property
    def tokens(self) -> int:
        """Of one example. An hourly example is one token of its patient's sequence."""
        return self.span_hours // self.token_hours if self.token_hours and not self.is_hourly else 1

    @property
    def examples_per_patient(self) -> int:
        return {"first": 1, "each": self.most_examples, "hourly": self.window_hours + 1}[self.examples]

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @model_validator(mode="after")
    def _tokens_fill_window(self) -> Self:
        if self.is_hourly and (self.window_hours >= MOST_TOKENS or self.token_hours not in (None, 1)):
            raise ValueError(f"an hourly task has a token for each hour, and window_hours below {MOST_TOKENS}")
        if self.token_hours and (self.span_hours % self.token_hours or not 1 <= self.tokens <= MOST_TOKENS):
            raise ValueError(
                f"token_hours must divide the window, with its lookback, into 1 to {MOST_TOKENS} equal parts"
            )
        return self

    @model_validator(mode="after")
    def _label_suits_kind(self) -> Self:
        if len(self.classes) == 1 or (self.kind == "multi-class") != bool(self.classes):
            raise ValueError('classes, at least two, go with kind = "multi-class"')
        if self.class_weights and len(self.class_weights) != len(self.classes):
            raise ValueError("give as many class_weights as classes, or class_weights = []")
        for levels in (self.classes, self.positive + self.negative):
            if len({str(level).casefold() for level in levels}) < len(levels):
                raise ValueError("a level stands twice in classes, or in positive and negative")
        if (self.kind == "regression") != bool(self.typical):
            raise ValueError('typical = [low, high], the usual range of the label, goes with kind = "regression"')
        if self.log and not (self.typical and self.typical[0] > 0):
            raise ValueError("with log = true, typical must be above 0")
        if (needed := {"occurs": "binary", "days-until": "regression"}.get(self.label, self.kind)) != self.kind:
            raise ValueError(f'label = "{self.label}" needs kind = "{needed}"')
        return self
