from itertools import permutations

import pytest

from tests.data import fhir_resources
from tests.data.fhir_resources import (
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
from wardfed.data.formats import read_events
from wardfed.data.ingestion.findings import SUPERSEDED
from wardfed.errors import UserError

store = fhir_resources.store


def version(number=None, at=None):
    meta = {"versionId": number and str(number), "lastUpdated": at and f"2020-02-01T{at}"}
    return {"meta": {name: value for name, value in meta.items() if value}}


def deletion(url="Observation/x", kind="transaction", method="DELETE", response=None, **elements):
    entry = {"request": {"method": method, "url": url}, **({"response": response} if response else {})}
    return {"resourceType": "Bundle", "type": kind, "entry": [entry], **elements}


def pulses(read):
    return [value for _, value in rows(read, "heart_rate", "numeric_value")]


HISTORIES = {
    "numbers": ([pulse(183, **version(9)), pulse(138, **version(10))], [138]),
    "times in two zones": ([pulse(183, **version(at="12:00:00+05:00")), pulse(138, **version(at="08:00:00Z"))], [138]),
    "opaque ids": ([pulse(183, **version("z", "08:00:00Z")), pulse(138, **version("a", "08:00:00.5Z"))], [138]),
    "a time on the older": ([pulse(183, **version(1, "08:00:00Z")), pulse(138, **version(2))], [138]),
    "statuses alone": ([pulse(1, status="preliminary"), pulse(2, status="final"), pulse(3, status="corrected")], [3]),
    "retracted": ([pulse(**version(1)), pulse(status="entered-in-error", **version(2))], []),
    "retracted by a stub": ([pulse(), {"resourceType": "Observation", "id": "x", "status": "entered-in-error"}], []),
    "restored": ([pulse(status="entered-in-error", **version(1)), pulse(**version(2))], [80]),
    "exported twice": ([pulse(), pulse()], [80]),
    "deleted": ([pulse(**version(3, "08:00:00Z")), deletion()], []),
    "deleted by address": ([pulse(**version(1)), deletion("https://example.org/r4/Observation/x/_history/2")], []),
    "another is deleted": ([pulse(), deletion("Condition/x"), deletion("Observation/y")], [80]),
    "made anew": ([pulse(**version(3)), deletion(kind="history", response={"etag": 'W/"2"'})], [80]),
    "made after a bulk deletion": ([pulse(**version(at="09:00:00Z")), deletion(**version(at="08:00:00Z"))], [80]),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_only_the_latest_version_counts_in_any_order(store, name):
    copies, expected = HISTORIES[name]
    for order in (copies, copies[::-1]):
        read = store(patient(), *order)
        assert (pulses(read), read.findings.problems) == (expected, [])


def test_versions_may_lie_in_different_files(tmp_path):
    exports = [[patient(), pulse(1), pulse(2, id="y")], [pulse(3, id="y", **version(2))], [deletion()]]
    for order in permutations(exports):
        for number, resources in enumerate(order):
            (tmp_path / f"{number}.ndjson").write_text(lines(resources))
        read = read_events(tmp_path, "fhir")
        assert (pulses(read), read.findings.dropped) == ([3], {("Observation", SUPERSEDED): 2})


def test_a_history_may_state_the_version_in_its_response(store):
    entries = [{"resource": pulse(value), "response": {"etag": f'W/"{value}"'}} for value in (70, 60)]
    assert pulses(store(patient(), {"resourceType": "Bundle", "type": "history", "entry": entries})) == [70]


def test_every_type_of_resource_has_versions(store):
    day = "2020-01-02"

    def record(word, **meta):
        return [
            resource("Condition", code=coded(SNOMED, word), recordedDate=day, **meta),
            resource("Medication", code={"text": word}, **meta),
            resource("MedicationRequest", medicationReference=to("Medication/x"), authoredOn=day, **meta),
            resource("DocumentReference", date=day, content=[{"attachment": attachment(word.encode())}], **meta),
            resource("Location", name=word, type=[coded(SNOMED, "309904001")] * (word == "old"), **meta),
        ]

    stays = [encounter("stay", 1, 4, location=[place("x", 1, 2)]), encounter("gone", 6, 8), deletion("Encounter/gone")]
    read = store(patient(), *record("new", **version(2)), *record("old", **version(1)), *stays)
    for code in ("diagnosis", "medication", "note"):
        assert rows(read, code, "text_value") == [("2020-01-02 23:59", "new")]
    assert (rows(read, "hospital_admission"), rows(read, "icu_admission")) == ([("2020-01-01 08:00",)], [])


def test_a_death_or_a_link_that_was_taken_back_does_not_count(store):
    mistaken = patient(deceasedDateTime="2020-01-03", link=[{"type": "replaces", "other": to("Patient/q")}])
    others = [patient("q", "8"), patient("gone", "9"), deletion("Patient/gone")]
    read = store(patient(**version(2)), mistaken | version(1), *others)
    assert rows(read, "death") == []
    assert [person for _, person in rows(read, "birth", "subject_id")] == ["p", "q"]


def test_a_finished_encounter_follows_its_earlier_states(store):
    begun = encounter("stay", 1, 9, status="in-progress")
    read = store(patient(), encounter("stay", 1, 4, status="finished"), begun, begun | {"status": "planned"})
    assert rows(read, "hospital_discharge") == [("2020-01-04 08:00",)]
    assert rows(store(patient(), begun | {"period": period(1, 9)}), "hospital_discharge") == []


def test_copies_that_nothing_orders_are_a_problem(store):
    (problem,) = store(patient(), pulse(183), pulse(138)).findings.problems
    assert "Observation: 2 resources, such as 'x'" in problem


@pytest.mark.parametrize("request_", [deletion("Observation?identifier=urn:lab|a/b"), deletion(method="PATCH")])
def test_a_change_that_cannot_be_followed_is_a_problem(store, request_):
    assert "only a server can carry out" in store(patient(), pulse(), request_).findings.problems[0]


def test_one_patients_resource_never_supersedes_anothers(store):
    people, other = [patient(), patient("q", "8")], {"subject": to("Patient/q")}
    assert pulses(store(*people, pulse(60, status="preliminary"), pulse(70, **other, **version(1)))) == [60, 70]
    with pytest.raises(UserError, match="Observation 'x' name different patients"):
        store(*people, pulse(60, **version(1)), pulse(60, **other, **version(2)))


OTHER = {"subject": to("Patient/q")}


@pytest.mark.parametrize("removal", [deletion(), {"resourceType": "Observation", "id": "x", "status": "cancelled"}])
def test_removing_an_id_that_several_patients_use_is_refused(store, removal):
    with pytest.raises(UserError, match="Several patients have a resource Observation 'x'"):
        store(bundle(patient(), pulse()), bundle(patient("q", "8"), pulse(**OTHER)), removal)


def drug_and_ward(name, number):
    """A mixture and a bed, which lead on to a drug and a ward. Only heparin's ward is an ICU."""
    return [
        resource("Medication", "mix", ingredient=[{"itemReference": to("Medication/1")}]),
        resource("Medication", "1", code={"text": name}, **version(number)),
        resource("Location", "bed", partOf=to("Location/1")),
        resource("Location", "1", type=[coded(SNOMED, "309904001")] * (name == "heparin"), **version(number)),
    ]


def treated(id):
    own = {"subject": to(f"Patient/{id}")}
    order = resource("MedicationRequest", medicationReference=to("Medication/mix"), authoredOn="2020-01-02", **own)
    return [patient(id, id), order, encounter("stay", 1, 4, location=[place("bed", 1, 2)], **own)]


def drugs_and_icus(read):
    drugs = {person: name for _, person, name in rows(read, "medication", "subject_id", "text_value")}
    return drugs, [person for _, person in rows(read, "icu_admission", "subject_id")]


def test_a_drug_or_a_place_is_that_of_the_patients_own_bundle_or_file(store, tmp_path):
    first, second = [*treated("p"), *drug_and_ward("aspirin", 1)], [*treated("q"), *drug_and_ward("heparin", 2)]
    expected = ({"p": "aspirin", "q": "heparin"}, ["q"])
    bundles = [bundle(*first), bundle(*second)]
    for export in (bundles, [bundles], [bundle(*bundles)]):
        assert drugs_and_icus(store(*export)) == expected
    (tmp_path / "q.ndjson").write_text(lines(second))
    assert drugs_and_icus(store(*first)) == expected


def test_deleting_a_drug_in_one_patients_bundle_leaves_anothers(store):
    other = bundle(patient("q", "8"))
    other["entry"] += deletion("Medication/1")["entry"]
    assert drugs_and_icus(store(bundle(*treated("p"), *drug_and_ward("aspirin", 1)), other)) == ({"p": "aspirin"}, [])


def test_a_later_drug_or_place_counts_from_a_history_or_apart_from_any_patient(store):
    first, later = bundle(*treated("p"), *drug_and_ward("aspirin", 1)), drug_and_ward("heparin", 2)
    for update in (bundle(*later), bundle(patient("q", "8"), *later) | {"type": "history"}):
        assert drugs_and_icus(store(first, update)) == ({"p": "heparin"}, ["p"])


def test_a_reference_out_of_a_bundle_to_a_disputed_place_is_refused(store):
    export = [bundle(*treated("p")), bundle(*drug_and_ward("aspirin", 1))]
    assert drugs_and_icus(store(*export, bundle(patient("q"), *drug_and_ward("aspirin", 2)))) == ({"p": "aspirin"}, [])
    with pytest.raises(UserError, match="differ on the Location '1'"):
        store(*export, bundle(patient("q"), *drug_and_ward("heparin", 2)))
