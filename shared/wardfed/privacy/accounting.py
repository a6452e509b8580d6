"""One accountant, by privacy loss distributions, over all of a study's releases."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import get_args

import numpy as np
from dp_accounting import ComposedDpEvent, GaussianDpEvent, PoissonSampledDpEvent, SelfComposedDpEvent
from dp_accounting.gaussian_mechanism import get_epsilon_gaussian, get_sigma_gaussian
from dp_accounting.pld import PLDAccountant

from wardfed.errors import UserError
from wardfed.privacy.releases import Population, Release
from wardfed.privacy.secret_holdout import PrivacyProfile, mixed_epsilon

# Multipliers are whole hundredths, so that sites whose floating point differs still agree on them.
_HUNDREDTHS = 100
_LEAST_MULTIPLIER = 0.3
_MOST_MULTIPLIER = 1e6
_FIRST_GUESS = 8
_MOST_ESTIMATES = 8  # Bisection takes over after these.
_LONGEST_STEP = 4  # As a factor. Extreme multipliers are the slowest to try.
_PROFILE_POINTS, _HIGHEST_EPSILON = 2000, 200


def epsilon_of(releases: Sequence[Release], delta: float) -> float:
    """Returns an upper bound on the releases' ε for adding or removing one patient, who is in one population only.

    That is the larger of the populations' ε, or less if the held-out releases count on the holdout's being secret.
    """
    trained, held_out = (tuple(one for one in releases if one.population == name) for name in get_args(Population))
    if not (trained and held_out):
        return _epsilon(trained or held_out, delta)
    (share, *others), shift = {one.secret_share for one in held_out}, _precision(held_out) ** 0.5
    if others or not share or any(one.sample_rate < 1 for one in held_out):
        return max(_epsilon(trained, delta), _epsilon(held_out, delta))
    least = _epsilon(trained, delta)  # Never less, so that ε holds for one who is known to have been trained on.
    most = max(least, float(get_epsilon_gaussian(1 / shift, delta)))
    return mixed_epsilon(_profile(trained, delta), shift, share, delta, (least, most))


@functools.lru_cache(64)  # A plan states the ε of the noise that it has just found.
def _epsilon(releases: tuple[Release, ...], delta: float) -> float:
    return max(0.0, float(_composed(releases).get_epsilon(delta)))


@functools.lru_cache(4)
def _profile(releases: tuple[Release, ...], delta: float) -> PrivacyProfile:
    """Beyond its last ε a profile stays level, which is a safe bound. By then δ is far below any that matters."""
    epsilons = np.linspace(0, min(3 * _epsilon(releases, delta) + 1e-3, _HIGHEST_EPSILON), _PROFILE_POINTS)
    return PrivacyProfile(epsilons, _composed(releases).get_delta(epsilons).clip(0, 1))


@functools.lru_cache(2)  # Each can be large.
def _composed(releases: tuple[Release, ...]) -> PLDAccountant:
    events = [
        SelfComposedDpEvent(
            PoissonSampledDpEvent(release.sample_rate, GaussianDpEvent(release.noise_multiplier)), release.count
        )
        for release in releases
    ]
    return PLDAccountant(value_discretization_interval=_resolution(releases)).compose(ComposedDpEvent(events))


def _resolution(releases: Sequence[Release]) -> float:
    """Returns the accountant's discretization interval.

    A twentieth of one step's typical loss keeps the bound tight; a coarser interval only raises it. The floor bounds
    the time and memory that the widest distribution takes.
    """
    typical = min(release.sample_rate / release.noise_multiplier for release in releases)
    widest = max((1 + 1 / release.noise_multiplier) / release.noise_multiplier for release in releases)
    return max(min(typical / 20, 1e-3), widest / 5000)


def multiplier_for_share(share: float, epsilon: float, delta: float) -> float:
    """Returns the noise multiplier for one unsampled release that takes `share` of the budget.

    Gaussian mechanisms compose by adding 1/z², and that is the quantity shared out.
    """
    whole_budget = float(get_sigma_gaussian(epsilon, delta))
    return max(_LEAST_MULTIPLIER, math.ceil(_HUNDREDTHS * whole_budget / math.sqrt(share)) / _HUNDREDTHS)


def with_spare_release(
    releases: Sequence[Release],
    population: Population,
    spare: Mapping[str, float],
    name: str,
    epsilon: float,
    delta: float,
) -> list[Release]:
    """Gives one population's releases `spare` times their stated noise, and adds one more that uses what is freed."""
    stated, others = ([one for one in releases if (one.population == population) == is_own] for is_own in (True, False))
    true = [one.model_copy(update={"noise_multiplier": one.noise_multiplier * spare[one.name]}) for one in stated]
    multiplier = (_precision(stated) - _precision(true)) ** -0.5
    while multiplier < _MOST_MULTIPLIER:
        added = Release(
            name=name, population=population, noise_multiplier=multiplier, secret_share=true[0].secret_share
        )
        if epsilon_of([*others, *true, added], delta) <= epsilon:
            return [*others, *true, added]
        multiplier *= 1.5
    raise UserError(f"ε = {epsilon:g} leaves nothing for the {name}. Raise privacy.epsilon.")


def _precision(releases: Sequence[Release]) -> float:
    """Returns 1/z² of one Gaussian mechanism that costs about as much as the releases."""
    return sum(one.count * (one.sample_rate / one.noise_multiplier) ** 2 for one in releases)


def least_multiplier(releases_at: Callable[[float], Sequence[Release]], epsilon: float, delta: float) -> float:
    """Returns the least noise multiplier, rounded up, with which all the releases fit in (ε, δ)."""
    floor, most = round(_LEAST_MULTIPLIER * _HUNDREDTHS) - 1, round(_MOST_MULTIPLIER * _HUNDREDTHS)
    too_little, enough, guess = floor, most + 1, _FIRST_GUESS * _HUNDREDTHS
    tried: list[tuple[int, float]] = []
    while enough - too_little > 1:
        guess = min(max(guess, too_little + 1), enough - 1)
        tried.append((guess, spent := epsilon_of(releases_at(guess / _HUNDREDTHS), delta)))
        too_little, enough = (too_little, guess) if spent <= epsilon else (guess, enough)
        middle = math.isqrt(too_little * enough) if enough <= most else _LONGEST_STEP * too_little
        guess = _estimate(tried, epsilon) or middle
    if enough > most:
        raise UserError(f"No noise reaches ε = {epsilon:g}. Raise privacy.epsilon or lower training.rounds.")
    return enough / _HUNDREDTHS


def _estimate(tried: Sequence[tuple[int, float]], epsilon: float) -> int | None:
    """Returns where the line through the last two tries meets ε, on log scales. This halves bisection's tries."""
    (noise, spent), (earlier_noise, earlier_spent) = tried[-1], tried[-2:][0]
    if len(tried) > _MOST_ESTIMATES or not all(0 < one < math.inf for one in (spent, earlier_spent)):
        return None
    slope = math.log(spent / earlier_spent) / math.log(noise / earlier_noise) if len(tried) > 1 else -1
    if slope >= 0:
        return None
    longest = math.log(_LONGEST_STEP)
    return math.ceil(noise * math.exp(min(max(math.log(epsilon / spent) / slope, -longest), longest)))
