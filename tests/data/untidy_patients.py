"""Invented patients with dates alone, open stays and censored values, written as a table, OMOP, FHIR and MEDS.

Each has one stay, all of it in an ICU. `expected_events` says what they mean, without the help of any reader.
"""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from tests.data.made_up import write_meds_rows, write_tables
from wardfed.data.events import EVENT_SCHEMA

When = date | datetime
Spell = Callable[[When], str]


class Assay(NamedTuple):
    loinc: str
    concept: int
    unit: str
    unit_concept: int
    low: int
    high: int


ASSAYS = {
    "heart_rate": Assay("8867-4", 3027018, "/min", 8541, 40, 160),
    "creatinine": Assay("2160-0", 3016723, "mg/dL", 8840, 1, 9),
    "lactate": Assay("2524-7", 3047181, "mmol/L", 8753, 1, 15),
}
# Each status as a table's word, an OMOP concept, a NUBC code and a part of a MEDS code.
_STATUSES = {
    "died": ("Expired", 4216643, "20", "DIED"),
    "alive": ("Home", 8536, "01", "HOME"),
    "still there": ("Still a patient", 32220, "30", "STILL PATIENT"),
    "strange": ("Q7", 2_000_000_007, "77", "Q7"),
    None: (None, 0, None, ""),
}
# The status, when the death is recorded, and whether the patient died in hospital.
ENDINGS = [
    ("died", None, True),
    ("died", "that day", True),
    ("alive", None, False),
    ("alive", "that day", False),
    (None, None, False),
    (None, "that day", True),
    (None, "minutes later", True),
    (None, "days later", False),
    ("still there", None, None),
    ("strange", None, None),
    ("no end", None, None),
]


class Result(NamedTuple):
    name: str
    when: When
    comparator: str
    number: int


@dataclass
class Patient:
    id: int
    zone: ZoneInfo
    born: date
    admitted: When
    left: When | None
    status: str | None
    death: When | None
    died: bool | None
    results: list[Result]

    def instant(self, when: When, *, begins: bool = False) -> datetime:
        if not isinstance(when, datetime):
            when = datetime.combine(when, time() if begins else time(23, 59, 59), self.zone)
        return when.astimezone(UTC).replace(tzinfo=None)

    @property
    def start(self) -> datetime:
        return self.instant(self.admitted, begins=True)

    @property
    def end(self) -> datetime | None:
        """A fatal stay ends at the death, where that came first."""
        if self.left is None or self.status == "still there":
            return None
        return min(self.instant(when) for when in (self.left, self.death if self.died else None) if when)

    @property
    def days(self) -> float:
        if not isinstance(self.admitted, datetime) and self.end == self.instant(self.left):
            return (self.left - self.admitted).days
        return (self.end - self.start) / timedelta(days=1)


def invent(seed: int, count: int, zone: str, first_day: date) -> list[Patient]:
    chance = random.Random(seed)
    return [_patient(number, chance, ZoneInfo(zone), first_day) for number in range(count)]


def _patient(number: int, chance: random.Random, zone: ZoneInfo, first_day: date) -> Patient:
    def after(start: datetime, least_hours: float, most_hours: float) -> datetime:
        """Never at midnight, nor in the small hours in which clocks are changed, nor just before midnight."""
        while True:
            minutes = timedelta(minutes=round(chance.uniform(least_hours, most_hours) * 60))
            found = (start.astimezone(UTC) + minutes).astimezone(zone)
            if found.minute and found.hour not in (1, 2, 3) and found.time() < time(23, 30):
                return found

    admitted = after(datetime.combine(first_day, time(), zone), 0, 6 * 24)
    left = after(admitted, 30, chance.choice([70, 200]))
    status, recorded, died = ENDINGS[number % len(ENDINGS)]
    deaths = {"that day": left.date(), "minutes later": left + timedelta(minutes=20)}
    death = (deaths | {"days later": left.date() + timedelta(days=3)}).get(recorded)
    results = []
    for name, assay in ASSAYS.items():
        times: list[When] = [after(admitted, hours, hours + 12) for hours in (-6, 6, 18, 30, 42, 54)]
        if chance.random() < 0.4:
            times = sorted({one.date() for one in times})
        comparators = ["", "", "<", ">", ">="]
        results += [
            Result(name, one, chance.choice(comparators), chance.randint(assay.low, assay.high)) for one in times
        ]
    dated = chance.choice(["", "", "end", "both"])
    return Patient(
        number + 1,
        zone,
        date(1940 + number % 50, 5, 17),
        admitted.date() if dated == "both" else admitted,
        None if status == "no end" else left.date() if dated else left,
        None if status == "no end" else status,
        death,
        died,
        results,
    )


def expected_events(patients: list[Patient]) -> pl.DataFrame:
    rows = []
    for one in patients:
        events = [(one.instant(one.born, begins=True), "birth", None), (one.start, "icu_admission", None)]
        events += [(one.instant(result.when), result.name, result.number) for result in one.results]
        rows += [(str(one.id), *event, None, None) for event in events]
    return pl.DataFrame(rows, EVENT_SCHEMA, orient="row")


def with_offsets(when: When) -> str:
    return when.isoformat()


