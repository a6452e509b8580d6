"""A study that gives figures and no model."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import safetensors.numpy

from wardfed.learning.recipe import Recipe, recipe_of
from wardfed.learning.state import State, Vector
from wardfed.privacy.releases import PrivacyStatement
from wardfed.reporting.notation import Interval, Notation, Verdict
from wardfed.results.result import Result
from wardfed.study.schema import Study

Findings = Mapping[str, Any]


class Section(NamedTuple):
    """One table of findings, for the terminal and the report."""

    key: str
    title: str
    introduction: str
    heading: str  # Of the rows' names.
    figure: str  # Says how `Notation` writes the estimates.
    rows: Mapping[str, Interval]


class Analysis(Recipe):
    """A kind of study that gives findings and no model.

    Its sums put their totals into the state. The sites sign those, and whoever holds them works out the findings.
    """

    # What leaves the sites, for the person who approves it. It follows "The noised total of all sites'".
    contents: ClassVar[str]

    @abstractmethod
    def totals(self, state: State) -> dict[str, Vector]:
        """Returns what is kept of the last state."""

    @abstractmethod
    def findings(self, totals: Mapping[str, Vector], privacy: PrivacyStatement | None, sites: int) -> Findings:
        """Returns what `summary.json` has under the study's purpose, from totals over so many sites."""

    @abstractmethod
    def verdict(self, findings: Findings, sites: int, write: Notation) -> Verdict:
        """Returns what the findings come to, in a few sentences."""

    @abstractmethod
    def sections(self, findings: Findings, write: Notation) -> list[Section]:
        """Returns the findings as tables."""

    def result(self, state: State, privacy: PrivacyStatement | None, deviation: float) -> Result:
        return Result(self.study, privacy, safetensors.numpy.save(self.totals(state)))


def analysis_of(study: Study) -> Analysis | None:
    """Returns the study's analysis, or None if it trains a model."""
    return recipe if isinstance(recipe := recipe_of(study), Analysis) else None


def findings_in(result: Result, sites: int) -> Findings:
    """Returns the findings of an analysis in which so many sites took part."""
    analysis = analysis_of(result.study)
    assert analysis is not None
    return analysis.findings(safetensors.numpy.load(result.arrays), result.privacy, sites)
