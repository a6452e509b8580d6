"""Builders that many tests share."""

import time
import tomllib
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tomli_w
from hypothesis import strategies as st

from tests import processes
from tests.processes import WARDFED
from wardfed.data.events import EVENT_SCHEMA, NOMINAL_ADMISSION
from wardfed.data.readers.physionet2012 import CODES, OUTCOME
from wardfed.errors import Refusal
from wardfed.models.weights import initial_weights
from wardfed.study.format_1 import FIXED_DEFAULTS
from wardfed.study.schema import Study
from wardfed_coordinator.simulation.members import load_study_for

ROOT = Path(__file__).resolve().parents[1]
REAL_STAYS = ROOT.parent / "shared/data/physionet-2012"


def study_for(sites, *overrides):
    return load_study_for("icu-mortality", overrides, sites)


def study_of(task, variables, sites=3, *, sets_itself=False, **tables):
    """A small study, written out. Its settings are fixed, unless it is to set itself."""
    table = {"name": "test", "task": {"index_event": "start", "outcome": "outcome"} | task, "variables": variables}
    table |= tables
    if not sets_itself:
        table |= {name: fixed | table.get(name, {}) for name, fixed in FIXED_DEFAULTS.items()}
    return Study.checked(table, "The study").with_members([f"site-{n}" for n in range(1, sites + 1)])


def events_of(*rows):
    """Each row is a patient, an hour or None, a code, and perhaps a number or a text, and a unit."""

    def event(patient, hour, code, value=None, unit=None):
        time = None if hour is None else NOMINAL_ADMISSION + timedelta(hours=hour)
        return str(patient), time, code, *((None, value) if isinstance(value, str) else (value, None)), unit

    return pl.DataFrame([event(*row) for row in rows], EVENT_SCHEMA, orient="row")


def busy_weights(study):
    """Weights away from zero, so that every layer has a gradient."""
    weights = initial_weights(study)
    return weights + np.random.default_rng(0).normal(0, 0.1, len(weights))


def refused(code):
    return pytest.raises(Refusal, check=lambda refusal: refusal.code == code)


def wardfed(*arguments, **options):
    return processes.run([WARDFED, *arguments], **options)


def assert_mistake(result, cause):
    assert result.returncode == 2, result.stderr
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def mutations_of(content):
    """A valid input with a few pieces overwritten, which gets further into a parser than random bytes do."""
    pieces = st.binary(max_size=4) | st.sampled_from([b"null", b"-1", b"1e999", b"NaN", b"[]", b"{}", b'"', b"9" * 30])
    edits = st.lists(st.tuples(st.integers(0, len(content)), st.integers(0, 4), pieces), min_size=1, max_size=3)

    def apply(changes):
        result = content
        for start, length, piece in changes:
            result = result[:start] + piece + result[start + length :]
        return result

    return edits.map(apply)


def edit_toml(path, **changes):
    """A table among the changes is merged into the file's."""

    def merged(table, new):
        return table | {
            key: merged(table.get(key, {}), one) if isinstance(one, dict) else one for key, one in new.items()
        }

    draft = path.with_suffix(".draft")
    draft.write_text(tomli_w.dumps(merged(tomllib.loads(path.read_text()), changes)))
    draft.replace(path)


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
        for _, moment, code, value, *_ in own.sort("time").iter_rows():
            if code == OUTCOME:
                outcomes.append(f"{patient},-1,-1,5,-1,{value:.0f}")
                continue
            hours, minutes = divmod(int((moment - NOMINAL_ADMISSION).total_seconds()) // 60, 60)
            lines.append(f"{hours:02}:{minutes:02},{parameters[code]},{patient if value is None else f'{value:g}'}")
        (folder / "set-a" / f"{patient}.txt").write_text("\n".join(lines) + "\n")
    (folder / "Outcomes-a.txt").write_text("\n".join(outcomes) + "\n")
    return folder
