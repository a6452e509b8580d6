"""From a study to its sums, noise and cost. Every party works this out alone, from public numbers."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice

import safetensors.numpy

from wardfed.analyses import feasibility
from wardfed.errors import UserError
from wardfed.evaluation.measurement import Measurement
from wardfed.history import History
from wardfed.learning.boosting import LeafSums
from wardfed.learning.cliffs import CLIFF_BINS, OutcomeHistograms
from wardfed.learning.correlations import Correlations, norm_for
from wardfed.learning.fedavg import AveragedUpdate, NoisyCount
from wardfed.learning.fedsgd import GradientSum
from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.scoring import ScoreHistograms, evaluated_model
from wardfed.learning.state import State
from wardfed.learning.statistics import BINS, Histograms, MeanOfSummaries
from wardfed.models.inputs import summary_width
from wardfed.models.network import Network
from wardfed.models.weights import parameter_count
from wardfed.privacy.accounting import epsilon_of, least_multiplier, multiplier_for_share, with_spare_release
from wardfed.privacy.releases import PrivacyStatement, Release
from wardfed.privacy.workload import WORKLOAD, Workload
from wardfed.results.model import TrainedModel
from wardfed.securesum.checks import block_count
from wardfed.study.schema import Study

# A count needs far less precision than a mean of hundreds of summaries.
_COUNT_SHARE_OF_STATISTICS = 0.1
_MOST_FIXED_SHARES = 0.99
_EVALUATION_SHARE = 0.998  # The accountant's bound is a little above the exact ε.


@dataclass(frozen=True)
class Plan:
    study: Study
    parameters: int
    sums: list[PrivateSum]
    privacy: PrivacyStatement | None

    @classmethod
    def of(cls, study: Study) -> "Plan":
        privacy = study.privacy
        parameters = _parameters(study)
        shares = dict.fromkeys(["scales", "statistics", "correlations", "cliffs"], privacy.statistics_share)
        shares["count"] = privacy.statistics_share * _COUNT_SHARE_OF_STATISTICS
        shares |= {"leaves": study.trees.share / study.trees.rounds} if study.trees else {}
        statistics = 4 if study.trees and study.trees.cliffs else 3
        if study.trees and study.trees.share + statistics * privacy.statistics_share > _MOST_FIXED_SHARES:
            raise UserError(
                f"trees.share and {statistics} times privacy.statistics_share leave nothing for the network."
            )
        multipliers = {name: multiplier_for_share(one, privacy.epsilon, privacy.delta) for name, one in shares.items()}

        def sums_at(main: float) -> list[PrivateSum]:
            return _sums(study, parameters, multipliers, main)

        sums = sums_at(least_multiplier(lambda noise: _totals(sums_at(noise)), privacy.epsilon, privacy.delta))
        sums += _evaluation(study, multiplier_for_share(_EVALUATION_SHARE, privacy.epsilon, privacy.delta))
        for private_sum in _distinct(sums):
            for sites in range(study.least_roster, len(study.members) + 1):
                private_sum.quantizer(sites)  # A grid that cannot be built is refused before any upload.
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
        parameters = _parameters(study)
        return cls(study, parameters, _sums(study, parameters, defaultdict(float), 0.0) + _evaluation(study, 0.0), None)

    @property
    def blocks(self) -> list[int]:
        """For each sum, the number of ciphertexts that carry it."""
        return [block_count(private_sum.length) for private_sum in self.sums]

    @cached_property
    def site_releases(self) -> list[Release]:
        """What one site really gives away: the sums, at its patients' true weight, and each population's workload.

        Together they cost no more than `privacy` states. So a site hides its timing without the others' help.
        """
        if self.privacy is None:
            return []
        spare = {one.release.name: one.sensitivity / one.heaviest for one in self.sums}
        releases = []
        for population in dict.fromkeys(one.population for one in self.privacy.releases):
            stated = [one for one in self.privacy.releases if one.population == population]
            releases += with_spare_release(stated, spare, WORKLOAD, self.privacy.epsilon, self.privacy.delta)
        return releases

    def prepare(self, local: LocalData) -> LocalData:
        """Makes the draws that last for a run. They are charged, so a site makes them once."""
        most = self.study.task.examples_per_patient
        local.workloads = {
            one.population: Workload.noised(local.population(one.population).sizes(), most, one.noise_multiplier)
            for one in self.site_releases
            if one.name == WORKLOAD
        }
        for private_sum in _distinct(self.sums):
            private_sum.prepare(local)
        return local

    def model_from(self, state: State, history: History | None = None) -> TrainedModel:
        """`history` says who took part in the evaluation, and so how much noise it holds. By default, all did."""
        if not self.study.trains:
            return TrainedModel(self.study, self.privacy, safetensors.numpy.save({"totals": state.weights}))
        if not len(state.scores):
            return TrainedModel.of(self.study, self.privacy, state.load_into(Network(self.study)))
        sites = len(history.spans[-1].roster if history else self.study.members)
        deviation = self.sums[-1].quantizer(sites).share_deviation * math.sqrt(sites) if self.privacy else 0.0
        return evaluated_model(self.study, self.privacy, state, deviation)


def _parameters(study: Study) -> int:
    if not study.trains:
        return feasibility.totals_length(study)
    count, start = parameter_count(study), study.training.init
    if start and len(start.vector()) != count:
        raise UserError(f"training.init has {len(start.vector()):,} weights, and the study's network has {count:,}.")
    return count


def _sums(study: Study, parameters: int, multipliers: Mapping[str, float], main: float) -> list[PrivateSum]:
    """The study's sums in order. `main` is the noise of its chief release. What gets no noise gets no clipping."""
    if not study.trains:
        release = Release(name="feasibility", noise_multiplier=main)
        return [feasibility.Feasibility(study, release, parameters, feasibility.NORM)]

    def norm(of_private: float) -> float:
        return of_private if main else math.inf

    def named(name: str) -> Release:
        return Release(name=name, noise_multiplier=multipliers[name])

    training, numbers, width = study.training, len(study.variables.numbers), summary_width(study)
    sums: list[PrivateSum] = []
    if study.variables.statistics == "private" or study.variables.supported_ranges:
        sums.append(Histograms(study, named("scales"), numbers * BINS, math.sqrt(numbers)))
    sums.append(MeanOfSummaries(study, named("statistics"), width + 1, norm(study.privacy.statistics_norm)))
    if study.correlates:
        sums.append(Correlations(study, named("correlations"), 2 * (width + 1), norm(norm_for(study))))
    if trees := study.trees:
        if trees.cliffs:
            static = len(study.variables.static)
            sums.append(OutcomeHistograms(study, named("cliffs"), static * CLIFF_BINS, math.sqrt(static)))
        together, length = trees.per_round, 2 * trees.per_round * trees.leaves
        rounds = islice(
            cycle(range(first, first + together) for first in range(0, trees.count, together)), trees.rounds
        )
        sums += [LeafSums(study, named("leaves"), length, norm(math.sqrt(together)), some) for some in rounds]
    release = Release(
        name="gradient", noise_multiplier=main, sample_rate=training.sample_rate, count=training.steps_per_round
    )
    if training.algorithm == "fedsgd":
        rates = map(training.rate_in, range(training.rounds))
        return [*sums, *(GradientSum(study, release, parameters, norm(training.clip_norm), rate) for rate in rates)]
    sums.append(NoisyCount(study, named("count"), 1, 1.0))
    return [*sums, *[AveragedUpdate(study, release, parameters + 1, norm(training.clip_norm))] * training.rounds]


def _evaluation(study: Study, multiplier: float) -> list[PrivateSum]:
    """Its patients are in no other sum, so it has the whole budget."""
    if not study.evaluates:
        return []
    release = Release(name="evaluation", population="holdout", noise_multiplier=multiplier)
    return [ScoreHistograms(study, release, Measurement(study).length, 1.0 if multiplier else math.inf)]


def _distinct(sums: list[PrivateSum]) -> list[PrivateSum]:
    return list({private_sum.release: private_sum for private_sum in sums}.values())


def _totals(sums: list[PrivateSum]) -> list[Release]:
    """The sums' releases, with equal ones counted together."""
    repeats = Counter(private_sum.release for private_sum in sums)
    return [release.model_copy(update={"count": release.count * times}) for release, times in repeats.items()]
