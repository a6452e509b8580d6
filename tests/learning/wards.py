"""Invented patients whose outcome follows equally from a note, a diagnosis and a pulse."""

import numpy as np

from tests.support import events_of, study_of

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_NOTES = {
    False: [
        "Alert and comfortable, walking on the ward.",
        "Feels much better and is eating well.",
        "Recovering well, no complaints.",
        "Cheerful, doing fine, keen to go home.",
    ],
    True: [
        "Unresponsive and mottled, in shock.",
        "Gasping for air and critically ill.",
        "Rapidly deteriorating, organs are failing.",
        "Comatose, with collapsing circulation.",
    ],
}
_DIAGNOSES = {False: ["K35.8", "S72.0"], True: ["A41.9", "I46.0"]}


def multimodal_events(patients, seed=0, reworded=False, without=""):
    random, rows = np.random.default_rng(seed), []
    for patient in range(patients):
        in_note, in_code, in_pulse = (random.random(3) < 0.5).tolist()
        risk = 1 / (1 + np.exp(-2.5 * (in_note + in_code + in_pulse - 1.5)))
        rows += [
            (patient, 0, "start"),
            (patient, 1, "note", _NOTES[in_note][3 if reworded else random.integers(3)]),
            (patient, 2, "diagnosis", _DIAGNOSES[in_code][random.integers(2)]),
            *((patient, hour, "heart_rate", 80 + 8 * hour * in_pulse + random.normal(0, 8)) for hour in (1, 3, 5)),
            (patient, 30, "outcome", int(random.random() < risk)),
        ]
    return events_of(*(row for row in rows if row[2] != without))


def multimodal_study(files, without=None, **tables):
    variables = {
        "series": {"heart_rate": {"normal": [60, 100], "plausible": [10, 300]}},
        "codes": {"diagnosis": {"buckets": 32, "characters": 3}},
        "notes": {"encoder": ENCODER, "digest": files.digest, "width": files.width},
    }
    variables.pop(without, None)
    return study_of({"window_hours": 6, "token_hours": 2}, variables, **tables)
