"""A saved model as the start of another study."""

from pathlib import Path
from typing import Any

from wardfed.errors import UserError
from wardfed.models.inputs import FeatureLayout
from wardfed.models.network import Network
from wardfed.models.weights import get_weights, parameter_count
from wardfed.results.model import TrainedModel
from wardfed.study.model import AttentionModel
from wardfed.study.schema import Study
from wardfed.study.warm_start import MOST_STARTING_WEIGHTS, WarmStart

# These keys change no feature. A start that goes against a direction is moved into its order.
_NOT_IN_THE_FEATURES: dict[str, Any] = {
    "supported_ranges": True,
    "static": {"__all__": {"question", "alert", "direction"}},
    "categories": {"__all__": {"question", "answers", "direction"}},
}


def start_from(folder: Path, study: Study, *, is_public: bool) -> WarmStart:
    """Returns the weights of the model in `folder` as the study's start, or raises UserError if they do not fit.

    A study shows its start to everyone, so a model trained without privacy is refused unless its data `is_public`.
    """
    model = TrainedModel.load(folder)
    if not (model.privacy or is_public):
        raise UserError(
            f"training.init: {folder} was trained without privacy, and a study shows its start to everyone. "
            f'If its training data is public, say so: init = {{ model = "{folder}", public = true }}.'
        )
    if (count := parameter_count(study)) > MOST_STARTING_WEIGHTS:
        raise UserError(f"training.init takes at most {MOST_STARTING_WEIGHTS:,} weights, and the study has {count:,}.")
    network = model.network()
    if _shape_of(network) != _shape_of(Network(study)):
        raise UserError(
            f"training.init: {folder} has other variables or another network than this study. "
            "Train it from the same [variables] and [model]."
        )
    return WarmStart.of(model.digest, get_weights(network))


def _shape_of(network: Network) -> tuple[object, ...]:
    """Returns a value that is equal for two networks if each weight means the same in both."""
    study, variables = network.study, network.study.variables
    shapes = [(name, parameter.shape) for name, parameter in network.named_parameters()]
    heads = study.model.heads if isinstance(study.model, AttentionModel) else 1
    meanings = variables.model_dump(exclude=_NOT_IN_THE_FEATURES)
    return shapes, meanings, variables.names, vars(FeatureLayout(study)), heads, study.task.class_levels, study.pin
