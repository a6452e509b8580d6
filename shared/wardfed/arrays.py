"""Named arrays as bytes, in the safetensors format, with our own version number among them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

_FORMAT_VERSION = 1


def pack(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous | {"format_version": np.array([_FORMAT_VERSION])})


def unpack(content: bytes, *names: str, optional: Iterable[str] = ()) -> list[NDArray[Any]]:
    """Raises ValueError unless `pack` wrote it with these names. A missing `optional` one is empty."""
    try:
        arrays = dict.fromkeys(optional, np.zeros(0)) | safetensors.numpy.load(content)
        if arrays["format_version"].tolist() != [_FORMAT_VERSION]:
            raise ValueError("the arrays have another format version")
        return [arrays[name] for name in names]
    except (safetensors.SafetensorError, KeyError):
        raise ValueError("the arrays are damaged") from None
