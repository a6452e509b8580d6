"""ECG recordings: each heartbeat is an example, and the unit of privacy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wardfed.modalities.ecg.settings import Beats
from wardfed.modalities.modality import Encoder, Modality
from wardfed.models.inputs import Examples

if TYPE_CHECKING:
    import polars as pl

    from wardfed.data.cohort.tally import Tally
    from wardfed.explanation.explainer import Explainer
    from wardfed.results.model import TrainedModel


class Ecg(Modality):
    """The modality of the studies that have `[variables.beats]`."""

    signal_type = Beats

    def examples(
        self, events: pl.DataFrame, tally: Tally, *, labelled: bool, at_present: bool, encoder: Encoder | None
    ) -> Examples:
        from wardfed.modalities.ecg.features import beat_examples

        return beat_examples(events, self.study, tally, labelled=labelled)

    def labels(self, events: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        from wardfed.modalities.ecg.features import beat_cohort

        return beat_cohort(events, self.study, tally)

    def explainer(self, model: TrainedModel) -> Explainer:
        from wardfed.modalities.ecg.explainer import BeatExplainer

        return BeatExplainer(model)

    def problems(self, tally: Tally) -> list[str]:
        from wardfed.modalities.ecg.features import missing_leads

        return missing_leads(self.study, tally)

    @property
    def why_not_served(self) -> str:
        return (
            "reads ECG recordings, which `serve` does not take. "
            "Use `wardfed predict` or `wardfed explain` on the files."
        )

    @property
    def shows_remarks(self) -> bool:
        return True

    @property
    def example_noun(self) -> str:
        return "beat"

    @property
    def interval_caution(self) -> str:
        return (
            "The intervals treat beats as independent, but one person's beats are alike. With few people held out they "
            "are far too narrow, and other people's figures may differ widely."
        )
