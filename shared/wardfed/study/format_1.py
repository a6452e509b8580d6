"""Studies of format 1, in which `[task]` and `[model]` had the keys of every kind."""

from collections.abc import Collection
from typing import Any

from wardfed.kinds import BACKBONES, TASKS, class_of

_TASK_KEYS_AS_UNSET: dict[str, object] = {"classes": [], "class_weights": [], "typical": None, "log": False}
_MODEL_KEYS = ("width", "layers", "heads", "fusion", "hidden", "danin", "mtsan")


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
