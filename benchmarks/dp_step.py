"""One sampled, clipped and noised gradient of the `icu-mortality` model, beside Opacus and no privacy.

All sides use the same network and batch. The times are one thread's CPU time, or wall time if there is a GPU.
`ratio` is for the template's model, against the fastest way to run Opacus.
"""

import math
import time
import warnings
from argparse import Namespace
from collections.abc import Mapping
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import TensorDataset

from benchmarks.dp_sides import Sides, Step
from benchmarks.markdown import print_table
from benchmarks.spreads import Spread
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.learning.device import choose_device
from wardfed.learning.local import LocalData
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.models.weights import initial_weights, set_weights
from wardfed.study_files.loading import load_study

BATCH = 800  # A site's expected batch when five share 8,000 stays.
MODES = ("hooks", "ghost", "ew", "functorch")
MOST_ERROR = 1e-4
PEERS = {
    "opacus": "Opacus, as documented",
    "opacus_without_loader": "Opacus, without its loader",
    "fastest_opacus": "Opacus at its fastest",
    "no_privacy": "no privacy",
}


def run(options: Namespace) -> dict[str, Any]:
    for warning in ("Full backward hook is firing", "Secure RNG turned off"):
        warnings.filterwarnings("ignore", warning)
    torch.set_num_threads(1)
    examples = build_examples(synthetic_icu_events(BATCH), load_study("icu-mortality"))
    shapes = [(16, 1, 15)] if options.quick else [(16, 1, 101), (64, 2, 15), (128, 4, 5)]
    cases = [_measure(examples, *shape) for shape in shapes]
    _show(cases)
    return {"device": str(choose_device("auto")), "batch": BATCH, "cases": cases, "ratio": cases[0]["ratio"]}


def _measure(examples: Examples, width: int, layers: int, turns: int) -> dict[str, Any]:
    sides = _sides(examples, width, layers)
    clipped, unclipped = (sides.local.sampled_gradient_sum(1.0, norm) for norm in (sides.clip_norm, math.inf))
    if _distance([unclipped], clipped) < 100 * MOST_ERROR:
        raise AssertionError("clipping changes too little for equal sums to prove anything")

    passes = {"at once": BATCH, "in passes": sides.pass_size}
    tuned = {f"Opacus {mode}, {how}": sides.opacus(mode, size) for mode in MODES for how, size in passes.items()}
    plain = {f"no privacy, {how}": sides.without_privacy(size) for how, size in passes.items()}
    plain["no privacy, in passes twice as large"] = sides.without_privacy(2 * sides.pass_size)
    final = {"wardfed": sides.wardfed(), "opacus": sides.opacus("hooks", None)}
    errors = {
        name: _distance(step(), unclipped if name in plain else clipped) for name, step in (tuned | plain).items()
    }
    error = max(*errors.values(), *(_distance(step(), clipped) for step in final.values()))
    if not error < MOST_ERROR:
        raise AssertionError(f"the sums differ by {error:.1e}: {errors}")

    # The fastest set-ups are chosen by one series of turns, and reported from another.
    heats = {name: median(taken) for name, taken in _interleaved(tuned | plain, turns // 5).items()}
    final["opacus_without_loader"] = tuned["Opacus hooks, at once"]
    final["fastest_opacus"] = tuned[min(tuned, key=heats.__getitem__)]
    final["no_privacy"] = plain[min(plain, key=heats.__getitem__)]
    times = _interleaved(final, turns)
    ratios = {name: Spread.of(np.divide(times[name], times["wardfed"])) for name in PEERS}
    return {
        "width": width,
        "layers": layers,
        "turns": turns,
        "milliseconds": {name: Spread.of(taken) for name, taken in times.items()},
        "heats": {name: round(taken, 1) for name, taken in heats.items()},
        "ratios": ratios,
        "error": float(f"{error:.1e}"),
        "ratio": ratios["fastest_opacus"].median,
    }


def _sides(examples: Examples, width: int, layers: int) -> Sides:
    study = load_study(
        "icu-mortality", [f"model.width={width}", f"model.layers={layers}", f"model.heads={width // 16}"]
    )
    local = LocalData(study, examples, device := choose_device("auto"))
    weights = initial_weights(study)
    weights += np.random.default_rng(0).normal(0, 0.05, len(weights))  # Off zero, so that every layer has a gradient.
    set_weights(local.network, weights)
    local.network.centre.copy_(torch.from_numpy(examples.summaries.mean(0)))
    parts = (torch.from_numpy(part).to(device) for part in (examples.summaries, examples.tokens, examples.labels))
    return Sides(local, study.training.clip_norm or 1.0, TensorDataset(*parts))


def _distance(sums: list[Tensor], expected: Tensor) -> float:
    distance = (torch.cat([part.flatten() for part in sums]) - expected).norm() / expected.norm()
    return float(distance.nan_to_num(math.inf))


def _interleaved(steps: Mapping[str, Step], turns: int) -> dict[str, list[float]]:
    """Milliseconds. The steps take shuffled turns, so that a busy machine or a cold cache slows all alike."""
    has_gpu, random = torch.cuda.is_available(), np.random.default_rng(0)
    clock = time.perf_counter if has_gpu else time.process_time
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(turns):
        for name in random.permutation(list(steps)):
            started = clock()
            steps[name]()
            if has_gpu:
                torch.cuda.synchronize()
            times[name].append(1e3 * (clock() - started))
    return times


def _show(cases: list[dict[str, Any]]) -> None:
    shapes = [f"width {case['width']}, depth {case['layers']}" for case in cases]
    print_table(
        ["ms, median (range)", *shapes],
        (
            [label, *(f"{case['milliseconds'][name]:,.1f}" for case in cases)]
            for name, label in ({"wardfed": "wardfed"} | PEERS).items()
        ),
    )
    print_table(
        ["wardfed's speed, as a multiple of", *shapes],
        ([label, *(f"{case['ratios'][name]:.2f}" for case in cases)] for name, label in PEERS.items()),
    )
    print_table(
        ["set-ups tried, ms", *shapes],
        ([name, *(f"{case['heats'][name]:,.1f}" for case in cases)] for name in cases[0]["heats"]),
    )
