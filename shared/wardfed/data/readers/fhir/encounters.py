"""Which FHIR Encounters are stays in hospital, and which parts of them were spent in an ICU."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from wardfed.data.events import DIED, UNKNOWN
from wardfed.data.ingestion.findings import MARKED_WRONG, SUPERSEDED, UNKNOWN_PATIENT
from wardfed.data.ingestion.source import Source
from wardfed.data.readers.codings import COUNTED_AS, Codings, vocabulary_name
from wardfed.data.readers.fhir.export import Export
from wardfed.data.readers.fhir.files import Entry, Json, codings, known, part, parts, text, words, written
from wardfed.data.readers.fhir.links import Directory, contained, identifiers
from wardfed.data.readers.fhir.versions import UNDER_WAY, never_happened

NO_ID = "no id"

_HOSPITAL, _ICU = "hospital_admission", "icu_admission"
_HSLOC_CRITICAL_CARE = {
    *("1025-6", "1026-4", "1027-2", "1028-0", "1029-8", "1030-6", "1031-4", "1032-2", "1033-0", "1034-8", "1035-5"),
    *("1223-7", "1224-5", "1225-2", "1233-6", "1039-7", "1040-5", "1269-0"),
    *("1042-1", "1043-9", "1044-7", "1045-4", "1046-2", "1047-0", "1048-8", "1049-6"),
}
_SNOMED_INTENSIVE_CARE = {
    *("305351004", "309904001"),  # The admission, and the unit. The rest are kinds of the unit.
    *("309905000", "309907008", "309908003", "309909006", "309910001", "309911002"),
    *("405269005", "418433008", "441994008"),
}
# By a part of the code system's address, which has changed between releases.
_INTENSIVE_CARE = {
    "rolecode": {"ICU", "PEDICU", "PEDNICU", "CCU"},
    "snomed": _SNOMED_INTENSIVE_CARE,
    "hsloc": _HSLOC_CRITICAL_CARE,
    "codesystem/service-type": {"174", "198"},
}
_INPATIENT = {"": {"IMP", "ACUTE", "NONAC", "SS"}, "0004": {"I"}}  # HL7 version 2 has the class in its table 0004.
_OUTPATIENT = {"": {"AMB", "EMER", "FLD", "HH", "PRENC", "VR"}, "0004": {"E", "O", "P", "R"}}
# MIMIC gives its admissions the class of how they began, and tells them by the system of their identifier.
_MIMIC_SYSTEMS = {_HOSPITAL: "encounter-hosp", _ICU: "encounter-icu"}
_NUBC = re.compile(r"nubc|patdischargestatus|v2[-/]0112|2\.16\.840\.1\.113883\.(6\.301\.5|12\.112)$")
_WITHIN_A_WARD = {"bd", "ro"}  # The physical types of a bed and a room.
_MOST_LOCATION_LEVELS = 10
_MOST_NAMED = 10


class Period(NamedTuple):
    """A span of an Encounter, or of its time in one ward, with the times as they are written."""

    id: str
    start: str | None
    end: str | None
    ward: str | None = None


class Visit(NamedTuple):
    """What one Encounter says about a stay: its kind, its periods in an ICU, and how it ended."""

    period: Period
    is_inpatient: bool
    is_no_stay: bool  # Both are false where the class is not understood.
    is_icu: bool
    icu_periods: tuple[Period, ...]
    status: str | None
    part_of: Entry | None  # Holds only the reference, which can be followed once all Encounters are known.


class _Ward(NamedTuple):
    name: str | None  # As a mapping would list it.
    icu_sign: str | None
    names: list[str | None]  # One of them may tell the kind of ICU.


class Encounters:
    """Holds the latest version of each Encounter, as a `Visit`.

    The findings are told which codes made a stay, and which others might be mapped.
    """

    def __init__(self, source: Source, export: Export, known_codes: Codings) -> None:
        self._findings, self._statuses = source.findings, source.statuses
        self._codings, self._locations = known_codes, export.locations
        self._directory = Directory("Encounter")
        self._strange_classes: Counter[str] = Counter()
        self.visits: dict[tuple[str, str], Visit] = {}  # By patient and id.
        self.dropped: list[str] = []  # Why, for each of the others.
        for entry, is_superseded in export.resources(["Encounter"]):
            patient = export.patients.of(entry)
            if is_superseded or never_happened(entry.resource):
                self.dropped.append(SUPERSEDED if is_superseded else MARKED_WRONG)
            elif patient is None or entry.id is None:
                self.dropped.append(NO_ID if patient else UNKNOWN_PATIENT)
            else:
                self._directory.add(entry.id, entry.resource, patient)
                visit = self._visit(entry.id, entry)
                if (rival := self.visits.setdefault((patient, entry.id), visit)) is not visit:
                    self.visits[patient, entry.id] = max(visit, rival, key=_completeness)
        if classes := self._strange_classes:
            named = ", ".join(f"{name!r:.50} ({count:,})" for name, count in classes.most_common(_MOST_NAMED))
            self._findings.remarks.append(
                f"Encounters of these classes did not count as stays in hospital: {named}. In the mapping, list those "
                f"that are stays under the names of {_HOSPITAL}, and your ICUs under the names of {_ICU}."
            )

    def find(self, patient: str | None, reference: object, entry: Entry) -> Visit | None:
        """Returns the patient's visit that a reference in `entry` points to, or None."""
        return self.visits.get((patient, self._directory.id(reference, entry, patient) or "")) if patient else None

    def _visit(self, id: str, entry: Entry) -> Visit:
        encounter = entry.resource
        period = _period(id, encounter)
        status = self._status(part(encounter.get("hospitalization")).get("dischargeDisposition"))
        state = (text(encounter.get("status")) or "").lower()
        if state == "unknown":  # The stay may not have ended, so the lack of a death does not make a survivor.
            status = status or UNKNOWN
        if state in UNDER_WAY and status != DIED:
            period = period._replace(end=None)  # Any end that it has is only expected.
        own_class = encounter.get("class")
        kinds = [*parts(encounter.get("type")), *parts(encounter.get("serviceType"))]
        icu_sign = self._sign(_ICU, _INTENSIVE_CARE, *kinds, own_class) or self._mimic_sign(_ICU, encounter)
        hospital_sign = (
            self._sign(_HOSPITAL, _INPATIENT, own_class)
            or self._mimic_sign(_HOSPITAL, encounter)
            or self._sign(_HOSPITAL, {}, *kinds)
        )
        places = [one for one in parts(encounter.get("location")) if one.get("status") not in ("planned", "reserved")]
        wards = [list(self._wards(place, entry)) for place in places]
        icu_periods = tuple(self._icu_periods(period, places, wards))
        if icu_sign and not any(one.start for one in icu_periods):
            names = [name for levels in wards[:1] for ward in levels for name in ward.names]
            icu_periods = (period._replace(ward=self._codings.ward([*names, *words(kinds)])),)
        if icu_sign and len(icu_periods) == 1:
            icu_periods = (icu_periods[0]._replace(id=id),)

        self._count(_HOSPITAL, {hospital_sign})
        self._count(_ICU, {icu_sign, *(ward.icu_sign for levels in wards for ward in levels)})
        is_inpatient, is_outpatient = bool(hospital_sign or icu_periods), _standard(_OUTPATIENT, own_class)
        if not icu_sign and (hospital_sign or not is_outpatient):
            self._list_unmapped_of(None if hospital_sign else own_class, kinds, wards)
        is_no_stay = not is_inpatient and bool(is_outpatient or self._codings.ignores(*words(own_class)))
        if not (is_inpatient or is_no_stay):
            self._strange_classes.update(words(own_class)[:1] or ["none"])

        part_of = entry.only("partOf") if encounter.get("partOf") else None
        return Visit(period, is_inpatient, is_no_stay, bool(icu_sign), icu_periods, status, part_of)

    def _status(self, disposition: object) -> str | None:
        if not known(disposition):
            return UNKNOWN
        coded = codings(disposition)
        names = [text(disposition), text(part(disposition).get("text")), *(display for _, _, display in coded)]
        return self._statuses.read(*names, *(_status_code(system, code) for system, code, _ in coded if code))

    def _icu_periods(self, whole: Period, places: list[Json], wards: list[list[_Ward]]) -> Iterator[Period]:
        for number, (place, levels) in enumerate(zip(places, wards, strict=True), start=1):
            if icus := [ward for ward in levels if ward.icu_sign]:
                own = _period(f"{whole.id}/{number}", place)
                start = own.start or (whole.start if len(places) == 1 else None)
                end = own.end or _next_move(own, place, places) or whole.end
                yield Period(own.id, start, end, self._codings.ward(icus[0].names))

    def _wards(self, place: Json, entry: Entry) -> Iterator[_Ward]:
        """Yields a location, and then what it lies in, as a bed lies in a ward.

        One that the mapping ignores ends them.
        """
        reference = place.get("location")
        for _ in range(_MOST_LOCATION_LEVELS):
            entry = self._locations.find(reference, entry) or entry._replace(resource=contained(reference, entry))
            location, link = entry.resource, part(reference)
            names = [text(location.get("name")), text(link.get("display"))]
            keys = [
                key for key in (*names, *(value for _, value in identifiers(link)), text(link.get("reference"))) if key
            ]
            if self._codings.ignores(*keys):
                return
            sign = self._sign(_ICU, _INTENSIVE_CARE, *parts(location.get("type")))
            sign = f"{keys[0]} (type {sign})" if sign and keys else sign or self._sign(_ICU, {}, *keys)
            is_bed = "partOf" in location and not _WITHIN_A_WARD.isdisjoint(words(location.get("physicalType")))
            yield _Ward(keys[0] if keys and not is_bed else None, sign, [*names, *words(location.get("type"))])
            if not (reference := location.get("partOf")):
                return

    def _sign(self, variable: str, standard: dict[str, set[str]], *concepts: object) -> str | None:
        """Returns the code or word by which one of the concepts means the variable, unless the mapping ignores it."""
        for concept in concepts:
            if (names := words(concept)) and not self._codings.ignores(*names):
                mapped = (name for name in names if self._codings.means(variable, name))
                if sign := _standard(standard, concept) or next(mapped, None):
                    return sign
        return None

    def _mimic_sign(self, variable: str, encounter: Json) -> str | None:
        systems = (system for system, _ in identifiers(encounter) if system and not self._codings.ignores(system))
        return next((system for system in systems if system.endswith(_MIMIC_SYSTEMS[variable])), None)

    def _count(self, variable: str, signs: set[str | None]) -> None:
        for sign in filter(None, signs):
            self._findings.counted[COUNTED_AS[variable]][sign] += 1

    def _list_unmapped_of(self, own_class: object, kinds: list[Json], wards: list[list[_Ward]]) -> None:
        """Lists the unmapped class, types and wards of an encounter that is a stay, or may be one."""
        self._list_unmapped("Class", own_class)
        for kind in kinds:
            if not self._sign(_HOSPITAL, {}, kind):
                self._list_unmapped("Type", kind)
        others = [levels for levels in wards if not any(ward.icu_sign for ward in levels)]
        for name in dict.fromkeys(ward.name for levels in others for ward in levels):
            self._list_unmapped("Location", name)

    def _list_unmapped(self, element: str, concept: object) -> None:
        """Counts a concept under its name, which a mapping can list.

        A vendor's bare number could be anything's code.
        """
        if (names := words(concept)) and not self._codings.ignores(*names):
            self._findings.unmapped[names[0]] += 1
            self._findings.titles.setdefault(names[0], f"{element} of an encounter")


