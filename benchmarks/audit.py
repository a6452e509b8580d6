"""Lower bounds on ε from canary patients, as the aggregator and one site see them. See docs/audit.md.

The ratio is above 1 if each bound on the product is under the claimed ε, and each with a planted fault is over it.
"""

import functools
import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from benchmarks.audit_bounds import gaussian_bound, general_bound
from benchmarks.audit_canaries import Canaries
from benchmarks.audit_faults import (
    BY_STAY,
    FAULTS,
    KNOWN_HOLDOUT,
    NO_CLIPPING,
    NO_COLLUDER,
    NO_PADDING,
    NO_SAMPLING,
    NONE,
    QUARTER,
)
from benchmarks.audit_game import Game, play
from benchmarks.audit_holdout import HoldoutAttack
from benchmarks.audit_rounding import RoundingAttack
from benchmarks.audit_timing import TimingAttack
from benchmarks.markdown import print_table
from wardfed.learning.plan import Plan

ALGORITHMS = "fedsgd", "trees", "fedavg"
# That a bound is above the true ε. CI cannot be wrong once in a hundred times, so it takes a looser bound.
CHANCE, QUICK_CHANCE = 0.01, 1e-8


class AimedAttack(Protocol):
    """On one patient, who is in a run or not."""

    plan: Plan

    def observe(self, is_in: bool) -> list[float]: ...


AIMED: dict[str, Callable[[Path], AimedAttack]] = {
    "rounding": lambda _: RoundingAttack(),
    "holdout": lambda _: HoldoutAttack(),
    "timing": functools.partial(TimingAttack, by_rule=False),
    "timing, by rule": functools.partial(TimingAttack, by_rule=True),
}
_RUNS_PER_TRIAL = 10


class Case(NamedTuple):
    attack: str  # One of `AIMED`, or the algorithm that the canaries go through.
    fault: str
    runs: int


CASES = [
    *(Case(algorithm, NONE, 100) for algorithm in ALGORITHMS),
    *(Case(algorithm, QUARTER, 10) for algorithm in ALGORITHMS),
    Case("self-set", NONE, 100),
    Case("self-set", QUARTER, 10),
    *(Case("fedsgd", fault, 10) for fault in (NO_CLIPPING, NO_SAMPLING, BY_STAY)),
    Case("trees", BY_STAY, 10),
    Case("fedsgd", NO_COLLUDER, 100),
    *(Case(attack, fault, 400) for fault in (NONE, NO_PADDING) for attack in AIMED if attack != "holdout"),
    Case("holdout", NONE, 10_000),
    *(Case("holdout", fault, 2000) for fault in (QUARTER, KNOWN_HOLDOUT)),
]
QUICK_CASES = [Case(algorithm, fault, runs) for fault, runs in ((NONE, 4), (QUARTER, 2)) for algorithm in ALGORITHMS]
QUICK_CASES += [Case("rounding", fault, 300) for fault in (NONE, NO_PADDING)]

_canaries = functools.cache(Canaries.of)


def run(options: Namespace) -> dict[str, Any]:
    cases, chance = (QUICK_CASES, QUICK_CHANCE) if options.quick else (CASES, CHANCE)
    results = [audit(case, chance) for case in cases]
    print(f"Lower bounds on ε. Each is too high with a chance of at most {chance:g}.\n")
    headings = "attack", "planted fault", "guesses", "guessed right", "claimed ε", "Gaussian bound", "general bound"
    print_table(headings, map(_row, results))
    margins = (
        one["claimed"] / max(one["bound"], 0.01) if one["fault"] == NONE else one["bound"] / one["claimed"]
        for one in results
    )
    return {"confidence": 1 - chance, "cases": results, "ratio": round(min(margins), 3)}


def audit(case: Case, chance: float) -> dict[str, Any]:
    with FAULTS[case.fault]():
        plan, (scores, is_in) = (_aimed if case.attack in AIMED else _with_canaries)(case)
    privacy = plan.privacy
    assert privacy is not None
    right = int(((scores > 0) == is_in).sum())
    return {
        "attack": case.attack,
        "fault": case.fault,
        "guesses": len(scores),
        "right": right,
        "claimed": privacy.epsilon,
        "bound": round(gaussian_bound(right, len(scores), privacy.delta, chance), 4),
        "general_bound": round(general_bound(scores, is_in, privacy.delta, chance), 4),
    }


def _with_canaries(case: Case) -> tuple[Plan, Game]:
    canaries = _canaries(case.attack)
    trial, *games = (play(canaries) for _ in range(1 + case.runs))
    scores, is_in = map(np.concatenate, zip(*games, strict=True))
    # The cut comes from a run that is not counted, so that each guess rests on its own canary's score alone.
    return canaries.plan, Game(scores - np.median(trial.scores), is_in)


def _aimed(case: Case) -> tuple[Plan, Game]:
    """Runs that are not counted show which observation is the most telling, and where to cut it."""
    trials, is_in = case.runs // _RUNS_PER_TRIAL, np.random.default_rng().random(case.runs) < 0.5
    with tempfile.TemporaryDirectory(prefix="wardfed-audit-") as scratch:
        attack = AIMED[case.attack](Path(scratch))
        tried = np.array([[attack.observe(False), attack.observe(True)] for _ in range(trials)])
        seen = np.array([attack.observe(bool(one)) for one in is_in])
    absent, present = np.median(tried, axis=0)
    scores, tried_scores = ((one - (absent + present) / 2) * np.sign(present - absent) for one in (seen, tried))
    best = ((tried_scores[:, 0] < 0).sum(0) + (tried_scores[:, 1] > 0).sum(0)).argmax()
    return attack.plan, Game(scores[:, best], is_in)


def _row(result: dict[str, Any]) -> list[str]:
    return [
        result["attack"],
        result["fault"],
        f"{result['guesses']:,}",
        f"{result['right'] / result['guesses']:.1%}",
        *(f"{result[name]:.2f}" for name in ("claimed", "bound", "general_bound")),
    ]
