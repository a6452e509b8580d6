"""`document-sensitivity` on five sites, in process, beside a TF-IDF SVM, with what each tier adds.

The first task tells 20 Newsgroups, Enron and MTSamples apart. The second finds Enron's confidential or personal mail.
The ratio is the lower of the model's scores without privacy over the SVM's. `--quick` has a sample of the first alone.
"""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

from benchmarks.document_sets import duplicate_groups, enron_mails, newsgroup_posts, transcriptions
from wardfed.data.events import NOMINAL_ADMISSION, as_events
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.clinical.encoder import encoder_for
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples, token_shape
from wardfed.study.schema import Study
from wardfed_coordinator.simulation.members import load_study_for

SITES = FOLDS = 5
RUNS = 3
PENALTIES = (0.1, 1.0)  # The SVM is given the better of these on the test data.
_QUICK_DOCUMENTS, _QUICK_CHARACTERS = 100, 1500
_NO_LEXICAL = "model.mtsan.buckets=0"
VARIANTS = {
    "mean embedding": [_NO_LEXICAL, "model.mtsan.tiers=[]"],
    "+ sections": [_NO_LEXICAL, 'model.mtsan.tiers=["sections"]'],
    "+ sentences": [_NO_LEXICAL, 'model.mtsan.tiers=["sections", "sentences"]'],
    "+ words": [_NO_LEXICAL],
    "+ lexical path": [],
    "lexical path, no tier": ["model.mtsan.tiers=[]"],
}

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Corpus:
    texts: NDArray[np.object_]
    labels: NDArray[np.intp]
    groups: NDArray[np.int32]
    examples: Examples

    def folds(self) -> list[tuple[Rows, Rows]]:
        return list(
            StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0).split(self.texts, self.labels, self.groups)
        )

    def predicted(self, plan: Plan, train: Rows, test: Rows) -> NDArray[np.float32]:
        """A network without the lexical path reads only the first tokens."""
        tokens = self.examples.tokens[:, : token_shape(plan.study)[0]]
        examples = replace(self.examples, tokens=tokens, labels=self.labels.astype(np.float32))
        sites = [examples.take(train[site::SITES]) for site in range(SITES)]
        return train_in_process(plan, sites).predict(examples.take(test))

    def svms(self, train: Rows) -> list[Pipeline]:
        words = TfidfVectorizer(sublinear_tf=True)
        pipelines = (make_pipeline(words, LinearSVC(C=penalty)) for penalty in PENALTIES)
        return [pipeline.fit(self.texts[train], self.labels[train]) for pipeline in pipelines]


def run(options: Namespace) -> dict[str, Any]:
    def study_with(overrides: Sequence[str] = ()) -> Study:
        return load_study_for("document-sensitivity", [*options.set, *overrides], SITES)

    mails, is_sensitive = enron_mails(options.data)
    classes = [newsgroup_posts(options.data), mails, transcriptions(options.data)]
    if options.quick:
        short = ([text for text in texts if len(text) <= _QUICK_CHARACTERS] for texts in classes)
        classes = [texts[:: len(texts) // _QUICK_DOCUMENTS][:_QUICK_DOCUMENTS] for texts in short]
    sources = _corpus(classes, study_with())
    result = {"sources": _sources(sources, study_with(), 0 if options.quick else RUNS)}
    print(result, flush=True)
    ratio = result["sources"]["no_privacy"]["accuracy"] / result["sources"]["svm"]["accuracy"]
    if options.quick:
        return result | {"ratio": round(ratio, 3)}

    rows = np.flatnonzero(sources.labels == 1)
    enron = Corpus(sources.texts[rows], 2 * np.array(is_sensitive), sources.groups[rows], sources.examples.take(rows))
    result["tiers"] = {}
    for name, overrides in VARIANTS.items():
        result["tiers"][name] = _variant(sources, enron, study_with(overrides))
        print(name, result["tiers"][name], flush=True)
    svms = [
        [roc_auc_score(enron.labels[test], svm.decision_function(enron.texts[test])) for svm in enron.svms(train)]
        for train, test in enron.folds()
    ]
    runs = [_aurocs(enron, Plan.without_privacy(study_with())) for _ in range(RUNS)]  # The batches are random.
    result["enron"] = {
        "svm_by_fold": dict(zip(PENALTIES, np.round(svms, 4).T.tolist(), strict=True)),
        "svm": round(float(np.mean(svms, 0).max()), 4),
        "by_run_and_fold": runs,
        "no_privacy": round(float(np.mean(runs)), 4),
        "private": round(float(np.mean(_aurocs(enron, Plan.of(study_with())))), 4),
    }
    return result | {"ratio": round(min(ratio, result["enron"]["no_privacy"] / result["enron"]["svm"]), 3)}


def _corpus(classes: list[list[str]], study: Study) -> Corpus:
    texts = [text for texts in classes for text in texts]
    rows = pl.DataFrame({"subject_id": range(len(texts)), "time": NOMINAL_ADMISSION})
    notes = rows.with_columns(code=pl.lit("note"), text_value=pl.Series(texts))
    events = pl.concat([as_events(notes), as_events(rows.with_columns(code=pl.lit("row")))])
    examples = build_examples(events, study, labelled=False, encoder=encoder_for(study))
    assert examples.ids.tolist() == list(map(str, range(len(texts))))
    labels = np.repeat(np.arange(len(classes)), list(map(len, classes)))
    return Corpus(np.array(texts, object), labels, duplicate_groups(texts), examples)


def _sources(corpus: Corpus, study: Study, private_runs: int) -> dict[str, Any]:
    train, test = corpus.folds()[0]

    def scores(predicted: NDArray[np.intp]) -> dict[str, Any]:
        recalls = recall_score(corpus.labels[test], predicted, average=None).round(4).tolist()
        accuracy = round(float(np.mean(predicted == corpus.labels[test])), 4)
        return {"accuracy": accuracy, "recall": dict(zip(study.task.class_levels, recalls, strict=True))}

    return {
        "train": len(train),
        "test": len(test),
        "majority_class": round(float(np.mean(corpus.labels[test] == np.bincount(corpus.labels[train]).argmax())), 4),
        "svm": max(
            (scores(svm.predict(corpus.texts[test])) for svm in corpus.svms(train)), key=lambda one: one["accuracy"]
        ),
        "no_privacy": scores(corpus.predicted(Plan.without_privacy(study), train, test).argmax(1)),
        "private": [scores(corpus.predicted(Plan.of(study), train, test).argmax(1)) for _ in range(private_runs)],
    }


def _variant(sources: Corpus, enron: Corpus, study: Study) -> dict[str, Any]:
    (train, test), plain = sources.folds()[0], Plan.without_privacy(study)
    plain_accuracy, private_accuracy = (
        round(float(np.mean(sources.predicted(plan, train, test).argmax(1) == sources.labels[test])), 4)
        for plan in (plain, Plan.of(study))
    )
    aurocs = _aurocs(enron, plain)
    return {
        "accuracy": plain_accuracy,
        "private_accuracy": private_accuracy,
        "enron_auroc": round(float(np.mean(aurocs)), 4),
        "enron_by_fold": aurocs,
    }


def _aurocs(enron: Corpus, plan: Plan) -> list[float]:
    return [
        round(roc_auc_score(enron.labels[test], enron.predicted(plan, train, test)[:, 2]), 4)
        for train, test in enron.folds()
    ]
