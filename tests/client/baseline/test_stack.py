from dataclasses import astuple, replace

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, recall_score, roc_auc_score

from tests.client.baseline.tables import NEVER, rows_of, ticking
from wardfed_client.baseline import cross_validation, members
from wardfed_client.baseline.choices import Choices
from wardfed_client.baseline.combiner import Combiner
from wardfed_client.baseline.cross_validation import Plan, cross_validate
from wardfed_client.baseline.metrics import Scorer
from wardfed_client.baseline.preparation import Preparation
from wardfed_client.baseline.rows import groups_of
from wardfed_client.baseline.stack import STACK, on_one_core, stack
from wardfed_client.baseline.swarm import tune


@pytest.fixture(autouse=True)
def one_core():
    with on_one_core():
        yield


def predicted(training, unseen, choices=None):
    return stack(training, unseen, choices or Choices(), NEVER, seed=0, trees=1).predictions[STACK].unseen


def test_shuffled_labels_give_chance_where_selecting_on_all_rows_would_not():
    rows = rows_of(160, columns=1000)
    shuffled = replace(rows, labels=np.random.default_rng(1).permutation(rows.labels))
    result = cross_validate(shuffled, Plan(folds=2, repeats=1, trials=3, trees=1), NEVER)
    for one in (*result.untuned.values(), *result.tuned.values()):
        assert 0.35 < one.mean.auroc < 0.65

    chosen_on_all = Preparation(shuffled, Choices(), np.random.default_rng(0))(shuffled.features)
    leaky = cross_validate(replace(shuffled, features=chosen_on_all), Plan(2, 1, trials=0, trees=1), NEVER)
    assert leaky.untuned[STACK].mean.auroc > 0.85


def test_the_swarm_is_given_no_test_row(monkeypatch):
    tuned_on, rows = [], rows_of(60)
    monkeypatch.setattr(
        cross_validation, "tune", lambda training, *_: tuned_on.extend(training.groups) or (Choices(), 0)
    )
    cross_validate(rows, Plan(folds=2, repeats=1, trials=5, trees=1), NEVER)
    assert sorted(tuned_on) == rows.groups.tolist()


def test_an_unseen_row_has_no_say_in_the_imputing_or_scaling_of_another():
    training, unseen = rows_of(80), rows_of(20, seed=1).features
    unseen[:5, 0] = np.nan
    with_outliers = np.vstack([unseen, np.full((200, 6), 1e6, np.float32)])
    np.testing.assert_allclose(predicted(training, with_outliers)[:20], predicted(training, unseen), atol=1e-4)


def test_selection_drops_noise_and_the_weaker_of_a_collinear_pair():
    rows = rows_of(400, columns=20)
    rows.features[:, 2] = -3 * rows.features[:, 1] + np.random.default_rng(1).normal(0, 0.8, 400)
    prepare = Preparation(rows, Choices(kept_share=0.25, clusters=3), np.random.default_rng(0))
    assert len(prepare.kept) == 5
    assert {0, 1, 2} & set(prepare.kept) == {0, 1}
    assert prepare(rows.features).shape == (400, 5 + 3)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("most_pairs", [10**9, 0])
def test_every_member_learns_with_an_exact_or_an_approximate_kernel(classes, most_pairs, monkeypatch):
    monkeypatch.setattr(members, "_MOST_EXACT_PAIRS", most_pairs)
    training, test = rows_of(260, classes=classes), rows_of(300, classes=classes, seed=1)
    for one in stack(training, test.features, Choices(), NEVER, 0, trees=1).predictions.values():
        assert Scorer(test.labels, one.unseen, 0.5).figures().auroc > 0.85


def test_every_model_flags_the_given_share_of_new_rows():
    training, test = rows_of(300), rows_of(1000, seed=1)
    for scorer in stack(training, test.features, Choices(), NEVER, 0, trees=1).scorers(test.labels, 0.2).values():
        assert scorer.figures().recall * test.labels.mean() == pytest.approx(0.2, abs=0.07)


def test_features_that_never_vary_give_the_prevalence():
    rows = replace(rows_of(60), features=np.zeros((60, 2), np.float32))
    np.testing.assert_allclose(predicted(rows, rows.features)[:, 1], rows.labels.mean(), atol=0.05)


