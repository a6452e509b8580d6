"""A run uses the patients who were shown, less those who opt out."""

import re
import shutil

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from tests.client.driver import Driver
from tests.services import Services
from tests.support import events_of, refused, study_for, study_of
from wardfed.errors import Code, UserError
from wardfed.learning.fedavg import noisy_count
from wardfed.learning.plan import Plan
from wardfed.models.inputs import FeatureLayout
from wardfed.study_files.loading import load_study
from wardfed_client import decisions
from wardfed_client.decisions import present_cohort
from wardfed_coordinator.cli import app
from wardfed_proto import calls

FIRST = "site-1"


def write_survey(path, people):
    rows = (f"{person},50,27,{person % 3 == 0},{int(person % 10 == 0)}\n" for person in range(1, people + 1))
    path.write_text("patient_id,age,bmi,hypertension,diabetes\n" + "".join(rows))


@pytest.fixture
def site(idle):
    """Running since before its data set `survey` was added, and asked for a study of it."""
    idle.roster, idle.folder = [FIRST], idle.services.folder(FIRST)
    idle.plan = Plan.of(load_study("diabetes").with_members(idle.names))
    write_survey(idle.folder / "survey.csv", 100)
    (idle.folder / "mapping.toml").write_text("")
    sizes = {"most_values_per_example": 10**4, "most_values_per_patient": 10**6}
    survey = {"path": "survey.csv", "format": "table", "mapping": "mapping.toml"}
    idle.services.configure(FIRST, policy=sizes, data_sets={"survey": survey})
    with refused(Code.AWAITING_APPROVAL):
        idle.begin()
    return idle


def approve(site, *options, run="run"):
    arguments = ["site", "approve", run, "--data-set", "survey", *options, "--dir", str(site.folder)]
    return " ".join(CliRunner().invoke(app, arguments, input="y\n", catch_exceptions=False).stdout.split())


def opt_out(driver, *ids):
    (driver.services.folder(FIRST) / "opt-out.csv").write_text("\n".join(["patient_id", *map(str, ids)]))


def ids(first, last):
    return {str(person) for person in range(first, last + 1)}


def test_a_run_uses_what_was_shown_whatever_the_files_held_before_or_after(site):
    write_survey(site.folder / "survey.csv", 60)
    (site.folder / "mapping.toml").write_text('ignore = ["hypertension"]')
    assert "Patients 60 from" in approve(site, "--runs", "2")
    write_survey(site.folder / "survey.csv", 200)
    (site.folder / "mapping.toml").write_text("")
    for run in ("run", "second"):
        site.restart(FIRST)
        site.begin(run)
        assert site.patients(FIRST) == ids(1, 60)
        summaries = site.sites[FIRST].participation(run).local.examples.summaries
        assert not summaries[:, FeatureLayout(site.plan.study).levels["hypertension"]].any()
        site.ask(FIRST, calls.CLOSE)


def test_an_outcome_that_occurs_nowhere_is_approved_only_when_the_person_says_so(site):
    write_survey(site.folder / "survey.csv", 9)
    with pytest.raises(UserError, match=r"(?s)diabetes occurs nowhere.*--accept-problems"):
        approve(site)
    with refused(Code.AWAITING_APPROVAL):
        site.begin()
    assert approve(site, "--accept-problems").endswith("Approved.")
    site.begin()
    assert site.patients(FIRST) == ids(1, 9)


def test_a_table_with_a_derived_outcome_is_shown_in_words_and_frozen_as_shown(site):
    rules = ["rules.sweet={kind='level', of='diabetes', one_of=[1]}", "task.outcome=sweet", "task.label=occurs"]
    rules += ["rules.tense={kind='level', of='hypertension', one_of=['yes']}", "task.include.tense.met=true"]
    site.ask(FIRST, calls.CLOSE)
    site.plan = Plan.of(load_study("diabetes", rules).with_members(site.names))
    with refused(Code.AWAITING_APPROVAL):
        site.begin("ruled")
    shown = approve(site, run="ruled")
    assert "Predicts Whether rule sweet is met in the same row of the table." in shown
    assert "tense is met when hypertension is 'yes'." in shown
    assert re.search(r"hypertension, [^.]*\. To find the cohort and the outcome, it also reads [^.]*diabetes\.", shown)
    site.begin("ruled")
    assert site.patients(FIRST) == {str(person) for person in range(3, 101, 3)}


def test_an_approval_lapses_with_its_cohort_or_when_notes_are_withheld(site):
    for spoil in (
        lambda: shutil.rmtree(site.work(FIRST)),
        lambda: site.services.configure(FIRST, data_sets={"survey": {"notes": False}}),
    ):
        assert "Approved." in approve(site)
        site.ask(FIRST, calls.DECISION)
        spoil()
        with refused(Code.AWAITING_APPROVAL):
            site.begin()


