"""How each figure is named and written, the same in a sentence, a table and a plot."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Literal, NamedTuple

from wardfed.dictionary.lookup import built_in
from wardfed.metrics.scores import IN_LABEL_UNITS, IN_OWN_UNIT
from wardfed.modalities.modality import Modality, modality_of
from wardfed.reporting.exhibits import Estimate, Interval
from wardfed.study.schema import Study
from wardfed.tasks.task import Task

WITHHELD = "withheld"
TRAINED_WITHOUT_PRIVACY = "This model was trained without privacy: no ε covers it."
NAMES = {
    "auroc": "AUROC",
    "concordance": "C-index",
    "auprc": "AUPRC",
    "accuracy": "accuracy",
    "majority_accuracy": "accuracy of always giving the commonest outcome",
    "accuracy_gain": "gain in accuracy",
    "recall": "recall",
    "precision": "precision",
    "f1": "F1",
    "prevalence": "share with the outcome",
    "mean_risk": "mean predicted risk",
    "observed_risk": "Kaplan-Meier risk",
    "excess_risk": "predicted less observed risk",
    "calibration_error": "calibration error",
    "calibration_slope": "calibration slope",
    "calibration_intercept": "calibration intercept",
    "brier_score": "Brier score",
    "baseline_brier_score": "Brier score of always giving the prevalence",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "positive_predictive_value": "positive predictive value",
    "negative_predictive_value": "negative predictive value",
    "net_benefit": "net benefit",
    "net_benefit_of_all": "net benefit of treating all",
    "net_benefit_gain": "gain in net benefit",
    "mean_absolute_error_in_unit": "mean absolute error in {unit}",
    "baseline_absolute_error_in_unit": "mean absolute error in {unit} of always giving the median",
    "mean_absolute_error": "mean absolute error",
    "baseline_absolute_error": "mean absolute error of always giving the median",
    "error_gain": "gain over the median",
    "root_mean_squared_error": "root mean squared error",
    "bias": "mean error",
}
_OVER_CLASSES = ("auroc", "auprc", "recall", "precision", "f1")
_IN_POINTS = ("excess_risk", "accuracy_gain")
_NET_BENEFITS = ("net_benefit", "net_benefit_of_all", "net_benefit_gain")
_SIGNED = (*_IN_POINTS, *_NET_BENEFITS, "calibration_slope", "calibration_intercept", "lead")
_FORMS = {
    **dict.fromkeys(("auroc", "concordance", "auprc", "f1", "brier_score", "baseline_brier_score"), ".3f"),
    **dict.fromkeys(_NET_BENEFITS, "z.3f"),
    "calibration_slope": "z.2f",
    "calibration_intercept": "z.2f",
    "lead": "+z.3f",
    "count": ",.0f",
    "share": ".0%",
}


class Verdict(NamedTuple):
    """What a run comes to, in a few sentences."""

    tone: Literal["good", "unsure", "bad", "plain"]
    headline: str
    reason: str
    cautions: Sequence[str] = ()


def unit_of(task: Task) -> str:
    """Returns the unit of a numeric label, in words."""
    return "days" if task.label == "days-until" else f"the unit of {task.outcome}"


def name_of(figure: str, task: Task) -> str:
    """Returns the name of a figure for all of a task's classes together."""
    return "macro " * (task.outputs > 1 and figure in _OVER_CLASSES) + NAMES[figure].format(unit=unit_of(task))


