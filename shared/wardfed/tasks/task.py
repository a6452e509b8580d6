"""The `[task]` table: who is in a study, which of their events it may see, and what it predicts."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from wardfed.dictionary.schema import EventCode
from wardfed.metrics.histograms import Floats, Histogram, Part, Places
from wardfed.settings import AnyCase, Range, Settings

if TYPE_CHECKING:
    from torch import Tensor

    from wardfed.metrics.scores import Figures

IMAGINED_SEPARATION = 1.19  # Standard deviations between two outcomes' scores, for an AUROC of 0.8.
MOST_TOKENS = 512
YEAR_HOURS = 24 * 366

Level = Annotated[int, Field(ge=-(2**53), le=2**53)] | Annotated[str, Field(min_length=1, max_length=100)]
Levels = Annotated[list[Level], Field(max_length=1000)]
Lookback = Annotated[int, Field(ge=0, le=100 * YEAR_HOURS)]
Labels = NDArray[np.float32]  # One for each example. NaN where the outcome is not known.
Starts = NDArray[np.intp]  # Each patient's first example.


class Rule(Settings):
    """A condition on one variable, or on one of the study's named rules, that a patient must meet to be included.

    It is tested on the variable's first value in the window or, for codes, on the beginning of any code up to the
    window's end. Only `none_of` lets in a patient who has no value. A named rule must be `met` in the window, or not.
    """

    between: Range | None = None
    one_of: Levels = Field(default=[])
    none_of: Levels = Field(default=[])
    met: bool | None = None
    or_unmeasured: bool = False  # Whether it lets in those who lack the measurements to tell.
    lookback_hours: Lookback | None = None  # In place of the task's.

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if sum(map(bool, (self.between, self.one_of, self.none_of, self.met is not None))) != 1:
            raise ValueError("give one of between, one_of and none_of, or met for a named rule")
        if self.met is None and (self.or_unmeasured or self.lookback_hours is not None):
            raise ValueError("or_unmeasured and lookback_hours go with met, for a named rule")
        return self


class FollowUp(NamedTuple):
    """Where a time to an event comes from, and how far it is followed."""

    column: str | None  # None where the events' own times give it.
    horizon: float  # In the column's unit, or else in hours.
    horizon_in_words: str


class Start(NamedTuple):
    """What training needs to know of a cohort's outcomes. Every site must work out the same bits: see `portable`."""

    outputs: Floats  # The best outputs for a patient of whom nothing is known.
    curvature: float  # Of one example's loss there.
    residual: float  # The loss's gradient in the outputs, for an example that is predicted badly.
    reach: float  # About how far apart a good model's outputs lie, where logits count as 1.
    baseline: Floats = np.zeros(0)  # What `on_baseline` is given. Its length follows from the task alone.
    rare_residual: float = 0.0  # That of the rarer outcome, if clipping would otherwise tilt the model against it.


class Formula(NamedTuple):
    """How a reader works out a prediction by hand, from the score S = `shift` + `scale` × output."""

    words: str
    shift: float = 0.0
    scale: float = 1.0


