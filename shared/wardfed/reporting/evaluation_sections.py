"""A private evaluation as the sections of a report."""

from collections.abc import Mapping, Sequence
from typing import Any

from wardfed.reporting.evaluation_figures import Evaluation, all_figures, at_thresholds, heading
from wardfed.reporting.evaluation_plots import plots_of
from wardfed.reporting.exhibits import Estimate, Section, Table
from wardfed.reporting.notation import Notation

_OF_CLASSES = ["prevalence", "auroc", "auprc", "recall", "precision", "f1"]
_OF_SUBGROUPS = [
    *("auroc", "concordance", "accuracy", "majority_accuracy", "recall", "precision", "prevalence", "mean_risk"),
    *("observed_risk", "mean_absolute_error", "baseline_absolute_error", "bias"),
]
_SHORT_HEADINGS = {"majority_accuracy": "Majority class", "baseline_absolute_error": "Always the median"}


def sections_of(evaluation: Evaluation, write: Notation) -> list[Section]:
    """Returns the tables and plots of a result of `estimates`. There are none if it has no figures."""
    if not evaluation["figures"]:
        return []
    parts = _curves, _decisions, _figures, _threshold, _classes, _subgroups
    return [section for part in parts if (section := part(evaluation, write))]


def _curves(evaluation: Evaluation, write: Notation) -> Section | None:
    plots = list(plots_of(evaluation, write))
    return Section("curves", "Curves", "Every band and whisker is a 95% interval.", plots=plots) if plots else None


def _decisions(evaluation: Evaluation, write: Notation) -> Section | None:
    if "thresholds" not in evaluation:
        return None
    title = "Acting at a threshold"
    if not evaluation["thresholds"]:
        why = f"Too few {write.members} were followed to the horizon"
        return Section("thresholds", title, f"{why} to give figures at a threshold, a Brier score or a slope.")
    introduction = (
        "A threshold is the risk from which someone would act. To act at 10% is to accept nine false alarms for each "
        "case that is found."
    )
    notes = []
    if not write.study.evaluation.thresholds:
        notes.append(
            "The study names no thresholds, so these are near the share who have the outcome, half its odds and twice "
            "its odds. Name those that matter in practice in evaluation.thresholds."
        )
    if evaluation["in_sample"]:
        notes.append("These figures are in-sample, as far as the recalibration changed the risks.")
    if write.task.follow_up:
        notes.append(
            f"A case has the event by {write.task.follow_up.horizon_in_words}, and nothing here holds for another "
            "time. Those whose outcome is known stand in for the censored, which is right only if censoring says "
            "nothing about the risk."
        )
    return Section("thresholds", title, introduction, [at_thresholds(evaluation, write)], notes=notes)


def _figures(evaluation: Evaluation, write: Notation) -> Section:
    notes = []
    if evaluation["in_sample"]:
        notes.append(
            f"In-sample: the threshold and the recalibration were chosen on these same {write.judged(write.members)}, "
            "so the figures that depend on them may look a little better here than on new ones. AUROC and AUPRC depend "
            "on neither."
        )
    if "calibration_error" in evaluation["figures"]:
        notes.append("“Noise alone” is the calibration error that a perfectly calibrated model would show here.")
    return Section("figures", "All figures", _about_figures(write), [all_figures(evaluation, write)], notes=notes)


def _about_figures(write: Notation) -> str:
    if write.task.class_levels:
        return (
            "Macro figures are plain means over the classes, each against all the rest, so a rare class weighs as much "
            "as a common one. A class that is too rare to measure is left out of them. The model's answer is its "
            "likeliest class."
        )
    if write.task.follow_up:
        return (
            f"The model predicts {write.risk}, and later events count for nothing here. The figures come from times "
            "grouped into three intervals, which can lower the C-index a little. They assume that censoring says "
            "nothing about the risk."
        )
    if write.task.errors_are_factors:
        factors = "An error of ×2 is a prediction of twice, or half, the true value."
        if not (limit := write.task.error_limit):
            return f"Errors are factors. {factors} A site gets them in {write.unit} from “wardfed evaluate”."
        return f"{factors} In {write.unit}, an error above {limit:,g} counts as {limit:,g}."
    if write.task.is_numeric:
        return f"Errors are in {write.unit}."
    return "Accuracy, recall, precision and F1 are at the model's own threshold."


