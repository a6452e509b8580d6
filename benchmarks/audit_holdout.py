"""One canary in a whole run with a holdout, against the best test that the accounting allows for.

Trained on, it moves the gradient by the clip norm. Held out, it moves the evaluation by as much. Nobody else is in the
cohort, and the first site takes its own noise off each total.
"""

import math
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl
import torch

from wardfed.data.events import NOMINAL_ADMISSION, as_events
from wardfed.learning import in_process
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.recipe import initial_state
from wardfed.learning.state import Vector
from wardfed.learning.training import Training
from wardfed.modalities.examples import build_examples
from wardfed.study.schema import Study

CANARY = "canary"


class HoldoutAttack:
    def __init__(self) -> None:
        self.plan = Plan.of(study := _study())
        rows = pl.DataFrame({"code": ["start", "outcome", "mark"], "numeric_value": [None, 1, 1]})
        self._canary = build_examples(
            as_events(rows.with_columns(subject_id=pl.lit(CANARY), time=NOMINAL_ADMISSION)), study
        )
        self._nobody = self._canary.take(np.zeros(0, np.intp))
        self._in_both = LocalData(study, self._canary, torch.device("cpu"), self._canary)

    def observe(self, is_in: bool) -> list[float]:
        """The log likelihood ratio if the canary is trained on, if it is held out, and for the coin between them."""
        study, state, evidence = self.plan.study, initial_state(self.plan.study), {"train": 0.0, "holdout": 0.0}

        def opened(private_sum: PrivateSum, vectors: Sequence[Vector]) -> Vector:
            nonlocal state
            quantizer = private_sum.quantizer(len(vectors))
            own, honest = (quantizer.decode(quantizer.encode(vector)) for vector in vectors)
            moved = private_sum.contribute(state, self._in_both)
            evidence[private_sum.release.population] += (
                float(moved @ (honest - moved / 2)) / private_sum.full_deviation**2
            )
            state = private_sum.advance(state, own + honest)
            return own + honest

        with patch.object(in_process, "noised_total", opened), patch.object(Training, "result"):
            in_process.run_in_process(self.plan, [self._nobody, self._canary if is_in else self._nobody])
        trained, held_out, share = *evidence.values(), study.evaluation.holdout
        return [trained, held_out, float(np.logaddexp(math.log(1 - share) + trained, math.log(share) + held_out))]


def _study() -> Study:
    """The model starts sure that nobody dies, and the canary does."""
    table: dict[str, Any] = {
        "name": "holdout",
        "task": {"index_event": "start", "outcome": "outcome", "window_hours": 0},
        "variables": {"scaling": "reference", "categories": {"mark": [1]}},
        "model": {"kind": "linear", "logit_offset": -20},
        "training": {"rounds": 1, "sample_rate": 1.0, "clip_norm": 0.5, "learning_rate": 1e-3},
        "privacy": {"statistics_share": 1e-3, "statistics_norm": 0.01},
    }
    return Study.checked(table, "The audit's study").with_members(["site-1", "site-2"])
