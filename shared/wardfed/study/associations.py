"""The `[analysis]` table of an associations study, and the terms that follow from it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pydantic import Field

from wardfed.dictionary.schema import EventCode
from wardfed.settings import AnyCase
from wardfed.study.analysis import AnalysisSettings

if TYPE_CHECKING:
    from wardfed.study.schema import Study

MOST_TERMS = 100
# The regression that each kind of task gets, by its name in the analysis's `FAMILIES`.
REGRESSIONS = {"binary": "logistic", "regression": "linear", "survival": "proportional-hazards"}


class Factor(NamedTuple):
    """Something in which each example has one of a few levels: a category, one code, or whether a number is there."""

    variable: str
    terms: list[str]  # Of each level but the first, with which they are compared.
    against: str  # The first level.
    has_gap: bool  # Whether one more level, the last, is for those who lack the variable.


class AssociationSettings(AnalysisSettings):
    """Which variables enter the regression, and what becomes of a patient who lacks one."""

    terms: list[EventCode] = Field(default=[], max_length=MOST_TERMS)  # By default, all that can be a term.
    missing: Annotated[Literal["complete-cases", "indicator"], AnyCase] = "complete-cases"

    cuts_numbers = False

    @property
    def keeps_gaps(self) -> bool:
        """Whether a patient who lacks a variable stays in, with a term that says so."""
        return self.missing == "indicator"

    def variables(self, study: Study) -> list[str]:
        """Returns the names of the variables in the regression."""
        return self.terms or _usable(study)

    def numbers(self, study: Study) -> list[str]:
        """Returns the names of the numbers in the regression."""
        return [name for name in self.variables(study) if name in study.variables.series | study.variables.static]

    def factors(self, study: Study) -> list[Factor]:
        """Returns the factors of all the variables, in order."""
        factors = []
        for name in self.variables(study):
            if codes := study.variables.codes.get(name):
                factors += [Factor(name, [f"{name}={code}"], "its absence", False) for code in codes.vocabulary]
            elif category := study.variables.categories.get(name):
                first, *others = category.levels
                factors.append(Factor(name, [f"{name}={level}" for level in others], str(first), True))
            else:
                factors.append(Factor(name, [], "", True))
        return factors

    def check(self, study: Study) -> None:
        if study.task.kind not in REGRESSIONS:
            raise ValueError(
                f'associations need a binary, regression or survival task, and this one is "{study.task.kind}". To '
                "compare some classes with others, write a binary task with them in task.positive and task.negative"
            )
        usable = _usable(study)
        if unknown := [name for name in self.terms if name not in usable]:
            raise ValueError(
                f"analysis.terms: {unknown[0]!r} is not one of the study's numbers, categories of two or more "
                f"levels, or code sets with a vocabulary. Choose from: {', '.join(usable)}"
            )
        if len(set(self.terms)) < len(self.terms):
            raise ValueError("analysis.terms: a variable is named twice")
        factors = self.factors(study)
        count = len(self.numbers(study)) + sum(len(one.terms) for one in factors)
        if not count:
            raise ValueError("associations need a number, a category of two or more levels, or a vocabulary of codes")
        if (count := count + self.keeps_gaps * sum(one.has_gap for one in factors)) > MOST_TERMS:
            raise ValueError(
                f"the regression would have {count:,} terms, and the limit is {MOST_TERMS}. Name fewer variables in "
                "analysis.terms"
            )

    def in_words(self, study: Study) -> str:
        gaps = "stays in, with a term that says so" if self.keeps_gaps else "is left out of it"
        terms = ", ".join(f"{name}{_accepted(study, name)}" for name in self.variables(study))
        return (
            f"A {REGRESSIONS[study.task.kind]} regression of the outcome on {terms}. A patient who lacks one of these, "
            f"or has a value other than those, {gaps}."
        )


def _accepted(study: Study, name: str) -> str:
    """Under complete cases a range or a list of levels selects patients, so the person who approves must see it."""
    if number := (study.variables.series | study.variables.static).get(name):
        return f" ({number.plausible[0]:g} to {number.plausible[1]:g})"
    category = study.variables.categories.get(name)
    return f" ({', '.join(map(str, category.levels))})" if category else ""


def _usable(study: Study) -> list[str]:
    """Notes and hashed codes have no coefficient that could be named. One level alone would only filter the cohort."""
    variables = study.variables
    categories = [name for name, category in variables.categories.items() if len(category.levels) > 1]
    named_codes = [name for name, codes in variables.codes.items() if codes.vocabulary]
    return [*variables.series, *variables.static, *categories, *named_codes]
