from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from sklearn.isotonic import isotonic_regression
from sklearn.metrics import roc_auc_score

from tests.learning.surveys import LEVELS, NUMBER, declaring, survey_events, survey_study, trained
from tests.support import busy_weights, events_of, study_of
from wardfed.errors import UserError
from wardfed.learning.fine_tuning import fine_tune
from wardfed.learning.further_training import train_further
from wardfed.learning.model_state import load_state
from wardfed.learning.monotone_leaves import monotone_leaves
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.modalities.clinical.explainer import ClinicalExplainer
from wardfed.modalities.examples import build_examples
from wardfed.models.directions import Directions
from wardfed.models.inputs import FeatureLayout
from wardfed.models.network import Network
from wardfed.prediction.onnx_export import export_onnx
from wardfed.prediction.onnx_inputs import feed_of
from wardfed.results.model import TrainedModel
from wardfed.results.warm_start import start_from
from wardfed.study.warm_start import WarmStart
from wardfed_coordinator.simulation.members import load_study_for

ROUNDING = 1e-5
UNSAMPLED = {"rounds": 5, "sample_rate": 1}


def moving(study, name, people=25):
    """Random people, some with answers missing, each with every value of one variable in rising order."""
    random, rows = np.random.default_rng(0), []
    values = LEVELS if name == "smoker" else np.linspace(-20, 130, 16).tolist()
    for person in range(people):
        own = {code: random.normal(50, 25) for code in ("sugar", "years", "shoes", "pulse")}
        own["smoker"] = str(random.choice(LEVELS))
        own = {code: value for code, value in own.items() if random.random() > 0.2}
        for at, value in enumerate(values):
            patient = 10_000 + 100 * person + at
            rows += [(patient, 0, "start"), *((patient, 0, *answer) for answer in (own | {name: value}).items())]
    examples = build_examples(events_of(*rows), study, labelled=False)
    return examples.take(np.argsort(examples.patient_ids)), len(values)


def changes(model, name, scores=TrainedModel.outputs):
    examples, values = moving(model.study, name)
    return np.diff(np.reshape(scores(model, examples), (-1, values)))


def assert_held(model, scores=TrainedModel.outputs):
    assert model.study.variables.directions
    for name, direction in model.study.variables.directions.items():
        assert ((1 if direction == "raises" else -1) * changes(model, name, scores)).min() > -ROUNDING, name


def from_noise(study, seed):
    """Every total is pure noise, which pulls each weight and leaf the wrong way half of the time."""
    plan, state, random = Plan.of(study), initial_state(study), np.random.default_rng(seed)
    for one in plan.sums[: -1 if study.evaluates else None]:
        total = random.normal(0, 5 * one.full_deviation, one.length)
        state = one.advance(state, np.append(total[:-1], abs(total[-1])))
    return TrainedModel.of(study, None, load_state(state, Network(study)))


@pytest.fixture(scope="module")
def people():
    return build_examples(survey_events(3000), survey_study())


@pytest.fixture(scope="module")
def against_the_data(people):
    """The survey's years and smoking raise the risk, and its sugar does both."""
    study = survey_study(declaring("lowers", "lowers", "raises") | {"least_correlation": 0.2}, training=UNSAMPLED)
    return trained(Plan.of(study), people)


def test_a_direction_holds_even_against_the_data(against_the_data):
    assert_held(against_the_data)
    assert changes(against_the_data, "sugar").max() > 0.1


def test_explanations_and_fine_tuning_keep_to_it(against_the_data, people):
    assert_held(
        against_the_data, lambda model, examples: [one.score for one in ClinicalExplainer(model).explain(examples)]
    )
    study = survey_study(declaring("lowers", "raises"))  # Smoking leaves the site's own regression something to learn.
    untrained = TrainedModel.of(study, None, load_state(initial_state(study), Network(study)))
    further, epochs = train_further(untrained, people, people.patients % 5 == 0, torch.device("cpu"), 1)
    assert epochs
    assert_held(further)
    tuned = fine_tune(untrained, people, torch.device("cpu"), 1)
    assert tuned.own_share
    assert_held(tuned.model)


