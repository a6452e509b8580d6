import copy
import gzip
import json
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.data import fhir_resources
from tests.data.converted import comparable_events, mimic4_to_fhir
from tests.data.fhir_resources import (
    LOINC,
    SNOMED,
    attachment,
    bundle,
    coded,
    encounter,
    lines,
    patient,
    period,
    place,
    pulse,
    resource,
    rows,
    to,
)
from tests.data.made_up import write_mimic4
from tests.data.record_sets import MIMIC4, unpacked
from tests.support import study_of
from wardfed.data.formats import read_events
from wardfed.data.ingestion import findings as found
from wardfed.data.ingestion.findings import NO_TIME, UNKNOWN_PATIENT
from wardfed.data.readers.fhir import files, reader
from wardfed.data.readers.fhir.facts import NO_INLINE_TEXT
from wardfed.errors import UserError
from wardfed.modalities.examples import build_examples

store = fhir_resources.store

RECORD = [
    patient(deceasedDateTime="2020-01-09T07:00:00Z", link=[{"type": "replaces", "other": to("Patient/old")}]),
    resource("Location", "icu", name="MICU", type=[coded("http://terminology.hl7.org/CodeSystem/v3-RoleCode", "ICU")]),
    resource("Location", "bed", name="Bed 4", partOf=to("Location/icu")),
    resource("Location", "ward", name="ITU"),
    encounter("stay", 1, 9, location=[place("ward", 1, 2), place("bed", 2, 3), place("icu", 3, 4), place("icu", 6, 7)]),
    encounter("unit", 2, 4, partOf=to("Encounter/stay"), type=[coded(SNOMED, "305351004")]),
    encounter("clinic", 1, 1, "AMB", hospitalization={"dischargeDisposition": coded("", "home")}),
    pulse(status="final"),
    resource(
        "Observation",
        code=coded(LOINC, "85354-9"),
        effectivePeriod=period(2, 3),
        component=[{"code": coded(LOINC, "8480-6"), "valueQuantity": {"value": 16, "unit": "kPa"}}],
    ),
    resource(
        "Condition",
        code=coded(SNOMED, "84114007", coded("http://hl7.org/fhir/sid/icd-10-cm", "I50.9")),
        onsetDateTime="2019-05",
        encounter=to("Encounter/stay"),
    ),
    resource("Condition", code=coded(SNOMED, "38341003"), onsetDateTime="2001", recordedDate="2020-01-03"),
    resource("Medication", "heparin", code={"text": "heparin"}),
    resource(
        "MedicationAdministration",
        effectivePeriod=period(2, 3),
        medicationReference=to("#mix"),
        contained=[{"id": "mix", "ingredient": [{"itemReference": to("Medication/heparin")}]}],
    ),
    resource(
        "DocumentReference",
        date="2020-01-02T12:00:00Z",
        content=[{"attachment": attachment("Fièvre".encode("latin-1"), "text/plain; charset=ISO-8859-1")}],
    ),
]


def test_a_whole_record(store):
    read = store(*RECORD)
    assert rows(read, "birth", "subject_id") == [("1950-07-01 00:00", "p")]
    assert rows(read, "other_id", "text_value") == [(None, "007"), (None, "old")]
    assert len(rows(read, "visit")) == 3
    assert rows(read, "hospital_admission", "text_value") == [("2020-01-01 08:00", "stay")]
    assert rows(read, "death_in_hospital", "numeric_value") == [("2020-01-09 07:00", 1)]
    assert rows(read, "cuff_systolic_pressure", pl.col("numeric_value").round()) == [("2020-01-03 08:00", 120)]
    assert rows(read, "diagnosis", "text_value") == [("2020-01-03 23:59", "38341003"), ("2020-01-09 08:00", "I50.9")]
    assert rows(read, "medication", "text_value") == [("2020-01-02 08:00", "heparin")]
    assert rows(read, "note", "text_value") == [("2020-01-02 12:00", "Fièvre")]
    assert read.findings.read.total() == read.findings.kept.total() + read.findings.dropped.total()


def test_an_icu_stay_that_is_recorded_in_two_ways_counts_once(store):
    read = store(*RECORD)
    assert rows(read, "icu_type", "numeric_value") == [("2020-01-02 08:00", 3), ("2020-01-06 08:00", 3)]
    assert len(set(rows(read, "icu_admission", "text_value"))) == 2
    assert rows(read, "icu_discharge") == [("2020-01-04 08:00",), ("2020-01-07 08:00",)]


