import itertools
import math

import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from tests.learning.surveys import TREES, declaring, survey_events, survey_study
from tests.services import PLAIN_KERNELS, Services
from tests.support import busy_weights, events_of
from wardfed.errors import UserError
from wardfed.explanation.tree_shares import TreeShares
from wardfed.learning.boosting import LeafSums
from wardfed.learning.correlations import Correlations
from wardfed.learning.fine_tuning import fine_tune
from wardfed.learning.local import LocalData
from wardfed.learning.model_state import load_state
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.modalities.clinical.explainer import ClinicalExplainer
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import FeatureLayout
from wardfed.models.network import Network
from wardfed.prediction.onnx_export import export_onnx
from wardfed.prediction.onnx_inputs import feed_of
from wardfed.privacy.accounting import epsilon_of
from wardfed.results.model import TrainedModel

CPU = torch.device("cpu")
STUDY = survey_study({"least_correlation": 0.04})
LAYOUT = FeatureLayout(STUDY)


@pytest.fixture(scope="module")
def people():
    return build_examples(survey_events(6000), STUDY)


@pytest.fixture(scope="module")
def states(people):
    """Before each sum, and after the last. There is no noise."""
    local = LocalData(STUDY, people, CPU)
    return list(
        itertools.accumulate(
            Plan.without_privacy(STUDY).sums,
            lambda state, one: one.advance(state, one.contribute(state, local)),
            initial=initial_state(STUDY),
        )
    )


@pytest.fixture(scope="module")
def model(states):
    return TrainedModel.of(STUDY, None, load_state(states[-1], Network(STUDY)))


def test_the_vote_follows_a_cliff_that_the_network_alone_misses(model):
    unseen = build_examples(survey_events(3000, seed=1), STUDY)
    alone = model.network()(torch.from_numpy(unseen.summaries), torch.empty(0), with_trees=False).detach()
    assert roc_auc_score(unseen.labels, model.predict(unseen)) > max(0.85, roc_auc_score(unseen.labels, alone) + 0.02)


def test_statistics_trees_and_network_share_one_epsilon():
    privacy = Plan.of(survey_study({"scaling": "z-score", "statistics": "private"})).privacy
    counts = {release.name: release.count for release in privacy.releases if release.population == "train"}
    assert counts == {"scales": 1, "statistics": 1, "correlations": 1, "leaves": TREES["rounds"], "gradient": 5}
    assert 1.58 < epsilon_of(privacy.releases[:-1], privacy.delta) <= 1.6


def test_what_is_missing_reads_as_the_mean_of_those_who_have_it(people, states):
    study = survey_study()
    network = load_state(states[1], Network(study))
    inputs = network.inputs(torch.from_numpy(people.summaries)).numpy()
    presence = LAYOUT.presence(people.summaries)
    years, smoker = LAYOUT.static["first"].start + 1, LAYOUT.levels["smoker"]
    assert not inputs[~presence[:, 1], years].any()
    assert not inputs[~presence[:, 1], LAYOUT.knots["years"]].any()
    assert not inputs[~presence[:, 3], smoker].any()
    assert inputs[presence[:, 1], years].std() > 0.9
    np.testing.assert_allclose(inputs.mean(0), 0, atol=1e-4)
    # Whether a question was answered says nothing, so "don't know" cannot itself raise a risk.
    np.testing.assert_allclose(inputs[:, LAYOUT.static["measured"]], 0, atol=1e-4)


def test_correlations_are_pearsons_and_leave_out_what_is_unrelated(people, states, model):
    inputs = load_state(states[1], Network(STUDY)).inputs(torch.from_numpy(people.summaries)).numpy()
    varying = np.flatnonzero(inputs.std(0) > 1e-3)
    exact = [np.corrcoef(inputs[:, column], people.labels)[0, 1] for column in varying]
    np.testing.assert_allclose(states[2]["correlations"][varying], exact, atol=1e-4)
    np.testing.assert_allclose(states[2]["spreads"][varying], inputs.std(0)[varying], rtol=1e-3)
    shoes, network = LAYOUT.static["first"].start + 2, model.network()
    assert network.selected[LAYOUT.static["first"]].tolist() == [1, 1, 0]
    assert shoes not in network.forest.columns


def test_without_the_mean_no_feature_is_preferred(people):
    state, correlations = initial_state(STUDY), Plan.without_privacy(STUDY).sums[1]
    total = correlations.contribute(state, LocalData(STUDY, people, CPU))
    assert set(correlations.advance(state, total)["correlations"]) == {1}


def test_leaf_sums_equal_a_loop_over_single_rows_whatever_the_site_did_before(people, states):
    few, sums = people.take(np.arange(60)), Plan.without_privacy(STUDY).sums
    local = LocalData(STUDY, few, CPU)
    for position in (5, 9, 3):
        network = load_state(states[position], Network(STUDY))
        forest, expected = network.forest, np.zeros((TREES["per_round"], 2, 2 ** TREES["depth"]))
        for row, label in zip(network.inputs(torch.from_numpy(few.summaries)), few.labels, strict=True):
            risk = float(forest(row).sigmoid())
            for at, tree in enumerate(sums[position].trees):
                answers = (row[forest.columns[tree]] > forest.thresholds[tree]).tolist()
                leaf = sum(2**level for level, answer in enumerate(answers) if answer)
                expected[at, :, leaf] += label - risk, 3 * risk * (1 - risk)
        np.testing.assert_allclose(sums[position].contribute(states[position], local), expected.ravel(), atol=1e-4)


