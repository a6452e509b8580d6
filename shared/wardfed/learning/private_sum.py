"""The one thing that an algorithm defines: what a site contributes, and what the total changes."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from wardfed.learning.local import LocalData
from wardfed.learning.state import State, Vector
from wardfed.models.curves import CURVES, STEPS_TO_A_VALUE
from wardfed.models.inputs import summary_width
from wardfed.privacy.clipping import GRADIENT_ROUNDING
from wardfed.privacy.releases import Release
from wardfed.privacy.workload import ROW_VALUES, seconds_for
from wardfed.securesum.quantizer import NoisyQuantizer
from wardfed.study.schema import Study

# Noise is sized for this much more than a patient can weigh. The difference pays for the site's workload.
_SPARE = 1 + 2.0**-10
_FLOAT64_ROUNDING = 1 + 2.0**-20
# Gradients spare more, which costs no measurable accuracy and makes the padding of every round a third as large.
_GRADIENT_SHARE = 1 - 2.0**-7
_GRADIENT_LEEWAY = 1.25
_STEP_VALUES = 50_000  # Sampling and an optimizer's step take as long as this many values, however small they are.


@dataclass(frozen=True)
class PrivateSum(ABC):
    """One step of an algorithm. It owns the entries of the state that it changes, and what it keeps at a site."""

    study: Study
    release: Release  # What one contribution costs.
    length: int
    clip_norm: float  # The most that one patient weighs, before noise.

    contents: ClassVar[str]  # What it releases, in the words of the report.
    one_off: ClassVar[bool] = False  # It has no second chance, so it waits longer for its roster.
    has_fixed_work: ClassVar[bool] = False  # It does as much for a blank slot as for a patient.

    def initial_entries(self) -> dict[str, Vector]:
        """Returns its own entries of the first state. They stay so if the sum is lost."""
        return {}

    def prepare(self, local: LocalData) -> None:  # noqa: B027
        """Runs once for a run, at every site, even at one that will miss this sum."""

    @abstractmethod
    def contribute(self, state: State, local: LocalData) -> Vector:
        """Returns the site's vector for this state. It may leave the site only through `quantizer`."""

    def charged(self, local: LocalData) -> None:  # noqa: B027
        """Runs once the latest contribution is paid for. Until then, no later one may build on any part of it."""

    @abstractmethod
    def advance(self, state: State, total: Vector) -> State:
        """Returns the state after the opened total."""

    def seconds(self, state: State, local: LocalData) -> float:
        """Returns the time that `contribute` is given. It must follow from the workload, never from the patients."""
        study = self.study
        values = summary_width(study) + ROW_VALUES + study.task.outputs  # An outcome has a value for each class.
        values += STEPS_TO_A_VALUE * CURVES * len(study.variables.curved)
        return seconds_for(local.workloads[self.release.population].rows * values)

    @property
    def bound(self) -> float:
        """The public bound on each coordinate of a contribution."""
        return self.study.privacy.most_patients_per_site * self.clip_norm

    @property
    def sensitivity(self) -> float:
        """The L2 sensitivity that the noise is sized for, which is a little above `clip_norm`."""
        return self.clip_norm * _SPARE

    @property
    def heaviest(self) -> float:
        """The most that a patient really moves a contribution."""
        return self.clip_norm * _FLOAT64_ROUNDING

    @property
    def full_deviation(self) -> float:
        """The standard deviation of the noise that the release is accounted with."""
        return self.release.noise_multiplier and self.release.noise_multiplier * self.sensitivity

    @property
    def largest_deviation(self) -> float:
        """The noise's standard deviation for the smallest roster, whose shares allow most for colluders."""
        sites = self.study.least_roster
        return self.full_deviation * math.sqrt(sites / (sites - self.study.privacy.colluders))

    @property
    def shared_deviation(self) -> float:
        """The standard deviation that the noise shares must add up to. It is zero if `contribute` adds it all."""
        return self.full_deviation

    def quantizer(self, sites: int) -> NoisyQuantizer:
        """Returns the quantizer that adds a site's noise share and encodes its vector, for so many sites."""
        return NoisyQuantizer.for_roster(
            bound=self.bound, deviation=self.shared_deviation, sites=sites, colluders=self.study.privacy.colluders
        )


class SumOfGradients(PrivateSum):
    """A private sum whose contribution is made of `release.count` clipped gradient sums."""

    contents = "The steps by which the model learns"
    has_fixed_work = True

    @property
    def gradient_norm(self) -> float:
        """The norm that gradients are clipped to. What it spares of `clip_norm` pays for the workload's release."""
        return self.clip_norm * _GRADIENT_SHARE

    @property
    def heaviest(self) -> float:
        return self.gradient_norm * GRADIENT_ROUNDING

    def unit(self, state: State) -> float:
        """Returns what 1 in a contribution stands for: the clip norm, if the run sets it. `clip_norm` is then 1."""
        return 1.0 if self.study.training.clip_norm else float(state["settings"][0])

    def gradient_sum(self, state: State, local: LocalData) -> Tensor:
        """Returns the sum of clipped gradients over a fresh Poisson sample, without noise."""
        unit = self.unit(state)
        return local.sampled_gradient_sum(self.release.sample_rate, self.gradient_norm * unit) / unit

    def seconds(self, state: State, local: LocalData) -> float:
        """Returns the rehearsed time, with leeway for what equal work can differ by, as through the caches."""
        around = seconds_for(_STEP_VALUES + 4 * (self.length + sum(local.workloads["train"].patients)))
        return self.release.count * (_GRADIENT_LEEWAY * local.gradient_seconds + around)
