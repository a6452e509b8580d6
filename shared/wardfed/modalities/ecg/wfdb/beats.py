"""Where a WFDB record's beats are, and the samples around each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from wardfed.modalities.ecg.detection import Detection, detect, is_usable
from wardfed.modalities.ecg.events import lead_code
from wardfed.modalities.ecg.settings import BEFORE, RATE, SAMPLES, Beats
from wardfed.modalities.ecg.signal import interpolate_gaps, remove_oscillation, resampled
from wardfed.modalities.ecg.wfdb.files import MOST_HOURS, Lead, Record

# ANSI/AAMI EC57. Other symbols mark rhythms, noise and waves.
AAMI_CLASSES = {"N": "NLRBej", "S": "AaJSn", "V": "VEr", "F": "F", "Q": "/fQ?"}
_CLASS_OF = {symbol: name for name, symbols in AAMI_CLASSES.items() for symbol in symbols}
_BASELINE_SECONDS = 0.2, 0.6  # Medians this long pass over the QRS complex, and then over the T wave.


class BeatPositions(NamedTuple):
    """Where a record's beats are, with their annotated classes or the detection that found them."""

    samples: NDArray[np.int64]
    seconds: NDArray[np.float64]
    classes: list[str]  # Empty for beats that were detected.
    detected: tuple[Lead, Detection] | None = None


def annotated_beats(record: Record) -> BeatPositions:
    """Returns the beats that a record's annotations mark, each with its AAMI class."""
    samples, seconds, symbols = record.annotations()
    is_beat = np.array([symbol in _CLASS_OF for symbol in symbols], bool)
    at = np.flatnonzero(is_beat & (seconds >= 0) & (seconds <= MOST_HOURS * 3600))
    return BeatPositions(samples[at], seconds[at], [_CLASS_OF[symbols[one]] for one in at])


def detected_beats(record: Record) -> BeatPositions:
    """Detects beats in lead II, or else in the first usable lead. `samples` count that lead's own."""
    usual = list(map(lead_code, Beats().leads))
    places = {code: at for at, code in enumerate(usual)}
    for lead in sorted(record.leads, key=lambda lead: places.get(lead_code(lead.name), len(usual))):
        if is_usable(signal := record.signal(lead), lead.rate):
            detection = detect(signal, lead.rate)
            return BeatPositions(detection.samples, detection.samples / lead.rate, [], (lead, detection))
    return BeatPositions(np.zeros(0, np.int64), np.zeros(0), [])


def signal_for(found: BeatPositions, record: Record, lead: Lead) -> NDArray[np.float64]:
    """Returns the lead's signal. For detected beats, it is rid of the oscillations that the detection met."""
    if not found.detected:
        return record.signal(lead)
    searched, detection = found.detected
    if lead == searched:
        return detection.signal
    signal, ratio = record.signal(lead), lead.rate / searched.rate
    for stretch in detection.oscillations:
        remove_oscillation(signal, lead.rate, slice(int(stretch.start * ratio), int(stretch.stop * ratio)))
    return signal


def windows_at(
    signal: NDArray[np.float64], rate: float, seconds: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Returns beats × samples without the baseline's wander, and whether each beat has only valid samples."""
    samples, ratio = resampled(interpolate_gaps(signal), rate, RATE)
    baseline = samples
    for length in _BASELINE_SECONDS:
        baseline = median_filter(baseline, round(length * RATE) | 1)
    padded = np.pad(samples - baseline, (BEFORE, SAMPLES))
    starts = np.rint(seconds * rate * ratio).astype(np.intp).clip(max=len(samples))
    invalid = np.flatnonzero(~np.isfinite(signal)) / rate
    touches = invalid.searchsorted(seconds - BEFORE / RATE) < invalid.searchsorted(seconds + (SAMPLES - BEFORE) / RATE)
    return padded[starts[:, None] + np.arange(SAMPLES)], ~touches & (seconds * rate < len(signal))