def test_a_site_can_name_its_own_icu(store):
    read = store(*RECORD, variables={"icu_admission": {"names": ["ITU"]}})
    assert rows(read, "icu_admission") == [("2020-01-01 08:00",), ("2020-01-06 08:00",)]


@pytest.mark.parametrize(("whole", "discharges"), [(None, 0), ("4", 0), ("EMER", 1)])
def test_leaving_part_of_what_may_be_a_stay_is_no_discharge(store, whole, discharges):
    wholes = [encounter("whole", 1, 9, whole)] if whole else []
    read = store(patient(), *wholes, encounter("unit", 2, 4, partOf=to("Encounter/whole")))
    assert len(rows(read, "hospital_discharge")) == discharges


def test_a_location_without_an_end_is_left_on_arrival_at_the_next(store):
    moves = [place(id, day, day) for id, day in (("ward", 5), ("icu", 2))]
    for move in moves:
        del move["period"]["end"]
    assert rows(store(*RECORD[:4], encounter("stay", 1, 8, location=moves)), "icu_discharge") == [("2020-01-05 08:00",)]


@pytest.mark.parametrize(
    ("death", "went_to", "died"),
    [
        ({}, "exp", 1),
        ({}, "oth", 0),
        ({"deceasedDateTime": "2020-01-04"}, "home", 0),
        ({"deceasedDateTime": "2020-01-04"}, "oth", 1),
        ({"deceasedBoolean": True}, "oth", None),
        ({"deceasedBoolean": True}, "home", 0),
        ({"_deceasedBoolean": {"extension": [{"valueCode": "unknown"}]}}, "oth", None),
        ({"_deceasedDateTime": {"extension": [{"valueCode": "unknown"}]}}, "oth", None),
        ({"deceasedDateTime": "in the spring"}, "oth", None),
        ({"deceasedDateTime": "2020-01"}, "oth", None),
        ({"deceasedDateTime": "2020-02"}, "oth", 0),
    ],
)
def test_the_outcome(store, death, went_to, died):
    stay = encounter("stay", 1, 4, hospitalization={"dischargeDisposition": coded("", went_to)})
    assert rows(store(patient(**death), stay), "death_in_hospital", "numeric_value") == [("2020-01-04 08:00", died)]


@pytest.mark.parametrize(
    ("went_to", "died", "is_problem"),
    [
        (coded("https://www.nubc.org/CodeSystem/PatDischargeStatus", "20"), [1], False),
        (coded("urn:oid:2.16.840.1.113883.12.112", "41"), [1], False),
        (coded("http://terminology.hl7.org/CodeSystem/v2-0112", "1"), [0], False),
        (coded("https://www.nubc.org/CodeSystem/PatDischargeStatus", "30"), [], False),
        (coded(SNOMED, "371828006"), [1], False),
        (coded("urn:own", "20") | {"text": "Home"}, [0], False),
        (coded("urn:own", "20"), [None], True),
        (coded("urn:own", "7"), [1], False),
        (coded("http://terminology.hl7.org/CodeSystem/v3-NullFlavor", "NI"), [None], False),
    ],
)
def test_a_discharge_status_is_read_by_its_system(store, went_to, died, is_problem):
    stay = encounter("stay", 1, 4, hospitalization={"dischargeDisposition": went_to})
    read = store(patient(), stay, variables={"death_in_hospital": {"words": {"7": 1}}})
    assert [value for _, value in rows(read, "death_in_hospital", "numeric_value")] == died
    assert bool(read.findings.problems) == is_problem


def test_times_and_dates_go_by_the_patients_own_clock(store):
    stay = encounter("stay", 1, 4) | {
        "period": {"start": "2020-01-01T08:00:00+10:00", "end": "2020-01-04T08:00:00+10:00"}
    }
    read = store(patient(deceasedDateTime="2020-01-04"), stay, pulse(), pulse(effectiveDateTime="2020-01-02"))
    assert rows(read, "heart_rate") == [("2020-01-02 20:00",), ("2020-01-02 23:59",)]
    assert rows(read, "death_in_hospital", "numeric_value") == [("2020-01-04 08:00", 1)]


