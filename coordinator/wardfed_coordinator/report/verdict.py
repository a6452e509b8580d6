"""What a run comes to, in a few sentences."""

from collections.abc import Mapping
from typing import Any

from wardfed.analyses.analysis import analysis_of
from wardfed.reporting import model_verdict
from wardfed.reporting.notation import Notation, Verdict
from wardfed.study.schema import Study


def verdict_on(study: Study, summary: Mapping[str, Any]) -> Verdict:
    """Returns the verdict on a run that has this `summary.json`, with any cautions."""
    write = Notation(study)
    if analysis := analysis_of(study):
        return analysis.verdict(analysis.from_summary(summary), summary["sites"], write)
    verdict = model_verdict.verdict_on(summary["evaluation"], write) if summary["evaluation"] else _unevaluated(write)
    if summary["rounds"] < summary["rounds_planned"]:
        lost = f"Only {summary['rounds']:,} of {summary['rounds_planned']:,} rounds went into the model."
        return verdict._replace(cautions=[lost, *verdict.cautions])
    return verdict


def _unevaluated(write: Notation) -> Verdict:
    why = f"The sum over the held-out {write.members} was lost, or never made"
    if not write.study.evaluates:
        why = f"The study held out no {write.held_out}s (evaluation.holdout = 0)"
    reason = f"{why}, so nothing here says whether the model is good. A site can test it with “wardfed evaluate”."
    return Verdict("unsure", "The model was not evaluated", reason)
