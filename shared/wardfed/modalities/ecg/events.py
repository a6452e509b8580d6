"""How heartbeats stand in the event table: at a beat's time, its id, its class, and its samples in each lead."""

import base64

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.modalities.ecg.settings import SAMPLES
from wardfed.naming import plain_name

BEAT, BEAT_CLASS = "beat", "beat_class"
AFTER_GAP = "beat_after_gap"  # The signal before this beat could not be read, and may have held others.
_MICROVOLTS = np.dtype("<i2")


def lead_code(name: str) -> str:
    """Returns the event code of a lead, such as `lead_mlii` for MLII."""
    return f"lead_{plain_name(name)}"


def as_texts(millivolts: NDArray[np.floating]) -> list[str]:
    """Encodes each row of samples as one text: whole microvolts, in base64."""
    rows = np.rint(1000 * millivolts).clip(-(2**15), 2**15 - 1).astype(_MICROVOLTS)
    return [base64.b64encode(row.tobytes()).decode() for row in rows]


def as_millivolts(texts: pl.Series) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Decodes `as_texts`. Returns beats × samples, and which texts held a beat. The other rows are zero."""
    content = texts.str.decode("base64", strict=False)
    is_whole = (content.bin.size() == SAMPLES * _MICROVOLTS.itemsize).fill_null(False)
    samples = np.zeros((len(texts), SAMPLES), np.float32)
    samples[is_whole.to_numpy()] = np.frombuffer(b"".join(content.filter(is_whole)), _MICROVOLTS).reshape(-1, SAMPLES)
    samples /= 1000
    return samples, is_whole.to_numpy()
