"""A description's figures: exact without noise, consistent and honest with it, and bounded for each patient."""

import json

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import CensoredData, ecdf, rankdata

from tests.support import events_of, study_for, study_of
from wardfed.analyses.analysis import analysis_of
from wardfed.analyses.description.codings import Centred, Haar, group_code
from wardfed.analyses.description.grid import round_numbers
from wardfed.data.cohort.selection import NO_INDEX_EVENT, reasons_to_leave_out
from wardfed.data.cohort.tally import Tally
from wardfed.errors import UserError
from wardfed.history import History
from wardfed.learning.in_process import run_in_process
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.state import State
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples, summary_width
from wardfed.reporting.notation import Notation
from wardfed_coordinator.runs.outputs import Outcome

QUARTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}
VARIABLES = {
    "static": {
        "years": {"plausible": [0, 120]},
        "marker": {"normal": [0.6, 1.2], "plausible": [0.01, 5000], "log": True, "weight": 0.3},
    },
    "categories": {"arm": ["a", "b"], "stage": [1, 2, 3]},
}
SURVIVAL = {"kind": "survival", "time": "days", "horizon": 180}
TASKS = {
    "binary": {},
    "survival": SURVIVAL,
    "multi-class": {"kind": "multi-class", "classes": [0, 1, 2]},
    "many classes": {"kind": "multi-class", "classes": list(range(20))},
    "regression": {"kind": "regression", "typical": [0, 1]},
    "each": {"examples": "each", "most_examples": 4},
    "hourly": {"examples": "hourly", "window_hours": 3},
}


def described(task=None, variables=VARIABLES, tables=None, **analysis):
    task = {"window_hours": 0} | (task or {})
    return study_of(task, variables, 5, purpose="description", analysis=analysis, **tables or {})


def vector_of(study, examples, outside=None, state=None):
    (only,) = Plan.without_privacy(study).sums
    return only.contribute(State(state or {}), LocalData(study, examples, torch.device("cpu"), outside=outside))


def exactly(study, events):
    examples = build_examples(events, study, tally=(tally := Tally()))
    return analysis_of(study).findings({"totals": vector_of(study, examples, tally.left_out)}, None, 5)


def by_name(findings):
    return {variable["name"]: variable for variable in findings["variables"]}


def columns(row):
    return [row["overall"], *row["groups"][:2]]


def holds(interval, value):
    return interval["low"] - 1e-9 <= value <= interval["high"] + 1e-9


@pytest.fixture(scope="module")
def trial():
    """Whole years, a skewed marker far beyond normal, gaps, and deaths that crowd into the first whole days."""
    random, size = np.random.default_rng(0), 6000
    arm = random.random(size) < 0.4
    death, loss = np.floor(random.weibull(0.5, size) * np.where(arm, 900, 300)), random.integers(0, 600, size)
    table = {
        "years": np.round(random.normal(60 + 6 * arm, 12)).clip(0, 120),
        "marker": np.where(
            random.random(size) < 0.3, np.nan, np.round(random.lognormal(3, 1.2, size), 1).clip(0.1, 900)
        ),
        "stage": np.where(random.random(size) < 0.1, np.nan, random.choice([1, 2, 3], size, p=[0.7, 0.28, 0.02])),
        "days": np.minimum(death, loss),
        "outcome": (death <= loss).astype(float),
    }
    rows = [(at, 0, name, float(one)) for name, own in table.items() for at, one in enumerate(own) if not np.isnan(one)]
    rows += [row for at, one in enumerate(arm) for row in ((at, 0, "start"), (at, 0, "arm", "ab"[int(one)]))]
    rows += [(size + at, 0, "years", 50) for at in range(300)]
    return table, [np.ones(size, bool), ~arm, arm], events_of(*rows)


@pytest.fixture(scope="module")
def noised(trial):
    """The exact findings, and those of many runs at the default ε."""
    study = described(SURVIVAL, tables={"privacy": {"epsilon": 1.0}}, by="arm")
    examples = build_examples(trial[2], study, tally=(tally := Tally()))
    plan, analysis, total = Plan.of(study), analysis_of(study), vector_of(study, examples, tally.left_out)
    deviation, random = plan.sums[0].quantizer(5).share_deviation * 5**0.5, np.random.default_rng(0)
    totals = (total + random.normal(0, deviation, len(total)) for _ in range(15))
    runs = [analysis.findings({"totals": one}, plan.privacy, 5) for one in totals]
    return analysis.findings({"totals": total}, None, 5), runs


