"""`wardfed run` and `wardfed site` beside running services: the queue, refusals, and their JSON."""

import json
import time
from base64 import b64decode

import pytest

from tests.services import PACED, Services
from tests.support import assert_mistake, eventually, study_for
from wardfed.errors import Code
from wardfed.identity.certificates import Role
from wardfed.identity.signatures import Signed
from wardfed_client.decisions import approve
from wardfed_proto.v1.control_pb2 import RunStatus
from wardfed_proto.v1.protocol_pb2 import ModelStatement

SITES = ["site-1", "site-2", "site-3", "site-4"]


class Desk:
    def __init__(self, services, control):
        self.services, self.control = services, control

    def json(self, party, *arguments):
        result = self.services.command(party, *arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def start(self, run, rounds):
        started = self.json(
            "coordinator", "run", "start", "icu-mortality", "--name", run, "--set", f"training.rounds={rounds}"
        )
        self.until(run, lambda status: all(site.refusal == Code.AWAITING_APPROVAL for site in status.sites.values()))
        return started

    def approve(self, run, sites):
        for name in sites:
            approve(self.services.site(name), run, "records", 1, "it")

    def until(self, run, condition):
        return eventually(lambda: time.sleep(0.02) or condition(self.control.find(run)))


@pytest.fixture(scope="module")
def desk(tmp_path_factory, events):
    with Services(tmp_path_factory.mktemp("consortium"), study_for(4), events, runs=20) as services:
        services.start("aggregator", PACED)
        services.start_the_rest()
        with services.control() as control:
            yield Desk(services, control)


@pytest.mark.long
def test_runs_queue_and_a_pause_is_free_and_lets_the_next_one_go(desk):
    assert desk.start("undecided", 1)["state"] == "proposed"
    desk.start("long", 100)
    desk.start("short", 2)
    desk.approve("long", SITES)
    desk.until("long", lambda status: status.progress.attempt > 2)
    desk.approve("short", SITES)
    desk.until("short", lambda status: status.state == RunStatus.QUEUED)
    assert desk.json("coordinator", "run", "pause", "long")["state"] == "paused"
    desk.until("short", lambda status: status.state == RunStatus.FINISHED)
    assert [run["state"] for run in desk.json("coordinator", "run", "list")[-3:]] == ["proposed", "paused", "finished"]
    assert_mistake(desk.services.command("coordinator", "run", "pull", "long"), "has no model")

    desk.json("coordinator", "run", "resume", "long")
    watched = desk.services.command("coordinator", "run", "watch", "long", "--json").stdout.splitlines()
    assert json.loads(watched[-1])["state"] == "finished"
    summary = desk.json("coordinator", "run", "pull", "long")
    assert (summary["rounds"], summary["signed_by"]) == (100, SITES)
    (spent,) = (run for run in desk.json("site-1", "site", "budget")["records"]["runs"] if run["run"] == "long")
    assert (spent["uploads"], spent["cost"]) == (102, summary["privacy"])
    assert_mistake(desk.services.command("coordinator", "run", "pull", "long"), "earlier result")
    assert_mistake(desk.services.command("coordinator", "run", "cancel", "long"), "finished already")


@pytest.mark.long
def test_a_run_goes_without_a_site_that_declines_and_fails_if_too_many_do(desk):
    desk.start("without-one", 3)
    assert desk.services.command("site-4", "site", "decline", "without-one").returncode == 0
    desk.approve("without-one", SITES[:3])
    desk.until("without-one", lambda status: all(site.closed for site in status.sites.values()))
    assert desk.json("coordinator", "run", "list")[-1]["sites"]["site-4"]["refusal"] == "DECLINED"
    assert len(desk.services.model_digests("without-one")) == 3
    assert desk.json("site-4", "site", "studies")[-1]["state"] == "declined"

    summary = desk.json("coordinator", "run", "pull", "without-one")
    signatures = json.loads((desk.services.folder("coordinator") / "runs/without-one/signatures.json").read_text())
    assert list(signatures["by_site"]) == summary["signed_by"] == SITES[:3]
    for name, parts in signatures["by_site"].items():
        signed = Signed(**{part: b64decode(content) for part, content in parts.items()})
        assert desk.services.registry.trust().signer(signed, b64decode(signatures["topic"]), Role.SITE).name == name
        assert ModelStatement.FromString(signed.body).model_digest.hex() == summary["model_digest"]

    desk.start("without-two", 4)
    for name in SITES[2:]:
        desk.services.command(name, "site", "decline", "without-two")
    watched = desk.services.command("coordinator", "run", "watch")
    assert watched.returncode == 1
    assert "site-3, site-4: it declined the study (DECLINED)" in watched.stderr


@pytest.mark.long
def test_an_undecided_site_can_be_left_behind_and_join_later(desk):
    desk.start("early", 3000)
    desk.approve("early", SITES[:3])
    desk.until("early", lambda status: sum(site.approved for site in status.sites.values()) == 3)
    assert desk.json("coordinator", "run", "resume", "early")["state"] == "proposed"
    desk.json("coordinator", "run", "resume", "early", "--without-undecided")
    desk.until("early", lambda status: status.progress.attempt > 2)

    digest = desk.json("site-4", "site", "studies")[-1]["digest"]
    assert "Not approved" in desk.services.command("site-4", "site", "approve", "early", input="\n").stdout
    assert_mistake(desk.services.command("site-4", "site", "approve", "early", "--yes"), "whole digest")
    for said in ("Approved.", "To approve again"):
        assert said in desk.services.command("site-4", "site", "approve", digest, "--yes").stdout
    desk.until("early", lambda status: len(status.progress.roster) == 4)
    assert desk.json("site-4", "site", "status")["open_runs"][-1]["state"] == "running"
    assert desk.json("coordinator", "run", "cancel", "early")["attempts_lost"] == 0
    eventually(lambda: not list(desk.services.root.glob("sites/*/work/early")))


def test_audit_finds_a_restored_ledger_and_budget_reconciles_it(tmp_path, events):
    services = Services(tmp_path, study_for(2), events)
    ledger = services.folder("site-1") / "ledger.sqlite"
    backup = ledger.read_bytes()
    assert services.command("site-1", "site", "trust", "--remove", "site-2").returncode == 0
    ledger.write_bytes(backup)
    audit = services.command("site-1", "site", "audit", "--json")
    assert_mistake(audit, "lacks entry 4")
    assert [json.loads(line)["event"]["kind"] for line in audit.stdout.splitlines()] == [
        "created",
        "trusted",
        "approved",
    ]
    assert_mistake(
        services.command("site-1", "site", "budget", "--reconcile", "--spent", "records=-1,0"), "--spent takes"
    )
    assert (
        "ε = 0.5 of"
        in services.command("site-1", "site", "budget", "--reconcile", "--spent", "records=0.5,1e-6").stdout
    )
    assert "reconciled the ledger" in services.command("site-1", "site", "audit").stdout
