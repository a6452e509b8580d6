"""What a study of ECG beats says about its input and its network."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from wardfed.dictionary.schema import EventCode
from wardfed.modalities.ecg.measures import MEASURES, RULES
from wardfed.settings import Settings

if TYPE_CHECKING:
    from wardfed.study.schema import Study

# A beat is this many samples at this rate, of which some come before its R peak.
SAMPLES, RATE, BEFORE = 128, 180, 48
TRACES = ("beat", "difference from the usual beat", "second lead", "second lead's difference")
PATCHES = 8  # Each transformer's tokens.

_Lead = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9 _-]{0,39}$")]


class Beats(Settings):
    code: EventCode = "beat"
    # Of each list, a record gives the first that it has.
    leads: list[_Lead] = Field(default=["MLII", "II"], min_length=1, max_length=20)
    second_leads: list[_Lead] = Field(default=["V1", "V2", "V5", "V4", "V3", "V6"], max_length=20)

    @property
    def summary_width(self) -> int:
        return len(MEASURES)


class Danin(Settings):
    """The transformers' size is in `model.width`, `layers` and `heads`, and the fused features' in `model.fusion`."""

    # While training, of what is fused: the share that is dropped, and the deviation of the noise on the measures.
    dropout: float = Field(default=0.2, ge=0, le=0.9)
    jitter: float = Field(default=0.2, ge=0, le=2)
    # The share of beats that training judges by their measures alone. A prediction mixes both judgements likewise.
    branch_dropout: float = Field(default=0.45, ge=0, le=0.9)

    def token_shape(self, study: "Study") -> tuple[int, int]:
        return len(TRACES), SAMPLES

    def activations(self, study: "Study") -> int:
        model = study.model
        return 2 * PATCHES * model.width * model.layers + len(RULES) * (model.fusion + 1) // 4


def check_beats(study: "Study") -> None:
    """Raises ValueError where the study's other parts do not suit beats."""
    variables, task, model = study.variables, study.task, study.model
    if not variables.beats:
        if study.privacy.unit == "beat" or model.kind == "danin":
            raise ValueError('privacy.unit = "beat" and model.kind = "danin" need [variables.beats]')
        return
    needs = {
        'privacy.unit = "beat": each beat is clipped alone, so ε would not hold for a patient': (
            study.privacy.unit == "beat"
        ),
        'purpose = "model"': study.trains,
        'model.kind = "danin" or "linear"': model.kind in ("danin", "linear"),
        "model.fusion of 1 or more": model.fusion or model.kind != "danin",
        "to be the only variable": len(variables.names) == 1,
        f'task.index_event = "{variables.beats.code}"': task.index_event == variables.beats.code,
        'task.kind = "multi-class"': task.kind == "multi-class",
        "task.window_hours = 0, and no task.examples, include, lookback_hours or gap_hours": not (
            task.span_hours or task.gap_hours or task.include or task.examples != "first"
        ),
    }
    if unmet := [need for need, is_met in needs.items() if not is_met]:
        raise ValueError(f"variables.beats needs {'; and '.join(unmet)}")
