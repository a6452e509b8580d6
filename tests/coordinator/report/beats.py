"""Invented heartbeats, in which each class has its own width."""

import numpy as np

from tests.support import events_of
from wardfed.modalities.ecg.events import BEAT, BEAT_CLASS, as_texts, lead_code
from wardfed.modalities.ecg.settings import BEFORE, SAMPLES
from wardfed_coordinator.simulation.members import load_study_for


def beat_study(*overrides):
    return load_study_for("ecg-beats", ("training.rounds=3", "model.kind=linear", *overrides), 3)


def beat_events(people, beats):
    classes = np.random.default_rng(0).choice(4, (people, beats), p=[0.7, 0.1, 0.1, 0.1])
    shapes = as_texts(np.exp(-(((np.arange(SAMPLES) - BEFORE) / np.array([[3], [6], [12], [20]])) ** 2)))
    return events_of(
        *(
            (person, second / 3600, code, value)
            for (person, second), one in np.ndenumerate(classes)
            for code, value in ((BEAT, None), (BEAT_CLASS, "NSVF"[one]), (lead_code("II"), shapes[one]))
        )
    )
