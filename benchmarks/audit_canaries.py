"""Studies in which each patient leaks all that ε allows, and the records of those patients."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from wardfed.data.events import NOMINAL_ADMISSION, as_events
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.settings import read_toml
from wardfed.study.schema import Study
from wardfed.study_files.loading import template_path

CANARIES = 1000  # In one run.
_STAYS = 2  # So that clipping by stay, in place of by patient, shows.
_SHARED_CODES = 128


@dataclass(frozen=True)
class Canaries:
    plan: Plan
    examples: Examples  # Of all of them, whether or not a run includes them.

    @classmethod
    def of(cls, algorithm: str) -> "Canaries":
        """A canary has a code of its own. A tree asks about few codes, so there each has a random half of them."""
        if algorithm == "trees":
            has_code = np.random.default_rng(0).random((CANARIES, _SHARED_CODES)) < 0.5
        else:
            has_code = np.eye(CANARIES, dtype=np.bool_)
        study = _study(algorithm, has_code.shape[1])
        return cls(Plan.of(study), build_examples(_events(*has_code.nonzero()), study))


def _study(algorithm: str, codes: int) -> Study:
    """The model starts sure that nobody dies, and every canary does. So each stays at the clip norm throughout."""
    default = read_toml(template_path("icu-mortality"))["privacy"]
    table: dict[str, Any] = {
        "name": "audit",
        "task": {
            "index_event": "start",
            "outcome": "outcome",
            "examples": "each",
            "most_examples": _STAYS,
            "window_hours": 0,
        },
        "variables": {
            "codes": {"finding": {"vocabulary": [f"c{code}" for code in range(codes)], "weight": 10}},
            "count_earlier": False,
            "scaling": "reference",
        },
        "model": {"kind": "linear", "logit_offset": -20},
        "training": {"rounds": 30, "sample_rate": 0.5, "clip_norm": 5, "learning_rate": 1e-3},
        # A small norm keeps the noisy centre from taking a part of each canary's clip norm.
        "privacy": {"epsilon": default["epsilon"], "delta": default["delta"], "statistics_norm": 0.01},
        "evaluation": {"holdout": 0},
    }
    sites = 3
    if algorithm == "self-set":
        table["training"] = {"rounds": 10, "sample_rate": 1}  # In so few, the model stays sure.
    if algorithm == "fedavg":
        # Each site adds the full noise, so a second honest one would hide a fault in the first one's.
        sites = 2
        table["training"] |= {"algorithm": "fedavg", "rounds": 15, "momentum": 0}
        table["privacy"] |= {"statistics_share": 1e-3}
    if algorithm == "trees":
        table["trees"] = {"rounds": 10, "depth": 8, "learning_rate": 1e-3, "share": 0.95}
        table["training"] |= {"rounds": 1}
        table["privacy"] |= {"statistics_share": 1e-3}
    return Study.checked(table, "The audit's study").with_members([f"site-{site}" for site in range(1, sites + 1)])


def _events(canary: np.ndarray, code: np.ndarray) -> pl.DataFrame:
    findings = pl.DataFrame({"subject_id": canary, "text_value": [f"c{one}" for one in code]})
    patients = pl.DataFrame({"subject_id": np.arange(CANARIES)})
    stay = [
        patients.with_columns(code=pl.lit("start")),
        findings.with_columns(code=pl.lit("finding")),
        patients.with_columns(code=pl.lit("outcome"), numeric_value=1),
    ]
    times = (NOMINAL_ADMISSION + timedelta(days=day) for day in range(_STAYS))
    return pl.concat(as_events(part.with_columns(time=time)) for time in times for part in stay)
