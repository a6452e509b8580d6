"""The shared state with its history: what a site stores after each sum, and passes to one that is behind."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wardfed.arrays import pack, unpack_all
from wardfed.digests import digest_of
from wardfed.history import History
from wardfed.learning.state import State

_FORMAT_VERSION = 2  # Format 1 has a fixed set of entries, and is read in the same way.


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A state, and the sums that went into it."""

    state: State
    history: History

    @cached_property
    def digest(self) -> bytes:
        """The hash of state and history. Sites compare it after each sum, and sign it for one that is behind."""
        return digest_of("checkpoint", self.state.digest, self.history.to_bytes())

    def to_bytes(self) -> bytes:
        """Returns the checkpoint in the form in which it is stored and sent."""
        history = np.frombuffer(self.history.to_bytes(), np.uint8)
        return pack({**self.state, "history": history}, _FORMAT_VERSION)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        """Reads what `to_bytes` wrote, and raises ValueError if it is damaged.

        Shapes and types are fixed here, since the digest does not cover them.
        """
        entries = unpack_all(content, _FORMAT_VERSION)
        history = entries.pop("history", np.zeros(0))
        if any(entry.ndim != 1 or entry.dtype != np.float64 for entry in entries.values()):
            raise ValueError("a state is made of float64 vectors")
        return cls(State(entries), History.model_validate_json(history.tobytes()))
