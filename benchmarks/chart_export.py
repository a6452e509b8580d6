"""A made-up export in MIMIC-IV's layout, of any size.

As in the real one, a patient has about 6,000 chart rows over four days, of which a sixth are a study's variables.
"""

from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

ROWS_PER_PATIENT = 6000
# Item, unit, mean, deviation, and its share of the rows in thousandths.
ITEMS = [
    (220045, "bpm", 85, 15, 21),
    (220210, "insp/min", 19, 5, 21),
    (220277, "%", 96, 2, 20),
    (220179, "mmHg", 120, 20, 13),
    (220180, "mmHg", 65, 12, 13),
    (220181, "mmHg", 80, 14, 13),
    (220050, "mmHg", 118, 22, 8),
    (220051, "mmHg", 60, 12, 8),
    (220052, "mmHg", 78, 15, 8),
    (223761, "°F", 98.6, 1.2, 6),
    (223762, "°C", 37, 0.7, 2),
    (220739, None, 3, 0.5, 5),
    (223900, None, 3, 0.8, 5),
    (223901, None, 5, 0.5, 5),
    (223835, None, 55, 8, 4),
    (220224, "mmHg", 110, 25, 3),
    (220235, "mmHg", 40, 7, 3),
    (226512, "kg", 80, 15, 1),
]
_OTHER_ITEMS = 1200
_PATIENTS_PER_WRITE = 200
_FIRST_ID = 10_000_000


def write_export(folder: Path, rows: int) -> None:
    random, patients = np.random.default_rng(0), rows // ROWS_PER_PATIENT
    people = pl.DataFrame(
        {
            "subject_id": _FIRST_ID + np.arange(patients),
            "gender": random.choice(["F", "M"], patients),
            "anchor_age": random.integers(20, 90, patients),
            "minutes": random.integers(0, 500_000, patients),
            "stay_hours": random.integers(30, 300, patients),
            "hospital_expire_flag": (random.random(patients) < 0.12).astype(int),
            "first_careunit": random.choice(["CCU", "CSRU", "MICU", "SICU"], patients),
        }
    ).with_columns(
        hadm_id=pl.col("subject_id") + _FIRST_ID,
        stay_id=pl.col("subject_id") + 2 * _FIRST_ID,
        anchor_year=2150,
        intime=datetime(2150, 1, 1, 0, 0, 30) + pl.duration(minutes="minutes"),
    )
    end = pl.col("intime") + pl.duration(hours="stay_hours")
    tables = {
        "patients": people.select("subject_id", "gender", "anchor_age", "anchor_year"),
        "admissions": people.select("subject_id", "hadm_id", "hospital_expire_flag", admittime="intime", dischtime=end),
        "icustays": people.select("subject_id", "hadm_id", "stay_id", "first_careunit", "intime", outtime=end),
    }
    spelling = "%Y-%m-%d %H:%M:%S"
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv", datetime_format=spelling)
    with (folder / "chartevents.csv").open("wb") as file:
        for number, some in enumerate(people.iter_slices(_PATIENTS_PER_WRITE)):
            count = rows - (patients - len(some)) * ROWS_PER_PATIENT if number == 0 else len(some) * ROWS_PER_PATIENT
            _chart(some, count, random).write_csv(file, include_header=number == 0, datetime_format=spelling)


def _chart(people: pl.DataFrame, rows: int, random: np.random.Generator) -> pl.DataFrame:
    others = [(300_000 + number, "units", 10, 3, 0) for number in range(_OTHER_ITEMS)]
    items = pl.DataFrame(ITEMS + others, ["itemid", "valueuom", "mean", "deviation", "share"], orient="row")
    shares = items["share"].to_numpy() / 1000
    shares[len(ITEMS) :] = (1 - shares.sum()) / _OTHER_ITEMS
    drawn = items[random.choice(len(items), rows, p=shares)]
    number = (drawn["mean"] + drawn["deviation"] * random.normal(size=rows)).round(1)
    time = pl.col("intime").dt.truncate("1h") + pl.duration(hours=pl.lit(pl.Series(random.integers(0, 96, rows))))
    return people[np.sort(random.integers(0, len(people), rows))].select(
        "subject_id",
        "hadm_id",
        "stay_id",
        caregiver_id=pl.lit(40_000),
        charttime=time,
        storetime=time + pl.duration(minutes=7),
        itemid=drawn["itemid"],
        value=number,
        valuenum=number,
        valueuom=drawn["valueuom"],
        warning=pl.lit(0),
    )
