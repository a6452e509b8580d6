"""What all sites hold in common between two sums."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wardfed.digests import digest_of
from wardfed.models.inputs import summary_width
from wardfed.models.weights import initial_weights
from wardfed.study.schema import Study

Vector = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class State:
    """A function of the study and of opened totals only.

    Update it with elementwise + − × ÷ and √ alone. IEEE 754 fixes those to the last bit, whereas
    reductions, powers, `exp` and `log` differ between CPUs, and one differing bit would stop the run.
    """

    weights: Vector
    centre: Vector
    patients: Vector  # The noisy total over all sites, one number. Only `fedavg` fills it.
    first_moment: Vector
    second_moment: Vector
    decay_powers: Vector  # Adam's β1^t and β2^t.

    @classmethod
    def initial(cls, study: Study) -> "State":
        weights = initial_weights(study)
        zeros = np.zeros_like(weights)
        return cls(weights, np.zeros(summary_width(study)), np.zeros(1), zeros, zeros, np.ones(2))

    @cached_property
    def digest(self) -> bytes:
        return digest_of("state", *(getattr(self, part.name).astype("<f8").tobytes() for part in fields(self)))