def _threshold(evaluation: Evaluation, write: Notation) -> Section | None:
    if "threshold" not in evaluation:
        return None
    flagged = f"A risk of {write.number('risk', evaluation['threshold'])} or more is flagged."
    warning = " The model is not shown to beat chance, so act on neither its flags nor its risks."
    warning *= not evaluation["better_than_chance"]
    if not (line := evaluation.get("recalibration")):
        as_it_is = "The model is judged as it is: neither its threshold nor its risks were fitted to these"
        return Section("threshold", "The model's own threshold", f"{flagged} {as_it_is} {write.members}.{warning}")
    chosen = "It was chosen for the best F1, not for accuracy, and knows nothing of what a missed case or a false alarm"
    effect = "It is already part of the saved model, and of the figures here. It changes the risks, not their order."
    if (line["slope"], line["intercept"]) == (1, 0):
        effect = (
            f"The {write.judged(write.members)} gave no reason to change the model's risks that stands out from "
            "chance, so they are as trained."
        )
    fitted = f"The recalibration has slope {line['slope']:g} and intercept {line['intercept'] + 0:g}, on the log odds."
    text = f"{flagged} {chosen} costs.{warning}"
    return Section("threshold", "The model's own threshold, and recalibration", text, notes=[f"{fitted} {effect}"])


def _classes(evaluation: Evaluation, write: Notation) -> Section | None:
    if not (classes := evaluation.get("classes")):
        return None
    names = _measured(_OF_CLASSES, classes)
    headings = ["Class", *(heading(name, evaluation, write, of_one_class=True) for name in names)]
    rows = [[one["class"], *_cells(names, one, write)] for one in classes]
    plots = [
        plot._replace(key=f"class-{number}-{plot.key}", title=f"Class {one['class']}: {plot.title}")
        for number, one in enumerate(classes, 1)
        for plot in plots_of(one, write)
    ]
    tables = [Table("classes", headings, rows)] if names else []
    return Section("classes", "Classes", "Each class is judged against all the rest.", tables, plots)


def _subgroups(evaluation: Evaluation, write: Notation) -> Section | None:
    if not (groups := evaluation["subgroups"]):
        return None
    names = _measured(_OF_SUBGROUPS, groups)
    titles = [_SHORT_HEADINGS.get(name) or heading(name, evaluation, write) for name in names]
    rows = [[one["title"], _size(one["examples"], write), *_cells(names, one, write)] for one in groups]
    introduction = (
        f"Intervals are wider here, since each subgroup has fewer {write.members}. Where two overlap widely, these "
        f"{write.members} do not show a difference, nor that there is none. Anyone for whom a variable was not "
        "recorded is in none of its subgroups."
    )
    table = Table("subgroups", ["Subgroup", f"{write.example.capitalize()}s", *titles], rows)
    notes = [] if names else ["Every subgroup has too few to measure."]
    return Section("subgroups", "Subgroups", introduction, [table], notes=notes)


def _measured(names: Sequence[str], groups: Sequence[Mapping[str, Any]]) -> list[str]:
    return [name for name in names if any(name in (group["figures"] or ()) for group in groups)]


def _cells(names: Sequence[str], group: Mapping[str, Any], write: Notation) -> list[Estimate]:
    """Only the chief figure is drawn as a bar."""
    if not group["figures"]:
        return [Estimate("Too few")] * len(names)
    return [write.cell(name, group["figures"][name])._replace(is_share=name == write.ranking) for name in names]


def _size(examples: Mapping[str, float], write: Notation) -> Estimate:
    if examples["low"]:
        return write.cell("count", examples)
    return Estimate(f"At most {write.number('count', examples['high'])}")
