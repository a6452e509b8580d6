"""A study that magnifies the last bit of a score, and what its model tells of one patient.

All its patients have the outcome, and the model starts so sure of it that the error is one or two units of
float32's rounding. Huge features turn a unit into half a clip norm. A vector kernel and its scalar tail can come
down on different sides, so in passes as wide as their patients, one more would switch the gradients of many.
"""

import functools
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import nn

from wardfed.data.events import NOMINAL_ADMISSION, as_events
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples
from wardfed.models.weights import get_weights
from wardfed.study.schema import Study

_OTHERS = 31  # One short of whole vectors, with AVX2 and with AVX-512.
_UNIT, _EDGE = 2.0**-23, 15.53692  # Below this score, the error is two units.
_VARIABLES = ["aa", "bb", "cc"]


class RoundingAttack:
    def __init__(self) -> None:
        self.plan = Plan.of(study := _study(*(settings_on_the_edge() or (_EDGE, 0.0))))
        self._everyone = build_examples(_events(_OTHERS + 1), study)

    def observe(self, is_in: bool) -> list[float]:
        """How far the model has moved along the patients' common features."""
        nobody, cohort = (self._everyone.take(np.arange(count)) for count in (0, _OTHERS + is_in))
        network = train_in_process(self.plan, [cohort, nobody, nobody]).network()
        features = network.inputs(torch.from_numpy(cohort.summaries[0])).numpy()
        return [float(get_weights(network.wide)[:-1] @ features / np.linalg.norm(features))]


@functools.cache
def settings_on_the_edge() -> tuple[float, float] | None:
    """An offset and a damping at which this CPU's kernels disagree, if there are any."""

    def errors(offset: float, damping: float, patients: int) -> float:
        scores = torch.full((patients,), offset)
        return float(1 - (scores - damping * nn.functional.softplus(scores - (offset + 1))).sigmoid()[-1])

    # Where the offset's last bit is set, the knee is not exactly 1 above it, and the kernels differ in its softplus.
    for offset in np.linspace(_EDGE + 0.05, _EDGE + 0.25, 200, dtype=np.float32).tolist():
        one_unit, two_units = 0.0, 0.9
        for _ in range(30):
            middle = (one_unit + two_units) / 2
            one_unit, two_units = (one_unit, middle) if errors(offset, middle, 64) > _UNIT else (middle, two_units)
        for damping in (one_unit, two_units):
            if errors(offset, damping, _OTHERS) != errors(offset, damping, _OTHERS + 1):
                return offset, damping
    return None


def _study(offset: float, damping: float) -> Study:
    number = {"normal": [1, 2], "plausible": [0, 1000], "weight": 10, "mean": -100, "deviation": 1e-6}
    table: dict[str, Any] = {
        "name": "rounding",
        "task": {"index_event": "start", "outcome": "outcome", "window_hours": 0},
        "variables": {"scaling": "z-score", "series": dict.fromkeys(_VARIABLES, number)},
        "model": {"kind": "linear", "logit_offset": offset, "damping": damping},
        "training": {"rounds": 1, "sample_rate": 1.0, "clip_norm": 3e-3},
        "evaluation": {"holdout": 0},
    }
    return Study.checked(table, "The audit's study").with_members(["site-1", "site-2", "site-3"])


def _events(patients: int) -> pl.DataFrame:
    values = pl.DataFrame({"code": ["start", "outcome", *_VARIABLES], "numeric_value": [None, 1, 50, 50, 50]})
    rows = pl.DataFrame({"subject_id": np.arange(patients)}).join(values, how="cross")
    return as_events(rows.with_columns(time=NOMINAL_ADMISSION))
