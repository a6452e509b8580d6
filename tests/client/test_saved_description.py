"""`site approve --save`, and the one digest under which `study plan`, `run start` and a site know a study."""

import json
import re
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from tests.client.driver import Driver
from tests.services import Services
from tests.support import eventually, refused, study_for
from wardfed.errors import Code, UserError
from wardfed.learning.plan import Plan
from wardfed.study_files.loading import load_study
from wardfed_coordinator.cli import app
from wardfed_coordinator.proposal import as_proposed

SITE, CHANGE = "site-1", "training.rounds=2"


def said(folder, *arguments, answer=""):
    words = [*map(str, arguments), "--dir", str(folder)]
    return CliRunner().invoke(app, words, input=answer, catch_exceptions=False).stdout


def planned(folder, *options):
    text = said(folder, "study", "plan", "icu-mortality", "--set", CHANGE, *options)
    return re.search("[0-9a-f]{64}", text)[0], "stand-ins" not in text


@pytest.fixture(scope="module")
def waiting(tmp_path_factory, events):
    """Sites that are not called as `study plan` calls its stand-ins, one of which is asked about a new study."""
    study = study_for(3).with_members(["north", SITE, "west"])
    driver = Driver(Services(tmp_path_factory.mktemp("consortium"), study, events))
    driver.plan = Plan.of(as_proposed(load_study("icu-mortality", [CHANGE]), driver.services.registry, []))
    driver.roster = [SITE]
    with refused(Code.AWAITING_APPROVAL):
        driver.begin()
    return driver


def test_a_description_is_saved_before_approval_and_after_under_the_planned_digest(waiting, tmp_path):
    folder, (digest, _) = waiting.services.folder(SITE), planned(waiting.services.folder("coordinator"))
    entries = len(list(waiting.services.site(SITE).ledger.audit()))
    shown = said(folder, "site", "approve", "run", "--save", path := tmp_path / "ethics.txt")
    heading, description = path.read_text(encoding="utf-8").split("\n\n")
    assert "Not approved" in shown and len(list(waiting.services.site(SITE).ledger.audit())) == entries
    assert description in shown and digest in description
    assert all(fact in heading for fact in (SITE, "exact counts", "awaiting approval"))
    assert path.stat().st_mode & 0o777 == 0o600

    (link := tmp_path / "link").symlink_to(tmp_path / "absent")
    for taken in (path, link, tmp_path, tmp_path / "no" / "folder"):
        with pytest.raises(UserError, match=r"never replaced|Cannot write"):
            said(folder, "site", "approve", "run", "--save", taken, answer="y\n")
    assert path.read_text(encoding="utf-8").startswith(heading) and set(tmp_path.iterdir()) == {path, link}
    assert len(list(waiting.services.site(SITE).ledger.audit())) == entries

    assert "Approved." in said(folder, "site", "approve", "run", "--save", tmp_path / "second", answer="y\n")
    assert "To approve again" in said(folder, "site", "approve", "run", "--save", tmp_path / "third", answer="y\n")
    assert "state then: approved" in (tmp_path / "third").read_text(encoding="utf-8")


def test_a_plan_has_the_proposed_digest_or_says_that_it_has_not(waiting, tmp_path):
    folder, digest = waiting.services.folder("coordinator"), waiting.plan.study.digest.hex()
    assert planned(folder, "--sites", 3) == (digest, True)
    assert planned(tmp_path, "--site", "west", "--site", "north", "--site", SITE) == (digest, True)
    other, is_promised = planned(tmp_path, "--sites", 3)
    assert other != digest and not is_promised
    with pytest.raises(UserError, match="Leave out --sites"):
        planned(folder, "--sites", 3, "--site", "north", "--site", "west")


@pytest.mark.long
def test_one_digest_leads_from_the_plan_to_the_paper_through_real_services(tmp_path, events):
    with Services(tmp_path, study_for(3).with_members(["east", "north", "west"]), events) as services:
        services.start_the_rest()
        folder, days = services.folder("coordinator"), {datetime.now(UTC).date().isoformat()}
        digest, _ = planned(folder)
        with services.control() as control:
            control.runs()
            assert digest in said(folder, "run", "start", "icu-mortality", "--set", CHANGE, "--name", "first")
            for name in services.study.members:
                eventually(lambda name=name: "first" in services.site(name).ledger.read().accounts, 300)
                said(services.folder(name), "site", "approve", digest, "--yes", "--save", tmp_path / f"{name}.txt")
                assert digest in (tmp_path / f"{name}.txt").read_text(encoding="utf-8")
            control.watch("first", lambda status: None)
        summary = json.loads(said(folder, "run", "pull", "first", "--json"))
    methods = (folder / "runs/first/paper/methods.md").read_text(encoding="utf-8")
    assert digest in methods and "3 sites (east, north and west)" in methods
    assert summary["date"] in days | {datetime.now(UTC).date().isoformat()} and not summary["simulated"]
