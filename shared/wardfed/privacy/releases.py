"""What leaves a site, described apart from what it costs, so that anyone can recompute ε."""

from typing import Literal

from pydantic import Field

from wardfed.settings import Settings

Population = Literal["train", "holdout"]


class Release(Settings):
    """`count` Gaussian mechanisms, each on its own Poisson sample of one population."""

    name: str
    population: Population = "train"
    noise_multiplier: float
    sample_rate: float = 1.0
    count: int = 1
    # The chance that a patient is held out, if the accounting counts on nobody knowing who is.
    secret_share: float | None = Field(default=None, exclude_if=lambda share: share is None)


class PrivacyStatement(Settings):
    """A run's guarantee: (ε, δ) for each `unit` against so many colluders, and the releases that it covers."""

    epsilon: float
    delta: float
    unit: str
    colluders: int
    releases: list[Release]
