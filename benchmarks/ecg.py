"""`ecg-beats` on MIT-BIH and five sites, in process: unseen patients with and without privacy, and a random split.

The ratio is the model's macro F1 on unseen patients over that of pooled boosted trees on the beat and its RR intervals,
both without privacy. `--quick` trains briefly, on every fourth beat of DS1.
"""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import precision_recall_fscore_support

from wardfed.data.formats import read_events
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.ecg.measures import TIMING
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.study.schema import Study
from wardfed_coordinator.simulation.members import load_study_for

SITES = 5
# De Chazal's division of the 44 records without a pacemaker. 201 and 202 are one person.
DS1 = "101 106 108 109 112 114 115 116 118 119 122 124 201 203 205 207 208 209 215 220 223 230"
DS2 = "100 103 105 111 113 117 121 123 200 202 210 212 213 214 219 221 222 228 231 232 233 234"
_PER_CLASS = ("precision", "recall", "f1", "beats")
_QUICK = ["training.rounds=120", "training.sample_rate=0.05"]


def run(options: Namespace) -> dict[str, Any]:
    study = load_study_for("ecg-beats", [*_QUICK * options.quick, *options.set], SITES)
    events = read_events(options.data / "mit-bih", "wfdb").frame()
    seen, unseen = (build_examples(events.filter(pl.col("subject_id").is_in(one.split())), study) for one in (DS1, DS2))
    results: dict[str, Any] = {}

    def record(name: str, figures: dict[str, Any]) -> None:
        results[name] = figures
        print(name, figures, flush=True)

    if options.quick:
        seen = seen.take(np.arange(0, len(seen), 4))
    record("unseen_patients", measure(Plan.without_privacy(study), seen, unseen))
    record("unseen_patients_private", measure(Plan.of(study), seen, unseen))
    record("unseen_patients_pooled_trees", figures_of(study, unseen, _pooled_trees(seen, unseen, options.quick)))
    if not options.quick:
        beats = Examples.joined([seen, unseen])
        is_tested = np.random.default_rng(0).permutation(len(beats)) % 5 == 0
        record("random_split", measure(Plan.without_privacy(study), beats.take(~is_tested), beats.take(is_tested)))
        record("detection", detection(options.data / "mit-bih"))
    ratio = results["unseen_patients"]["macro_f1"] / results["unseen_patients_pooled_trees"]["macro_f1"]
    return results | {"ratio": round(ratio, 3)}


def measure(plan: Plan, training: Examples, tested: Examples) -> dict[str, Any]:
    """People are dealt to the sites whole."""
    site, started = np.unique(training.patient_ids, return_inverse=True)[1] % SITES, time.process_time()
    model = train_in_process(plan, [training.take(site == number) for number in range(SITES)])
    cost = {"epsilon": plan.privacy and plan.privacy.epsilon, "cpu_seconds": round(time.process_time() - started)}
    return figures_of(plan.study, tested, model.predict(tested).argmax(1)) | cost


def figures_of(study: Study, tested: Examples, predicted: NDArray[np.integer]) -> dict[str, Any]:
    classes, truth = study.task.class_levels, tested.labels.astype(int)
    found = precision_recall_fscore_support(truth, predicted, labels=range(len(classes)), zero_division=0)
    return {
        "accuracy": round(float(np.mean(predicted == truth)), 4),
        "macro_f1": round(float(found[2].mean()), 4),
        "classes": {
            name: {key: round(one[at].item(), 3) for key, one in zip(_PER_CLASS, found, strict=True)}
            for at, name in enumerate(classes)
        },
    }


def detection(folder: Path) -> dict[str, float]:
    """In all 48 records. A detected beat matches an annotated one within 150 ms, as in ANSI/AAMI EC57."""
    from wfdb.processing import compare_annotations

    from wardfed.data.files.discovery import source_files
    from wardfed.modalities.ecg.wfdb.beats import annotated_beats, detected_beats
    from wardfed.modalities.ecg.wfdb.files import opened

    files = {file.path: file for file in source_files(folder, lambda path: path.suffix in (".hea", ".dat", ".atr"))}
    counts = np.zeros(3)
    for header in (path for path in files if path.suffix == ".hea"):
        with opened(header, files) as record:
            true, found = annotated_beats(record).samples, detected_beats(record).samples
            counts += compare_annotations(true, found, round(0.15 * record.frame_rate)).tp, len(true), len(found)
    return {"sensitivity": round(float(counts[0] / counts[1]), 4), "precision": round(float(counts[0] / counts[2]), 4)}


def _pooled_trees(training: Examples, tested: Examples, quick: bool) -> NDArray[np.integer]:
    def features(beats: Examples) -> NDArray[np.float32]:
        return np.hstack([beats.tokens[:, 0, ::2], beats.summaries[:, : len(TIMING)]])

    trees = HistGradientBoostingClassifier(max_iter=30 if quick else 100, l2_regularization=1, early_stopping=False)
    trees.fit(features(training), training.labels.astype(int))
    predicted: NDArray[np.integer] = trees.predict(features(tested))
    return predicted
