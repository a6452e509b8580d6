"""Whether reports can be trusted, over 200 simulated runs of each case at 600 and at 6,000 patients.

It counts the reports whose figures contradict each other, what recalibration does to the log loss on unseen patients,
and how often an interval that is shown covers the truth. The ratio is the least such coverage over the 95% that is
claimed, or 0 if any report contradicts itself.
"""

import secrets
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.report_oracle import contradictions
from benchmarks.report_runs import Run, simulated

NOTICEABLY_WORSE = 0.005  # In log loss.
_CASES = [
    *(("binary", model) for model in ("trained", "calibrated", "miscalibrated")),
    ("multi-class", "miscalibrated"),
    *((kind, "miscalibrated") for kind in ("regression", "log regression", "survival")),
]
_LEAST_INTERVALS = 100


def run(options: Namespace) -> dict[str, Any]:
    seed, results = secrets.randbits(32), {}
    random = np.random.default_rng(seed)
    for patients in (600, 6000):
        for kind, model in _CASES:
            runs = [simulated(kind, model, patients, random) for _ in range(6 if options.quick else 200)]
            result = results[name := f"{kind}, {model}, {patients}"] = judged(runs)
            print(
                f"{name}: " + ", ".join(f"{name} {value}" for name, value in result.items() if name != "by_figure"),
                flush=True,
            )
    coverages = [
        one[f"coverage_{whose}"]
        for one in results.values()
        for whose in ("overall", "in_subgroups")
        if one[f"shown_{whose}"] >= _LEAST_INTERVALS
    ]
    is_consistent = not any(one["contradictory"] for one in results.values())
    return {"seed": seed, "cases": results, "ratio": is_consistent * min(coverages) / 0.95}


def judged(runs: Sequence[Run]) -> dict[str, Any]:
    result: dict[str, Any] = {"runs": len(runs), "contradictory": sum(bool(contradictions(one.page)) for one in runs)}
    for whose, groups in (("overall", slice(1)), ("in_subgroups", slice(1, None))):
        covered = [is_covered for one in runs for _, is_covered in coverage(one, groups)]
        result[f"shown_{whose}"] = len(covered)
        result[f"coverage_{whose}"] = round(float(np.mean(covered)), 3) if covered else None
    by_figure = defaultdict(list)
    for name, is_covered in (pair for one in runs for pair in coverage(one, slice(1))):
        by_figure[name].append(is_covered)
    result["by_figure"] = {name: [sum(own), len(own)] for name, own in by_figure.items()}  # Covered, and shown.
    changes = np.array([one.log_loss_change for one in runs])
    if np.isnan(changes).any():
        return result
    return result | {
        "recalibrated": int((changes != 0).sum()),
        "mean_log_loss_change": round(float(changes.mean()), 6),
        "best_possible_change": round(float(np.mean([one.best_change for one in runs])), 6),
        "worst_log_loss_change": round(float(changes.max()), 4),
        "noticeably_worse": int((changes > NOTICEABLY_WORSE).sum()),
    }


def coverage(run: Run, groups: slice) -> list[tuple[str, bool]]:
    """For each figure that is shown, whether its interval holds the figure on unseen patients, as it is rounded."""
    pairs = list(zip([run.page.overall, *run.page.subgroups.values()], run.truths, strict=False))
    at_thresholds = [(shown, run.truths_at[risk]) for risk, shown in run.page.thresholds.items() if not groups.start]
    lacks_a_class = not all(run.page.classes)  # Macro figures are then of other classes than the truth's.
    return [
        (name, one.low - 0.0005 <= truths[name] <= one.high + 0.0005)
        for shown, truths in pairs[groups] + at_thresholds
        for name, one in shown.items()
        if name in truths and ("accuracy" in name or not lacks_a_class)
    ]
