"""The same invented patients in the MIMIC-III, MIMIC-IV, eICU and MEDS formats.

Each has one hospital stay with an ICU stay of three to five days. Every fourth dies, and is sicker before.
"""

import gzip
import json
import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from wardfed.data.formats import read_events

Row = dict[str, Any]
Tables = dict[str, list[Row]]

HOUR = timedelta(hours=1)
DIAGNOSIS, DRUG, NOTE = "0389", "Vancomycin", 'Drowsy, says "no pain".\nPlan: fluids.'


class Item(NamedTuple):
    table: str
    carevue: int
    metavision: int
    unit: str
    eicu: str  # A column of the vital signs, a laboratory name, or a nurse's label and name.
    usual: int
    if_dying: int


ITEMS = {
    "heart_rate": Item("chartevents", 211, 220045, "bpm", "heartrate", 80, 115),
    "respiratory_rate": Item("chartevents", 618, 220210, "insp/min", "respiration", 16, 28),
    "cuff_systolic_pressure": Item("chartevents", 455, 220179, "mmHg", "noninvasivesystolic", 125, 90),
    "temperature": Item("chartevents", 676, 223762, "°C", "Temperature/Temperature (C)", 37, 39),
    "gcs_eye": Item("chartevents", 184, 220739, "", "Glasgow coma score/Eyes", 4, 2),
    "gcs_verbal": Item("chartevents", 723, 223900, "", "Glasgow coma score/Verbal", 5, 2),
    "gcs_motor": Item("chartevents", 454, 223901, "", "Glasgow coma score/Motor", 6, 4),
    "urine_output": Item("outputevents", 40055, 226559, "ml", "Urine", 200, 60),
    "urea_nitrogen": Item("labevents", 51006, 51006, "mg/dL", "BUN", 18, 55),
    "sodium": Item("labevents", 50983, 50983, "mEq/L", "sodium", 139, 133),
}
_ICUS = [
    ("CCU", "Coronary Care Unit (CCU)", "Cardiac ICU"),
    ("MICU", "Medical Intensive Care Unit (MICU)", "MICU"),
    ("SICU", "Surgical Intensive Care Unit (SICU)", "SICU"),
]


class Patient:
    def __init__(self, number: int) -> None:
        self.id, self.admission_id, self.stay_id = 1000 + number, 2000 + number, 3000 + number
        self.keys = {"subject_id": self.id, "hadm_id": self.admission_id}
        self.gender, self.age, self.dies = "FM"[number % 2], 40 + 7 * number % 45, number % 4 == 3
        self.icu_names = _ICUS[number % 3]
        self.admitted = datetime(2150, 1, 2, 8) + timedelta(days=number % 300)
        self.born = datetime(2150 - self.age, 1, 1)
        self.icu_in = self.admitted + 2 * HOUR
        self.icu_out = self.icu_in + (72 + 24 * (number % 3)) * HOUR
        self.discharged = self.icu_out + (3 if self.dies else 48) * HOUR
        self.died = self.icu_out if self.dies else None

    def measurements(self) -> Iterator[tuple[Item, datetime, int]]:
        chance = random.Random(self.id)
        for item in ITEMS.values():
            for hour in range(1, 60, 12 if item.table == "labevents" else 4):
                spread = item.usual // 40
                value = (item.if_dying if self.dies else item.usual) + chance.randint(-spread, spread)
                yield item, self.icu_in + hour * HOUR, value

    def offset(self, time: datetime) -> int:
        return (time - self.icu_in) // timedelta(minutes=1)


def _add(tables: Tables, name: str, keys: Row, **cells: Any) -> None:
    tables.setdefault(name, []).append(keys | cells)


def _add_shared(tables: Tables, one: Patient, *, carevue: bool) -> None:
    times = {"admittime": one.admitted, "dischtime": one.discharged, "deathtime": one.died}
    _add(tables, "admissions", one.keys | times, hospital_expire_flag=int(one.dies))
    for item, time, value in one.measurements():
        cells = {"itemid": item.carevue if carevue else item.metavision, "charttime": time, "value": str(value)}
        number = {} if item.table == "outputevents" else {"valuenum": float(value)}
        _add(tables, item.table, one.keys | cells | number, valueuom=item.unit or None)


