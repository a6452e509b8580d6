"""Which patients are kept out of training.

The accounting counts on two things: each patient is in one population, whatever other patients there are, and nobody
outside the site can tell in which. See docs/secret-holdout.md.
"""

import hmac

import numpy as np

from wardfed.models.inputs import Examples
from wardfed.study.schema import Study


def split(examples: Examples, study: Study, secret: bytes) -> tuple[Examples, Examples]:
    """Returns the training and the held-out examples, by a keyed hash of each patient's id that can be repeated."""
    digests = b"".join(
        hmac.digest(secret, str(name).encode(), "sha256")[:4] for name in examples.patient_ids[examples.starts()]
    )
    share = study.evaluation.holdout if study.evaluates else 0.0
    is_held_out = np.repeat(np.frombuffer(digests, ">u4") < int(share * 2**32), examples.sizes())
    return examples.take(~is_held_out), examples.take(is_held_out)
