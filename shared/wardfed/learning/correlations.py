"""Each feature's spread and its correlation with a binary outcome. They select features, and guide the trees."""

import math

import numpy as np

from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.models.inputs import summary_width
from wardfed.privacy.clipping import clipped_row_sum
from wardfed.study.schema import Study

_SQUARES = 0.3  # The spreads need less precision, and so get less of the norm.
_PATIENTS_AT_ONCE = 1024
_LEAST_DEVIATIONS = 2  # A smaller count or sum of squares is too uncertain to divide by.


def norm_for(study: Study) -> float:
    """Returns the clip norm, about that of a patient a little over one standard deviation out in every variable."""
    return 1.25 * math.sqrt(len(study.variables.names) + 2)


class Correlations(PrivateSum):
    """Sums the centred features of patients with the outcome, all patients' squares, and a count for each."""

    contents = "How each input goes with the outcome, to choose among them"
    one_off = True

    def initial_entries(self) -> dict[str, Vector]:
        return dict.fromkeys(["spreads", "correlations"], np.ones(summary_width(self.study)))

    def contribute(self, state: State, local: LocalData) -> Vector:
        examples, inputs, total = local.examples, local.inputs(state).numpy(), np.zeros(self.length)
        for rows in np.split(np.arange(len(examples)), examples.starts()[_PATIENTS_AT_ONCE::_PATIENTS_AT_ONCE]):
            some, ones = examples.take(rows), np.ones((len(rows), 1), np.float32)
            of_positives = np.hstack([inputs[rows], ones]) * (some.labels == 1)[:, None]
            vectors = np.hstack([of_positives, _SQUARES * np.square(inputs[rows]), ones])
            total += clipped_row_sum(some.patient_means(vectors), self.clip_norm)
        return total

    def advance(self, state: State, total: Vector) -> State:
        if not state["centre"].any():  # The mean was lost, and without it every flag would seem correlated.
            return state
        least = max(_LEAST_DEVIATIONS * self.full_deviation, 1e-6)
        (*of_positives, positives), (*squares, patients) = total.reshape(2, -1)
        positives = max(positives, least)
        patients = max(patients, positives + least)
        spreads = np.sqrt(np.maximum(squares, least) / (_SQUARES * patients))
        correlations = np.array(of_positives) / (spreads * math.sqrt(positives * (patients - positives)))
        return state.updated(spreads=spreads, correlations=correlations.clip(-1, 1))
