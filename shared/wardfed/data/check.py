"""Where records and a study miss each other, all at once. It comes from patients, and must stay local."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from wardfed.data.beat_events import lead_code
from wardfed.data.beat_features import NO_LEAD
from wardfed.data.findings import EXPECTED, UNKNOWN_UNIT, Findings
from wardfed.data.tally import Tally
from wardfed.dictionary.lookup import built_in
from wardfed.models.inputs import Examples, Layout
from wardfed.study.schema import Study

_SUSPECT_SHARE = 0.2  # Of implausible values. Recording errors stay far below it.
_SUSPECT_EXTREME_SHARE = 0.8
_MOST_NAMED = 20


@dataclass(frozen=True, repr=False)
class Check:
    study: Study
    examples: Examples
    tally: Tally
    findings: Findings

    def as_json(self) -> dict[str, Any]:
        examples, tally, findings, task = self.examples, self.tally, self.findings, self.study.task
        labels = examples.labels[~np.isnan(examples.labels)]
        covered = np.logical_or.reduceat(Layout(self.study).presence(examples.summaries), examples.starts()).sum(0)
        patients = len(examples.starts())
        if task.kind == "regression":
            outcome = {"median": float(np.median(labels))} if len(labels) else {}
        else:
            classes = map(str, task.classes or ["negative", "positive"])
            outcome = {level: int((labels == at).sum()) for at, level in enumerate(classes)}
        return {
            "study": self.study.name,
            "patients_in_records": tally.patients,
            "patients_without_index_event": tally.without_index,
            "patients": len(set(examples.patient_ids)) if self.study.variables.beats else patients,
            "examples": len(labels),
            "outcome": outcome,
            "excluded": dict(tally.excluded.most_common()),
            "variables": {
                name: {
                    "coverage": int(count) / max(patients, 1),
                    "values": tally.values[name],
                    "implausible": tally.implausible[name],
                }
                for name, count in zip(self.study.variables.names, covered, strict=True)
            },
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


def problems(study: Study, tally: Tally, findings: Findings) -> list[str]:
    """Each in a sentence that says what to do. They concern only what the study reads."""
    names = {built_in().key(name) for name in study.variables.names}
    found = list(findings.problems)
    if absent := [name for name in study.variables.names if name not in tally.present]:
        spare = tally.unused + findings.unmapped
        hint = f" The study does not use these codes, which a mapping could tie to them: {listed(spare, 8)}."
        found.append(f"No record has these variables: {', '.join(absent)}.{hint if spare else ''}")
    task = study.task
    read = [*(() if study.variables.beats else study.variables.names), *task.include]
    read += [task.outcome] * (task.label == "value" or tally.hidden_negatives > 0)
    if ids := [name for name in dict.fromkeys(read) if built_in().key(name) in tally.ids]:
        found.append(
            f"The values of {', '.join(ids)} count as ids, which no study may read. If they are not ids, list the "
            "column under the names of another variable in the mapping, and have the study read that."
        )
    if (beats := study.variables.beats) and (count := tally.excluded[NO_LEAD]):
        found.append(
            f"{count:,} beats are in records that have no lead {' or '.join(beats.leads)}. If yours has another "
            f"name, tie it to {lead_code(beats.leads[0])} in the mapping."
        )
    for (table, reason), count in findings.dropped.items():
        if reason not in (*EXPECTED, UNKNOWN_UNIT):
            found.append(f"{table}: {count:,} of {findings.read[table]:,} values were dropped: {reason}.")
    for name, units in by_variable(findings.unknown_units + tally.unknown_units).items():
        if built_in().key(name) in names:
            found.append(
                f"{name}: values in an unknown unit were dropped: {listed(units)}. Add the unit to the mapping."
            )
    for name, count in findings.mixed_units.items():
        if built_in().key(name) in names:
            found.append(f"{name}: {count:,} values fit only another unit than the one stated, and were converted.")
    for name, texts in by_variable(tally.unreadable).items():
        found.append(
            f"{name}: {texts.total():,} values are not numbers, and count as not measured: {listed(texts, 5)}."
        )
    for name, texts in by_variable(tally.unknown_levels).items():
        if texts.total() > _SUSPECT_SHARE * tally.values[name]:
            found.append(f"{name}: {texts.total():,} values are none of the study's levels: {listed(texts, 5)}.")
    for name, number in (study.variables.series | study.variables.static).items():
        wrong, values = tally.implausible[name], tally.values[name]
        if wrong > _SUSPECT_SHARE * values or wrong + tally.extreme[name] > _SUSPECT_EXTREME_SHARE * values:
            found.append(
                f"{name}: suspect unit. Of {values:,} values, {wrong:,} are implausible and {tally.extreme[name]:,} "
                f"extreme, as {number.unit or 'plain numbers'}. If yours is another unit, state it in the mapping."
            )
    return found


def listed(counts: Counter[str], most: int = _MOST_NAMED) -> str:
    named = ", ".join(f"{name!r:.50} ({count:,})" for name, count in counts.most_common(most))
    return named + (f" and {len(counts) - most:,} more" if len(counts) > most else "")


def by_variable(counts: Counter[tuple[str, str]]) -> dict[str, Counter[str]]:
    grouped: dict[str, Counter[str]] = {}
    for (name, text), count in sorted(counts.items()):
        grouped.setdefault(name, Counter())[text] = count
    return grouped
