"""A description counts the patients outside its cohort. A site must treat them as it treats those inside."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.client.driver import Driver
from tests.services import Services
from tests.support import events_of, study_of, wardfed
from wardfed.arrays import pack, unpack_all
from wardfed.data.cohort.selection import NO_INDEX_EVENT
from wardfed.learning.state import State
from wardfed_client.commands.consent import describe
from wardfed_client.records.frozen_cohort import FrozenCohort
from wardfed_client.rule import is_plain

FIRST = "site-1"
STUDY = study_of({"window_hours": 0}, {"categories": {"arm": [1, 2]}}, purpose="description")


@pytest.fixture
def driver(tmp_path):
    """Each site has 10 patients in the cohort, and 2,000 outside it."""
    rows = [row for at in range(30) for row in ((at, 0, "start"), (at, 0, "outcome", at % 2))]
    return Driver(Services(tmp_path, STUDY, events_of(*rows, *((f"out{at}", 0, "arm", 1) for at in range(6000)))))


def test_those_outside_are_shown_frozen_paced_for_and_dropped_when_they_opt_out(driver):
    own, folder = driver.services.shares[0], driver.services.folder(FIRST)
    early, late, renamed = own.filter(pl.col("code") == "arm")["subject_id"][:3]
    (folder / "opt-out.csv").write_text(f"patient_id\n{early}")
    cohort = driver.services.reapprove(FIRST, pl.concat([own, events_of((renamed, None, "other_id", "mrn-7"))]))
    (folder / "opt-out.csv").write_text("patient_id")
    driver.begin()
    driver.agree()
    site = driver.services.site(FIRST)
    ledger, limits = site.ledger.read(), site.config().data_sets["records"]
    shown = " ".join(describe(ledger.accounts["run"], "records", limits, ledger, cohort, 1).split())
    assert "Patients outside the cohort are counted too: 1,999 here" in shown
    assert not is_plain(STUDY)
    account = replace(ledger.accounts["run"])
    account.study = STUDY.model_copy(
        update={"privacy": STUDY.privacy.model_copy(update={"most_patients_per_site": 999})}
    )
    assert "Too many" in describe(account, "records", limits, ledger, cohort, 1)
    assert "Too many" not in shown

    local = driver.sites[FIRST].participation("run").local
    assert local.reasons_outside == [NO_INDEX_EVENT] * 1999
    assert sum(local.workloads["train"].patients) >= 2009
    before = driver.plan.sums[0].contribute(State({}), local)
    (folder / "opt-out.csv").write_text(f"patient_id\n{late}\nmrn-7")
    driver.sum(1)
    assert np.linalg.norm(driver.plan.sums[0].contribute(State({}), local) - before) == pytest.approx(2)


def test_a_cohort_of_version_1_has_nobody_outside(examples):
    aliases = pl.DataFrame({"subject_id": ["a"], "known_as": ["a"]})
    content = FrozenCohort(examples, aliases, True, {"a": NO_INDEX_EVENT}).to_bytes()
    assert FrozenCohort.from_bytes(content).outside == {"a": NO_INDEX_EVENT}
    older = FrozenCohort.from_bytes(
        pack({name: one for name, one in unpack_all(content, 2).items() if name != "outside"})
    )
    assert (older.outside, len(older.examples)) == ({}, len(examples))
    with pytest.raises(ValueError, match="another format version"):
        unpack_all(content, 1)


@pytest.mark.long
@pytest.mark.parametrize("how", [[], ["--in-process"]])
def test_a_simulation_counts_the_flow_and_draws_each_arms_curve(tmp_path, how):
    random, size = np.random.default_rng(0), 8000
    arm = random.choice(["Y", "N"], size)
    days = np.floor(random.exponential(np.where(arm == "Y", 200, 100)))
    ended = {"days": days.clip(max=150), "died": (days <= 150).astype(int)}
    table = pl.DataFrame({"ARM": arm, "age": random.integers(20, 91, size), **ended})
    table.with_columns(died=pl.when(pl.int_range(size) >= 1000).then("died")).write_csv(tmp_path / "trial.csv")
    outcome = ["--outcome", "died", "--time", "days", "--horizon", 100]
    assert wardfed("study", "new", "--from", "trial.csv", *outcome, "--out", "s.toml", cwd=tmp_path).returncode == 0
    keys = ["--set", "about=s.toml", "--set", "analysis.by=ARM"]
    done = wardfed("simulate", "description", *keys, "--data", "trial.csv", "--out", "run", *how, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    found = json.loads((tmp_path / "run/summary.json").read_text())["description"]
    assert found["flow"]["records"]["estimate"] == pytest.approx(8000, abs=200)
    assert found["flow"]["reasons"]["no outcome is recorded"]["estimate"] == pytest.approx(1000, abs=30)
    assert found["variables"][0]["median"]["overall"]["estimate"] == pytest.approx(55, abs=3)
    at_horizon = [curve["points"][-1]["estimate"] for curve in found["survival"]["groups"][:2]]
    assert at_horizon == pytest.approx(np.exp([-1.01, -0.505]), abs=0.06)
