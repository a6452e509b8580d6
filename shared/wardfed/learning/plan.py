"""From a study to its sums, noise and cost. Every party works this out alone, from public numbers."""

import math
from collections import Counter
from dataclasses import dataclass

import safetensors.torch

from wardfed.learning.fedavg import AveragedUpdate, NoisyCount
from wardfed.learning.fedsgd import GradientSum
from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State
from wardfed.learning.statistics import MeanOfSummaries
from wardfed.models.inputs import summary_width
from wardfed.models.saved import TrainedModel
from wardfed.models.weights import parameter_count, set_weights
from wardfed.models.wide_transformer import WideTransformer
from wardfed.privacy.accounting import epsilon_of, least_multiplier, multiplier_for_share
from wardfed.privacy.releases import PrivacyStatement, Release
from wardfed.securesum.checks import block_count
from wardfed.study.schema import Study

# A count needs far less precision than a mean of hundreds of summaries.
_COUNT_SHARE_OF_STATISTICS = 0.1


@dataclass(frozen=True)
class Plan:
    study: Study
    parameters: int
    sums: list[PrivateSum]
    privacy: PrivacyStatement | None

    @classmethod
    def of(cls, study: Study) -> "Plan":
        privacy = study.privacy
        parameters = parameter_count(study)
        statistics, count = (
            multiplier_for_share(privacy.statistics_share * part, privacy.epsilon, privacy.delta)
            for part in (1, _COUNT_SHARE_OF_STATISTICS)
        )

        def sums_at(gradient: float) -> list[PrivateSum]:
            return _sums(study, parameters, statistics, count, gradient)

        sums = sums_at(least_multiplier(lambda noise: _totals(sums_at(noise)), privacy.epsilon, privacy.delta))
        for private_sum in _distinct(sums):
            for sites in range(study.least_roster, len(study.members) + 1):
                private_sum.grid(sites)  # A grid that cannot be built is refused before any upload.
        releases = _totals(sums)
        statement = PrivacyStatement(
            epsilon=min(privacy.epsilon, math.ceil(1e4 * epsilon_of(releases, privacy.delta)) / 1e4),
            delta=privacy.delta,
            unit=privacy.unit,
            colluders=privacy.colluders,
            releases=releases,
        )
        return cls(study, parameters, sums, statement)

    @classmethod
    def without_privacy(cls, study: Study) -> "Plan":
        """No clipping and no noise, for comparisons in a simulation. A site service never builds one."""
        parameters = parameter_count(study)
        return cls(study, parameters, _sums(study, parameters, 0.0, 0.0, 0.0), None)

    @property
    def blocks(self) -> list[int]:
        """For each sum, the number of ciphertexts that carry it."""
        return [block_count(private_sum.length) for private_sum in self.sums]

    def prepare(self, local: LocalData) -> LocalData:
        for private_sum in _distinct(self.sums):
            private_sum.prepare(local)
        return local

    def model_from(self, state: State) -> TrainedModel:
        network = WideTransformer(self.study)
        set_weights(network, state.weights, state.centre)
        tensors = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        return TrainedModel(self.study, self.privacy, safetensors.torch.save(tensors))


def _sums(study: Study, parameters: int, statistics: float, count: float, gradient: float) -> list[PrivateSum]:
    """The study's sums in order, given three noise multipliers. What gets no noise gets no clipping."""
    training = study.training
    mean = MeanOfSummaries(
        study,
        Release(name="statistics", noise_multiplier=statistics),
        summary_width(study) + 1,
        study.privacy.statistics_norm if statistics else math.inf,
    )
    release = Release(
        name="gradient", noise_multiplier=gradient, sample_rate=training.sample_rate, count=training.steps_per_round
    )
    clip_norm = training.clip_norm if gradient else math.inf
    if training.algorithm == "fedsgd":
        return [mean, *[GradientSum(study, release, parameters, clip_norm)] * training.rounds]
    sizes = NoisyCount(study, Release(name="count", noise_multiplier=count), 1, 1.0)
    return [mean, sizes, *[AveragedUpdate(study, release, parameters + 1, clip_norm)] * training.rounds]


def _distinct(sums: list[PrivateSum]) -> list[PrivateSum]:
    return list({private_sum.release: private_sum for private_sum in sums}.values())


def _totals(sums: list[PrivateSum]) -> list[Release]:
    """The sums' releases, with equal ones counted together."""
    repeats = Counter(private_sum.release for private_sum in sums)
    return [release.model_copy(update={"count": release.count * times}) for release, times in repeats.items()]