def _standard(standard: dict[str, set[str]], concept: object) -> str | None:
    """Returns the code that the table has for a concept, with its display."""
    for system, code, display in codings(concept) or [("", text(concept), None)]:
        if code and any(code.upper() in codes and name in vocabulary_name(system) for name, codes in standard.items()):
            return f"{code} ({display})" if display else code
    return None


def _next_move(own: Period, place: Json, places: list[Json]) -> str | None:
    """Returns the start of the next location, since some exports give only the time of arrival at each."""
    if not own.start or place.get("status") == "active":
        return None
    starts = (_period("", other).start for other in places)
    return min((start for start in starts if start and start > own.start), default=None)


def _status_code(system: str, code: str) -> str:
    """Prefixes a numeric status with its system, so that a vendor's own number is not taken for NUBC's."""
    if not (system and code.isdecimal()):
        return code
    return ("nubc/" if _NUBC.search(system) else "snomed/" if vocabulary_name(system) == "snomed" else "local/") + code


def _completeness(visit: Visit) -> tuple[bool, bool, str]:
    """Settles a tie between two copies, which the order of the files must not."""
    return visit.period.end is not None, visit.status is not None, repr(visit)


def _period(id: str, element: Json) -> Period:
    period = part(element.get("period"))
    return Period(id, written(period.get("start")), written(period.get("end")))
