"""From events to MTSAN's inputs."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.modalities.clinical.features import ClinicalFeatures
from wardfed.modalities.clinical.numbers import Readings
from wardfed.modalities.clinical.timeline import Timeline
from wardfed.modalities.clinical.words import distinct_notes
from wardfed.modalities.documents.encoder import DocumentEncoder
from wardfed.modalities.documents.settings import MOST_DOCUMENT_CHARACTERS
from wardfed.modalities.documents.tiers import inputs_of
from wardfed.study.variables import Notes

TOO_LONG = f"the text is longer than the limit of {MOST_DOCUMENT_CHARACTERS:,} characters, and counts as missing"


class DocumentFeatures(ClinicalFeatures):
    """Builds MTSAN's examples. The notes in one window make one document, whose tiers are the tokens."""

    counts_earlier = False  # Files come in the order of their classes' folders.

    def fill_tokens(self, tokens: NDArray[np.float32], readings: Readings, timeline: Timeline) -> None:
        """Does nothing, since a document's tokens have no place for numbers."""

    def embeddings(
        self, values: pl.DataFrame, notes: Notes, tokens: NDArray[np.float32], timeline: Timeline
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        means, is_read = np.zeros((len(tokens), notes.width), np.float32), np.zeros((len(tokens), 1), bool)
        encoder = self.encoder and DocumentEncoder(self.encoder, self.study)
        for (row,), own in distinct_notes(values).group_by("window"):
            if own["text_value"].str.len_chars().cast(pl.Int64).sum() > MOST_DOCUMENT_CHARACTERS:
                self.tally.excluded[TOO_LONG] += 1
            elif encoder is None:
                is_read[row] = True
            elif reading := encoder.read("\n\n".join(own.sort("hour", "text_value")["text_value"])):
                (means[row], tokens[row]), is_read[row] = inputs_of(reading, self.study), True
        return means, is_read
