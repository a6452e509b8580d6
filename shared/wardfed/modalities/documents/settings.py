"""What a study of documents says about its three tiers."""

import math
from typing import Annotated, Literal

from pydantic import Field

from wardfed.settings import AnyCase, Settings
from wardfed.study.variables import Variables

MOST_DOCUMENT_CHARACTERS = 1_000_000

Tier = Annotated[Literal["sections", "sentences", "words"], AnyCase]


class Mtsan(Settings):
    """The `[model.mtsan]` table."""

    tiers: list[Tier] = Field(default=["sections", "sentences", "words"], max_length=3)
    # Each tier's nodes. In a longer document, neighbours share one.
    sections: int = Field(default=8, ge=1, le=64)
    sentences: int = Field(default=24, ge=1, le=256)
    words: int = Field(default=56, ge=1, le=512)
    features: int = Field(default=48, ge=4, le=512)  # Of a node, after a fixed projection of the encoder's.
    keep: float = Field(default=0.5, gt=0, le=1)  # The share of sentence and word nodes that top-k pooling keeps.
    window: int = Field(default=2, ge=0, le=256)  # Nodes to either side, in a sentence's local scope.
    threshold: float = Field(default=0.5, ge=0, lt=1)  # There, a link below this share of the strongest is cut.
    buckets: int = Field(default=4096, ge=0, le=2**16)  # For the counts of word pieces. 0: no lexical path.

    @property
    def nodes(self) -> list[int]:
        """The number of section, sentence and word nodes."""
        return [self.sections, self.sentences, self.words]

    def kept(self, nodes: int) -> int:
        """Returns how many of a tier's nodes top-k pooling keeps."""
        return math.ceil(self.keep * nodes)

    def lexical_width(self, variables: Variables) -> int:
        """Returns the number of lexical features: the counts, two sets of peaks, and the length."""
        assert variables.notes is not None
        return self.buckets and self.buckets + 2 * variables.notes.width + 1

    def token_shape(self, variables: Variables) -> tuple[int, int]:
        """Returns the shape of a document's tokens: a row for each node, and then the lexical rows.

        A node's row ends in its section's number, or in 0 if it is padding.
        """
        width = self.features + 1
        return sum(self.nodes) + math.ceil(self.lexical_width(variables) / width), width
