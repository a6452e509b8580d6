"""The two one-off jobs of docker-compose.yml: `enrol STATE` before the services start, `train STATE` after."""

import argparse
import json
import time
from pathlib import Path

from wardfed.data.synthetic import DEMO_PATIENTS, synthetic_icu_events
from wardfed.exits import clean_exit
from wardfed.identity.certificates import Identity, Role
from wardfed.identity.signatures import Trust
from wardfed.learning.plan import Plan
from wardfed.study.schema import Study
from wardfed_coordinator.control import run_study
from wardfed_coordinator.display import progress_bar, show_outcome
from wardfed_coordinator.simulation.consortium import Addresses, found_consortium
from wardfed_coordinator.simulation.members import load_study_for
from wardfed_coordinator.simulation.split_rule import SplitRule
from wardfed_coordinator.simulation.splits import split_events
from wardfed_proto.endpoints import dial

_SITES = 3
_RUNS_IN_BUDGET = 5
_ADDRESSES = Addresses(
    "aggregator:7443", "0.0.0.0:7443", "0.0.0.0:9464", [f"127.0.0.1:{9465 + site}" for site in range(_SITES)]
)


def enrol(state: Path, study: Study) -> None:
    """Run again, it leaves the keys and ledgers alone."""
    folder = state / "coordinator"
    if (folder / "trusted.json").exists():
        return
    shares = split_events(synthetic_icu_events(DEMO_PATIENTS), study, SplitRule("iid"))
    consortium = found_consortium(state, study, shares, _ADDRESSES, _RUNS_IN_BUDGET)
    folder.mkdir(exist_ok=True)
    consortium.coordinator.save(folder)
    (folder / "trusted.json").write_text(json.dumps(consortium.trust.fingerprints))


def train(state: Path, study: Study) -> None:
    folder = state / "coordinator"
    identity = Identity.load(folder, Role.COORDINATOR)
    trust = Trust(identity.authority, json.loads((folder / "trusted.json").read_text()))
    plan = Plan.of(study)
    with dial(_ADDRESSES.dial, identity) as channel, progress_bar(len(plan.sums)) as on_progress:
        outcome = run_study(channel, plan, identity, trust, on_progress)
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
