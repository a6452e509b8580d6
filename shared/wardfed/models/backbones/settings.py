"""The `[model]` tables of the backbones for clinical records. Only building one loads torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from wardfed.study.model import AttentionModel, LayeredModel, Model
from wardfed.study.variables import Variables
from wardfed.tasks.task import MOST_TOKENS, Task

if TYPE_CHECKING:
    from torch import nn

    from wardfed.backbone import Backbone


class Linear(Model):
    """No backbone: a linear model of the summaries."""

    def backbone(self, task: Task, variables: Variables, summaries: int) -> Backbone | None:
        return None

    def activations(self, task: Task, variables: Variables) -> int:
        return 16

    def token_shape(self, task: Task, variables: Variables) -> tuple[int, int]:
        return task.tokens, 0


class Dense(Linear):
    """Dense layers over the summaries."""

    hidden: list[Annotated[int, Field(ge=1, le=4096)]] = Field(default=[64, 32], min_length=1, max_length=24)

    def backbone(self, task: Task, variables: Variables, summaries: int) -> Backbone:
        from wardfed.models.backbones.networks import DenseBackbone

        return DenseBackbone([summaries, *self.hidden])

    def activations(self, task: Task, variables: Variables) -> int:
        return sum(self.hidden)


class SequenceModel(LayeredModel, ABC):
    """An encoder of the tokens, whose read-out a dense layer of width `fusion` joins with the summaries."""

    fusion: int = Field(default=16, ge=0, le=4096)

    @abstractmethod
    def encoder(self, tokens: int, is_causal: bool) -> list[nn.Module]:
        """Builds the layers for sequences of up to so many tokens. If causal, none sees a later token."""

    def backbone(self, task: Task, variables: Variables, summaries: int) -> Backbone | None:
        from wardfed.models.backbones.networks import SequenceBackbone

        tokens, token_width = self.token_shape(task, variables)
        if not (token_width or self.fusion):
            return None
        layers = self.encoder(MOST_TOKENS if task.is_hourly else tokens, task.is_hourly) if token_width else []
        return SequenceBackbone(layers, token_width, self.width, summaries, self.fusion, is_hourly=task.is_hourly)

    def activations(self, task: Task, variables: Variables) -> int:
        tokens, token_width = self.token_shape(task, variables)
        return tokens * self.width * self.layers * bool(token_width) + self.fusion


class Transformer(SequenceModel, AttentionModel):
    """Self-attention over the tokens."""

    def encoder(self, tokens: int, is_causal: bool) -> list[nn.Module]:
        from wardfed.models.backbones.layers import Positions, TransformerLayer

        return [Positions(tokens, self.width), *(TransformerLayer(self, is_causal) for _ in range(self.layers))]

    def attention_scores(self, task: Task, variables: Variables) -> int:
        tokens, token_width = self.token_shape(task, variables)
        pairs = task.examples_per_patient if task.is_hourly else tokens**2
        return pairs * self.heads * self.layers * bool(token_width)


class Cnn(SequenceModel):
    """Dilated causal convolutions over the tokens."""

    def encoder(self, tokens: int, is_causal: bool) -> list[nn.Module]:
        from wardfed.models.backbones.layers import ConvolutionLayer

        return [ConvolutionLayer(self, depth) for depth in range(self.layers)]


class Lstm(SequenceModel):
    """Long short-term memory over the tokens."""

    def encoder(self, tokens: int, is_causal: bool) -> list[nn.Module]:
        from wardfed.models.backbones.layers import LSTMLayer

        return [LSTMLayer(self) for _ in range(self.layers)]
