"""The kind of task that an outcome's values call for, and the keys that go with it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from wardfed.data.cohort.study_events import level_word
from wardfed.data.events import NO_WORDS, UNKNOWN_WORDS, YES_WORDS
from wardfed.data.ingestion.findings import some_of
from wardfed.errors import UserError
from wardfed.limits import MOST_WIDTHS
from wardfed.tasks.task import Level
from wardfed_coordinator.drafting import ranges
from wardfed_coordinator.drafting.columns import LEAST_PATIENTS, Answer, Column, Values

KINDS = ("binary", "multi-class", "regression")

_MOST_NUMBERED_CLASSES = 10
_MOST_CLASSES = 50
_NO, _YES = ("0", "0.0", *NO_WORDS), ("1", "1.0", *YES_WORDS)
_ANY_SPELLING = (1, "yes"), (0, "no")  # With these, a site may use any usual spelling of yes and no.
# Pairs of values that leave no doubt: the noes, and then the yeses.
_PAIRS = (
    (_NO, _YES),
    (("alive", "living", "survived", "censored"), ("dead", "died", "deceased", "death", "expired")),
    (("negative", "neg"), ("positive", "pos")),
    (("absent", "absence"), ("present", "presence")),
)
_UNKNOWN = {*(word.replace(" ", "") for word in UNKNOWN_WORDS), "missing", "-", "--", "don'tknow", "refused"}
_UNKNOWN_BESIDE_ANSWERS = {"u", "c", "dk", "nk"}  # Unknown, can't say, don't know and not known.


class Outcome(NamedTuple):
    """The keys of `[task]` that follow from the outcome, and the same in words for the table's owner."""

    keys: dict[str, Any]
    said: str


def outcome_of(column: Column, values: Values, kind: str | None, positive: Sequence[str]) -> Outcome:
    """Chooses the task for an outcome, unless `kind` does. `positive` names the values that mean yes.

    Raises UserError if the values do not suit the kind, or leave open which of two is the yes.
    """
    if kind is not None and kind not in KINDS:
        raise UserError(f"The kind is one of {', '.join(KINDS)}, and not {kind!r}. For survival, name a time column.")
    if positive and kind not in (None, "binary"):
        raise UserError(f"A {kind} task has no value that means yes. Leave out --positive, or --kind.")
    if values.distinct < 2:
        raise UserError(
            f"The outcome {column.title!r} has {'only one value' if len(values) else 'no values'}. It needs numbers "
            "or words, for the patients without the outcome too: a blank is never taken for a no. Dates do not count."
        )
    answers = [one for one in values.commonest(_MOST_CLASSES + 1) if one.key not in _UNKNOWN]
    if positive:
        yeses = [_answer_named(given, column, values, answers) for given in positive]
        return _binary(column, yeses, [one for one in answers if one not in yeses and _may_be_named(one)])
    if kind in (None, "binary") and (pair := _plain_pair(answers, values)):
        return pair
    is_scale = not values.are_whole or values.numbers.n_unique() > _MOST_NUMBERED_CLASSES
    if kind == "regression" or (kind is None and is_scale and len(answers) > 2):
        return _regression(column, values)
    classes = list(filter(_may_be_named, answers))
    if kind == "binary" or (kind is None and len(classes) == 2):
        raise UserError(
            f"The outcome {column.title!r} has the values {_listed(answers)}. Say which means yes, with --positive "
            "VALUE. You may repeat that, and the other values then mean no."
        )
    if not 2 <= len(classes) <= _MOST_CLASSES or 2 * sum(one.rows for one in classes) < len(values):
        raise UserError(
            f"The outcome {column.title!r} has {values.distinct:,} different values, such as {_listed(answers)}. A "
            f"study needs numbers, or up to {_MOST_CLASSES} classes of {LEAST_PATIENTS} patients or more. Group them."
        )
    classes.sort(key=lambda one: (isinstance(one.level, str), one.level))
    return Outcome(
        {"kind": "multi-class", "classes": _levels(classes)},
        f"one of {_listed(classes)}. For a yes or no instead, give --positive VALUE",
    )


