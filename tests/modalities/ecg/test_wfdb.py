import shutil
import socket
import tarfile

import fsspec
import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.modalities.ecg.hearts import PATTERN, beat_study, examples_in, write_record
from tests.support import ROOT, events_of, mutations_of
from wardfed.checking.check import Check
from wardfed.data.cohort.labels import STRANGE_OUTCOME
from wardfed.data.cohort.tally import Tally
from wardfed.data.formats import read_events
from wardfed.data.ingestion.findings import Findings
from wardfed.data.mapping import Mapping
from wardfed.data.opt_out import aliases_in, has_opted_out
from wardfed.errors import UserError
from wardfed.evaluation.holdout import split
from wardfed.modalities.ecg.events import as_texts
from wardfed.modalities.ecg.features import INVALID_SAMPLES, NO_LEAD, beat_cohort
from wardfed.modalities.ecg.measures import MEASURES
from wardfed.modalities.ecg.settings import BEFORE, SAMPLES
from wardfed.modalities.ecg.wfdb import reader
from wardfed.modalities.examples import build_examples

MIT_BIH = ROOT.parent / "shared/data/mit-bih"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    samples = write_record(folder := tmp_path_factory.mktemp("plain"), "a")
    return folder, samples, examples_in(folder)


def assert_same(one, other, within=0.0):
    np.testing.assert_allclose(one.summaries, other.summaries, atol=within)
    np.testing.assert_allclose(one.tokens, other.tokens, atol=within)


def test_each_beat_is_a_unit_with_its_class_and_its_measures(plain):
    _, samples, beats = plain
    assert beats.ids.tolist() == [f"a:{sample}" for sample in samples]
    assert beats.labels.tolist() == ["NAVF".index(symbol) for symbol in PATTERN * 2]
    assert set(beats.sizes()) == {1}
    assert set(beats.patient_ids) == {"a"}
    assert set(abs(beats.tokens[:, 0]).argmax(1)[beats.labels < 3]) == {BEFORE}
    feature = dict(zip(MEASURES, beats.summaries.T, strict=True))
    assert ((feature["before"] < MEASURES["before"].feature(0.8)) == np.isin(beats.labels, [1, 2])).all()
    assert ((feature["qrs_likeness"] > MEASURES["qrs_likeness"].feature(0.9)) == (beats.labels >= 2)).all()


@pytest.mark.parametrize(
    "change",
    [{"leads": ("V1", "MLII")}, {"leads": ("I", "ii", "V5")}, {"unit": "uV"}],
    ids=["swapped", "named", "unit"],
)
def test_leads_are_found_by_name_and_in_any_unit(plain, tmp_path, change):
    write_record(tmp_path, "a", **change)
    assert_same(examples_in(tmp_path), plain[2])


@pytest.mark.parametrize("rate", [200, 257, 1000])
def test_another_rate_gives_the_same_beats(plain, tmp_path, rate):
    write_record(tmp_path, "a", rate=rate)
    np.testing.assert_allclose(examples_in(tmp_path).tokens, plain[2].tokens, atol=0.02)


def test_a_mapping_can_name_a_lead(plain, tmp_path):
    for file in plain[0].iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes().replace(b"MLII", b"ECG 1"))
    mapping = Mapping.checked({"variables": {"lead_mlii": {"names": ["lead_ecg1"]}}}, "The mapping")
    assert not len(examples_in(tmp_path))
    assert_same(examples_in(tmp_path, mapping=mapping), plain[2])


def test_features_read_no_label_and_no_other_record(plain, tmp_path):
    shutil.copytree(plain[0], tmp_path, dirs_exist_ok=True)
    write_record(tmp_path, "b", "NVNVNV", seed=1)
    events = read_events(tmp_path, "wfdb").frame().sample(fraction=1, shuffle=True, seed=0)
    is_label = pl.col("code") == "beat_class"
    for changed, labelled in (
        (events.with_columns(text_value=pl.when(is_label).then(pl.lit("V")).otherwise("text_value")), True),
        (events.filter(~is_label), False),
        (pl.concat([events, events]), True),
    ):
        beats = build_examples(changed, beat_study(), labelled=labelled)
        assert_same(beats.take(beats.patient_ids == "a"), plain[2])


def test_what_is_left_out_is_counted_in_the_sites_own_check(tmp_path):
    write_record(tmp_path, "paced", "NN//NN")
    write_record(tmp_path, "chest", "NNNNN", leads=("V5", "V2"))
    write_record(tmp_path, "gap", "NNNN", gap=2)
    write_record(tmp_path, "single", "N", leads=("II",))
    beats = examples_in(tmp_path, tally=(tally := Tally()))
    check = Check(beat_study(), beats, tally, Findings()).as_json()
    assert check["excluded"] == {NO_LEAD: 5, STRANGE_OUTCOME: 2, INVALID_SAMPLES: 1}
    assert (check["patients_in_records"], check["patients"], check["examples"]) == (4, 3, 8)
    assert "5 beats are in records that have no lead MLII or II" in check["problems"][0]
    assert len(examples_in(tmp_path, labelled=False)) == 10


def test_beats_are_detected_where_there_are_no_annotations(tmp_path):
    samples = write_record(tmp_path, "a", "NNNNNNNNANNNNNNNNNNNANNN", leads=("V1", "MLII"), annotated=False)
    found = [int(name.partition(":")[2]) for name in examples_in(tmp_path, labelled=False).ids]
    np.testing.assert_allclose(found, samples, atol=4)
    with pytest.raises(UserError, match=r"no beat annotations \(\.atr\), and so no outcomes: a"):
        read_events(tmp_path, "wfdb")


