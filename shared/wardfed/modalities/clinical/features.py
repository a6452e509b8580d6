"""From events to a network's inputs. A patient's rows depend only on that patient's events and the study."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.data.cohort.selection import select_cohort
from wardfed.data.cohort.study_events import StudyEvents
from wardfed.data.cohort.tally import Tally
from wardfed.data.columns import where
from wardfed.modalities.clinical.numbers import Readings, fill_summaries, fill_tokens, ramps
from wardfed.modalities.clinical.timeline import Timeline
from wardfed.modalities.clinical.words import Encoder, first_values, mean_embeddings, multi_hot, one_hot, read_documents
from wardfed.modalities.ecg.features import beat_examples
from wardfed.models.inputs import ELAPSED_HOURS, Examples, FeatureLayout, token_shape
from wardfed.study.schema import Study

_ELAPSED_WEIGHT = 2.0


def build_examples(
    events: pl.DataFrame | Iterable[pl.DataFrame],
    study: Study,
    *,
    labelled: bool = True,
    at_present: bool = False,
    encoder: Encoder | None = None,
    tally: Tally | None = None,
) -> Examples:
    """Never fails on what the events hold: a value that cannot be used counts as not measured.

    The study sees no id: they only name the examples.
    `events` may come in parts that each hold whole patients. Without `encoder`, notes only count as present.
    `labelled` and `at_present` are those of `select_cohort`.
    """
    parts = [events] if isinstance(events, pl.DataFrame) else events
    tally, examples = tally or Tally(), []
    if study.variables.beats:
        return Examples.joined([beat_examples(part, study, tally, labelled=labelled) for part in parts])
    for part in parts:
        study_events = StudyEvents(part, study, tally)
        cohort = select_cohort(study_events, study, tally, labelled=labelled, at_present=at_present)
        examples.append(_examples(study_events, cohort, study, encoder, tally))
    return Examples.joined(examples)


def _examples(
    events: StudyEvents, cohort: pl.DataFrame, study: Study, encoder: Encoder | None, tally: Tally
) -> Examples:
    summaries = np.zeros((len(cohort), FeatureLayout(study).width), dtype=np.float32)
    tokens = np.zeros((len(cohort), *token_shape(study)), dtype=np.float32)
    done = 0
    for some in events.in_slices(cohort):
        rows = slice(done, done := done + len(some))
        if rows.start:
            some = some.with_columns(pl.col("window") - pl.col("window").first())
        _fill(summaries[rows], tokens[rows], events, some, study, encoder, tally)
    return Examples(
        ids=cohort["id"].to_numpy(),
        patients=cohort["subject_id"].rle_id().to_numpy().astype(np.int64),
        summaries=summaries,
        tokens=tokens,
        labels=cohort["label"].to_numpy().astype(np.float32),
        patient_ids=cohort["subject_id"].to_numpy(),
    )


def _fill(
    summaries: NDArray[np.float32],
    tokens: NDArray[np.float32],
    events: StudyEvents,
    cohort: pl.DataFrame,
    study: Study,
    encoder: Encoder | None,
    tally: Tally,
) -> None:
    variables, layout = study.variables, FeatureLayout(study)
    reads_documents = study.trains and study.model.kind == "mtsan"
    timeline = Timeline(cohort, study.task.is_hourly)
    windows = cohort.filter(pl.col("window").is_first_distinct()) if study.task.is_hourly else cohort
    values = timeline.seen(events.in_windows(windows, variables.names))
    tally.seen.update(dict(zip(variables.names, np.bincount(values["variable"].to_numpy()).tolist(), strict=False)))
    if variables.numbers:
        readings = Readings.scaled(values, study, tally)
        fill_summaries(summaries, readings, timeline, study)
        if not reads_documents:
            fill_tokens(tokens, readings, timeline, study)
    categories = range(len(variables.numbers), len(variables.numbers) + len(variables.categories))
    others = first_values(values, categories).partition_by("variable", as_dict=True) if categories else {}
    if variables.texts:
        others |= where(values, values["variable"] >= categories.stop).partition_by("variable", as_dict=True)
    for variable, name in list(enumerate(variables.names))[categories.start :]:
        # Even without values, since a fault of the study's must not show whether anyone has one.
        own = others.get((variable,), values.clear())
        if category := variables.categories.get(name):
            summaries[:, layout.levels[name]] = one_hot(own, name, category.levels, timeline, tally) * category.weight
        elif codes := variables.codes.get(name):
            summaries[:, layout.levels[name]] = multi_hot(own, name, codes, timeline, tally) * codes.weight
        elif notes := variables.notes:
            tally.values[name] += own["text_value"].count()
            means, summaries[:, layout.has_notes] = (
                read_documents(own, tokens, study, encoder, tally)
                if reads_documents
                else mean_embeddings(own, notes.width, encoder, timeline)
            )
            summaries[:, layout.embedding] = notes.weight * means
    if study.task.is_hourly:
        summaries[:, layout.elapsed] = _ELAPSED_WEIGHT * ramps(timeline.hours, ELAPSED_HOURS)
    if not reads_documents:  # Files come in the order of their classes' folders.
        summaries[:, layout.earlier] = np.log1p(cohort["earlier"].to_numpy())[:, None]
