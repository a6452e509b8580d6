"""The `[analysis]` table of a validation. The model stands in the study, so its digest pins it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from wardfed.dictionary.schema import EventCode
from wardfed.identity.names import MemberName
from wardfed.limits import MOST_SITES
from wardfed.study.analysis import AnalysisSettings
from wardfed.study.variables import Direction
from wardfed.tasks.wording import joined

if TYPE_CHECKING:
    from wardfed.study.schema import Study

MOST_MODEL_BYTES = 600_000  # In base64, and with the rest of a study, they must fit in a settings file.


class ValidationSettings(AnalysisSettings):
    """The model to judge, and any existing score to compare it with. The study's variables are the model's."""

    source: str = Field(pattern=r"^[0-9a-f]{64}$")  # The model's digest.
    trained_at: list[MemberName] = Field(max_length=MOST_SITES)
    threshold: float = Field(default=0.5, gt=0, lt=1)
    score: EventCode | None = None  # One of the static numbers.
    score_direction: Direction = "raises"
    score_is_input: bool = False  # Otherwise the model does not see it.
    tensors: str = Field(max_length=MOST_MODEL_BYTES * 4 // 3)  # In the safetensors format, in base64.

    runs_network = True

    def check(self, study: Study) -> None:
        if self.score and self.score not in study.variables.static:
            raise ValueError(f"analysis.score: {self.score!r} must be a number with one value for each example")
        if self.score and (study.task.outputs > 1 or study.task.is_numeric):
            raise ValueError("analysis.score needs a binary or a survival task")

    def shared_sites(self, study: Study) -> list[str]:
        """Returns the study's members that also trained the model."""
        return [name for name in study.members if name in self.trained_at]

    def cautions(self, study: Study) -> list[str]:
        if not (shared := self.shared_sites(study)):
            return []
        return [
            f"This is no external validation: {joined(shared, 'and')} also trained the model. Patients whom it "
            "learnt from may be among those it is judged on, which flatters it."
        ]

    def in_words(self, study: Study) -> str:
        beside = f", beside the score {self.score}" if self.score else ""
        groups = f", overall and by {joined(list(by), 'and')}" if (by := study.evaluation.subgroups) else ""
        return (
            f"It judges a finished model ({study.model_name}) on all these records{groups}{beside}. The coordinator "
            f"gives its digest as {self.source}. This site cannot check where its weights came from."
        )
