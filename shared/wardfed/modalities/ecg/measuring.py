"""One record's beats, each set against its neighbours and the record's usual beat. No label is read.

People's beats differ more than their classes do, so this is what carries over to a patient who was not trained on.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import median_filter, percentile_filter, uniform_filter1d

from wardfed.modalities.ecg.measures import ABOVE_ANY_CORRELATION, MEASURES, MOST_FEATURE
from wardfed.modalities.ecg.settings import BEFORE, SAMPLES

Floats = NDArray[np.floating]

_SHORTEST_RR, _LONGEST_RR, _USUAL_RR = 0.2, 3.0, 0.8
# In beats.
_CLOSEST, _LOCAL, _NEARBY, _MINUTES = 11, 17, 41, 301
_LEAST_VARIATION = 0.03
_LEAST_MILLIVOLTS, _MOST_TRACE = 0.2, 8.0
_MOST_SHIFT, _LEAST_LIKENESS_TO_MOVE = 12, 0.7
_WAVES = {"p": slice(BEFORE - 46, BEFORE - 12), "qrs": slice(BEFORE - 14, BEFORE + 18), "t": slice(BEFORE + 18, -16)}
_WIDEST_QRS = slice(BEFORE - 20, BEFORE + 28)


def measure_beats(
    seconds: Floats, after_gap: NDArray[np.bool_], kept: NDArray[np.bool_], first: Floats, second: Floats
) -> tuple[Floats, Floats]:
    """Returns the summaries and traces of the beats that are `kept`, from their samples in two leads.

    All beats count in the rhythm.
    """
    logs = {name: values[kept] for name, values in _timing(seconds, after_gap).items()}
    # An early beat is the likeliest to be ectopic, and in bigeminy every other one is.
    is_calm = logs["before"] >= min(0.0, float(np.median(logs["before"])))
    traces, aligned = [], _alignment(first, is_calm)
    for prefix, marked in (("", first), ("second_", second)):
        beats = np.take_along_axis(marked, aligned, 1)
        usual = np.median(beats[is_calm], axis=0)
        span = max(float(np.ptp(usual)), _LEAST_MILLIVOLTS)
        beats, usual = beats / span, usual / span
        logs |= {prefix + name: values for name, values in _shape(beats, usual, is_calm).items()}
        traces += [beats, beats - usual]
    summaries = np.column_stack([measure.scale * logs[name] for name, measure in MEASURES.items()])
    return summaries.clip(-MOST_FEATURE, MOST_FEATURE), np.stack(traces, 1).clip(-_MOST_TRACE, _MOST_TRACE)


def _alignment(beats: Floats, is_calm: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Returns which samples to take of each beat. One like the usual beat, but marked on another peak, is moved."""
    qrs, shifts, moved = _WAVES["qrs"], np.arange(-_MOST_SHIFT, _MOST_SHIFT + 1), beats
    for _ in range(2):  # The first usual beat is blurred by the very beats that need moving.
        usual = np.median(moved[is_calm, qrs], axis=0)
        fits = np.column_stack([_unlikeness(beats[:, qrs.start + by : qrs.stop + by], usual) for by in shifts])
        samples = (np.arange(SAMPLES) + shifts[fits.argmin(1), None]).clip(0, SAMPLES - 1)
        moved = np.take_along_axis(beats, samples, 1)
    is_usual = fits.min(1) < np.log(ABOVE_ANY_CORRELATION - _LEAST_LIKENESS_TO_MOVE)
    return np.where(is_usual[:, None], samples, np.arange(SAMPLES))


