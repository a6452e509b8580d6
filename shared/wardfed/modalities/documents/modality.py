"""Documents: each example is a text, which MTSAN reads in tiers, and any other backbone as one embedding."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wardfed.errors import UserError
from wardfed.modalities.clinical.modality import Clinical, reads_rows
from wardfed.modalities.documents.backbone import tiers_of
from wardfed.modalities.modality import Encoder
from wardfed.models.inputs import Examples
from wardfed.study.schema import Study

if TYPE_CHECKING:
    import polars as pl

    from wardfed.data.cohort.tally import Tally
    from wardfed.explanation.explainer import Explainer
    from wardfed.results.model import TrainedModel

DOCUMENT_AS_UNIT = (
    "A document that is filed under no patient counts as a patient of its own. A person who appears in several such "
    "documents counts once for each, and is less protected."
)


class Documents(Clinical):
    """The modality of the studies that use MTSAN, and of those that read nothing but the text in each row."""

    @classmethod
    def claims(cls, study: Study) -> bool:
        variables = study.variables
        return bool(tiers_of(study) or (variables.notes and len(variables.names) == 1 and reads_rows(study.task)))

    def examples(
        self, events: pl.DataFrame, tally: Tally, *, labelled: bool, at_present: bool, encoder: Encoder | None
    ) -> Examples:
        from wardfed.modalities.documents.features import DocumentFeatures

        if not (self.study.runs_network and tiers_of(self.study)):
            return super().examples(events, tally, labelled=labelled, at_present=at_present, encoder=encoder)
        return DocumentFeatures(self.study, tally, encoder).examples(events, labelled=labelled, at_present=at_present)

    def explainer(self, model: TrainedModel) -> Explainer:
        if tiers_of(self.study):
            raise UserError("A document's class is explained by its sentences. Run: wardfed screen MODEL PATH")
        return super().explainer(model)

    @property
    def why_not_served(self) -> str | None:
        if not tiers_of(self.study):
            return None
        return "reads documents, which `serve` does not take. Use `wardfed predict` or `wardfed screen` on the files."

    @property
    def shows_remarks(self) -> bool:
        return True

    @property
    def example_noun(self) -> str:
        return "document"

    @property
    def unit_noun(self) -> str:
        return "document" if self.study.task.examples == "first" else super().unit_noun

    @property
    def held_out_noun(self) -> str:
        return self.unit_noun

    @property
    def unit_caution(self) -> str:
        return DOCUMENT_AS_UNIT