def in_any_way(seed: int) -> Spell:
    """Local, with its offset, or in UTC."""
    chance = random.Random(seed)

    def spell(when: When) -> str:
        if isinstance(when, datetime):
            when = chance.choice([when, when.replace(tzinfo=None), when.astimezone(UTC)])
        return when.isoformat().replace("+00:00", "Z")

    return spell


def write_table(folder: Path, patients: list[Patient], spell: Spell) -> Path:
    rows = []
    for one in patients:
        events = [(one.born, "birth", None, None), (one.death, "death", None, None)]
        events += [(one.admitted, code, None, None) for code in ("hospital_admission", "icu_admission")]
        events += [(one.left, "hospital_discharge", _STATUSES[one.status][0], None)]
        events += [(when, name, f"{sign}{number}", ASSAYS[name].unit) for name, when, sign, number in one.results]
        rows += [
            {"patient_id": one.id, "time": spell(when), "code": code, "value": value, "unit": unit}
            for when, code, value, unit in events
            if when
        ]
    return write_tables(folder, {"events": rows})


def write_omop(folder: Path, patients: list[Patient], spell: Spell) -> Path:
    def columns(stem: str, when: When | None) -> dict:
        day = when and when.isoformat()[:10]
        return {f"{stem}_date": day, f"{stem}_datetime": spell(when) if isinstance(when, datetime) else None}

    tables = {"person": [], "death": [], "visit_occurrence": [], "measurement": []}
    for one in patients:
        key = {"person_id": one.id}
        born = {f"{part}_of_birth": getattr(one.born, part) for part in ("year", "month", "day")}
        tables["person"].append(key | born | {"gender_concept_id": 0})
        tables["death"] += [key | columns("death", one.death)] if one.death else []
        visit = {"visit_occurrence_id": one.id, "visit_concept_id": 32037}
        visit |= columns("visit_start", one.admitted) | columns("visit_end", one.left)
        tables["visit_occurrence"].append(key | visit | {"discharged_to_concept_id": _STATUSES[one.status][1]})
        for name, when, sign, number in one.results:
            result = {"measurement_concept_id": ASSAYS[name].concept, "unit_concept_id": ASSAYS[name].unit_concept}
            # A censored value is in the source's text alone, or has a number and an operator.
            result |= {"value_as_number": None if sign == "<" else number, "value_source_value": f"{sign}{number}"}
            result |= {"operator_concept_id": {">": 4172704, ">=": 4171755}.get(sign)}
            tables["measurement"].append(key | result | columns("measurement", when))
    return write_tables(folder, tables)


def write_fhir(folder: Path, patients: list[Patient], spell: Spell) -> Path:
    def coded(system: str, code: str) -> dict:
        return {"coding": [{"system": system, "code": code}]}

    resources = []
    for one in patients:
        person = {"resourceType": "Patient", "id": str(one.id), "birthDate": spell(one.born)}
        resources.append(person | ({"deceasedDateTime": spell(one.death)} if one.death else {}))
        subject = {"subject": {"reference": f"Patient/{one.id}"}}
        stay = {"resourceType": "Encounter", "id": str(one.id), "class": {"code": "IMP"}, **subject}
        stay["type"] = [coded("http://snomed.info/sct", "305351004")]
        stay["period"] = {"start": spell(one.admitted)} | ({"end": spell(one.left)} if one.left else {})
        if code := _STATUSES[one.status][2]:
            went_to = coded("https://www.nubc.org/CodeSystem/PatDischargeStatus", code)
            stay["hospitalization"] = {"dischargeDisposition": went_to}
        resources.append(stay)
        for name, when, sign, number in one.results:
            quantity = {"value": number, "code": ASSAYS[name].unit} | ({"comparator": sign} if sign else {})
            result = {"code": coded("http://loinc.org", ASSAYS[name].loinc), "effectiveDateTime": spell(when)}
            resources.append({"resourceType": "Observation", "valueQuantity": quantity, **subject, **result})
    folder.mkdir(parents=True)
    (folder / "export.ndjson").write_text("\n".join(map(json.dumps, resources)))
    return folder


def write_meds(folder: Path, patients: list[Patient], spell: Spell) -> Path:
    """Its times have a type, so they all have a zone or none has. A date is its midnight."""
    rows = []
    for one in patients:
        events = [(one.born, "MEDS_BIRTH", {}), (one.death, "MEDS_DEATH", {})]
        events += [(one.admitted, code, {}) for code in ("HOSPITAL_ADMISSION", "ICU_ADMISSION")]
        events += [(one.left, f"HOSPITAL_DISCHARGE//{_STATUSES[one.status][3]}", {})]
        for name, when, sign, number in one.results:
            value = {"text_value": f"{sign}{number}"} if sign else {"numeric_value": float(number)}
            events.append((when, f"LOINC//{ASSAYS[name].loinc}//{ASSAYS[name].unit}", value))
        for when, code, cells in (event for event in events if event[0]):
            zoned = when if isinstance(when, datetime) else datetime.combine(when, time(), one.zone)
            written = zoned if spell is with_offsets else zoned.replace(tzinfo=None)
            rows.append({"subject_id": one.id, "time": written, "code": code} | cells)
    return write_meds_rows(folder, rows, name="Invented")


WRITERS = {"table": write_table, "omop": write_omop, "fhir": write_fhir, "meds": write_meds}