def _timing(seconds: Floats, after_gap: NDArray[np.bool_]) -> dict[str, Floats]:
    """Returns the logs of the timing measures. An unknown interval, at either end or across a gap, is the usual one."""
    intervals, is_known = np.log(np.diff(seconds).clip(_SHORTEST_RR, _LONGEST_RR)), ~after_gap[1:]
    usual = np.median(intervals[is_known]) if is_known.any() else np.log(_USUAL_RR)
    padded = np.pad(np.where(is_known, intervals, usual), 2, constant_values=usual)
    previous, before, after, following = (padded[start : start + len(seconds)] for start in range(4))
    # An early beat and its pause add up to about two ordinary intervals.
    pace = np.logaddexp(before, after) - np.log(2)
    local, record = median_filter(pace, _LOCAL), np.median(pace)
    changes = abs(before - previous)
    variation = percentile_filter(changes, 30, _NEARBY)
    # Ectopic beats make a few lengths of interval, which come again. Fibrillation makes all lengths.
    nearby, third = np.sort(sliding_window_view(np.pad(before, _NEARBY // 2, "symmetric"), _NEARBY)), _NEARBY // 3 + 1
    return {
        "before": before - local,
        "after": after - local,
        "before_minutes": before - median_filter(pace, _MINUTES),
        "before_record": before - record,
        "after_record": after - record,
        "before_longest": before - percentile_filter(before, 85, _NEARBY),
        "before_previous": before - previous,
        "after_next": after - following,
        "interval": before,
        "variation": variation,
        "median_variation": median_filter(changes, _NEARBY),
        "close_variation": percentile_filter(changes, 30, _CLOSEST),
        "close_median_variation": median_filter(changes, _CLOSEST),
        "scatter": (nearby[:, third:] - nearby[:, :-third]).min(1),
        "prematurity": (before - local) * _LEAST_VARIATION / (variation + _LEAST_VARIATION),
    }


def _shape(beats: Floats, usual: Floats, is_calm: NDArray[np.bool_]) -> dict[str, Floats]:
    """Returns the logs of the shape measures in one lead."""
    logs = {}
    for name, wave in _WAVES.items():
        distance = np.log((beats[:, wave] - usual[wave]).std(1) + 0.005)
        logs[f"{name}_distance"] = distance - np.median(distance[is_calm])
        logs[f"{name}_likeness"] = _unlikeness(beats[:, wave], usual[wave])
    for name, size in (("width", _width), ("slowness", _slowness), ("height", _height)):
        logs[name] = np.log(size(beats[:, _WIDEST_QRS]) / size(usual[_WIDEST_QRS]))
    # In a noisy record even a normal beat is unlike the usual one.
    logs["nearby_likeness"] = median_filter(logs["qrs_likeness"], _LOCAL)
    logs["record_likeness"] = np.full(len(beats), np.quantile(logs["qrs_likeness"][is_calm], 0.75))
    # In atrial fibrillation no P wave comes twice, and an early beat is still a normal one.
    p_waves = beats[:, _WAVES["p"]]
    logs["p_steadiness"] = median_filter(_unlikeness(p_waves, np.roll(p_waves, 1, axis=0)), _LOCAL)
    averaged, single = uniform_filter1d(p_waves, _LOCAL, axis=0).std(1), median_filter(p_waves.std(1), _LOCAL)
    logs["p_in_average"] = np.log((averaged + 0.002) / (single + 0.002))
    complexes = np.vstack([usual, beats, usual])[:, _WAVES["qrs"]]
    neighbours = _unlikeness(complexes[1:], complexes[:-1])
    return logs | {"like_previous": neighbours[:-1], "like_next": neighbours[1:]}


def _unlikeness(one: Floats, other: Floats) -> Floats:
    one, other = one - one.mean(-1, keepdims=True), other - other.mean(-1, keepdims=True)
    correlation = (one * other).sum(-1) / np.sqrt((one**2).sum(-1) * (other**2).sum(-1) + 1e-9)
    logs: Floats = np.log(ABOVE_ANY_CORRELATION - correlation)
    return logs


def _width(complexes: Floats) -> Floats:
    """Returns how far in time the steep parts are spread."""
    steepness = np.diff(complexes) ** 2 + 1e-7
    shares, times = steepness / steepness.sum(-1, keepdims=True), np.arange(steepness.shape[-1])
    middle = (shares * times).sum(-1, keepdims=True)
    spread: Floats = np.sqrt((shares * (times - middle) ** 2).sum(-1)) + 0.3
    return spread


def _slowness(complexes: Floats) -> Floats:
    size, slope = (np.sqrt((part**2).mean(-1)) for part in (complexes, np.diff(complexes)))
    ratio: Floats = (size + 0.005) / (slope + 0.002)
    return ratio


def _height(complexes: Floats) -> Floats:
    height: Floats = np.ptp(complexes, axis=-1) + 0.05
    return height
