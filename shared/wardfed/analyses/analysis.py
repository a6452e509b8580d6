"""A study that gives figures and no model."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import safetensors.numpy

from wardfed.learning.recipe import Recipe, recipe_of
from wardfed.learning.state import State, Vector
from wardfed.privacy.releases import PrivacyStatement, Release
from wardfed.reporting.exhibits import Section
from wardfed.reporting.notation import Notation, Verdict
from wardfed.results.result import Result
from wardfed.study.schema import Study

Findings = Mapping[str, Any]


class Analysis(Recipe):
    """A kind of study that gives findings and no model.

    Its sums put their totals into the state. The sites sign those, and whoever holds them works out the findings.
    """

    # What leaves the sites, for the person who approves it. It follows "The noised total of all sites'".
    contents: ClassVar[str]
    top_level: ClassVar[tuple[str, ...]] = ()  # Findings that `summary.json` has beside the others' key, not under it.

    @abstractmethod
    def totals(self, state: State) -> dict[str, Vector]:
        """Returns what is kept of the last state."""

    @abstractmethod
    def findings(self, totals: Mapping[str, Vector], privacy: PrivacyStatement | None, sites: int) -> Findings:
        """Returns what `summary.json` has under the study's purpose, from totals over at least so many sites."""

    @abstractmethod
    def verdict(self, findings: Findings, sites: int, write: Notation) -> Verdict:
        """Returns what the findings come to, in a few sentences."""

    @abstractmethod
    def sections(self, findings: Findings, write: Notation) -> list[Section]:
        """Returns the findings as tables and plots."""

    def methods(self, findings: Findings) -> str:
        """Returns a paper's sentences on what was computed, and on how its intervals were made."""
        return f"No model was trained. The findings were worked out from the total of all sites' {self.contents}."

    def to_summary(self, findings: Findings) -> dict[str, Any]:
        """Returns the findings as entries of `summary.json`."""
        others = dict(findings)
        return {key: others.pop(key) for key in self.top_level} | {self.study.purpose: others}

    def from_summary(self, summary: Mapping[str, Any]) -> Findings:
        """Returns the findings that `to_summary` was given."""
        return {**summary[self.study.purpose], **{key: summary[key] for key in self.top_level}}

    def deviation_in(self, release: Release, clip_norm: float, sites: int) -> float:
        """Returns the standard deviation of the noise in one total over so many sites."""
        return clip_norm * release.noise_multiplier * math.sqrt(sites / (sites - self.study.privacy.colluders))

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
