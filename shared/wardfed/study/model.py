"""The `[model]` table: which backbone stands beside the linear path, and its size."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from wardfed.settings import Settings
from wardfed.study.variables import Variables
from wardfed.tasks.task import Task

if TYPE_CHECKING:
    from wardfed.backbone import Backbone

NetworkName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,59}$")]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Pin(NamedTuple):
    """Names code from outside wardfed exactly."""

    name: str
    digest: str


class Model(Settings, ABC):
    """One kind of backbone, with its settings. Its methods see the study's task and variables, and no record."""

    kind: str
    residual_scale: float = Field(default=0.3, gt=0, le=1)
    logit_offset: float | None = Field(default=None, ge=-20, le=20)  # Without it, training starts at the cohort's mean.
    damping: float = Field(default=0.0, ge=0, le=0.9)

    # Whether features can be selected for it, and boosted trees vote with it.
    allows_selection: ClassVar[bool] = True

    @property
    def offset(self) -> float:
        """What is added to every output, beside the weights."""
        return self.logit_offset or 0.0

    @property
    def title(self) -> str:
        """What it is called in a text for people."""
        return self.kind

    @property
    def pin(self) -> Pin | None:
        """The outside code that `backbone`, `activations` and `kept_gradients` run. A site must allow it first."""
        return None

    @abstractmethod
    def backbone(self, task: Task, variables: Variables, summaries: int) -> Backbone | None:
        """Builds the backbone for rows of so many summaries. With None, the network is its linear path alone."""

    @abstractmethod
    def activations(self, task: Task, variables: Variables) -> int:
        """Returns about how many values one example takes inside the backbone, by which sites size their passes."""

    def attention_scores(self, task: Task, variables: Variables) -> int:
        """Returns how many attention scores one example takes, which a GPU keeps beside the activations."""
        return 0

    def kept_gradients(self, task: Task, variables: Variables) -> int:
        """Returns how many values of gradient clipping may keep for one example, beside the activations."""
        return 0

    def token_shape(self, task: Task, variables: Variables) -> tuple[int, int]:
        """Returns the number and width of one example's tokens. Each series has a mean and a flag in a token."""
        return variables.signal.token_shape if variables.signal else (task.tokens, 2 * len(variables.series))

    def check(self, task: Task, variables: Variables) -> None:
        """Raises ValueError if the backbone cannot read this study."""


class LayeredModel(Model, ABC):
    """A backbone of equal layers."""

    width: int = Field(default=16, ge=2, le=2048, multiple_of=2)
    layers: int = Field(default=1, ge=1, le=24)


class AttentionModel(LayeredModel, ABC):
    """A backbone whose layers have attention heads."""

    heads: int = Field(default=1, ge=1)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")
        return self
