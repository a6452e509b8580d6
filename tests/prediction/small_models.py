"""Untrained but busy models of every kind, with invented records that have every kind of variable."""

import numpy as np
import torch

from tests.support import busy_weights, events_of, study_of
from wardfed.modalities.examples import build_examples
from wardfed.models.network import Network
from wardfed.models.scaling import public_scales
from wardfed.models.weights import set_weights
from wardfed.results.model import TrainedModel
from wardfed.study.format_1 import without_foreign_keys

KINDS = ["linear", "transformer", "cnn", "lstm"]
TASKS = {
    "binary": {"token_hours": 3},
    "each": {"examples": "each", "token_hours": 4, "lookback_hours": 4},
    "hourly": {"examples": "hourly"},
    "regression": {"kind": "regression", "typical": [2, 20], "log": True, "token_hours": 6},
    "multi-class": {"kind": "multi-class", "classes": ["home", "=ward", "died"], "token_hours": 6},
    "survival": {"kind": "survival", "horizon_hours": 240, "token_hours": 3},
    "hourly classes": {"examples": "hourly", "kind": "multi-class", "classes": [0, 1, 2]},
}
VARIABLES = {
    "series": {
        "heart_rate": {"unit": "/min", "normal": [60, 100], "plausible": [10, 300]},
        "lactate": {"unit": "mmol/L", "normal": [0.5, 2], "plausible": [0.1, 40], "log": True, "weight": 2},
        "ph": {"normal": [7.35, 7.45], "plausible": [6.5, 8], "weight": 0.6},
    },
    "static": {"age": {"unit": "years", "normal": [55, 75], "plausible": [0, 120], "knots": [20, 50, 80]}},
    "categories": {"gender": [0, 1]},
    "codes": {"diagnosis": {"vocabulary": ["I50", "N17"], "buckets": 4, "characters": 3}},
}
NOTES = {"notes": {"encoder": "unused", "digest": "0" * 64, "width": 3}}


def small_study(task="binary", kind="transformer", variables=None, **model):
    """Sizes that the kind of model does not have are left out."""
    model = {"kind": kind, "width": 8, "layers": 2, "heads": 2, "logit_offset": -0.5} | model
    model = without_foreign_keys({"model": model})["model"]
    return study_of({"window_hours": 12} | TASKS[task], VARIABLES | (variables or {}), model=model)


def busy_model(study):
    network = Network(study)
    set_weights(network, busy_weights(study))
    network.centre.copy_(torch.linspace(-0.2, 0.3, len(network.centre)))
    network.scaling.scales.copy_(torch.from_numpy(public_scales(study)))
    return TrainedModel.of(study, None, network)


def small_events(patients=4, seed=0, notes=False):
    random, rows = np.random.default_rng(seed), []
    for patient in range(1, patients + 1):
        for start in (0, 100)[: 1 + patient % 2]:
            rows += [
                (patient, start, "start", f"{patient}-{start}"),
                (patient, start, "age", int(random.integers(20, 90))),
                (patient, start, "gender", patient % 2),
                (patient, start, "heart_rate", random.uniform(50, 140)),
                (patient, start + 2, "diagnosis", str(random.choice(["I50.9", "N17", "A41"]))),
                *[(patient, start + 1, "note", "unwell" * patient)] * notes,
            ]
            for name, low, high in (("heart_rate", 40, 180), ("lactate", 0.4, 9), ("ph", 7.0, 7.6)):
                quarters = random.choice(48, random.integers(0, 5), replace=False)
                rows += [(patient, start + int(at) / 4, name, random.uniform(low, high)) for at in quarters]
    return events_of(*rows)


def examples_of(study, events):
    def encoder(texts):
        return np.array([[np.sin(len(text)), np.cos(len(text)), 0.3] for text in texts], dtype=np.float32)

    return build_examples(events, study, labelled=False, encoder=encoder)
