"""Made-up times to an event, with a known hazard for each patient."""

import numpy as np

TASK = {"kind": "survival", "time": "futime", "horizon": 1, "window_hours": 0, "horizon_hours": 0}


def lifetimes(scores, random, shape=1.0, latest_censoring=2.0):
    """The times, in horizons, and which of them are events. `scores` are log cumulative hazards at the horizon."""
    times = (random.exponential(size=len(scores)) / np.exp(scores)) ** (1 / shape)
    censorings = random.uniform(0, latest_censoring, len(scores))
    return np.minimum(times, censorings), times <= censorings


def labels_of(times, is_event):
    return np.where(times > 1, -1, np.where(is_event, 1, -1) * times.clip(1e-9)).astype(np.float32)
