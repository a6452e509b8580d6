"""A made-up survey in which the risk has a cliff, which trees can follow and a straight line cannot."""

import numpy as np
import polars as pl
import torch

from tests.support import study_of
from wardfed.data.events import NOMINAL_ADMISSION, as_events
from wardfed.learning.local import LocalData
from wardfed.learning.recipe import initial_state

NUMBER = {"normal": [40, 60], "plausible": [-100, 200]}
LEVELS = ["never", "once", "still"]
VARIABLES = {
    "imputation": "mean",
    "count_earlier": False,
    "static": {"sugar": NUMBER, "years": NUMBER | {"weight": 2, "knots": [30, 50, 70]}, "shoes": NUMBER},
    "categories": {"smoker": {"levels": LEVELS, "weight": 0.5}},
}
TREES = {"rounds": 12, "per_round": 4, "depth": 3}


def declaring(years="raises", smoker="raises", sugar=None):
    static = VARIABLES["static"]
    return {
        "static": static | {"years": static["years"] | {"direction": years}, "sugar": NUMBER | {"direction": sugar}},
        "categories": {"smoker": {"levels": LEVELS, "weight": 0.5, "direction": smoker}},
    }


def survey_study(variables=None, **tables):
    task = {"examples": "each", "window_hours": 0, "horizon_hours": 0}
    tables = {"model": {"kind": "dense", "logit_offset": -1}, "trees": TREES, "training": {"rounds": 5}} | tables
    return study_of(task, VARIABLES | (variables or {}), **tables)


def trained(plan, examples, seed=0):
    """On one site's examples, with seeded noise and no evaluation. The study must not sample."""
    state, random = initial_state(plan.study), np.random.default_rng(seed)
    local = LocalData(plan.study, examples, torch.device("cpu"))
    for one in plan.sums[: -1 if plan.study.evaluates else None]:
        state = one.advance(state, one.contribute(state, local) + random.normal(0, one.largest_deviation, one.length))
    return plan.result_from(state)


def survey_events(people, seed=0, patient=None):
    """One answer in five is missing, but for sugar. With `patient`, all rows are that one person's."""
    random = np.random.default_rng(seed)
    sugar, years, shoes = random.normal([[50], [60], [45]], 10, (3, people))
    smoker = random.choice(3, people, p=[0.6, 0.3, 0.1])
    logits = np.where(abs(sugar - 52) > 10, 1.5, -3) + (years - 60) / 15 + smoker / 2
    outcome = 1.0 * (random.random(people) < 1 / (1 + np.exp(-logits)))
    rows = pl.DataFrame({"row": np.arange(people)}).with_columns(
        subject_id=pl.lit(patient) if patient else pl.col("row").cast(pl.String),
        time=NOMINAL_ADMISSION + pl.duration(hours="row"),
    )
    parts = [rows.with_columns(code=pl.lit("start"))]
    levels = np.array(["Never", "once", "STILL"])[smoker]
    for code, values in {"sugar": sugar, "outcome": outcome, "years": years, "shoes": shoes, "smoker": levels}.items():
        part = rows.with_columns(pl.Series("text_value" if code == "smoker" else "numeric_value", values))
        is_given = (random.random(people) > 0.2) | (code in ("sugar", "outcome"))
        parts.append(part.with_columns(code=pl.lit(code)).filter(is_given))
    return pl.concat(map(as_events, parts))