def test_every_kind_of_reference_leads_to_the_one_patient(store):
    subjects = [
        *map(to, ["Patient/p", "https://example.org/r4/Patient/p/_history/2", "urn:uuid:p", "Patient/old"]),
        *map(to, ["Patient?identifier=urn:mrn|007", "Patient?identifier=urn%3Amrn%7C008", "Patient?identifier=007"]),
        {"identifier": {"system": "urn:mrn", "value": "007"}},
    ]
    old = patient("old", "008", link=[{"type": "replaced-by", "other": to("Patient/p")}], gender="unknown")
    read = store(*(pulse(subject=subject) for subject in subjects), old, patient())
    assert [row[1] for row in rows(read, "heart_rate", "subject_id")] == ["p"] * len(subjects)
    assert rows(read, "gender", "text_value") == [(None, "female")]
    assert [row[1] for row in rows(read, "other_id", "text_value")] == ["007", "008", "old"]


def test_a_reference_that_is_not_one_patient_makes_none(store):
    subjects = [*map(to, ["Patient/absent", "Group/p", "#p", "Patient?name=p"]), None]
    subjects += [
        {"identifier": {"system": "other", "value": "009"}},
        {"type": "Device", "identifier": {"value": "009"}},
    ]
    read = store(patient(), patient("q"), patient("r", "009"), *(pulse(subject=subject) for subject in subjects))
    assert read.findings.dropped == {("Observation", UNKNOWN_PATIENT): len(subjects)}
    with pytest.raises(UserError, match="'p, q' share"):
        store(patient(), patient("q"), pulse(subject=to("Patient?identifier=007")))


def test_two_people_under_one_id_are_refused_and_a_link_by_a_shared_identifier_holds(store):
    with pytest.raises(UserError, match="Two different Patient resources"):
        store(patient(), patient(birthDate="1901-01-01"))
    link = [{"type": "replaced-by", "other": {"identifier": {"system": "urn:mrn", "value": "007"}}}]
    assert store(patient(), patient("old", link=link)).frame()["subject_id"].unique().to_list() == ["p"]


def test_a_full_url_holds_within_its_bundle(store):
    def own(id, value):
        entries = [
            {"resource": pulse(value, subject=to("urn:uuid:1"))},
            {"fullUrl": "urn:uuid:1", "resource": patient(id)},
        ]
        return {"resourceType": "Bundle", "entry": entries}

    read = store(own("a", 70), own("b", 90))
    assert [row[1:] for row in rows(read, "heart_rate", "subject_id", "numeric_value")] == [("a", 70), ("b", 90)]


def test_the_newest_version_counts_and_old_identifiers_remain(store):
    newer = {"meta": {"versionId": "10"}}
    versions = [patient(mrn="1", gender="male", **newer), encounter("stay", 1, 5, **newer)]
    read = store(*versions, patient(mrn="2", meta={"versionId": "9"}), encounter("stay", 1, 4))
    assert rows(read, "gender", "text_value") == [(None, "male")]
    assert rows(read, "hospital_discharge") == [("2020-01-05 08:00",)]
    assert len(rows(read, "other_id")) == 2


def test_the_coding_that_the_dictionary_maps_is_chosen(store):
    observations = [
        pulse(1, code=coded("urn:own", "X1", coded(LOINC, "0000-0"), coded(LOINC, "8867-4"))),
        pulse(2, code=coded("http://mimic.mit.edu/fhir/mimic/CodeSystem/mimic-chartevents-d-items", "220045")),
        pulse(3, code=coded("urn:own", "HR")),
        pulse(4, code=coded("urn:own", "HR", coded(LOINC, "55283-6"))),  # That of a fetus.
        pulse(5, code=coded("urn:own", "77", coded(LOINC, "0000-0"))),
        pulse(6, code=coded("urn:own", "known/nothing")),
    ]
    read = store(patient(), *observations, variables={"heart_rate": {"names": ["77"]}})
    assert [row[1] for row in rows(read, "heart_rate", "numeric_value")] == [1, 2, 3, 5]


