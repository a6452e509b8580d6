"""The associations analysis: its sums in order, their shares of the budget, and its findings."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wardfed.analyses.analysis import Analysis, Findings
from wardfed.analyses.associations import newton, presentation, survey
from wardfed.analyses.associations.design import Design
from wardfed.analyses.associations.inference import Noise, Sandwich, contrasts
from wardfed.evaluation.intervals import Z95
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import NOTHING, State, Vector
from wardfed.privacy.releases import PrivacyStatement, Release
from wardfed.reporting.exhibits import Interval, Section
from wardfed.reporting.notation import Notation, Verdict

_CHIEF = "steps"
_SURVEY = "outcomes", "levels", "locations", "locations", "locations", "tails", "weights"
_FIT = (
    *("shape", "first steps", "first steps", "shape", "first steps", "first steps", "shape", "first steps"),
    *("residuals", _CHIEF, _CHIEF, "information", _CHIEF, _CHIEF, _CHIEF, "spread"),
)
_KEPT = (
    *("outcomes", "levels", "level_shares", "centres", "scales", "reaches", "dispersion", "score_bound"),
    *("information_bound", "steps", "visited", "scores", "bread", "meat"),
)


class _Kind(NamedTuple):
    sum: type[survey.RegressionSum]
    share: float  # Of the budget, for one sum.
    length: int
    histograms: int = 1


class Associations(Analysis):
    """Fits a logistic, linear or proportional-hazards regression, and gives each coefficient a 95% interval."""

    contents = "counts, histograms and sums for a regression, from which its coefficients follow,"
    top_level = ("coefficients",)

    @cached_property
    def design(self) -> Design:
        """The study's regression."""
        return Design(self.study)

    @cached_property
    def _kinds(self) -> dict[str, _Kind]:
        """Each release that the study needs, by name."""
        design = self.design
        size, located, pairs = design.size, len(design.ranges), design.size * (design.size + 1) // 2
        kinds = {
            "outcomes": _Kind(survey.Outcomes, 0.01 if design.family.cells < 3 else 0.03, design.family.cells + 1),
            "levels": _Kind(survey.Levels, 0.015, int(design.level_starts[-1]), len(design.factors)),
            "locations": _Kind(survey.Locations, 0.016, located * survey.Locations.BINS, located),
            "tails": _Kind(survey.Tails, 0.025, len(design.numbers) * survey.Tails.BINS),
            "weights": _Kind(newton.InformationSizes, 0.005, newton.InformationSizes.BINS),
            "shape": _Kind(newton.RoughInformation, 0.025, pairs),
            "first steps": _Kind(newton.RoughStep, 0.012, size),
            "residuals": _Kind(newton.ScoreSizes, 0.015, newton.ScoreSizes.BINS),
            _CHIEF: _Kind(newton.Step, 0.0, size),
            # Noise in a matrix grows faster with the number of terms than noise in a step does.
            "information": _Kind(newton.Information, min(0.08 + 0.004 * size, 0.28), pairs),
            "spread": _Kind(newton.ScoreSpread, 0.06, pairs),
        }
        return {name: kind for name, kind in kinds.items() if kind.length}

    @property
    def parameters(self) -> int:
        return self.design.size

    def shares(self) -> dict[str, float]:
        return {name: kind.share for name, kind in self._kinds.items() if name != _CHIEF}

    def sums(self, multipliers: Mapping[str, float], chief: float) -> list[PrivateSum]:
        sums = {
            name: kind.sum(
                self.study,
                Release(name=name, noise_multiplier=chief if name == _CHIEF else multipliers[name]),
                kind.length,
                math.sqrt(kind.histograms),
            )
            for name, kind in self._kinds.items()
        }
        return [sums[name] for name in (*_SURVEY, *_FIT) if name in sums]

    def initial_entries(self) -> dict[str, Vector]:
        unmeasured = dict.fromkeys(["centres", "scales", "bread", "meat"], NOTHING)
        return unmeasured | {"reaches": np.zeros(len(self.design.numbers))}

    def totals(self, state: State) -> dict[str, Vector]:
        return {name: state[name] for name in _KEPT}

    def findings(self, totals: Mapping[str, Vector], privacy: PrivacyStatement | None, sites: int) -> Findings:
        design, deviations = self.design, dict.fromkeys(self._kinds, 0.0)
        for release in privacy.releases if privacy else ():
            deviations[release.name] = self.deviation_in(
                release, math.sqrt(self._kinds[release.name].histograms), sites
            )
        sandwich = Sandwich(design, totals, Noise(deviations[_CHIEF], deviations["information"], deviations["spread"]))

        def count(cells: Vector, release: str = "outcomes") -> Interval:
            total, margin = float(cells.sum()), Z95 * deviations[release] * math.sqrt(len(cells))
            return {"estimate": max(total, 0), "low": max(total - margin, 0), "high": max(total + margin, 0)}

        outcomes, gaps = totals["outcomes"][:-1], totals["levels"][design.level_starts[1:] - 1]
        events, scales = design.family.events(outcomes), totals["scales"].tolist()
        return {
            "coefficients": [sandwich.of(contrast) for contrast in contrasts(design, totals)],
            "regression": design.regression,
            "missing": design.settings.missing,
            "patients": count(outcomes),
            "events": count(events) if len(events) else None,
            "left_out": None if design.settings.keeps_gaps else count(totals["outcomes"][-1:]),
            "lacking": {
                factor.variable: count(gaps[at : at + 1], "levels")
                for at, factor in enumerate(design.factors)
                if factor.has_gap
            },
            "spreads": dict(zip(design.numbers, scales, strict=False)),
            "long_tails": [name for name, reach in zip(design.numbers, totals["reaches"], strict=True) if reach],
        }

    def methods(self, findings: Findings) -> str:
        return presentation.methods(self.design, Notation(self.study))

    def verdict(self, findings: Findings, sites: int, write: Notation) -> Verdict:
        return presentation.verdict(self.design, findings, sites, write)

    def sections(self, findings: Findings, write: Notation) -> list[Section]:
        return presentation.sections(self.design, findings, write)