@pytest.mark.long
def test_the_exported_model_keeps_to_it(against_the_data, tmp_path):
    export_onnx(against_the_data, path := tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(path)
    assert_held(against_the_data, lambda model, examples: session.run(None, feed_of(model.study, examples).inputs))


@pytest.mark.parametrize(
    ("variables", "tables"),
    [
        ({"scaling": "z-score", "statistics": "private"}, {"trees": {"rounds": 25, "depth": 4, "cliffs": 1}}),
        ({"imputation": "normal", "least_correlation": 0.3}, {"training": {"algorithm": "fedavg", "rounds": 5}}),
        ({"scaling": "min-max", "series": {"pulse": NUMBER}}, {"model": {"kind": "transformer", "damping": 0.5}}),
    ],
    ids=["trees", "fedavg", "transformer"],
)
def test_no_noise_can_turn_a_direction(variables, tables):
    model = from_noise(survey_study(declaring(sugar="lowers") | variables, **tables), 0)
    assert_held(model)
    assert changes(model, "years").max() > 0.01


def test_the_same_noise_turns_a_variable_without_a_direction():
    model = from_noise(survey_study(), 0)
    assert changes(model, "years").min() < -0.01 and changes(model, "smoker").min() < -0.01


def test_a_regression_and_its_warm_start_keep_to_it():
    task = {"kind": "regression", "typical": [0, 10], "window_hours": 0, "horizon_hours": 0}
    study = study_of(task, declaring(), model={"kind": "dense"})
    assert_held(from_noise(study, 1))
    start = WarmStart.of(bytes(32), -busy_weights(study))
    study = study_of(task, declaring(), model={"kind": "dense"}, training={"init": start.model_dump()})
    assert_held(TrainedModel.of(study, None, load_state(initial_state(study), Network(study))))


def test_a_model_without_directions_can_start_a_study_with_them(tmp_path):
    plain, directed = survey_study(), survey_study(declaring() | {"supported_ranges": True})
    TrainedModel.of(plain, None, Network(plain)).save(tmp_path)
    assert len(start_from(tmp_path, directed, is_public=True).vector()) == Plan.without_privacy(directed).parameters


def test_true_directions_cost_no_accuracy(people):
    unseen, aurocs = build_examples(survey_events(3000, seed=1), survey_study()), []
    for variables in ({}, declaring()):
        # The splits are drawn from the digest, which any change of name gives anew.
        trees = {"rounds": 20, "per_round": 8}
        studies = [survey_study(variables, name=name, trees=trees, training=UNSAMPLED) for name in "abc"]
        models = [trained(Plan.without_privacy(study), people) for study in studies]
        aurocs.append(np.mean([roc_auc_score(unseen.labels, model.predict(unseen)) for model in models]))
    assert aurocs[1] > max(0.85, aurocs[0] - 0.01)


def test_levels_take_the_nearest_weights_that_are_in_order():
    study = survey_study({"categories": {"grade": {"levels": list(range(9)), "direction": "lowers"}}})
    weights, levels = busy_weights(study), FeatureLayout(study).levels["grade"]
    expected = weights.copy()
    expected[levels] = isotonic_regression(weights[levels], increasing=False)
    np.testing.assert_allclose(Directions(study).projected(weights), expected)


def test_leaves_are_put_in_order_exactly_and_stay_if_they_are():
    random = np.random.default_rng(0)
    values, weights, signs = (
        random.normal(size=(200, 16)),
        random.uniform(1, 99, (200, 16)),
        random.integers(-1, 2, (200, 4)),
    )
    found = monotone_leaves(values, weights, signs)
    for level in range(4):
        assert (signs[:, level, None, None, None] * np.diff(found.reshape(200, -1, 2, 2**level), axis=2) >= 0).all()
    np.testing.assert_array_equal(monotone_leaves(found, weights, signs), found)
    np.testing.assert_allclose(np.average(found, 1, weights), np.average(values, 1, weights), atol=0.1)


def test_trees_are_refitted_only_under_directions():
    plain, directed = (survey_study(variables, trees={}) for variables in ({}, declaring()))
    assert (plain.trees.count, directed.trees.count) == (400, 80)
    assert Plan.of(plain).privacy == Plan.of(directed).privacy


def test_what_cannot_be_held_to_a_direction_is_refused():
    with pytest.raises(UserError, match="years has a direction, but several classes"):
        study_of({"kind": "multi-class", "classes": [1, 2, 3], "window_hours": 0}, declaring())
    with pytest.raises(UserError, match="two or more levels"):
        survey_study({"categories": {"smoker": {"levels": ["still"], "direction": "raises"}}})


@pytest.mark.parametrize(
    ("template", "smoking"),
    [
        ("stroke", "smoking_history"),
        pytest.param("diabetes", "smoking_history", marks=pytest.mark.long),
        pytest.param("heart-disease", "smoking", marks=pytest.mark.long),
        pytest.param("asthma", "smoking", marks=pytest.mark.long),
    ],
)
def test_in_no_template_can_smoking_lower_the_risk(template, smoking):
    study = load_study_for(template, ["training.rounds=5", "trees.rounds=6"], 3)
    levels, model = FeatureLayout(study).levels[smoking], from_noise(study, 2)
    count, nobody = levels.stop - levels.start, build_examples(events_of((1, 0, "row")), study, labelled=False)
    summaries = np.random.default_rng(0).normal(0, 0.5, (200, 1, FeatureLayout(study).width)).repeat(count, 1)
    summaries[..., levels] = study.variables.categories[smoking].weight * np.eye(count)
    examples = replace(nobody.take(np.zeros(200 * count, np.intp)), summaries=np.vstack(summaries).astype(np.float32))
    assert (
        np.diff(model.outputs(replace(examples, patients=np.arange(len(examples)))).reshape(-1, count)).min()
        > -ROUNDING
    )
