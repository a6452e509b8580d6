"""The answers at which the page advises seeing a doctor, and the models that then give no figure."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from wardfed.dictionary.lookup import Conversion, built_in
from wardfed.study.schema import Study
from wardfed.study.variables import Alert, Static
from wardfed_serving.questionnaire.answers import Amount, Answers
from wardfed_serving.questionnaire.questions import Question, Use
from wardfed_serving.questionnaire.units import as_reported, converted, entry_of

_BLOOD_SUGAR = Alert(at_least=200, below=54)  # Diagnostic at any time of day; and serious hypoglycaemia.
_SYSTOLIC, _DIASTOLIC = Alert(at_least=180), Alert(at_least=120)  # Severe hypertension.
# For a study that states no alert: in the dictionary's unit, with the condition that the value is a sign of.
_USUAL = {
    "hba1c": (Alert(at_least=6.5), "diabetes"),
    "glucose": (_BLOOD_SUGAR, "diabetes"),
    "average_glucose": (_BLOOD_SUGAR, "diabetes"),
    "systolic_pressure": (_SYSTOLIC, "hypertension"),
    "cuff_systolic_pressure": (_SYSTOLIC, "hypertension"),
    "diastolic_pressure": (_DIASTOLIC, "hypertension"),
    "cuff_diastolic_pressure": (_DIASTOLIC, "hypertension"),
}


class Advice(NamedTuple):
    """An answer that has passed the limit at which a person should see a doctor."""

    question: Question
    answer: str
    limit: str  # Such as "48 mmol/mol or more".
    outcomes: Collection[str]  # Those of the models that read the answer, and the condition that it is a sign of.

    def concerns(self, study: Study) -> bool:
        """Says whether this advice takes the place of the study's figure.

        It goes by the outcome, since a model that does not read the answer could still reassure about the same
        condition.
        """
        return built_in().key(study.task.outcome) in map(built_in().key, self.outcomes)


def advice_on(answers: Answers, studies: Collection[Study]) -> list[Advice]:
    """Returns advice for each answer that meets any study's alert, whichever model the question is asked for."""
    found = []
    for question, amount in answers.amounts.items():
        name = built_in().name_of(question.name)
        readers = [
            (study.task.outcome, number)
            for study in studies
            for own, number in study.variables.static.items()
            if built_in().key(own) == built_in().key(name)
        ]
        if limits := [limit for _, number in readers for limit in _limits_passed(amount, name, number)]:
            outcomes = [outcome for outcome, _ in readers] + ([_USUAL[name][1]] if name in _USUAL else [])
            found.append(Advice(question, str(amount), limits[0], outcomes))
    return found


def _limits_passed(amount: Amount, name: str, number: Static) -> Iterator[str]:
    """Yields the wording of each limit that the amount meets.

    A limit is published in each unit after rounding: 200 mg/dL is 11.101 mmol/L, and yet 11.1 meets it.
    """
    alert, source, unit = number.alert, Use(name, number).unit, amount.unit
    if alert is None and name in _USUAL:
        alert, source = _USUAL[name][0], entry_of(name).unit
    conversion = built_in().conversion(name, source, unit.name) if bool(source) == bool(unit.name) else None
    if alert is None or conversion is None:
        return
    for key, wording in (("at_least", "{} or more"), ("below", "less than {}")):
        if (limit := getattr(alert, key)) is not None:
            exact = converted(limit, conversion)
            shown = exact if conversion == Conversion() else as_reported(exact, unit.name)
            if any(Alert(**{key: one}).is_met(amount.number) for one in (exact, shown)):
                yield wording.format(unit.written(shown))