def mimic3_tables(patients: int = 8) -> Tables:
    tables: Tables = {}
    for one in map(Patient, range(patients)):
        _add_shared(tables, one, carevue=one.id % 2 == 0)
        day = one.icu_in.replace(hour=0)
        dod = one.died and one.died.replace(hour=0)
        _add(tables, "patients", {"subject_id": one.id}, gender=one.gender, dob=one.born, dod=dod)
        stay = {"icustay_id": one.stay_id, "intime": one.icu_in, "outtime": one.icu_out}
        _add(tables, "icustays", one.keys | stay, first_careunit=one.icu_names[0])
        _add(tables, "diagnoses_icd", one.keys, icd9_code=DIAGNOSIS)
        _add(tables, "prescriptions", one.keys, startdate=day, drug=DRUG)
        _add(tables, "noteevents", one.keys, chartdate=day, charttime=one.icu_in + 5 * HOUR, iserror=None, text=NOTE)
    return tables


def mimic4_tables(patients: int = 8) -> Tables:
    tables: Tables = {}
    for one in map(Patient, range(patients)):
        _add_shared(tables, one, carevue=False)
        person = {"subject_id": one.id, "gender": one.gender, "anchor_age": one.age, "anchor_year": 2150}
        _add(tables, "patients", person, dod=one.died and one.died.date())
        stay = {"stay_id": one.stay_id, "intime": one.icu_in, "outtime": one.icu_out}
        _add(tables, "icustays", one.keys | stay, first_careunit=one.icu_names[1])
        _add(tables, "diagnoses_icd", one.keys, icd_code=DIAGNOSIS, icd_version=9)
        _add(tables, "prescriptions", one.keys, starttime=one.icu_in + HOUR, drug=DRUG)
        _add(tables, "radiology", one.keys, charttime=one.icu_in + HOUR, storetime=one.icu_in + 5 * HOUR, text=NOTE)
    return tables


def eicu_tables(patients: int = 8) -> Tables:
    tables: Tables = {}
    for one in map(Patient, range(patients)):
        stay = {"patientunitstayid": one.stay_id}
        status = "Expired" if one.dies else "Alive"
        person = {
            "uniquepid": f"001-{one.id}",
            "patienthealthsystemstayid": one.admission_id,
            "gender": {"F": "Female", "M": "Male"}[one.gender],
            "age": str(one.age),
            "unittype": one.icu_names[2],
            "hospitaladmitoffset": one.offset(one.admitted),
            "hospitaldischargeoffset": one.offset(one.discharged),
            "hospitaldischargeyear": 2014,
            "hospitaldischargestatus": status,
            "unitdischargeoffset": one.offset(one.icu_out),
            "unitdischargestatus": status,
        }
        _add(tables, "patient", stay | person)
        for item, time, value in one.measurements():
            _add_to_eicu(tables, stay, item, one.offset(time), value)
        _add(tables, "diagnosis", stay, diagnosisoffset=one.offset(one.icu_out), icd9code="038.9")
        _add(tables, "medication", stay, drugorderoffset=30, drugstartoffset=60, drugordercancelled="No", drugname=DRUG)
        _add(tables, "note", stay, noteoffset=60, noteenteredoffset=300, notetext=NOTE)
    return tables


def _add_to_eicu(tables: Tables, stay: Row, item: Item, offset: int, value: int) -> None:
    if item.table == "labevents":
        cells = {"labname": item.eicu, "labresult": float(value), "labmeasurenamesystem": item.unit}
        _add(tables, "lab", stay | cells, labresultoffset=offset, labresulttext=str(value))
    elif item.table == "outputevents":
        cells = {"cellpath": f"flowsheet|I&O|Output (ml)|{item.eicu}", "celllabel": item.eicu, "outputtotal": 9999}
        _add(tables, "intakeOutput", stay | cells, intakeoutputoffset=offset, cellvaluenumeric=value)
    elif "/" in item.eicu:
        label, name = item.eicu.split("/")
        cells = {"nursingchartcelltypevallabel": label, "nursingchartcelltypevalname": name}
        _add(tables, "nurseCharting", stay | cells, nursingchartoffset=offset, nursingchartvalue=str(value))
    else:
        table = "vitalAperiodic" if item.eicu.startswith("noninvasive") else "vitalPeriodic"
        _add(tables, table, stay | {item.eicu: value}, observationoffset=offset)


