"""A validation's plan, and what its totals say."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from wardfed.analyses.analysis import Analysis, Findings
from wardfed.analyses.validation import sums, wording
from wardfed.analyses.validation.judged_model import JudgedModel
from wardfed.analyses.validation.pairing import influence, noise_variance, unit_of
from wardfed.analyses.validation.sums import MODEL, PAIRING, RANGE, RANGE_BINS, SCORE
from wardfed.evaluation.estimates import estimates
from wardfed.evaluation.intervals import Z95, Interval
from wardfed.evaluation.measurement import Measurement
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.privacy.releases import PrivacyStatement, Release
from wardfed.reporting.exhibits import Section
from wardfed.reporting.notation import Notation, Verdict
from wardfed.study.validation import ValidationSettings

_SHARES_WITH_A_SCORE = {RANGE: 0.03, SCORE: 0.42, PAIRING: 0.05}


class Validation(Analysis):
    """Judges a finished model on the whole cohort, with no training and no recalibration."""

    contents = "histograms of scores and outcomes"
    top_level = ("evaluation",)

    @property
    def settings(self) -> ValidationSettings:
        """The study's `[analysis]` table."""
        assert isinstance(self.study.analysis, ValidationSettings)
        return self.study.analysis

    @cached_property
    def _model(self) -> JudgedModel:
        return JudgedModel(self.study, self.settings)

    @property
    def parameters(self) -> int:
        return self._model.parameters

    def shares(self) -> dict[str, float]:
        return _SHARES_WITH_A_SCORE if self.settings.score else {}

    def sums(self, multipliers: Mapping[str, float], chief: float) -> list[PrivateSum]:
        study, norm = self.study, 1.0 if chief else math.inf
        releases = {name: Release(name=name, noise_multiplier=multipliers[name]) for name in self.shares()}
        of_range = self.deviation_in(releases[RANGE], 1.0, max(study.least_roster, 2)) if releases else None
        release = Release(name=MODEL, noise_multiplier=chief)
        of_model = sums.ModelScores(study, release, Measurement(study).length, norm, self._model, of_range)
        if not self.settings.score:
            return [of_model]
        length = Measurement(sums.without_subgroups(study)).length
        return [
            sums.ScoreRange(study, releases[RANGE], RANGE_BINS + 1, 1.0, self._model, of_range),
            of_model,
            sums.ExistingScores(study, releases[SCORE], length, norm, self._model, of_range),
            sums.Pairing(study, releases[PAIRING], 1, norm, self._model, of_range),
        ]

    def totals(self, state: State) -> dict[str, Vector]:
        return dict(state)

    def findings(self, totals: Mapping[str, Vector], privacy: PrivacyStatement | None, sites: int) -> Findings:
        study, settings = self.study, self.settings
        deviations = dict.fromkeys(totals, 0.0)
        deviations |= {one.name: self.deviation_in(one, 1.0, sites) for one in (privacy.releases if privacy else [])}
        threshold = settings.threshold if study.task.gives_risk else None
        evaluation = estimates(study, totals[MODEL], deviations[MODEL], None, threshold=threshold)
        return {
            "evaluation": evaluation,
            "model_digest": settings.source,
            "also_trained_at": settings.shared_sites(study),
            "existing_score": settings.score and self._of_existing_score(evaluation, totals, deviations),
        }

    def _of_existing_score(
        self, evaluation: Mapping[str, Any], totals: Mapping[str, Vector], deviations: Mapping[str, float]
    ) -> dict[str, Any]:
        study, ranking = self.study, self.study.task.ranking_metric
        own = estimates(sums.without_subgroups(study), totals[SCORE], deviations[SCORE], None)
        of_model, of_score = ((one["figures"] or {}).get(ranking) for one in (evaluation, own))
        lacking = _around(float(totals[RANGE][-1]), deviations[RANGE]).written(most=math.inf)
        found = {"name": self.settings.score, "patients_without": lacking, ranking: of_score, "difference": None}
        if not (of_model and of_score):
            return found
        histograms = sums.overall_histograms(study, totals, deviations)
        influences = [influence(study.task, one) for one in histograms]
        # The sum of squares is noised too. It is taken a deviation higher, since too low a one costs more coverage.
        sampling = unit_of(*influences) ** 2 * (max(float(totals[PAIRING][0]), 0) + deviations[PAIRING])
        error = math.sqrt(sampling + sum(map(noise_variance, influences, histograms)))
        return found | {"difference": _around(of_model["estimate"] - of_score["estimate"], error).written(least=-1)}

    def methods(self, findings: Findings) -> str:
        return wording.methods(findings, self.settings.cautions(self.study), Notation(self.study))

    def verdict(self, findings: Findings, sites: int, write: Notation) -> Verdict:
        return wording.verdict(findings, self.settings.cautions(self.study), write)

    def sections(self, findings: Findings, write: Notation) -> list[Section]:
        return wording.sections(findings, write)


def _around(estimate: float, error: float) -> Interval:
    return Interval(estimate, estimate - Z95 * error, estimate + Z95 * error)