@dataclass(frozen=True)
class Notation:
    """Writes one study's metrics, and knows its words for an example and for a member of the cohort."""

    study: Study

    @property
    def task(self) -> Task:
        """The study's task, which decides how its metrics are named."""
        return self.study.task

    @cached_property
    def modality(self) -> Modality:
        """The study's modality, which has its nouns and cautions."""
        return modality_of(self.study)

    @property
    def ranking(self) -> str:
        """The key of the task's chief figure."""
        return self.task.ranking_metric

    def is_share(self, figure: str) -> bool:
        """Says whether the figure lies between 0 and 1."""
        return figure not in (*IN_LABEL_UNITS, *IN_OWN_UNIT, *_SIGNED, "label", "count")

    def name(self, figure: str) -> str:
        """Returns a figure's name as it stands inside a sentence."""
        return name_of(figure, self.task)

    def title(self, figure: str, of_one_class: bool = False) -> str:
        """Returns a figure's name as a heading. For one class, it has no "macro"."""
        return capitalised(NAMES[figure] if of_one_class else self.name(figure))

    def number(self, name: str, value: float) -> str:
        """Returns a value as text, in the form that suits its name.

        `name` is a figure's, or `count`, `label` or a rounded `share`. Any other gives a percentage.
        """
        if name in IN_LABEL_UNITS and self.task.errors_are_factors:
            return f"×{math.exp(min(value, 100)):,.2f}"
        if name in (*IN_LABEL_UNITS, *IN_OWN_UNIT, "label"):
            return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")).replace("-", "−")
        if name in _IN_POINTS:
            return f"{round(100 * value, 1) + 0:+.1f}".replace("-", "−")
        return format(value, _FORMS.get(name, ".1%")).replace("-", "−")

    def threshold(self, risk: float) -> str:
        """Returns a threshold that the study names with all its digits, as in "7.5%"."""
        return f"{100 * risk:g}%"

    def estimate(self, name: str, interval: Interval | None) -> str:
        """Returns an interval's estimate as text, or "withheld" if there is no interval."""
        if not interval:
            return WITHHELD
        has_unit = name in IN_OWN_UNIT or (name in IN_LABEL_UNITS and not self.task.errors_are_factors)
        unit = " points" if name in _IN_POINTS else " days" * (has_unit and self.unit == "days")
        return self.number(name, interval["estimate"]) + unit

    def ends(self, name: str, interval: Interval) -> str:
        """Returns an interval's ends, as in "0.812 to 0.874"."""
        return f"{self.number(name, interval['low'])} to {self.number(name, interval['high'])}"

    def in_full(self, name: str, interval: Interval) -> str:
        """Returns an estimate with its interval, as in "0.843 (95% interval 0.812 to 0.874)"."""
        return f"{self.estimate(name, interval)} (95% interval {self.ends(name, interval)})"

    def cell(self, name: str, interval: Interval | None) -> Estimate:
        """Returns an estimate with its interval, for a table."""
        if not interval:
            return Estimate("Withheld", "too uncertain")
        numbers = interval
        if name in IN_LABEL_UNITS and self.task.errors_are_factors:
            numbers = {end: round(math.exp(min(value, 100)), 4) for end, value in interval.items()}
        return Estimate(self.estimate(name, interval), self.ends(name, interval), numbers, self.is_share(name))

    def judged(self, noun: str) -> str:
        """Returns a noun for those on whom the model is judged: "held-out patients", or in a validation "patients"."""
        return f"held-out {noun}" if self.study.trains else noun

    @property
    def too_few(self) -> str:
        """The start of a sentence, which goes on as in "… to judge the model"."""
        return f"Too few {self.members} {'were held out' if self.study.trains else 'took part'}"

    @property
    def more_data(self) -> str:
        """A sentence on how to get narrower intervals."""
        holdout = ", a larger evaluation.holdout" * self.study.trains
        return f"More data{holdout} or a larger ε would help, but a new run spends ε again."

    @property
    def example(self) -> str:
        """The noun for what gets one prediction."""
        return self.modality.example_noun

    @property
    def weight_of_a_patient(self) -> str:
        """A note, if a patient can have more examples than count in the private figures."""
        most = self.study.most_scored_examples
        if most == self.task.examples_per_patient:
            return ""
        if most == 1:
            return f"One patient's {self.example}s count as one together."
        return f"A patient with more than {most:,} {self.example}s counts as {most:,}."

    @property
    def member(self) -> str:
        """The noun for a member of the cohort, which is what is sampled and clipped as one."""
        return self.modality.unit_noun

    @property
    def held_out(self) -> str:
        """The noun for what is held out of training as one."""
        return self.modality.held_out_noun

    @property
    def members(self) -> str:
        """The plural of `member`."""
        return f"{self.member}s"

    @property
    def unit(self) -> str:
        """The unit of a numeric label, in words."""
        return unit_of(self.task)

    @property
    def risk(self) -> str:
        """What a survival model predicts, as in "the risk of death by 180 days". For any other it is empty."""
        follow_up = self.task.follow_up
        return f"the risk of {self.task.outcome} by {follow_up.horizon_in_words}" if follow_up else ""

    @property
    def middle(self) -> str:
        """The label that parts high from low for the AUROC, or nothing if the label is no number."""
        middle = self.task.middle_label
        return "" if middle is None else self.number("label", middle) + " days" * (self.task.label == "days-until")


def competing_risk_caution(task: Task) -> str:
    """Returns a warning if other events censor a time to the outcome although they rule it out, or else ""."""
    key = built_in().key
    others = [name for name in task.competing_events if key(name) != key(task.outcome)]
    if key(task.outcome) == key("death_in_hospital"):
        others = ["a discharge alive", *(name for name in others if key(name) != key("death"))]
    if not (task.follow_up and others) or task.follow_up.column:
        return ""
    return (
        f"Follow-up is censored at {' or '.join(others)}, so the risk is cause-specific: it is the risk if that never "
        "came first, which is higher than the share of patients who will have the outcome."
    )


def in_decimals(value: float) -> str:
    """Returns a number with every digit, and no exponent."""
    return f"{Decimal(repr(value)).normalize():f}"


def capitalised(text: str) -> str:
    """Returns the text with a capital first letter. Unlike `str.capitalize`, it leaves the rest as it is."""
    return text[:1].upper() + text[1:]


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, as in "1 site" or "1,200 sites"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
