"""Studies of format 1, in which `[task]` and `[model]` had the keys of every kind, and no key set itself."""

from collections.abc import Collection
from typing import Any

from wardfed.kinds import BACKBONES, TASKS, class_of

_TASK_KEYS_AS_UNSET: dict[str, object] = {"classes": [], "class_weights": [], "typical": None, "log": False}
FIXED_DEFAULTS: dict[str, dict[str, object]] = {
    "variables": {
        "scaling": "reference",
        "summaries": ["min", "max", "mean", "count", "abs_last", "abs_mean", "abs_late_mean", "totals"],
    },
    "model": {"logit_offset": 0.0},
    "training": {"clip_norm": 6.0, "learning_rate": 0.05},
    "privacy": {"statistics_norm": 20.0},
}
_MODEL_KEYS = ("width", "layers", "heads", "fusion", "hidden", "danin", "mtsan")


def as_it_was_meant(table: dict[str, Any], kept: Collection[str] = ()) -> dict[str, Any]:
    """Returns the table without other kinds' keys, and with the values that keys had where it left them out."""
    table = without_foreign_keys(table, kept)
    parts = {name: table.get(name, {}) for name in FIXED_DEFAULTS}
    return table | {name: FIXED_DEFAULTS[name] | part for name, part in parts.items() if isinstance(part, dict)}


def without_foreign_keys(table: dict[str, Any], kept: Collection[str] = ()) -> dict[str, Any]:
    """Returns the study's table without the keys that had no effect, since they belong to other kinds.

    `kept` names keys of `[model]` that stay, so that the schema refuses them. So does all else that is wrong.
    """
    task, model = table.get("task"), table.get("model")
    if isinstance(task, dict) and (own := _keys_of(TASKS, task.get("kind", "binary"))):
        unset = [key for key, value in _TASK_KEYS_AS_UNSET.items() if task.get(key) == value and key not in own]
        table = table | {"task": {key: value for key, value in task.items() if key not in unset}}
    if isinstance(model, dict) and (own := _keys_of(BACKBONES, model.get("kind", "transformer"))):
        foreign = set(_MODEL_KEYS) - {*own, *kept}
        table = table | {"model": {key: value for key, value in model.items() if key not in foreign}}
    return table


def _keys_of(kinds: dict[str, str], kind: object) -> list[str]:
    name = str(kind).lower()
    return list(class_of(kinds, name).model_fields) if name in kinds else []
