"""What FHIR's clinical resources say: results, diagnoses, drugs and notes, each with the time from which it counts."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from wardfed.data.ingestion.findings import MARKED_WRONG
from wardfed.data.ingestion.source import Source
from wardfed.data.readers.codings import NAME, Codings, Vocabularies
from wardfed.data.readers.fhir.encounters import Encounters
from wardfed.data.readers.fhir.export import Export
from wardfed.data.readers.fhir.files import Entry, Json, codings, known, memoized, part, parts, text, words, written
from wardfed.data.readers.fhir.links import Directory, contained, identifiers
from wardfed.data.readers.fhir.versions import never_happened

NO_INLINE_TEXT = "no readable plain text in the attachment"
_DRUG_KINDS = ("MedicationRequest", "MedicationAdministration", "MedicationStatement")
KINDS = ("Observation", "Condition", *_DRUG_KINDS, "DocumentReference", "DiagnosticReport")

_MIMIC_ITEMS = ("mimic-d-items", "mimic-d-labitems", "mimic-chartevents-d-items")
# FHIR's profile of vital signs files pulse oximetry under the code for arterial blood.
_SATURATION, _PULSE_OXIMETRY = "loinc/2708-6", "loinc/59408-5"
_VITAL_SIGNS = re.compile(r"(?i)vital[- ]?signs|oxygensat|pulse-oximetry")
_NOT_GIVEN = re.compile(r"(?i)not |hold dose")  # MIMIC says so in the method of a "completed" administration.
_MOST_TITLES = 100_000

Coded = tuple[str, list[str]]  # A vocabulary, and the values in it.


class Fact(NamedTuple):
    """One value that a resource gives, before its time is parsed. `dropped` says why not to use it."""

    code: str
    time: str | None
    value: str | float | None
    unit: str | None = None
    dropped: str | None = None
    not_before: str | None = None
    vocabulary: str | None = None


class Facts:
    """Extracts facts from clinical resources. `readers` has the function for each type of resource."""

    def __init__(self, source: Source, export: Export, known_codes: Codings, encounters: Encounters) -> None:
        self._source, self._export, self._codings, self._encounters = source, export, known_codes, encounters
        self.vocabularies = {
            "diagnosis": Vocabularies(source.mapping, "diagnosis"),
            "medication": Vocabularies(source.mapping, "medication"),
        }
        self._code = memoized(self._chosen_code)
        self._diagnosis = memoized(lambda concept: self.vocabularies["diagnosis"].best(_candidates(concept)))
        self._coded_drug = memoized(self._chosen_drug)
        self._catalogued_drugs = memoized(lambda reference: self._referred_drugs(reference, Entry("", None, {}, {})))
        self.readers: dict[str, Callable[[Entry, str | None], Iterable[Fact]]] = {
            "Observation": self._observation,
            "Condition": self._condition,
            **dict.fromkeys(_DRUG_KINDS, self._drugs),
            **dict.fromkeys(["DocumentReference", "DiagnosticReport"], self._notes),
        }

    def _visit_end(self, entry: Entry, patient: str | None) -> str | None:
        """Returns the end of the resource's encounter, or its start while it lasts."""
        context = part(entry.resource.get("context"))
        reference = entry.resource.get("encounter") or context.get("encounter") or context
        visit = self._encounters.find(patient, reference, entry)
        return (visit.period.end or visit.period.start) if visit else None

    def _observation(self, entry: Entry, patient: str | None) -> Iterator[Fact]:
        observation = entry.resource
        time = (
            _time(observation, "effective", "end", "start")
            or self._sample_time(entry, patient)
            or written(observation.get("issued"))
        )
        components = parts(observation.get("component"))
        for element in (observation, *components):
            value, unit = self._value(element)
            if value is not None or element is not observation or not components:
                code = self._code(element.get("code"), False)
                if code == _SATURATION and _is_vital_sign(observation):
                    code = self._code(element.get("code"), True)
                yield Fact(code, time, value, unit)

    def _sample_time(self, entry: Entry, patient: str | None) -> str | None:
        if not (patient and (reference := entry.resource.get("specimen"))):
            return None
        if specimen := contained(reference, entry):
            return _collected(specimen)
        directory, times = self._specimens
        return times.get((patient, directory.id(reference, entry, patient)))

    @cached_property
    def _specimens(self) -> tuple[Directory, dict[tuple[str, str | None], str]]:
        """When each specimen was taken. They are read only for a result without a time of its own, which is rare."""
        directory, times = Directory("Specimen"), dict[tuple[str, str | None], str]()
        for entry, is_superseded in self._export.resources(["Specimen"]):
            patient, time = self._export.patients.of(entry), _collected(entry.resource)
            if patient and time and entry.id and not (is_superseded or never_happened(entry.resource)):
                directory.add(entry.id, entry.resource, patient)
                times[patient, entry.id] = max(time, times.get((patient, entry.id), time))
        return directory, times

    def _chosen_code(self, concept: object, is_oximetry: bool) -> str:
        coded = codings(concept)
        codes = sorted(_system(system) + code for system, code, _ in coded if code)  # Their order means nothing.
        if is_oximetry:
            codes.append(_PULSE_OXIMETRY)
        chosen, titles = self._codings.code(*(codes or words(concept))), self._source.findings.titles
        if chosen not in titles and len(titles) < _MOST_TITLES and not self._source.mapping.dictionary.meaning(chosen):
            own = (display for system, code, display in coded if display and _system(system) + (code or "") == chosen)
            if (title := next(own, None) or next(iter(words(concept)), chosen)) not in chosen:
                titles[chosen] = title[:200]
        return chosen

    def _value(self, element: Json) -> tuple[str | float | None, str | None]:
        if element.get("dataAbsentReason"):  # Some systems write a zero or a word beside it.
            return None, None
        name = "valueQuantity" if "valueQuantity" in element else next((n for n in element if n[:5] == "value"), "")
        value, unit = element.get(name), None
        if name == "valueQuantity" and (quantity := part(value)):
            value = quantity.get("value")  # With a comparator this is the bound, at which a censored value counts.
            unit = self._unit(quantity)
        elif name == "valueRatio":  # As a blood pressure may be given.
            above, below = (part(part(value).get(side)) for side in ("numerator", "denominator"))
            if None not in (pair := [text(above.get("value")), text(below.get("value"))]):
                return "{}/{}".format(*pair), self._unit(above)
        if isinstance(value, int | float) and abs(value) < 1e300:
            return float(value), unit
        if isinstance(value, dict | list):  # A range is counted among the values that are no number.
            return next(iter(words(value)), f"({name})") if known(value) else None, unit
        return text(value), unit

    def _unit(self, quantity: Json) -> str | None:
        return self._codings.unit(text(quantity.get("code")), text(quantity.get("unit")))

    def _condition(self, entry: Entry, patient: str | None) -> Iterator[Fact]:
        condition = entry.resource
        onset = None
        if not (time := written(condition.get("recordedDate"))):
            onset = written(condition.get("onsetDateTime") or part(condition.get("onsetPeriod")).get("start"))
            time = self._visit_end(entry, patient) or onset
        vocabulary, values = self._diagnosis(condition.get("code"))
        for value in values or (None,):
            yield Fact("diagnosis", time, value, not_before=onset, vocabulary=vocabulary)

    def _drugs(self, entry: Entry, patient: str | None) -> Iterator[Fact]:
        order = entry.resource
        time = (
            written(order.get("authoredOn") or order.get("dateAsserted"))
            or _time(order, "effective", "start", "end")
            or self._visit_end(entry, patient)
        )
        drugs = self._coded_drug(order.get("medicationCodeableConcept"))
        if not drugs and (reference := order.get("medicationReference")):
            url = text(part(reference).get("reference")) or ""
            is_plain = url.startswith("Medication/") and url not in entry.urls
            is_same_anywhere = is_plain and not self._export.drugs.has_versions
            drugs = self._catalogued_drugs(reference) if is_same_anywhere else self._referred_drugs(reference, entry)
        dropped = MARKED_WRONG if _not_given(part(order.get("dosage")).get("method")) else None
        for vocabulary, values in drugs or [("", [])]:
            for value in values or (None,):
                yield Fact("medication", time, value, dropped=dropped, vocabulary=vocabulary)

    def _chosen_drug(self, concept: object, name: str | None = None) -> list[Coded]:
        best = self.vocabularies["medication"].best(_candidates(concept, name))
        return [best] if best[1] else []

    def _referred_drugs(self, reference: object, entry: Entry, *, is_ingredient: bool = False) -> list[Coded]:
        found = self._export.drugs.find(reference, entry)
        drug = found.resource if found else contained(reference, entry)
        # MIMIC names a drug only in an identifier.
        name = next((value for system, value in identifiers(drug) if (system or "").endswith("medication-name")), None)
        display = text(part(reference).get("display"))
        if display and drug.get("code") and not (name or _name(drug["code"])):
            name = display
        if coded := self._coded_drug(drug.get("code"), name):
            return coded
        drugs: list[Coded] = []
        for one in [] if is_ingredient else parts(drug.get("ingredient")):
            drugs += self._coded_drug(one.get("itemCodeableConcept")) or self._referred_drugs(
                one.get("itemReference"), found or entry, is_ingredient=True
            )
        return drugs or self._coded_drug(None, display)

    def _notes(self, entry: Entry, patient: str | None) -> Iterator[Fact]:
        document = entry.resource
        attachments = [part(one.get("attachment")) for one in parts(document.get("content"))]
        attachments += parts(document.get("presentedForm"))
        time = (
            written(document.get("date") or document.get("issued") or part(attachments).get("creation"))
            or self._visit_end(entry, patient)
            or _time(document, "effective", "end", "start")
        )
        texts = [note for note in map(_plain_text, attachments) if note] or words(document.get("conclusion"))
        for note in texts or (None,):
            yield Fact("note", time, note, dropped=NO_INLINE_TEXT if attachments and not note else None)


