from dataclasses import replace

import numpy as np
import pytest

from tests.learning.surveys import LEVELS, survey_events, survey_study, trained
from tests.support import events_of
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples
from wardfed.prediction.effect_noise import EffectNoise
from wardfed.results.model import TrainedModel

PEOPLE = 2000
SCALING = {"scaling": "z-score", "statistics": "private"}
TABLES = {
    "training": {"rounds": 20, "sample_rate": 1, "clip_norm": 2, "learning_rate": 0.1},
    "model": {"kind": "linear", "logit_offset": -1},
    "privacy": {"statistics_share": 0.08, "statistics_norm": 5},
    "evaluation": {"holdout": 0.5},
    "trees": None,
}


@pytest.fixture(scope="module")
def people():
    return build_examples(survey_events(PEOPLE), survey_study())


def with_evaluation(monkeypatch, examples, prevalence):
    figures = {"examples": {"estimate": examples}, "figures": {"prevalence": {"estimate": prevalence}}}
    monkeypatch.setattr(TrainedModel, "evaluation", lambda model: figures)


@pytest.mark.parametrize("variables", [SCALING, {"imputation": "normal"}], ids=["z-score", "reference"])
def test_means_and_shares_are_those_of_the_people_who_answered(people, variables):
    study = survey_study(variables, trees=None, training={"rounds": 1})
    noise = EffectNoise(trained(Plan.without_privacy(study), people))
    assert [noise.mean("years"), noise.mean("shoes")] == pytest.approx([60, 45], abs=0.8)
    assert noise.shares("smoker") == pytest.approx([0.6, 0.3, 0.1], abs=0.03)
    assert noise.least_effect("years", 90) == 0  # There was no evaluation.


def test_without_privacy_the_noise_is_that_of_a_log_odds_ratio(people, monkeypatch):
    with_evaluation(monkeypatch, PEOPLE, 0.25)
    noise = EffectNoise(trained(Plan.without_privacy(survey_study(**TABLES | {"training": {"rounds": 1}})), people))
    for level, share in zip(LEVELS, noise.shares("smoker"), strict=True):
        cells = PEOPLE * np.outer([share, 1 - share], [0.25, 0.75])
        assert noise.least_effect("smoker", level) == pytest.approx(3 * (1 - share) * np.sqrt((1 / cells).sum()))


@pytest.mark.long
def test_a_true_effect_stands_out_and_chance_seldom_does(people, monkeypatch):
    """Shoes have no effect. They are dealt out anew for each training, which gives them a sampling error."""
    with_evaluation(monkeypatch, PEOPLE, float(people.labels.mean()))
    plan, random, ratios = Plan.of(study := survey_study(SCALING, **TABLES)), np.random.default_rng(0), []
    for seed in range(20):
        summaries = people.summaries.copy()
        summaries[:, [2, 5]] = random.permutation(summaries[:, [2, 5]])
        noise = EffectNoise(model := trained(plan, replace(people, summaries=summaries), seed))
        for name in ("shoes", "years"):
            rows = [(1, 0, "start"), (1, 0, name, noise.mean(name)), (2, 0, "start"), (2, 0, name, 80)]
            effect = np.ptp(model.outputs(build_examples(events_of(*rows), study, labelled=False)))
            ratios.append(effect / noise.least_effect(name, 80))
    of_shoes, of_years = np.reshape(ratios, (-1, 2)).T
    assert 0.15 < np.sqrt(np.mean(of_shoes**2)) < 0.5
    assert of_years.min() > 1
