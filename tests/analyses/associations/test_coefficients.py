"""The coefficients against plain fits, their intervals against the truth, and what is withheld or refused."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import tomli_w

from tests.analyses.associations.cohorts import (
    SITES,
    TASKS,
    TRUTH,
    VARIABLES,
    exactly_fitted,
    examples_of,
    fitted,
    study_for,
    study_keys,
    table_of,
)
from tests.support import assert_mistake, wardfed
from wardfed.analyses.analysis import analysis_of
from wardfed.errors import UserError
from wardfed.history import History
from wardfed.learning.plan import Plan
from wardfed.reporting.notation import Notation
from wardfed_coordinator.runs.outputs import Outcome

IN_WARD_C = pl.col("ward") == "c"


def plain_fit(regression, table, **options):
    import statsmodels.api as sm

    inputs = table.select("marker", "acidity", b=pl.col("ward") == "b", c=IN_WARD_C).to_numpy().astype(float)
    if regression == "hazards":
        days = table["days"].to_numpy()
        return sm.PHReg(days.clip(max=365), inputs, table["died"].to_numpy() * (days <= 365)).fit()
    model = sm.Logit if regression == "logistic" else sm.OLS
    outcomes = table[TASKS[regression]["outcome"]].to_numpy()
    return model(outcomes, sm.add_constant(inputs, prepend=False)).fit(disp=False, **options)


def estimates_and_errors(found):
    return np.array([(found[term]["estimate"], (found[term]["high"] - found[term]["low"]) / 3.92) for term in TRUTH]).T


@pytest.mark.parametrize("regression", TASKS)
def test_without_noise_it_is_the_plain_fit_of_the_complete_cases_in_raw_units(regression):
    table = table_of(1200).with_columns(
        acidity=pl.when(pl.int_range(pl.len()) % 5 > 0).then("acidity"),
        ward=pl.when(pl.int_range(pl.len()) % 7 > 0).then("ward"),
    )
    found, plain = exactly_fitted(study_for(regression), table), plain_fit(regression, table.drop_nulls())
    estimates, errors = estimates_and_errors(found)
    assert abs((estimates - plain.params[:4]) / plain.bse[:4]).max() < (0.15 if regression == "hazards" else 0.01)
    assert errors == pytest.approx(plain.bse[:4], rel=0.12)
    assert found["patients"]["estimate"] == pytest.approx(len(table.drop_nulls()), abs=0.1)
    assert found["left_out"]["estimate"] == pytest.approx(1200 - len(table.drop_nulls()), abs=0.1)
    assert found["lacking"]["acidity"]["estimate"] == pytest.approx(240, abs=0.1)


def test_several_examples_of_a_patient_are_no_more_evidence_than_they_hold():
    study, table = study_for("logistic", examples="each"), table_of(500)
    copies = np.repeat(np.arange(500), 6)
    examples = examples_of(table, study)
    found = fitted(Plan.without_privacy(study), replace(examples.take(copies), patients=copies))
    plain = plain_fit("logistic", table[examples.ids.astype(int) - 1], cov_type="HC0")
    np.testing.assert_allclose(estimates_and_errors(found), [plain.params[:4], plain.bse[:4]], rtol=0.01)


def test_an_indicator_keeps_those_with_a_gap_and_terms_chooses_variables():
    table = table_of(900).with_columns(marker=pl.when(pl.int_range(pl.len()) % 3 == 0).then("marker"))
    left = exactly_fitted(study := study_for("linear", "analysis.terms=['marker']"), table)
    kept = exactly_fitted(study_for("linear", "analysis.terms=['marker']", "analysis.missing=indicator"), table)
    assert [one["term"] for one in kept["coefficients"]] == ["marker"]
    assert kept["marker"]["estimate"] == pytest.approx(left["marker"]["estimate"], rel=1e-3)
    assert [round(one["patients"]["estimate"]) for one in (left, kept)] == [300, 900]
    (caution,) = analysis_of(study).verdict(left, SITES, Notation(study)).cautions
    assert "About 67% of the cohort is left out for lack of a variable, most often marker" in caution


@pytest.mark.parametrize(
    ("change", "withheld"),
    [
        ({"ward": pl.col("ward").replace("c", "b")}, {"ward=c"}),
        ({"ward": pl.col("ward").replace("a", "b")}, {"ward=b", "ward=c"}),
        ({"acidity": pl.col("marker") / 2}, {"marker", "acidity"}),
        ({"ill": pl.when(IN_WARD_C).then(0).otherwise("ill")}, {"ward=c"}),
        ({"ill": 0}, set(TRUTH)),
    ],
    ids=["empty level", "empty reference", "collinear", "a level separates", "no events"],
)
def test_a_term_that_cannot_be_estimated_has_no_figure(change, withheld):
    study = study_for("logistic")
    found = exactly_fitted(study, table_of(600).with_columns(**change))
    assert {term for term in TRUTH if found[term]["low"] is None} == withheld
    assert all(found[term]["status"].startswith("not ") for term in withheld)
    (table,) = analysis_of(study).sections(found, Notation(study))[0].tables
    assert {row[0] for row in table.rows if row[2].interval is None} == withheld


def test_a_number_that_separates_has_no_figure_and_lends_none_to_the_others():
    found = exactly_fitted(study_for("logistic"), table_of(600).with_columns(ill=(pl.col("marker") > 50).cast(int)))
    assert found["marker"]["estimate"] is None
    assert all(one["low"] is None or one["low"] < 0 < one["high"] for one in found["coefficients"])


@pytest.mark.parametrize(
    ("overrides", "keys", "words"),
    [
        ([], {"kind": "multi-class", "classes": ["x", "y", "z"]}, "need a binary, regression or survival task"),
        (["analysis.terms=['height']"], {}, "Choose from: marker, acidity, ward"),
        (["analysis.terms=['ward', 'ward']"], {}, "named twice"),
        ([], {"variables": {"categories": {"town": list(range(102))}}}, "101 terms, and the limit is 100"),
        ([], {"variables": {"codes": {"diagnosis": {"buckets": 9}}}}, "need a number, a category"),
    ],
)
def test_what_cannot_be_fitted_is_refused(overrides, keys, words):
    with pytest.raises(UserError, match=words):
        study_for("logistic", *overrides, **keys)


@pytest.mark.long
@pytest.mark.parametrize("regression", TASKS)
def test_private_intervals_cover_the_truth_and_are_narrow(regression):
    plan = Plan.of(study_for(regression))
    examples, random = examples_of(table := table_of(8000), plan.study), np.random.default_rng(1)
    plain, runs = plain_fit(regression, table), []
    for _ in range(50):
        drawn = replace(examples.take(random.integers(8000, size=8000)), patients=np.arange(8000))
        found = fitted(plan, drawn)
        if all(found[term]["low"] is not None for term in TRUTH):
            runs.append(estimates_and_errors(found))
    assert len(runs) >= 47  # Now and then, noise in the first histograms spoils a number's scale.
    estimates, errors = np.stack(runs, 1)
    assert 0.8 < np.sqrt(np.mean(np.square((estimates - plain.params[:4]) / errors))) < 1.2
    assert np.median(errors / plain.bse[:4]) < 1.4


@pytest.mark.long
def test_under_noise_a_small_cohort_or_an_empty_level_gets_no_confident_figure():
    plan, empty = Plan.of(study_for("logistic")), table_of(5000).with_columns(pl.col("ward").replace("c", "b"))
    tiny, large = (examples_of(table, plan.study) for table in (table_of(60), empty))
    for _ in range(10):
        assert all(one["status"] != "estimated" for one in fitted(plan, tiny)["coefficients"])
        found = fitted(plan, large)
        assert found["ward=c"]["status"] != "estimated"
        assert found["marker"]["estimate"] > 0


@pytest.mark.long
def test_odds_ratios_through_real_services(tmp_path):
    (table := table_of(9000)).write_csv(data := tmp_path / "cohort.csv")
    (study := tmp_path / "study.toml").write_text(tomli_w.dumps(study_keys("logistic", VARIABLES)))
    about = "associations", "--set", f"about={study}"
    assert "ε = 1.6" in wardfed("study", "plan", *about, "--sites", 3).stdout
    assert_mistake(wardfed("study", "plan", *about, "--set", "analysis.terms=['height']"), "Choose from")
    shown = wardfed("simulate", *about, "--data", data, "--sites", 3, "--out", tmp_path / "run")
    assert shown.returncode == 0, shown.stderr
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["bytes_up"] > 0
    estimates, errors = estimates_and_errors({one["term"]: one for one in summary["coefficients"]})
    assert abs((estimates - plain_fit("logistic", table).params[:4]) / errors).max() < 3
    assert "Odds ratio" in shown.stdout
    assert 'data-plot="forest"' in (tmp_path / "run/report.html").read_text()


def test_a_range_far_wider_than_the_values_loses_no_digits():
    variables = VARIABLES | {"static": VARIABLES["static"] | {"acidity": {"plausible": [0, 1e7]}}}
    found, plain = (
        exactly_fitted(study_for("logistic", variables=variables), table := table_of(1200)),
        plain_fit("logistic", table),
    )
    assert found["acidity"]["estimate"] == pytest.approx(plain.params[1], abs=0.02 * plain.bse[1])


def test_a_range_too_narrow_for_a_float_gives_no_figure():
    variables = {"static": {"marker": {"plausible": [0, 1e-170]}}}
    assert exactly_fitted(study_for("logistic", variables=variables), table_of(50))["marker"]["estimate"] is None


def test_what_selects_patients_is_shown_for_consent_or_is_no_term():
    study = study_for("logistic", variables=VARIABLES | {"categories": {"ward": ["a", "b"], "postcode": ["X1"]}})
    assert "marker (1 to 5000), acidity (0 to 100), ward (a, b). A patient" in study.analysis.in_words(study)
    assert "postcode" not in study.analysis.variables(study)


def test_a_count_of_gaps_that_is_only_noise_blames_no_variable():
    study = study_for("linear", variables={"codes": {"ward": {"vocabulary": ["b"]}}})
    findings = exactly_fitted(study, table_of(50)) | {"left_out": {"estimate": 90, "low": 80, "high": 100}}
    assert not any("left out" in one for one in analysis_of(study).verdict(findings, 3, Notation(study)).cautions)


def test_sums_of_one_release_are_numbered_in_turn():
    plan = Plan.of(study_for("logistic"))
    participation = Outcome(None, plan, History.whole(len(plan.sums), plan.study.members), 1).attendance.participation
    assert [(one["first"], one["last"]) for one in participation if one["release"] == "first steps"] == [
        (1, 2),
        (3, 4),
        (5, 5),
    ]
