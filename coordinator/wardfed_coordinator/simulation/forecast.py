"""What a cohort of a given size can be expected to give, before anything is spent. It reads no records.

It imagines inputs from which a perfectly trained model would have an AUROC of about 0.8.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist, median

import numpy as np
from numpy.typing import NDArray

from wardfed.errors import UserError
from wardfed.evaluation.estimates import estimates
from wardfed.evaluation.measurement import Measurement
from wardfed.learning.plan import Plan
from wardfed.models.inputs import Examples, summary_width
from wardfed.study.schema import Study
from wardfed.tasks.task import IMAGINED_SEPARATION

WIDEST_INTERVAL, MOST_SHORTFALL = 0.1, 0.02
_MOST_HELD_OUT = 100_000  # More would take long to imagine, and their interval is narrow already.
_DRAWS = 5
# About how many independent features a variable comes to, and the clip norm's square as a share of the inputs'.
_OF_SERIES, _OF_CODES, _OF_OTHERS, _CLIP_SQUARED = 3, 20, 2, 0.5


@dataclass(frozen=True)
class Forecast:
    """What to expect of a study on so many patients, over all sites, of whom `prevalence` have the outcome."""

    patients: int
    held_out: int
    interval: float | None  # The width of the ranking metric's 95% interval. Infinite if it would be withheld.
    shortfall: float  # How far the model's AUROC falls below that of a perfectly trained one.
    of_privacy: float  # The part of that which pooling the records, without noise, would not have.

    @classmethod
    def of(cls, plan: Plan, patients: int, prevalence: float | None) -> "Forecast":
        """Works the forecast out. A study that holds nobody out has no interval."""
        study = plan.study
        if not study.trains:
            raise UserError("--patients goes with a study that trains a model. Leave it out.")
        if prevalence is None and not study.task.is_numeric:
            raise UserError("Give --prevalence too: the share who have the outcome, or the rarest class, such as 0.1.")
        if prevalence is not None and not 0 < prevalence < 1:
            raise UserError(f"--prevalence is a share between 0 and 1, such as 0.1 for 10%, not {prevalence:g}.")
        share = 0.5 if prevalence is None or study.task.is_numeric else prevalence
        held_out = round(patients * study.evaluation.holdout)
        information = (patients - held_out) * share * (1 - share)
        private, pooled = (_shortfall(study, information, noise) for noise in (_gradient_noise(plan), 0.0))
        interval = _interval(plan, min(held_out, _MOST_HELD_OUT), share) if study.evaluates else None
        return cls(patients, held_out, interval, private, private - pooled)

    @property
    def can_train(self) -> bool:
        """Whether the patients are enough to learn most of what the inputs tell."""
        return self.shortfall <= MOST_SHORTFALL

    @property
    def can_evaluate(self) -> bool:
        """Whether the held-out patients are enough to show how good the model is."""
        return self.interval is None or self.interval <= WIDEST_INTERVAL


def enough_patients(plan: Plan, patients: int, prevalence: float | None) -> int | None:
    """Returns the first round number above `patients` that is enough for both, or None if none is."""
    sizes: list[int] = [step * 10**power for power in range(2, 8) for step in (1, 2, 3, 5, 7)]
    for size in (size for size in sizes if size > patients):
        if (forecast := Forecast.of(plan, size, prevalence)).can_train and forecast.can_evaluate:
            return size
        if forecast.held_out > _MOST_HELD_OUT and not forecast.can_evaluate:
            break
    return None


def _gradient_noise(plan: Plan) -> float:
    """Returns the noise in the mean of all steps' gradients, for the whole cohort and a clip norm of 1."""
    assert plan.privacy is not None
    release, sites = next(one for one in plan.privacy.releases if one.name == "gradient"), len(plan.study.members)
    shares = sites if plan.study.training.algorithm == "fedavg" else sites / (sites - plan.privacy.colluders)
    return release.noise_multiplier * math.sqrt(shares / release.count) / release.sample_rate


def _shortfall(study: Study, information: float, noise: float) -> float:
    """Treats the model as a logistic regression, each of whose weights errs by sampling and by noise."""
    variables = study.variables
    series, texts = len(variables.series), len(variables.texts) + len(variables.signals)
    features = _OF_SERIES * series + _OF_CODES * texts + _OF_OTHERS * (len(variables.names) - series - texts)
    of_sampling = features / max(information, 1e-9)
    error = of_sampling * (1 + _CLIP_SQUARED * noise**2 * of_sampling)
    learnt = IMAGINED_SEPARATION / math.sqrt(1 + error / IMAGINED_SEPARATION**2)
    perfect, reached = (NormalDist().cdf(separation / math.sqrt(2)) for separation in (IMAGINED_SEPARATION, learnt))
    return perfect - reached


def _interval(plan: Plan, held_out: int, prevalence: float) -> float:
    """Puts imagined patients through the real evaluation, with its noise, and returns the median width."""
    study, sites, random = plan.study, len(plan.study.members), np.random.default_rng(0)
    deviation = plan.sums[-1].quantizer(sites).share_deviation * math.sqrt(sites)
    counted_once = study.evaluation.model_copy(update={"most_examples": 1, "most_positives": 1})
    study = study.model_copy(update={"evaluation": counted_once})  # One imagined example stands for all of a patient's.
    measurement, widths = Measurement(study), []
    for _ in range(_DRAWS):
        outputs, labels = study.task.imagined(max(held_out, 1), prevalence, random)
        total = measurement.of(_in_no_subgroup(study, labels), outputs) + random.normal(
            0, deviation, measurement.length
        )
        figure = (estimates(study, total, deviation, None)["figures"] or {}).get(study.task.ranking_metric)
        widths.append(figure["high"] - figure["low"] if figure else math.inf)
    return float(median(widths))


def _in_no_subgroup(study: Study, labels: NDArray[np.float32]) -> Examples:
    patients = np.arange(len(labels))
    blank = np.broadcast_to(np.float32(0), (len(labels), summary_width(study)))
    return Examples(patients.astype(object), patients, blank, blank[:, None, :0], labels)
