import pytest

from tests.data import fhir_resources
from tests.data.fhir_resources import LOINC, SNOMED, coded, encounter, patient, period, pulse, resource, rows, to
from wardfed.data.readers.codings import COUNTED_AS

store = fhir_resources.store

ICD10, ICD9 = "http://hl7.org/fhir/sid/icd-10-cm", "http://hl7.org/fhir/sid/icd-9-cm"
RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
VITAL_SIGNS = {"category": [coded("http://terminology.hl7.org/CodeSystem/observation-category", "vital-signs")]}
UNKNOWN = coded("http://terminology.hl7.org/CodeSystem/data-absent-reason", "unknown")
HOSPITAL, ICU = COUNTED_AS["hospital_admission"], COUNTED_AS["icu_admission"]


def concept(*codings, **elements):
    return {"coding": [dict(zip(("system", "code", "display"), one, strict=False)) for one in codings], **elements}


def measured(read):
    return read.frame().filter(numeric_value=95)["code"].to_list()


def texts(read, code):
    return [text for _, text in rows(read, code, "text_value")]


def condition(id, *codings, **elements):
    return resource("Condition", id, **{"code": concept(*codings), "recordedDate": "2020-01-02", **elements})


def drug(id, kind="MedicationRequest", **elements):
    return resource(kind, id, authoredOn="2020-01-02", **elements)


@pytest.mark.parametrize(
    ("codes", "elements", "variable"),
    [
        (["2708-6", "59408-5"], {}, "spo2"),
        (["2708-6"], VITAL_SIGNS, "spo2"),
        (["2708-6"], {"meta": {"profile": ["http://hl7.org/fhir/StructureDefinition/oxygensat"]}}, "spo2"),
        (["2708-6"], {"category": [coded("", "laboratory")]}, "sao2"),
        (["8480-6", "76215-3"], VITAL_SIGNS, "systolic_pressure"),
        (["8462-4", "76213-8"], VITAL_SIGNS, "diastolic_pressure"),
        (["8478-0", "76214-6"], VITAL_SIGNS, "mean_pressure"),
        (["8480-6", "0000-0"], VITAL_SIGNS, "cuff_systolic_pressure"),
    ],
)
def test_the_more_specific_code_wins_in_any_order(store, codes, elements, variable):
    first, second = (concept(*((LOINC, code) for code in order)) for order in (codes, codes[::-1]))
    value = {"valueQuantity": {"value": 95}}
    panel = pulse(None, id="b", code=coded(LOINC, "85354-9"), component=[{"code": second, **value}], **elements)
    assert measured(store(patient(), pulse(code=first, **value, **elements), panel)) == [variable] * 2


def test_a_sites_own_reading_of_a_general_code_holds(store):
    saturation = pulse(code=coded(LOINC, "2708-6"), valueQuantity={"value": 95}, **VITAL_SIGNS)
    assert measured(store(patient(), saturation, variables={"sao2": {"loinc": ["2708-6"]}})) == ["sao2"]


CONDITIONS = [
    condition("a", (SNOMED, "195967001"), (ICD9, "493.90"), (ICD10, "J45.909")),
    condition("b", ("urn:oid:2.16.840.1.113883.6.90", "N18.3"), (SNOMED, "127013003"), (ICD10, "E11.22")),
    condition("c", ("urn:own", "77"), ("urn:oid:2.16.840.1.113883.6.96", "38341003")),
    condition("d", code={"text": "gout"}),
]


@pytest.mark.parametrize(
    ("wanted", "diagnoses", "mix"),
    [
        ([], ["38341003", "E11.22", "J45.909", "N18.3", "gout"], {"icd10": 3, "snomed": 1, "name": 1}),
        (["SNOMED CT"], ["127013003", "195967001", "38341003", "gout"], {"snomed": 3, "name": 1}),
        (
            ["urn:own", "ICD-9"],
            ["493.90", "77", "E11.22", "N18.3", "gout"],
            {"icd9": 1, "icd10": 2, "urn:own": 1, "name": 1},
        ),
    ],
)
def test_diagnoses_are_read_in_the_preferred_vocabulary(store, wanted, diagnoses, mix):
    read = store(patient(), *CONDITIONS, vocabularies={"diagnosis": wanted})
    assert texts(read, "diagnosis") == diagnoses
    assert (read.findings.counted["Vocabularies of diagnosis"], read.findings.problems) == (mix, [])


