"""Cuts a document into sentences and words, and gathers the encoder's states for each, a section at a time."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from wardfed.modalities.documents.tiers import Floats, Integers, Reading, Vocabulary, projected, run_numbers, run_starts

_SENTENCE_END = re.compile(r"""[.!?]["')]?[\s,]|\n[ \t>]*\n""")
_LEAST_PIECES, _MOST_PIECES = 6, 96  # Of a sentence. The least joins "Dr." to what follows, and bounds memory.


class Section(NamedTuple):
    """The word pieces that the encoder reads at once, without its special tokens."""

    pieces: Integers
    spans: Integers
    words: Integers


def pool_states(
    text: str, sections: Sequence[Section], states: Iterable[Floats], vocabulary: Vocabulary, features: int
) -> Reading:
    """Pools each section's hidden `states` by sentence and by word. Words are projected to `features`."""
    pieces, spans = np.concatenate([one.pieces for one in sections]), np.concatenate([one.spans for one in sections])
    sentences = _sentence_numbers(text, spans[:, 0])
    parts, done = [], 0
    for number, (section, own_states) in enumerate(zip(sections, states, strict=True)):
        own = sentences[done : (done := done + len(section.pieces))]
        starts, words = run_starts(own), run_starts(run_numbers(section.words) + own)
        parts.append(
            (
                own[starts],
                np.full(len(starts), number),
                np.add.reduceat(own_states, starts),
                np.maximum.reduceat(own_states, starts),
                projected(np.add.reduceat(own_states, words), features),
                np.linalg.norm(vocabulary.vectors[section.pieces[words]], axis=1),
                own[words],
            )
        )
    numbers, homes, sums, peaks, word_states, rarities, word_sentences = map(np.concatenate, zip(*parts, strict=True))
    whole, firsts = run_starts(numbers), run_starts(sentences)  # A sentence can run on into the next section.
    return Reading(
        vocabulary=vocabulary,
        spans=np.column_stack([spans[firsts, 0], np.maximum.reduceat(spans[:, 1], firsts)]),
        sections=homes[whole],
        sums=np.add.reduceat(sums, whole),
        peaks=np.maximum.reduceat(peaks, whole),
        pieces=pieces,
        piece_sentences=sentences,
        words=word_states,
        word_rarities=rarities,
        word_sentences=word_sentences,
    )


def _sentence_numbers(text: str, starts: Integers) -> Integers:
    """Returns the sentence of each word piece, given the characters at which the pieces begin."""
    ends = [found.end() for found in _SENTENCE_END.finditer(text)]
    follows_end = np.diff(np.searchsorted(ends, starts, side="right"), prepend=0) > 0
    begins, length = np.zeros(len(starts), np.intp), 0
    for at, follows in enumerate(follows_end.tolist()):
        if length >= (_LEAST_PIECES if follows else _MOST_PIECES):
            begins[at], length = 1, 0
        length += 1
    return begins.cumsum()