class Task(Settings, ABC):
    """One kind of outcome: its label, loss, prediction and metrics, beside the cohort's keys that all kinds share."""

    kind: str
    index_event: EventCode
    examples: Annotated[Literal["first", "each", "hourly"], AnyCase] = "first"
    most_examples: int = Field(default=64, ge=1, le=MOST_TOKENS)
    include: dict[EventCode, Rule] = Field(default={}, max_length=20)
    end_events: list[EventCode] = Field(default=["death"], max_length=20)
    # After one of these the outcome cannot happen, so a patient needs no further follow-up.
    competing_events: list[EventCode] = Field(default=["death"], max_length=20)
    # With "measurement", one value that the outcome's rule can test stands in for follow-up to the horizon.
    negative_needs: Annotated[Literal["follow-up", "measurement"], AnyCase] = "follow-up"

    lookback_hours: Lookback = 0
    window_hours: int = Field(ge=0, le=YEAR_HOURS)
    token_hours: int | None = Field(default=None, ge=1)
    gap_hours: int = Field(default=0, ge=0, le=YEAR_HOURS)
    horizon_hours: int = Field(default=YEAR_HOURS, ge=0, le=20 * YEAR_HOURS)

    outcome: EventCode
    label: Annotated[Literal["value", "occurs", "days-until"], AnyCase] = "value"
    positive: Levels = Field(default=[1, "yes", "true"])
    negative: Levels = Field(default=[0, "no", "false"])

    label_sources: ClassVar[tuple[str, ...]] = ("value",)  # What `label` may be.
    prediction_name: ClassVar[str]  # Its column in `predict`, its output in ONNX and its key in `serve`.
    score_scale: ClassVar[str]  # What an explanation's contributions are measured in.
    ranking_metric: ClassVar[str] = "auroc"  # The chief figure: the share of pairs that the model ranks correctly.
    # Whether the one output is the logit of a label of 1. It then gets a recalibration and a threshold, and may
    # have boosted trees and a questionnaire.
    gives_risk: ClassVar[bool] = False

    statistics_share: ClassVar[float] = 0.005  # Of the budget, for `outcome_statistics`.
    needs_baseline: ClassVar[bool] = False  # Whether it needs `start` even where the study states every setting.

    @abstractmethod
    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Maps patients × examples × outputs, and their finite labels, to a loss for each example."""

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """Maps … × outputs to what users are given: one value, or one for each class."""

    @abstractmethod
    def parts(self) -> list[Part]:
        """Returns the histograms that the evaluation counts. Their shares of its budget add up to at most 1.

        The first `outputs` of them have rows that a good model tells apart: two, unless `row_scores` says otherwise.
        """

    @abstractmethod
    def placed(self, outputs: Floats, labels: Labels) -> list[Places]:
        """Returns every example's row and value in each of `parts`. Outputs and labels are finite."""

    @abstractmethod
    def metrics(self, parts: Sequence[Histogram], threshold: float, classes: Sequence[int]) -> Figures:
        """Returns the figures that follow from the histograms, `ranking_metric` among them.

        A risk of `threshold` is flagged, and `classes` are those that have enough examples to be judged.
        """

    @abstractmethod
    def patient_outcomes(self, labels: Labels, starts: Starts) -> Floats:
        """Returns patients × outputs, in rows no longer than 1, whose mean describes the cohort's outcome."""

    @abstractmethod
    def mean_outcome(self, mean: float) -> float:
        """Maps a mean of `patient_outcomes`, which noise may have moved anywhere, to a share or a label. It rises."""

    @property
    def formula(self) -> Formula | None:
        """`predictions` in words. Without it, a linear model gets no equation."""
        return None

    @property
    def label_levels(self) -> dict[str, Levels]:
        """The name of each label from 0 up, with the outcome's values that mean it. Empty if the label is a number."""
        return {}

    @property
    def follow_up(self) -> FollowUp | None:
        """How long patients are followed, if the label is a time to an event that may be censored."""
        return None

    @property
    def time_columns(self) -> list[str]:
        """The column that the label reads beside the outcome, if any. Like the outcome, it may not be an input."""
        return [self.follow_up.column] if self.follow_up and self.follow_up.column else []

    @property
    def class_levels(self) -> Levels:
        """The class that each output stands for. Empty if there is a single output."""
        return []

    @property
    def output_offsets(self) -> list[float]:
        """What the network adds to each of its outputs."""
        return [0.0] * self.outputs

    @property
    def errors_are_factors(self) -> bool:
        """Whether errors are measured in natural logarithms."""
        return False

    @property
    def middle_label(self) -> float | None:
        """Where the label is a number, the value that parts high from low for the AUROC."""
        return None

    def outcome_statistics(self, labels: Labels, starts: Starts) -> Floats:
        """Returns a row for each patient, no longer than 1, whose noised mean `start` is given."""
        return self.patient_outcomes(labels, starts)

    def start(self, means: Floats, deviation: float) -> Start:
        """Returns how to begin training, from means that each have noise of this deviation, which may be infinite."""
        return Start(np.zeros(self.outputs), curvature=1.0, residual=1.0, reach=1.0)

    @property
    def statistics_width(self) -> int:
        """The length of a row of `outcome_statistics`."""
        return int(self.outcome_statistics(np.ones(1, np.float32), np.zeros(1, np.intp)).shape[1])

    @property
    def guessed_start(self) -> Start:
        """How to begin where nothing is known of the cohort."""
        return self.start(np.zeros(self.statistics_width), math.inf)

    def on_baseline(self, labels: Tensor, baseline: Tensor) -> Tensor:
        """Returns the labels as the loss and the private evaluation take them. NaN stays NaN."""
        return labels

    @property
    def calibration_share(self) -> float:
        """The share of the budget for matching the mean prediction, a risk, to the mean of `expected_outcomes`."""
        return 0.0

    def expected_outcomes(self, labels: Tensor, baseline: Tensor | None) -> Tensor:
        """Returns each example's chance of having had the outcome, given its finite label."""
        return labels

    def imagined(self, patients: int, prevalence: float, random: np.random.Generator) -> tuple[Floats, Labels]:
        """Returns the outputs of a good model, and labels, for patients who do not exist. `study plan` scores them."""
        labels = random.random(patients) < prevalence
        evidence = IMAGINED_SEPARATION * random.normal(IMAGINED_SEPARATION * (labels - 0.5))
        return (math.log(prevalence / (1 - prevalence)) + evidence)[:, None], labels.astype(np.float32)

    def targets(self, labels: Labels) -> Labels:
        """Returns the labels on the scale on which the outputs are learnt."""
        return labels

    def ranking_of(self, counts: Floats) -> Floats:
        """Returns `ranking_metric` alone, from … × rows × bins of one of the first `outputs` parts."""
        from wardfed.metrics.scores import auroc_of

        return auroc_of(counts[..., 0, :], counts[..., 1, :])

    def row_scores(self, totals: Floats) -> Floats:
        """Scores the rows of one of the first `outputs` parts, from their totals. A good model ranks them so."""
        return np.array([0.0, 1.0])

    def calibration_bands(self, histogram: Histogram, like: Histogram | None = None) -> tuple[Floats, Floats, Floats]:
        """Returns the examples, and their expected and observed outcomes, in each band of risk that `like` has."""
        from wardfed.metrics.scores import calibration_bands

        return calibration_bands(histogram, like)

    def exact_metrics(self, outputs: Floats, labels: Labels) -> Figures | None:
        """Returns figures for records at hand, if `metrics` would not be exact even on histograms without bins."""
        return None

    def exact_places(self, outputs: Floats, labels: Labels) -> list[tuple[int, Places]]:
        """Returns each histogram's number of rows, and its places, for records at hand. They may be finer."""
        return list(zip((part.rows for part in self.parts()), self.placed(outputs, labels), strict=True))

    @property
    def has_risks(self) -> bool:
        """Whether it predicts the risk of one outcome, on which someone could act at a threshold."""
        return self.gives_risk or bool(self.follow_up)

    def risks(self, parts: Sequence[Histogram]) -> Histogram | None:
        """Returns the histogram of outcome × logit of the risk, if it `has_risks` and the counts can show it."""
        return parts[0] if self.gives_risk else None

    def spreads(self, parts: Sequence[Histogram]) -> dict[str, float]:
        """Bounds one example's standard deviation, for each figure that is a difference of means in two parts.

        The parts do not show how they go together, so without it such a figure's interval is needlessly wide.
        """
        return {}

    def shares_within(self, parts: Sequence[Histogram], like: Sequence[Histogram], limits: Floats) -> list[Floats]:
        """Returns, for a number, the share of errors within each limit: the model's, and those of `like`'s median."""
        return []

    @property
    def error_limit(self) -> float | None:
        """If errors are factors, and are counted in the label's own unit too, the most that one counts as there."""
        return None

    def outcome_counts(self, labels: Labels) -> dict[str, float]:
        """Describes some known labels for `site check`."""
        if self.is_numeric:
            return {"median": float(np.median(labels))} if len(labels) else {}
        return {level: int((labels == at).sum()) for at, level in enumerate(self.label_levels)}

    def patient_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Returns each patient's loss: the sum over those of their examples that have a label."""
        return (self.losses(outputs, labels.nan_to_num()) * ~labels.isnan()).sum(1)

    @property
    def is_numeric(self) -> bool:
        """Whether the label is a number, and not one of some levels."""
        return not self.label_levels

    @property
    def class_names(self) -> list[str]:
        """The classes as they are written."""
        return list(map(str, self.class_levels))

    @property
    def is_hourly(self) -> bool:
        """Whether every hour of a stay is an example with its own prediction."""
        return self.examples == "hourly"

    @property
    def span_hours(self) -> int:
        """The hours of events that an example may see: the lookback and the window."""
        return self.lookback_hours + self.window_hours

    @property
    def tokens(self) -> int:
        """The number of tokens in one example. An hourly example is one token of its patient's sequence."""
        return self.span_hours // self.token_hours if self.token_hours and not self.is_hourly else 1

    @property
    def examples_per_patient(self) -> int:
        """The most examples that one patient can have."""
        return {"first": 1, "each": self.most_examples, "hourly": self.window_hours + 1}[self.examples]

    @property
    def outputs(self) -> int:
        """The number of values that the network gives for one example."""
        return len(self.class_levels) or 1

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
        check_distinct(self.positive + self.negative, "positive and negative")
        if self.label not in self.label_sources:
            sources = " or ".join(f'"{source}"' for source in self.label_sources)
            raise ValueError(f'with kind = "{self.kind}", label is {sources}. "{self.label}" needs another kind')
        return self


def check_distinct(levels: Levels, where: str) -> None:
    """Raises ValueError if two levels are the same in any letter case."""
    if len({str(level).casefold() for level in levels}) < len(levels):
        raise ValueError(f"a level stands twice in {where}")


def labelled_means(values: NDArray[Any], labels: Labels, starts: Starts) -> Floats:
    """Returns each patient's mean row of `values`, over their examples that have a label."""
    is_known = ~np.isnan(labels)[:, None]
    sums, counts = (np.add.reduceat(one, starts, dtype=np.float64) for one in (np.where(is_known, values, 0), is_known))
    means: Floats = sums / counts
    return means
