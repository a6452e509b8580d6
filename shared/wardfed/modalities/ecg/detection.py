"""Finds the beats in one lead, and the stretches in which beats may have been missed.

XQRS sets its threshold by the last beats that it found, so one tall artefact or a fall in gain would blind it for good.
It is therefore given a signal in which beats are about 1 high throughout, and nothing is much higher.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, median_filter
from scipy.signal import find_peaks
from wfdb.processing import XQRS, xqrs_detect

from wardfed.modalities.ecg.signal import (
    Envelope,
    Mask,
    Signal,
    constant_runs,
    remove_oscillation,
    resampled,
    runs,
    saturated,
)

Samples = NDArray[np.int64]

PAUSE_SECONDS = 3.0
_LEAST_SECONDS = 1
_XQRS_RATE = 180  # Its wavelet's width is fixed in samples. At higher rates it misses wide ventricular beats.
_LOWEST, _HIGHEST = 0.2, 1.3  # Of a beat, as shares of the level.
_T_WAVE_SECONDS = 0.36
_FAINT, _FAINT_LIKENESS = 0.12, 0.95  # A lower peak is a beat only if it is this like the beats beside it.
_LEAST_P_WAVES, _MOST_AVERAGED = 3, 1000
_COMPARED_SECONDS, _LEAST_LIKENESS = 0.2, 0.7
_LONG_INTERVAL, _LOCAL_BEATS = 1.5, 17
_FLAT_SECONDS = 0.3


class Detection(NamedTuple):
    """The samples at which beats were found in one lead, and the stretches that gave trouble."""

    samples: Samples
    signal: Signal  # Without the oscillations, and NaN where it cannot be read.
    oscillations: list[slice]
    unreadable: list[slice]
    pauses: list[slice]  # Readable, but without a beat.
    after_gap: Mask  # For each beat, whether one may have been missed just before it.


def is_usable(signal: Signal, rate: float) -> bool:
    """Says whether a signal has at least a second of valid samples."""
    return int(np.isfinite(signal).sum()) >= _LEAST_SECONDS * rate


def detect(signal: Signal, rate: float) -> Detection:
    """Finds the beats in a signal that `is_usable`, given in millivolts at `rate` samples a second."""
    signal, samples = signal.copy(), np.zeros(0, np.int64)
    envelope, oscillations = _blanked(signal, rate, saturated(signal, rate)), []
    if envelope and (oscillations := [one for one in envelope.crowded() if remove_oscillation(signal, rate, one)]):
        envelope = Envelope(signal, rate)
    if envelope and (artefacts := envelope.artefacts()):
        envelope = _blanked(signal, rate, artefacts)
    if envelope:
        samples = _without_p_waves(envelope.band, rate, _beats(envelope, rate))
        samples = _with_faint_beats(envelope.band, rate, samples)
        for stretch in envelope.crowded():
            if _is_noise(envelope.band, rate, samples[slice(*samples.searchsorted([stretch.start, stretch.stop]))]):
                signal[stretch] = np.nan
        samples = samples[np.isfinite(signal[samples])]
    return Detection(samples, signal, oscillations, *_gaps(signal, rate, samples))


def _blanked(signal: Signal, rate: float, stretches: list[slice]) -> Envelope | None:
    """Marks the stretches as invalid, in place. Returns the envelope of the rest, if enough is left."""
    for stretch in stretches:
        signal[stretch] = np.nan
    return Envelope(signal, rate) if is_usable(signal, rate) else None


def _beats(envelope: Envelope, rate: float) -> Samples:
    scale = np.maximum(envelope.level, maximum_filter1d(envelope.heights, 5) / _HIGHEST)
    levelled, ratio = resampled(envelope.band / envelope.by_sample(scale), rate, _XQRS_RATE)
    settings = XQRS.Conf(qrs_thr_init=2 * _LOWEST, qrs_thr_min=_LOWEST, t_inspect_period=_T_WAVE_SECONDS)
    found = xqrs_detect(levelled, _XQRS_RATE, conf=settings, verbose=False)
    samples: Samples = np.rint(found / ratio).astype(np.int64).clip(max=len(envelope.band) - 1)
    return samples


def _without_p_waves(band: Signal, rate: float, samples: Samples) -> Samples:
    """Drops runs of low peaks that are unlike the beats.

    When the ventricles stand still, the level falls to the P waves. After a fall in gain, beats keep their shape.
    """
    if not len(samples):
        return samples
    heights, is_kept = abs(band[samples]), np.ones(len(samples), np.bool_)
    is_low = heights < _LOWEST * np.median(heights)
    for run in runs(is_low, _LEAST_P_WAVES):
        usual, own = (_waves(band, rate, some).mean(0) for some in (samples[~is_low][:_MOST_AVERAGED], samples[run]))
        is_kept[run] = abs(np.corrcoef(usual, own)[0, 1]) > _FAINT_LIKENESS
    return samples[is_kept]


def _with_faint_beats(band: Signal, rate: float, samples: Samples) -> Samples:
    """Searches the long intervals again, for beats under a fall in gain that was too short for the level to follow."""
    found, apart = [samples], round(_T_WAVE_SECONDS * rate)
    for at in np.flatnonzero(_is_long(np.diff(samples))):
        start, ends = samples[at] + apart, samples[at : at + 2]
        heights = abs(band[start : max(start, ends[1] - apart)])
        peaks = start + find_peaks(heights, _FAINT * abs(band[ends]).mean(), distance=apart)[0]
        likeness = _waves(band, rate, peaks) @ _waves(band, rate, ends).T
        found.append(peaks[likeness.max(1) > _FAINT_LIKENESS])
    return np.sort(np.concatenate(found))


def _is_noise(band: Signal, rate: float, samples: Samples) -> bool:
    """Says whether a crowded stretch's peaks are noise. The beats of a fast rhythm are alike, and those are not."""
    waves = _waves(band, rate, samples)
    return len(samples) > 1 and bool(np.median(abs((waves[1:] * waves[:-1]).sum(1))) < _LEAST_LIKENESS)


