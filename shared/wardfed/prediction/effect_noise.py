"""How large the effect of one answer must be to stand out from a binary model's sampling error and privacy noise.

It treats each variable as one term of a logistic regression. All that it reads is public or privately released.
"""

import math

import numpy as np
from numpy.typing import NDArray

from wardfed.limits import MOST_WIDTHS
from wardfed.models.curves import SCORE, SCORE_SCALE
from wardfed.models.imputation import means_of_recorded
from wardfed.models.inputs import FeatureLayout
from wardfed.results.model import TrainedModel
from wardfed.tasks.task import Level

_DEVIATIONS = 3  # Of the linear path. Trees and hidden layers add noise, so they are about two of the whole model.
_ADAM_DEVIATIONS = 3  # Adam divides a weak gradient by its noise plus `adam_epsilon`, which is twice that.
_LEAST_SHARE = 1e-3
_USUAL_SPREAD = 0.5  # Of a number among patients, in widths of normal, where no deviation is known.


class EffectNoise:
    """Estimates the noise in the effects that a binary model has learnt.

    An effect is the change in log odds between an answer and the training patients' mean of that variable.
    """

    def __init__(self, model: TrainedModel) -> None:
        study, network = model.study, model.scorer
        self._variables, self._layout = study.variables, FeatureLayout(study)
        centre = network.centre.double().numpy()
        self._means = centre if study.variables.imputation == "mean" else means_of_recorded(study, centre)
        self._scales = network.scaling.scales.double().view(2, -1).T[len(study.variables.series) :].tolist()
        self._information, self._gradient_noise = _information(model), _gradient_noise(model)
        training = study.training
        self._steps, self._training = training.rounds * training.steps_per_round, training
        self._network = network
        self._slope = float(network.link.recalibration[0]) if network.link else 1.0

    def mean(self, name: str) -> float:
        """Returns a static number's mean, in its unit. On a logarithmic scale it is the geometric mean."""
        return self._variables.static[name].unscaled(self._mean_and_deviation(name)[0])

    def shares(self, name: str) -> list[float]:
        """Returns the share of patients at each level of a category."""
        shares: NDArray[np.float64] = self._means[self._layout.levels[name]] / self._variables.categories[name].weight
        shares = shares.clip(_LEAST_SHARE)
        return [float(share) for share in shares / shares.sum()]

    def least_effect(self, name: str, answer: float | Level) -> float:
        """Returns about two standard deviations of this answer's effect, or 0 if the cohort's size is not known."""
        if not self._information:
            return 0.0
        if category := self._variables.categories.get(name):
            shares: dict[float | Level, float] = dict(zip(category.levels, self.shares(name), strict=True))
            share = min(shares[answer], 1 - _LEAST_SHARE)
            deviations, spread = math.sqrt((1 - share) / share), category.weight * math.sqrt(share * (1 - share))
        else:
            number, (mean, deviation) = self._variables.static[name], self._mean_and_deviation(name)
            (widths,) = number.scaled([max(float(answer), 1e-300) if number.log else float(answer)])
            deviations = abs(min(max(widths, -MOST_WIDTHS), MOST_WIDTHS) - mean) / deviation
            spread = number.weight * deviation / self._scales[list(self._variables.static).index(name)][1]
            spread = number.weight * SCORE_SCALE if name in self._variables.curved else spread
        of_sampling, of_privacy = self._information**-0.5, self._gradient_noise / (spread * self._information)
        return _DEVIATIONS * deviations * math.hypot(of_sampling, of_privacy) * self._learnt(spread) * self._slope

    def _learnt(self, spread: float) -> float:
        """Returns how far training gets towards a feature's best weight. Short steps shrink effect and noise alike."""
        if not self._gradient_noise:
            return 1.0
        if not self._training.learning_rate and (settings := self._network.settings) is not None:
            pull = spread * spread * self._information * self._training.sample_rate
            return -math.expm1(-self._steps * float(settings[2]) * pull / 2)  # The model is the iterates' mean.
        pull = spread * spread * self._information / (_ADAM_DEVIATIONS * self._gradient_noise * math.sqrt(self._steps))
        return -math.expm1(-self._steps * self._training.rate_in(0) * pull)

    def _mean_and_deviation(self, name: str) -> tuple[float, float]:
        """Returns a static number's mean and standard deviation, in widths. A curved one's mean is its median."""
        if (curves := self._network.curves) and name in (curved := self._variables.curved):
            scores, knots = curves.heights[curved.index(name), SCORE] / SCORE_SCALE, curves.knots[curved.index(name)]
            low, median, high = np.interp([-1, 0, 1], scores, knots).tolist()
            return median, max((high - low) / 2, 1e-6)
        at = list(self._variables.static).index(name)
        (shift, spread), feature = self._scales[at], float(self._means[self._layout.static["first"]][at])
        mean = shift + spread * feature / self._variables.static[name].weight
        return mean, spread if self._variables.scaling == "z-score" else _USUAL_SPREAD


def _information(model: TrainedModel) -> float:
    """Returns the training examples' n p (1 − p), from the held-out part, or 0 where that is not known."""
    evaluation, holdout = model.evaluation() or {}, model.study.evaluation.holdout
    if not (prevalence := (evaluation.get("figures") or {}).get("prevalence")):
        return 0.0
    examples, rate = evaluation["examples"]["estimate"] * (1 - holdout) / holdout, prevalence["estimate"]
    return float(examples * rate * (1 - rate))


def _gradient_noise(model: TrainedModel) -> float:
    """Returns the noise in the mean of all steps' gradient sums, scaled up from their samples to the whole cohort."""
    if not model.privacy:
        return 0.0
    release = next(one for one in model.privacy.releases if one.name == "gradient")
    training, sites = model.study.training, len(model.study.members)
    shares = sites if training.algorithm == "fedavg" else sites / (sites - model.privacy.colluders)
    settings = model.scorer.settings
    clip_norm = training.clip_norm or float(0 if settings is None else settings[0])
    return release.noise_multiplier * clip_norm * math.sqrt(shares / release.count) / release.sample_rate
