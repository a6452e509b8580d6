"""A drafted study as commented TOML."""

import json
import re
from collections.abc import Sequence
from typing import Any

from wardfed.study.schema import FORMAT_VERSION
from wardfed_coordinator.drafting.inputs import Input

_TASK_COMMENTS = {
    "index_event": "An example is one row of a table, and its outcome is in that row.",
    "examples": "`first` reads one row of each patient, and `each` reads all of them.",
    "horizon": "In the unit of the time column.",
    "negative": "A row with any other value, or none, is left out.",
    "classes": "A row with any other value, or none, is left out.",
    "typical": "The outcome's usual range.",
}
_GROUP_COMMENTS = {
    "static": "Numbers. A value outside its range counts as not measured.",
    "categories": "A value that is not listed counts as not known.",
    "codes": "Which of these codes a row has.",
}


def study_text(name: str, description: str, task: dict[str, Any], inputs: Sequence[Input]) -> str:
    """Returns the text of a study file. It holds nothing of the table but names, ranges and levels."""
    lines = [
        "# Drafted from a table. Every member and the aggregator will see this study, so read it before you share it.",
        _line("format_version", FORMAT_VERSION),
        _line("name", name),
        _line("description", description),
        "",
        "[task]",
        *(_line(key, value, _TASK_COMMENTS.get(key, "")) for key, value in task.items()),
        "",
        "[privacy]",
        "epsilon = 1.6  # For the whole study, and all of a patient's rows together.",
        "",
        "[model]",
        'kind = "linear"  # In each number\'s learnt curves, so it can follow a threshold or a U shape.',
    ]
    for group, comment in _GROUP_COMMENTS.items():
        if own := [one for one in inputs if one.group == group]:
            lines += ["", f"# {comment}", f"[variables.{group}]"]
            lines += [_line(one.column.name or "", one.settings, one.comment) for one in own]
    return "\n".join(lines) + "\n"


def _line(key: str, value: object, comment: str = "") -> str:
    return f"{key} = {_inline(value)}" + f"  # {comment}" * bool(comment)


def _inline(value: object) -> str:
    """Writes a value on one line, which `tomli_w` cannot. What could steer a terminal is escaped."""
    if isinstance(value, dict):
        return "{ " + ", ".join(_line(key, one) for key, one in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    text = json.dumps(value, ensure_ascii=False)
    return re.sub(r"[^ -~]", lambda found: found[0] if found[0].isprintable() else f"\\U{ord(found[0]):08X}", text)
