import html
import re
from copy import deepcopy
from dataclasses import replace

import pytest
from scipy.stats import norm

from tests.coordinator.report.runs import outcome_of, run
from tests.prediction.small_models import busy_model
from tests.support import study_for, study_of
from wardfed.learning.plan import Plan
from wardfed.modalities.documents.modality import DOCUMENT_AS_UNIT
from wardfed.privacy.accounting import multiplier_for_share
from wardfed.privacy.releases import PrivacyStatement
from wardfed.privacy.units import SMALLER_UNITS
from wardfed_coordinator.display import show_outcome, show_plan
from wardfed_coordinator.report import guarantee
from wardfed_coordinator.report.verdict import verdict_on

# Each phrase is on the pages of the runs beside it, and not on that of a plain binary one.
PHRASES = {
    "<h2>The model does not beat treating all or none</h2>": ["shuffled"],
    "<h2>The model beats always giving the median": ["regression", "days"],
    "<h2>The model beats always giving the commonest class": ["multi-class"],
    "an error above 800 counts as 800": ["days"],
    "Error, as a factor": ["log regression"],
    "Both are of the same patients": ["compared"],
    "Too few patients were held out": ["too few"],
    "The model was not evaluated": ["no holdout", "troubled"],
    "held out no patients": ["no holdout"],
    "held-out patients was lost": ["troubled"],
    "Only 7 of 8 rounds": ["troubled"],
    "Read nothing into its accuracy": ["shuffled", "shuffled and small"],
    "act on neither its flags nor its risks": ["shuffled"],
    "Macro F1": ["multi-class"],
    "for class never. The macro figures are means over the other classes": ["a class is missing"],
    "Private per beat, not per patient": ["beats"],
    "Patients have no bound": ["beats"],
    "held-out beats": ["beats"],
    "The intervals treat beats as independent": ["beats"],
    "boosted trees, ": ["trees"],
    "Not private.": ["no privacy"],
    "There is no guarantee": ["no privacy"],
    "It does not cover the comparison": ["compared"],
    "It does not hold against the sites themselves": ["no holdout"],
    "One site's update can be exposed": ["two may collude"],
    "masks and encryption hide": ["troubled"],
    "too small to train on": ["empty feasibility"],
}

NOTES = {"encoder": "some/encoder", "digest": "0" * 64, "width": 8}


def text_of(outcome):
    return " ".join(html.unescape(outcome.report()).split())


def altered(change):
    """The plain binary run, with its evaluation edited."""
    outcome = replace(outcome_of("binary"))
    outcome.__dict__["evaluation"] = evaluation = deepcopy(outcome_of("binary").evaluation)
    change(evaluation)
    return outcome


def interval(low, high):
    return {"estimate": (low + high) / 2, "low": low, "high": high}


@pytest.mark.parametrize(("phrase", "kind"), [(phrase, kind) for phrase, kinds in PHRASES.items() for kind in kinds])
def test_a_page_says_what_is_special_about_its_run(phrase, kind):
    assert phrase in text_of(outcome_of(kind))
    assert phrase not in text_of(outcome_of("binary"))


@pytest.mark.parametrize(
    ("phrase", "kind"),
    [
        ("<h2>The model beats treating all or none", "shuffled"),
        ("wardfed site baseline", "compared"),
        ("differentially private", "no privacy"),
        ("and privacy noise", "no privacy"),
        ("in the releases of one group only", "no holdout"),
        ("together with up to", "no holdout"),
        ("simulated in one process", "troubled"),
        ("in-sample", "multi-class"),
        ("depend on one patient", "beats"),
        ("one person's records were", "beats"),
        ("held-out patients", "beats"),
    ],
)
def test_a_page_claims_nothing_that_is_untrue_of_its_run(phrase, kind):
    assert phrase in text_of(outcome_of("binary"))
    assert phrase not in text_of(outcome_of(kind))


@pytest.mark.parametrize(
    ("low", "high", "ending"),
    [
        (0.25, 0.40, "worse than chance"),
        (0.30, 0.49, "no better than chance"),
        (0.48, 0.53, "no better than chance"),
        (0.45, 0.70, "as far as these patients show"),
        (0.51, 0.70, "do not prove it"),
        (0.45, 0.85, "do not prove it"),
    ],
)
def test_the_verdict_on_an_unproven_model_follows_the_whole_interval(low, high, ending):
    def change(evaluation):
        evaluation["figures"]["auroc"], evaluation["better_than_chance"] = interval(low, high), False

    outcome = altered(change)
    verdict = verdict_on(outcome.model.study, outcome.summary())
    assert verdict.reason.partition(". ")[0].endswith(ending)
    assert verdict.tone != "good"


