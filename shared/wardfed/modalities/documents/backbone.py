"""The `[model]` table of MTSAN."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wardfed.modalities.documents.settings import Mtsan
from wardfed.study.model import AttentionModel
from wardfed.study.schema import Study
from wardfed.study.variables import Variables
from wardfed.tasks.task import Task

if TYPE_CHECKING:
    from wardfed.backbone import Backbone


class MtsanModel(AttentionModel):
    """The settings of MTSAN. `width`, `layers` and `heads` size the graphs, and `mtsan` the tiers."""

    mtsan: Mtsan = Mtsan()

    allows_selection = False

    def backbone(self, task: Task, variables: Variables, summaries: int) -> Backbone:
        from wardfed.modalities.documents.mtsan import MtsanBackbone

        return MtsanBackbone(self, self.mtsan, self.mtsan.lexical_width(variables))

    def activations(self, task: Task, variables: Variables) -> int:
        tiers = self.mtsan
        links = tiers.sections**2 + 2 * tiers.kept(tiers.sentences) ** 2 + 2 * tiers.kept(tiers.words) ** 2
        return self.layers * (sum(tiers.nodes) * self.width + links * self.heads) + tiers.lexical_width(variables)

    def token_shape(self, task: Task, variables: Variables) -> tuple[int, int]:
        return self.mtsan.token_shape(variables)

    def check(self, task: Task, variables: Variables) -> None:
        if not variables.notes:
            raise ValueError('model.kind = "mtsan" reads text, so it needs variables.notes')
        if task.is_hourly or variables.series:
            raise ValueError('model.kind = "mtsan" reads neither series nor hourly examples')


def tiers_of(study: Study) -> Mtsan | None:
    """Returns the settings of the study's tiers, or None if its backbone is not MTSAN."""
    return study.model.mtsan if isinstance(study.model, MtsanModel) else None
