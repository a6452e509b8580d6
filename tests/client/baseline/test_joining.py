import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from tests.client.baseline.tables import NEVER, rows_of
from tests.services import Services
from tests.support import study_for, study_of
from wardfed.errors import UserError
from wardfed.evaluation.secret import keep_holdout_secret
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.models.inputs import Examples
from wardfed_client.baseline.joining import compare, paired_interval
from wardfed_client.baseline.metrics import Scorer
from wardfed_client.baseline.stack import STACK
from wardfed_client.baseline.view import joining_json, show_joining
from wardfed_client.local_work import held_out_split


def examples_of(rows):
    labels = rows.labels.astype(np.float32)
    return Examples(rows.groups.astype(object), rows.groups, rows.features, np.zeros((len(rows), 1, 0)), labels)


def model_with(slope=1.5, threshold=None, **task):
    """With the default slope it gives the true risks of `rows_of`."""
    study = study_of(
        {"window_hours": 1} | task, {"series": {"heart_rate": {"normal": [60, 100], "plausible": [0, 300]}}}
    )

    def predict(examples):
        risks = softmax(slope * examples.summaries[:, : len(study.task.class_levels) or 2], axis=1)
        return risks if study.task.class_levels else risks[:, 1]

    return SimpleNamespace(study=study, threshold=threshold, predict=predict)


def compared(model, training, held_out):
    return compare(model, examples_of(training), examples_of(held_out), 0, NEVER, trees=1)


@pytest.mark.parametrize(
    ("slope", "training", "held_out", "verdict", "sentence"),
    [
        (1.5, rows_of(40, columns=60), rows_of(600, columns=60, seed=1), "federated", "Joining paid off"),
        (0, rows_of(200), rows_of(200, seed=1), "alone", "did not pay off"),
        (1.5, rows_of(400), rows_of(40, seed=1), "undecided", "cannot be told"),
    ],
)
def test_the_verdict_follows_the_evidence(slope, training, held_out, verdict, sentence, capsys):
    result = compared(model_with(slope), training, held_out)
    assert json.loads(json.dumps(joining_json(result)))["verdict"] == verdict
    assert result.low.auroc <= result.federated.auroc - result.alone[STACK].auroc <= result.high.auroc
    show_joining(result, is_binary=True)
    assert sentence in capsys.readouterr().out


def test_the_stack_flags_as_many_as_the_federated_model():
    training, held_out = rows_of(500), rows_of(1000, seed=1)
    for threshold, recall in ((0.1, 0.98), (0.95, 0.4)):
        result = compared(model_with(threshold=threshold), training, held_out)
        assert [result.federated.recall, result.alone[STACK].recall] == pytest.approx([recall, recall], abs=0.1)


def test_several_classes_and_rows_without_a_label():
    model, held_out = model_with(kind="multi-class", classes=["a", "b", "c"]), rows_of(150, classes=3, seed=1)
    known = held_out.take(np.arange(100))
    held_out = replace(held_out, labels=np.where(np.arange(150) < 100, held_out.labels, np.nan))
    result = compared(model, rows_of(150, classes=3), held_out)
    expected = roc_auc_score(known.labels, model.predict(examples_of(known)), multi_class="ovr")
    assert (result.held_out_examples, result.federated.auroc) == (100, pytest.approx(expected))
    assert result.majority_accuracy == known.counts.max() / 100
    assert result.alone[STACK].auroc > 0.8


def test_repeating_a_patients_rows_does_not_narrow_the_interval():
    def interval(rows):
        first, second = (Scorer(rows.labels, softmax(rows.features[:, at : at + 2], 1), 0.5) for at in (0, 1))
        return np.array(paired_interval(first, second, rows, NEVER, seed=0))

    rows = rows_of(80)
    np.testing.assert_allclose(interval(rows.take(np.repeat(np.arange(80), 9))), interval(rows))


@pytest.mark.parametrize(
    ("task", "sizes", "cause"),
    [
        ({"kind": "regression", "typical": [0, 9]}, (100, 100), "predicts a number"),
        ({}, (12, 100), "Too few rows in the training patients"),
        ({}, (100, 6), "Too few rows in the held-out patients"),
    ],
)
def test_what_cannot_be_compared_is_refused(task, sizes, cause):
    with pytest.raises(UserError, match=cause):
        compared(model_with(**task), *map(rows_of, sizes))


def test_the_command_scores_both_on_the_sites_held_out_patients_and_sends_nothing(tmp_path, events):
    services = Services(tmp_path, study := study_for(3, "evaluation.holdout=0.45"), events)
    site = services.site("site-1")
    Plan.of(study).result_from(initial_state(study)).save(site.models / "first")
    keep_holdout_secret(site.holdout_key("first"), b"wardfed holdout key 1\n" + 64 * b"a" + b"\n")
    ledger = (site.path / "ledger.sqlite").read_bytes()
    result = services.command("site-1", "site", "baseline", "first", "--seconds", "1", "--json")
    assert result.returncode == 0, result.stderr
    found, (model, training, held_out) = json.loads(result.stdout), held_out_split(site.path, "first", None, None)
    assert (found["training_patients"], found["held_out_patients"]) == (len(training), len(held_out))
    assert found["federated"]["auroc"] == pytest.approx(roc_auc_score(held_out.labels, model.predict(held_out)))
    assert found["covered_by_epsilon"] is False
    assert (site.path / "ledger.sqlite").read_bytes() == ledger
