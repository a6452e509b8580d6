"""The blend of a shared model with a site's own. Every model is judged on patients whom it has not seen."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from tests.support import busy_weights, study_of
from wardfed.errors import UserError
from wardfed.explanation.attribution import Attributor
from wardfed.learning import fine_tuning
from wardfed.learning.fine_tuning import blended, fine_tune
from wardfed.learning.model_state import load_state
from wardfed.learning.recipe import initial_state
from wardfed.models.blending import Line
from wardfed.models.inputs import Examples, summary_width, token_shape
from wardfed.models.network import Network
from wardfed.models.weights import set_weights
from wardfed.prediction.onnx_export import TOLERANCE, export_onnx
from wardfed.results.model import TrainedModel

CPU = torch.device("cpu")
NUMBERS = 12
STATIC = {f"x{at}": {"normal": [-0.5, 0.5], "plausible": [-9, 9]} for at in range(NUMBERS)}
TASKS = {
    "binary": {},
    "multi-class": {"classes": ["a", "b", "c"], "class_weights": [1, 2, 4]},
    "regression": {"typical": [-0.5, 0.5]},
    "survival": {"time": "days", "horizon": 30},
}


def study_with(kind="binary", model=None, task=None, **tables):
    task = {"kind": kind, "window_hours": 0} | TASKS[kind] | (task or {})
    return study_of(task, {"static": STATIC}, model=model or {"kind": "linear"}, **tables)


def blank_network(study):
    return load_state(initial_state(study), Network(study))


def linear_model(study, weights, intercept=0.0):
    network = blank_network(study)
    network.wide.weight.data[:, :NUMBERS] = torch.from_numpy(weights)
    network.wide.bias.data += intercept
    return TrainedModel.of(study, None, network)


def true_weights(study, seed=0):
    return np.random.default_rng(seed).normal(0, 0.4, (study.task.outputs, NUMBERS))


def patients_under(truth, count, seed=1):
    """Their outcomes are drawn from the model `truth`."""
    study, random = truth.study, np.random.default_rng(seed)
    summaries = np.zeros((count, summary_width(study)), np.float32)
    summaries[:, :NUMBERS] = random.normal(size=(count, NUMBERS))
    tokens, numbers = np.zeros((count, *token_shape(study)), np.float32), np.arange(count)
    examples = Examples(numbers.astype(object), numbers, summaries, tokens, np.zeros(count, np.float32))
    outputs = truth.outputs(examples)
    times, ends = random.exponential(np.exp(-outputs[:, 0])), random.uniform(0.3, 2, count).clip(max=1)
    labels = {
        "binary": outputs[:, 0] + random.logistic(size=count) > 0,
        "multi-class": (outputs + random.gumbel(size=outputs.shape)).argmax(1),
        "regression": outputs[:, 0] + random.normal(size=count),
        "survival": np.where(times < ends, times, -ends),
    }
    return replace(examples, labels=labels[study.task.kind].astype(np.float32))


def loss_of(model, examples):
    outputs, labels = torch.from_numpy(model.outputs(examples)), torch.from_numpy(examples.labels)
    return float(model.study.task.losses(outputs[:, None], labels[:, None]).mean())


@pytest.mark.parametrize("kind", TASKS)
def test_the_blend_beats_both_parts_on_average_when_each_has_its_own_errors(kind):
    study = study_with(kind)
    truth = linear_model(study, weights := true_weights(study))
    # So large that the two parts are about equally good.
    error = {"regression": 0.22, "survival": 0.3}.get(kind, 0.5) * true_weights(study, 5)
    shared, unseen = linear_model(study, weights + error), patients_under(truth, 10_000, 99)
    sites = [fine_tune(shared, patients_under(truth, 200, seed), CPU, 1) for seed in range(1, 25)]
    alone = np.mean([loss_of(blended(shared, 0, tuned.own), unseen) for tuned in sites])
    assert np.mean([loss_of(tuned.model, unseen) for tuned in sites]) < min(alone, loss_of(shared, unseen))


@pytest.mark.parametrize(("is_right", "patients", "least", "most"), [(True, 100, 0, 0.2), (False, 1000, 0.9, 1)])
def test_the_share_follows_the_evidence(is_right, patients, least, most):
    truth = linear_model(study := study_with(), 2 * true_weights(study))
    shared = truth if is_right else linear_model(study, true_weights(study, 5))
    assert least <= fine_tune(shared, patients_under(truth, patients), CPU, 1).own_share <= most


def test_a_small_site_with_a_rarer_outcome_keeps_the_shared_ranking_and_gets_its_own_rate():
    study = study_with()
    shared, truth = (linear_model(study, true_weights(study), intercept) for intercept in (0, -3))
    sites = [fine_tune(shared, patients_under(truth, 80, seed), CPU, 20) for seed in range(1, 7)]
    unseen = patients_under(truth, 5000, 99)
    risks = [tuned.model.predict(unseen) for tuned in sites]
    assert all(tuned.is_shifted for tuned in sites)
    assert np.mean(risks) == pytest.approx(unseen.labels.mean(), abs=0.04)
    auroc = np.mean([roc_auc_score(unseen.labels, risk) for risk in risks])
    assert auroc > roc_auc_score(unseen.labels, shared.predict(unseen)) - 0.02


@pytest.mark.parametrize("intercept", [-0.37, 0.6])
def test_a_survival_blend_has_the_right_mean_risk_where_hazards_are_not_as_assumed(intercept):
    """Half of the patients have the event, all of them early. The first shared model has that risk."""
    shared = linear_model(study := study_with("survival"), 0 * true_weights(study), intercept)
    own = patients_under(shared, 1000)
    own = replace(own, labels=np.where(own.summaries[:, :2].sum(1) + own.patients % 3 > 1, 0.02, -1).astype(np.float32))
    tuned = fine_tune(shared, own, CPU, 1)
    assert (tuned.own_share > 0, tuned.is_shifted) == (True, intercept > 0)
    assert tuned.model.predict(own).mean() == pytest.approx(0.5, abs=0.03)


def test_further_training_is_kept_where_no_line_fits():
    network = blank_network(study := study_with(model={"kind": "dense", "residual_scale": 1.0}))
    shared, own = TrainedModel.of(study, None, network), patients_under(linear_model(study, true_weights(study)), 3000)
    own = replace(own, labels=(abs(own.summaries[:, 0]) > 0.67).astype(np.float32))
    tuned = fine_tune(shared, own.take(np.arange(2000)), CPU, 10)
    assert (1 < tuned.epochs <= 10, tuned.judged) == (True, 400)
    assert loss_of(tuned.model, own.take(np.arange(2000, 3000))) < np.log(2) - 0.05


def test_a_patients_repeated_examples_do_not_pass_for_skill():
    """The labels are coin tosses, so only a fold that split a patient could make the regression look good."""
    shared = linear_model(study := study_with(task={"examples": "each"}), 0 * true_weights(study))
    own = patients_under(shared, 60).take(np.repeat(np.arange(60), 20))
    assert fine_tune(shared, own, CPU, 1).loss_alone > np.log(2) - 0.03


def test_unknown_outcomes_are_left_out_and_many_examples_are_sampled(monkeypatch):
    monkeypatch.setattr(fine_tuning, "_MOST_VALUES", 10_000)
    truth = linear_model(study := study_with(task={"examples": "each"}), true_weights(study))
    own, unseen = patients_under(truth, 4000), patients_under(truth, 5000, 2)
    own = replace(own, patients=own.patients // 4, labels=np.where(own.patients % 4, np.float32("nan"), own.labels))
    tuned = fine_tune(linear_model(study, 0 * true_weights(study)), own, CPU, 1)
    assert tuned.judged < 400
    assert loss_of(tuned.model, unseen) < loss_of(truth, unseen) + 0.04


def test_one_outcome_alone_is_refused():
    shared = linear_model(study := study_with(), true_weights(study))
    with pytest.raises(UserError, match="same outcome"):
        fine_tune(shared, replace(patients_under(shared, 60), labels=np.zeros(60, np.float32)), CPU, 1)


def busy_blend(vote):
    """Returns a model with a backbone, an offset, a bent link and any trees, then a line, and their blend."""
    trees = {"trees": {"rounds": 2, "vote": vote}} if vote else {}
    study = study_with(model={"kind": "dense", "logit_offset": -2, "damping": 0.4}, **trees)
    set_weights(network := blank_network(study), busy_weights(study))
    generator = torch.Generator().manual_seed(0)
    network.link.recalibration.copy_(torch.tensor([1.3, 0.2]))
    if vote:
        network.forest.vote.fill_(vote)
        network.forest.leaves.normal_(0, 0.2, generator=generator)
    model = TrainedModel.of(study, None, network)
    line = Line(0.2 * torch.randn(network.wide.weight.shape, generator=generator), torch.tensor([0.7]))
    return model, line, blended(model, 0.6, line)


@pytest.mark.parametrize("vote", [0, 0.25, 1])
def test_a_blend_is_the_weighted_sum_of_scores_and_is_explained_as_such(vote):
    model, line, blend = busy_blend(vote)
    examples, network = patients_under(model, 20), model.network().requires_grad_(False)
    link, network.link = network.link, None
    summaries, tokens = (torch.from_numpy(part) for part in (examples.summaries, examples.tokens))
    scores = network(summaries[:, None], tokens[:, None])[:, 0]
    expected = link(0.6 * scores + network.inputs(summaries) @ line.weights.T + line.biases).numpy()
    np.testing.assert_allclose(blend.outputs(examples), expected, atol=1e-5)
    for shares in Attributor(blend).shares(examples, np.arange(20)):
        np.testing.assert_allclose(shares.baseline + shares.summaries.sum(1), expected[shares.rows, 0], atol=1e-4)


@pytest.mark.long
def test_a_blend_can_be_exported(tmp_path):
    assert export_onnx(busy_blend(1)[2], tmp_path / "blend.onnx") <= TOLERANCE
