"""What a study's purpose comes to: its private sums, the state that they begin from, and what they end in."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from wardfed.kinds import PURPOSES, class_of
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import FORMAT_1_ENTRIES, NOTHING, State, Vector
from wardfed.models.inputs import summary_width
from wardfed.models.scaling import public_scales
from wardfed.privacy.releases import PrivacyStatement
from wardfed.results.result import Result
from wardfed.study.schema import Study


class Recipe(ABC):
    """The private sums that make up training or an analysis.

    It sees only the study and opened totals. `Plan` works out the noise, and accounts for it.
    """

    def __init__(self, study: Study) -> None:
        self.study = study

    @property
    @abstractmethod
    def parameters(self) -> int:
        """The number of values that are learnt, which sites limit."""

    def shares(self) -> dict[str, float]:
        """Returns the fixed share of the budget for each release but the chief one, which gets the rest."""
        return {}

    @abstractmethod
    def sums(self, multipliers: Mapping[str, float], chief: float) -> list[PrivateSum]:
        """Returns the sums in order, with these noise multipliers for the releases in `shares` and for the chief one.

        A multiplier of 0 asks for no privacy.
        """

    def held_out_sums(self, multiplier: float) -> list[PrivateSum]:
        """Returns the sums that follow over the held-out patients, who have the whole budget to themselves."""
        return []

    def initial_entries(self) -> dict[str, Vector]:
        """Returns those entries of the first state that several sums share."""
        return {}

    @abstractmethod
    def result(self, state: State, privacy: PrivacyStatement | None, deviation: float) -> Result:
        """Returns what the run ends in. `deviation` is that of the noise in the last sum's total."""


def recipe_of(study: Study) -> Recipe:
    """Returns the recipe for the study's purpose."""
    recipe: Recipe = class_of(PURPOSES, study.purpose)(study)
    return recipe


def initial_state(study: Study) -> State:
    """Returns the state from which every site begins the study."""
    recipe = recipe_of(study)
    entries = recipe.initial_entries()
    for private_sum in {type(one): one for one in recipe.sums(defaultdict(float), 0.0)}.values():
        entries |= private_sum.initial_entries()
    return State(_padded_to_format_1(study, entries) if study.format_version == 1 else entries)


def _padded_to_format_1(study: Study, entries: dict[str, Vector]) -> dict[str, Vector]:
    """Adds the entries that every state of format 1 has.

    Other sites may have begun such a study before they upgraded, and all must begin from one state.
    """
    zeros = np.zeros_like(entries.get("weights", NOTHING))
    unused = {"scales": public_scales(study), "centre": np.zeros(summary_width(study)), "patients": np.zeros(1)}
    unused |= {"first_moment": zeros, "second_moment": zeros, "decay_powers": np.ones(2)}
    unused |= dict.fromkeys(["spreads", "correlations"], np.ones(summary_width(study) * study.correlates))
    unused["leaves"] = np.zeros(study.trees.count * study.trees.leaves if study.trees else 0)
    return dict.fromkeys(FORMAT_1_ENTRIES, NOTHING) | unused | entries
