"""A made-up ICU cohort for the demo and the tests. It describes no real person and no real hospital.

Each patient has a hidden state per organ system that drifts over two days. The states move the
measurements, and where they end decides the risk of death.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import expit

from wardfed.data.events import NOMINAL_ADMISSION, as_events
from wardfed.study_files.loading import load_study

DEMO_PATIENTS = 15_000
_RISK_BY_SYSTEM = {"circulation": 0.7, "lungs": 0.6, "kidneys": 0.6, "liver": 0.4, "brain": 0.9, "infection": 0.5}


class _Sign(NamedTuple):
    system: str
    shift: float  # Reference widths per deviation of the system's state.
    readings: float  # The mean number in two days.


_SIGNS = {
    "heart_rate": _Sign("circulation", 0.25, 24),
    "systolic_pressure": _Sign("circulation", -0.25, 16),
    "mean_pressure": _Sign("circulation", -0.25, 16),
    "lactate": _Sign("circulation", 0.4, 1.5),
    "ph": _Sign("circulation", -0.3, 3),
    "respiratory_rate": _Sign("lungs", 0.4, 12),
    "pao2": _Sign("lungs", -0.25, 3),
    "paco2": _Sign("lungs", 0.3, 3),
    "urea_nitrogen": _Sign("kidneys", 0.5, 3),
    "creatinine": _Sign("kidneys", 0.5, 3),
    "urine_output": _Sign("kidneys", -0.3, 16),
    "potassium": _Sign("kidneys", 0.15, 3),
    "bilirubin": _Sign("liver", 0.5, 0.8),
    "albumin": _Sign("liver", -0.3, 0.6),
    "ast": _Sign("liver", 0.5, 0.8),
    "glasgow_coma_score": _Sign("brain", -0.7, 12),
    "temperature": _Sign("infection", 0.3, 12),
    "white_cells": _Sign("infection", 0.4, 3),
    "platelets": _Sign("infection", -0.3, 3),
    "sodium": _Sign("kidneys", 0.0, 3),
    "glucose": _Sign("infection", 0.1, 3),
    "haematocrit": _Sign("circulation", -0.1, 4),
}


def synthetic_icu_events(patients: int) -> pl.DataFrame:
    """Returns the events of so many made-up patients, for `icu-mortality`. The same number gives the same events."""
    study = load_study("icu-mortality")
    task, random = study.task, np.random.default_rng(0)
    everyone, at_admission = np.arange(patients), np.zeros(patients)
    frailty = random.normal(size=patients)
    start = {system: 0.4 * frailty + 0.9 * random.normal(size=patients) for system in _RISK_BY_SYSTEM}
    drift = {system: 0.6 * random.normal(size=patients) for system in _RISK_BY_SYSTEM}
    age = np.clip(64 + 5 * frailty + 15 * random.normal(size=patients), 18, 90).round()
    logit = sum(risk * (start[system] + drift[system]) for system, risk in _RISK_BY_SYSTEM.items())
    died = random.random(patients) < expit(logit + 0.03 * (age - 64) - 3.3)

    parts = [
        _events(task.index_event, everyone, at_admission, np.full(patients, np.nan)),
        _events(task.outcome, everyone, np.full(patients, np.nan), died),
        _events("age", everyone, at_admission, age),
        _events("gender", everyone, at_admission, random.integers(0, 2, patients)),
        _events("icu_type", everyone, at_admission, random.integers(1, 5, patients)),
    ]
    for code, sign in _SIGNS.items():
        patient = np.repeat(everyone, random.poisson(sign.readings, patients))
        elapsed = random.random(len(patient))
        state = start[sign.system][patient] + drift[sign.system][patient] * elapsed
        habit = 0.3 * random.normal(size=patients)[patient]
        widths = sign.shift * state + habit + 0.25 * random.normal(size=len(patient))
        variable = study.variables.series[code]
        assert variable.normal is not None
        low, high = np.log(variable.normal) if variable.log else variable.normal
        value = (low + high) / 2 + widths * (high - low)
        value = np.clip(np.exp(value) if variable.log else value, *variable.plausible).round(2)
        parts.append(_events(code, patient, np.floor(elapsed * task.window_hours * 60), value))
    return pl.concat(parts)


def _events(
    code: str, patient: NDArray[np.integer], minute: NDArray[np.floating], value: NDArray[np.generic]
) -> pl.DataFrame:
    frame = pl.DataFrame({"subject_id": patient + 1, "minute": minute, "numeric_value": value}, nan_to_null=True)
    time = NOMINAL_ADMISSION + pl.duration(minutes=pl.col("minute").cast(pl.Int64))
    return as_events(frame.with_columns(time=time, code=pl.lit(code)))