def meds_rows(patients: int = 8) -> list[Row]:
    rows = []
    for one in map(Patient, range(patients)):
        events: list[tuple[datetime | None, str, Row]] = [
            (None, f"GENDER//{one.gender}", {}),
            (one.born, "MEDS_BIRTH", {}),
            (one.admitted, "HOSPITAL_ADMISSION//URGENT//UNK", {"hadm_id": float(one.admission_id)}),
            (one.icu_in, f"ICU_ADMISSION//{one.icu_names[1]}", {"icustay_id": float(one.stay_id)}),
            (one.icu_in + HOUR, f"MEDICATION//START//{DRUG}", {}),
            (one.icu_in + 5 * HOUR, "NOTE", {"text_value": NOTE}),
            (one.icu_out, f"ICU_DISCHARGE//{one.icu_names[1]}", {}),
            (one.discharged, f"HOSPITAL_DISCHARGE//{'DIED' if one.dies else 'HOME'}", {}),
            (one.discharged, f"DIAGNOSIS//ICD//9//{DIAGNOSIS}", {}),
            *[(one.died, "MEDS_DEATH", {})] * one.dies,
        ]
        for item, time, value in one.measurements():
            kind = "SUBJECT_FLUID_OUTPUT" if item.table == "outputevents" else "LAB"
            events.append((time, f"{kind}//{item.metavision}//{item.unit or 'UNK'}", {"numeric_value": float(value)}))
        rows += [{"subject_id": one.id, "time": time, "code": code} | cells for time, code, cells in events]
    return rows


def write_tables(folder: Path, tables: Tables, suffix: str = ".csv", *, upper: bool = False) -> Path:
    """`suffix` is .csv, .csv.gz or .parquet."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        frame = pl.DataFrame(rows, infer_schema_length=None).rename(str.upper if upper else str)
        path = folder / ((name.upper() if upper else name) + suffix)
        if suffix == ".parquet":
            frame.write_parquet(path)
        else:
            content = frame.write_csv(datetime_format="%Y-%m-%d %H:%M:%S").encode()
            path.write_bytes(gzip.compress(content) if suffix.endswith(".gz") else content)
    return folder


def write_meds_rows(folder: Path, rows: list[Row], name: str = "MIMIC-IV") -> Path:
    write_tables(folder / "data/train", {"0": rows}, ".parquet")
    (folder / "metadata").mkdir(exist_ok=True)
    (folder / "metadata/dataset.json").write_text(json.dumps({"dataset_name": name}))
    return folder


def write_mimic3(folder: Path, patients: int = 8) -> Path:
    return write_tables(folder, mimic3_tables(patients), upper=True)


def write_mimic4(folder: Path, patients: int = 8) -> Path:
    return write_tables(folder, mimic4_tables(patients), ".csv.gz")


def write_eicu(folder: Path, patients: int = 8) -> Path:
    return write_tables(folder, eicu_tables(patients))


def write_meds(folder: Path, patients: int = 8) -> Path:
    return write_meds_rows(folder, meds_rows(patients))


class Read:
    """A record set's events in a fixed order. Every row that was read must be accounted for."""

    def __init__(self, folder: Path, format_name: str, **options: Any) -> None:
        store = read_events(folder, format_name, **options)
        self.events, self.findings = store.frame().sort(pl.all()), store.findings
        for table, count in self.findings.read.items():
            dropped = sum(rows for (name, _), rows in self.findings.dropped.items() if name == table)
            assert count == self.findings.kept[table] + dropped

    def of(self, code: str, patient: object = None) -> pl.DataFrame:
        events = self.events.filter(code=code)
        return events if patient is None else events.filter(subject_id=str(patient))

    def values(self, code: str, patient: object = None) -> list[Any]:
        return self.of(code, patient)["numeric_value"].to_list()

    def texts(self, code: str, patient: object = None) -> list[Any]:
        return self.of(code, patient)["text_value"].to_list()

    def times(self, code: str, patient: object = None) -> list[Any]:
        return self.of(code, patient)["time"].to_list()
