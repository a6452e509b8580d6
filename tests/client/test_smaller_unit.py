"""A study that counts ε per beat: the site's consent, its own total, and the patients' lost bound."""

import json
import math
import shutil

import pytest
from typer.testing import CliRunner

from tests.client.driver import Driver
from tests.coordinator.report.beats import beat_events, beat_study
from tests.services import Services
from tests.support import refused, study_for
from wardfed.errors import Code, UserError
from wardfed.learning.plan import Plan
from wardfed.privacy.units import SMALLER_UNITS, no_bound
from wardfed_client import decisions
from wardfed_client.gauges import Gauges
from wardfed_client.ledger.entries import Spending
from wardfed_coordinator.cli import app
from wardfed_proto import calls

FIRST = "site-1"
MEANING, NO_BOUND = SMALLER_UNITS["beat"], no_bound("records")
PER_PATIENT = Plan.of(study_for(3, "training.rounds=3"))


@pytest.fixture
def site(tmp_path):
    """Three sites with approval and budget for one run per beat."""
    driver = Driver(Services(tmp_path, beat_study(), beat_events(people=6, beats=20)))
    driver.services.configure(FIRST, policy={"most_values_per_example": 10**5, "most_values_per_patient": 10**6})
    driver.folder = driver.services.site(FIRST)
    return driver


def upload_once(site):
    site.begin()
    site.agree()
    site.gather(1)
    site.roster = [FIRST]


def said(site, *words):
    result = CliRunner().invoke(app, ["site", *words, "--dir", str(site.folder.path)], catch_exceptions=False)
    return " ".join(result.stdout.split())


def approval_text(site, plan, run):
    site.run = run
    with refused(Code.AWAITING_APPROVAL):
        site.ask(FIRST, calls.PROPOSE, proposal=site.proposal(plan))
    return said(site, "approve", plan.study.digest.hex(), "--yes", "--accept-problems")


def gauges(site):
    samples = (sample for family in Gauges(site.folder.path)() for sample in family.samples)
    return {(one.name.removeprefix("wardfed_site_"), one.labels.get("unit")): one.value for one in samples}


def test_the_policy_must_list_the_unit_and_the_refusal_says_how(site):
    site.services.configure(FIRST, policy={"units": ["patient"]})
    with refused(Code.UNIT_NOT_ALLOWED):
        site.begin()
    assert "policy.units in its site.toml" in said(site, "studies")
    with pytest.raises(UserError, match=r'set units = \["patient", "beat"\] under \[policy\]') as error:
        decisions.approve(site.folder, "run", "records", 1, "it")
    assert MEANING in str(error.value)


def test_no_rule_approves_it(site):
    rule = {"coordinators": [site.services.registry.identity().name], "data_set": "records", "most_epsilon": 50.0}
    site.services.configure(FIRST, policy={"approve_by_rule": rule})
    site.roster = [FIRST]
    other = site.plan.study.model_copy(update={"name": "other"})
    with refused(Code.AWAITING_APPROVAL):
        site.begin(plan=Plan.of(other))
    site.begin("per-patient", plan=PER_PATIENT)


def test_each_unit_has_its_own_total_of_the_same_size(site):
    upload_once(site)
    with refused(Code.OVER_BUDGET):
        site.begin("again")
    approval_text(site, PER_PATIENT, "per-patient")
    site.begin(plan=PER_PATIENT)
    with refused(Code.OVER_BUDGET):
        site.begin("per-patient-again", plan=PER_PATIENT)
    totals = {name: total.epsilon for name, total in site.folder.ledger.read().totals().items()}
    assert totals == {"records/beat": site.plan.privacy.epsilon, "records": PER_PATIENT.privacy.epsilon}


def test_patients_keep_their_bound_until_a_run_begins(site):
    site.ask(FIRST, calls.PROPOSE, proposal=site.proposal())
    assert not any("no bound" in said(site, command) for command in ("budget", "status", "audit"))
    assert (gauges(site)["patients_bounded", None], gauges(site)["epsilon_remaining", "patient"]) == (1, 1.6)
    site.ask(FIRST, calls.CLOSE)
    assert site.folder.ledger.read().totals() == {}
    assert "no bound" not in approval_text(site, PER_PATIENT, "per-patient")


def test_after_an_upload_everything_says_that_patients_have_no_bound(site):
    upload_once(site)
    decisions.refuse(site.folder, "run", "withdrawn", "it")
    epsilon = site.plan.privacy.epsilon
    for command in ("budget", "status", "audit"):
        assert said(site, command).count(NO_BOUND) == 1
    assert f"Per beat, counted apart, it has spent ε = {epsilon:g} of 1.6" in said(site, "budget")
    assert f"ε = {epsilon:g} per beat" in said(site, "audit")
    budget = json.loads(said(site, "budget", "--json"))["records"]
    assert (budget["patients_bounded"], budget["spent_per_smaller_unit"]["beat"]["epsilon"]) == (False, epsilon)
    assert json.loads(said(site, "status", "--json"))["data_sets_without_patient_bound"] == ["records"]
    found = gauges(site)
    assert (found["patients_bounded", None], found["epsilon_spent", "beat"]) == (0, epsilon)
    assert {value for (_, unit), value in found.items() if unit == "patient"} == {math.inf}
    assert NO_BOUND in approval_text(site, PER_PATIENT, "per-patient")


def test_the_approval_says_what_the_unit_means(site):
    text = approval_text(site, Plan.of(site.plan.study.model_copy(update={"name": "other"})), "other")
    assert MEANING in text
    assert "Once this study sends anything, patients have no bound" in text
    assert "sums over these beats" in text
    assert "Beats 40 from the data set records, of 2 patients." in text


@pytest.mark.parametrize("loss", ["restored", "deleted"])
def test_the_head_keeps_the_total_and_the_lost_bound(site, loss):
    ledger = site.folder.path / "ledger.sqlite"
    backup = ledger.read_bytes()
    upload_once(site)
    ledger.write_bytes(backup) if loss == "restored" else ledger.unlink()
    assert NO_BOUND in said(site, "budget", "--reconcile")
    assert NO_BOUND in said(site, "audit")
    assert site.folder.ledger.read().totals().keys() == {"records/beat"}
    with refused(Code.OVER_BUDGET):
        site.begin("again")


@pytest.mark.parametrize("per_beat", [0, 1.5])
def test_without_the_head_the_total_per_beat_must_be_stated_too(site, per_beat):
    (site.folder.path / "ledger.sqlite").unlink()
    shutil.rmtree(site.folder.ledger._journal.head_folder)
    reconcile = "budget", "--reconcile", "--spent", "records=0.5,0"
    for wrong in ((), ("--spent", "records/beats=1,0")):
        with pytest.raises(UserError, match="records, records/beat"):
            said(site, *reconcile, *wrong)
    assert (NO_BOUND in said(site, *reconcile, "--spent", f"records/beat={per_beat},0")) == bool(per_beat)
    ledger_state = site.folder.ledger.read()
    assert [ledger_state.spent_on("records", unit).epsilon for unit in ("patient", "beat")] == [0.5, per_beat]
    assert site.folder.ledger.reconcile({"records/beat": Spending()}, "it") is None


def test_renaming_the_data_set_does_not_give_the_bound_back(site):
    upload_once(site)
    config = site.folder.path / "site.toml"
    config.write_text(config.read_text().replace("data_sets.records", "data_sets.fresh"))
    with pytest.raises(UserError, match="no longer names"):
        site.restart(FIRST)
