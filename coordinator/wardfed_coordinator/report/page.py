"""One page that needs no other file, runs no script and makes no request."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wardfed.modalities.nouns import DOCUMENT_AS_UNIT, model_name, reads_documents
from wardfed.pages import Pages
from wardfed.privacy.units import SMALLER_UNITS
from wardfed_coordinator.report import guarantee, plots
from wardfed_coordinator.report.notation import Notation, counted, in_decimals
from wardfed_coordinator.report.verdict import verdict_on

if TYPE_CHECKING:
    from wardfed_coordinator.runs.outputs import Outcome

_PAGES = Pages(__package__, counted=counted, in_decimals=in_decimals, guarantee=guarantee, plots=plots)


def report_html(outcome: Outcome) -> str:
    study, summary = outcome.model.study, outcome.summary()
    return _PAGES.render(
        "page.html",
        study=study,
        model_name=model_name(study),
        summary=summary,
        privacy=outcome.model.privacy,
        evaluation=summary.get("evaluation"),
        comparison=outcome.comparison,
        verdict=verdict_on(study, summary),
        attendance=outcome.attendance,
        write=Notation(study),
        smaller_unit=SMALLER_UNITS.get(study.privacy.unit),
        document_as_unit=reads_documents(study) and DOCUMENT_AS_UNIT,
    )
