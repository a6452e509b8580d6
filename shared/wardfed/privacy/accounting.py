"""One accountant, by privacy loss distributions, over all of a study's releases."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from dp_accounting import ComposedDpEvent, GaussianDpEvent, PoissonSampledDpEvent, SelfComposedDpEvent
from dp_accounting.gaussian_mechanism import get_sigma_gaussian
from dp_accounting.pld import PLDAccountant

from wardfed.errors import UserError
from wardfed.privacy.releases import Release

# Multipliers are whole hundredths, so that sites whose floating point differs still agree on them.
_HUNDREDTHS = 100
_LEAST_MULTIPLIER = 0.3
_MOST_MULTIPLIER = 1e6
_FIRST_GUESS = 8
_MOST_ESTIMATES = 8  # Bisection takes over after these.
_LONGEST_STEP = 4  # As a factor. Extreme multipliers are the slowest to try.


def epsilon_of(releases: Sequence[Release], delta: float) -> float:
    """Returns an upper bound on the releases' ε for adding or removing one patient, who is in one population only."""
    populations = {release.population for release in releases}
    return max(_composed(tuple(one for one in releases if one.population == name), delta) for name in populations)


@functools.lru_cache(64)  # A plan states the ε of the noise that it has just found.
def _composed(releases: tuple[Release, ...], delta: float) -> float:
    events = [
        SelfComposedDpEvent(
            PoissonSampledDpEvent(release.sample_rate, GaussianDpEvent(release.noise_multiplier)), release.count
        )
        for release in releases
    ]
    accountant = PLDAccountant(value_discretization_interval=_resolution(releases))
    return max(0.0, float(accountant.compose(ComposedDpEvent(events)).get_epsilon(delta)))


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
    stated: Sequence[Release], spare: Mapping[str, float], name: str, epsilon: float, delta: float
) -> list[Release]:
    """Returns one population's releases with `spare` times their stated noise, and one more that uses what is freed."""
    true = [one.model_copy(update={"noise_multiplier": one.noise_multiplier * spare[one.name]}) for one in stated]
    multiplier = (_precision(stated) - _precision(true)) ** -0.5
    while multiplier < _MOST_MULTIPLIER:
        releases = [*true, Release(name=name, population=stated[0].population, noise_multiplier=multiplier)]
        if epsilon_of(releases, delta) <= epsilon:
            return releases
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
