"""A validation's private sums. Each keeps its total under its release's name, so the state is the same on any CPU."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from wardfed.analyses.validation.judged_model import JudgedModel
from wardfed.analyses.validation.pairing import influence, unit_of
from wardfed.evaluation.measurement import Measurement, NoisedHistogram, bins_of
from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.scoring import on_baseline, outputs_in_passes, scoring_seconds
from wardfed.learning.state import State, Vector
from wardfed.metrics.histograms import Floats
from wardfed.models.inputs import Examples
from wardfed.privacy.clipping import clipped_row_sum
from wardfed.study.schema import Study

MODEL, RANGE, SCORE, PAIRING = "validation", "score range", "score", "pairing"  # The releases.
RANGE_BINS = 128  # One more counts those who have no score.
_LEAST_DEVIATIONS = 2
_EVEN_SHARE = 0.1  # Spread over the whole range, so that scores keep their order wherever the noise hid them.
_INFLUENCE_SECONDS = 0.25


def without_subgroups(study: Study) -> Study:
    """Returns the study as the existing score is measured: for everyone together."""
    return study.model_copy(update={"evaluation": study.evaluation.model_copy(update={"subgroups": {}})})


def overall_histograms(
    study: Study, totals: Mapping[str, Vector], deviations: Mapping[str, float]
) -> list[NoisedHistogram]:
    """Returns everyone's histogram of the model's outputs, and that of the existing score."""
    measured = {MODEL: study, SCORE: without_subgroups(study)}
    return [Measurement(one).opened(totals[name], deviations.get(name, 0))[0][0] for name, one in measured.items()]


@dataclass(frozen=True)
class _OfTheModel(PrivateSum):
    """A sum over the whole cohort, as the model and the existing score see it."""

    model: JudgedModel
    range_deviation: float | None  # Of the noise on the score's range. None if there is no score.

    one_off = True

    def initial_entries(self) -> dict[str, Vector]:
        return {self.release.name: np.zeros(self.length)}

    def contribute(self, state: State, local: LocalData) -> Vector:
        """Those who have opted out only lose their labels, so that no features are copied."""
        examples = replace(local.frozen, labels=np.where(local.is_present, local.frozen.labels, np.nan))
        return self._of(on_baseline(examples, self.study, self.model.baseline), state, local)

    def advance(self, state: State, total: Vector) -> State:
        return state.updated(**{self.release.name: total})

    def seconds(self, state: State, local: LocalData) -> float:
        return scoring_seconds(self.model, local, "train") + super().seconds(state, local)

    @abstractmethod
    def _of(self, examples: Examples, state: State, local: LocalData) -> Vector: ...

    def _outputs(self, examples: Examples, local: LocalData) -> Floats:
        """Where there is an existing score, those who lack it get NaN, so that both are judged on the same people."""
        outputs = outputs_in_passes(self.model, examples, local.workloads.get("train"), self.study, local.is_present)
        if self.range_deviation is not None:
            outputs[np.isnan(self.model.existing_scores(examples.summaries))] = np.nan
        return outputs

    def _spread_scores(self, examples: Examples, state: State) -> Floats:
        """Returns the logit of each existing score's rank, so that scores fill the bins however wide their range."""
        counts = state[RANGE][:RANGE_BINS]
        counts = np.where(counts > _LEAST_DEVIATIONS * (self.range_deviation or 0), counts, 0)
        ranks = np.append(0, (counts + (_EVEN_SHARE * counts.sum() + 1) / RANGE_BINS).cumsum())
        edges = np.linspace(0, 1, RANGE_BINS + 1)
        spread = logit((ranks / ranks[-1]).clip(1e-3, 1 - 1e-3)) + edges / 10  # It keeps rising beyond the cuts.
        scores: Floats = np.interp(self.model.existing_scores(examples.summaries), edges, spread)
        return scores[:, None]

    @property
    def _is_clipped(self) -> bool:
        return math.isfinite(self.clip_norm)


class ModelScores(_OfTheModel):
    """Sums the histograms that a run's evaluation would."""

    contents = "Histograms of the model's scores, from which its figures come"

    def _of(self, examples: Examples, state: State, local: LocalData) -> Vector:
        return Measurement(self.study).of(examples, self._outputs(examples, local), clipped=self._is_clipped)


class ScoreRange(_OfTheModel):
    """Counts patients by where in its range their highest existing score lies."""

    contents = "A histogram of the existing score"

    def _of(self, examples: Examples, state: State, local: LocalData) -> Vector:
        scores = np.fmax.reduceat(self.model.existing_scores(examples.summaries), starts := examples.starts())
        scores = scores[local.is_present[starts]]
        bins = np.nan_to_num((scores * RANGE_BINS).clip(0, RANGE_BINS - 1), nan=RANGE_BINS).astype(np.intp)
        return np.bincount(bins, minlength=RANGE_BINS + 1).astype(np.float64)


class ExistingScores(_OfTheModel):
    """Sums a histogram of the existing score by outcome, as if it were a model's output."""

    contents = "A histogram of the existing score, by outcome"

    def _of(self, examples: Examples, state: State, local: LocalData) -> Vector:
        measurement = Measurement(without_subgroups(self.study))
        return measurement.of(examples, self._spread_scores(examples, state), clipped=self._is_clipped)


class Pairing(_OfTheModel):
    """Sums the square of each patient's influence on the difference between the model and the existing score."""

    contents = "How far the model and the existing score disagree, for the interval of their difference"

    def seconds(self, state: State, local: LocalData) -> float:
        return super().seconds(state, local) + _INFLUENCE_SECONDS

    def _of(self, examples: Examples, state: State, local: LocalData) -> Vector:
        task, outputs, scores = self.study.task, self._outputs(examples, local), self._spread_scores(examples, state)
        of_model, of_score = (influence(task, one) for one in overall_histograms(self.study, state, {}))
        counted = Measurement(self.study).counted(examples, outputs, clipped=self._is_clipped)
        rows, values = counted.places[0]
        gaps = of_model[rows, bins_of(values)] - of_score[rows, bins_of(scores[counted.is_usable, 0])]
        by_patient = np.bincount(counted.patients, counted.weights * gaps) / unit_of(of_model, of_score)
        return clipped_row_sum(np.square(by_patient)[:, None], self.clip_norm)
