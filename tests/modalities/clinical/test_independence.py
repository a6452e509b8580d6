"""A patient's features are the same to the last bit, whoever else is there: a study can magnify one bit."""

from typing import get_args

import numpy as np
import polars as pl
import pytest

from tests.data.made_up import write_tables
from tests.support import study_of
from wardfed.data.formats import read_events
from wardfed.modalities.examples import build_examples
from wardfed.study.variables import Summary

PATIENTS = 12
UNITS = {"glucose": ["mmol/L", "mg/dL", None], "temperature": ["°F", "°C", None], "gcs_eye": [None]}
UNITS |= {name: [None] for name in ("gcs_verbal", "gcs_motor", *(f"other{number}" for number in range(9)))}
NUMBER = {"normal": [20, 170], "plausible": [0.001, 1e4]}
SERIES = {name: NUMBER | {"log": at % 2 == 0, "weight": 0.7} for at, name in enumerate([*UNITS, "gcs"])}
TASKS = {
    "first": {"token_hours": 5},
    "each": {"examples": "each", "label": "days-until", "kind": "regression", "typical": [1, 9]},
    "hourly": {"examples": "hourly"},
}


def rows_of(patient):
    """Of very different sizes, so that a patient's values fall at every place in a vector and in its tail."""
    chance, keys = np.random.default_rng(patient), {"patient_id": patient}
    rows = [keys | {"hours": hour, "code": code} for hour, code in [(0, "start"), (3.3, "start"), (99.7, "outcome")]]
    rows.append(keys | {"hours": -chance.uniform(2e5, 7e5), "code": "birth"})
    for hour in chance.uniform(-5, 30, 1 + patient**2 % 23).round(2):
        for code in (code for code in UNITS if chance.random() < 0.8):
            value, unit = f"{chance.lognormal(4, 1):.5f}", chance.choice(UNITS[code])
            rows.append(keys | {"hours": hour, "code": code, "value": value, "unit": unit})
    return [{"value": None, "unit": None} | row for row in rows]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Everyone, everyone but the first, and each patient alone. Each is read apart."""
    groups = [range(PATIENTS), range(1, PATIENTS), *([patient] for patient in range(PATIENTS))]
    folders = (
        write_tables(tmp_path_factory.mktemp("table"), {"table": [row for one in group for row in rows_of(one)]})
        for group in groups
    )
    return [read_events(folder, "table").frame() for folder in folders]


@pytest.mark.parametrize("examples", TASKS)
def test_a_patients_bits_are_the_same_alone_and_among_others(tables, examples):
    static = {"age": NUMBER | {"knots": [30, 50, 70]}}
    variables = {"series": SERIES, "static": static, "summaries": list(get_args(Summary))}
    study = study_of({"window_hours": 25, "lookback_hours": 5, "label": "occurs"} | TASKS[examples], variables)
    everyone, *others = (build_examples(events, study) for events in tables)
    assert len(set(everyone.patient_ids)) == PATIENTS
    assert np.count_nonzero(everyone.summaries) > everyone.summaries.size / 3
    for fewer in [*others, build_examples(tables[0].sample(fraction=1, shuffle=True, seed=0), study)]:
        own = everyone.take(pl.Series(everyone.patient_ids.tolist()).is_in(fewer.patient_ids.tolist()).to_numpy())
        for part in ("summaries", "tokens", "labels"):
            np.testing.assert_array_equal(getattr(fewer, part).view(np.uint32), getattr(own, part).view(np.uint32))
