"""What each field of a form meant when it was sent out, so that it can still be read after the models change.

The form carries this itself, as a short digest of each question and of each of its choices.
"""

from collections.abc import Mapping, Sequence

from wardfed.dictionary.lookup import built_in
from wardfed.digests import digest_of
from wardfed_serving.questionnaire.questions import Question
from wardfed_serving.questionnaire.units import is_in_dictionary

EDITION = "edition"
_QUESTIONS_APART, _CHOICES_APART = "_", "x"


def edition_of(questions: Sequence[Question]) -> str:
    """Returns the digests of a form's questions. Ranges and weights are left out, so retraining changes none."""
    return _QUESTIONS_APART.join(_CHOICES_APART.join([_meaning(one), *map(_short, one.choices)]) for one in questions)


def has_same_questions(edition: str, other: str) -> bool:
    """Says whether two editions ask the same questions, in any order."""
    return sorted(edition.split(_QUESTIONS_APART)) == sorted(other.split(_QUESTIONS_APART))


def carried_over(typed: Mapping[str, str], questions: Sequence[Question]) -> dict[str, str]:
    """Returns the fields of another edition's form that still mean the same, under their present names."""
    earlier: dict[str, list[tuple[int, list[str]]]] = {}
    for position, part in enumerate(typed.get(EDITION, "").split(_QUESTIONS_APART), start=1):
        meaning, *choices = part.split(_CHOICES_APART)
        earlier.setdefault(meaning, []).append((position, choices))
    placed = {name.partition("-")[2]: text for name, text in typed.items()}  # Without the variable's name.
    meanings, kept = [*map(_meaning, questions)], {}
    for question, meaning in zip(questions, meanings, strict=True):
        present, matches = [*map(_short, question.choices)], earlier.get(meaning, [])
        if len(matches) > 1 or meanings.count(meaning) > 1:  # One name for two things, which only the choices tell.
            matches = [(position, choices) for position, choices in matches if choices == present]
        for position, choices in matches[:1]:
            for name in question.fields:
                kept[name] = placed.get(f"{position}{name.removeprefix(question.id)}", "")
            if present:
                chosen = {str(at): choice for at, choice in enumerate(choices)}.get(kept[question.id], "")
                kept[question.id] = str(present.index(chosen)) if chosen in present else ""
    return kept


def _meaning(question: Question) -> str:
    units = sorted(unit.name for unit in question.units)
    return _short(built_in().key(question.name), "" if is_in_dictionary(question.name) else question.wording, *units)


def _short(*parts: str) -> str:
    return digest_of("questionnaire", *parts).hex()[:10]