def test_without_noise_the_table_is_that_of_the_records_even_far_from_normal(trial, noised):
    (table, groups, _), found = trial, by_name(noised[0])
    assert list(found) == ["years", "marker", "stage", "outcome"]
    for name in ("years", "marker"):
        is_known = ~np.isnan(values := table[name])
        for key, share in QUARTILES.items():
            for cell, group in zip(columns(found[name][key]), groups, strict=True):
                exact = np.quantile(values[is_known & group], share, method="inverted_cdf")
                assert cell["estimate"] == pytest.approx(exact, rel=0.05 * (name == "marker"))
                assert holds(cell, exact)
        assert found[name]["missing"]["overall"]["estimate"] == pytest.approx(1 - is_known.mean(), abs=1e-9)
        ranks = rankdata(np.where(is_known, values, np.inf))
        first, second = (ranks[is_known & group] for group in groups[1:])
        difference = (second.mean() - first.mean()) / np.sqrt((first.var() + second.var()) / 2)
        assert found[name]["median"]["differences"][0]["estimate"] == pytest.approx(difference, abs=0.002)
    for level, row in enumerate(found["stage"]["levels"], 1):
        shares = [(table["stage"][group] == level).sum() / (table["stage"][group] > 0).sum() for group in groups]
        assert [cell["estimate"] for cell in columns(row)] == pytest.approx(shares)
        spread = np.sqrt(np.mean([share * (1 - share) for share in shares[1:]]))
        assert row["differences"][0]["estimate"] == pytest.approx((shares[2] - shares[1]) / spread)


def test_without_noise_the_curves_are_kaplan_meiers_with_greenwoods_bands(trial, noised):
    table, groups, _ = trial
    for curve, group in zip(columns(noised[0]["survival"]), groups, strict=True):
        days = table["days"][group]
        exact = ecdf(CensoredData.right_censored(days.clip(max=181), (table["outcome"][group] == 0) | (days > 180))).sf
        times, estimates, lows, _ = np.array([list(point.values()) for point in curve["points"]]).T
        assert set(range(181)) <= set(times)
        np.testing.assert_allclose(estimates, exact.evaluate(times), atol=1e-6)
        np.testing.assert_allclose(lows, exact.confidence_interval().low.evaluate(times), atol=1e-4)
        at_risk = {mark["time"]: mark["estimate"] for mark in curve["at_risk"]}
        assert at_risk == {time: (days >= time).sum() for time in (0, 50, 100, 150, 180)}


def pairs_of_intervals(exact, noisy):
    if isinstance(exact, dict) and "estimate" in exact:
        yield from [(exact, noisy)] if noisy else []
    elif isinstance(exact, dict):
        for key in exact.keys() & noisy.keys() - {"points"}:
            yield from pairs_of_intervals(exact[key], noisy[key])
    elif isinstance(exact, list):
        for one, other in zip(exact, noisy, strict=True):
            yield from pairs_of_intervals(one, other)


def test_the_intervals_hold_the_noise_and_little_more(noised):
    exact, runs = noised
    held = [holds(noisy, one["estimate"]) for run in runs for one, noisy in pairs_of_intervals(exact, run)]
    assert len(held) > 1000
    assert 0.93 <= np.mean(held) <= 0.985


def test_no_figure_contradicts_another(noised):
    for run in noised[1]:
        flow, sizes = run["flow"], [group["patients"]["estimate"] for group in run["groups"]]
        reasons = [*flow["reasons"].values(), flow["other_reasons"]]
        assert sum(one["estimate"] for one in reasons) == flow["left_out"]["estimate"]
        assert flow["records"]["estimate"] - flow["left_out"]["estimate"] == flow["cohort"]["estimate"] == sum(sizes)
        assert NO_INDEX_EVENT in flow["reasons"]
        found = by_name(run)
        shares = np.array([[cell["estimate"] for cell in columns(row)] for row in found["stage"]["levels"]])
        recorded = [1 - cell["estimate"] for cell in columns(found["stage"]["missing"])] * np.r_[sum(sizes), sizes[:2]]
        np.testing.assert_allclose(shares.sum(0), 1)
        np.testing.assert_allclose(shares[:, 0] * recorded[0], shares[:, 1:] @ recorded[1:], atol=1e-6)
        quartiles = np.array([[cell["estimate"] for cell in columns(found["marker"][key])] for key in QUARTILES])
        assert (np.diff(quartiles, axis=0) >= 0).all()
        assert ((quartiles[:, 1:].min(1) <= quartiles[:, 0]) & (quartiles[:, 0] <= quartiles[:, 1:].max(1))).all()
        at_risk = np.array([[mark["estimate"] for mark in one["at_risk"]] for one in columns(run["survival"])])
        assert at_risk[1:, 0].tolist() == sizes[:2]
        assert (at_risk[0] == at_risk[1:].sum(0)).all() and (np.diff(at_risk) <= 0).all()
        assert (np.diff([1, *(point["estimate"] for point in run["survival"]["overall"]["points"]), 0]) <= 0).all()


