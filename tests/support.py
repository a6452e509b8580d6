"""Builders that many tests share."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from wardfed.data.events import NOMINAL_ADMISSION
from wardfed.data.physionet2012 import CODES, OUTCOME
from wardfed.errors import Refusal
from wardfed.models.weights import initial_weights
from wardfed_coordinator.simulation.members import load_study_for

ROOT = Path(__file__).resolve().parents[1]
REAL_STAYS = ROOT.parent / "shared/data/physionet-2012"
WARDFED = str(Path(sys.executable).with_name("wardfed"))


def study_for(sites, *overrides):
    return load_study_for("icu-mortality", overrides, sites)


def busy_weights(study):
    """Weights away from zero, so that every layer has a gradient."""
    weights = initial_weights(study)
    return weights + np.random.default_rng(0).normal(0, 0.1, len(weights))


def refused(code):
    return pytest.raises(Refusal, check=lambda refusal: refusal.code == code)


def wardfed(*arguments, **options):
    return subprocess.run([WARDFED, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def write_physionet(events, folder):
    parameters = {code: name for name, code in CODES.items()}
    (folder / "set-a").mkdir(parents=True)
    outcomes = ["RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death"]
    for (patient,), own in events.group_by("subject_id"):
        lines = ["Time,Parameter,Value"]
        for _, moment, code, value, _ in own.sort("time").iter_rows():
            if code == OUTCOME:
                outcomes.append(f"{patient},-1,-1,5,-1,{value:.0f}")
                continue
            hours, minutes = divmod(int((moment - NOMINAL_ADMISSION).total_seconds()) // 60, 60)
            lines.append(f"{hours:02}:{minutes:02},{parameters[code]},{patient if value is None else f'{value:g}'}")
        (folder / "set-a" / f"{patient}.txt").write_text("\n".join(lines) + "\n")
    (folder / "Outcomes-a.txt").write_text("\n".join(outcomes) + "\n")
    return folder
