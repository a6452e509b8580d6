"""What a model predicts, what it reads, and how far to trust it. None of it comes from a request."""

from collections.abc import Iterator, Mapping
from typing import Literal

from pydantic import BaseModel, Field

from wardfed.dictionary.lookup import Dictionary
from wardfed.dictionary.schema import Entry, SourceCode
from wardfed.reporting.notation import TRAINED_WITHOUT_PRIVACY, competing_risk_caution
from wardfed.results.model import TrainedModel
from wardfed.study.variables import Variables
from wardfed.tasks.task import Level, Rule


class Variable(BaseModel):
    """One input of a model, with the values that it may have."""

    name: str
    kind: Literal["series", "static", "category", "codes", "notes"]
    unit: str | None = Field(default=None, description="That of the ranges, and of a value that states none.")
    normal: tuple[float, float] | None = None
    plausible: tuple[float, float] | None = Field(default=None, description="A value outside it is refused.")
    supported: tuple[float, float] | None = Field(default=None, description="The range that the model learnt from.")
    levels: list[Level] | None = None
    words: dict[str, float] | None = Field(default=None, description="Texts that stand for numbers.")
    loinc: list[str] | None = None
    lookback_hours: int | None = Field(default=None, description="Where it differs from the model's.")


class ModelSummary(BaseModel):
    """What every answer says of its model."""

    model: str
    outcome: str
    threshold: float | None = Field(default=None, description="The probability from which a patient is flagged.")
    typical_probability: float | None = Field(default=None, description="The share of patients with the outcome.")
    better_than_chance: bool | None = Field(default=None, description="Absent where that is not known.")
    trained_with_privacy: bool
    warnings: list[str] = Field(description="About the model. Show them with its predictions.")


class Description(ModelSummary):
    """What a model predicts, for whom and from which variables, and how far to trust it."""

    description: str
    result: str | None = Field(default=None, description="What a figure is the chance of, where the study says.")
    digest: str
    epsilon: float | None = None
    kind: Literal["binary", "multi-class", "regression", "survival"]
    examples: Literal["first", "each", "hourly"]
    classes: list[str] | None = None
    index_event: str
    lookback_hours: int
    window_hours: int
    include: dict[str, Rule] = Field(description="Whom it is for.")
    rules: dict[str, str] | None = Field(default=None, description="When each of the study's named rules is met.")
    variables: list[Variable]


def summary_of(name: str, model: TrainedModel) -> ModelSummary:
    """Returns what every answer says of the model that is served as `name`, with the warnings that it needs."""
    evaluation, task = model.evaluation() or {}, model.study.task
    is_better, warnings = evaluation.get("better_than_chance"), []
    if is_better is None:
        warnings.append(
            "It is not known whether this model is better than chance: too few patients tested it, or none."
        )
    elif not is_better:
        warnings.append("As far as its evaluation shows, this model is no better than chance. Do not act on it.")
    if model.privacy is None:
        warnings.append(TRAINED_WITHOUT_PRIVACY)
    warnings += filter(None, [competing_risk_caution(task)])
    figures = evaluation.get("figures") or {}
    outcome = f"{task.outcome} by {task.follow_up.horizon_in_words}" if task.follow_up else task.outcome
    return ModelSummary(
        model=name,
        outcome=f"days until {outcome}" if task.label == "days-until" else outcome,
        threshold=model.threshold,
        typical_probability=(figures.get("prevalence") or figures.get("observed_risk") or {}).get("estimate"),
        better_than_chance=is_better,
        trained_with_privacy=model.privacy is not None,
        warnings=warnings,
    )


def description_of(
    summary: ModelSummary, model: TrainedModel, dictionary: Dictionary, supported: Mapping[str, tuple[float, float]]
) -> Description:
    """Returns what `GET /models` says of a model. `supported` has the range of each number that it learnt from."""
    study = model.study
    return Description(
        **dict(summary),
        **study.task.model_dump(include={"kind", "examples", "index_event", "lookback_hours", "window_hours"}),
        description=study.description,
        result=study.result or None,
        digest=model.digest.hex(),
        epsilon=model.privacy.epsilon if model.privacy else None,
        classes=study.task.class_names or None,
        include=study.task.include,
        rules={name: rule.words() for name, rule in study.rules.items()} or None,
        variables=[_with_spellings(variable, dictionary) for variable in _variables(study.variables, supported)],
    )


def _variables(variables: Variables, supported: Mapping[str, tuple[float, float]]) -> Iterator[Variable]:
    for name, number in (variables.series | variables.static).items():
        kind: Literal["series", "static"] = "series" if name in variables.series else "static"
        yield Variable(
            name=name,
            kind=kind,
            unit=number.unit or None,
            normal=number.normal,
            plausible=number.plausible,
            supported=supported.get(name),
        )
    for name, category in variables.categories.items():
        yield Variable(name=name, kind="category", levels=category.levels)
    for name, texts in variables.texts.items():
        yield Variable(
            name=name, kind="codes" if name in variables.codes else "notes", lookback_hours=texts.lookback_hours
        )


def _with_spellings(variable: Variable, dictionary: Dictionary) -> Variable:
    entry = dictionary.variables.get(dictionary.name_of(variable.name), Entry())
    loinc = [str(one.code if isinstance(one, SourceCode) else one) for one in entry.loinc]
    return variable.model_copy(update={"words": entry.words or None, "loinc": loinc or None})
