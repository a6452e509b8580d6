"""JSON that every reader takes the same way, as signed bytes must be."""

import json
from typing import Any


def parse_json(content: bytes) -> Any:
    """Returns the value in JSON bytes.

    Raises ValueError for what is not JSON, and for what the standard leaves to each reader, such as a repeated key.
    """
    try:
        value = json.loads(content.decode(), object_pairs_hook=_without_repeats)
        # This fails on NaN, on a number past the range of a float, and on half of a surrogate pair.
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except UnicodeError:
        raise ValueError("it is not UTF-8 text") from None
    except RecursionError:
        raise ValueError("it nests its values too deeply") from None
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r:.60} is given twice")
        table[key] = value
    return table
