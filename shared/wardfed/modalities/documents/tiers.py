"""From what the encoder read in a document of any length to MTSAN's inputs, whose size is fixed."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from wardfed.digests import digest_of
from wardfed.modalities.documents.backbone import tiers_of
from wardfed.privacy.randomness import keyed_uniforms
from wardfed.study.schema import Study

Floats = NDArray[np.float32]
Integers = NDArray[np.intp]

# The lengths of the lexical path's parts. With Adam, a longer part learns faster.
_COUNTS_NORM, _PEAKS_NORM, _USUAL_PEAKS_NORM = 4.0, 3.0, 10.0
_USUAL_PIECES, _USUAL_RARE_PIECES = 330, 120
COMMON_WORDS = (
    "the of and to a in is that for it on with as was be by at this have from or you I we not are will . , - ' : ( ) /"
)


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """The encoder's embedding of each word piece, for the lexical features."""

    vectors: Floats  # The encoder's own for each word piece, out of context.
    usual_peaks: Floats  # Their maximum over a typical text. It is a centre that costs no privacy.

    @classmethod
    def of(cls, vectors: Floats, common_pieces: list[int]) -> "Vocabulary":
        """Works out the usual peaks from the embeddings and some common word pieces, without any site's text."""
        texts = vectors[len(vectors) % _USUAL_RARE_PIECES :].reshape(_USUAL_RARE_PIECES, -1, vectors.shape[1])
        return cls(vectors, np.maximum(texts.max(0), vectors[common_pieces].max(0)).mean(0))


@dataclass(frozen=True, repr=False)
class Reading:
    """One encoded document.

    A section is what the encoder reads at once. A sentence belongs to the one in which it begins.
    """

    vocabulary: Vocabulary
    # Of each sentence:
    spans: Integers  # Where it begins and ends in the text.
    sections: Integers
    sums: Floats  # Over the states of its word pieces.
    peaks: Floats
    # Of each word piece:
    pieces: Integers
    piece_sentences: Integers
    # Of each word:
    words: Floats  # Already projected, to save memory.
    word_rarities: Floats  # The length of its vector out of context, which grows as a word gets rarer.
    word_sentences: Integers

    def without(self, sentences: range) -> "Reading":
        """Returns the reading with these sentences left out. The others keep the states that they had beside them."""
        is_kept = np.ones(len(self.spans), np.bool_)
        is_kept[sentences] = False
        number, pieces, words = is_kept.cumsum() - 1, is_kept[self.piece_sentences], is_kept[self.word_sentences]
        return replace(
            self,
            **{name: getattr(self, name)[is_kept] for name in ("spans", "sections", "sums", "peaks")},
            pieces=self.pieces[pieces],
            piece_sentences=number[self.piece_sentences[pieces]],
            words=self.words[words],
            word_rarities=self.word_rarities[words],
            word_sentences=number[self.word_sentences[words]],
        )


def inputs_of(reading: Reading, study: Study) -> tuple[Floats, Floats]:
    """Returns the mean embedding at unit length, and the tokens."""
    shape = tiers_of(study)
    assert shape is not None
    tokens = np.zeros(shape.token_shape(study.variables), np.float32)
    *tiers, lexical = np.split(tokens, np.cumsum(shape.nodes))
    section = _dealt(run_numbers(reading.sections), shape.sections)  # The node of each sentence's section.
    sections = run_starts(section)
    sentences = run_starts(_dealt(np.arange(len(section)), shape.sentences))
    runs = _dealt(np.arange(len(reading.words)), shape.words)
    words = np.lexsort((-reading.word_rarities, runs))[run_starts(runs)]  # The rarest of each run.
    nodes = (
        (projected(np.add.reduceat(reading.sums, sections), shape.features), section[sections]),
        (projected(_level(np.maximum.reduceat(reading.peaks, sentences)), shape.features), section[sentences]),
        (reading.words[words], section[reading.word_sentences[words]]),
    )
    for tier, (features, members) in zip(tiers, nodes, strict=True):
        tier[: len(members)] = np.column_stack([_unit(features) * shape.features**0.5, members + 1])
    if shape.buckets:
        lexical.ravel()[: shape.lexical_width(study.variables)] = _lexical(reading, shape.buckets)
    return _unit(reading.sums.sum(0)), tokens


def _lexical(reading: Reading, buckets: int) -> Floats:
    """Returns features that keep one telling word of a long text, which a mean or a few dozen nodes would lose."""
    pieces, counts = np.unique(reading.pieces, return_counts=True)
    vectors, usual = reading.vocabulary.vectors[pieces], reading.vocabulary.usual_peaks
    weights = (1 + np.log(counts)) * np.linalg.norm(vectors, axis=1)
    signed = _signs("counts", len(reading.vocabulary.vectors))[pieces] * _unit(weights)
    parts = (
        _COUNTS_NORM * np.bincount(pieces % buckets, signed, buckets),
        _USUAL_PEAKS_NORM * (vectors.max(0) - usual) / max(np.linalg.norm(usual), 1e-12),
        _PEAKS_NORM * _unit(_level(reading.peaks.max(0))),
        [np.log(len(reading.pieces) / _USUAL_PIECES)],
    )
    return np.concatenate(parts, dtype=np.float32)


def projected(states: Floats, features: int) -> Floats:
    """Projects states to `features` dimensions, by random signs that are the same at every site."""
    return states @ _signs("projection", states.shape[1] * features).reshape(-1, features)


def run_starts(values: Integers) -> Integers:
    """Returns where each run of equal values begins. The values must not be negative."""
    return np.flatnonzero(np.diff(values, prepend=-1))


def run_numbers(values: Integers) -> Integers:
    """Numbers the runs of equal values from 0, and returns each value's run. The values must not be negative."""
    numbers: Integers = np.cumsum(np.diff(values, prepend=-1) != 0) - 1
    return numbers


def _dealt(numbers: Integers, nodes: int) -> Integers:
    """Spreads numbers that rise from 0 evenly over at most so many nodes."""
    count = int(numbers[-1]) + 1
    return numbers * min(nodes, count) // count


@functools.lru_cache(8)
def _signs(purpose: str, count: int) -> Floats:
    return np.where(keyed_uniforms(digest_of("tiers", purpose), count) < 0.5, -1, 1).astype(np.float32)


def _level(rows: Floats) -> Floats:
    """Centres each row, since all peaks rise with a text's length."""
    levelled: Floats = rows - rows.mean(-1, keepdims=True)
    return levelled


def _unit(rows: Floats) -> Floats:
    unit: Floats = rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-12)
    return unit
