"""A toy modality, in one module: the strides of a walk, as their mean length and how much they vary."""

import numpy as np
import polars as pl

from wardfed.data.cohort.selection import select_cohort
from wardfed.data.cohort.study_events import StudyEvents
from wardfed.errors import UserError
from wardfed.modalities.modality import Modality
from wardfed.models.inputs import Examples, token_shape
from wardfed.study.variables import Signal


class Strides(Signal):
    """The `[variables.gait]` table."""

    code: str = "stride"
    usual_metres: float = 1.3

    @property
    def summary_names(self):
        return ["stride.mean", "stride.deviation"]


class Gait(Modality):
    signal_type = Strides

    @property
    def example_noun(self):
        return "walk"

    def examples(self, events, tally, *, labelled, at_present, encoder):
        study, signal = self.study, self.study.variables.signal
        own = StudyEvents(events, study, tally)
        cohort = select_cohort(own, study, tally, labelled=labelled, at_present=at_present)
        strides = own.in_windows(cohort, [signal.code])
        tally.values[signal.code] += strides["numeric_value"].count()
        metres = pl.col("numeric_value").clip(0, 3) - signal.usual_metres
        walks = strides.group_by("window").agg(mean=metres.mean(), deviation=metres.std())
        summaries = cohort.join(walks, on="window", how="left", maintain_order="left").select("mean", "deviation")
        return Examples(
            ids=cohort["id"].to_numpy(),
            patients=cohort["subject_id"].rle_id().to_numpy().astype(np.int64),
            summaries=summaries.fill_null(0).to_numpy().astype(np.float32),
            tokens=np.zeros((len(cohort), *token_shape(study)), np.float32),
            labels=cohort["label"].to_numpy().astype(np.float32),
            patient_ids=cohort["subject_id"].to_numpy(),
        )

    def explainer(self, model):
        raise UserError("A walk's prediction has no explanation.")
