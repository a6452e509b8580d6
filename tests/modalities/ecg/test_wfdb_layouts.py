"""The same lead gives the same beats, however WFDB stores it and whatever lies beside it."""

import shutil

import numpy as np
import pytest
import wfdb

from tests.modalities.ecg.hearts import examples_in, steady_ecg, write_signals
from wardfed.data.formats import read_events
from wardfed.errors import UserError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SIGNAL, PEAKS = steady_ecg(30, 250)
STEPS = np.rint(200 * SIGNAL).astype("<i2")  # Of 5 µV, which every format but the 8-bit ones can hold.
LEAD = "200/mV 16 0 0 0 0 II"
PLAIN = {"r.hea": f"r 1 250 7500\nr.dat 16 {LEAD}", "r.dat": STEPS}


def frames(*signals):
    return np.hstack([one.reshape(1875, -1) for one in signals]).astype("<i2")


def segment(name, steps, unit="200/mV", before=""):
    """`before` names a signal that comes ahead of the lead."""
    lines = [f"{name}.dat 16 10/mmHg 16 0 0 0 0 {before}"] * bool(before) + [f"{name}.dat 16 {unit} 16 0 0 0 0 II"]
    header = "\n".join([f"{name} {len(lines)} 250 {len(steps)}", *lines])
    return {f"{name}.hea": header, f"{name}.dat": np.column_stack([0 * steps] * bool(before) + [steps])}


LAYOUT = {"l.hea": f"l 2 250 0\n~ 0 {LEAD}\n~ 0 10/mmHg 16 0 0 0 0 ABP"}
SAME = {
    "numerics beside it": PLAIN
    | {
        "rn.hea": "rn 2 1 30\nrn.dat 16 10/bpm 16 0 0 0 0 HR\nrn.dat 16 10/mV 16 0 0 0 0 ST II",
        "rn.dat": STEPS[:60],
        "long.hea": "long 1 0.0166667 9000\nlong.dat 16 10/bpm 16 0 0 0 0 HR",
        "empty.hea": "empty 0 250",
    },
    "samples per frame": {"r.hea": f"r 1 62.5 1875\nr.dat 16x4 {LEAD}", "r.dat": STEPS},
    "a slower voltage first": {
        "r.hea": f"r 2 62.5 1875\nr.dat 16 200/mV 16 0 0 0 0 Resp\nr.dat 16x4 {LEAD}",
        "r.dat": frames(np.arange(1875) % 50, STEPS),
    },
    "two signal files": {
        "r.hea": f"r 2 250 7500\nr.xyz 16 200/mV 16 0 0 0 0 vx\nr.dat 16 {LEAD}",
        "r.dat": STEPS,
        "r.xyz": STEPS[::-1],
    },
    "a file with no ending": {"r.hea": f"r 1 250 7500\nsignal 16 {LEAD}", "signal": STEPS},
    "an ISO date": PLAIN | {"r.hea": f"r 1 250 7500 2015-06-09 07:10:00\nr.dat 16 {LEAD}"},
    "no rate, length or unit": PLAIN | {"r.hea": "r 1\nr.dat 16 200 16 0 0 0 0 II"},
    "a byte offset": {"r.hea": f"r 1 250 7500\nr.mat 16+24 {LEAD}", "r.mat": np.r_[STEPS[:12] + 999, STEPS]},
    "skew": {"r.hea": f"r 1 250 7500\nr.dat 16:50 {LEAD}", "r.dat": np.r_[STEPS[:50], STEPS]},
    "big-endian": {"r.hea": f"r 1 250 7500\nr.dat 61 {LEAD}", "r.dat": STEPS.astype(">i2")},
    "offset binary": {"r.hea": f"r 1 250 7500\nr.dat 160 {LEAD}", "r.dat": STEPS.view("<u2") ^ 2**15},
    "differences": {"r.hea": f"r 1 250 7500\nr.dat 8 {LEAD}", "r.dat": np.diff(STEPS, prepend=0).astype("i1")},
    **{
        unit: PLAIN | {"r.hea": f"r 1 250 7500\nr.dat 16 {unit} 16 0 0 0 0 II"}
        for unit in ("0.2/µV", "0.2/microvolts", "200000/V", "200/mv")
    },
    "segments of two units": {"r.hea": "r/3 2 250 7500\nl 0\np 3700\nq 3800"}
    | LAYOUT
    | segment("p", STEPS[:3700])
    | segment("q", STEPS[3700:], "0.2/uV", before="ABP"),
}


