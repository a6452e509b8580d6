"""Weights for training to start from. They stand in the study, so its digest pins them and no site needs a file."""

import base64
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from wardfed.settings import Settings

MOST_STARTING_WEIGHTS = 150_000  # With the rest of a study, they must fit in a settings file.
_HEAVIEST = 1e6


class WarmStart(Settings):
    """The weights that training starts from, with the digest of the model that they came from."""

    source: str = Field(pattern=r"^[0-9a-f]{64}$")  # The digest of the model that they came from.
    weights: str = Field(max_length=MOST_STARTING_WEIGHTS * 16 // 3)  # Little-endian float32, in base64.

    @classmethod
    def of(cls, source: bytes, weights: NDArray[np.float64]) -> Self:
        """Encodes a flat vector of weights as float32. `source` is their model's digest."""
        table = {"source": source.hex(), "weights": base64.b64encode(weights.astype("<f4").tobytes()).decode()}
        return cls.checked(table, "training.init")

    def vector(self) -> NDArray[np.float64]:
        """Decodes the weights into a flat float64 vector."""
        return np.frombuffer(base64.b64decode(self.weights, validate=True), "<f4").astype(np.float64)

    @model_validator(mode="after")
    def _weights_are_numbers(self) -> Self:
        if not (abs(self.vector()) <= _HEAVIEST).all():
            raise ValueError("the weights are damaged")
        return self