@pytest.mark.parametrize("kind", TASKS)
@pytest.mark.parametrize("by", [None, "stage"])
def test_one_patient_moves_the_sum_by_at_most_its_bound_whatever_their_values(kind, by):
    variables = VARIABLES | {"codes": {"drug": {"vocabulary": ["x", "y"], "buckets": 2}}}
    study, random = described(TASKS[kind], variables, by=by), np.random.default_rng(0)
    (only,), most = Plan.without_privacy(study).sums, study.task.examples_per_patient
    owners = np.repeat(np.arange(12), random.integers(1, most + 1, 12))
    values = np.float32([0, 1, 1, 1, -1, 0.3, 3e38, -3e38, np.inf, np.nan])
    summaries = random.choice(values, (len(owners), summary_width(study)))
    summaries[owners == 11] = 1
    labels = random.choice(np.float32([0, 1, 2, -1, 1e-9, -0.5, 3e38, -3e38]), len(owners))
    examples = Examples(owners.astype(str).astype(object), owners, summaries, summaries[:, None, :0], labels)
    forged = State({"totals": np.full(only.length, np.nan)})

    def vector(examples, outside=None):
        return only.contribute(forged, LocalData(study, examples, torch.device("cpu"), outside=outside))

    everyone = vector(examples)
    moves = [np.linalg.norm(everyone - vector(examples.take(owners != one))) for one in range(12)]
    assert len(everyone) == only.length
    assert not vector(examples.take(owners < 0)).any()
    assert max(moves) <= only.heaviest
    assert moves[11] == pytest.approx(only.clip_norm)
    for reason in (*reasons_to_leave_out(study)[::3], "of another release"):
        assert np.linalg.norm(vector(examples, {"other": reason}) - everyone) == pytest.approx(only.clip_norm)


@pytest.mark.parametrize("coding", [Centred(2), Centred(7), Haar(2), Haar(64)])
def test_a_coding_gives_each_cell_a_norm_of_one_and_knows_its_noise(coding):
    cells, weights = np.eye(coding.cells), np.random.default_rng(0).normal(size=coding.cells)
    np.testing.assert_allclose(np.linalg.norm(coding.encode(cells), axis=1), 1)
    np.testing.assert_allclose(coding.decode(coding.encode(cells)) + 1 / coding.cells, cells, atol=1e-12)
    np.testing.assert_allclose(coding.gradient(weights), coding.decode(cells) @ weights, atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(group_code(coding.cells - 1, 0.7), axis=0), 1)


@settings(max_examples=8, deadline=None)
@example([-1.7e308, 1.7e308])
@example([0.0, 5e-324])
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2, unique=True).map(sorted))
def test_any_range_has_a_grid(ends):
    points = round_numbers(*ends, 2048, 7)
    assert [points[0], points[-1]] == ends
    assert len(points) <= 2048 and (points[1:] > points[:-1]).all()


def test_each_patient_outside_has_one_reason_whoever_else_is_there():
    task = {"examples": "each", "include": {"years": {"between": [18, 120]}}, "horizon_hours": 5}
    study = described(task)

    def stay(patient, hour, years, *outcome):
        return [(patient, hour, "start"), (patient, hour, "years", years), *((patient, hour, *one) for one in outcome)]

    events = events_of(
        ("never", 0, "years", 40),
        *stay("child", 0, 5, ("outcome", 1)),
        *stay("child", 100, 6, ("outcome", 1)),
        *stay("grown", 0, 17, ("outcome", 1)),
        *stay("grown", 100, 18),
        *stay("in", 0, 30),
        *stay("in", 100, 31, ("outcome", 0)),
        *stay("in", 200, 32, ("outcome", 1)),
    )
    expected = {"never": NO_INDEX_EVENT, "child": "the rule on years", "grown": "no outcome is recorded"}
    for parts in ([events], events.partition_by("subject_id")):
        build_examples(parts, study, tally=(tally := Tally()))
        assert tally.left_out == expected
    found = exactly(study, events)
    assert {reason: one["estimate"] for reason, one in found["flow"]["reasons"].items()} == dict.fromkeys(
        expected.values(), 1
    )
    assert [group["patients"]["estimate"] for group in found["groups"]] == [1, 0]
    assert by_name(found)["years"]["median"]["overall"]["estimate"] == 31
    build_examples(events, study_of({"window_hours": 0} | task, VARIABLES), tally=(tally := Tally()))
    assert not tally.left_out


