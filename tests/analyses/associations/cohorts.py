"""Made-up cohorts whose coefficients are known, and studies of them with careless settings."""

import numpy as np
import polars as pl

from wardfed.analyses.analysis import findings_in
from wardfed.data.mapping import Mapping
from wardfed.learning.in_process import run_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples
from wardfed_coordinator.predictions.data_frames import read_frame
from wardfed_coordinator.simulation.members import load_study_for

SITES = 3
TRUTH = {"marker": 0.05, "acidity": -3.0, "ward=b": 0.5, "ward=c": -0.4}
TASKS = {
    "logistic": {"outcome": "ill"},
    "linear": {"kind": "regression", "outcome": "cost", "typical": [90, 91], "log": True},
    "hazards": {"kind": "survival", "outcome": "died", "time": "days", "horizon": 365},
}
# A model would see the marker's logarithm, cut to a sliver, and tripled.
VARIABLES = {
    "static": {
        "marker": {"normal": [49, 51], "plausible": [1, 5000], "log": True, "weight": 3},
        "acidity": {"plausible": [0, 100]},
    },
    "categories": {"ward": {"levels": ["a", "b", "c"], "weight": 0.5}},
}


def table_of(patients, seed=0):
    random = np.random.default_rng(seed)
    marker = random.normal(50, 10, patients).clip(2)
    acidity = 7.4 - 0.003 * (marker - 50) + random.normal(0, 0.08, patients)
    ward = random.choice(["a", "b", "c"], patients, p=[0.15, 0.6, 0.25])
    effects = np.array(list(TRUTH.values())) @ [marker - 50, acidity - 7.4, ward == "b", ward == "c"]
    days = 900 * random.exponential(np.exp(-effects)) ** 2  # The hazard falls steeply.
    followed = random.uniform(0, 900, patients)
    outcomes = {
        "ill": (effects - 1 > random.logistic(size=patients)).astype(int),
        "cost": 100 + effects + random.normal(0, 2, patients),
        "died": (days < followed).astype(int),
        "days": np.minimum(days, followed),
    }
    return pl.DataFrame({"marker": marker, "acidity": acidity, "ward": ward, **outcomes})


def study_keys(regression, variables=VARIABLES, **task):
    task = {"index_event": "row", "window_hours": 0, "horizon_hours": 0} | TASKS[regression] | task
    return {"name": "made up", "task": task, "variables": variables}


def study_for(regression, *overrides, variables=VARIABLES, **task):
    keys = study_keys(regression, variables, **task) | {"purpose": "associations"}
    return load_study_for(keys, overrides, SITES)


def examples_of(table, study):
    return build_examples(read_frame(table, labelled=True, mapping=Mapping()).parts(), study)


def fitted(plan, examples):
    """Returns the findings, with the coefficients by term as well."""
    findings = findings_in(run_in_process(plan, [examples, *[examples.take(np.arange(0))] * (SITES - 1)]), SITES)
    return findings | {one["term"]: one for one in findings["coefficients"]}


def exactly_fitted(study, table):
    return fitted(Plan.without_privacy(study), examples_of(table, study))
