"""The model that a state stands for: its entries, as a network's weights, statistics and trees."""

import numpy as np
import torch
from numpy.typing import NDArray

from wardfed.learning.splits import NEVER, cliff_splits, draw_splits
from wardfed.learning.state import NOTHING, State, Vector
from wardfed.models.directions import Directions
from wardfed.models.network import Network
from wardfed.models.weights import set_weights
from wardfed.study.schema import Study


def load_state(state: State, network: Network) -> Network:
    """Makes the network the state's model, and returns it."""
    study, forest = network.study, network.forest
    set_weights(network, state["weights"])
    network.scaling.scales.copy_(torch.from_numpy(state["scales"]))
    network.centre.copy_(torch.from_numpy(state["centre"]))
    if network.curves:
        for name in ("knots", "heights"):
            (stored := network.curves.get_buffer(name)).copy_(torch.from_numpy(state[name]).view_as(stored))
    if network.baseline is not None:
        network.baseline.copy_(torch.from_numpy(state["baseline"]))
    if network.settings is not None:
        network.settings.copy_(torch.from_numpy(state["settings"]))
    if network.ranges is not None:
        network.ranges.copy_(torch.from_numpy(state["ranges"]).view_as(network.ranges))
    if network.selected is not None:
        network.selected.copy_(torch.from_numpy(kept_features(study, state)))
    if forest and study.trees:
        columns, thresholds = tree_splits(study, state)
        forest.columns.copy_(torch.from_numpy(columns))
        forest.thresholds.copy_(torch.from_numpy(thresholds))
        forest.leaves.copy_(torch.from_numpy(state["leaves"]).view_as(forest.leaves))
        forest.vote.fill_(study.trees.vote if state["leaves"].any() else 0)
    return network


def kept_features(study: Study, state: State) -> NDArray[np.bool_]:
    """Says which features are used. One with a direction or a cliff is known to matter, whatever its correlation."""
    is_kept = (abs(state["correlations"]) >= study.variables.least_correlation) | Directions(study).is_declared
    columns, thresholds = _at_cliffs(study, state)
    is_kept[columns[thresholds < NEVER]] = True
    return is_kept


def tree_splits(study: Study, state: State) -> tuple[NDArray[np.intp], Vector]:
    """Returns the trees' columns and thresholds, trees × levels. The cliffs come last."""
    drawn = draw_splits(study, state["centre"], state["spreads"], state["correlations"], kept_features(study, state))
    columns, thresholds = (
        np.hstack([own, np.tile(shared, (len(own), 1))])
        for own, shared in zip(drawn, _at_cliffs(study, state), strict=True)
    )
    return columns, thresholds


def statistics_of(state: State) -> bytes:
    """Returns all that the network's inputs and the trees' splits depend on."""
    names = "scales", "centre", "spreads", "correlations", "cliffs", "knots", "heights"
    return np.concatenate([state.get(name, NOTHING) for name in names]).tobytes()


def _at_cliffs(study: Study, state: State) -> tuple[NDArray[np.intp], Vector]:
    return cliff_splits(study, state.get("cliffs", NOTHING), state["scales"], state["centre"])
