"""Where a round's time goes, in `icu-mortality` on synthetic stays, with each service a process on this machine."""

import json
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from wardfed_coordinator.simulation.processes import host

_RUN = "timed"


def split(sites: int, patients: int, rounds: int) -> dict[str, tuple[float, float]]:
    """Milliseconds of CPU and of wall time. A site's are medians over the sites and the training rounds."""
    # These bring torch, which the empty round does without.
    from benchmarks.timed_site import PARTS, TIMES_FILE, WHOLE
    from wardfed.data.synthetic import synthetic_icu_events
    from wardfed.learning.plan import Plan
    from wardfed_coordinator.runs.control import Control
    from wardfed_coordinator.runs.results import run_to_end
    from wardfed_coordinator.runs.view import RunView
    from wardfed_coordinator.simulation.consortium import AGGREGATOR, SITES, found_consortium
    from wardfed_coordinator.simulation.members import load_study_for
    from wardfed_coordinator.simulation.simulator import Ports
    from wardfed_coordinator.simulation.split_rule import SplitRule
    from wardfed_coordinator.simulation.splits import split_events
    from wardfed_coordinator.simulation.unattended import START_UP_SECONDS

    study = load_study_for("icu-mortality", [f"training.rounds={rounds}"], sites)
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.dict(os.environ, PYTHONPATH=str(Path(__file__).resolve().parents[1])),
        host("benchmarks.timed_site", root := Path(scratch), sites) as hosted_sites,
        host("wardfed_server.service", root, 1) as hosted_aggregator,
    ):
        plan, shares = Plan.of(study), split_events(synthetic_icu_events(patients), study, SplitRule("iid"))
        registry = found_consortium(root, study, shares, Ports().addresses(sites))
        folders = [root / SITES / name for name in study.members]
        hosted_aggregator.start_services([root / AGGREGATOR])
        hosted_sites.start_services(folders)
        aggregator_cpu: dict[int, float] = {}  # By round.

        def note(view: RunView) -> None:
            if failure := hosted_sites.failure():
                raise failure
            if 1 < view.round < rounds:
                (aggregator,) = psutil.Process(hosted_aggregator.process.pid).children()
                aggregator_cpu.setdefault(view.round, sum(aggregator.cpu_times()[:2]))

        with Control(registry, START_UP_SECONDS) as control:
            run_to_end(control, registry, plan, _RUN, note)
        records = [json.loads((folder / TIMES_FILE).read_text()) for folder in folders]

    trained = [index for index, private_sum in enumerate(plan.sums) if not private_sum.one_off][1:]
    seconds = {
        part: np.array([record[index][part] for record in records for index in trained])
        for part in [*PARTS, "answering"]
    }
    whole = np.concatenate(
        [np.diff([one[WHOLE] for one in record], axis=0)[np.array(trained) - 1] for record in records]
    )
    answering = seconds.pop("answering")
    seconds["reading and checking the ledger and the trust, and logging"] = answering - sum(seconds.values())
    seconds["transport, and waiting for the others"] = whole - answering
    seconds["in all"] = whole
    figures = {f"A site: {part}": np.median(times, axis=0) for part, times in seconds.items()}
    first, last = min(aggregator_cpu), max(aggregator_cpu)
    figures["The aggregator"] = np.array([(aggregator_cpu[last] - aggregator_cpu[first]) / (last - first), 0])
    return {part: (round(1e3 * cpu, 2), round(1e3 * wall, 2)) for part, (cpu, wall) in figures.items()}
