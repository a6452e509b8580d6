"""One lead's signal: how tall its QRS complexes are at each moment, and where it is saturated or drowned.

Signals are in millivolts, with NaN for an invalid sample. The thresholds were chosen on MIT-BIH's DS1.
"""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import grey_closing, grey_opening, maximum_filter1d, median_filter
from scipy.optimize import minimize_scalar
from scipy.signal import butter, resample_poly, sosfiltfilt

Signal = NDArray[np.float64]
Mask = NDArray[np.bool_]

_QRS_HERTZ = 5, 20
_FRAME_SECONDS = 0.05
# In frames. A slow heart beats once in 2.5 s, and a fast one is still quiet at some time in 0.45 s.
_LONGEST_RR, _LEVEL, _BACKGROUND, _QUIET = 51, 201, 21, 9
# As shares of the level.
_BUSY, _CROWDED, _NEVER_QUIET, _SPIKE = 0.3, 0.45, 0.7, 4.0
_EDGE_OF_ARTEFACT = 0.25  # As a share of its height.
_LEAST_SPIKE_MILLIVOLTS = 3.0  # Beside faint normal beats, a ventricular one is a spike too.
_LEAST_LEVEL_MILLIVOLTS = 0.05  # Below this there is no beat, and the level is that on either side.
_SATURATED_SECONDS, _STUCK_SECONDS, _OFF_BASELINE_MILLIVOLTS = 0.2, 2.0, 0.5
_LEAST_OSCILLATION_HERTZ = 7.0  # Ventricular flutter is slower, and must not be taken away.
_MOST_LEFT, _MOST_LEFT_IN_BAND = 0.5, 0.25  # Of the variance, once it is subtracted.
_MARGIN_SECONDS = 0.6


class Envelope:
    """The height of what a lead holds in the band of the QRS complex, frame by frame."""

    def __init__(self, signal: Signal, rate: float) -> None:
        self._signal = interpolate_gaps(signal)
        self.band = in_qrs_band(self._signal, rate)
        self._step = round(_FRAME_SECONDS * rate)
        starts = np.arange(0, len(signal), self._step)
        self.heights: Signal = np.maximum.reduceat(abs(self.band), starts)
        valid = np.flatnonzero(np.logical_or.reduceat(np.isfinite(signal), starts))
        peaks = grey_closing(self.heights[valid], _LONGEST_RR)
        # The height of the beats nearby. As a median it ignores a short artefact, and follows a change of gain at once.
        self.level: Signal = np.full(len(starts), 2 * _LEAST_LEVEL_MILLIVOLTS)
        is_slope = peaks < maximum_filter1d(peaks, _QUIET) / 2  # Of a lone beat between two pauses.
        if (is_live := (peaks >= _LEAST_LEVEL_MILLIVOLTS) & ~is_slope).any():
            self.level = np.interp(np.arange(len(starts)), valid[is_live], median_filter(peaks[is_live], _LEVEL))

    def by_sample(self, frames: Signal) -> Signal:
        """Interpolates a value for each frame into one for each sample."""
        return np.interp(np.arange(len(self.band)), (np.arange(len(frames)) + 0.5) * self._step, frames)

    def crowded(self) -> list[slice]:
        """Returns the stretches in which no beat stands out: in noise, or in a very fast rhythm."""
        background = grey_closing(median_filter(self.heights, _BACKGROUND) / self.level, _BACKGROUND)
        return self._in_samples([run for run in runs(background > _BUSY) if background[run].max() > _CROWDED])

    def artefacts(self) -> list[slice]:
        """Returns the bursts that are as tall as the beats and never quiet, and the spikes far taller than any beat."""
        is_burst = grey_opening(grey_closing(self.heights, 2), _QUIET) > _NEVER_QUIET * self.level
        is_sure = is_burst | (self.heights > (_SPIKE * self.level).clip(_LEAST_SPIKE_MILLIVOLTS))
        is_tall = grey_closing(self.heights, 3) > _BUSY * self.level
        return list(map(self._narrowed, self._in_samples([run for run in runs(is_tall) if is_sure[run].any()])))

    def _narrowed(self, stretch: slice) -> slice:
        """Trims an artefact's stretch.

        The filter rings on both sides of an artefact, where the signal itself is sound.
        """
        heights = abs(self._signal[stretch] - np.median(self._signal[stretch]))
        tall, margin = stretch.start + np.flatnonzero(heights >= _EDGE_OF_ARTEFACT * heights.max()), self._step // 2
        return slice(max(0, int(tall[0]) - margin), int(tall[-1]) + margin)

    def _in_samples(self, frames: list[slice]) -> list[slice]:
        return [slice(run.start * self._step, min(run.stop * self._step, len(self.band))) for run in frames]