def test_a_series_gives_its_last_value_and_codes_their_shares():
    variables = {"series": {"pulse": {"plausible": [0, 300]}}, "codes": {"drug": {"vocabulary": ["x", "y"]}}}
    rows = [(at, 0, "start") for at in range(4)] + [(at, 5, "outcome", 1) for at in range(4)]
    rows += [(at, hour, "pulse", 70 + 10 * hour) for at in range(4) for hour in (1, 2)]
    rows += [(0, 1, "drug", "x"), (0, 1, "drug", "y"), (1, 1, "drug", "y")]
    found = by_name(exactly(described({"window_hours": 4}, variables), events_of(*rows)))
    assert found.pop("pulse")["median"]["overall"]["estimate"] == 90
    shares = {name: one["levels"][1]["overall"]["estimate"] for name, one in found.items()}
    assert shares == pytest.approx({"drug": 0.5, "drug=x": 0.25, "drug=y": 0.5})


def test_an_outcome_beyond_its_grid_is_withheld_and_not_given_as_the_grids_end():
    rows = [row for at in range(20) for row in ((at, 0, "start"), (at, 0, "outcome", 0.5 if at < 12 else 1000))]
    found = by_name(exactly(described(TASKS["regression"]), events_of(*rows)))["outcome"]
    assert found["median"]["overall"]["estimate"] == 0.5
    assert found["upper_quartile"]["overall"] is None


@pytest.mark.parametrize(("kind", "by"), [("survival", "stage"), ("many classes", None), ("regression", None)])
def test_a_forged_or_empty_total_gives_findings_that_can_be_shown(kind, by):
    study = described(TASKS[kind], by=by)
    analysis, privacy = analysis_of(study), Plan.of(study).privacy
    for total in (np.zeros(analysis.parameters), abs(np.random.default_rng(0).normal(0, 1e6, analysis.parameters))):
        found = json.loads(json.dumps(analysis.findings({"totals": total}, privacy, 5), allow_nan=False))
        assert analysis.verdict(found, 5, Notation(study)).tone == ("plain" if total.any() else "bad")
        for table in (table for section in analysis.sections(found, Notation(study)) for table in section.tables):
            assert {len(row) for row in table.rows} == {len(table.headings)}


@pytest.mark.parametrize(
    ("key", "message"),
    [("by=age", "not one of the study's categories. They are: gender"), ("variables=['height2']", "not one of")],
)
def test_a_wrong_name_is_told_with_the_right_ones(key, message):
    with pytest.raises(UserError, match=message):
        study_for(3, "purpose=description", f"analysis.{key}")


def test_an_outcome_whose_range_overflows_is_refused():
    with pytest.raises(UserError, match="typical is too wide"):
        described({"kind": "regression", "typical": [1e-300, 1e12], "log": True})


@pytest.mark.long
def test_the_page_fits_a_phone_and_shows_levels_as_text(trial, tab, tmp_path):
    hostile = {"categories": {"arm": {"levels": ["a", "b"], "answers": ["<img src=x>", "b"]}, "stage": [1, 2, 3]}}
    study = described(SURVIVAL, VARIABLES | hostile, by="arm")
    examples, plan = build_examples(trial[2], study), Plan.of(study)
    result = run_in_process(plan, [examples] * 5)
    Outcome(result, plan, History.whole(1, study.members), seconds=1).save(tmp_path)
    tab.set_viewport_size({"width": 360, "height": 800})
    tab.goto((tmp_path / "report.html").as_uri())
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    assert "Arm: <img src=x>" in tab.inner_text("#table-1")
    assert tab.locator("img").count() == 0
    assert tab.locator("#survival polygon.band").count() == 3
