"""What a study of ECG beats says about its input and its network."""

from typing import Annotated

from pydantic import Field

from wardfed.dictionary.schema import EventCode
from wardfed.modalities.ecg.measures import MEASURES
from wardfed.settings import Settings
from wardfed.study.variables import Signal
from wardfed.tasks.task import Task

# A beat is this many samples at this rate, of which some come before its R peak.
SAMPLES, RATE, BEFORE = 128, 180, 48
TRACES = ("beat", "difference from the usual beat", "second lead", "second lead's difference")
PATCHES = 8  # Each transformer's tokens.

_Lead = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9 _-]{0,39}$")]


class Beats(Signal):
    """The `[variables.beats]` table."""

    code: EventCode = "beat"
    # Of each list, a record gives the first that it has.
    leads: list[_Lead] = Field(default=["MLII", "II"], min_length=1, max_length=20)
    second_leads: list[_Lead] = Field(default=["V1", "V2", "V5", "V4", "V3", "V6"], max_length=20)

    unit = "beat"

    @property
    def summary_names(self) -> list[str]:
        return [f"beat.{name}" for name in MEASURES]

    @property
    def token_names(self) -> list[str]:
        return [f"sample.{at - BEFORE}" for at in range(SAMPLES)]

    @property
    def token_shape(self) -> tuple[int, int]:
        return len(TRACES), SAMPLES

    def unmet_needs(self, task: Task, backbone: str) -> list[str]:
        needs = {
            'model.kind = "danin" or "linear"': backbone in ("danin", "linear"),
            f'task.index_event = "{self.code}"': task.index_event == self.code,
            'task.kind = "multi-class"': task.class_levels,
            "task.window_hours = 0, and no task.examples, include, lookback_hours or gap_hours": not (
                task.span_hours or task.gap_hours or task.include or task.examples != "first"
            ),
        }
        return [need for need, is_met in needs.items() if not is_met]


class Danin(Settings):
    """The `[model.danin]` table."""

    # While training, of what is fused: the share that is dropped, and the deviation of the noise on the measures.
    dropout: float = Field(default=0.2, ge=0, le=0.9)
    jitter: float = Field(default=0.2, ge=0, le=2)
    # The share of beats that training judges by their measures alone. A prediction mixes both judgements likewise.
    branch_dropout: float = Field(default=0.45, ge=0, le=0.9)
