"""One ICU stay's events, as the two kinds of request that `wardfed serve` takes."""

from datetime import timedelta
from typing import Any

import polars as pl

from wardfed.data.events import NOMINAL_ADMISSION
from wardfed.dictionary.lookup import built_in
from wardfed.dictionary.schema import SourceCode

_WARDS = {1: "CCU", 2: "CSRU", 3: "MICU", 4: "SICU"}


def as_record(stay: pl.DataFrame) -> dict[str, Any]:
    values: dict[str, list[dict[str, Any]]] = {}
    for _, time, code, value, _, unit in stay.drop_nulls("numeric_value").iter_rows():
        hour = (time - NOMINAL_ADMISSION) / timedelta(hours=1)
        values.setdefault(code, []).append({"value": value, "hour": hour} | ({"unit": unit} if unit else {}))
    return {"id": stay["subject_id"][0], "values": values}


def as_bundle(stay: pl.DataFrame) -> dict[str, Any]:
    patient, measured = stay["subject_id"][0], stay.drop_nulls("numeric_value")
    facts = dict(measured.select("code", "numeric_value").iter_rows())
    subject = {"subject": {"reference": f"Patient/{patient}"}}
    resources = [
        {"resourceType": "Patient", "id": patient, "gender": {0: "female", 1: "male"}.get(facts.get("gender", -1))},
        {
            "resourceType": "Encounter",
            "id": f"stay-{patient}",
            "status": "in-progress",
            "class": {"system": "http://terminology.hl7.org/CodeSystem/v3-ActCode", "code": "IMP"},
            "type": [{"coding": [{"system": "http://snomed.info/sct", "code": "305351004"}]}],
            "location": [{"location": {"display": _WARDS.get(facts.get("icu_type", 0))}}],
            "period": {"start": f"{NOMINAL_ADMISSION.isoformat()}Z"},
            **subject,
        },
    ]
    for _, time, code, value, _, unit in measured.filter(~pl.col("code").is_in(["gender", "icu_type"])).iter_rows():
        codes = (
            one if isinstance(one, SourceCode) else SourceCode(code=one) for one in built_in().variables[code].loinc
        )
        loinc = [one.code for one in codes if not (one.unit or one.value)]
        resources.append(
            {
                "resourceType": "Observation",
                "status": "final",
                "code": {"coding": [{"system": "http://loinc.org", "code": loinc[0]}]} if loinc else {"text": code},
                "effectiveDateTime": f"{time.isoformat()}Z",
                "valueQuantity": {"value": value} | ({"unit": unit} if unit else {}),
                **subject,
            }
        )
    return {"resourceType": "Bundle", "type": "collection", "entry": [{"resource": one} for one in resources]}