def test_a_preferred_vocabulary_that_no_record_has_is_a_problem(store):
    (problem,) = store(patient(), *CONDITIONS, vocabularies={"diagnosis": ["snomd"]}).findings.problems
    assert "No diagnosis is given in snomd" in problem


def test_drugs_are_read_by_name_unless_the_site_prefers_a_vocabulary(store):
    atc = "http://www.whocc.no/atc"
    orders = [
        drug("a", medicationCodeableConcept=concept((atc, "B01AB01", "HEPARINUM"), (RXNORM, "5224", "heparin"))),
        drug("b", medicationReference=to("Medication/m") | {"display": "insulin"}),
        resource("Medication", "m", code=concept((RXNORM, "5856"))),
    ]
    assert texts(store(patient(), *orders), "medication") == ["heparin", "insulin"]
    read = store(patient(), *orders, vocabularies={"medication": ["atc", "rxnorm"]})
    assert texts(read, "medication") == ["5856", "B01AB01"]
    assert read.findings.counted["Vocabularies of medication"] == {"atc": 1, "rxnorm": 1}


def test_what_did_not_happen_or_is_not_known_is_no_event(store):
    heparin = {"medicationCodeableConcept": {"text": "heparin"}}
    method = coded("http://mimic.mit.edu/fhir/mimic/CodeSystem/mimic-medication-method", "Not Given")
    resources = [
        *(condition(one, (ICD10, "I50"), verificationStatus=coded("", one)) for one in ("refuted", "entered-in-error")),
        condition("absent", code=UNKNOWN),
        drug("a", "MedicationAdministration", status="not-done", **heparin),
        drug("b", "MedicationAdministration", status="completed", dosage={"method": method}, **heparin),
        *(drug(one, "MedicationStatement", status=one, **heparin) for one in ("not-taken", "intended")),
        drug("c", doNotPerform=True, **heparin),
        drug("d", medicationCodeableConcept=UNKNOWN),
        pulse(0, dataAbsentReason=UNKNOWN),
        resource("Observation", "y", code={"text": "Smoker"}, issued="2020-01-02", valueCodeableConcept=UNKNOWN),
    ]
    read = store(patient(), *resources)
    assert set(read.frame()["code"]) == {"birth", "gender", "other_id"}
    assert read.findings.dropped.total() == len(resources)


@pytest.mark.parametrize(
    ("code", "value", "expected"),
    [
        ("8867-4", {"valueQuantity": {"value": 80, "code": "{H.B.}/min"}}, {"heart_rate": 80}),
        ("29463-7", {"valueQuantity": {"value": 180, "code": "[lb_us]"}}, {"weight": 81.65}),
        ("718-7", {"valueQuantity": {"value": 12, "code": "g/dL{calc}"}}, {"haemoglobin": 12}),
        ("2524-7", {"valueQuantity": {"value": 15, "comparator": ">", "code": "mmol/L"}}, {"lactate": 15}),
        ("2524-7", {"valueString": "<0.3"}, {"lactate": 0.3}),
        ("85354-9", {"valueString": "120/80"}, {"cuff_systolic_pressure": 120, "cuff_diastolic_pressure": 80}),
        (
            "85354-9",
            {"valueRatio": {"numerator": {"value": 120, "code": "mm[Hg]"}, "denominator": {"value": 80}}},
            {"cuff_systolic_pressure": 120, "cuff_diastolic_pressure": 80},
        ),
    ],
)
def test_annotated_units_censored_values_and_pairs_are_read(store, code, value, expected):
    result = resource("Observation", code=coded(LOINC, code), effectiveDateTime="2020-01-02", **value)
    events = store(patient(), result).frame().drop_nulls(["time", "numeric_value"])
    assert dict(events["code", "numeric_value"].rows()) == pytest.approx(expected, abs=0.01)


