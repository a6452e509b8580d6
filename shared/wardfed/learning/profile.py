"""One private sum that tells how to train: the inputs' mean and size, the cohort's size, and its outcomes.

From it follow the centre, the starting point, the clip norm and the step, unless the study states them. The constants
here were chosen on public tables and ICU stays, as docs/defaults.md says.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wardfed import portable
from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.models.imputation import means_of_recorded
from wardfed.models.inputs import summary_width
from wardfed.models.weights import intercepts_of
from wardfed.privacy.clipping import clipped_row_sum
from wardfed.study.schema import Study
from wardfed.tasks.task import Start

_OF_SIZE = 0.004  # The share of the budget for each of the count, the inputs' size, and the examples of a patient.
_LEAST_COUNT_DEVIATIONS = 5
_LEAST_CENTRED = 0.15  # Of the inputs' mean square, however much of it the noised centre seems to explain.
_GUESSED_PATIENTS = 10_000
_CLIP, _CLEAR_SIGNAL, _MOST_ROOM = 0.72, 150.0, 2.0
_OF_FURTHER_EXAMPLES = 1.5  # Times the root of their number, since they pull partly against each other.
_NOISE_STEP = 0.13
_FIRST_STEP, _LONGEST_FIRST_STEP, _LONGEST_STEP = 80.0, 3.0, 12.0  # In units of 1 / curvature.
_INTERCEPT_STEP = 0.5


def profile_share(study: Study) -> float:
    """Returns the sum's share of the budget."""
    return study.privacy.statistics_share + 3 * _OF_SIZE + study.task.statistics_share


def profile_length(study: Study) -> int:
    """Returns the sum's length."""
    return summary_width(study) + 3 + study.task.statistics_width


@dataclass(frozen=True)
class Profile(PrivateSum):
    """A patient's row has five parts, each of norm 1 at most. They are weighed by their shares of the budget."""

    gradient_multiplier: float  # The noise in one round's total, for a clip norm of 1.

    contents = "The mean and size of the inputs, and the size and outcomes of the cohort, to set the training"
    one_off = True

    @cached_property
    def _weights(self) -> Vector:
        study, width = self.study, summary_width(self.study)
        shares = np.array([study.privacy.statistics_share, _OF_SIZE, study.task.statistics_share])
        return np.repeat(np.sqrt(shares / profile_share(study)), [width, 3, self.length - width - 3])

    @cached_property
    def _radius(self) -> float:
        """A little more than a usual patient's inputs are long. Longer ones count as that long."""
        variables = self.study.variables
        squares = [0.9 * (2 + len(variables.summaries)) * one.weight * one.weight for one in variables.series.values()]
        squares += [(2.5 + len(one.knots)) * one.weight * one.weight for one in variables.static.values()]
        squares += [one.weight * one.weight for one in variables.categories.values()]
        squares += [4 * one.weight * one.weight for one in variables.codes.values()]
        squares += [1 + variables.notes.weight * variables.notes.weight] if variables.notes else []
        squares += [len(variables.signal.summary_names)] if variables.signal else []
        return self.study.privacy.statistics_norm or math.sqrt(math.fsum(squares) + 1)

    @property
    def _most_doublings(self) -> int:
        return max(1, (self.study.task.examples_per_patient - 1).bit_length())

    def initial_entries(self) -> dict[str, Vector]:
        """Returns guesses, with which a run goes on if this sum is lost."""
        start = self.study.task.guessed_start
        settings = self._settings(start, _GUESSED_PATIENTS, 1.0, self._radius / 2)
        return {"centre": np.zeros(summary_width(self.study)), "baseline": start.baseline} | settings

    def contribute(self, state: State, local: LocalData) -> Vector:
        examples = local.examples
        inputs = local.inputs(state).numpy()
        means, starts = examples.patient_means(inputs) / self._radius, examples.starts()
        squares = examples.patient_means(np.square(inputs).sum(1, keepdims=True)) / (2 * self._radius**2)
        parts = (
            means / np.linalg.norm(means, axis=1, keepdims=True).clip(1),
            np.ones(len(starts)),
            2 * squares.clip(max=1) - 1,
            np.log2(examples.sizes()).clip(max=self._most_doublings) / self._most_doublings,
            self.study.task.outcome_statistics(examples.labels, starts),
        )
        return clipped_row_sum(np.column_stack(parts) * self._weights, self.clip_norm)

    def seconds(self, state: State, local: LocalData) -> float:
        return 3 * super().seconds(state, local)

    def advance(self, state: State, total: Vector) -> State:
        study, width = self.study, summary_width(self.study)
        sums, deviations = total / self._weights, self.largest_deviation / self._weights
        patients = max(float(sums[width]), _LEAST_COUNT_DEVIATIONS * float(deviations[width]), 1.0)
        means = sums / patients
        centre, noise = self._radius * means[:width], self._radius * float(deviations[0]) / patients
        square = self._radius * self._radius * min(max(float(means[width + 1]) + 1, 0.02), 2)
        explained = max(portable.total(centre * centre) - width * noise * noise, 0)
        size = math.sqrt(max(square - explained, _LEAST_CENTRED * square) + 0.5)
        clear_of_noise = float(means[width + 2] - 2 * deviations[width + 2] / patients)
        doublings = min(max(clear_of_noise, 0), 1) * (study.task.examples_per_patient - 1).bit_length()
        start = study.task.start(means[width + 3 :], float(deviations[-1]) / patients)
        weights = state["weights"].copy()
        if study.model.logit_offset is None and not study.training.init:
            weights[intercepts_of(study)] = start.outputs - np.array(study.task.output_offsets).round(6)
        return state.updated(
            centre=means_of_recorded(study, centre) if study.variables.imputation == "mean" else centre,
            weights=weights,
            baseline=start.baseline,
            **self._settings(start, patients, float(portable.exp(0.6931 * doublings)), size),
        )

    def _settings(self, start: Start, patients: float, examples: float, size: float) -> dict[str, Vector]:
        """Returns the network's `settings`, and the limits on `SelfSetStep`'s step, for inputs of this size.

        A step is limited by the noise that it lets in, and by the loss's curvature. Where the noise is slight, a larger
        clip norm costs nothing and biases the model less.
        """
        training = self.study.training
        curvature = training.sample_rate * patients * examples * start.curvature
        of_examples = 1 + _OF_FURTHER_EXAMPLES * math.sqrt(max(examples - 1, 0))
        clip_norm = _CLIP * size * start.residual * of_examples
        overall = self.gradient_multiplier * clip_norm / math.sqrt(training.rounds) + 1e-9
        room = math.sqrt(math.sqrt(curvature * start.reach / (overall * _CLEAR_SIGNAL)))
        clip_norm = training.clip_norm or clip_norm * min(max(room, 0.9), _MOST_ROOM)
        noise = self.gradient_multiplier * clip_norm * size * math.sqrt(training.rounds / 30) + 1e-9
        of_noise = _NOISE_STEP * start.reach / noise
        first = min(_FIRST_STEP / (size * size), _LONGEST_FIRST_STEP) / curvature
        of_intercept = 1 / (curvature / _INTERCEPT_STEP + 1 / (of_noise * size * size))
        step = [first, _LONGEST_STEP / curvature, of_noise, of_intercept, start.reach]
        per_length = 0.0 if training.clip_norm else start.rare_residual * of_examples / clip_norm
        return {"settings": np.array([clip_norm, per_length, 1 / (1 / first + 1 / of_noise)]), "step": np.array(step)}
