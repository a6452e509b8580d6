"""The questions of several models, each asked once where one answer is right for all who read it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from wardfed.dictionary.lookup import Conversion, built_in
from wardfed.dictionary.titles import level_title, title_of
from wardfed.reporting.notation import capitalised
from wardfed.study.schema import Study
from wardfed.study.variables import Category, Static
from wardfed.tasks.task import Level
from wardfed_serving.questionnaire.units import Unit, converted, entry_of, is_in_dictionary, units_for

# Of one model. Each is tried on it for every form that is sent.
_MOST_QUESTIONS, _MOST_LEVELS = 100, 500

Given = float | str  # A number in the question's unit, or the key of a choice.


@dataclass(frozen=True)
class Use:
    """The variable that a question fills in for one model."""

    name: str
    variable: Static | Category
    conversion: Conversion = field(default_factory=Conversion)  # From the question's unit to its own.

    @property
    def unit(self) -> str:
        """The variable's unit. A study that states none means the dictionary's, if their normal ranges overlap."""
        if not isinstance(number := self.variable, Static):
            return ""
        usual = entry_of(self.name)
        own = number.normal or number.plausible
        agree = usual.normal and max(usual.normal[0], own[0]) < min(usual.normal[1], own[1])
        return number.unit or (usual.unit if agree else "")

    @property
    def choices(self) -> list[tuple[str, Level]]:
        """The label of each of a category's levels, with the level. A number has none."""
        if isinstance(self.variable, Static):
            return []
        levels = self.variable.levels
        worded = zip(self.variable.answers or [""] * len(levels), levels, strict=True)
        return [(answer or capitalised(level_title(self.name, level)), level) for answer, level in worded]

    @property
    def levels(self) -> dict[str, Level]:
        """The levels by their labels in lower case, since one model's 1 may be another's "no"."""
        return {_key(label): level for label, level in self.choices}

    def value(self, given: Given) -> float | Level | None:
        """Returns an answer as this model takes it, or None for a choice that the model lacks."""
        return self.levels.get(given) if isinstance(given, str) else converted(given, self.conversion)

    def in_asked_unit(self, value: float) -> float:
        """Converts a value from the model's unit to the question's."""
        return converted(value, self.conversion.inverse())


@dataclass(eq=False)
class Question:
    """One question of the form, which may serve several models."""

    id: str
    name: str
    wording: str = ""
    unit: str = ""
    bounds: tuple[float, float] | None = None  # For a number: the lowest and the highest that any model takes.
    choices: dict[str, str] = field(default_factory=dict)
    uses: dict[str, Use] = field(default_factory=dict)  # By model.

    @property
    def label(self) -> str:
        """The wording up to its first question mark, or else the variable's title."""
        return "".join(self.wording.partition("? ")[:2]).strip() or title_of(self.name)

    @property
    def hint(self) -> str:
        """What the wording adds after the question itself."""
        return self.wording.partition("? ")[2]

    @cached_property
    def units(self) -> list[Unit]:
        """The units in which a number may be typed. With more than one, the form asks which."""
        return [] if self.choices else units_for(self.name, self.unit)

    @property
    def unit_field(self) -> str:
        """The name of the form's field in which the unit is chosen."""
        return f"{self.id}-unit"

    @property
    def part_field(self) -> str:
        """The name of the field for the inches that go with feet, or the pounds that go with stone."""
        return f"{self.id}-part"

    @property
    def fields(self) -> list[str]:
        """The names of all of this question's fields in the form."""
        has_part = any(unit.part for unit in self.units)
        return [self.id] + [self.unit_field] * (len(self.units) > 1) + [self.part_field] * has_part

    def ranges(self, units: Sequence[Unit]) -> str:
        """Returns the range that is allowed, written out in each of these units."""
        assert self.bounds
        return ", or ".join(unit.between(*self.bounds) for unit in units)

    def use_for(self, name: str, variable: Static | Category) -> Use | None:
        """Returns how this question would fill in a variable, or None if the answer could mean something else to it."""
        dictionary, is_defined = built_in(), is_in_dictionary(name)
        wordings = {_key(wording) for wording in (self.wording, variable.question) if wording}
        if dictionary.key(name) != dictionary.key(self.name) or (len(wordings) > 1 and not is_defined):
            return None
        if isinstance(variable, Category):
            use = Use(name, variable)
            theirs, ours = use.levels.keys(), self.choices.keys()
            # "High" of two levels is not "high" of three, but a sex is the same whichever others are listed.
            return use if ours and (theirs == ours or (is_defined and (theirs < ours or ours < theirs))) else None
        if not self.bounds or bool(self.unit) != bool(unit := Use(name, variable).unit):
            return None
        conversion = dictionary.conversion(dictionary.name_of(name), self.unit, unit)
        return conversion and Use(name, variable, conversion)

    def add(self, model: str, use: Use) -> None:
        """Makes the question serve one more model, and widens its range or its choices to suit."""
        self.uses[model], self.wording = use, self.wording or use.variable.question
        if isinstance(use.variable, Static):
            ends = [*(self.bounds or ()), *map(use.in_asked_unit, use.variable.plausible)]
            self.bounds = min(ends), max(ends)
        for label, _ in use.choices:
            self.choices.setdefault(_key(label), label)


def can_be_asked(study: Study) -> bool:
    """Says whether a form can stand in for a record: the study gives one risk, from few enough fixed facts."""
    task, variables = study.task, study.variables
    uses = [Use(name, variable) for name, variable in _variables(study)]
    return (
        task.gives_risk
        and not task.is_hourly
        and len(uses) == len(variables.names) <= _MOST_QUESTIONS
        and task.index_event not in study.rules
        and task.include.keys() <= set(variables.names)
        and sum(len(use.choices) for use in uses) <= _MOST_LEVELS
        and all(len(use.levels) == len(use.choices) for use in uses)
    )


def questions_of(studies: Mapping[str, Study]) -> list[Question]:
    """Returns the questions for these studies, which are given by their models' names."""
    questions: list[Question] = []
    for model, study in studies.items():
        for name, variable in _variables(study):
            for question in questions:
                if model not in question.uses and (use := question.use_for(name, variable)):
                    break
            else:
                use = Use(name, variable)
                questions.append(question := Question(f"{name}-{len(questions) + 1}", name, unit=use.unit))
            question.add(model, use)
    return questions


def _variables(study: Study) -> Iterator[tuple[str, Static | Category]]:
    yield from study.variables.static.items()
    yield from study.variables.categories.items()


def _key(text: str) -> str:
    return " ".join(text.casefold().split())
