"""One page that needs no other file, runs no script and makes no request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wardfed.analyses.analysis import analysis_of
from wardfed.pages import Pages
from wardfed.privacy.units import SMALLER_UNITS
from wardfed.reporting.evaluation_figures import key_figures
from wardfed.reporting.evaluation_sections import sections_of
from wardfed.reporting.exhibits import Section
from wardfed.reporting.notation import Notation, counted, in_decimals
from wardfed.results.result import Result
from wardfed_coordinator.report import guarantee, joining
from wardfed_coordinator.report.attendance import Attendance
from wardfed_coordinator.report.frame import Frame
from wardfed_coordinator.report.verdict import verdict_on

if TYPE_CHECKING:
    from wardfed_coordinator.paper.folder import Paper

_PAGES = Pages(
    __package__,
    counted=counted,
    in_decimals=in_decimals,
    guarantee=guarantee,
    joining=joining,
    key_figures=key_figures,
    Frame=Frame,
)


def sections_in(summary: Mapping[str, Any], write: Notation) -> list[Section]:
    """Returns the tables and plots of a run that has this `summary.json`, whether an analysis or a model's."""
    if analysis := analysis_of(write.study):
        return analysis.sections(analysis.from_summary(summary), write)
    return sections_of(summary["evaluation"], write) if summary["evaluation"] else []


def report_html(result: Result, summary: Mapping[str, Any], attendance: Attendance, paper: Paper) -> str:
    """Returns the report on a run that has this `summary.json`."""
    study, write = result.study, Notation(result.study)
    return _PAGES.render(
        "page.html",
        study=study,
        summary=summary,
        privacy=result.privacy,
        evaluation=summary.get("evaluation"),
        sections=paper.sections,
        paper=paper,
        comparison=summary.get("comparison"),
        verdict=verdict_on(study, summary),
        attendance=attendance,
        contents={one.release.name: one.contents for one in attendance.plan.sums},
        write=write,
        smaller_unit=SMALLER_UNITS.get(study.privacy.unit),
    )
