"""From events to a network's inputs, for a study of any modality."""

from collections.abc import Iterable

import polars as pl

from wardfed.data.cohort.tally import Tally
from wardfed.modalities.modality import Encoder, modality_of
from wardfed.models.inputs import Examples
from wardfed.study.schema import Study


def build_examples(
    events: pl.DataFrame | Iterable[pl.DataFrame],
    study: Study,
    *,
    labelled: bool = True,
    at_present: bool = False,
    encoder: Encoder | None = None,
    tally: Tally | None = None,
) -> Examples:
    """Builds the study's examples. It never fails on what the events hold: an unusable value counts as not measured.

    The study sees no id: they only name the examples.
    `events` may come in parts that each hold whole patients. Without `encoder`, notes only count as present.
    `labelled` and `at_present` are those of `select_cohort`.
    """
    parts = [events] if isinstance(events, pl.DataFrame) else events
    modality, tally = modality_of(study), tally or Tally()
    return Examples.joined(
        [modality.examples(part, tally, labelled=labelled, at_present=at_present, encoder=encoder) for part in parts]
    )
