"""Beats are found beside artefacts, and each stretch that hides some is named."""

import numpy as np
import pytest

from tests.modalities.ecg.hearts import beat_study, examples_in, steady_ecg, write_signals
from wardfed.checking.problems import problems
from wardfed.data.cohort.tally import Tally
from wardfed.data.formats import read_events
from wardfed.modalities.ecg.detection import detect
from wardfed.modalities.ecg.measures import MEASURES

RATE = 250
CLEAN, PEAKS = steady_ecg(60, RATE)
TIMES = np.arange(len(CLEAN)) / RATE
NOISE = np.random.default_rng(1).normal(size=len(CLEAN))


def during(start, stop):
    return (start <= TIMES) & (stop > TIMES)


def shaking(start, stop, hertz=10, millivolts=3):
    return CLEAN + millivolts * np.sin(2 * np.pi * hertz * TIMES) * during(start, stop)


def seconds_of(stretches):
    return [time / RATE for one in stretches for time in (one.start, one.stop)]


READABLE = {
    "clean": CLEAN,
    "oscillation": shaking(10, 11),
    "oscillation at the start": shaking(0, 2),
    "oscillation at the end": shaking(57, 60, 13, 5),
    "long oscillation": shaking(10, 40, 8.3, 2),
    "low oscillation": shaking(10, 15, 12, 0.5),
    "mains hum": shaking(10, 20, 50),
    "spike between beats": CLEAN + 20 * during(10, 10.04),
    "gain falls": CLEAN * np.where(during(30, 60), 0.15, 1),
    "gain rises": CLEAN * np.where(during(40, 60), 8, 1),
    "gain dips": CLEAN * np.where(during(30, 33.2), 0.25, 1),
    "faint": CLEAN * 0.15,
    "upside down": -CLEAN,
}


@pytest.mark.parametrize("name", READABLE)
def test_all_beats_are_found(name):
    assert len(PEAKS) == 73
    np.testing.assert_allclose(detect(READABLE[name], RATE).samples, PEAKS, atol=3)


@pytest.mark.parametrize(
    ("start", "stop", "stand_in"),
    [
        pytest.param(10, 14, 3 * NOISE, id="noise"),
        pytest.param(0, 2.8, 3 * NOISE, id="noise at the start"),
        pytest.param(56.4, 60, 3 * NOISE, id="noise at the end"),
        pytest.param(10, 45.2, 2 * NOISE, id="mostly noise"),
        pytest.param(10, 12.4, 3 * np.sin(2 * np.pi * 5 * TIMES), id="flutter"),
        pytest.param(10, 14, 10.0, id="saturated"),
        pytest.param(5.2, 50, -10.0, id="mostly saturated"),
        pytest.param(10, 20.4, 0.0, id="flat"),
        pytest.param(10, 10.8, 0.0, id="flat for one beat"),
        pytest.param(10, 20.4, np.nan, id="invalid"),
        pytest.param(0, 60, 0.0, id="all flat"),
    ],
)
def test_an_unreadable_stretch_is_named_and_costs_only_its_own_beats(start, stop, stand_in):
    found = detect(np.where(during(start, stop), stand_in, CLEAN), RATE)
    np.testing.assert_allclose(found.samples, PEAKS[~during(start, stop)[PEAKS]], atol=3)
    edges = seconds_of(found.unreadable)
    assert (edges[0], edges[-1]) == pytest.approx((start, stop), abs=0.4)


def test_a_pause_is_named_and_its_p_waves_are_no_beats():
    blocked, peaks = steady_ecg(60, RATE, blocked=range(20, 26))
    found = detect(blocked, RATE)
    np.testing.assert_allclose(found.samples, peaks, atol=3)
    assert seconds_of(found.pauses) == pytest.approx([16, 21.6], abs=0.05)
    assert not found.unreadable
    assert not found.after_gap.any()


@pytest.mark.parametrize(
    ("rate", "heart"),
    [(100, {}), (2000, {}), (360, {"interval": 0.27}), (360, {"interval": 1.8, "noise": 0}), (360, {"t_wave": 1.0})],
)
def test_other_rates_and_hearts_are_no_artefact(rate, heart):
    signal, peaks = steady_ecg(30, rate, **heart)
    found = detect(signal, rate)
    np.testing.assert_allclose(found.samples / rate, peaks / rate, atol=0.012)
    assert found.unreadable + found.oscillations + found.pauses == []


def test_the_beat_under_an_oscillation_is_measured_as_if_there_were_none(tmp_path):
    write_signals(tmp_path / "clean", "r", RATE, {"II": CLEAN, "V1": -CLEAN / 2})
    write_signals(tmp_path / "shaken", "r", RATE, {"II": shaking(10, 11), "V1": shaking(10, 11) - 1.5 * CLEAN})
    clean, shaken = (examples_in(tmp_path / name, labelled=False) for name in ("clean", "shaken"))
    assert shaken.ids.tolist() == clean.ids.tolist()
    np.testing.assert_allclose(shaken.tokens, clean.tokens, atol=0.15)
    findings = read_events(tmp_path / "shaken", None, labelled=False).findings
    assert "An oscillation was subtracted" in findings.remarks[-1]
    assert findings.problems == []


def test_a_gap_is_a_problem_and_no_pause_in_the_rhythm(tmp_path):
    write_signals(tmp_path, "r", RATE, {"II": np.where(during(10.1, 20.4), np.nan, CLEAN)})
    beats = examples_in(tmp_path, labelled=False, tally=(tally := Tally()))
    assert len(beats) == 60
    for name in ("before", "after"):
        column = beats.summaries[:, list(MEASURES).index(name)]
        assert MEASURES[name].feature(0.97) < column.min() <= column.max() < MEASURES[name].feature(1.03)
    (problem,) = problems(beat_study(), tally, read_events(tmp_path, None, labelled=False).findings)
    assert problem.startswith("Beats may be missing")
    assert "r (0:00:10 to 0:00:21; 10.3 s in all)" in problem
    assert not tally.unused


def test_a_record_without_a_beat_is_a_problem_beside_one_that_has_some(tmp_path):
    write_signals(tmp_path, "good", RATE, {"II": CLEAN})
    write_signals(tmp_path, "off", RATE, {"II": 0.02 * NOISE})
    assert (
        "No beat was found in these records: off." in read_events(tmp_path, None, labelled=False).findings.problems[0]
    )
