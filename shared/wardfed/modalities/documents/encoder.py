"""Reads a whole document with the study's text encoder, for MTSAN."""

from functools import lru_cache

import numpy as np

from wardfed.modalities.clinical.encoder import NoteEncoder
from wardfed.modalities.documents.backbone import tiers_of
from wardfed.modalities.documents.reading import Section, pool_states
from wardfed.modalities.documents.settings import MOST_DOCUMENT_CHARACTERS
from wardfed.modalities.documents.tiers import COMMON_WORDS, Reading, Vocabulary
from wardfed.modalities.modality import Encoder
from wardfed.study.schema import Study


class DocumentEncoder:
    """Encodes each document alone, so that none can change how another is read."""

    def __init__(self, encoder: Encoder, study: Study) -> None:
        tiers = tiers_of(study)
        assert tiers is not None and isinstance(encoder, NoteEncoder)
        self._encoder, self._features = encoder, tiers.features

    def read(self, text: str) -> Reading | None:
        """Returns the text's encoded sentences and words, or None if it is too long, has no word, or fails."""
        if len(text) > MOST_DOCUMENT_CHARACTERS:
            return None
        try:
            reading = self._read(text)
        except Exception:  # An error that some word sets off would tell that a document has that word.
            return None
        return reading if len(reading.pieces) and np.isfinite(reading.sums).all() else None

    def _read(self, text: str) -> Reading:
        first = self._encoder.tokenizer.encode(text)
        pieces = first, *first.overflowing
        owns = [np.flatnonzero(np.equal(piece.special_tokens_mask, 0)) for piece in pieces]
        sections = [
            Section(np.array(piece.ids)[own], np.array(piece.offsets)[own], np.array(piece.word_ids)[own].astype(int))
            for piece, own in zip(pieces, owns, strict=True)
        ]
        states = (self._encoder.states(piece.ids).numpy()[own] for piece, own in zip(pieces, owns, strict=True))
        return pool_states(text, sections, states, _vocabulary(self._encoder), self._features)


@lru_cache(2)
def _vocabulary(encoder: NoteEncoder) -> Vocabulary:
    return Vocabulary.of(encoder.piece_vectors, encoder.tokenizer.encode(COMMON_WORDS, add_special_tokens=False).ids)
