"""The shared state with its history: what a site stores after each sum, and passes to one that is behind."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wardfed.arrays import pack, unpack
from wardfed.digests import digest_of
from wardfed.history import History
from wardfed.learning.state import OPTIONAL_PARTS, PARTS, State


@dataclass(frozen=True, eq=False)
class Checkpoint:
    state: State
    history: History

    @cached_property
    def digest(self) -> bytes:
        return digest_of("checkpoint", self.state.digest, self.history.to_bytes())

    def to_bytes(self) -> bytes:
        history = np.frombuffer(self.history.to_bytes(), np.uint8)
        return pack(self.state.parts | {"history": history})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        """Raises ValueError. Shapes and types are fixed here, since the digest covers only the values."""
        history, *parts = unpack(content, "history", *PARTS, *OPTIONAL_PARTS, optional=OPTIONAL_PARTS)
        if any(part.ndim != 1 or part.dtype != np.float64 for part in parts):
            raise ValueError("a state is made of float64 vectors")
        return cls(State(*parts), History.model_validate_json(history.tobytes()))
