"""The `[model]` table of DANIN."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from wardfed.modalities.ecg.measures import RULES
from wardfed.modalities.ecg.settings import PATCHES, Beats, Danin
from wardfed.study.model import AttentionModel
from wardfed.study.variables import Variables
from wardfed.tasks.task import Task

if TYPE_CHECKING:
    from wardfed.backbone import Backbone


class DaninModel(AttentionModel):
    """The settings of DANIN.

    `width`, `layers` and `heads` size the two transformers, and `fusion` the features that the rules read.
    """

    fusion: int = Field(default=16, ge=1, le=4096)
    danin: Danin = Danin()

    allows_selection = False

    def backbone(self, task: Task, variables: Variables, summaries: int) -> Backbone:
        from wardfed.modalities.ecg.danin import DaninBackbone

        return DaninBackbone(self, self.fusion, self.danin)

    def activations(self, task: Task, variables: Variables) -> int:
        return 2 * PATCHES * self.width * self.layers + len(RULES) * (self.fusion + 1) // 4

    def check(self, task: Task, variables: Variables) -> None:
        if not isinstance(variables.signal, Beats):
            raise ValueError('model.kind = "danin" needs [variables.beats]')