@pytest.mark.parametrize("end", ["closed", "withdrawn"])
def test_a_cohort_is_deleted_once_no_run_can_use_it(idle, end):
    assert list(idle.work(FIRST).glob("*.cohort"))
    if end == "closed":
        idle.begin()
    else:
        idle.ask(FIRST, calls.PROPOSE, proposal=idle.proposal())
        decisions.refuse(idle.services.site(FIRST), "run", end, "it")
    idle.ask(FIRST, calls.CLOSE)
    assert [path.name for path in idle.work(FIRST).iterdir()] == ["CACHEDIR.TAG"]


@pytest.mark.parametrize(("setting", "first"), [({}, 11), ({"opt_out": False}, 1)])
def test_the_opt_out_list_applies_to_a_data_set_added_by_hand_unless_it_says_otherwise(site, setting, first):
    opt_out(site, *range(1, 11))
    site.services.configure(FIRST, data_sets={"survey": setting})
    approve(site)
    site.begin()
    assert site.patients(FIRST) == ids(first, 100)


def test_a_cohort_counts_the_listed_ids_and_those_that_are_in_the_records(site):
    opt_out(site, 1, 2, 3, 999)
    cohort = present_cohort(site.services.site(FIRST), site.plan.study, "survey")
    assert (cohort.listed_opt_outs, cohort.found_opt_outs, len(cohort.examples)) == (4, 3, 97)


def test_a_missing_list_is_not_taken_for_an_empty_one(site):
    (site.folder / "opt-out.csv").unlink()
    with pytest.raises(UserError, match=r"opt-out list .* is missing"):
        approve(site)


def test_a_rule_takes_the_records_as_they_are_when_the_run_begins(site):
    rule = {"coordinators": [site.services.registry.identity().name], "data_set": "survey", "most_epsilon": 2.0}
    site.services.configure(FIRST, policy={"approve_by_rule": rule})
    write_survey(site.folder / "survey.csv", 70)
    site.begin()
    assert site.patients(FIRST) == ids(1, 70)


@pytest.mark.parametrize("restart", [False, True])
def test_an_opt_out_reaches_every_kind_of_sum_from_the_next_upload(tmp_path, restart):
    def patient(number):
        return [(number, 0, "start"), (number, 0, "x", number % 5), (number, 0, "outcome", number % 2)]

    events = events_of(*(row for number in range(120) for row in patient(number)))
    variables = {
        "static": {"x": {"normal": [0, 4], "plausible": [0, 9]}},
        "scaling": "z-score",
        "statistics": "private",
    }
    tables = {"trees": {"rounds": 2}, "training": {"rounds": 1, "sample_rate": 1.0}, "evaluation": {"holdout": 0.5}}
    driver = Driver(Services(tmp_path, study_of({"window_hours": 0}, variables, **tables), events))
    own = driver.services.shares[0]
    other_ids = own.select("subject_id", code=pl.lit("other_id"), text_value="mrn-" + pl.col("subject_id")).unique()
    driver.services.reapprove(FIRST, pl.concat([own, other_ids], how="diagonal"))
    driver.begin()
    driver.agree()
    for number in range(1, 5):
        driver.sum(number)

    def contributions():
        participation = driver.sites[FIRST].participation("run")
        state = participation.checkpoint(max(participation.checkpoints)).state
        return [np.any(one.contribute(state, participation.local)) for one in driver.plan.sums]

    assert all(contributions())
    opt_out(driver, *other_ids["text_value"].str.to_uppercase())
    if restart:
        driver.restart(FIRST)
        driver.agree()
    driver.sum(5)
    assert not any(contributions())


def test_an_unreadable_opt_out_list_stops_uploads_until_mended_and_is_not_quoted_in_the_log(tmp_path, events, caplog):
    driver = Driver(Services(tmp_path, study_for(3, "training.rounds=1"), events))
    driver.begin()
    driver.agree()
    opt_out(driver, "1.23457E+11")
    with refused(Code.SITE_FAULT):
        driver.gather(1)
    assert "records-problem.txt" in caplog.text
    assert "23457" not in caplog.text
    opt_out(driver, 123457000000)
    assert len(driver.sum(1)) == 1


def test_patients_who_opt_out_before_the_run_begins_are_in_none_of_its_counts(tmp_path, events):
    driver = Driver(Services(tmp_path, study_for(2, "training.algorithm=fedavg", "privacy.epsilon=8"), events))
    opt_out(driver, *driver.services.shares[0]["subject_id"].unique())
    driver.begin()
    emptied, full = (driver.sites[name].participation("run").local for name in driver.names)
    assert noisy_count(emptied) < 100 < noisy_count(full)
    assert emptied.workloads["train"].rows < 150 < full.workloads["train"].rows
