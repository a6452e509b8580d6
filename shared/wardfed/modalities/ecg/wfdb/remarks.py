"""What the WFDB reader tells of the records, and the stretches of them, that gave no beats."""

import re
from collections import defaultdict
from datetime import timedelta

import numpy as np

from wardfed.data.ingestion.findings import some_of
from wardfed.modalities.ecg.detection import PAUSE_SECONDS
from wardfed.modalities.ecg.wfdb.beats import BeatPositions
from wardfed.modalities.ecg.wfdb.files import LEAST_RATE, MOST_RATE, Record
from wardfed.naming import plain_name

_MOST_NAMED, _MOST_STRETCHES = 10, 3
_FASTEST_NUMERICS = 2.0  # In Hz. Some of a monitor's numerics are voltages too, such as the ST segment's level.
_UNANNOTATED_SECONDS = 10.0

_REMARKS = (
    NO_OUTCOMES := "These records have no beat annotations (.atr), and so no outcomes: {}.",
    _DETECTED := "These records have no beat annotations (.atr), so their beats were detected: {}.",
    _NO_ECG := "These records were passed over, since they have no named waveform that is a voltage: {}.",
    _OSCILLATING := "An oscillation was subtracted from the signal, to find the beats under it, in: {}.",
)
_PROBLEMS = (
    NO_BEATS := "No beat was found in these records: {}. Look at their signals, and at the gain in their headers.",
    _WRONG_RATE := f"These records were left out: {{}}. An ECG needs {LEAST_RATE} to {MOST_RATE} Hz. Resample them.",
    _WRONG_UNIT := "These records were left out, since no lead has a unit that is a voltage: {}. "
    "Give each lead's gain in its header, as in 200/mV.",
    _UNREADABLE := "Beats may be missing where the signal is invalid, flat, saturated or drowned by noise or "
    "fibrillation: {}. Look at these stretches.",
    _PAUSED := f"No beat was found for over {PAUSE_SECONDS:g} s in: {{}}. Look at these stretches, "
    "which are pauses or too faint to read.",
    _UNANNOTATED := "The annotations (.atr) mark no beat, so none is scored, in: {}. "
    "Without that file, all beats are detected.",
)


class Notes:
    """Collects the records that each remark or problem applies to, so that each is said once."""

    def __init__(self) -> None:
        self._records: dict[str, list[str]] = defaultdict(list)

    @property
    def remarks(self) -> list[str]:
        """The sentences that only inform, each with its records."""
        return self._sentences(_REMARKS)

    @property
    def problems(self) -> list[str]:
        """The sentences that ask for something to be checked or mended, each with its records."""
        return self._sentences(_PROBLEMS)

    def add(self, sentence: str, record: str) -> None:
        """Lists a record under one of this module's sentences."""
        self._records[sentence].append(record)

    def without_leads(self, name: str, record: Record) -> None:
        """Notes why a record has no ECG lead: its rate, its units, or no voltage at all."""
        if (rate := max((lead.rate for lead in record.voltages), default=0)) > _FASTEST_NUMERICS:
            self.add(_WRONG_RATE, f"{name} has {rate:g} Hz")
        elif odd := [f"{lead} in {unit!r:.20}" for lead, unit in record.other_units.items() if _is_ecg(lead)]:
            self.add(_WRONG_UNIT, f"{name} ({some_of(odd, _MOST_STRETCHES)})")
        else:
            self.add(_NO_ECG, name)

    def on_detection(self, name: str, found: BeatPositions) -> None:
        """Notes that a record's beats were detected, and where it oscillated, was unreadable or paused."""
        self.add(_DETECTED, name)
        if found.detected:
            lead, one = found.detected
            for sentence, runs in (
                (_OSCILLATING, one.oscillations),
                (_UNREADABLE, one.unreadable),
                (_PAUSED, one.pauses),
            ):
                self._add_stretches(sentence, name, [(run.start / lead.rate, run.stop / lead.rate) for run in runs])

    def on_annotations(self, name: str, record: Record, found: BeatPositions) -> None:
        """Notes the long stretches of a record in which the annotations mark no beat."""
        edges = np.r_[0, found.seconds, record.seconds]
        gaps = np.flatnonzero(np.diff(edges) > _UNANNOTATED_SECONDS)
        self._add_stretches(_UNANNOTATED, name, [(edges[at], edges[at + 1]) for at in gaps])

    def _add_stretches(self, sentence: str, name: str, stretches: list[tuple[float, float]]) -> None:
        if stretches:
            times = [f"{_clock(np.floor(start))} to {_clock(np.ceil(stop))}" for start, stop in stretches]
            seconds = sum(stop - start for start, stop in stretches)
            self.add(sentence, f"{name} ({some_of(times, _MOST_STRETCHES)}; {seconds:,.1f} s in all)")

    def _sentences(self, sentences: tuple[str, ...]) -> list[str]:
        return [one.format(some_of(self._records[one], _MOST_NAMED)) for one in sentences if one in self._records]


def _is_ecg(signal_name: str) -> bool:
    return bool(re.fullmatch(r"(ecg|ekg|lead|ml)*(i{1,3}|av[rlf]|v\d)|e[ck]g\d*", plain_name(signal_name)))


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=seconds))
