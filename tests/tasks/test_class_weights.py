"""Class weights steer the training, and are in no probability that a model gives."""

import numpy as np
import pytest
import torch

from tests.support import events_of, study_of
from wardfed.learning.fine_tuning import fine_tune
from wardfed.learning.in_process import train_in_process
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.modalities.clinical.explainer import ClinicalExplainer
from wardfed.modalities.examples import build_examples

CLASSES, WEIGHTS = ["home", "ward", "died"], [1, 4, 8]
SHARES = {0: [0.8, 0.15, 0.05], 1: [0.5, 0.3, 0.2]}  # By gender. Left in, the weights would make "died" likeliest of 1.


@pytest.fixture(scope="module")
def trained():
    task = {"kind": "multi-class", "classes": CLASSES, "class_weights": WEIGHTS, "label": "value", "outcome": "goes"}
    training = {"rounds": 150, "sample_rate": 1, "learning_rate": 0.1, "cooldown": 0.5}
    tables = {"model": {"kind": "linear"}, "training": training, "evaluation": {"holdout": 0}}
    variables = {"categories": {"gender": [0, 1]}}
    study = study_of({"window_hours": 0} | task, variables, **tables)
    people = [
        (gender, name)
        for gender, shares in SHARES.items()
        for name, share in zip(CLASSES, shares, strict=True)
        for _ in range(round(100 * share))
    ]
    rows = [
        row
        for at, (gender, name) in enumerate(people)
        for row in ((at, 0, "start"), (at, 0, "gender", gender), (at, 1, "goes", name))
    ]
    examples = build_examples(events_of(*rows), study)
    sites = [examples.take(examples.patients % 3 == site) for site in range(3)]
    expected = np.array([SHARES[people[int(patient)][0]] for patient in examples.patient_ids])
    return train_in_process(Plan.without_privacy(study), sites), examples, expected


def test_the_probabilities_are_the_classes_shares(trained):
    model, examples, expected = trained
    np.testing.assert_allclose(model.predict(examples), expected, atol=0.01)


def test_clipping_takes_no_more_from_a_weighted_class_than_it_would_without_weights(trained):
    """Or the weights would count for less in private training, and dividing by them would understate the odds."""
    model, examples, _ = trained
    local = LocalData(model.study, examples, torch.device("cpu"))
    local.network.load_state_dict(model.network().state_dict())
    # Without weights no gradient here is longer than 2. At the true odds the gradients cancel.
    assert local.sampled_gradient_sum(1.0, 2.0).norm() < 0.01 * len(examples)


def test_an_explanation_has_the_same_class_and_probability(trained):
    model, examples, expected = trained
    explanations = ClinicalExplainer(model).explain(examples)
    assert {one.class_name for one in explanations} == {"home"}
    np.testing.assert_allclose([one.prediction for one in explanations], expected[:, 0], atol=0.01)


def test_the_evaluation_counts_the_same_odds_and_class(trained):
    model, examples, expected = trained
    *against_rest, (_, predicted) = model.study.task.placed(model.outputs(examples).astype(float), examples.labels)
    logits = np.column_stack([values for _, values in against_rest])
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), expected, atol=0.01)
    assert len(set(predicted)) == 1


def test_fine_tuning_does_not_bring_the_weights_back(trained):
    model, examples, expected = trained
    np.testing.assert_allclose(
        fine_tune(model, examples, torch.device("cpu"), 2).model.predict(examples), expected, atol=0.02
    )


@pytest.mark.long
def test_an_export_gives_the_shares_too(trained, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    from wardfed.prediction.onnx_export import export_onnx
    from wardfed.prediction.onnx_inputs import feed_of

    model, examples, expected = trained
    export_onnx(model, path := tmp_path / "model.onnx")
    feed = feed_of(model.study, examples)
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(path).run(None, feed.inputs)[0][feed.places], expected, atol=0.01
    )
