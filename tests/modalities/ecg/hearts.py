"""Invented ECG records: a beat is a few bell curves, and an ectopic one is early, wide, or both."""

from unittest import mock

import numpy as np
import wfdb

from wardfed.data.formats import read_events
from wardfed.modalities.examples import build_examples
from wardfed.privacy import randomness
from wardfed_coordinator.simulation.members import load_study_for

# For each symbol: its interval as a share of the usual, and its waves' times, widths and heights.
_NORMAL = [(-0.17, 0.02, 0.15), (0, 0.011, 1.2), (0.03, 0.01, -0.3), (0.26, 0.04, 0.3)]
_VENTRICULAR = [(0, 0.03, -1.4), (0.24, 0.06, 0.5)]
_KINDS = {
    "N": (1, _NORMAL),
    "A": (0.62, _NORMAL[1:]),
    "V": (0.65, _VENTRICULAR),
    "F": (1, [(at, width, height / 2) for at, width, height in _NORMAL + _VENTRICULAR]),
    "/": (1, [(0, 0.04, 1.0)]),
}
PATTERN = "NNNVNNNNANNNFNNN"


def beat_study(*overrides, sites=3):
    return load_study_for("ecg-beats", overrides, sites)


def write_record(
    folder, name, symbols=PATTERN * 2, *, seed=0, rate=360, leads=("MLII", "V1"), unit="mV", annotated=True, gap=None
):
    """Returns the beats' samples. The first two leads differ, whatever their order and the other leads' names."""
    random = np.random.default_rng(seed)
    pace, size = random.uniform(0.75, 0.95), random.uniform(0.8, 1.3)
    peaks = np.round(np.cumsum([pace * _KINDS[one][0] * random.normal(1, 0.01) for one in symbols]) * 20) / 20
    times = np.arange(round((peaks[-1] + 1.5) * rate)) / rate
    signal = sum(
        size * height * np.exp(-(((times - peak - at) / width) ** 2) / 2)
        for peak, symbol in zip(peaks, symbols, strict=True)
        for at, width, height in _KINDS[symbol][1]
    ) + 0.2 * np.sin(0.8 * times)
    signals = np.column_stack([signal * (1 if lead.upper() in ("MLII", "II") else -0.5) for lead in leads])
    if gap is not None:
        signals[abs(times - peaks[gap]) < 0.02] = np.nan
    write_signals(folder, name, rate, dict(zip(leads, signals.T, strict=True)), unit=unit)
    samples = np.rint(peaks * rate).astype(int)
    if annotated:
        wfdb.wrann(name, "atr", np.r_[1, samples], ["+", *symbols], write_dir=str(folder))
    return samples


def steady_ecg(seconds, rate, *, interval=0.8, noise=0.01, t_wave=0.3, blocked=()):
    """One lead of normal beats, in whole microvolts, and their samples. A blocked beat has only its P wave."""
    times, peaks = np.arange(seconds * rate) / rate, np.arange(0.8, seconds - 1.3, interval)
    waves = [*_NORMAL[:3], (min(0.26, 0.45 * interval), 0.035, t_wave)]
    signal = noise * np.random.default_rng(0).normal(size=len(times))
    for beat, peak in enumerate(peaks):
        for at, width, height in waves[: 1 if beat in blocked else None]:
            signal += height * np.exp(-(((times - peak - at) / width) ** 2) / 2)
    return signal.round(3), np.rint(np.delete(peaks, list(blocked)) * rate).astype(int)


def write_signals(folder, name, rate, leads, *, unit="mV", storage="16", gain=1000):
    """`leads` has each signal in mV by its name, and `gain` is the steps in one mV."""
    per_millivolt = {"mV": 1, "uV": 1000, "mmHg": 1}[unit]
    folder.mkdir(parents=True, exist_ok=True)
    wfdb.wrsamp(
        name,
        rate,
        [unit] * len(leads),
        list(leads),
        np.column_stack(list(leads.values())) * per_millivolt,
        fmt=[storage] * len(leads),
        adc_gain=[gain / per_millivolt] * len(leads),
        baseline=[0] * len(leads),
        write_dir=str(folder),
    )


def examples_in(folder, study=None, *, labelled=True, tally=None, mapping=None):
    events = read_events(folder, None, labelled=labelled, mapping=mapping)
    return build_examples(events.parts(), study or beat_study(), labelled=labelled, tally=tally)


def seeded_dropout(seed):
    """Within this block, the keys that no seed reaches come from one."""
    return mock.patch.object(randomness, "secrets", mock.Mock(token_bytes=np.random.default_rng(seed).bytes))
