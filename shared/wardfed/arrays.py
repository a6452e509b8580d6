"""Named arrays as bytes, in the safetensors format, with our own version number among them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray


def pack(arrays: Mapping[str, NDArray[Any]], format_version: int = 1) -> bytes:
    """Returns the arrays as bytes."""
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous | {"format_version": np.array([format_version])})


def unpack_all(content: bytes, latest_version: int = 1) -> dict[str, NDArray[Any]]:
    """Returns what `pack` was given. Raises ValueError if it is damaged, or of a later version."""
    try:
        arrays = safetensors.numpy.load(content)
        version = arrays.pop("format_version").tolist()
    except (safetensors.SafetensorError, KeyError):
        raise ValueError("the arrays are damaged") from None
    if version not in [[known] for known in range(1, latest_version + 1)]:
        raise ValueError("the arrays have another format version")
    return arrays


def unpack(content: bytes, *names: str) -> list[NDArray[Any]]:
    """Returns the arrays of these names. Raises ValueError unless `pack` wrote them."""
    arrays = unpack_all(content)
    if not arrays.keys() >= set(names):
        raise ValueError("the arrays are damaged")
    return [arrays[name] for name in names]
