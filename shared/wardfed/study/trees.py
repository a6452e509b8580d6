"""Boosted trees, which vote with a binary study's network."""

from typing import Self

from pydantic import Field, model_validator

from wardfed.settings import Settings

MOST_TREES = 4096
_MOST_LEVELS = 8


class Trees(Settings):
    """The `[trees]` table: the size of the boosted trees, their share of the budget, and their part in the score."""

    rounds: int = Field(default=50, ge=1, le=1000)
    growing_rounds: int | None = Field(default=None, ge=1, le=1000)  # Later rounds refit their trees, in turn.
    per_round: int = Field(default=8, ge=1, le=64)
    depth: int = Field(default=3, ge=1, le=_MOST_LEVELS)
    cliffs: int = Field(default=0, ge=0, le=4)  # Further levels, which ask the same in every tree.
    learning_rate: float = Field(default=1.8, gt=0, le=2)
    share: float = Field(default=0.7, ge=0.01, le=0.95)  # Of the budget.
    vote: float = Field(default=0.8, gt=0, le=1)

    @property
    def count(self) -> int:
        """The number of trees in the finished model. Rounds that refit add none."""
        return min(self.rounds, self.growing_rounds or self.rounds) * self.per_round

    @property
    def levels(self) -> int:
        """The number of questions in one tree."""
        return self.depth + self.cliffs

    @property
    def leaves(self) -> int:
        """The number of leaves in one tree."""
        return 1 << self.levels

    @model_validator(mode="after")
    def _count_within_limit(self) -> Self:
        if self.rounds * self.per_round > MOST_TREES:
            raise ValueError(f"rounds × per_round must be at most {MOST_TREES:,}")
        if self.levels > _MOST_LEVELS:
            raise ValueError(f"depth and cliffs must add up to at most {_MOST_LEVELS}")
        return self
