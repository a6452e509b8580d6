"""The recipe for a model: private statistics, perhaps boosted trees, the network's rounds, and the evaluation."""

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import cycle, islice

from wardfed.errors import UserError
from wardfed.evaluation.measurement import Measurement
from wardfed.learning import quantiles
from wardfed.learning.boosting import LeafSums
from wardfed.learning.calibration import Calibration
from wardfed.learning.cliffs import CLIFF_BINS, OutcomeHistograms
from wardfed.learning.correlations import Correlations, norm_for
from wardfed.learning.fedavg import AveragedUpdate, NoisyCount
from wardfed.learning.fedsgd import GradientSum
from wardfed.learning.model_state import load_state
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.profile import Profile, profile_length, profile_share
from wardfed.learning.quantiles import Locations, Quantiles
from wardfed.learning.recipe import Recipe
from wardfed.learning.scoring import ScoreHistograms, evaluated_model
from wardfed.learning.self_set_steps import SelfSetStep
from wardfed.learning.state import NOTHING, State, Vector
from wardfed.learning.statistics import BINS, Histograms, MeanOfSummaries, mean_norm
from wardfed.models.directions import Directions
from wardfed.models.inputs import summary_width
from wardfed.models.network import Network
from wardfed.models.scaling import public_scales
from wardfed.models.weights import initial_weights, parameter_count
from wardfed.privacy.releases import PrivacyStatement, Release
from wardfed.privacy.units import PATIENT
from wardfed.results.model import TrainedModel

# A count needs far less precision than a mean of hundreds of summaries.
_COUNT_SHARE_OF_STATISTICS = 0.1
_MOST_FIXED_SHARES = 0.99
_LEAST_SECRET_SHARE = 0.01  # Far below it, the accountant's bound becomes loose.
_OF_CURVES = {"locations": 0.04, "quantiles": 0.05}


class Training(Recipe):
    """The recipe that trains a model. Its chief release is the network's gradient."""

    @cached_property
    def parameters(self) -> int:
        count, start = parameter_count(self.study), self.study.training.init
        if start and (given := len(start.vector())) != count:
            raise UserError(f"training.init has {given:,} weights, and the study's network has {count:,}.")
        return count

    def shares(self) -> dict[str, float]:
        trees, of_statistics = self.study.trees, self.study.privacy.statistics_share
        shares = dict.fromkeys(["scales", "statistics", "correlations", "cliffs"], of_statistics)
        shares["count"] = of_statistics * _COUNT_SHARE_OF_STATISTICS
        shares |= _OF_CURVES | ({"statistics": profile_share(self.study)} if self.study.sets_itself else {})
        if of_calibration := self.study.task.calibration_share:
            shares["calibration"] = of_calibration
        if not trees:
            return shares
        if trees.share + (statistics := 4 if trees.cliffs else 3) * of_statistics > _MOST_FIXED_SHARES:
            raise UserError(
                f"trees.share and {statistics} times privacy.statistics_share leave nothing for the network."
            )
        return shares | {"leaves": trees.share / trees.rounds}

    def sums(self, multipliers: Mapping[str, float], chief: float) -> list[PrivateSum]:
        def norm(of_private: float) -> float:
            """What gets no noise gets no clipping."""
            return of_private if chief else math.inf

        def named(name: str) -> Release:
            return Release(name=name, noise_multiplier=multipliers[name])

        study, parameters = self.study, self.parameters
        training, numbers, width = study.training, len(study.variables.numbers), summary_width(study)
        sums: list[PrivateSum] = []
        if study.variables.statistics == "private" or study.variables.supported_ranges:
            sums.append(Histograms(study, named("scales"), numbers * BINS, math.sqrt(numbers)))
        if curved := len(study.variables.curved):
            sums.append(Locations(study, named("locations"), curved * quantiles.BINS, math.sqrt(curved)))
            sums.append(Quantiles(study, named("quantiles"), 2 * curved * quantiles.BINS, math.sqrt(curved)))
        if study.sets_itself:
            sums.append(Profile(study, named("statistics"), profile_length(study), 1.0, chief))
        else:
            sums.append(MeanOfSummaries(study, named("statistics"), width + 1, norm(mean_norm(study))))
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
            name="gradient", noise_multiplier=chief, sample_rate=training.sample_rate, count=training.steps_per_round
        )
        clip_norm, rounds_done = norm(training.clip_norm or 1.0), range(training.rounds)
        if training.learning_rate is None:
            sums += [SelfSetStep(study, release, parameters, clip_norm, training.cooling(n)) for n in rounds_done]
        elif training.algorithm == "fedsgd":
            sums += [GradientSum(study, release, parameters, clip_norm, training.rate_in(n)) for n in rounds_done]
        else:
            sums.append(NoisyCount(study, named("count"), 1, 1.0))
            sums += [AveragedUpdate(study, release, parameters + 1, clip_norm)] * training.rounds
        if study.task.calibration_share:
            sums.append(Calibration(study, named("calibration"), 2, 1.0))
        return sums

    def held_out_sums(self, multiplier: float) -> list[PrivateSum]:
        if not self.study.evaluates:
            return []
        study = self.study
        # A person's beats are held out together, so they give each other away. Format 1 keeps the noise that it had.
        is_secret = study.privacy.unit == PATIENT and study.format_version > 1
        share = study.evaluation.holdout if is_secret and study.evaluation.holdout >= _LEAST_SECRET_SHARE else None
        release = Release(name="evaluation", population="holdout", noise_multiplier=multiplier, secret_share=share)
        return [ScoreHistograms(study, release, Measurement(study).length, 1.0 if multiplier else math.inf)]

    def initial_entries(self) -> dict[str, Vector]:
        study, start = self.study, self.study.training.init
        weights = Directions(study).projected(start.vector()) if start else initial_weights(study)
        return {"weights": weights, "scales": public_scales(study)}

    def result(self, state: State, privacy: PrivacyStatement | None, deviation: float) -> TrainedModel:
        network = load_state(state, Network(self.study))
        if len(scores := state.get("scores", NOTHING)):
            return evaluated_model(network, privacy, scores, deviation)
        return TrainedModel.of(self.study, privacy, network)
