"""What one model makes of the answers: a risk and its main factors, or why it gives none."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from wardfed.dictionary.lookup import built_in
from wardfed.tasks.task import Task
from wardfed_serving.metrics import PREDICTIONS
from wardfed_serving.questionnaire.alerts import Advice
from wardfed_serving.questionnaire.answers import Answers
from wardfed_serving.questionnaire.influence import Influence, influences, log_odds, record_of
from wardfed_serving.questionnaire.questions import Given, Question
from wardfed_serving.questionnaire.result_wording import is_of_the_present
from wardfed_serving.questionnaire.units import as_reported
from wardfed_serving.refusal import Refused
from wardfed_serving.served_model import ServedModel

_LEAST_ANSWERED = 0.5  # Of a model's questions, and of their weight, which is the square of their reach.
_MAIN_FACTORS, _MOST_NAMED = 4, 3
_NOTABLE, _CLEAR = math.log(1.15), math.log(1.5)  # Changes in the odds.
_WORTH_ASKING = math.log(2)


class Percent(NamedTuple):
    """A risk as it is shown, such as "about 15%". It is no finer than a model can tell, and never 0 or 100."""

    words: str
    figure: int

    @classmethod
    def of(cls, share: float) -> "Percent":
        """Rounds a share to a whole percent, or from 20% to a multiple of five."""
        if share < 0.01:
            return cls("under", 1)
        if share > 0.9:
            return cls("over", 90)
        return cls("about", round(100 * share) if share < 0.2 else 5 * round(20 * share))


class Factor(NamedTuple):
    """An answer that clearly raises or lowers a person's risk."""

    question: Question
    answer: str
    raises: bool
    against: str  # For a number: the mean.


@dataclass(frozen=True, repr=False)
class Risk:
    """What the page shows for one model. Where `percent` is None, the other fields say why."""

    model: ServedModel
    asked: int = 0
    answered: int = 0
    percent: Percent | None = None
    typical: Percent | None = None
    comparison: str = ""  # With the typical risk: higher, lower or close.
    factors: Sequence[Factor] = ()
    wanted: Sequence[Question] = ()  # Those left open that matter most.
    advice: Sequence[Advice] = ()  # It takes the place of the figure.
    told: Question | None = None  # The answer that says that this person has the outcome.
    only_for: Sequence[tuple[Question, str]] = ()  # What the model covers, where the answers are outside it.

    @property
    def least_answers(self) -> int:
        """The number of the model's questions that must be answered before it gives a figure."""
        return math.ceil(_LEAST_ANSWERED * self.asked)


def risk_from(model: ServedModel, questions: Sequence[Question], answers: Answers, advice: Sequence[Advice]) -> Risk:
    """Returns what the model makes of the answers.

    It gives no figure if `advice` concerns its outcome, if the person has that outcome already, if too little is
    answered, or if the answers are outside what it covers.
    """
    description, given = model.description, answers.given
    uses = {question: question.uses[description.model] for question in questions if description.model in question.uses}
    read = {use.name: use.value(given[question]) for question, use in uses.items() if question in given}
    values = {name: value for name, value in read.items() if value is not None}
    risk = Risk(model, len(uses), len(values))
    if concerning := [one for one in advice if one.concerns(model.study)]:
        return replace(risk, advice=concerning)
    if told := _told(model.study.task, given):
        return replace(risk, told=told)
    if risk.answered < risk.least_answers:
        return risk
    try:
        record = json.dumps(record_of([*uses.values()], values)).encode()
        probability = model.answer(record, explain=False, skip_invalid=False, strict_ranges=True).probability
    except Refused as refusal:
        names = {problem.variable for problem in refusal.problems if problem.variable}
        if not (outside := [one for one, use in uses.items() if use.name in (names or description.include)]):
            raise
        return replace(risk, only_for=[(one, _covered(model, one, answers)) for one in outside])
    assert probability is not None
    found = dict(zip(uses, influences(model, [*uses.values()], values, probability), strict=True))
    reaches = {question: found[question].reach for question, use in uses.items() if use.name not in values}
    wanted = sorted((one for one in reaches if one not in given), key=lambda one: -reaches[one])[:_MOST_NAMED]
    if sum(reach**2 for reach in reaches.values()) > (1 - _LEAST_ANSWERED) * sum(o.reach**2 for o in found.values()):
        return replace(risk, wanted=wanted)
    PREDICTIONS.labels(description.model).inc()
    typical = description.typical_probability if description.trained_with_privacy else None
    risk = replace(
        risk,
        percent=Percent.of(probability),
        typical=None if typical is None else Percent.of(typical),
        comparison="" if typical is None else _comparison(probability, typical),
        factors=_factors(model, found, answers),
        wanted=[question for question in wanted if reaches[question] > _WORTH_ASKING],
    )
    return _without_comfort(risk) if advice else risk


def _without_comfort(risk: Risk) -> Risk:
    """Drops what would reassure, since a model that knows nothing of the advice must not seem to speak against it."""
    risk = replace(risk, factors=[factor for factor in risk.factors if factor.raises])
    return risk if risk.comparison == "higher" else replace(risk, typical=None, comparison="")


def _told(task: Task, given: Mapping[Question, Given]) -> Question | None:
    """Returns the question, perhaps another model's, by which the person has said that they have this outcome now."""
    positive = {str(level).casefold() for level in task.positive}
    for question, answer in given.items():
        is_outcome = is_of_the_present(task) and built_in().key(question.name) == built_in().key(task.outcome)
        if is_outcome and isinstance(answer, str) and answer in positive:
            return question
    return None


def _factors(model: ServedModel, found: Mapping[Question, Influence], answers: Answers) -> list[Factor]:
    clear = [one for one, influence in found.items() if influence.stands_out and abs(influence.effect) > _NOTABLE]
    factors = []
    for question in sorted(clear, key=lambda one: -abs(found[one].effect))[:_MAIN_FACTORS]:
        reference, against = found[question].reference, ""
        if reference is not None and model.description.trained_with_privacy:  # Or no guarantee would cover the mean.
            unit, use = answers.unit_of(question), question.uses[model.description.model]
            against = unit.written(as_reported(unit.from_own(use.in_asked_unit(reference)), unit.name))
        factors.append(Factor(question, answers.written(question), found[question].effect > 0, against))
    return factors


def _comparison(probability: float, typical: float) -> str:
    gap = float(log_odds(probability) - log_odds(typical))
    if abs(gap) < _CLEAR or Percent.of(probability) == Percent.of(typical):
        return "close"
    return "higher" if gap > 0 else "lower"


def _covered(model: ServedModel, question: Question, answers: Answers) -> str:
    use = question.uses[model.description.model]
    rule = model.description.include.get(use.name)
    if rule and not rule.between:
        labels = {str(level).casefold(): label for label, level in use.choices}
        listed = " or ".join(labels.get(str(level).casefold(), str(level)) for level in rule.one_of or rule.none_of)
        return listed if rule.one_of else f"not {listed}"
    if use.name not in model.supported:
        return "another answer"
    lows, highs = zip(*filter(None, [model.supported[use.name], rule and rule.between]), strict=True)
    return answers.unit_of(question).between(use.in_asked_unit(max(lows)), use.in_asked_unit(min(highs)))
