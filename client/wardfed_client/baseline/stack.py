"""The stack, trained on some rows to predict others. It sees no label of those, and no model is kept."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from wardfed_client.baseline.choices import Choices
from wardfed_client.baseline.combiner import Combiner
from wardfed_client.baseline.deadline import Deadline
from wardfed_client.baseline.members import MEMBERS, TREES_PER_BATCH, member_scores
from wardfed_client.baseline.metrics import Scorer
from wardfed_client.baseline.rows import Floats, Integers, LabelledRows

STACK = "stack"
TREES = 950
_FOLDS = 5
_ENOUGH_OF_A_CLASS = 500  # For the combiner. With so many scored, the remaining folds are not trained.
_LEAST_ROWS, _MOST_ROWS = 1000, 40_000
_FIXED_COST_SHARE = 0.3  # Of a fold's time, for all but the forest's later batches.


@dataclass(frozen=True, repr=False)
class Prediction:
    """One model's probabilities, as rows × classes."""

    unseen: Floats
    out_of_fold: Floats  # For training rows, from members that did not train on them.


@dataclass(frozen=True, repr=False)
class Stacked:
    """What a trained stack and its members predict, and how much work went into them."""

    predictions: dict[str, Prediction]  # The stack's, and each member's alone.
    trees: int
    cut_short: bool  # Whether the deadline cost it rows or trees.

    def scorers(self, unseen_labels: Integers, flagged_share: float) -> dict[str, Scorer]:
        """Returns a scorer for each model, set to flag the same share of training rows so that recalls compare."""
        return {
            name: Scorer(unseen_labels, one.unseen, float(np.quantile(one.out_of_fold[:, 1], 1 - flagged_share)))
            for name, one in self.predictions.items()
        }


@contextmanager
def on_one_core() -> Iterator[None]:
    """Runs the block on one thread, since BLAS pools contend on small problems.

    It also turns off scikit-learn's convergence warnings and parameter checks: iterations are capped on purpose, and
    the parameters are our own.
    """
    with threadpool_limits(1), sklearn.config_context(skip_parameter_validation=True), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def stack(
    training: LabelledRows, unseen: Floats, choices: Choices, deadline: Deadline, seed: int, trees: int = TREES
) -> Stacked:
    """Trains the stack on `training`, and returns its predictions and each member's for the rows of `unseen`.

    Each inner fold's members score their held-back rows for the combiner, and the unseen rows for an average. Nothing
    is refitted on all rows, which would shift the scores from those that the combiner learnt.
    """
    random = np.random.default_rng(seed)
    folds = min(_FOLDS, int(np.ceil(_FOLDS * _ENOUGH_OF_A_CLASS / training.counts.min())))
    most_rows = _affordable_rows(training, choices, deadline.share(1 / folds))
    held_labels: list[Integers] = []
    held_scores, unseen_scores, grown, was_thinned = [], [], 0, False
    for number, (fitted, held) in enumerate(training.folds(_FOLDS, random)):
        if number >= folds and len(np.unique(np.concatenate(held_labels))) == len(training.classes):
            break
        scores, fold_trees = member_scores(
            fitted.at_most(most_rows, random),
            np.concatenate([held.features, unseen]),
            choices,
            -(-trees // folds),
            deadline.share(1 / max(folds - number, 1)),
            int(random.integers(2**31)),
        )
        held_scores.append(scores[: len(held)])
        held_labels.append(held.labels)
        unseen_scores.append(scores[len(held) :])
        grown += fold_trees
        was_thinned |= most_rows < min(len(fitted), _MOST_ROWS)
    predictions = _combined(np.concatenate(held_scores), np.concatenate(held_labels), np.mean(unseen_scores, axis=0))
    return Stacked(predictions, grown, was_thinned or grown < trees)


def _combined(held: Floats, labels: Integers, unseen: Floats) -> dict[str, Prediction]:
    predictions = {}
    for name, members in ({name: [at] for at, name in enumerate(MEMBERS)} | {STACK: [*range(len(MEMBERS))]}).items():
        combine = Combiner(held[:, members], labels)
        predictions[name] = Prediction(combine(unseen[:, members]), combine(held[:, members]))
    return predictions


def _affordable_rows(training: LabelledRows, choices: Choices, deadline: Deadline) -> int:
    """Returns how many rows one fold has time to train on, as judged by timing a small one."""
    if len(training) <= _LEAST_ROWS or (began := deadline.left) <= 0:
        return _LEAST_ROWS
    sample = training.at_most(_LEAST_ROWS, np.random.default_rng(0))
    member_scores(sample, sample.features, choices, TREES_PER_BATCH, deadline, seed=0)
    seconds_per_row = max(began - deadline.left, 1e-6) / _LEAST_ROWS
    return int(np.clip(_FIXED_COST_SHARE * deadline.left / seconds_per_row, _LEAST_ROWS, _MOST_ROWS))