def test_one_persons_records_are_held_out_and_opt_out_together(plain, tmp_path):
    for name in "abc":
        write_record(tmp_path, name)
    (tmp_path / "patients.csv").write_text("record,patient_id\nb,a\n")
    beats, events = examples_in(tmp_path), read_events(tmp_path, "wfdb").frame()
    assert {(name[0], patient) for name, patient in zip(beats.ids, beats.patient_ids, strict=True)} == {
        ("a", "a"),
        ("b", "a"),
        ("c", "c"),
    }
    assert_same(beats.take(np.char.startswith(beats.ids.astype(str), "b")), plain[2], within=1e-5)
    study = beat_study("evaluation.holdout=0.5")
    assert {len(split(beats, study, bytes([secret]))[1]) for secret in range(40)} == {0, 32, 64, 96}
    assert has_opted_out(pl.Series(["b"]), aliases_in(events)).to_list() == ["a"]


@pytest.mark.parametrize(
    ("rows", "cause"), [("z,1", "no record 'z'"), ("a,", "no patient_id"), ("a,1\na,2", "two patients")]
)
def test_a_doubtful_table_of_patients_is_refused(plain, tmp_path, rows, cause):
    shutil.copytree(plain[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "patients.csv").write_text(f"record,patient_id\n{rows}\n")
    with pytest.raises(UserError, match=cause):
        read_events(tmp_path, "wfdb")


def test_an_archive_and_an_odd_path_are_read_without_a_socket_or_a_copy_left(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    shutil.copytree(plain[0], odd := tmp_path / "a::b [1]*")
    with tarfile.open(archive := tmp_path / "records.tar.xz", "w:xz") as tar:
        tar.add(plain[0], "records")
    for path in odd, archive:
        assert_same(examples_in(path), plain[2])
    assert not fsspec.filesystem("memory").find("/")


def test_a_record_in_segments_is_one_record(tmp_path):
    for name in "pq":
        write_record(tmp_path, name, "N" * 12, annotated=False)
    length = int((tmp_path / "p.hea").read_text().split()[3])
    (tmp_path / "whole.hea").write_text(f"whole/2 2 360 {2 * length}\np {length}\nq {length}\n")
    beats = examples_in(tmp_path, labelled=False)
    assert (len(beats), set(beats.patient_ids)) == (24, {"whole"})


@pytest.mark.parametrize(
    ("suffix", "damage", "cause"),
    [
        (".dat", lambda content: content[:1001], "damaged or cut short"),
        (".atr", lambda content: content[:21], "damaged or cut short"),
        (".hea", lambda content: b"", "damaged or cut short"),
        (".hea", lambda content: content.replace(b"a.dat", b"b.dat"), "needs 'b.dat'"),
        (".hea", lambda content: content.replace(b" 360 ", b" 5 ", 1), "has 5 Hz"),
        (".hea", lambda content: content.replace(b" 360 ", b" 360 99999999", 1), "longer than 48 hours"),
        (".hea", lambda content: content.replace(b"/mV", b"/mmHg"), "that is a voltage"),
    ],
)
def test_a_faulty_record_is_named(plain, tmp_path, suffix, damage, cause):
    shutil.copytree(plain[0], tmp_path, dirs_exist_ok=True)
    (file := tmp_path / f"a{suffix}").write_bytes(damage(file.read_bytes()))
    with pytest.raises(UserError, match=cause):
        read_events(tmp_path, "wfdb")


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(["a.hea", "a.atr"]), st.data())
def test_a_mutated_record_is_read_or_refused(plain, tmp_path, name, data):
    shutil.copytree(plain[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes(data.draw(mutations_of((plain[0] / name).read_bytes())))
    try:
        events = read_events(tmp_path, "wfdb")
    except UserError:
        return
    assert np.isfinite(build_examples(events.parts(), beat_study()).summaries).all()


def test_a_missing_package_is_named(plain, monkeypatch):
    monkeypatch.setattr(reader, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"wardfed\[ecg\]"):
        read_events(plain[0], "wfdb")


_WAVES = as_texts(np.array([np.zeros(SAMPLES), np.full(SAMPLES, 99.0), 40 * (-1.0) ** np.arange(SAMPLES)]))


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("pq"),
            st.sampled_from([None, 0, 0.0003, 1e5]),
            st.sampled_from(["beat", "beat_class", "lead_mlii", "lead_v1"]),
            st.sampled_from([None, 1.0, "N", "r:1", "=", *_WAVES]),
        ),
        max_size=8,
    ),
    st.lists(st.tuples(st.sampled_from([0, 0.0003, 1e5]), st.sampled_from(_WAVES)), max_size=3),
)
def test_no_events_cause_an_error(rows, whole):
    for hour, wave in whole:
        rows += [("p", hour, "beat"), ("p", hour, "beat_class", "V"), ("p", hour, "lead_mlii", wave)]
    beats = build_examples(events := events_of(*rows), study := beat_study())
    assert np.isfinite(beats.summaries).all()
    assert np.isfinite(beats.tokens).all()
    assert beats.ids.tolist() == beat_cohort(events, study, Tally())["id"].to_list()


@pytest.mark.long
@pytest.mark.skipif(not MIT_BIH.exists(), reason="the MIT-BIH records are not there")
def test_mit_bih_has_its_published_counts():
    events = read_events(MIT_BIH, None).frame()
    counts = dict(events.filter(code="beat_class")["text_value"].value_counts().rows())
    assert counts == {"N": 90_631, "S": 2_781, "V": 7_236, "F": 803, "Q": 8_043}
    people = set(beat_cohort(events, beat_study(), Tally())["subject_id"])
    assert set(events["subject_id"]) - people == {"102", "104"}
