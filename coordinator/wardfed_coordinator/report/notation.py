"""How each figure is named and written, the same in a sentence, a table and a plot."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from wardfed.metrics.scores import IN_LABEL_UNITS
from wardfed.modalities.nouns import example_noun, held_out_noun, unit_noun
from wardfed.models.heads import typical_range
from wardfed.study.schema import Study
from wardfed.tasks.task import Task
from wardfed_coordinator.report.terminal import NAMES, WITHHELD, name_of, weight_of_a_patient

Interval = Mapping[str, float]

_FORMS = {"auroc": ".3f", "auprc": ".3f", "f1": ".3f", "count": ",.0f", "share": ".0%"}


@dataclass(frozen=True)
class Notation:
    study: Study

    @property
    def task(self) -> Task:
        return self.study.task

    def name(self, figure: str) -> str:
        return name_of(figure, self.task)

    def title(self, figure: str, of_one_class: bool = False) -> str:
        name = NAMES[figure] if of_one_class else self.name(figure)
        return name[0].upper() + name[1:]

    def number(self, name: str, value: float) -> str:
        """`name` is a figure's, or `count`, `label` or a rounded `share`. Any other is a percentage."""
        if name in IN_LABEL_UNITS and self.task.log:
            return f"×{math.exp(min(value, 100)):,.2f}"
        if name in (*IN_LABEL_UNITS, "label"):
            return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")).replace("-", "−")
        return format(value, _FORMS.get(name, ".1%"))

    def estimate(self, name: str, interval: Interval | None) -> str:
        return self.number(name, interval["estimate"]) if interval else WITHHELD

    def ends(self, name: str, interval: Interval) -> str:
        return f"{self.number(name, interval['low'])} to {self.number(name, interval['high'])}"

    def in_full(self, name: str, interval: Interval) -> str:
        return f"{self.estimate(name, interval)} (95% interval {self.ends(name, interval)})"

    @property
    def example(self) -> str:
        return example_noun(self.study)

    @property
    def weight_of_a_patient(self) -> str:
        return weight_of_a_patient(self.study)

    @property
    def member(self) -> str:
        """Of the cohort: what is sampled and clipped as one."""
        return unit_noun(self.study)

    @property
    def held_out(self) -> str:
        return held_out_noun(self.study)

    @property
    def members(self) -> str:
        return f"{self.member}s"

    @property
    def unit(self) -> str:
        return "days" if self.task.label == "days-until" else f"the unit of {self.task.outcome}"

    @property
    def middle(self) -> str:
        """The label that parts high from low, for a regression's AUROC."""
        middle, _ = typical_range(self.task)
        label = self.number("label", math.exp(middle) if self.task.log else middle)
        return label + " days" * (self.task.label == "days-until")


def in_decimals(value: float) -> str:
    """With every digit, and no exponent."""
    return f"{Decimal(repr(value)).normalize():f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
