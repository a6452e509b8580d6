"""Where records and a study miss each other, all at once. It comes from patients, and must stay local."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wardfed.checking.problems import censoring, grave_problems, problems
from wardfed.data.cohort.tally import Tally
from wardfed.data.ingestion.findings import Findings
from wardfed.models.inputs import Examples, FeatureLayout
from wardfed.study.schema import Study


@dataclass(frozen=True, repr=False)
class Check:
    """The result of checking a site's records against a study, as `site check` shows it."""

    study: Study
    examples: Examples
    tally: Tally
    findings: Findings

    @property
    def censoring(self) -> str | None:
        """Why the study cannot be trained on these records, if it cannot."""
        return censoring(self.study, self.tally) if self.study.needs_sound_labels else None

    @property
    def grave_problems(self) -> list[str]:
        """The problems at which `approve` stops."""
        return grave_problems(self.study, self.tally, self.findings) if self.study.needs_sound_labels else []

    def as_json(self) -> dict[str, Any]:
        """Returns the cohort's counts, each variable's coverage, what became of each table, and all problems."""
        examples, tally, findings, task = self.examples, self.tally, self.findings, self.study.task
        labels = examples.labels[~np.isnan(examples.labels)]
        covered = np.logical_or.reduceat(FeatureLayout(self.study).presence(examples.summaries), examples.starts()).sum(
            0
        )
        patients = len(examples.starts())
        return {
            "study": self.study.name,
            "patients_in_records": tally.patients,
            "patients_without_index_event": tally.without_index,
            "patients": len(set(examples.patient_ids)),
            "examples": len(labels),
            "outcome": task.outcome_counts(labels),
            "excluded": dict(tally.excluded.most_common()),
            "rules": {
                name: {"patients": tally.rules_met[name]} for name in self.study.rules if name in tally.rules_met
            },
            "variables": {
                name: {
                    "coverage": int(count) / max(patients, 1),
                    "values": tally.values[name],
                    "implausible": tally.implausible[name],
                }
                for name, count in zip(self.study.variables.names, covered, strict=True)
            },
            "rows_read": dict(findings.rows_read),
            "tables": {
                table: {
                    "read": read,
                    "kept": findings.kept[table],
                    "dropped": {reason: count for (one, reason), count in findings.dropped.items() if one == table},
                }
                for table, read in findings.read.items()
            },
            "unmapped_codes": dict(findings.unmapped.most_common()),
            "unused_codes": dict(tally.unused.most_common()),
            "counted": {heading: dict(counts.most_common()) for heading, counts in findings.counted.items()},
            "remarks": findings.remarks,
            "problems": ["No patient is left in the cohort."] * (not patients) + problems(self.study, tally, findings),
        }
