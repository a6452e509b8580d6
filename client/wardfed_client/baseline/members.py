"""The stack's three members. Each gives a score like a log-odds for every class, as if classes were equally common."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

from wardfed_client.baseline.choices import Choices
from wardfed_client.baseline.deadline import Deadline
from wardfed_client.baseline.preparation import Preparation
from wardfed_client.baseline.rows import Floats, Integers, LabelledRows

MEMBERS = ("naive Bayes", "random forest", "SVM")
TREES_PER_BATCH = 19
_MOST_EXACT_PAIRS = 4_000_000  # An exact kernel is worked out between each row and each training row.
_LANDMARKS = 200
_ROWS_PER_BATCH = 10_000


class MemberScores(NamedTuple):
    """The members' scores for some rows, and the number of trees that the forest grew."""

    scores: Floats  # rows × members × classes; for two classes, only the second.
    trees: int


def member_scores(
    training: LabelledRows, unseen: Floats, choices: Choices, trees: int, deadline: Deadline, seed: int
) -> MemberScores:
    """Trains each member on `training`, and returns its scores for the rows of `unseen`.

    The forest is last, since it can stop at any size.
    """
    random, labels, classes = np.random.default_rng(seed), training.labels, len(training.classes)
    prepare = Preparation(training, choices, random)
    known = prepare(training.features)
    unseen = np.concatenate([prepare(batch) for batch in _batches(unseen)])
    bayes, svm = _bayes(known, labels, unseen, choices), _svm(known, labels, unseen, choices, seed)
    forest, grown = _forest(known, labels, unseen, choices, trees, deadline, random)
    columns = slice(1 if classes == 2 else 0, None)
    return MemberScores(np.stack([bayes[:, columns], forest[:, columns], svm], axis=1), grown)


def _batches(features: Floats) -> list[Floats]:
    return np.split(features, range(_ROWS_PER_BATCH, len(features), _ROWS_PER_BATCH))


def _bayes(known: Floats, labels: Integers, unseen: Floats, choices: Choices) -> Floats:
    if not np.ptp(known, axis=0).any():  # Its smoothing is a share of the largest variance.
        return np.zeros((len(unseen), labels.max() + 1))
    bayes = GaussianNB(var_smoothing=choices.bayes_smoothing).fit(known, labels)
    likelihoods = bayes.predict_joint_log_proba(unseen) - np.log(bayes.class_prior_)
    # It counts the evidence of related features many times over, so its odds have very long tails.
    tamed: Floats = np.arcsinh(likelihoods - np.sort(likelihoods)[:, -2:].mean(1, keepdims=True))
    return tamed


def _svm(known: Floats, labels: Integers, unseen: Floats, choices: Choices, seed: int) -> Floats:
    gamma = choices.svm_gamma / known.shape[1]
    if len(known) * (len(known) + len(unseen)) <= _MOST_EXACT_PAIRS:
        svm = SVC(C=choices.svm_c, gamma=gamma, class_weight="balanced")
    else:
        svm = make_pipeline(
            Nystroem(gamma=gamma, n_components=min(_LANDMARKS, len(known)), random_state=seed),
            LinearSVC(C=choices.svm_c, class_weight="balanced", dual=False, tol=1e-2, max_iter=30),
        )
    svm.fit(known, labels)
    return np.concatenate([svm.decision_function(batch) for batch in _batches(unseen)]).reshape(len(unseen), -1)


def _forest(
    known: Floats,
    labels: Integers,
    unseen: Floats,
    choices: Choices,
    trees: int,
    deadline: Deadline,
    random: np.random.Generator,
) -> tuple[Floats, int]:
    """Each batch of trees votes and is thrown away, so that memory does not grow with the forest."""
    votes, batches, batch_seconds = np.zeros((len(unseen), labels.max() + 1)), 0, 0.0
    while not batches or (batches * TREES_PER_BATCH < trees and deadline.left > batch_seconds):
        began = deadline.left
        forest = RandomForestClassifier(
            TREES_PER_BATCH,
            min_samples_leaf=round(choices.leaf_rows),
            max_features=round(known.shape[1] ** choices.split_exponent),
            class_weight="balanced",
            random_state=random.integers(2**31),
        )
        votes += forest.fit(known, labels).predict_proba(unseen)
        batches, batch_seconds = batches + 1, began - deadline.left
    return logit(0.01 + 0.98 * votes / batches), batches * TREES_PER_BATCH
