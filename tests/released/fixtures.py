"""Where the released files are, and how what they gave then is compared with what they give now."""

import json
from pathlib import Path

RELEASED = Path(__file__).parent / "16efe32"


def read_json(path):
    return json.loads((RELEASED / path).read_text())


def released_part(found, released):
    """`found`, less the keys that were added since. It should equal `released`."""
    if isinstance(found, dict) and isinstance(released, dict):
        return {key: released_part(found[key], released[key]) for key in released if key in found}
    if isinstance(found, list) and isinstance(released, list) and len(found) == len(released):
        return list(map(released_part, found, released))
    return found
