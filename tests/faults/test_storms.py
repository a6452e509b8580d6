"""Whatever strikes: the run finishes, all sites hold one model, and each ledger covers all that its site sent."""

import random

import pytest

from tests.faults.storm import DEADLINE, EVERY_FAULT, Fault, Storm
from tests.services import Services
from tests.support import study_for


def storm_over(root, events, seed, *overrides):
    study = study_for(4, "training.rounds=30", *overrides)
    return Storm(Services(root, study, events, runs=60, deadline_seconds=DEADLINE), seed)


def test_each_kind_of_fault_at_each_party(tmp_path, events):
    faults = [
        Fault("site", "charged", "kill"),
        Fault("site", "state-stored", "restart"),
        Fault("site", "contribute", "stall"),
        Fault("site", "open", "partition"),
        Fault("aggregator", "contribute-answered", "kill"),
        Fault("aggregator", "finish-answered", "restart"),
        Fault("aggregator", "join", "stall"),
        Fault("aggregator", "open", "partition"),
        Fault("coordinator", "contribute", "kill"),
    ]
    with storm_over(tmp_path, events, seed=1) as storm:
        storm.survive(faults, at_once=len(faults))
    print(f"Readmissions in each run: {storm.readmissions}")
    assert sorted(storm.struck) == sorted(faults)


@pytest.mark.long
@pytest.mark.timeout(2400)
def test_every_fault_in_every_phase_and_random_ones_up_to_200(tmp_path, events):
    faults = EVERY_FAULT + random.Random(2).choices(EVERY_FAULT, k=200 - len(EVERY_FAULT))
    with storm_over(tmp_path, events, seed=2) as storm:
        storm.survive(faults, at_once=12)
    print(f"{len(storm.struck)} faults, of {len(EVERY_FAULT)} kinds, in {storm.runs} runs")
    print(f"Readmissions in each run: {storm.readmissions}")
    assert len(storm.struck) == 200
    assert set(storm.struck) == set(EVERY_FAULT)


@pytest.mark.long
def test_random_faults_under_fedavg(tmp_path, events):
    with storm_over(tmp_path, events, 3, "training.algorithm=fedavg") as storm:
        storm.survive(random.Random(3).sample(EVERY_FAULT, 20), at_once=10)
    assert len(storm.struck) == 20
