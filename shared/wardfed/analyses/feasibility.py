"""One cheap sum that tells whether a study is worth its budget: cohort size, outcome and coverage."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from wardfed.analyses.analysis import Analysis, Findings
from wardfed.evaluation.intervals import Z95
from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import NOTHING, State, Vector
from wardfed.models.inputs import FeatureLayout
from wardfed.privacy.clipping import clipped_row_sum
from wardfed.privacy.releases import PrivacyStatement, Release
from wardfed.reporting.exhibits import Interval, Section, Table
from wardfed.reporting.notation import Notation, Verdict
from wardfed.study.schema import Study

# A row is a 1, then the outcome, then the coverage. Each of the three parts has a norm of at most 1.
NORM = math.sqrt(3) * (1 + 2**-16)
_LEAST_COUNT_DEVIATIONS = 3
_SCARCE_COVERAGE = 0.1


def _entry_in(study: Study) -> str:
    """Returns the name of the state's entry that has the totals."""
    return "weights" if study.format_version == 1 else "totals"


class CohortCounts(PrivateSum):
    """Counts the patients, their outcomes, and who has each variable."""

    contents = "The size of the cohort, and how many in it have each outcome and variable"
    one_off = True

    def contribute(self, state: State, local: LocalData) -> Vector:
        examples = local.examples
        is_covered = np.logical_or.reduceat(FeatureLayout(self.study).presence(examples.summaries), examples.starts())
        signs = (2.0 * is_covered - 1) / math.sqrt(is_covered.shape[1])
        outcomes = self.study.task.patient_outcomes(examples.labels, examples.starts())
        return clipped_row_sum(np.column_stack([np.ones(len(signs)), outcomes, signs]), self.clip_norm)

    def advance(self, state: State, total: Vector) -> State:
        return state.updated(**{_entry_in(self.study): total})


class Feasibility(Analysis):
    """Estimates the cohort's size, its outcome and each variable's coverage, from one private sum.

    Each finding has a 95% interval for the noise. Shares are None where the cohort drowns in it.
    """

    contents = "cohort sizes, outcomes and coverage"

    @property
    def parameters(self) -> int:
        return 1 + self.study.task.outputs + len(self.study.variables.names)

    def sums(self, multipliers: Mapping[str, float], chief: float) -> list[PrivateSum]:
        return [CohortCounts(self.study, Release(name="feasibility", noise_multiplier=chief), self.parameters, NORM)]

    def totals(self, state: State) -> dict[str, Vector]:
        return {"totals": state.get(_entry_in(self.study), NOTHING)}  # There are none if the sum was lost.

    def findings(self, totals: Mapping[str, Vector], privacy: PrivacyStatement | None, sites: int) -> Findings:
        task, names = self.study.task, self.study.variables.names
        deviation = self.deviation_in(privacy.releases[0], NORM, sites) if privacy else 0.0
        count, *sums = totals["totals"].tolist()

        def interval(value: float, error: float, written: Callable[[float], float]) -> Interval:
            ends = {"estimate": value, "low": value - Z95 * error, "high": value + Z95 * error}
            return {name: written(end) for name, end in ends.items()}

        def mean(total: float, written: Callable[[float], float]) -> Interval:
            return interval(total / count, deviation * math.hypot(1, total / count) / count, written)

        def covered(mean_sign: float) -> float:
            return min(max((1 + math.sqrt(len(names)) * mean_sign) / 2, 0), 1)

        patients = interval(count, deviation, lambda end: max(end, 0))
        if count <= max(0.5, _LEAST_COUNT_DEVIATIONS * deviation):
            return {"patients": patients, "outcome": None, "coverage": None}
        outcomes = zip(task.class_names or [task.outcome], sums[: task.outputs], strict=True)
        return {
            "patients": patients,
            "outcome": {name: mean(total, task.mean_outcome) for name, total in outcomes},
            "coverage": {name: mean(total, covered) for name, total in zip(names, sums[task.outputs :], strict=True)},
        }

    def verdict(self, findings: Findings, sites: int, write: Notation) -> Verdict:
        count = write.in_full("count", findings["patients"])
        size = f"Over the {sites} sites that took part, the count of {write.members} in the study's cohort is {count}."
        if findings["coverage"] is None:
            reason = f"{size} That cannot be told from the noise, so the outcome and the variables are not estimated."
            return Verdict("bad", "The cohort is too small to train on", reason)
        cautions = []
        if scarce := [name for name, share in findings["coverage"].items() if share["high"] < _SCARCE_COVERAGE]:
            cautions.append(f"Fewer than {_SCARCE_COVERAGE:.0%} of them have {', '.join(scarce)}.")
        headline = f"The cohort has about {write.estimate('count', findings['patients'])} {write.members}"
        return Verdict("plain", headline, f"{size} A feasibility study trains no model.", cautions)

    def methods(self, findings: Findings) -> str:
        return (
            f"{super().methods(findings)} Each 95% interval is a normal one for the privacy noise alone, by the delta "
            "method for shares and means, and holds no sampling error."
        )

    def sections(self, findings: Findings, write: Notation) -> list[Section]:
        if findings["coverage"] is None:
            return []
        task, members = self.study.task, write.members
        figure, of_outcome = "prevalence", f"The share of {members} that ever have it."
        if task.class_levels:
            of_outcome = f"The share of {members} in each class."
        if task.follow_up:
            of_outcome = (
                f"The share of {members} that are seen to have it by {task.follow_up.horizon_in_words}. The censored "
                "count in the whole, so the risk is higher than this."
            )
        if task.is_numeric:
            figure = "label"
            of_outcome = f"Its {'geometric ' * task.errors_are_factors}mean over {members}, in {write.unit}."
        of_coverage = f"The share of {members} that have each variable."

        def table(key: str, heading: str, figure: str) -> list[Table]:
            rows = [(name, write.cell(figure, interval)) for name, interval in findings[key].items()]
            return [Table(key, [heading, "Estimate, with 95% interval"], rows)]

        of_intervals = "The counts are of the whole cohort, so an interval is for the privacy noise alone."
        return [
            Section("outcome", "The outcome", of_outcome, table("outcome", "Outcome", figure)),
            Section(
                "coverage",
                "What is recorded",
                of_coverage,
                table("coverage", "Variable", "share"),
                notes=[of_intervals],
            ),
        ]
