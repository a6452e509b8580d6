"""What an evaluation says of its model: first of all, whether it beats the simple alternative."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from wardfed.evaluation.alternative import Gain, gains_in
from wardfed.metrics.scores import IN_OWN_UNIT
from wardfed.reporting.exhibits import Interval
from wardfed.reporting.model_cautions import on_any_model, on_proven_model, on_unproven_model
from wardfed.reporting.notation import Notation, Verdict

CHANCE = 0.5
_LEAST_USEFUL_AUROC, _GOOD_AUROC = 0.6, 0.75
_WIDE_MARGIN = 0.55  # Of the most that there is to gain. The whole interval must lie above it.


class _Alternative(NamedTuple):
    words: str
    narrow_margin: float  # Of the most that there is to gain. For a risk, a quarter takes an AUROC of about 0.68.


_ALTERNATIVES = {
    "net_benefit_gain": _Alternative("treating all or none", 0.25),
    "error_gain": _Alternative("always giving the median", 0.1),
    "accuracy_gain": _Alternative("always giving the commonest class", 0.1),
}


def verdict_on(evaluation: Mapping[str, Any], write: Notation) -> Verdict:
    """Returns the verdict on a result of `estimates`, with any cautions."""
    if not (evaluation["figures"] and (auroc := evaluation["figures"][write.ranking])):
        return _on_too_few(evaluation, write)
    gains, is_proven = gains_in(evaluation, write.study), evaluation["better_than_chance"]
    cautions = [*on_any_model(write), *(on_proven_model if is_proven else on_unproven_model)(evaluation, write)]
    if not gains:
        verdict = Verdict("plain", "The model is better than chance", f"Its {_ranking(auroc, write)}")
        return (verdict if is_proven else _on_chance(auroc, write))._replace(cautions=cautions)
    found = _gains_in_words(gains, evaluation["figures"], write)
    if is_proven:
        return _on_gains(gains, found, auroc, write)._replace(cautions=cautions)
    tone, on_chance, reason, _ = _on_chance(auroc, write)
    headline = (
        f"The model {'does not' if tone == 'bad' else 'is not shown to'} beat {_ALTERNATIVES[gains[0].name].words}"
    )
    return Verdict(tone, headline, f"{on_chance}. {reason} {found}", cautions)


def _on_too_few(evaluation: Mapping[str, Any], write: Notation) -> Verdict:
    why, cautions = "An outcome is too rare among them to be measured.", []
    if evaluation["figures"]:
        why = f"The interval of its {write.name(write.ranking)} is too wide to say anything, so that is withheld."
        cautions = list(on_unproven_model(evaluation, write))
    count = f"The count of {write.judged(write.example)}s is {write.in_full('count', evaluation['examples'])}."
    return Verdict("unsure", f"{write.too_few} to judge the model", f"{count} {why} {write.more_data}", cautions)


def _on_gains(gains: Sequence[Gain], found: str, auroc: Interval, write: Notation) -> Verdict:
    (words, narrow), shown = _ALTERNATIVES[gains[0].name], [gain for gain in gains if gain.is_shown]
    if len(shown) == len(gains):
        shares = [share for gain in gains if (share := gain.share()) is not None]
        if shares:
            found += f" Its gain is {'up to ' * (len(gains) > 1)}{min(max(shares), 1):.0%} of a perfect model's."
        reason = f"{found} The model is better than chance: its {_ranking(auroc, write)}"
        if not shares or max(shares) < narrow:
            return Verdict("unsure", f"The model beats {words}, but {'only' if shares else 'perhaps'} narrowly", reason)
        is_wide = any((gain.share("low") or 0) >= _WIDE_MARGIN for gain in gains)
        return Verdict("good", f"The model beats {words}" + " by a wide margin" * is_wide, reason)
    reason = f"{found} Its {_ranking(auroc, write)} A ranking alone does not make a model useful."
    if shown:
        where = f"only {len(shown)} of {len(gains)} thresholds"
        return Verdict("unsure", f"The model is shown to beat {words} at {where}", reason)
    if all(gain.interval and gain.interval["high"] < 0 for gain in gains):
        return Verdict("bad", f"The model does worse than {words}", reason)
    if all((share := gain.share("high")) is not None and share < narrow / 2 for gain in gains):
        return Verdict("bad", f"The model does not beat {words} by any useful margin", reason)
    return Verdict("unsure", f"The model is not shown to beat {words}", f"{reason} {write.more_data}")


def _gains_in_words(gains: Sequence[Gain], figures: Mapping[str, Any], write: Notation) -> str:
    name, interval = gains[0][:2]
    if not any(gain.interval for gain in gains):
        return f"Its gain over {_ALTERNATIVES[name].words} is too uncertain to give."
    if name == "net_benefit_gain":
        each = "; ".join(
            f"{_per_100(gain.interval)} at a threshold of {write.threshold(gain.threshold or 0)}" for gain in gains
        )
        usual = " That threshold is near the share who have the outcome." * (
            len(gains) == 1 and not write.study.evaluation.thresholds
        )
        return f"Net of false alarms, the extra cases that it finds in 100 {write.example}s come to {each}.{usual}"
    assert interval is not None
    if name == "accuracy_gain":
        own, other = (write.estimate(one, figures[one]) for one in ("accuracy", "majority_accuracy"))
        gain = write.in_full(name, interval)
        return f"Its accuracy is {own}, against {other} for the commonest class: a gain of {gain}."
    own, other = (write.estimate(one, figures[one]) for one in ("mean_absolute_error", "baseline_absolute_error"))
    none = ", where ×1 is none" * write.task.errors_are_factors
    found = (
        f"Its mean absolute error is {own}, against {other} for the median: a gain of {write.in_full(name, interval)}"
    )
    if all(errors := [figures.get(one) for one in IN_OWN_UNIT]):
        own, other = (write.estimate(IN_OWN_UNIT[0], one) for one in errors)
        return f"{found}{none}. On average it is off by {own}, and the median by {other}."
    return f"{found}{none}."


def _per_100(gain: Interval | None) -> str:
    if not gain:
        return "an unknown number"
    digits = 1 if gain["high"] - gain["low"] > 0.005 else 2
    estimate, low, high = (f"{100 * gain[end]:.{digits}f}".replace("-", "−") for end in ("estimate", "low", "high"))
    return f"{estimate} (95% interval {low} to {high})"


def _on_chance(auroc: Interval, write: Notation) -> Verdict:
    found = f"Its {write.name(write.ranking)} is {write.in_full(write.ranking, auroc)}, where a coin scores {CHANCE}."
    if auroc["low"] > CHANCE or auroc["high"] > _GOOD_AUROC:
        reason = f"{found} Luck gives a useless model such a result more than once in 10,000 runs. {write.more_data}"
        return Verdict("unsure", f"It may be better than chance, but these {write.members} do not prove it", reason)
    if auroc["high"] < CHANCE - (auroc["high"] - auroc["low"]) / 2:  # A useless model's is just below in 1 run of 40.
        reason = (
            f"{found} The whole interval lies well below that: it tends to rank the wrong way round. Do not use it."
        )
        return Verdict("bad", "It is worse than chance", reason)
    if auroc["high"] < _LEAST_USEFUL_AUROC:
        reason = f"{found} The interval is tight: even its top is below {_LEAST_USEFUL_AUROC}. Do not use it."
        return Verdict("bad", "It is no better than chance", reason)
    reason = f"{found} The interval is too wide to rule out either a coin or a useful model. {write.more_data}"
    return Verdict("unsure", f"It is no better than chance, as far as these {write.members} show", reason)


def _ranking(auroc: Interval, write: Notation) -> str:
    return f"{write.name(write.ranking)} is {write.in_full(write.ranking, auroc)}, where a coin scores {CHANCE}."