def test_kinds_of_value(store):
    values = {"Integer": 3, "Boolean": True, "String": "4", "CodeableConcept": {"text": "high"}, "Range": {"low": {}}}
    values["Quantity"] = {"value": 1.234}
    basics = {"code": {"text": "Score"}, "effectiveInstant": "2020-01-02T10:00:00.123Z"}
    observations = [resource("Observation", **basics, **{f"value{kind}": value}) for kind, value in values.items()]
    events = store(patient(), *observations, decimal_mark=",").frame().filter(code="score")
    assert sorted(events["numeric_value"].drop_nulls()) == pytest.approx([1, 1.234, 3, 4])
    assert {"high", "(valueRange)"} <= set(events["text_value"])


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        (pulse(status="entered-in-error"), found.MARKED_WRONG),
        (pulse(effectiveDateTime="2020-02-30T10:00:00Z"), found.UNREADABLE_TIME),
        (pulse(effectiveDateTime={"at": "noon"}), found.UNREADABLE_TIME),
        (pulse(effectiveDateTime=None), NO_TIME),
        (pulse(None), found.NO_VALUE),
        (encounter("stay", 1, 2, status="cancelled"), found.MARKED_WRONG),
        (resource("Condition", verificationStatus=coded("", "refuted")), found.MARKED_WRONG),
        (
            resource("DiagnosticReport", presentedForm=[{"contentType": "text/plain", "url": "a.txt"}]),
            NO_INLINE_TEXT,
        ),
        (resource("DiagnosticReport", presentedForm=[attachment(b"\xff")]), NO_INLINE_TEXT),
    ],
)
def test_what_cannot_be_used_is_dropped_with_its_reason(store, wrong, reason):
    assert store(patient(), wrong).findings.dropped == {(wrong["resourceType"], reason): 1}


@pytest.mark.parametrize(
    "files",
    [
        {"a.ndjson.gz": gzip.compress(lines(RECORD[:5]).encode()), "download": lines(RECORD[5:]).encode()},
        {"a.txt": b"\xef\xbb\xbf\r\n" + lines(reversed(RECORD)).replace("\n", "\r\n\r\n").encode()},
        {"a.json": json.dumps(bundle(*RECORD), indent=2).encode("utf-8-sig")},
        {"a.ndjson": lines(RECORD).encode("utf-16")},
        {"a.JSON": json.dumps([bundle(bundle(*RECORD[:5])), *RECORD[5:]]).encode(), "README": b"Our export"},
    ],
)
def test_the_layout_of_the_files_does_not_matter(store, tmp_path_factory, files, monkeypatch):
    expected, folder = store(*RECORD).frame(), tmp_path_factory.mktemp("other")
    monkeypatch.setattr(reader, "_ROWS_PER_BATCH", 2)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    assert_frame_equal(read_events(folder, "fhir").frame(), expected, check_row_order=False)


def test_an_archive_is_read_in_place(store, tmp_path, tmp_path_factory):
    expected = store(*RECORD).frame()
    archive = shutil.make_archive(tmp_path_factory.mktemp("packed") / "export", "zip", tmp_path)
    assert_frame_equal(read_events(archive, "fhir").frame(), expected, check_row_order=False)


def test_other_json_is_passed_over_with_a_remark(store, tmp_path):
    (tmp_path / "log.ndjson").write_text('{"eventId": "kickoff"}\n3\n')
    assert "log.ndjson" in store(patient()).findings.remarks[0]
    with pytest.raises(UserError, match="no FHIR Patient"):
        store(pulse())


def test_a_misspelt_type_is_not_taken_for_one_that_is_not_read(store):
    with pytest.raises(UserError, match=r"resourceType 'encounter '\. Write 'Encounter'"):
        store(patient(), resource("encounter "))


def test_every_damaged_file_is_named_with_its_line(store, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_JSON_BYTES", 2**20)
    good = lines([pulse()]).encode()
    damaged = {
        "cut.ndjson": (good * 2 + good[:30], "line 3, is not JSON"),
        "deep.ndjson": (good + b"[" * 5000 + b"]" * 5000, "line 2, is nested more deeply"),
        "long.ndjson": (good + b" " * 2**21, "line 2, is larger than the limit"),
        "bundle.json": (b'\n{\n"a": 1,\n"b" 2}', "line 4, is not JSON"),
    }
    for name, (content, _) in damaged.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError) as caught:
        store(patient())
    assert all(f"{name}, {problem}" in str(caught.value) for name, (_, problem) in damaged.items())


def test_another_encoding_is_declared_in_the_mapping(store, tmp_path):
    ward = json.dumps(resource("Location", "icu", name="Réa", type=RECORD[1]["type"]), ensure_ascii=False)
    (tmp_path / "wards.ndjson").write_text(ward, "windows-1252")
    resources = [patient(), encounter("stay", 1, 9, location=[place("icu", 2, 3)])]
    with pytest.raises(UserError, match=r"wards\.ndjson.*encoding"):
        store(*resources)
    assert rows(store(*resources, encoding="windows-1252"), "icu_type", "text_value") == [("2020-01-02 08:00", "Réa")]