def test_a_result_counts_from_when_its_sample_was_taken(store):
    taken = {"collection": {"collectedDateTime": "2020-01-02T07:00:00Z"}}
    late = {"issued": "2020-01-05T10:00:00Z"}
    untimed = {"effectiveDateTime": None, **late}
    results = [
        pulse(1, id="a", **late),
        pulse(2, id="b", specimen=to("Specimen/s"), **untimed),
        pulse(3, id="c", specimen=to("#s"), contained=[{"id": "s", **taken}], **untimed),
        pulse(4, id="d", specimen=to("Specimen/theirs"), **untimed),
    ]
    samples = [resource("Specimen", "s", **taken), resource("Specimen", "theirs", subject=to("Patient/q"), **taken)]
    assert rows(store(patient(), patient("q", "8"), *results, *samples), "heart_rate", "numeric_value") == [
        ("2020-01-02 07:00", 2),
        ("2020-01-02 07:00", 3),
        ("2020-01-02 10:00", 1),
        ("2020-01-05 10:00", 4),
    ]


def test_an_unmapped_code_has_the_sources_title(store):
    results = [
        pulse(id="a", code=concept(("urn:own", "5", "Ours"), (LOINC, "0000-0", "Pain score"))),
        pulse(id="b", code=concept(("urn:own", "6"), text="Pulse")),
        pulse(id="c", code=concept((LOINC, "8867-4", "Heart rate"))),
    ]
    assert store(patient(), *results).findings.titles == {"loinc/0000-0": "Pain score", "6": "Pulse"}


VENDORS_STAY = encounter("stay", 1, 9) | {
    "class": {"system": "urn:oid:1.2.3", "code": "1", "display": "Inpatient"},
    "type": [{"text": "Hospital Encounter"}],
    "location": [
        {"location": {"display": "MICU"}, "period": period(2, 3)},
        {"location": to("Location/unnamed"), "period": period(5, 6)},
    ],
}


def test_a_vendors_classes_types_and_locations_are_listed_as_unmapped(store):
    read = store(patient(), VENDORS_STAY, encounter("clinic", 1, 1, "AMB", type=[{"text": "Check-up"}]))
    assert read.findings.unmapped == {"Inpatient": 1, "Hospital Encounter": 1, "MICU": 1, "Location/unnamed": 1}
    assert read.findings.titles["MICU"] == "Location of an encounter"
    assert "did not count as stays in hospital: 'Inpatient' (1)" in read.findings.remarks[0]
    assert rows(read, "hospital_admission") == []


@pytest.mark.parametrize("name", ["Inpatient", "1", "Hospital Encounter"])
def test_they_can_be_mapped_as_they_are_listed(store, name):
    variables = {"hospital_admission": {"names": [name]}, "icu_admission": {"names": ["MICU", "Location/unnamed"]}}
    read = store(patient(), VENDORS_STAY, variables=variables, ignore=["Hospital Encounter"] * (name == "1"))
    assert rows(read, "hospital_admission") == [("2020-01-01 08:00",)]
    assert rows(read, "icu_admission") == [("2020-01-02 08:00",), ("2020-01-05 08:00",)]
    assert read.findings.counted == {HOSPITAL: {name: 1}, ICU: {"MICU": 1, "Location/unnamed": 1}}
    assert set(read.findings.unmapped) == ({"Hospital Encounter"} if name == "Inpatient" else set())


@pytest.mark.parametrize(
    ("ignore", "stays", "icus"),
    [
        ([], {"SS": 1, "I (Inpatient)": 1}, {"Step-down (type CCU)": 1}),
        (["ss", "CCU"], {"I (Inpatient)": 1}, {}),
        (["Inpatient", "Step-down"], {"SS": 1}, {}),
    ],
)
def test_a_mapping_can_remove_a_built_in_class_or_unit(store, ignore, stays, icus):
    ward = resource(
        "Location", name="Step-down", type=[coded("http://terminology.hl7.org/CodeSystem/v3-RoleCode", "CCU")]
    )
    own_class = {"system": "http://terminology.hl7.org/CodeSystem/v2-0004", "code": "I", "display": "Inpatient"}
    stay = encounter("stay", 4, 8, location=[{"location": to("Location/x")}]) | {"class": own_class}
    read = store(patient(), ward, encounter("day", 1, 2, "SS"), stay, ignore=ignore)
    assert (read.findings.counted[HOSPITAL], read.findings.counted[ICU]) == (stays, icus)
    assert (len(rows(read, "hospital_admission")), len(rows(read, "icu_admission"))) == (len(stays), len(icus))
