"""The stack beside its members, with and without tuning, by repeated cross-validation."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from wardfed.errors import UserError
from wardfed_client.baseline.choices import Choices
from wardfed_client.baseline.deadline import Deadline
from wardfed_client.baseline.metrics import Figures
from wardfed_client.baseline.rows import Floats, LabelledRows
from wardfed_client.baseline.stack import STACK, TREES, Stacked, on_one_core, stack
from wardfed_client.baseline.swarm import tune


@dataclass(frozen=True)
class Plan:
    """How much cross-validation to do, if the time budget allows."""

    folds: int
    repeats: int
    trials: int  # Of the swarm, in each fold.
    seed: int = 0
    trees: int = TREES


@dataclass(frozen=True)
class Repeated:
    """One model's figures in each repeat of the cross-validation."""

    by_repeat: list[Figures]  # Each the mean over a repeat's folds.

    @property
    def mean(self) -> Figures:
        """Each figure's mean over the repeats."""
        return Figures(*np.mean(self.by_repeat, axis=0).tolist())

    @property
    def spread(self) -> Figures | None:
        """Each figure's standard deviation between repeats, or None if there was only one."""
        return Figures(*np.std(self.by_repeat, axis=0, ddof=1).tolist()) if len(self.by_repeat) > 1 else None


@dataclass(frozen=True)
class CrossValidation:
    """The figures of the stack and of each member, by name, and how much work went into them."""

    untuned: dict[str, Repeated]
    tuned: dict[str, Repeated]
    repeats: int
    trials: float  # Means over the folds.
    trees: float
    cut_short: bool


def cross_validate(rows: LabelledRows, plan: Plan, deadline: Deadline) -> CrossValidation:
    """Scores the stack and its members on `rows`, both untuned and tuned inside each fold.

    The first repeat is always finished. A later one is not begun if it is unlikely to end in time.
    """
    random = np.random.default_rng(plan.seed)
    found: dict[tuple[bool, str], list[Figures]] = defaultdict(list)
    trials, trees, cut_short = [], [], False
    with on_one_core():
        for repeat in range(plan.repeats):
            began = deadline.left
            for fold, (training, test) in enumerate(rows.folds(plan.folds, random)):
                if not test.counts.all():
                    raise UserError(f"With {plan.folds} folds, one lacks a class. Ask for fewer, or give more rows.")
                fold_deadline = deadline.share(1 / (plan.folds * (plan.repeats - repeat) - fold))
                untuned, tuned, tried = _both(training, test.features, plan, fold_deadline, int(random.integers(2**31)))
                for is_tuned, stacked in ((False, untuned), (True, tuned)):
                    for name, scorer in stacked.scorers(test.labels, _share_above_average(stacked)).items():
                        found[is_tuned, name].append(scorer.figures())
                    trees.append(stacked.trees)
                    cut_short |= stacked.cut_short or tried < plan.trials
                trials.append(tried)
            if deadline.left < 0.9 * (began - deadline.left):
                break
    repeats = len(trials) // plan.folds

    def repeated(is_tuned: bool) -> dict[str, Repeated]:
        means = {name: np.reshape(found[is_tuned, name], (repeats, plan.folds, -1)).mean(1) for _, name in found}
        return {name: Repeated([Figures(*row) for row in table.tolist()]) for name, table in means.items()}

    cut_short |= repeats < plan.repeats
    return CrossValidation(
        repeated(False), repeated(True), repeats, float(np.mean(trials)), float(np.mean(trees)), cut_short
    )


def _share_above_average(stacked: Stacked) -> float:
    """For calibrated risks, a threshold at their average makes the most of recall plus specificity."""
    risks = stacked.predictions[STACK].out_of_fold[:, 1]
    return float(np.mean(risks >= risks.mean()))


def _both(
    training: LabelledRows, unseen: Floats, plan: Plan, deadline: Deadline, seed: int
) -> tuple[Stacked, Stacked, int]:
    """Returns the untuned and the tuned stack, which get the same inner folds and time, and the trials made."""
    choices, trials = tune(training, plan.trials, deadline.share(0.5), seed)
    untuned = stack(training, unseen, Choices(), deadline.share(0.5), seed, plan.trees)
    tuned = untuned if choices == Choices() else stack(training, unseen, choices, deadline, seed, plan.trees)
    return untuned, tuned, trials
