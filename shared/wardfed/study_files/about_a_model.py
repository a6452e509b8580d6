"""What a study takes from a saved model that it is `about`."""

import base64
import re
from pathlib import Path
from typing import Annotated, Any

import safetensors.torch
from pydantic import BeforeValidator

from wardfed.dictionary.lookup import built_in
from wardfed.dictionary.schema import EventCode
from wardfed.errors import UserError
from wardfed.results.model import TrainedModel
from wardfed.settings import Range, Settings
from wardfed.study.validation import MOST_MODEL_BYTES
from wardfed.study.variables import Direction

_OF_THE_MODEL = ("variables", "model", "training", "trees")


def _as_a_code(name: object) -> object:
    """Takes a column's name as the table has it, such as "APACHE III". Names match without case or punctuation."""
    return re.sub(r"[\W_]+", "_", name.strip().lower()) if isinstance(name, str) else name


class _Request(Settings):
    """The keys of `[analysis]` that a person writes."""

    score: Annotated[EventCode, BeforeValidator(_as_a_code)] | None = None
    score_range: Range | None = None
    score_direction: Direction = "raises"
    public: bool = False


def validation_of(folder: Path, table: dict[str, Any]) -> dict[str, Any]:
    """Returns the table of a study that judges the model in `folder`. It takes `[analysis]` out of the user's table."""
    if not folder.is_dir():
        raise UserError(f"A validation is about a model, and {folder} is no folder. Give --set about=RUN/model.")
    model = TrainedModel.load(folder / "model" if (folder / "model").is_dir() else folder)
    request, study = _Request.checked(table.pop("analysis", {}), "[analysis]"), model.study
    task = table.get("task")
    if changed := [key for key in _OF_THE_MODEL if key in table] + ["task"] * bool(task and set(task) != {"include"}):
        raise UserError(f"A validation judges the model as it is, so it cannot change [{changed[0]}]. Leave that out.")
    if not (model.privacy or request.public):
        raise UserError(
            f"{folder} was trained without privacy, and a validation shows its model to every site. If its training "
            "data is public, say so with --set analysis.public=true."
        )
    tensors = safetensors.torch.save(model.scorer.stored_tensors())
    if len(tensors) > MOST_MODEL_BYTES:
        raise UserError(
            f"A validation carries a model of up to {MOST_MODEL_BYTES:,} bytes, and this has {len(tensors):,}. "
            "Each hospital can judge it with `wardfed evaluate`."
        )
    own = study.model_dump(mode="json", exclude={"members": True, "privacy": True, "training": {"init"}})
    analysis = {
        "source": model.digest.hex(),
        "trained_at": study.members,
        "threshold": model.threshold or 0.5,
        "tensors": base64.b64encode(tensors).decode(),
    }
    if request.score:
        analysis |= _with_score(own["variables"], request.score, request)
    return own | {"privacy": {"unit": study.privacy.unit}, "analysis": analysis}


def _with_score(variables: dict[str, Any], score: str, request: _Request) -> dict[str, Any]:
    """Adds the score to the variables, unless the model reads it already, and returns its settings."""
    known = {built_in().key(name): name for name in variables["static"]}.get(built_in().key(score))
    if not known:
        if not request.score_range:
            raise UserError(f"Give the lowest and the highest that {score} can be, as in analysis.score_range=[0,100].")
        variables["static"][score] = {"plausible": request.score_range, "normal": None, "log": False}
    return {"score": known or score, "score_is_input": bool(known), "score_direction": request.score_direction}
