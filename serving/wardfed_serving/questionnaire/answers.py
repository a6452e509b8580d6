"""What was typed and chosen, as answers, or as a message for each field that needs correcting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from wardfed.data import parsing
from wardfed.data.mapping import Mapping as Spellings
from wardfed.dictionary.lookup import built_in
from wardfed.errors import UserError
from wardfed.naming import plain_name
from wardfed_serving.questionnaire.questions import Given, Question
from wardfed_serving.questionnaire.units import Unit

MOST_CHARACTERS = 30  # Of a number.
_BMI_NAMES, _BMI_UNITS = ("bmi", "bodymassindex"), ("", "kgm2")
_BMI_TOLERANCE = 1.0


class BodyMass(NamedTuple):
    """The question on body mass index, with fields for height and weight for those who do not know theirs."""

    bmi: Question
    height: Question
    weight: Question

    @classmethod
    def among(cls, questions: Sequence[Question]) -> "BodyMass | None":
        """Returns the three fields, or None unless the questions ask for the index and for neither of the others."""
        names = [built_in().key(question.name) for question in questions]
        for name, question in zip(names, questions, strict=True):
            is_index = name in _BMI_NAMES and question.bounds and plain_name(question.unit) in _BMI_UNITS
            if is_index and not {"height", "weight"} & set(names):
                return cls(question, *map(_from_dictionary, ("height", "weight")))
        return None


@dataclass(frozen=True, repr=False)
class Amount:
    """A number in the unit in which it was typed."""

    number: float
    unit: Unit

    def __str__(self) -> str:
        return self.unit.written(self.number)


@dataclass(repr=False)
class Answers:
    """One person's form, as typed and as understood. It is patient data, and so has no repr."""

    typed: Mapping[str, str] = field(default_factory=dict)  # By field.
    given: dict[Question, Given] = field(default_factory=dict)
    amounts: dict[Question, Amount] = field(default_factory=dict)
    mistakes: dict[Question, str] = field(default_factory=dict)
    worked_out: float | None = None  # The body mass index of the height and the weight.

    @classmethod
    def read(cls, typed: Mapping[str, str], questions: Sequence[Question], body: BodyMass | None) -> "Answers":
        """Reads a form's fields. A field that cannot be read gets a message in `mistakes`."""
        answers = cls(typed)
        for question in (*questions, *(body[1:] if body else ())):
            text, part = (typed.get(name, "").strip() for name in (question.id, question.part_field))
            try:
                if question.bounds and (text or part):
                    answers._take(question, _amount(question, text, part, typed.get(question.unit_field, "")))
                elif text:
                    answers.given[question] = _choice(question, text)
            except UserError as mistake:
                answers.mistakes[question] = str(mistake)
        if body and answers.mistakes.keys().isdisjoint(body):
            answers._work_out(body)
        return answers

    def written(self, question: Question) -> str:
        """Returns the answer to a question as it was understood, for showing back."""
        given = self.given[question]
        return question.choices[given] if isinstance(given, str) else str(self.amounts[question])

    def unit_of(self, question: Question) -> Unit:
        """Returns the unit in which the question was answered, or else its first."""
        return self.amounts[question].unit if question in self.amounts else question.units[0]

    def _take(self, question: Question, amount: Amount) -> None:
        assert question.bounds
        self.amounts[question] = amount
        self.given[question] = min(max(amount.unit.to_own(amount.number), question.bounds[0]), question.bounds[1])

    def _work_out(self, body: BodyMass) -> None:
        stated, height, weight = map(self.given.get, body)
        if height and weight:
            index = Amount(round(float(weight) / (float(height) / 100) ** 2, 1), body.bmi.units[0])
            gives = f"A height of {self.written(body.height)} and a weight of {self.written(body.weight)} give {index}"
            if not _is_possible(body.bmi, index):
                self.mistakes[body.bmi] = f"{gives}, which is out of range. Check them."
            elif stated is not None and abs(float(stated) - index.number) > _BMI_TOLERANCE:
                self.mistakes[body.bmi] = f"{gives}. Check them, or clear this field."
            else:
                self.worked_out = index.number
                if stated is None:
                    self._take(body.bmi, index)
        elif stated is None and (height or weight):
            self.mistakes[body.weight if height else body.height] = "Give both height and weight, or neither."


def _choice(question: Question, text: str) -> str:
    if (key := {str(at): key for at, key in enumerate(question.choices)}.get(text)) is None:
        raise UserError("Choose one of the answers.")
    return key


def _amount(question: Question, text: str, part: str, chosen: str) -> Amount:
    """Reads a number and its unit. Where no unit was chosen, the number must be possible in just one."""
    units = [unit for unit in question.units if chosen in ("", unit.name)]
    if not units:
        raise UserError("Choose one of the units.")
    number, rest = _number(text), _number(part) if part else 0.0
    if number is None or rest is None:
        raise UserError(f"Give a number from {question.ranges(units)}, in digits only, or leave it empty.")
    if part and not (units := [unit for unit in units if unit.part]):
        raise UserError(f"The second box does not go with {chosen}. Empty it, or choose another unit.")
    amounts = [Amount(number + rest / unit.parts, unit) for unit in units]
    if not (possible := [amount for amount in amounts if _is_possible(question, amount)]):
        raise UserError(f"Give a number from {question.ranges(units)}, or leave it empty.")
    if len(possible) > 1:
        raise UserError(f"Choose the unit: {text} could be in {' or '.join(one.unit.label for one in possible)}.")
    unit = possible[0].unit
    if unit.part and not (number.is_integer() and 0 <= rest < unit.parts):  # People write 5.10 for 5 ft 10 in.
        raise UserError(f"For {unit.label}, give a whole number, and less than {unit.parts} in the second box.")
    return possible[0]


def _number(text: str) -> float | None:
    try:
        value = parsing.numbers(pl.Series([text]), Spellings())[0] if len(text) <= MOST_CHARACTERS else None
    except UserError:
        raise UserError("That comma could mark decimals or thousands. Use a point for decimals.") from None
    return None if value is None else float(value)


def _is_possible(question: Question, amount: Amount) -> bool:
    """Says whether the amount is within the range as it is shown, which is rounded."""
    assert question.bounds
    low, high = amount.unit.ends(*question.bounds)
    return low <= amount.number <= high


def _from_dictionary(name: str) -> Question:
    entry = built_in().variables[name]
    return Question(name, name, unit=entry.unit, bounds=entry.plausible)
