"""The `[model]` table of a network from a package. Reading it runs none of the package's code."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, field_validator

from wardfed.models.backbones.packaged.shapes import Shapes
from wardfed.models.inputs import Design, FeatureLayout
from wardfed.study.model import Digest, Model, NetworkName, Pin
from wardfed.study.variables import Variables
from wardfed.tasks.task import Task

if TYPE_CHECKING:
    from wardfed.backbone import Backbone

# They reach the package's code before a person has seen the study, so none can be a path or a huge size.
_Key = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]
_Whole = Annotated[int, Field(ge=-4096, le=4096)]
_Real = Annotated[float, Field(ge=-4096, le=4096)]
_Value = bool | _Whole | _Real | _Key | Annotated[list[_Whole], Field(max_length=24)]


class Packaged(Model):
    """`name` is the network's entry point, and `settings` go to its constructor."""

    name: NetworkName
    digest: Digest
    settings: dict[_Key, _Value] = Field(default={}, max_length=20)

    @field_validator("settings")
    @classmethod
    def _leave_the_shapes(cls, settings: dict[str, _Value]) -> dict[str, _Value]:
        if taken := settings.keys() & Shapes._fields:
            raise ValueError(f"{min(taken)} follows from the study, and cannot be set")
        return settings

    @property
    def pin(self) -> Pin:
        return Pin(self.name, self.digest)

    @property
    def title(self) -> str:
        return f"the network {self.name}"

    def backbone(self, task: Task, variables: Variables, summaries: int) -> Backbone:
        from wardfed.models.backbones.packaged.backbone import PackagedBackbone

        return PackagedBackbone(self.pin, self._shapes(task, variables), self.settings)

    def activations(self, task: Task, variables: Variables) -> int:
        return self._sizes(task, variables)[0]

    def kept_gradients(self, task: Task, variables: Variables) -> int:
        return self._sizes(task, variables)[1]

    def _sizes(self, task: Task, variables: Variables) -> tuple[int, int]:
        from wardfed.models.backbones.packaged.backbone import sizes_of

        return sizes_of(self.pin, self._shapes(task, variables), json.dumps(self.settings))

    def _shapes(self, task: Task, variables: Variables) -> Shapes:
        summaries, (tokens, width) = FeatureLayout(Design(task, variables)).width, self.token_shape(task, variables)
        return Shapes(summaries, task.examples_per_patient if task.is_hourly else tokens, width, task.is_hourly)
