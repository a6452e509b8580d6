"""The analysis that describes a cohort."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from wardfed.analyses.analysis import Analysis, Findings
from wardfed.analyses.description.counting import Census, CohortHistograms
from wardfed.analyses.description.findings import findings_of
from wardfed.analyses.description.view import View
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.privacy.releases import PrivacyStatement, Release
from wardfed.reporting.exhibits import Section
from wardfed.reporting.notation import Notation, Verdict


class Description(Analysis):
    """Gives the cohort's flow, Table 1 and Kaplan-Meier curves, from one private sum."""

    contents = "counts of who is in the cohort, of why others are not, and of each variable's values in each group"

    @cached_property
    def _census(self) -> Census:
        return Census(self.study)

    @property
    def parameters(self) -> int:
        return sum(self._census.lengths)

    def sums(self, multipliers: Mapping[str, float], chief: float) -> list[PrivateSum]:
        release = Release(name="description", noise_multiplier=chief)
        return [CohortHistograms(self.study, release, self.parameters, 1.0, self._census)]

    def totals(self, state: State) -> dict[str, Vector]:
        return {"totals": state.get("totals", np.zeros(self.parameters))}  # There are none if the sum was lost.

    def findings(self, totals: Mapping[str, Vector], privacy: PrivacyStatement | None, sites: int) -> Findings:
        deviation = self.deviation_in(privacy.releases[0], 1.0, sites) if privacy else 0.0
        return findings_of(self._census, totals["totals"], deviation)

    def methods(self, findings: Findings) -> str:
        curves = " Survival was estimated by Kaplan-Meier, with pointwise bands for Greenwood's variance and the noise."
        return (
            "The cohort was described from noised histograms of each variable in each group, with each patient counted "
            "once. Shares are of those with a value, and a number's standardised difference is that of its ranks. The "
            "95% intervals of counts, shares, quartiles and differences are for the privacy noise alone."
        ) + curves * bool(findings["survival"])

    def verdict(self, findings: Findings, sites: int, write: Notation) -> Verdict:
        return View(self._census, findings, write).verdict(sites)

    def sections(self, findings: Findings, write: Notation) -> list[Section]:
        return View(self._census, findings, write).sections()