def _waves(band: Signal, rate: float, samples: Samples) -> Signal:
    """Returns what lies around each sample, scaled so that the product of two is their correlation."""
    reach = round(_COMPARED_SECONDS * rate)
    waves = band.take(samples[:, None] + np.arange(-reach, reach), mode="clip")
    scaled: Signal = waves / (np.linalg.norm(waves, axis=1, keepdims=True) + 1e-12)
    return scaled


def _is_long(intervals: Samples) -> Mask:
    is_long: Mask = intervals > _LONG_INTERVAL * median_filter(intervals, _LOCAL_BEATS)
    return is_long


def _gaps(signal: Signal, rate: float, samples: Samples) -> tuple[list[slice], list[slice], Mask]:
    """Returns the unreadable stretches, the pauses, and which beats follow a gap that could hold another."""
    edges = np.r_[0, samples, len(signal)]
    lengths, is_unreadable = np.diff(edges), ~np.isfinite(signal)
    is_long, is_pause = _is_long(lengths), lengths > PAUSE_SECONDS * rate
    is_long[[0, -1]] = False  # A record may begin and end at any time.
    for flat in constant_runs(signal, _FLAT_SECONDS * rate):
        # A signal without noise is flat between any two beats, so this counts only where a beat is wanting.
        if (is_long | is_pause)[edges.searchsorted(flat.start, "right") - 1]:
            is_unreadable[flat] = True
    readable = np.diff(np.r_[0, np.cumsum(~is_unreadable)][edges])
    pauses = [slice(*edges[at : at + 2].tolist()) for at in np.flatnonzero(readable > PAUSE_SECONDS * rate)]
    return runs(is_unreadable), pauses, ((is_long | is_pause) & (readable < lengths))[:-1]