def spoilt(value, wrong):
    """Copies of a JSON value, each with another of its elements replaced."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for replacement in (wrong, *spoilt(value[key], wrong)):
            changed = copy.copy(value)
            changed[key] = replacement
            yield changed


@pytest.mark.parametrize("wrong", [None, True, 10**400, -1.5, "text", [], [[1], None], {}, {"reference": {}}], ids=type)
def test_no_wrong_type_crashes(store, wrong):
    whole = bundle(patient(), pulse())
    whole["entry"][0]["fullUrl"] = "urn:uuid:1"
    variants = [variant for one in (*RECORD, whole) for variant in spoilt(one, wrong)]
    apart = [variant | {"id": f"v{number}"} for number, variant in enumerate(variants)]
    resources = [*RECORD, *variants, *apart]
    for number, one in enumerate(copy.deepcopy(resources)):
        entries = one.get("entry") if isinstance(one.get("entry"), list) else []
        for own in (one, *(entry.get("resource") for entry in entries if isinstance(entry, dict))):
            if isinstance(own, dict):  # Differing copies under one id must be versions of it.
                own["meta"] = {"versionId": str(number)}
        resources[number] = one
    findings = store(*resources).findings
    assert findings.read.total() == findings.kept.total() + findings.dropped.total()


@pytest.mark.parametrize(
    ("name", "patients", "encounters", "observations"),
    [("synthea-bulk-10", 13, 1215, 0), ("synthea-ndjson-9", 9, 217, 1502), ("synthea-r4-bundles", 20, 485, 2486)],
)
def test_the_synthea_sets_have_their_published_counts(name, patients, encounters, observations):
    folder = unpacked(f"synthea/{name}.tar.xz")
    read = read_events(folder, "fhir")
    assert (read.frame()["subject_id"].n_unique(), len(rows(read, "visit"))) == (patients, encounters)
    resources = [one.resource for file in files.fhir_files(folder) for one in files.entries(file, ["Observation"])]
    assert len(resources) == observations == read.findings.rows_read["Observation"]
    assert read.findings.read["Observation"] == sum(len(one.get("component", [one])) for one in resources)
    assert {reason for _, reason in read.findings.dropped} <= set(found.EXPECTED)


def test_mimic_on_fhir_has_the_stays_of_mimic():
    events = read_events(unpacked("mimic-demo/mimic-iv-fhir-demo-2.1.0.tar.xz"), "fhir").frame()
    counts = dict(events["code"].value_counts().rows())
    assert [counts[code] for code in ("birth", "hospital_admission", "icu_admission")] == [100, 275, 140]
    assert events.filter(code="death_in_hospital")["numeric_value"].sum() == 15


@pytest.mark.parametrize("records", ["made up", pytest.param("demo", marks=pytest.mark.long)])
def test_mimic_as_fhir_gives_the_same_events(tmp_path, records):
    mimic = unpacked(MIMIC4) if records == "demo" else tmp_path / "mimic"
    if records == "made up":
        write_mimic4(mimic, patients=20)
    converted = mimic4_to_fhir(mimic, tmp_path / "fhir")
    assert_frame_equal(comparable_events(converted, "fhir"), comparable_events(mimic, "mimic-iv"))


@pytest.mark.parametrize(("went_to", "died"), [(None, None), ("oth", None), ("home", 0), ("exp", 1)])
def test_a_stay_in_an_unknown_state_has_an_outcome_only_by_its_disposition(store, went_to, died):
    ending = {"hospitalization": {"dischargeDisposition": coded("", went_to)}} if went_to else {}
    read = store(patient(), encounter("stay", 1, 4, status="unknown", **ending))
    assert rows(read, "death_in_hospital", "numeric_value") == [("2020-01-04 08:00", died)]


@pytest.mark.parametrize(
    ("death", "days", "gap", "expected"),
    [
        ("2020-02", 30, 0, [0]),
        ("2020-02", 45, 0, []),
        ("2020-02", 60, 0, [1]),
        ("2020-02", 60, 45, []),
        ("2021", 365, 0, [0]),
        ("2021", 500, 0, []),
        ("2021", 731, 0, [1]),
    ],
)
def test_a_death_in_some_month_or_year_gives_only_a_label_that_any_of_its_days_would(store, death, days, gap, expected):
    task = {"index_event": "hospital_admission", "outcome": "death", "label": "occurs", "window_hours": 0}
    variables = {"static": {"age": {"unit": "years", "normal": [50, 70], "plausible": [0, 120]}}}
    study = study_of(task | {"horizon_hours": 24 * days, "gap_hours": 24 * gap, "end_events": []}, variables)
    read = store(patient(deceasedDateTime=death), encounter("stay", 1, 4))
    assert build_examples(read.parts(), study).labels.tolist() == expected