def test_the_combiner_prefers_a_member_only_on_much_evidence():
    def weight_of_the_useless_member(size):
        random = np.random.default_rng(0)
        labels, scores = np.arange(size) % 2, random.normal(size=(size, 2, 1))
        scores[:, 0, 0] += labels
        odds = np.diff(np.log(Combiner(scores, labels)(np.array([[0, 0], [1, 0], [0, 1]])[..., None]))).ravel()
        return (odds[2] - odds[0]) / (odds[1] - odds[0])

    assert weight_of_the_useless_member(40) > 0.6
    assert weight_of_the_useless_member(20_000) < 0.1


def test_the_swarm_finds_what_the_untuned_choices_miss():
    """The label is a fine chessboard, of which the untuned kernel sees little."""
    random = np.random.default_rng(0)
    features = random.uniform(0, 3, (900, 2)).astype(np.float32)
    rows = replace(rows_of(900), features=features, labels=features.astype(int).sum(1) % 2)
    training, test = rows.take(np.arange(240)), rows.take(np.arange(240, 900))
    choices, trials = tune(training, 12, NEVER, seed=0)
    untuned, tuned = (
        roc_auc_score(test.labels, predicted(training, test.features, one)[:, 1]) for one in (None, choices)
    )
    assert trials == 12
    assert tuned > untuned + 0.01


def test_the_untuned_choices_are_a_point_in_the_swarms_space():
    assert (abs(Choices().position - 0.5) < 0.5).all()
    assert astuple(Choices.at(Choices().position)) == pytest.approx(astuple(Choices()))


def test_a_deadline_stops_the_swarm_the_forest_and_the_repeats():
    rows = rows_of(80)
    assert 0 < tune(rows, 1000, ticking(20), seed=0).trials < 5
    stacked = stack(rows, rows.features, Choices(), deadline := ticking(50), seed=0)
    assert stacked.cut_short
    assert 95 < stacked.trees < 400
    assert deadline.left > -5
    result = cross_validate(rows, Plan(folds=2, repeats=50, trials=1000), ticking(0))
    assert (result.repeats, result.trials, result.cut_short) == (1, 0, True)
    assert result.tuned[STACK].spread is None


def test_folds_keep_patients_and_copies_together_and_share_out_the_classes():
    rows = rows_of(300)
    rows.features[200:], patients = rows.features[:100], np.arange(300) // 2
    patients[200:] = 1000 + np.arange(100)
    rows = replace(rows, groups=groups_of(rows.features, patients, []))
    numbered = replace(rows, features=np.arange(300)[:, None])
    fold_of = np.full(300, -1)
    for fold, (training, test) in enumerate(numbered.folds(5, np.random.default_rng(0))):
        assert len(training) + len(test) == 300
        assert test.counts.min() > 15
        fold_of[test.features[:, 0]] = fold
    assert set(fold_of) == set(range(5))
    assert (fold_of[:200:2] == fold_of[1:200:2]).all()
    assert (fold_of[:100] == fold_of[200:]).all()


def test_a_common_profile_does_not_tie_up_the_table():
    features, remarks = rows_of(200).features, []
    features[:80], features[199] = 0, features[198]
    groups = groups_of(features, np.arange(200), remarks)
    assert len(set(groups)) == 199
    assert remarks[0].startswith("80 rows")


def test_thinning_keeps_the_rare_class():
    rows = replace(rows_of(1000), labels=(np.arange(1000) < 30).astype(int))
    assert rows.at_most(100, np.random.default_rng(0)).counts.tolist() == [70, 30]


@pytest.mark.parametrize("classes", [2, 4])
def test_figures_agree_with_scikit_learn_under_ties_and_weights(classes):
    random = np.random.default_rng(0)
    labels, weights = random.integers(classes, size=200), random.integers(3, size=200)
    probabilities = random.multinomial(8, np.ones(classes) / classes, 200) / 8
    risks = probabilities[:, 1] if classes == 2 else probabilities
    decisions = risks >= 0.375 if classes == 2 else risks.argmax(1)
    expected = (
        roc_auc_score(labels, risks, multi_class="ovr", sample_weight=weights),
        recall_score(labels, decisions, average="binary" if classes == 2 else "macro", sample_weight=weights),
        accuracy_score(labels, decisions, sample_weight=weights),
    )
    assert Scorer(labels, probabilities, 0.375).figures(weights) == pytest.approx(expected)
