"""An answer as a FHIR R4 RiskAssessment."""

import re
from datetime import UTC, datetime
from typing import Any

from wardfed_serving.description import Description
from wardfed_serving.served_model import Answer

PREDICTED_VALUE = "urn:wardfed:predicted-value"  # An extension: the resource has no element for a regression's result.
_FHIR_ID = re.compile(r"[A-Za-z0-9.-]{1,64}")
_MAIN_FACTORS = 5


def risk_assessment(answer: Answer, model: Description) -> dict[str, Any]:
    """Returns the answer as a FHIR resource, with its threshold, warnings and notes under `note`."""
    notes = [*answer.warnings, *answer.notes]
    if answer.hour is not None:
        notes.insert(0, f"For hour {answer.hour} from {model.index_event}.")
    if answer.threshold is not None:
        notes.insert(0, f"{'At or above' if answer.flagged else 'Below'} the threshold of {answer.threshold:.1%}.")
    method = {"system": "urn:wardfed:model", "code": model.digest, "display": model.model}
    assessment = {
        "resourceType": "RiskAssessment",
        "status": "final",
        "method": {"coding": [method], "text": model.description.strip() or model.model},
        "subject": _subject(answer),
        "occurrenceDateTime": datetime.now(UTC).isoformat(timespec="seconds"),
        "prediction": _predictions(answer),
    }
    return assessment | ({"note": [{"text": note} for note in notes]} if notes else {})


def _subject(answer: Answer) -> dict[str, Any]:
    if answer.patient and _FHIR_ID.fullmatch(answer.patient):
        return {"reference": f"Patient/{answer.patient}"}
    given = answer.patient or ("" if answer.id is None else str(answer.id).strip())
    return {"type": "Patient"} | ({"identifier": {"value": given}} if given else {"display": "The record's patient"})


def _predictions(answer: Answer) -> list[dict[str, Any]]:
    """Returns the resource's `prediction` list, the likeliest first. R4 gives a probability in percent."""
    why = _rationale(answer.explanation)
    if answer.value is not None:
        extension = [{"url": PREDICTED_VALUE, "valueDecimal": answer.value}]
        return [{"extension": extension, "outcome": {"text": f"{answer.outcome}: {answer.value:.3g}"}} | why]
    classes = {f"{answer.outcome}: {name}": share for name, share in (answer.probabilities or {}).items()}
    shares = sorted((classes or {answer.outcome: answer.probability or 0}).items(), key=lambda pair: -pair[1])
    likeliest, *others = ({"outcome": {"text": name}, "probabilityDecimal": 100 * share} for name, share in shares)
    return [likeliest | why, *others]


def _rationale(explanation: dict[str, Any] | None) -> dict[str, Any]:
    if not (explanation and explanation["contributions"]):
        return {}
    factors = (f"{one['variable']} {one['contribution']:+.2f}" for one in explanation["contributions"][:_MAIN_FACTORS])
    return {"rationale": f"Largest contributions to the {explanation['scale']}: {', '.join(factors)}."}
