from datetime import date, timedelta

import numpy as np
import pytest

from tests.data import made_up, untidy_patients
from tests.data.converted import mimic4_to_fhir, mimic4_to_omop
from tests.data.record_sets import MEDS, MIMIC4, unpacked
from wardfed.data.formats import read_events
from wardfed.data.mapping import Mapping
from wardfed.modalities.examples import build_examples
from wardfed.study_files.loading import load_study

DIAGNOSES = "variables.codes.diagnosis={buckets = 64, characters = 3, lookback_hours = 80000}"
DRUGS = "variables.codes.medication={buckets = 64}"
STUDIES = [
    ("icu-mortality", []),
    ("icu-mortality", ["task.examples=each", "task.window_hours=24", DIAGNOSES]),
    ("length-of-stay", []),
]


def assert_same_examples(mimic, other, format_name, least):
    """OMOP cannot tell a dose at midnight from one on that date, so its drugs may count later."""
    reference, events = read_events(mimic, "mimic-iv").frame(), read_events(other, format_name).frame()
    for name, overrides in STUDIES + [("icu-mortality", [DRUGS])] * (format_name != "omop"):
        study = load_study(name, overrides)
        expected, found = build_examples(reference, study), build_examples(events, study)
        assert len(expected) >= least
        assert len(set(expected.labels)) > 1
        assert expected.tokens.any(axis=(1, 2)).mean() > 0.95
        assert found.ids.tolist() == expected.ids.tolist()
        np.testing.assert_array_equal(found.labels, expected.labels)
        np.testing.assert_allclose(found.summaries, expected.summaries, atol=1e-4)
        np.testing.assert_allclose(found.tokens, expected.tokens, atol=1e-4)


@pytest.mark.parametrize("format_name", ["meds", "mimic-iii", "omop", "fhir"])
def test_invented_patients_have_the_same_features_in_each_format(tmp_path, format_name):
    mimic = made_up.write_mimic4(tmp_path / "mimic")
    write = {"meds": made_up.write_meds, "mimic-iii": made_up.write_mimic3}.get(format_name)
    convert = {"omop": mimic4_to_omop, "fhir": mimic4_to_fhir}.get(format_name)
    other = write(tmp_path / "other") if write else convert(mimic, tmp_path / "other")
    assert_same_examples(mimic, other, format_name, least=8)


def test_the_demo_has_the_same_features_as_mimic_iv_and_as_meds():
    assert_same_examples(unpacked(MIMIC4), unpacked(MEDS), "meds", least=90)


@pytest.mark.long
@pytest.mark.parametrize(("format_name", "convert"), [("omop", mimic4_to_omop), ("fhir", mimic4_to_fhir)])
def test_the_converted_demo_has_the_same_features(tmp_path, format_name, convert):
    assert_same_examples(unpacked(MIMIC4), convert(unpacked(MIMIC4), tmp_path / "converted"), format_name, least=90)


# With the zone in the mapping, the stays lie around a change of summer time. Without it, every time has its offset.
CLOCKS = [
    ("Europe/Berlin", date(2024, 3, 26), True),
    pytest.param("Australia/Sydney", date(2024, 1, 10), False, marks=pytest.mark.long),
    pytest.param("America/Los_Angeles", date(2024, 10, 29), True, marks=pytest.mark.long),
    pytest.param("Australia/Sydney", date(2024, 4, 2), True, marks=pytest.mark.long),
    pytest.param("America/Los_Angeles", date(2024, 7, 1), False, marks=pytest.mark.long),
    pytest.param("Asia/Kolkata", date(2024, 2, 25), False, marks=pytest.mark.long),
]


@pytest.mark.parametrize("format_name", untidy_patients.WRITERS)
@pytest.mark.parametrize(("zone", "first_day", "is_declared"), CLOCKS)
def test_untidy_patients_have_the_right_labels_and_features_in_each_format(
    tmp_path, format_name, zone, first_day, is_declared
):
    seed = first_day.toordinal()
    patients = untidy_patients.invent(seed, 88, zone, first_day)
    spell = untidy_patients.in_any_way(seed) if is_declared else untidy_patients.with_offsets
    folder = untidy_patients.WRITERS[format_name](tmp_path / "records", patients, spell)
    events = read_events(folder, format_name, mapping=Mapping(time_zone=zone if is_declared else None)).frame()

    def staying(hours):
        return [one for one in patients if one.end and one.end - one.start >= timedelta(hours=hours)]

    def labels(study):
        examples = build_examples(events, load_study(study))
        return dict(zip(map(int, examples.ids), examples.labels.tolist(), strict=True))

    deaths = {one.id: one.died for one in staying(48) if one.died is not None}
    assert set(deaths.values()) == {True, False}
    assert len(staying(48)) < len(staying(24))
    assert labels("icu-mortality") == deaths
    assert labels("length-of-stay") == pytest.approx({one.id: one.days for one in staying(24)}, abs=1e-4)

    study = load_study("icu-mortality")
    found, expected = (
        build_examples(some, study, labelled=False) for some in (events, untidy_patients.expected_events(patients))
    )
    assert expected.tokens.any(axis=(1, 2)).all()
    assert found.ids.tolist() == expected.ids.tolist()
    np.testing.assert_allclose(found.summaries, expected.summaries, atol=1e-3)
    np.testing.assert_allclose(found.tokens, expected.tokens, atol=1e-3)