def _may_be_named(answer: Answer) -> bool:
    """A single digit tells of nobody, however few have it."""
    return answer.is_common or answer.level in range(10)


def _plain_pair(answers: list[Answer], values: Values) -> Outcome | None:
    """Returns a binary outcome, if any value beside a pair's is a rare word or says that the outcome is not known.

    It names all of the pair's words, so that it does not show which of them occur.
    """
    for no, yes in _PAIRS:
        noes, yeses = ([one for one in answers if one.key in keys] for keys in (no, yes))
        others = [one for one in answers if one.key not in (*no, *yes, *_UNKNOWN_BESIDE_ANSWERS)]
        is_all = not any(map(_may_be_named, others)) and sum(one.rows for one in others) <= 0.05 * len(values)
        if noes and yeses and is_all:
            return _said(*_ANY_SPELLING, yeses, noes) if no == _NO else _said(yes, no, yeses, noes)
    return None


def _answer_named(given: str, column: Column, values: Values, answers: list[Answer]) -> Answer:
    word = pl.select(level_word(pl.lit(given))).item()
    keys = {word, word.removesuffix(".0"), *values.rows.filter(level_word(pl.col("text")) == word)["key"]}
    if found := [one for one in answers if one.key in keys and one.level is not None]:
        return found[0]
    raise UserError(f"The outcome {column.title!r} has no value {given!r}. Its values are {_listed(answers)}.")


def _binary(column: Column, yeses: list[Answer], noes: list[Answer]) -> Outcome:
    if not noes:
        raise UserError(f"No common value of the outcome {column.title!r} is left to mean no. Name fewer as positive.")
    positive, negative = _levels(yeses), _levels(noes)
    if (positive, negative) in (([1], [0]), (["yes"], ["no"])):
        return _said(*_ANY_SPELLING, yeses, noes)
    return _said(positive, negative, yeses, noes)


def _said(positive: Sequence[Level], negative: Sequence[Level], yeses: list[Answer], noes: list[Answer]) -> Outcome:
    keys = {"kind": "binary", "positive": list(positive), "negative": list(negative)}
    return Outcome(keys, f"yes is {_listed(yeses)}, and no is {_listed(noes)}")


def _regression(column: Column, values: Values) -> Outcome:
    if values.rows.drop_nulls("number")["subject_id"].n_unique() < LEAST_PATIENTS:
        raise UserError(f"The outcome {column.title!r} has too few numbers for a regression. Choose another kind.")
    least, most = ranges.inner_range(values.rows)
    low, middle, high = ranges.quantiles(values.rows, 0.1, 0.5, 0.9)
    if low == high:
        low, high = least, most
    if low >= high:
        raise UserError(f"Nearly all patients have the same value of {column.title!r}, so there is nothing to predict.")
    if least > 0 and high - middle > 2 * (middle - low):
        typical = ranges.rounded_outward(low / 2, low)[1], ranges.rounded_outward(0, high)[1]
        if typical[0] < typical[1]:
            keys = {"kind": "regression", "typical": list(map(ranges.written, typical)), "log": True}
            return Outcome(keys, "a number, on a log scale")
    # Labels are cut some widths of `typical` from its middle, so a long tail needs a wider range.
    high = max(high, low + (most - low) / MOST_WIDTHS)
    typical = ranges.rounded_outward(low, high)
    return Outcome({"kind": "regression", "typical": list(map(ranges.written, typical))}, "a number")


def _levels(answers: list[Answer]) -> list[Level]:
    return list(dict.fromkeys(one.level for one in answers if one.level is not None))


def _listed(answers: list[Answer]) -> str:
    return some_of([one.shown for one in answers], _MOST_NUMBERED_CLASSES)
