"""Whether joining paid off: the federated model beside a stack of the site's own, on the same held-out patients."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from wardfed.errors import UserError
from wardfed.models.inputs import Examples
from wardfed.results.model import TrainedModel
from wardfed_client.baseline.deadline import Deadline
from wardfed_client.baseline.metrics import Figures, Scorer
from wardfed_client.baseline.rows import Floats, Integers, LabelledRows, groups_of
from wardfed_client.baseline.stack import STACK, TREES, on_one_core, stack
from wardfed_client.baseline.swarm import tune

_LEAST_RESAMPLES, _MOST_RESAMPLES = 200, 1000
_LEAST_HELD_OUT = 5  # Patients of each class. With fewer, resampling them says nothing.


@dataclass(frozen=True)
class Joining:
    """The figures of the federated model and of the site's own stack, on the site's held-out patients."""

    training_patients: int
    held_out_patients: int
    held_out_examples: int
    federated: Figures
    alone: dict[str, Figures]  # The stack's, and each member's.
    majority_accuracy: float
    difference: Figures  # The federated model's, less the stack's.
    low: Figures  # The ends of its 95% interval.
    high: Figures
    trials: int
    trees: int
    cut_short: bool

    @property
    def verdict(self) -> Literal["federated", "alone", "undecided"]:
        """Which model ranks better, or "undecided" if the interval of the AUROC difference includes 0."""
        return "federated" if self.low.auroc > 0 else "alone" if self.high.auroc < 0 else "undecided"


def compare(
    model: TrainedModel,
    training: Examples,
    held_out: Examples,
    most_trials: int,
    deadline: Deadline,
    seed: int = 0,
    trees: int = TREES,
) -> Joining:
    """Tunes and trains a stack on `training`, and scores both it and the federated `model` on `held_out`."""
    task = model.study.task
    if task.is_numeric or task.follow_up:
        what = "a time to an event" if task.follow_up else "a number"
        raise UserError(f"{model.study.name} predicts {what}, and the baseline is a stack of classifiers.")
    classes = task.class_names or [f"no {task.outcome}", task.outcome]
    own, unseen = _labelled(training, classes), _labelled(held_out, classes)
    training_patients = own.group_count
    own = replace(own, groups=groups_of(own.features, own.groups, []))
    own.check_enough("the training patients")
    unseen.check_enough("the held-out patients", _LEAST_HELD_OUT)

    threshold, flagged_share = _operating_point(model, training, own)
    federated = Scorer(unseen.labels, _probabilities(model, held_out), threshold)
    with on_one_core():
        choices, trials = tune(own, most_trials, deadline.share(0.65), seed)
        stacked = stack(own, unseen.features, choices, deadline.share(0.85), seed, trees)
    alone = stacked.scorers(unseen.labels, flagged_share)
    low, high = paired_interval(federated, alone[STACK], unseen, deadline, seed)
    return Joining(
        training_patients=training_patients,
        held_out_patients=unseen.group_count,
        held_out_examples=len(unseen),
        federated=federated.figures(),
        alone={name: scorer.figures() for name, scorer in alone.items()},
        majority_accuracy=unseen.majority_accuracy,
        difference=Figures(*np.subtract(federated.figures(), alone[STACK].figures()).tolist()),
        low=low,
        high=high,
        trials=trials,
        trees=stacked.trees,
        cut_short=stacked.cut_short or trials < most_trials,
    )


def paired_interval(
    first: Scorer, second: Scorer, rows: LabelledRows, deadline: Deadline, seed: int
) -> tuple[Figures, Figures]:
    """Returns the low and the high end of the 95% interval for the first's figures less the second's.

    The bootstrap draws whole patients, the same for both models.
    """
    random = np.random.default_rng(seed)
    patients, patient = np.unique(rows.groups, return_inverse=True)
    differences: list[Floats] = []
    while len(differences) < (_MOST_RESAMPLES if deadline.left > 0 else _LEAST_RESAMPLES):
        weights: Integers = np.bincount(random.integers(len(patients), size=len(patients)), minlength=len(patients))
        weights = weights[patient]
        if np.bincount(rows.labels, weights).all():
            differences.append(np.subtract(first.figures(weights), second.figures(weights)))
    low, high = np.quantile(differences, [0.025, 0.975], axis=0).tolist()
    return Figures(*low), Figures(*high)


def _operating_point(model: TrainedModel, training: Examples, own: LabelledRows) -> tuple[float, float]:
    """Returns the model's threshold and the share of training rows that it flags. The stack is to flag as many."""
    threshold = own.counts[1] / len(own) if model.threshold is None else model.threshold
    return threshold, float(np.mean(_probabilities(model, training)[:, 1] >= threshold))


def _has_label(examples: Examples) -> NDArray[np.bool_]:
    has_label: NDArray[np.bool_] = ~np.isnan(examples.labels)
    return has_label


def _labelled(examples: Examples, classes: list[str]) -> LabelledRows:
    rows = _has_label(examples)
    labels = examples.labels[rows].astype(np.intp)
    return LabelledRows(examples.summaries[rows], labels, examples.patients[rows], classes)


def _probabilities(model: TrainedModel, examples: Examples) -> Floats:
    """Rows without a label are predicted too, and then dropped, since a sequence model reads every hour."""
    predicted = model.predict(examples)[_has_label(examples)]
    return np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted
