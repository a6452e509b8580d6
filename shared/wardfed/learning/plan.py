"""From a study to its sums, noise and cost. Every party works this out alone, from public numbers."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from wardfed.history import History
from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.recipe import Recipe, recipe_of
from wardfed.learning.state import State
from wardfed.models.trial import try_network
from wardfed.privacy.accounting import epsilon_of, least_multiplier, multiplier_for_share, with_spare_release
from wardfed.privacy.releases import PrivacyStatement, Release
from wardfed.privacy.workload import WORKLOAD, Workload
from wardfed.results.result import Result
from wardfed.securesum.checks import block_count
from wardfed.study.schema import Study

_HELD_OUT_SHARE = 0.998  # The accountant's bound is a little above the exact ε.


@dataclass(frozen=True)
class Plan:
    """A study's private sums in order, with their total cost. `privacy` is None in a plan without privacy."""

    study: Study
    parameters: int
    sums: list[PrivateSum]
    privacy: PrivacyStatement | None

    @classmethod
    def of(cls, study: Study) -> "Plan":
        """Returns the plan with the least noise that keeps all of the recipe's releases within the study's ε."""
        privacy, recipe = study.privacy, recipe_of(study)
        parameters, budget = recipe.parameters, (privacy.epsilon, privacy.delta)
        if study.pin:
            try_network(study)
        multipliers = {name: multiplier_for_share(share, *budget) for name, share in recipe.shares().items()}
        chief = least_multiplier(lambda noise: _totals(recipe.sums(multipliers, noise)), *budget)
        sums = recipe.sums(multipliers, chief)
        sums += recipe.held_out_sums(_held_out_multiplier(recipe, _totals(sums)))
        for private_sum in _distinct(sums):
            for sites in range(study.least_roster, len(study.members) + 1):
                private_sum.quantizer(sites)  # A quantizer that cannot be built is refused before any upload.
        releases = _totals(sums)
        statement = PrivacyStatement(
            epsilon=min(privacy.epsilon, math.ceil(1e4 * epsilon_of(releases, privacy.delta)) / 1e4),
            delta=privacy.delta,
            unit=privacy.unit,
            colluders=privacy.colluders,
            releases=releases,
        )
        return cls(study, parameters, sums, statement)

    @classmethod
    def without_privacy(cls, study: Study) -> "Plan":
        """Returns a plan without clipping or noise, to compare with in a simulation. No site service builds one."""
        recipe = recipe_of(study)
        return cls(study, recipe.parameters, recipe.sums(defaultdict(float), 0.0) + recipe.held_out_sums(0.0), None)

    @property
    def blocks(self) -> list[int]:
        """For each sum, the number of ciphertexts that carry it."""
        return [block_count(private_sum.length) for private_sum in self.sums]

    @cached_property
    def site_releases(self) -> list[Release]:
        """What one site really gives away: the sums, at its patients' true weight, and each population's workload.

        Together they cost no more than `privacy` states. So a site hides its timing without the others' help.
        """
        if self.privacy is None:
            return []
        spare = {one.release.name: one.sensitivity / one.heaviest for one in self.sums}
        releases, budget = self.privacy.releases, (self.privacy.epsilon, self.privacy.delta)
        for population in dict.fromkeys(one.population for one in self.privacy.releases):
            releases = with_spare_release(releases, population, spare, WORKLOAD, *budget)
        return releases

    def prepare(self, local: LocalData) -> LocalData:
        """Makes the draws that last for a run. They are charged, so a site makes them once."""
        most = self.study.task.examples_per_patient
        local.workloads = {
            one.population: Workload.noised(local.sizes(one.population), most, one.noise_multiplier)
            for one in self.site_releases
            if one.name == WORKLOAD
        }
        for private_sum in _distinct(self.sums):
            private_sum.prepare(local)
        return local

    def result_from(self, state: State, history: History | None = None) -> Result:
        """Returns what the run ends in. `history` says how many sites' noise the last sum holds. By default, all."""
        sites = len(history.spans[-1].roster if history and history.spans else self.study.members)
        deviation = self.sums[-1].quantizer(sites).share_deviation * math.sqrt(sites) if self.privacy else 0.0
        return recipe_of(self.study).result(state, self.privacy, deviation)


def _held_out_multiplier(recipe: Recipe, trained: list[Release]) -> float:
    """Returns the noise for the held-out patients: that of the whole budget, or less if who they are is secret."""
    budget = recipe.study.privacy.epsilon, recipe.study.privacy.delta
    if not any(one.release.secret_share for one in recipe.held_out_sums(1.0)):
        return multiplier_for_share(_HELD_OUT_SHARE, *budget)
    return least_multiplier(lambda noise: trained + _totals(recipe.held_out_sums(noise)), *budget)


def _distinct(sums: list[PrivateSum]) -> list[PrivateSum]:
    return list({private_sum.release: private_sum for private_sum in sums}.values())


def _totals(sums: list[PrivateSum]) -> list[Release]:
    """Returns the sums' releases, with equal ones counted together."""
    repeats = Counter(private_sum.release for private_sum in sums)
    return [release.model_copy(update={"count": release.count * times}) for release, times in repeats.items()]
