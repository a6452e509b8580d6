"""Four sites are asked. The sums are the statistics, three rounds and the evaluation."""

import html
import re
from functools import cache
from importlib.metadata import version

import numpy as np
import pytest

from tests.support import study_for
from wardfed.history import History
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed_coordinator.display import show_outcome
from wardfed_coordinator.runs.outputs import Outcome

ALL, THREE, OTHER_THREE, LOST = "1234", "123", "124", None


@cache
def plan_for(purpose):
    return Plan.of(study_for(4, "training.rounds=3", f"purpose={purpose}"))


def outcome_with(*rosters, purpose="model"):
    plan, history = plan_for(purpose), History()
    for number, roster in enumerate(rosters, start=1):
        if roster:
            history = history.with_attempt(number, [f"site-{digit}" for digit in roster])
    state = initial_state(plan.study)
    if not plan.study.trains:
        state = plan.sums[0].advance(state, np.full(plan.parameters, 1e4))
    return Outcome(plan.result_from(state, history), plan, history, seconds=1, bytes_up=1, bytes_down=1)


def page_of(outcome):
    return " ".join(html.unescape(re.sub("</?strong>", "", outcome.report())).split())


@pytest.mark.parametrize(
    ("rosters", "trained", "absences"),
    [
        ([ALL] * 5, 4, []),
        ([THREE] * 5, 3, ["site-4 contributed nothing to the result."]),
        ([ALL, LOST, THREE, THREE, THREE], 3, ["site-4 missed the evaluation and 2 of the 2 rounds."]),
        ([THREE, THREE, ALL, ALL, ALL], 4, ["site-4 missed the statistics and 1 of the 3 rounds."]),
        (
            [ALL, THREE, OTHER_THREE, ALL, ALL],
            4,
            ["site-3, site-4 missed 1 of the 3 rounds."],
        ),
    ],
)
def test_every_output_counts_the_sites_that_trained(rosters, trained, absences, capsys):
    show_outcome(outcome := outcome_with(*rosters))
    first, *lines = capsys.readouterr().out.splitlines()
    summary, page = outcome.summary(), page_of(outcome)
    assert first.startswith(f"{trained} sites trained")
    assert [line for line in lines if line.startswith("site-")] == absences
    assert (summary["sites"], summary["sites_planned"]) == (trained, 4)
    assert f"report · {trained} sites ·" in page
    assert re.findall(r"<li>(site-.*?)</li>", page) == absences
    assert "of the 4 sites" not in page


def test_a_feasibility_study_says_whose_patients_it_counted(capsys):
    show_outcome(outcome := outcome_with(THREE, purpose="feasibility"))
    assert capsys.readouterr().out.startswith("3 sites added up their counts")
    assert outcome.summary()["sites"] == 3
    assert "Over the 3 sites that took part" in page_of(outcome)


@pytest.mark.parametrize(
    ("rosters", "said"),
    [
        ([THREE] * 5, "was over the same 3 sites"),
        ([ALL, ALL, LOST, ALL, ALL], "was over the same 4 sites"),
        ([ALL, LOST, THREE, THREE, THREE], "changed 1 time, with site-4 in some sums and not in others"),
        ([ALL, THREE, OTHER_THREE, ALL, ALL], "changed 3 times, with site-3, site-4 in some sums"),
    ],
)
def test_the_privacy_statement_says_what_this_runs_rosters_show(rosters, said):
    page = page_of(outcome_with(*rosters))
    assert said in page
    assert ("The smallest roster had 3 sites" in page) == ("changed" in said)
    assert ("A sum that was lost may still have been opened" in page) == (LOST in rosters)
    assert "shows the noised contribution of the sites that differ. Only ε protects that." in page


def test_the_privacy_statement_covers_reply_times_and_not_the_hardware():
    promised, not_promised = page_of(outcome_with(*[ALL] * 5)).split("What is not promised")
    assert "reply times depend only on the study and on a noised upper bound" in promised
    assert "timing" not in not_promised
    assert "who took part, or what a site's hardware itself gives away" in not_promised


def test_a_run_whose_sums_were_all_lost_names_no_roster():
    outcome = outcome_with(*[LOST] * 5)
    assert outcome.summary()["sites"] == 0
    assert "over the same" not in page_of(outcome)


def test_a_summary_says_which_wardfed_wrote_it():
    summary = outcome_with(*[ALL] * 5).summary()
    assert (summary["format_version"], summary["wardfed_version"]) == (2, version("wardfed"))
