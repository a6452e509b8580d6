"""From events to one example for each heartbeat. It depends only on its own record's events and the study."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from wardfed.data.cohort.labels import NO_OUTCOME, STRANGE_OUTCOME
from wardfed.data.cohort.study_events import StudyEvents, level_position
from wardfed.data.cohort.tally import Tally
from wardfed.data.rules.ids import OTHER_ID
from wardfed.dictionary.lookup import built_in
from wardfed.modalities.ecg.events import AFTER_GAP, as_millivolts, lead_code
from wardfed.modalities.ecg.settings import Beats
from wardfed.models.inputs import Examples, summary_width, token_shape
from wardfed.study.schema import Study

NO_LEAD = "the record has none of the study's leads"
INVALID_SAMPLES = "the beat has samples that are missing or marked as invalid"

_KEYS = ["subject_id", "time"]


class _Record(NamedTuple):
    beats: pl.DataFrame  # All of them, in the order of time.
    kept: np.ndarray
    first: np.ndarray  # The samples of those that are kept.
    second: np.ndarray
    is_example: np.ndarray  # Of those that are kept.

    @property
    def examples(self) -> pl.DataFrame:
        return self.beats.filter(self.kept).filter(self.is_example)


def beat_examples(events: pl.DataFrame, study: Study, tally: Tally, *, labelled: bool) -> Examples:
    """Builds an example for each usable beat.

    Each beat is a unit of its own in `patients`, and `patient_ids` names the person.
    """
    from wardfed.modalities.ecg.measuring import measure_beats  # SciPy is slow to load, and only beats need it here.

    shapes = (summary_width(study),), token_shape(study)
    parts = [_examples(_NO_BEATS, *(np.zeros((0, *shape)) for shape in shapes))]
    for record in _records(events, study, tally, labelled):
        times = record.beats["time"].to_physical().to_numpy()
        seconds, after_gap = (times - times[0]) / 1e6, record.beats[AFTER_GAP].is_not_null().to_numpy()
        summaries, traces = measure_beats(seconds, after_gap, record.kept, record.first, record.second)
        tokens = traces[record.is_example, : shapes[1][0], : shapes[1][1]]
        parts.append(_examples(record.examples, summaries[record.is_example], tokens))
    return Examples.joined(parts)


def beat_cohort(events: pl.DataFrame, study: Study, tally: Tally) -> pl.DataFrame:
    """Returns the `subject_id`, `id` and `label` of each example that has a label."""
    records = _records(events, study, tally, labelled=True)
    return pl.concat([_NO_BEATS, *(record.examples.select(_NO_BEATS.columns) for record in records)])


def missing_leads(study: Study, tally: Tally) -> list[str]:
    """Returns a problem for `site check`, if some records have none of the study's leads."""
    if not (count := tally.excluded[NO_LEAD]):
        return []
    leads = _settings(study).leads
    return [
        f"{count:,} beats are in records that have no lead {' or '.join(leads)}. If yours has another name, tie it to "
        f"{lead_code(leads[0])} in the mapping."
    ]


def _settings(study: Study) -> Beats:
    assert isinstance(study.variables.signal, Beats)
    return study.variables.signal


_NO_BEATS = pl.DataFrame(schema={"subject_id": pl.String, "id": pl.String, "label": pl.Float32})


def _examples(beats: pl.DataFrame, summaries: np.ndarray, tokens: np.ndarray) -> Examples:
    return Examples(
        ids=beats["id"].to_numpy(),
        patients=np.arange(len(beats)),
        summaries=summaries.astype(np.float32),
        tokens=tokens.astype(np.float32),
        labels=beats["label"].to_numpy().astype(np.float32),
        patient_ids=beats["subject_id"].to_numpy(),
    )


def _records(events: pl.DataFrame, study: Study, tally: Tally, labelled: bool) -> Iterator[_Record]:
    settings = _settings(study)
    leads = [[lead_code(name) for name in names] for names in (settings.leads, settings.second_leads)]
    for beats in _beats(events, study, tally, [*leads[0], *leads[1]], labelled).partition_by("subject_id", "record"):
        first_lead, second_lead = (next((one for one in some if beats[one].count()), None) for some in leads)
        if first_lead is None:
            tally.excluded[NO_LEAD] += len(beats)
            continue
        first, kept = as_millivolts(beats[first_lead])
        second, has_second = as_millivolts(beats[second_lead or first_lead])
        second = np.where(has_second[:, None], second, first)
        problem = beats["problem"].filter(kept)
        tally.values[settings.code] += len(problem)
        tally.excluded += {
            INVALID_SAMPLES: len(beats) - len(problem),
            **dict(problem.drop_nulls().value_counts().rows()),
        }
        if kept.any():
            yield _Record(beats, kept, first[kept], second[kept], problem.is_null().to_numpy())


def _beats(events: pl.DataFrame, study: Study, tally: Tally, leads: list[str], labelled: bool) -> pl.DataFrame:
    """Returns a row for each beat: its `id`, `record`, `label` or `problem`, each lead, and `AFTER_GAP`."""
    task, counts = study.task, dict(events["code"].value_counts().rows())
    study_events = StudyEvents(events, study, Tally())  # Its counts know nothing of leads.

    def named(name: str) -> pl.DataFrame:
        """Returns one event for each time, chosen so that the order of the rows does not matter."""
        own = study_events.named(name).drop_nulls("time")
        return own.group_by(_KEYS).agg(pl.col("numeric_value", "text_value").max())

    beats = study_events.index_events.drop_nulls("time").group_by(_KEYS).agg(pl.col("id").max()).sort(_KEYS)
    nameless = pl.format("{}:{}", "subject_id", pl.int_range(1, pl.len() + 1).over("subject_id"))
    beats = beats.select(*_KEYS, id=pl.coalesce("id", nameless))
    beats = beats.with_columns(record=pl.col("id").str.extract(r"(?s)^(.*):"))
    for code in dict.fromkeys([*leads, AFTER_GAP]):
        texts = named(code).select(*_KEYS, pl.col("text_value").alias(code))
        beats = beats.join(texts, on=_KEYS, how="left", maintain_order="left")
    labels = named(task.outcome).select(*_KEYS, label=level_position(task.class_levels).cast(pl.Float32), is_given=True)
    beats = beats.join(labels if labelled else labels.clear(), on=_KEYS, how="left", maintain_order="left")

    used = set(map(built_in().key, [*study.codes, *leads, AFTER_GAP, OTHER_ID]))
    tally.unused.update({code: count for code, count in counts.items() if built_in().key(code) not in used})
    tally.present.update([task.index_event] if len(beats) else [])
    tally.patients += (patients := events["subject_id"].n_unique())
    tally.without_index += patients - beats["subject_id"].n_unique()
    reason = pl.when("is_given").then(pl.lit(STRANGE_OUTCOME)).otherwise(pl.lit(NO_OUTCOME))
    return beats.with_columns(problem=pl.when(pl.col("label").is_null() & labelled).then(reason))
