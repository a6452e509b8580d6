"""The `[analysis]` table of a description."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from wardfed.dictionary.lookup import built_in
from wardfed.study.analysis import AnalysisSettings
from wardfed.tasks.task import Task
from wardfed.tasks.wording import joined

if TYPE_CHECKING:
    from wardfed.study.schema import Study

MOST_GROUPS = 12
MOST_VARIABLES = 100
MOST_CODES = 30  # Of one vocabulary.

_Name = Annotated[str, Field(min_length=1, max_length=100)]  # As the study spells it, or as a table's heading does.


class DescriptionSettings(AnalysisSettings):
    """What divides the cohort into groups, and which variables Table 1 has."""

    by: _Name | None = None
    variables: list[_Name] = Field(default=[], max_length=MOST_VARIABLES)

    counts_left_out = True
    cuts_numbers = False

    def grouping(self, study: Study) -> str | None:
        """Returns the study's name for the category that makes the groups, or None if the outcome makes them."""
        return self.by and _among(study.variables.categories, self.by)

    def described(self, study: Study) -> list[str]:
        """Returns the study's names for the variables in Table 1, in order."""
        names = [_among(study.variables.names, name) for name in self.variables] or [*study.variables.names]
        grouping = self.grouping(study)
        return [name for name in dict.fromkeys(names) if name and name != grouping]

    def check(self, study: Study) -> None:
        categories, by = study.variables.categories, self.grouping(study)
        if self.by and not by:
            known = f"They are: {', '.join(categories)}" if categories else "It has none"
            raise ValueError(
                f"analysis.by: {self.by!r} is not one of the study's categories. {known}. Add it to "
                "variables.categories, or leave analysis.by out to group by the outcome"
            )
        if by and not 2 <= len(categories[by].levels) <= MOST_GROUPS:
            raise ValueError(f"analysis.by: choose a category with 2 to {MOST_GROUPS} levels, which {by} has not")
        if study.task.is_numeric and not _has_finite_range(study.task):
            raise ValueError("task.typical is too wide to count the outcome's values over. Narrow it")
        for name in self.variables:
            if not _among(study.variables.names, name):
                known = ", ".join(study.variables.names)
                raise ValueError(f"analysis.variables: {name!r} is not one of the study's variables. They are: {known}")
        if len(self.described(study)) > MOST_VARIABLES:
            raise ValueError(f"Table 1 has room for {MOST_VARIABLES} variables. Choose them in analysis.variables")

    def in_words(self, study: Study) -> str:
        by = self.grouping(study)
        counted = joined([*self.described(study), "the outcome"], "and")
        times = ", and when follow-up ended" * bool(study.task.follow_up)
        return (
            f"It describes the cohort by noised counts of the values of {counted}{times}, overall and by "
            f"{by or 'the outcome'}. It also counts the patients outside the cohort, by why they are left out."
        )


def settings_of(study: Study) -> DescriptionSettings:
    """Returns the `[analysis]` table of a study whose purpose is a description."""
    assert isinstance(study.analysis, DescriptionSettings)
    return study.analysis


def _has_finite_range(task: Task) -> bool:
    try:
        return math.isfinite(task.mean_outcome(1) - task.mean_outcome(-1))
    except OverflowError:
        return False


def _among(names: Iterable[str], wanted: str) -> str | None:
    """Finds a name however it is spelt, since a drafted study spells a table's headings in its own way."""
    return next((name for name in names if built_in().key(name) == built_in().key(wanted)), None)
