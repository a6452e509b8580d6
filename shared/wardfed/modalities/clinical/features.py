"""From events to a network's inputs. A patient's rows depend only on that patient's events and the study."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.data.cohort.selection import select_cohort
from wardfed.data.cohort.study_events import StudyEvents
from wardfed.data.cohort.tally import Tally
from wardfed.data.columns import where
from wardfed.modalities.clinical.numbers import Readings, fill_summaries, fill_tokens, ramps
from wardfed.modalities.clinical.timeline import Timeline
from wardfed.modalities.clinical.words import first_values, mean_embeddings, multi_hot, one_hot
from wardfed.modalities.modality import Encoder
from wardfed.models.inputs import ELAPSED_HOURS, Examples, FeatureLayout, token_shape
from wardfed.study.schema import Study
from wardfed.study.variables import Notes

ELAPSED_WEIGHT = 2.0


class ClinicalFeatures:
    """Selects a study's cohort, and fills in each example's summaries and tokens."""

    counts_earlier = True  # Whether the order of a patient's examples is a feature.

    def __init__(self, study: Study, tally: Tally, encoder: Encoder | None) -> None:
        self.study, self.tally, self.encoder = study, tally, encoder

    def examples(self, events: pl.DataFrame, *, labelled: bool, at_present: bool) -> Examples:
        """Builds the examples of some whole patients."""
        study, study_events = self.study, StudyEvents(events, self.study, self.tally)
        cohort = select_cohort(study_events, study, self.tally, labelled=labelled, at_present=at_present)
        summaries = np.zeros((len(cohort), FeatureLayout(study).width), dtype=np.float32)
        tokens = np.zeros((len(cohort), *token_shape(study)), dtype=np.float32)
        done = 0
        for some in study_events.in_slices(cohort):
            rows = slice(done, done := done + len(some))
            if rows.start:
                some = some.with_columns(pl.col("window") - pl.col("window").first())
            self._fill(summaries[rows], tokens[rows], study_events, some)
        return Examples(
            ids=cohort["id"].to_numpy(),
            patients=cohort["subject_id"].rle_id().to_numpy().astype(np.int64),
            summaries=summaries,
            tokens=tokens,
            labels=cohort["label"].to_numpy().astype(np.float32),
            patient_ids=cohort["subject_id"].to_numpy(),
        )

    def fill_tokens(self, tokens: NDArray[np.float32], readings: Readings, timeline: Timeline) -> None:
        """Puts the series into the tokens."""
        fill_tokens(tokens, readings, timeline, self.study)

    def embeddings(
        self, values: pl.DataFrame, notes: Notes, tokens: NDArray[np.float32], timeline: Timeline
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Returns one embedding for the notes that each row sees, and whether it sees any."""
        return mean_embeddings(values, notes.width, self.encoder, timeline)

    def _fill(
        self, summaries: NDArray[np.float32], tokens: NDArray[np.float32], events: StudyEvents, cohort: pl.DataFrame
    ) -> None:
        study, tally = self.study, self.tally
        variables, layout = study.variables, FeatureLayout(study)
        timeline = Timeline(cohort, study.task.is_hourly)
        windows = cohort.filter(pl.col("window").is_first_distinct()) if study.task.is_hourly else cohort
        values = timeline.seen(events.in_windows(windows, variables.names))
        counts = np.bincount(values["variable"].to_numpy(), minlength=len(variables.names))
        tally.seen.update(dict(zip(variables.names, counts.tolist(), strict=True)))
        if variables.numbers:
            readings = Readings.scaled(values, study, tally)
            fill_summaries(summaries, readings, timeline, study)
            self.fill_tokens(tokens, readings, timeline)
        categories = range(len(variables.numbers), len(variables.numbers) + len(variables.categories))
        others = first_values(values, categories).partition_by("variable", as_dict=True) if categories else {}
        if variables.texts:
            others |= where(values, values["variable"] >= categories.stop).partition_by("variable", as_dict=True)
        for variable, name in list(enumerate(variables.names))[categories.start :]:
            # Even without values, since a fault of the study's must not show whether anyone has one.
            own = others.get((variable,), values.clear())
            if category := variables.categories.get(name):
                summaries[:, layout.levels[name]] = (
                    one_hot(own, name, category.levels, timeline, tally) * category.weight
                )
            elif codes := variables.codes.get(name):
                summaries[:, layout.levels[name]] = multi_hot(own, name, codes, timeline, tally) * codes.weight
            elif notes := variables.notes:
                tally.values[name] += own["text_value"].count()
                means, summaries[:, layout.has_notes] = self.embeddings(own, notes, tokens, timeline)
                summaries[:, layout.embedding] = notes.weight * means
        if study.task.is_hourly:
            summaries[:, layout.elapsed] = ELAPSED_WEIGHT * ramps(timeline.hours, ELAPSED_HOURS)
        if self.counts_earlier:
            summaries[:, layout.earlier] = np.log1p(cohort["earlier"].to_numpy())[:, None]