def written(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(f"{content}\n".encode() if isinstance(content, str) else content.tobytes())
    return folder


def findings_in(folder):
    return read_events(folder, None, labelled=False).findings


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    beats = examples_in(written(tmp_path_factory.mktemp("plain"), PLAIN), labelled=False)
    np.testing.assert_allclose([int(name.partition(":")[2]) for name in beats.ids], PEAKS, atol=2)
    assert len(beats) == 35
    return beats


def assert_same(folder, plain):
    beats = examples_in(folder, labelled=False)
    assert beats.ids.tolist() == plain.ids.tolist()
    np.testing.assert_allclose(beats.tokens, plain.tokens, atol=1e-3)


@pytest.mark.parametrize("name", SAME)
def test_another_layout_gives_the_same_beats(plain, tmp_path, name):
    assert_same(written(tmp_path, SAME[name]), plain)


@pytest.mark.parametrize("storage", ["212", "24", "32", "516"])
def test_another_signal_format_gives_the_same_beats(plain, tmp_path, storage):
    write_signals(tmp_path, "r", 250, {"II": STEPS / 200}, storage=storage, gain=200)
    assert_same(tmp_path, plain)


def test_a_signal_file_of_any_ending_is_read_from_an_archive(plain, tmp_path):
    assert_same(shutil.make_archive(tmp_path / "r", "zip", written(tmp_path / "r", SAME["two signal files"])), plain)


def test_numerics_are_no_problem_but_an_ecg_at_too_low_a_rate_is(tmp_path):
    findings = findings_in(written(tmp_path, SAME["numerics beside it"]))
    assert findings.problems == []
    assert findings.remarks[-1].endswith("a voltage: empty, long, rn.")
    (problem,) = findings_in(written(tmp_path, {"slow.hea": f"slow 1 62.5 7500\nr.dat 16 {LEAD}"})).problems
    assert "slow has 62.5 Hz" in problem


def test_a_lead_in_an_unknown_unit_is_a_problem(tmp_path):
    (problem,) = findings_in(written(tmp_path, PLAIN | {"s.hea": "s 1 250\nr.dat 16 200/adu 16 0 0 0 0 II"})).problems
    assert "s (II in 'adu')" in problem


def test_annotations_count_frames(plain, tmp_path):
    written(tmp_path, SAME["samples per frame"])
    wfdb.wrann("r", "atr", PEAKS // 4, ["N"] * len(PEAKS), write_dir=str(tmp_path))
    np.testing.assert_allclose(examples_in(tmp_path).tokens[:, 0].argmax(1), plain.tokens[:, 0].argmax(1), atol=1)


def test_a_segment_without_the_lead_is_a_gap(tmp_path):
    files = segment("p", STEPS[:2550]) | segment("q", STEPS[5100:]) | LAYOUT
    files |= {"r.hea": "r/5 2 250 7500\nl 0\np 2550\n~ 550\nb 2000\nq 2400"}
    written(tmp_path, files | {"b.hea": "b 1 250 2000\nb.dat 16 10/mmHg 16 0 0 0 0 ABP", "b.dat": STEPS[:2000]})
    found = [int(name.partition(":")[2]) for name in examples_in(tmp_path, labelled=False).ids]
    np.testing.assert_allclose(found, PEAKS[(PEAKS < 2550) | (PEAKS > 5100)], atol=2)
    assert "r (0:00:10 to 0:00:21; 10.2 s in all)" in findings_in(tmp_path).problems[0]


def test_a_segment_of_another_length_than_its_record_says_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"segment p\.hea another length or rate"):
        findings_in(written(tmp_path, {"r.hea": "r/1 1 250 7000\np 7000"} | segment("p", STEPS)))


def test_annotations_of_rhythms_alone_hide_no_beat(plain, tmp_path):
    wfdb.wrann("r", "atr", np.array([1]), ["+"], aux_note=["(N"], write_dir=str(written(tmp_path, PLAIN)))
    assert_same(tmp_path, plain)


def test_annotations_that_stop_early_are_a_problem(tmp_path):
    wfdb.wrann("r", "atr", PEAKS[:10], ["N"] * 10, write_dir=str(written(tmp_path, PLAIN)))
    assert "mark no beat, so none is scored, in: r (0:00:08 to 0:00:30" in findings_in(tmp_path).problems[0]