@pytest.mark.parametrize(
    ("low", "high", "tone", "ending"),
    [
        (0.08, 0.10, "good", "beats always giving the median"),
        (0.30, 0.40, "good", "by a wide margin"),
        (0.01, 0.03, "unsure", "but only narrowly"),
        (-0.01, 0.30, "unsure", "is not shown to beat always giving the median"),
        (-0.01, 0.01, "bad", "by any useful margin"),
        (-0.03, -0.01, "bad", "does worse than always giving the median"),
    ],
)
def test_only_a_clear_gain_over_the_alternative_is_green_however_well_the_model_ranks(low, high, tone, ending):
    outcome = outcome_of("log regression")
    summary = deepcopy(outcome.summary())
    summary["evaluation"]["figures"].update(error_gain=interval(low, high), baseline_absolute_error=interval(0.4, 0.6))
    verdict = verdict_on(outcome.model.study, summary)
    assert (verdict.tone, verdict.headline.endswith(ending)) == (tone, True)


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [(0.01, 0.03, "Joining beat"), (-0.01, 0.03, "Joining is not shown to beat"), (-0.03, -0.01, "Going alone beat")],
)
def test_the_paired_interval_says_whether_joining_paid_off(low, high, words, capsys):
    whole = outcome_of("compared")
    joining = {"figure": "auroc", "lead": interval(low, high)}
    show_outcome(outcome := replace(whole, comparison=whole.comparison | {"joining": joining}))
    assert f"<h2>{words}" in text_of(outcome)
    assert words in capsys.readouterr().out


def test_a_lead_is_the_difference_of_the_exact_figures():
    comparison = outcome_of("compared").comparison
    shared, *others = comparison["rows"]
    leads = [row["lead"]["estimate"] for row in others]
    assert leads == pytest.approx([shared["auroc"] - row["auroc"] for row in others], abs=2e-4)
    assert comparison["joining"]["lead"]["estimate"] == pytest.approx(sum(leads[:3]) / 3, abs=2e-4)


@pytest.mark.parametrize(
    ("change", "caution"),
    [
        (lambda found: found["figures"].update(calibration_slope=interval(0.5, 0.7)), "too extreme: the"),
        (lambda found: found["figures"].update(calibration_intercept=interval(0.3, 0.5)), "risks run low"),
        (
            lambda found: found["figures"].update(calibration_error=interval(0.3, 0.4), calibration_intercept=None),
            "than noise explains",
        ),
        (lambda found: found["subgroups"][0]["figures"].update(auroc=interval(0.5, 0.7)), "less well for Ward: east"),
        (lambda found: found["subgroups"][0]["figures"].update(auroc=None), "to judge it for Ward: east"),
        (lambda found: found["subgroups"][0].update(figures=None), "to judge it for Ward: east"),
    ],
)
def test_a_good_verdict_names_its_weak_points_outside_the_green_box(change, caution):
    def well_calibrated(found):
        found["figures"].update(calibration_error=interval(0, 0.01), calibration_slope=None, calibration_intercept=None)

    green, _, rest = text_of(altered(change)).partition('id="verdict" class="good"')[2].partition("</section>")
    assert (caution in green, caution in rest) == (False, True)
    assert caution not in text_of(altered(well_calibrated))


@pytest.mark.parametrize(("accuracy", "is_dismissed"), [((0.55, 0.7), True), ((0.65, 0.8), False)])
def test_an_unproven_models_accuracy_is_dismissed_only_if_it_is_near_the_majoritys(accuracy, is_dismissed):
    def change(found):
        found["better_than_chance"] = False
        found["figures"].update(accuracy=interval(*accuracy), majority_accuracy=interval(0.5, 0.6))

    assert ("Read nothing into its accuracy" in text_of(altered(change))) == is_dismissed


def test_a_subgroup_that_is_merely_small_gets_no_verdict():
    outcome = altered(lambda found: found["subgroups"][0]["figures"].update(auroc=interval(0.45, 0.95)))
    assert "Ward: east" not in " ".join(verdict_on(outcome.model.study, outcome.summary()).cautions)


@pytest.mark.parametrize("kind", ["binary", "multi-class", "regression"])
def test_any_figure_can_be_withheld_from_the_page_and_the_terminal(kind, capsys):
    for name in (whole := outcome_of(kind)).evaluation["figures"]:
        outcome = replace(whole)
        outcome.__dict__["evaluation"] = found = deepcopy(whole.evaluation)
        for group in (found, *found["subgroups"], *found.get("classes", [])):
            if name in (group["figures"] or ()):
                group["figures"][name] = None
            if group.get("curves") and name in ("auroc", "auprc", "prevalence"):
                group["curves"]["roc" if name == "auroc" else "precision_recall"] = None
        show_outcome(outcome)
        for text in (text_of(outcome), capsys.readouterr().out):
            assert not re.search("None(?!:)", text)
            assert ("Too few patients were held out" in text) == (name == "auroc")
        assert text_of(outcome).count("Withheld") > text_of(whole).count("Withheld") or name in found["withheld"]