@pytest.fixture(scope="module")
def bounded_sums():
    sums = Plan.of(STUDY).sums
    return [next(one for one in reversed(sums) if isinstance(one, kind)) for kind in (Correlations, LeafSums)]


@given(st.integers(1, 64), st.integers(0, 99), st.sampled_from([1, 3]), st.sampled_from([0, 1, 4]))
def test_one_patient_moves_each_new_sum_by_at_most_its_norm(people, states, bounded_sums, rows, seed, stretch, boost):
    others, state = people.take(np.arange(200)), states[8].updated(leaves=boost * states[8]["leaves"])
    value = pl.col("numeric_value")
    events = survey_events(rows, seed, "frequent").with_columns(
        value * pl.when(code="outcome").then(1).otherwise(stretch)
    )
    everyone = others.joined([others, build_examples(events, STUDY)])
    for one in bounded_sums:
        without, with_patient = (one.contribute(state, LocalData(STUDY, some, CPU)) for some in (others, everyone))
        assert 0 < np.linalg.norm(with_patient - without) <= one.clip_norm * (1 + 1e-9)


def test_a_site_without_patients_sends_zeros_and_pure_noise_gives_a_usable_model(people):
    plan, state, random = Plan.of(STUDY), initial_state(STUDY), np.random.default_rng(0)
    nobody = LocalData(STUDY, people.take(np.arange(0)), CPU)
    for one in plan.sums:
        np.testing.assert_array_equal(one.contribute(state, nobody), np.zeros(one.length), strict=True)
        state = one.advance(state, random.normal(0, one.full_deviation, one.length))
    assert np.isfinite(plan.result_from(state).predict(people)).all()


def test_until_a_tree_is_grown_the_network_decides_alone(people):
    network = load_state(initial_state(STUDY).updated(weights=busy_weights(STUDY)), Network(STUDY))
    inputs = torch.from_numpy(people.summaries), torch.empty(0)
    assert torch.equal(network(*inputs), network(*inputs, with_trees=False))


def test_the_trees_shares_are_shapley_values(people, model):
    network = model.network()
    forest, blank = network.forest, network.inputs(torch.zeros(LAYOUT.width))
    row = network.inputs(torch.from_numpy(people.summaries[:1]))
    expected = np.zeros(LAYOUT.width)
    for tree, (own, leaf) in enumerate(zip(forest.leaves_reached(row)[0], forest.leaves_reached(blank), strict=True)):
        for order in itertools.permutations(range(TREES["depth"])):
            now = int(leaf)
            for level in order:
                before, now = now, now & ~(1 << level) | int(own) & 1 << level
                change = float(forest.leaves[tree, now] - forest.leaves[tree, before])
                expected[forest.columns[tree, level]] += change / math.factorial(TREES["depth"])
    np.testing.assert_allclose(TreeShares(forest, blank).of(row)[0], expected, atol=1e-6)


def test_explanations_add_up_to_the_vote(people, model):
    few = people.take(np.arange(50))
    for explanation, risk in zip(ClinicalExplainer(model).explain(few), model.predict(few), strict=True):
        assert explanation.prediction == pytest.approx(risk, abs=1e-5)
        total = explanation.baseline + sum(one.contribution for one in explanation.contributions)
        assert total == pytest.approx(explanation.score, abs=1e-4)
    blank = build_examples(events_of((1, 0, "start")), STUDY, labelled=False)
    assert explanation.baseline == pytest.approx(model.outputs(blank).item(), abs=1e-5)


@pytest.mark.long
def test_onnx_holds_the_whole_vote(people, model, tmp_path):
    export_onnx(model, path := tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(path).run(None, feed_of(STUDY, people).inputs)
    np.testing.assert_allclose(found, model.predict(people), atol=1e-5)


def test_fine_tuning_is_judged_by_the_vote_and_keeps_the_trees(people, model):
    tuned = fine_tune(model, few := people.take(np.arange(1000)), CPU, 1)
    risks = model.predict(few)
    assert tuned.loss_before == pytest.approx(-np.log(np.where(few.labels, risks, 1 - risks)).mean(), abs=0.06)
    before, after = (forest.vote * forest.leaves for forest in (model.scorer.forest, tuned.model.scorer.forest))
    torch.testing.assert_close(after, (1 - tuned.own_share) * before)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"trees": {"rounds": 1000, "per_round": 5}}, "at most 4,096"),
        ({"training": {"rounds": 10_000}}, "add up to at most 10,000"),
        ({"trees": {"share": 0.95}}, "leave nothing for the network"),
    ],
)
def test_mistakes_are_named(tables, cause):
    with pytest.raises(UserError, match=cause):
        Plan.of(survey_study(**tables))


@pytest.mark.long
def test_sites_on_unlike_cpus_grow_the_same_trees_through_real_services(tmp_path):
    variables = {"scaling": "z-score", "statistics": "private", "supported_ranges": True} | declaring()
    study = survey_study(variables, trees=TREES | {"cliffs": 1}, privacy={"epsilon": 8})
    with Services(tmp_path, study, survey_events(6000)) as services:
        services.start("site-1", **PLAIN_KERNELS)
        services.start_the_rest()
        outcome = services.run()
        assert set(services.model_digests()) == {outcome.model.digest}
    unseen = build_examples(survey_events(3000, seed=1), study)
    assert outcome.rounds == study.rounds == 17
    assert roc_auc_score(unseen.labels, outcome.model.predict(unseen)) > 0.7
