"""Bad input gets a message that names it, and never a number."""

import json
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.stay_requests import as_bundle
from tests.support import mutations_of
from wardfed_serving.body import MOST_BYTES, MOST_VALUES

GOOD = {"sodium": {"value": 140, "hour": 1}}
RECORD = {
    "id": 7,
    "start": "2027-01-01T08:00Z",
    "earlier": 1,
    "values": {
        "HR": [{"value": 90, "unit": "bpm", "hour": 1}, {"value": "95", "time": "2027-01-01T12:00Z"}],
        "birth": {"time": "1950-01-01T00:00Z"},
        "gender": "male",
        "diagnosis": ["I50"],
    },
}


def refusal(response, status=422):
    assert response.status_code == status, response.text
    assert response.json().keys() == {"detail", "problems"}
    return response.json()["detail"]


@pytest.mark.parametrize(
    ("name", "given", "cause"),
    [
        ("hart_rate", 80, "Did you mean 'heart_rate'?"),
        ("loinc/0000-0", 80, "unknown variable"),
        ("heart_rate", {"value": 80, "unit": "kg"}, "does not convert to the model's, /min: 'kg'"),
        ("heart_rate", 8000, "outside 10 to 300 /min"),
        ("heart_rate", 1e300, "impossible"),
        ("heart_rate", "fast", "not a number: 'fast'"),
        ("heart_rate", float("nan"), "finite number"),
        ("lactate", True, "not true or false"),
        ("Sodium", 120, "are one variable"),
        ("heart_rate", [80, 90], 'each needs an "hour"'),
        ("heart_rate", {"valeu": 80}, "The keys here are value, unit"),
        ("heart_rate", {"value": 80, "time": "01/02/2027"}, "ISO 8601"),
        ("heart_rate", {"value": 80, "time": "2027-01-02T03:04"}, 'needs "start"'),
        ("temperature", {"value": 98.6, "unit": "°C"}, "other of its usual units"),
        ("gender", "blue", "none of the model's levels"),
        ("birth", "1950-01-01", "is a moment"),
        ("icu_admission", {"hour": -4}, "index event"),
    ],
)
def test_a_bad_value_is_named(service, name, given, cause):
    response = service.post("icu-mortality", json.dumps({"values": GOOD | {name: given}}))
    assert cause in refusal(response)
    assert [one["variable"] for one in response.json()["problems"]] == [name]


def test_a_flood_of_unknown_keys_gets_one_refusal(service):
    reading = dict.fromkeys(map(str, range(10_000)), 1)
    assert "over 8 keys" in refusal(service.post("icu-mortality", {"values": {"heart_rate": reading}}))


def test_bad_values_are_skipped_only_on_request(service):
    record = {"values": GOOD | {"heart_rate": {"value": 8000, "hour": 1}}}
    answer = service.answer("icu-mortality", record, skip_invalid=True)
    assert answer["probability"] == service.answer("icu-mortality", {"values": GOOD})["probability"]
    assert "heart_rate: 1 value is impossible" in answer["notes"][0]
    assert "unknown variable" in refusal(service.post("icu-mortality", {"values": GOOD | {"x": 1}}, skip_invalid=True))


@pytest.mark.parametrize("model", ["icu-mortality", "sepsis"])
@pytest.mark.parametrize(
    "values", [{}, {"HR": None}, {"HR": ""}, {"age": 70, "gender": 1}, {"HR": 8000}, {"HR": {"value": 80, "hour": 600}}]
)
def test_a_record_with_nothing_measured(service, model, values):
    assert "Nothing that this model reads" in refusal(service.post(model, {"values": values}, skip_invalid=True))


def test_a_patient_outside_the_models_rules(service):
    assert "the rule on age" in refusal(service.post("place", {"values": {"age": 9, "frailty": 1}}))


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not JSON"),
        ('{"values": {"é": 1}}'.encode("latin-1"), 400, "UTF-8"),
        (b'{"id": "\\ud800", "values": {}}', 400, "not JSON"),
        (b"[" * 1000, 400, "nested"),
        (b"[]", 422, "one JSON object"),
        (b'{"age": 70}', 422, "The keys here are id, start, earlier, values"),
        (b'{"values": {"HR": 80, "HR": 90}}', 422, "'HR' stands twice"),
        (b'{"resourceType": "Observation"}', 422, "Send a FHIR Bundle"),
        (json.dumps({"values": {"HR": [1] * (MOST_VALUES + 1)}}), 413, "50,000 values"),
        (json.dumps({"resourceType": "Bundle", "entry": [{}] * (MOST_VALUES + 1)}), 413, "50,000 entries"),
        (b"[" + b"[]," * 2**20 + b"1]", 413, "objects and arrays"),
    ],
    ids=lambda part: str(part)[:24],
)
def test_a_bad_body(service, body, status, cause):
    assert cause in refusal(service.post("icu-mortality", body), status)


def test_a_body_that_is_too_large_is_refused_before_its_end(service):
    head = b"POST /models/sepsis/predict HTTP/1.1\r\nHost: localhost\r\n"
    chunk = b"%x\r\n%s\r\n" % (MOST_BYTES + 1, b" " * (MOST_BYTES + 1))
    for rest in (b"Content-Length: %d\r\n\r\n" % (MOST_BYTES + 1), b"Transfer-Encoding: chunked\r\n\r\n" + chunk):
        with socket.create_connection(service.address, timeout=20) as connection:
            connection.sendall(head + rest)
            assert connection.recv(12) == b"HTTP/1.1 413"


def test_wrong_routes_and_options(service):
    assert "icu-mortality, sepsis" in refusal(service.post("other", {}), 404)
    assert "/models/NAME/predict" in refusal(service.client.post("/predict", json={}), 404)
    assert "query.explian: Unknown" in refusal(service.post("sepsis", {"values": GOOD}, explian=False))


@settings(max_examples=100)
@given(st.data(), st.sampled_from(["icu-mortality", "sepsis", "readmission"]), st.booleans())
def test_no_body_causes_a_fault(service, events, data, model, is_bundle):
    """One element is replaced by any JSON, or some bytes by others."""
    body = as_bundle(events.filter(subject_id="1", code="heart_rate").head(2)) if is_bundle else RECORD
    if data.draw(st.booleans()):
        content = data.draw(mutations_of(json.dumps(body).encode()))
    else:
        element = body = json.loads(json.dumps(body))
        while True:
            key = data.draw(st.sampled_from(list(element) if isinstance(element, dict) else range(len(element))))
            if not isinstance(element[key], dict | list) or not data.draw(st.integers(0, 9)):
                break
            element = element[key]
        times = st.datetimes().map(str) | st.datetimes().map("{:%Y-%m-%dT%H:%M:%S}+23:59".format)
        leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | times
        element[key] = data.draw(st.recursive(leaves, lambda one: st.lists(one) | st.dictionaries(st.text(), one)))
        content = json.dumps(body)
    response = service.post(model, content)
    assert response.status_code in (200, 400, 422), service.log.read_text()[-2000:]
    assert response.status_code != 200 or 0 <= response.json()["probability"] <= 1
