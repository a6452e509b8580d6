"""A small model of each kind, trained on invented records, with what it predicts for a few more."""

import json

import numpy as np
import polars as pl
import safetensors.numpy
from tests.report.beats import beat_events, beat_study
from wardfed.data.features import build_examples
from wardfed.learning.feasibility import estimates
from wardfed.study.start import Start

from tests.prediction.small_models import NOTES, TASKS, VARIABLES, small_events
from tests.support import events_of, study_of
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.models.inputs import Examples, summary_width, token_shape
from wardfed_coordinator import api

# What JSON can write in more than one way.
_AWKWARD = {"description": 'Größe "ε" \\ / \t\n\x01\x7f\u2028 🏥', "privacy": {"epsilon": 8.0, "delta": 1e-7}}
_TRAINING = {"rounds": 4, "learning_rate": 0.1}
_TIERS = {"sections": 2, "sentences": 4, "words": 6, "features": 4, "buckets": 16}
_ARRAYS = ("patients", "summaries", "tokens", "labels")


def _study(task, kind, variables=None, model=None, **tables):
    model = {"kind": kind, "width": 4, "fusion": 4, "hidden": [4]} | (model or {})
    tables = {"model": model, "training": _TRAINING, "evaluation": {"holdout": 0.5}} | tables
    return study_of({"window_hours": 12} | TASKS[task], variables or VARIABLES, **tables)


def _studies():
    started = _study("binary", "linear")
    start = Start.of(bytes(32), np.linspace(-0.1, 0.1, Plan.of(started).parameters))
    return {
        "binary-transformer": _study("binary", "transformer", **_AWKWARD),
        "each-cnn": _study("each", "cnn"),
        "hourly-lstm": _study("hourly", "lstm"),
        "regression-linear": _study("regression", "linear"),
        "multi-class-dense": _study("multi-class", "dense"),
        "trees": _study("binary", "dense", trees={"rounds": 3, "per_round": 2}),
        "fedavg": _study("binary", "linear", training=_TRAINING | {"algorithm": "fedavg"}),
        "warm-start": _study("binary", "linear", training=_TRAINING | {"init": start}),
        "no-privacy": started,
        "feasibility": _study("binary", "linear", purpose="feasibility"),
        "beats-danin": beat_study("model.kind=danin", "model.width=4", "model.fusion=4", "evaluation.holdout=0.5"),
        "notes": _study("binary", "transformer", VARIABLES | NOTES),
        "documents-mtsan": _study("multi-class", "mtsan", NOTES, {"mtsan": _TIERS}),
    }


def write(folder):
    folder.mkdir()
    small_events(5, seed=1).write_parquet(folder / "stays.parquet")
    beat_events(people=1, beats=6).write_parquet(folder / "beats.parquet")
    stays, expected = small_events(600), {}
    for name, study in _studies().items():
        plan = Plan.without_privacy(study) if name == "no-privacy" else Plan.of(study)
        model = train_in_process(plan, [_examples(study, stays)] * 3)
        model.save(folder / name)
        expected[name] = {"digest": model.digest.hex(), "study_digest": study.digest.hex()}
        expected[name] |= _results(model, folder / name) if study.trains else {"estimates": estimates(model, 3)}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def _results(model, folder):
    study, figures = model.study, model.evaluation()["figures"]
    results = {"threshold": model.threshold, "auroc": figures and figures["auroc"]["estimate"]}
    if study.variables.notes:
        examples = _invented_features(study, 4)
        arrays = {name: getattr(examples, name) for name in _ARRAYS}
        safetensors.numpy.save_file(arrays, folder / "examples.safetensors")
        return results | {"predictions": model.predict(examples).tolist()}
    records = "beats.parquet" if study.variables.beats else "stays.parquet"
    table = api.load_model(folder).predict(folder.parent / records, format="events")
    return results | {"records": records, "predictions": table.to_dict(as_series=False)}


def _examples(study, stays):
    if study.variables.notes:
        return _invented_features(study, 60)
    if study.variables.beats:
        return build_examples(beat_events(people=10, beats=30), study)
    ages = stays.filter(code="age").unique("subject_id", keep="first").select("subject_id", "numeric_value")
    hours = range(13) if study.task.is_hourly else (20, 120)
    outcomes = [(patient, hour, "outcome", _label(study.task, age)) for patient, age in ages.rows() for hour in hours]
    return build_examples(pl.concat([stays, events_of(*outcomes)]), study)


def _label(task, age):
    if task.classes:
        return task.classes[int(age) // 31]
    return age / 5 if task.kind == "regression" else int(age > 60)


def _invented_features(study, count):
    """In place of a text encoder's, so that no test needs one."""
    random, patients = np.random.default_rng(0), np.arange(count)
    summaries = random.uniform(0, 1, (count, summary_width(study))).astype(np.float32)
    tokens = random.uniform(0, 1, (count, *token_shape(study))).astype(np.float32)
    if study.model.kind == "mtsan":
        tokens[:, : sum(study.model.mtsan.nodes), -1] = 1  # Every node is in the first section.
    return Examples(patients.astype(str).astype(object), patients, summaries, tokens, np.float32(patients % 2))
