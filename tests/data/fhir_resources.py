"""Made-up FHIR resources, and the events that they are read into."""

import base64
import json

import polars as pl
import pytest

from wardfed.data.formats import read_events
from wardfed.data.mapping import Mapping

LOINC, SNOMED = "http://loinc.org", "http://snomed.info/sct"


def coded(system, code, *more):
    return {"coding": [{"system": system, "code": code}, *(concept["coding"][0] for concept in more)]}


def to(url):
    return {"reference": url}


def resource(kind, id="x", **elements):
    return {"resourceType": kind, "id": id, "subject": to("Patient/p"), **elements}


def patient(id="p", mrn="007", **elements):
    identifier = [{"system": "urn:mrn", "value": mrn}]
    basics = {"identifier": identifier, "gender": "female", "birthDate": "1950"}
    return {"resourceType": "Patient", "id": id, **basics, **elements}


def period(start, end):
    return {"start": f"2020-01-0{start}T08:00:00Z", "end": f"2020-01-0{end}T08:00:00Z"}


def encounter(id, start, end, kind="IMP", **elements):
    return resource("Encounter", id, period=period(start, end), **{"class": {"code": kind}}, **elements)


def place(id, start, end):
    return {"location": to(f"Location/{id}"), "period": period(start, end)}


def pulse(value=80, **elements):
    usual = {"code": coded(LOINC, "8867-4"), "effectiveDateTime": "2020-01-02T10:00:00Z"}
    return resource("Observation", **{**usual, "valueQuantity": {"value": value, "code": "/min"}, **elements})


def attachment(content, kind="text/plain"):
    return {"contentType": kind, "data": base64.b64encode(content).decode()}


def bundle(*resources):
    return {"resourceType": "Bundle", "entry": [{"resource": one} for one in resources]}


def lines(resources):
    return "".join(f"{json.dumps(one)}\n" for one in resources)


@pytest.fixture
def store(tmp_path):
    def read(*resources, **settings):
        (tmp_path / "all.ndjson").write_text(lines(resources))
        return read_events(tmp_path, "fhir", mapping=Mapping.checked(settings, "test"))

    return read


def rows(store, code, *columns):
    events = store.frame().filter(code=code)
    return events.select(pl.col("time").dt.strftime("%F %R"), *columns).sort(pl.all()).rows()