def test_a_comparison_on_a_handful_of_patients_gives_no_figures(capsys):
    show_outcome(outcome := run(patients=12, compare=True))
    assert [(row["auroc"], "auroc" in row["withheld"]) for row in outcome.comparison["rows"]] == [(None, True)] * 6
    assert capsys.readouterr().out.count("too few") >= 6


@pytest.mark.parametrize("highest", [0.4, 0.6])
def test_a_good_verdict_names_a_class_that_is_mostly_missed(highest):
    outcome = outcome_of("a class is missing")
    summary = deepcopy(outcome.summary())
    summary["evaluation"]["classes"][0]["figures"]["recall"] = interval(0, highest)
    cautions = " ".join(verdict_on(outcome.model.study, summary).cautions)
    assert ("It misses most of class low" in cautions) == (highest < 0.5)


@pytest.mark.parametrize(
    ("slope", "intercept", "is_unchanged"), [(1.0, -0.0, True), (1.0, 0.2, False), (1.3, 0, False)]
)
def test_a_recalibration_that_changes_nothing_is_explained(slope, intercept, is_unchanged):
    text = text_of(altered(lambda found: found["recalibration"].update(slope=slope, intercept=intercept)))
    assert f"slope {slope:g} and intercept {abs(intercept):g}," in text
    assert ("gave no reason to change" in text) == is_unchanged


@pytest.mark.parametrize("kind", ["binary", "multi-class", "shuffled"])
def test_the_terminal_has_the_pages_verdict_and_gives_recall_and_the_majority_with_an_accuracy(kind, capsys):
    show_outcome(outcome := outcome_of(kind))
    shown, figures = capsys.readouterr().out, outcome.evaluation["figures"]
    _, headline, reason, _ = verdict_on(outcome.model.study, outcome.summary())
    assert all(words in text for words in (headline, reason) for text in (shown, text_of(outcome)))
    row = next(line for line in shown.splitlines() if line.startswith("Accuracy") and "Majority class" in line)
    assert all(f"{figures[name]['estimate']:.1%}" in row for name in ("accuracy", "recall", "majority_accuracy"))


def test_the_terminal_gives_each_class_and_names_those_that_it_cannot_judge(capsys):
    show_outcome(outcome := outcome_of("a class is missing"))
    shown = capsys.readouterr().out
    for one in outcome.evaluation["classes"][:3]:
        (row,) = (line for line in shown.splitlines() if line.startswith(one["class"]))
        assert all(f"{one['figures'][name]['estimate']:.1%} (" in row for name in ("prevalence", "recall", "precision"))
    assert "too few examples to judge it for class never" in shown


@pytest.mark.parametrize("kind", ["beats", "binary"])
def test_every_output_says_what_a_smaller_unit_means(kind, capsys):
    outcome = outcome_of(kind)
    texts = [text_of(outcome), outcome.summary()["privacy"].get("note", "")]
    for show, what in ((show_plan, outcome.plan), (show_outcome, outcome)):
        show(what)
        texts.append(" ".join(capsys.readouterr().out.split()))
    assert [SMALLER_UNITS["beat"] in text for text in texts] == [kind == "beats"] * 4


@pytest.mark.parametrize(
    ("variables", "noun"), [({"notes": NOTES}, "documents"), ({"categories": {"ward": [1]}}, "rows")]
)
def test_a_study_of_a_table_or_of_documents_speaks_of_no_stays(variables, noun):
    study = study_of({"index_event": "row", "examples": "each", "window_hours": 0}, variables)
    outcome = altered(lambda found: None)
    object.__setattr__(outcome, "result", replace(busy_model(study), privacy=outcome.model.privacy))
    text = text_of(outcome)
    assert f"held-out {noun}" in text
    assert "stay" not in text
    assert (DOCUMENT_AS_UNIT in text) == (noun == "documents")


def test_every_release_is_described():
    busiest = study_for(3, "training.algorithm=fedavg", "variables.scaling=z-score", "variables.statistics=private")
    with_cliffs = Plan.without_privacy(study_for(3, "trees.cliffs=1"))
    plans = Plan.without_privacy(busiest), with_cliffs, outcome_of("feasibility").plan, outcome_of("trees").plan
    described = {one.release.name: one.contents for plan in plans for one in plan.sums}
    assert len(described) == len(set(described.values())) == 9


@pytest.mark.parametrize("epsilon", [0.1, 1.6, 8, 50])
def test_the_stated_detection_rate_bounds_the_best_test_on_gaussian_noise(epsilon):
    privacy = PrivacyStatement(epsilon=epsilon, delta=1e-5, unit="patient", colluders=1, releases=[])
    power = norm.sf(norm.isf(guarantee.FALSE_ALARMS) - 1 / multiplier_for_share(1, epsilon, privacy.delta))
    assert power <= guarantee.best_detection(privacy) <= 1