def runs(is_set: Mask, least: float = 1) -> list[slice]:
    """Returns each unbroken run of true values that has at least this length."""
    starts, stops = np.flatnonzero(np.diff(is_set, prepend=False, append=False)).reshape(-1, 2).T
    is_long = stops - starts >= least
    return list(map(slice, starts[is_long].tolist(), stops[is_long].tolist()))


def constant_runs(signal: Signal, least: float) -> list[slice]:
    """Returns each stretch over which the signal stays the same for at least `least` steps."""
    return [slice(run.start, run.stop + 1) for run in runs(signal[1:] == signal[:-1], least)]


def saturated(signal: Signal, rate: float) -> list[slice]:
    """Returns where the signal sticks away from its baseline: briefly at its limits, or for long anywhere."""
    stuck = constant_runs(signal, _SATURATED_SECONDS * rate)
    if not stuck or not len(moving := signal[1:][abs(np.diff(signal)) > 0]):
        return stuck
    baseline, limits = np.median(moving), (np.nanmin(signal), np.nanmax(signal))
    return [
        run
        for run in stuck
        if abs(signal[run.start] - baseline) > _OFF_BASELINE_MILLIVOLTS
        and (signal[run.start] in limits or run.stop - run.start >= _STUCK_SECONDS * rate)
    ]


def remove_oscillation(signal: Signal, rate: float, stretch: slice) -> bool:
    """Subtracts, in place, a steady oscillation that drowns the stretch, and says whether there was one."""
    margin, length = round(_MARGIN_SECONDS * rate), stretch.stop - stretch.start
    start = max(0, stretch.start - margin)
    around = signal[start : stretch.stop + margin]
    if length < margin / 2 or not np.isfinite(around).all():
        return False
    times, band = np.arange(len(around)) / rate, in_qrs_band(around, rate)
    middle = slice(stretch.start - start + length // 6, stretch.stop - start - length // 6)

    def fit(hertz: float, values: Signal, part: slice) -> tuple[Signal, float]:
        waves = np.column_stack([wave(2 * np.pi * hertz * times) for wave in (np.sin, np.cos)])
        centred = values[part] - values[part].mean()
        fitted = waves @ np.linalg.lstsq(waves[part], centred)[0]
        return fitted, float(((centred - fitted[part]) ** 2).sum() / ((centred**2).sum() + 1e-12))

    def best_hertz(near: float, values: Signal, part: slice) -> float:
        bounds = near - rate / length / 3, near + rate / length / 3
        return float(minimize_scalar(lambda hertz: fit(hertz, values, part)[1], bounds=bounds).x)

    hertz = abs(np.fft.rfft(band[middle], 4 * length)).argmax() * rate / (4 * length)
    if hertz < _LEAST_OSCILLATION_HERTZ:
        return False
    hertz = best_hertz(hertz, band, middle)
    fitted, unexplained = fit(hertz, around, middle)
    # Within the band alone, a run of ventricular beats can pass for an oscillation.
    if fit(hertz, band, middle)[1] > _MOST_LEFT_IN_BAND or unexplained > _MOST_LEFT:
        return False
    # It lasts for the run of samples over which subtracting it leaves the least.
    centred = around - np.median(around)
    gain = np.r_[0, np.cumsum(centred**2 - (centred - fitted) ** 2)]
    stop = int((gain - np.minimum.accumulate(gain)).argmax())
    lasts = slice(int(gain[: stop + 1].argmin()), stop)
    if lasts.stop == lasts.start:
        return False
    around[lasts] -= fit(best_hertz(hertz, around, lasts), around, lasts)[0][lasts]
    return True


def interpolate_gaps(signal: Signal) -> Signal:
    """Returns the signal with straight lines across its invalid samples."""
    valid = np.flatnonzero(np.isfinite(signal))
    return signal if len(valid) == len(signal) else np.interp(np.arange(len(signal)), valid, signal[valid])


def in_qrs_band(signal: Signal, rate: float) -> Signal:
    """Filters a signal to the band of the QRS complex, without shifting it in time."""
    band: Signal = sosfiltfilt(butter(2, _QRS_HERTZ, "bandpass", fs=rate, output="sos"), signal)
    return band


def resampled(signal: Signal, rate: float, new_rate: float) -> tuple[Signal, float]:
    """Returns the signal at about the new rate, and the exact number of new samples for each old one."""
    ratio = Fraction(new_rate / rate).limit_denominator(2000)
    return resample_poly(signal, ratio.numerator, ratio.denominator, padtype="edge"), float(ratio)
