"""The toy kinds' lines of registration, and records for them."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from tests.support import events_of
from wardfed import kinds

REGISTRATION = """
from wardfed.kinds import MODALITIES, TASKS
TASKS["count"] = "tests.extending.count_task:Count"
MODALITIES["gait"] = "tests.extending.gait_modality:Gait"
"""


@contextmanager
def toys_registered():
    with patch.dict(kinds.TASKS), patch.dict(kinds.MODALITIES):
        exec(REGISTRATION)
        yield


def walks(patients, seed=0):
    """Those with short strides fall more often."""
    random, rows = np.random.default_rng(seed), []
    for patient, metres in enumerate(random.uniform(0.3, 2.3, patients).tolist()):
        falls = random.poisson(3 * np.exp(1.3 - metres))
        rows += [(patient, 0, "start"), (patient, 2, "falls", float(falls)), (patient, 2, "frail", float(falls > 3))]
        rows += [(patient, at / 10, "stride", random.normal(metres, 0.1)) for at in range(1, 5)]
    return events_of(*rows)
