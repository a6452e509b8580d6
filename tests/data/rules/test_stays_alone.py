"""What follows from a patient's stays is the same whoever else is in the records."""

import random
from datetime import datetime, timedelta

import pytest

from tests.data.made_up import Read
from wardfed.data.mapping import Mapping

VALUES = {
    "hospital_admission": [""],
    "hospital_discharge": ["", "", "Home", "Expired", "Unknown", "30"],
    "icu_admission": [""],
    "icu_discharge": [""],
    "discharge_disposition": ["Home", "Expired", "XYZ"],
    "death": ["", "0", "unknown"],
    "death_in_hospital": ["0", "1"],
    "vital_status": ["Dead", "Alive"],
}
TWO_ADMISSIONS = ["2020-01-01 10:00Z,hospital_admission,", "2020-03-01 10:00Z,hospital_admission,"]
CHOSEN = [
    TWO_ADMISSIONS,
    [*TWO_ADMISSIONS, "2020-03-02 10:00Z,icu_discharge,"],
    [TWO_ADMISSIONS[0], *["2020-01-03 10:00Z,hospital_discharge,", "2020-01-02 10:00Z,icu_discharge,"] * 2],
    ["2020-01-03 10:00Z,death_in_hospital,1", "9999-12-31,last_contact,"],
]


def random_rows(rng):
    offset = rng.choice(["Z", "+02:00", "-05:00"])
    clocks = rng.sample(["", *(f" {clock}{offset}" for clock in ("00:00", "10:00", "23:59:59"))], rng.randint(1, 4))
    codes, rows = rng.sample(list(VALUES), rng.randint(1, 5)), []
    for code in rng.choices([*codes, "hospital_admission"], k=rng.randint(1, 8)):
        day = datetime(2020, 3, 25) + timedelta(days=rng.choice([0, 0, 1, 4, 4, 9]))
        time = "" if rng.random() < 0.05 else f"{day:%Y-%m-%d}{rng.choice(clocks)}"
        rows += [f"{time},{code},{rng.choice(VALUES[code])}"] * rng.choice([1, 1, 2])
    return rows


@pytest.mark.parametrize(
    ("zone", "count"),
    [(None, 12), *(pytest.param(zone, 100, marks=pytest.mark.long) for zone in (None, "Europe/Berlin"))],
)
def test_a_patients_events_are_the_same_alone_and_among_others(tmp_path, zone, count):
    def events(patients):
        lines = "".join(f"{patient},{row}\n" for patient, rows in patients.items() for row in rows)
        (tmp_path / "events.csv").write_text(f"patient_id,time,code,value\n{lines}")
        return Read(tmp_path, "table", mapping=Mapping(time_zone=zone)).events.rows()

    rng = random.Random(count)
    patients = {str(at): rows for at, rows in enumerate([*CHOSEN, *(random_rows(rng) for _ in range(count))], 1)}
    together = events(patients)
    for patient, rows in patients.items():
        own = [event for event in together if event[0] == patient]
        assert sorted(events({patient: rows}), key=repr) == sorted(own, key=repr), rows
