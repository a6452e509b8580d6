"""The two one-off jobs of docker-compose.yml: `enrol STATE` before the services start, `train STATE` after."""

import argparse
import time
from pathlib import Path

from wardfed.data.synthetic import DEMO_PATIENTS, synthetic_icu_events
from wardfed.exits import clean_exit
from wardfed.learning.plan import Plan
from wardfed.study.schema import Study
from wardfed_coordinator.control import Control
from wardfed_coordinator.display import show_outcome
from wardfed_coordinator.registry import Registry
from wardfed_coordinator.simulation.consortium import COORDINATOR, Addresses, found_consortium
from wardfed_coordinator.simulation.members import load_study_for
from wardfed_coordinator.simulation.split_rule import SplitRule
from wardfed_coordinator.simulation.splits import split_events
from wardfed_coordinator.simulation.unattended import START_UP_SECONDS, run_unattended

_SITES = 3
_RUNS_IN_BUDGET = 5
_ADDRESSES = Addresses(
    "aggregator:7443", "0.0.0.0:7443", "0.0.0.0:9464", [f"127.0.0.1:{9465 + site}" for site in range(_SITES)]
)


def enrol(state: Path, study: Study) -> None:
    """Run again, it leaves the keys and ledgers alone."""
    if not (done := state / COORDINATOR / "enrolled").exists():
        shares = split_events(synthetic_icu_events(DEMO_PATIENTS), study, SplitRule("iid"))
        found_consortium(state, study, shares, _ADDRESSES, _RUNS_IN_BUDGET)
        done.touch()


def train(state: Path, study: Study) -> None:
    registry = Registry(folder := state / COORDINATOR)
    with Control(registry, START_UP_SECONDS) as control:
        outcome = run_unattended(control, registry, Plan.of(study))
    out = folder / time.strftime("run-%Y%m%d-%H%M%S")
    outcome.save(out)
    show_outcome(outcome)
    print(f"The model, trained on synthetic patients, is in {out / 'model'}.")


if __name__ == "__main__":
    jobs = {"enrol": enrol, "train": train}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("state", type=Path)
    options = parser.parse_args()
    with clean_exit():
        jobs[options.job](options.state, load_study_for("icu-mortality", None, _SITES))
