"""The whole `icu-mortality` job at five sites, through wardfed's services, NVIDIA FLARE and stock Flower.

wardfed's time is that of `wardfed simulate`, from the records to the report. A peer is handed the features, the noise
multipliers and its keys, and its time runs from starting its services until every site has the model. Stays whose id
is divisible by five are unseen. The ratio is the faster peer's median time over wardfed's.

Flower takes a quarter of a minute for a round, so it is stopped after ten, which makes its ratio a lower bound.
BENCHMARK_FLOWER_ROUNDS=30 lets it finish. `--quick` has a synthetic cohort, ten rounds, and FLARE's simulator alone.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.peers.environment import PINS, installed_peers, run_peer
from benchmarks.peers.replay import replayed, training_sums, write_job
from wardfed.data.files.discovery import ARCHIVE_SUFFIXES, files_under
from wardfed.data.formats import EVENTS, read_events
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.errors import RunFailed
from wardfed.evaluation.holdout import split
from wardfed.evaluation.secret import new_holdout_secret
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.results.model import TrainedModel
from wardfed_coordinator.simulation.members import load_study_for
from wardfed_coordinator.simulation.split_rule import SplitRule
from wardfed_coordinator.simulation.splits import split_events

STUDY = "icu-mortality"
SITES = 5
FOLDS = 5
RUNS = {"wardfed": 3, "flare": 3, "flare_simulator": 3, "flower": 1}
QUICK_RUNS = {"wardfed": 1, "flare_simulator": 1}
MOST_AUROC_GAP = 0.04
# The peers' loop has no settings that set themselves, so every side gets these. The number of sums stays the same.
STATED = [
    "variables.scaling=reference",
    "model.logit_offset=-2",
    "training.clip_norm=5",
    "training.learning_rate=0.05",
]
_IS_UNSEEN = pl.col("subject_id").cast(pl.Int64) % FOLDS == 0

Figures = dict[str, float]


@dataclass(frozen=True)
class Work:
    """What all sides are given."""

    plan: Plan
    simulate_options: list[str]
    sites: list[Examples]
    unseen: Examples

    @classmethod
    def of(cls, events: pl.DataFrame, records: Path, format_name: str, overrides: Sequence[str]) -> "Work":
        """`records` holds the seen stays of `events`, and no others."""
        overrides = [*STATED, *overrides]
        plan = Plan.of(load_study_for(STUDY, overrides, SITES))
        training_sums(plan)
        shares = split_events(events.filter(~_IS_UNSEEN), plan.study, SplitRule.parse("iid"))
        return cls(
            plan,
            [f"--data={records}", f"--format={format_name}", *(f"--set={one}" for one in overrides)],
            [build_examples(share, plan.study) for share in shares],
            build_examples(events.filter(_IS_UNSEEN), plan.study),
        )

    def auroc(self, model: TrainedModel) -> float:
        return float(roc_auc_score(self.unseen.labels, model.predict(self.unseen)))


def run(options: Namespace) -> dict[str, Any]:
    programs = installed_peers()
    with tempfile.TemporaryDirectory(prefix="wardfed-benchmark-") as folder:
        if options.quick:
            work = synthetic(Path(folder), ["training.rounds=10", *options.set])
        else:
            work = _physionet(Path(folder), options.data / "physionet-2012", options.set)
        rounds = {"flower": int(os.environ.get("BENCHMARK_FLOWER_ROUNDS") or 10)}
        return compare(work, QUICK_RUNS if options.quick else RUNS, rounds, programs, Path(folder))


def synthetic(scratch: Path, overrides: Sequence[str]) -> Work:
    events = synthetic_icu_events(6_000)
    events.filter(~_IS_UNSEEN).write_parquet(records := scratch / "events.parquet")
    return Work.of(events, records, EVENTS, overrides)


def _physionet(scratch: Path, source: Path, overrides: Sequence[str]) -> Work:
    """wardfed reads an unpacked copy, without the files of the unseen stays."""
    events = read_events(source, "physionet-2012").frame()
    (records := scratch / "records").mkdir()
    for path in files_under(source):
        if path.name.endswith(ARCHIVE_SUFFIXES):
            shutil.unpack_archive(path, records)
        else:
            shutil.copyfile(path, records / path.name)
    for path in list(records.rglob("*.txt")):
        if path.stem.isdigit() and int(path.stem) % FOLDS == 0:
            path.unlink()
    return Work.of(events, records, "physionet-2012", overrides)


def compare(
    work: Work, runs: Mapping[str, int], most_rounds: Mapping[str, int], programs: Path, scratch: Path
) -> dict[str, Any]:
    """The sides take turns, so that a busy machine slows all alike."""
    results: dict[str, list[Figures]] = defaultdict(list)
    for turn in range(max(runs.values())):
        for side in (side for side, count in runs.items() if turn < count):
            folder, rounds, used = scratch / f"{side}-{turn}", most_rounds.get(side), _children_cpu_seconds()
            figures = _wardfed(work, folder) if side == "wardfed" else _peer(work, folder, programs, side, rounds)
            figures["cpu_seconds"] = _children_cpu_seconds() - used
            print(f"{side}: " + ", ".join(f"{name} {value:.4g}" for name, value in figures.items()), flush=True)
            results[side].append(figures)
    sides = {side: _summary(figures) for side, figures in results.items()}
    ours, peers = sides["wardfed"], {side: figures for side, figures in sides.items() if side != "wardfed"}
    for side, theirs in peers.items():
        if left := ours["rounds"] - theirs["rounds"]:
            theirs["projected_seconds"] = round(theirs["seconds"] + left * theirs["seconds_per_round"])
        elif not abs(theirs["auroc"] - ours["auroc"]) <= MOST_AUROC_GAP:
            raise AssertionError(f"{side} has an AUROC of {theirs['auroc']}, and wardfed has {ours['auroc']}")
        theirs["ratio"] = round(theirs["seconds"] / ours["seconds"], 2)
    return {
        "stays": sum(map(len, work.sites)),
        "unseen_stays": len(work.unseen),
        "versions": PINS,
        **sides,
        "ratio": min(theirs["ratio"] for theirs in peers.values()),
    }


def _wardfed(work: Work, out: Path) -> Figures:
    program = str(Path(sys.executable).with_name("wardfed"))
    command = [program, "simulate", STUDY, f"--sites={SITES}", f"--out={out}", *work.simulate_options]
    started = time.monotonic()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = time.monotonic() - started
    if result.returncode:
        raise RunFailed(f"wardfed simulate failed. {result.stderr}")
    model, summary, plan = TrainedModel.load(out / "model"), json.loads((out / "summary.json").read_text()), work.plan
    if (model.study, model.privacy, summary["rounds"]) != (plan.study, plan.privacy, plan.study.training.rounds):
        raise AssertionError("wardfed did not run the plan that the peers are given")
    return {
        "rounds": summary["rounds"],
        "seconds": seconds,
        "auroc": work.auroc(model),
        "epsilon": summary["privacy"]["epsilon"],
        "megabytes": (summary["bytes_up"] + summary["bytes_down"]) / 1e6,
    }


def _peer(work: Work, folder: Path, programs: Path, peer: str, rounds: int | None) -> Figures:
    """It trains on as many patients as wardfed, which holds some out. Only its ciphertexts count as its bytes."""
    secret = new_holdout_secret()
    sites = [split(site, work.plan.study, secret)[0] for site in work.sites]
    job = write_job(folder, work.plan, sites, rounds)
    seconds = run_peer(programs, peer, job)
    replay = replayed(job, work.plan, sites)
    first, last = (path.stat().st_mtime for path in (job.draws(job.sites[0], 1), job.model(job.sites[0])))
    return {
        "rounds": job.sums - 1,
        "seconds": seconds,
        "seconds_per_round": (last - first) / (job.sums - 1),
        "auroc": work.auroc(replay.model),
        "epsilon": replay.epsilon,
        "megabytes": sum(json.loads(job.ciphertext_sizes.read_text())) * SITES * job.sums / 1e6,
        "weight_error": replay.weight_error,
    }


def _children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _summary(runs: Sequence[Figures]) -> Figures:
    medians = {name: median(one[name] for one in runs) for name in runs[0]}
    seconds = [one["seconds"] for one in runs]
    figures = {"runs": len(runs), "least_seconds": min(seconds), "most_seconds": max(seconds), **medians}
    return {name: float(f"{value:.4g}") for name, value in figures.items()}
