"""Clinical records: series, static numbers, categories, codes and notes, in a window around an index event."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wardfed.modalities.modality import Encoder, Modality
from wardfed.models.inputs import Examples
from wardfed.tasks.task import Task

if TYPE_CHECKING:
    import polars as pl

    from wardfed.data.cohort.tally import Tally
    from wardfed.explanation.explainer import Explainer
    from wardfed.results.model import TrainedModel


class Clinical(Modality):
    """The modality of clinical records, which has every study that no other modality claims."""

    def examples(
        self, events: pl.DataFrame, tally: Tally, *, labelled: bool, at_present: bool, encoder: Encoder | None
    ) -> Examples:
        from wardfed.modalities.clinical.features import ClinicalFeatures

        return ClinicalFeatures(self.study, tally, encoder).examples(events, labelled=labelled, at_present=at_present)

    def labels(self, events: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        from wardfed.data.cohort.selection import select_cohort
        from wardfed.data.cohort.study_events import StudyEvents

        return select_cohort(StudyEvents(events, self.study, tally), self.study, tally, labelled=True)

    def explainer(self, model: TrainedModel) -> Explainer:
        from wardfed.modalities.clinical.explainer import ClinicalExplainer

        return ClinicalExplainer(model)

    @property
    def why_not_served(self) -> str | None:
        return None

    @property
    def example_noun(self) -> str:
        each = "row" if reads_rows(self.study.task) else "stay"
        return {"first": "patient", "each": each, "hourly": "patient-hour"}[self.study.task.examples]


def reads_rows(task: Task) -> bool:
    """Says whether an example is one row of a table, with no window around it."""
    return task.index_event == "row" and not task.span_hours
