"""A consortium that is enrolled, takes a run to each state, and is then killed in the middle of a round."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from tests.released.keys import write_key
from tests.released.parties import DECLINER, SITES, Parties
from tests.support import edit_toml, eventually
from wardfed.learning.checkpoint import Checkpoint
from wardfed_coordinator.simulation.simulator import Ports

_INPUTS = Path(__file__).parent
_HOSPITALS = [*SITES, DECLINER]
_RUNS = ["finished", "refunded", "paused", "interrupted"]
_PRELUDE = """
import datetime, pathlib
from cryptography import x509
from tests.released.keys import write_key
from wardfed.identity import authority, certificates

def derived_key(path):
    root = pathlib.Path.cwd().parent
    write_key(root, str(path.resolve().relative_to(root)))
    return certificates.load_key(path)

def timeless(subject, issuer, key, lifetime):
    since, until = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1)
    return x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number(), since, until)

certificates.load_or_make_key, authority._builder = derived_key, timeless
"""
# The aggregator stops at these points, for as long as the file that it makes there exists.
_HOLDS = """
import pathlib, time
from wardfed_server.strategy import BlindSum

def hold(method, points):
    original = getattr(BlindSum, method)
    def held(self, *given):
        if (self._run.name, self._attempt) in points:
            (flag := pathlib.Path("../held")).touch()
            while flag.exists():
                time.sleep(0.05)
        return original(self, *given)
    setattr(BlindSum, method, held)

hold("configure_train", [("refunded", 1), ("paused", 4)])
hold("configure_evaluate", [("interrupted", 3)])
"""


def write(folder):
    os.environ["LOGNAME"] = "operator"
    with tempfile.TemporaryDirectory() as scratch, Parties(Path(scratch).resolve()) as parties:
        _enrol(parties)
        expected = _take_runs_to_each_state(parties)
        keys = sorted([*parties.root.glob("*/*key.pem"), *parties.root.glob("*/holdout/*.key")])
        expected["keys"] = [str(path.relative_to(parties.root)) for path in keys]
        left_out = shutil.ignore_patterns("*key.pem", "holdout", "*.log", "held", "runs", "service.json", "*.request")
        shutil.copytree(parties.root, folder, ignore=left_out)
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def _enrol(parties):
    root = parties.root
    for name in ["coordinator", "hub", *_HOSPITALS]:
        (root / name).mkdir()
    shutil.copy(_INPUTS / "study.toml", root / "coordinator")
    address = Ports().addresses(0).dial
    parties.command("coordinator", "consortium", "init", "fixtures", "--aggregator", address, prelude=_PRELUDE)
    parties.command("coordinator", "consortium", "invite", "hub", "--role", "aggregator")
    parties.command("coordinator", "consortium", "invite", *_HOSPITALS)
    parties.command("hub", "server", "init", "../coordinator/hub.invitation", prelude=_PRELUDE)
    for seed, name in enumerate(_HOSPITALS):
        _set_up_site(parties, name, seed)
    requests = [f"../{name}/{name}.request" for name in ["hub", *_HOSPITALS]]
    parties.command("coordinator", "consortium", "sign", *requests, prelude=_PRELUDE)
    parties.command("hub", "server", "trust", "../coordinator/members.toml")
    for name in _HOSPITALS:
        parties.command(name, "site", "trust", "../coordinator/members.toml")


def _set_up_site(parties, name, seed):
    site = parties.root / name
    _write_records(site / "records.csv", seed)
    shutil.copy(_INPUTS / "mapping.toml", site)
    options = "--data", "records.csv", "--mapping", "mapping.toml", "--ledger-head", f"../heads/{name}"
    parties.command(name, "site", "init", f"../coordinator/{name}.invitation", *options, prelude=_PRELUDE)
    settings = site / "site.toml"
    settings.write_text(settings.read_text().replace(f"{site}/", ""))  # So that the folders can move.
    (site / "opt-out.csv").write_text("patient_id\np3\n")
    for run in _RUNS if name in SITES else []:
        write_key(parties.root, f"{name}/holdout/{run}.key")


def _write_records(path, seed):
    random, lines = np.random.default_rng(seed), ["patient_id,hours,code,value"]
    for patient in range(40):
        age, pulse = random.integers(20, 90), random.integers(60, 130)
        events = [(0, "icu_admission", ""), (0, "age", age), (1, "Puls", pulse), (3, "Puls", pulse + 5)]
        events.append((60, "death_in_hospital", int(age + pulse > 165)))
        lines += [f"p{patient},{hour},{code},{value}" for hour, code, value in events]
    path.write_text("\n".join(lines) + "\n")


def _take_runs_to_each_state(parties):
    held = parties.root / "held"

    def propose(run, sites=SITES, approvers=SITES, algorithm="fedsgd"):
        options = [f"--site={site}" for site in sites] + [f"--set=name={run}", f"--set=training.algorithm={algorithm}"]
        parties.command("coordinator", "run", "start", "study.toml", "--name", run, *options)
        for site in sites:
            eventually(lambda site=site: run in [one["run"] for one in parties.json(site, "site", "studies")])
            parties.command(site, "site", "approve" if site in approvers else "decline", run)

    def steer_once_held(action, run):
        eventually(held.exists)
        parties.command("coordinator", "run", action, run)
        held.unlink()

    edit_toml(parties.root / "hub/aggregator.toml", metrics=Ports().addresses(0).aggregator_metrics)
    parties.start("hub", _HOLDS)
    for name in _HOSPITALS:
        parties.start(name)
    eventually(lambda: "Connected" in parties.log("north"))

    propose("finished", _HOSPITALS)
    parties.command("coordinator", "run", "watch", "finished")
    summary = parties.json("coordinator", "run", "pull", "finished", "--out", "runs/finished")
    propose("refunded")
    steer_once_held("cancel", "refunded")
    propose("declined", ["south", "west", "north"], approvers=["south", "west"])
    propose("paused", algorithm="fedavg")
    steer_once_held("pause", "paused")
    propose("interrupted")
    eventually(held.exists)
    propose("approved")
    eventually(lambda: parties.runs()["approved"]["state"] == "queued")
    runs = parties.runs()
    parties.kill_all()
    return {
        "summary": summary,
        "runs": runs,
        "budget": parties.json("north", "site", "budget"),
        "studies": parties.json("north", "site", "studies"),
        "entries": {site: len(parties.audit(site)) for site in _HOSPITALS},
        "centres": {run: _centre(parties.root / "north/work" / run) for run in ("paused", "interrupted")},
    }


def _centre(workspace):
    """A noised statistic from the run's first sum, which a run that started afresh would not have."""
    return Checkpoint.from_bytes(max(workspace.glob("state-*")).read_bytes()).state.centre.tolist()
