"""Which FHIR Encounters are stays in hospital, and which parts of them were spent in an ICU."""

from collections.abc import Iterator
from typing import NamedTuple

from wardfed.data.readers.codings import Codings
from wardfed.data.readers.fhir_files import Entry, Json, codings, part, parts, text, words, written
from wardfed.data.readers.fhir_links import Catalogue, contained, identifiers
from wardfed.data.readers.visits import discharge_status

_INPATIENT_CLASSES = {"IMP", "ACUTE", "NONAC", "SS"}
_HSLOC_CRITICAL_CARE = {
    *("1025-6", "1026-4", "1027-2", "1028-0", "1029-8", "1030-6", "1031-4", "1032-2", "1033-0", "1034-8", "1035-5"),
    *("1223-7", "1224-5", "1225-2", "1233-6", "1039-7", "1040-5", "1269-0"),
    *("1042-1", "1043-9", "1044-7", "1045-4", "1046-2", "1047-0", "1048-8", "1049-6"),
}
# By a part of the code system's address, which has changed between releases.
_INTENSIVE_CARE = {
    "rolecode": {"ICU", "PEDICU", "PEDNICU", "CCU"},
    "snomed": {"309904001", "305351004"},
    "hsloc": _HSLOC_CRITICAL_CARE,
    "codesystem/service-type": {"174", "198"},
}
_MOST_LOCATION_LEVELS = 10


class Period(NamedTuple):
    id: str
    start: str | None
    end: str | None
    ward: str | None = None


class Visit(NamedTuple):
    period: Period
    is_inpatient: bool
    is_icu: bool
    icu_periods: tuple[Period, ...]
    status: str | None
    part_of: Entry | None  # Holds only the reference, which can be followed once all Encounters are known.


class Encounters:
    def __init__(self, known: Codings, locations: Catalogue) -> None:
        self._codings, self._locations = known, locations

    def visit(self, id: str, entry: Entry) -> Visit:
        encounter = entry.resource
        period = _period(id, encounter)
        systems = [system or "" for system, _ in identifiers(encounter)]
        kinds = [*parts(encounter.get("type")), *parts(encounter.get("serviceType"))]
        is_icu = self._says_icu([*kinds, *parts(encounter.get("class"))]) or _any_ends(systems, "encounter-icu")
        places = [one for one in parts(encounter.get("location")) if one.get("status") not in ("planned", "reserved")]
        icu_periods = tuple(self._icu_periods(period, places, entry))
        if is_icu and not any(one.start for one in icu_periods):
            names = [name for place in places[:1] for _, own in self._wards(place, entry) for name in own]
            icu_periods = (period._replace(ward=self._codings.ward([*names, *words(kinds)])),)
        if is_icu and len(icu_periods) == 1:
            icu_periods = (icu_periods[0]._replace(id=id),)
        classes = words(encounter.get("class"))
        is_inpatient = (
            not _INPATIENT_CLASSES.isdisjoint(map(str.upper, classes))
            or _any_ends(systems, "encounter-hosp")  # MIMIC gives its admissions the class of how they began.
            or self._codings.means("hospital_admission", *classes)
        )
        status = discharge_status(*words(part(encounter.get("hospitalization")).get("dischargeDisposition")))
        part_of = entry.only("partOf") if encounter.get("partOf") else None
        return Visit(period, is_inpatient or bool(icu_periods), is_icu, icu_periods, status, part_of)

    def _icu_periods(self, whole: Period, places: list[Json], entry: Entry) -> Iterator[Period]:
        for number, place in enumerate(places, start=1):
            if icus := [names for is_icu, names in self._wards(place, entry) if is_icu]:
                own = _period(f"{whole.id}/{number}", place)
                start = own.start or (whole.start if len(places) == 1 else None)
                yield Period(own.id, start, own.end or whole.end, self._codings.ward(icus[0]))

    def _wards(self, place: Json, entry: Entry) -> Iterator[tuple[bool, list[str | None]]]:
        """Whether a location is an ICU, and its names. Then the same for what it lies in, as a bed lies in a ward."""
        reference = place.get("location")
        for _ in range(_MOST_LOCATION_LEVELS):
            entry = self._locations.find(reference, entry) or entry._replace(resource=contained(reference, entry))
            location = entry.resource
            names = [text(location.get("name")), text(part(reference).get("display"))]
            is_icu = self._says_icu(location.get("type")) or self._codings.means("icu_admission", *names)
            yield is_icu, [*names, *words(location.get("type"))]
            if not (reference := location.get("partOf")):
                return

    def _says_icu(self, concepts: object) -> bool:
        return self._codings.means("icu_admission", *words(concepts)) or any(
            code in codes and name in system
            for system, code, _ in codings(concepts)
            for name, codes in _INTENSIVE_CARE.items()
        )


def _period(id: str, element: Json) -> Period:
    period = part(element.get("period"))
    return Period(id, written(period.get("start")), written(period.get("end")))


def _any_ends(systems: list[str], ending: str) -> bool:
    return any(system.endswith(ending) for system in systems)