def _candidates(concept: object, name: str | None = None) -> list[tuple[str, str | None]]:
    """Returns each code with its system, and one name. A concept that only says "unknown" has none."""
    if not known(concept):
        return [(NAME, name)]
    coded = sorted((system, code) for system, code, _ in codings(concept) if code)
    return [*coded, (NAME, name or _name(concept))]


def _name(concept: object) -> str | None:
    """Returns a concept's text, or else a display, of RxNorm if there is one. The codings' order means nothing."""
    if name := text(concept) or text(part(concept).get("text")):
        return name
    displays = [("rxnorm" not in system, system, display) for system, _, display in codings(concept) if display]
    return min(displays)[2] if displays else None


def _not_given(method: object) -> bool:
    coding = part(part(method).get("coding"))
    return bool(_NOT_GIVEN.match(text(coding.get("code")) or "")) and "mimic" in str(coding.get("system"))


def _is_vital_sign(observation: Json) -> bool:
    profiles = str(part(observation.get("meta")).get("profile"))
    return any(map(_VITAL_SIGNS.search, [*words(observation.get("category")), profiles]))


def _system(url: str) -> str:
    if "loinc" in url or url == "urn:oid:2.16.840.1.113883.6.1":
        return "loinc/"
    return "mimic/" if url.endswith(_MIMIC_ITEMS) else ""


def _collected(specimen: Json) -> str | None:
    return _time(part(specimen.get("collection")), "collected", "end", "start")


def _time(element: Json, stem: str, first: str, second: str) -> str | None:
    """Reads a choice such as `effective[x]`. Of a period it takes the `first` end, or else the `second`."""
    if moment := element.get(stem + "DateTime") or element.get(stem + "Instant"):
        return written(moment)
    period = part(element.get(stem + "Period"))
    return written(period.get(first) or period.get(second))


def _plain_text(attachment: Json) -> str | None:
    """Decodes an attachment's inline text. A URL is never fetched."""
    kind, data = (text(attachment.get("contentType")) or "").lower(), text(attachment.get("data"))
    if not (kind.startswith("text/plain") and data):
        return None
    charset = re.search(r'charset="?([\w-]+)', kind)
    try:
        content = base64.b64decode("".join(data.split()), validate=True)
        return text(content.decode(charset[1] if charset else "utf-8-sig").encode().decode())
    except (ValueError, LookupError):
        return None
