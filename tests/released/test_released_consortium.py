"""Every party upgrades after being killed in the middle of a round. Only commands and files are used."""

import json
import shutil
import sqlite3
from contextlib import chdir, closing

import numpy as np
import pytest
import safetensors.numpy
from typer.testing import CliRunner

from tests.released.fixtures import RELEASED, read_json, released_part
from tests.released.keys import write_key
from tests.released.parties import DECLINER, SITES, Parties
from tests.support import edit_toml, eventually
from wardfed.results.model import TrainedModel
from wardfed_coordinator.cli import app
from wardfed_coordinator.simulation.simulator import Ports

EXPECTED = read_json("consortium/expected.json")
AT_NORTH = {one["run"]: one for one in EXPECTED["studies"]}
UNFINISHED = ["interrupted", "approved", "paused"]


def restore(root):
    shutil.copytree(RELEASED / "consortium", root, dirs_exist_ok=True)
    for path in EXPECTED["keys"]:
        write_key(root, path)
    addresses = Ports().addresses(len(SITES))
    edit_toml(root / "coordinator/consortium.toml", aggregator=addresses.dial)
    edit_toml(root / "hub/aggregator.toml", listen=addresses.listen, metrics=addresses.aggregator_metrics)
    for name, metrics in zip(SITES, addresses.site_metrics, strict=True):
        edit_toml(root / name / "site.toml", aggregator=addresses.dial, metrics=metrics)
    return Parties(root)


def pull(parties, run):
    """In this process, which has loaded torch already."""
    with chdir(parties.root / "coordinator"):
        result = CliRunner().invoke(app, ["run", "pull", run, "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


@pytest.fixture
def stopped(tmp_path):
    with restore(tmp_path) as parties:
        yield parties


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """Nobody approves anything anew."""

    def have_ended():
        runs = parties.runs()
        return all(runs[run]["state"] in ("finished", "failed") for run in UNFINISHED)

    with restore(tmp_path_factory.mktemp("released")) as parties:
        for party in ["hub", *SITES]:
            parties.start(party)
        try:
            eventually(lambda: all("Connected" in parties.log(site) for site in SITES))
            parties.command("coordinator", "run", "resume", "paused")
            eventually(have_ended, 120)
        finally:
            print(*(f"{party}:\n{parties.log(party)}" for party in ["hub", *SITES]))  # Shown if the runs are stuck.
        yield parties


def test_a_ledger_shows_the_same_spending_and_decisions(stopped):
    for command in ("budget", "studies"):
        assert released_part(stopped.json("north", "site", command), EXPECTED[command]) == EXPECTED[command]
    assert [AT_NORTH[run]["state"] for run in ("refunded", "declined", "approved")] == ["ended", "declined", "approved"]


def test_a_site_reads_its_records_through_its_mapping_and_its_opt_out_list(stopped):
    shown = " ".join(stopped.command("north", "site", "check", "../coordinator/study.toml").split())
    assert "In the cohort 39 patients" in shown
    assert "heart_rate 100%" in shown


def test_a_site_still_trusts_its_peers(stopped):
    lines = stopped.command("north", "site", "trust", "../coordinator/members.toml").splitlines()
    trusted = {line.split()[-3] for line in lines if line.endswith("): trusted")}
    assert trusted == {"coordinator", "south", "west", DECLINER}


def test_an_invitation_still_enrols_a_site(stopped):
    stopped.start("hub")  # A revocation is passed on to it.
    (stopped.root / "anew").mkdir()
    options = "--data", "../north/records.csv", "--ledger-head", "../heads/anew"
    stopped.command("anew", "site", "init", f"../coordinator/{DECLINER}.invitation", *options)
    eventually(lambda: "Listening" in stopped.log("hub"))
    stopped.command("coordinator", "consortium", "revoke", DECLINER)
    stopped.command("coordinator", "consortium", "sign", f"../anew/{DECLINER}.request")
    assert f"{DECLINER} (site): this site" in stopped.command("anew", "site", "trust", "../coordinator/members.toml")


def test_a_finished_run_can_still_be_pulled(resumed):
    summary, released = pull(resumed, "finished"), dict(EXPECTED["summary"])
    # The release counted the site that declined.
    released |= {"sites": len(SITES), "format_version": summary["format_version"]}
    # The intervals are worked out anew from the stored histogram, by today's method.
    examples = pytest.approx(released["evaluation"]["examples"], abs=3)
    released["evaluation"] = released["evaluation"] | {"examples": examples}
    assert released_part(summary, released) == released
    assert TrainedModel.load(resumed.root / "north/models/finished").digest.hex() == released["model_digest"]


def test_runs_that_had_ended_stay_as_they_were(resumed):
    ended = {run: status for run, status in EXPECTED["runs"].items() if run not in UNFINISHED}
    assert released_part(resumed.runs(), ended) == ended


@pytest.mark.parametrize("run", UNFINISHED)
def test_an_unfinished_run_goes_on_to_its_end(resumed, run):
    summary = pull(resumed, run)
    assert (summary["rounds"], summary["signed_by"]) == (summary["rounds_planned"], SITES)
    assert [entry["sites"] for entry in summary["participation"]] == [SITES] * len(summary["privacy"]["releases"])
    assert summary["privacy"]["epsilon"] == AT_NORTH[run]["epsilon"]
    for model in (TrainedModel.load(resumed.root / site / "models" / run) for site in SITES):
        assert (model.digest.hex(), model.study.digest.hex()) == (summary["model_digest"], AT_NORTH[run]["digest"])
    if centre := EXPECTED["centres"].get(run):
        np.testing.assert_allclose(safetensors.numpy.load(model.arrays)["centre"], centre, rtol=1e-6)


def test_each_run_and_each_upload_is_charged_once(resumed):
    budget, charged = resumed.json("north", "site", "budget")["records"], ["finished", *UNFINISHED]
    assert budget["spent"]["epsilon"] == pytest.approx(sum(AT_NORTH[run]["epsilon"] for run in charged))
    uploads = {one["run"]: one["uploads"] for one in budget["runs"]}
    assert uploads == {run: AT_NORTH[run]["sums_planned"] for run in charged}


def test_the_audit_log_goes_on_from_the_released_entries(resumed):
    ledger = RELEASED / "consortium/north/ledger.sqlite"
    with closing(sqlite3.connect(f"{ledger.as_uri()}?immutable=1", uri=True)) as database:
        released = [json.loads(body) for (body,) in database.execute("SELECT body FROM entries ORDER BY number")]
    entries = resumed.audit("north")
    assert len(entries) > len(released) == EXPECTED["entries"]["north"]
    assert released_part(entries[: len(released)], released) == released
