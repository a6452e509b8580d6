"""What a study says. It is public, the same for every member, and known by its digest."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from wardfed.dictionary.lookup import built_in
from wardfed.dictionary.schema import EventCode
from wardfed.digests import digest_of
from wardfed.errors import UserError
from wardfed.identity.names import MemberName
from wardfed.kinds import ANALYSIS_SETTINGS, BACKBONES, PURPOSES, TASKS, class_of, known_kind
from wardfed.limits import MOST_ROUNDS, MOST_SITES
from wardfed.privacy.units import PATIENT, Unit
from wardfed.settings import AnyCase, Settings, by_kind
from wardfed.strict_json import parse_json
from wardfed.study.analysis import AnalysisSettings
from wardfed.study.format_1 import as_it_was_meant
from wardfed.study.model import Model, Pin
from wardfed.study.rule_checks import check_rules
from wardfed.study.rules import MOST_RULES, Rules, codes_read
from wardfed.study.trees import Trees
from wardfed.study.variables import Notes, Number, Variables, Wording
from wardfed.study.warm_start import WarmStart
from wardfed.tasks.task import MOST_TOKENS, Task

FORMAT_VERSION: Literal[2] = 2
MOST_LOCAL_STEPS = 100_000
MOST_SCORED_CLASSES = MOST_SUBGROUPS = 32
MOST_THRESHOLDS = 6
_USUAL_STAYS = 8
_ADAM_RATE = 0.05
_FEW_ROUNDS, _MANY_ROUNDS = 40, 60
_LEAST_GROWING_ROUNDS, _FITS_OF_A_TREE = 10, 5


class Training(Settings):
    """The `[training]` table: the federated algorithm, with its sampling, clipping and optimizer.

    Without a `clip_norm` or a `learning_rate`, the run works one out from charged statistics.
    """

    algorithm: Annotated[Literal["fedsgd", "fedavg"], AnyCase] = "fedsgd"
    rounds: int = Field(default=30, ge=1, le=MOST_ROUNDS)
    sample_rate: float = Field(default=0.5, ge=1e-4, le=1)
    clip_norm: float | None = Field(default=None, ge=1e-3, le=1e3)
    learning_rate: float | None = Field(default=None, gt=0, le=10)
    cooldown: float = Field(default=0.0, ge=0, le=1)
    momentum: float = Field(default=0.8, ge=0, lt=1)
    local_epochs: int = Field(default=1, ge=1, le=1000)
    proximal: float = Field(default=0.0, ge=0, le=1e3)
    init: WarmStart | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_the_optimizers_defaults(cls, table: Any) -> Any:
        """FedAvg's local steps are always Adam's."""
        if not isinstance(table, dict):
            return table
        if table.get("learning_rate") is not None or str(table.get("algorithm")).lower() == "fedavg":
            return (
                {"momentum": 0.7}
                | table
                | ({"learning_rate": _ADAM_RATE} if table.get("learning_rate") is None else {})
            )
        return table

    @property
    def steps_per_round(self) -> int:
        """The number of clipped gradient sums that a site computes in one round."""
        return round(self.local_epochs / self.sample_rate) if self.algorithm == "fedavg" else 1

    def cooling(self, done: int) -> float:
        """Returns the share of the step after `done` rounds. Over the last `cooldown`, it falls evenly towards zero."""
        return min(1.0, (self.rounds - done) / (self.cooldown * self.rounds + 1))

    def rate_in(self, done: int) -> float:
        """Returns Adam's learning rate after `done` rounds."""
        return (self.learning_rate or _ADAM_RATE) * self.cooling(done)

    @model_validator(mode="after")
    def _steps_within_limit(self) -> Self:
        if self.rounds * self.steps_per_round > MOST_LOCAL_STEPS:
            raise ValueError(f"rounds × local_epochs / sample_rate must be at most {MOST_LOCAL_STEPS:,}")
        if self.proximal and self.algorithm != "fedavg":
            raise ValueError('proximal holds local steps near the shared model, so it needs algorithm = "fedavg"')
        if self.cooldown and self.algorithm != "fedsgd":
            raise ValueError('cooldown needs algorithm = "fedsgd"')
        return self


class Privacy(Settings):
    """The `[privacy]` table: the whole study's budget, what it is counted per, and how many sites may collude."""

    epsilon: float = Field(default=1.6, ge=0.01, le=50)
    delta: float = Field(default=1e-5, ge=1e-10, le=1e-3)
    unit: Annotated[Unit, AnyCase] = "patient"
    colluders: int = Field(default=1, ge=0, lt=MOST_SITES)
    least_sites: int | None = Field(default=None, ge=2, le=MOST_SITES)
    statistics_share: float = Field(default=0.03, ge=1e-3, le=0.5)
    statistics_norm: float | None = Field(default=None, ge=1e-3, le=1e3)
    most_patients_per_site: int = Field(default=10_000_000, ge=1, le=10**9)


class Subgroups(Settings):
    """How one variable divides the evaluation: a static number at its `cuts`, and a category by its levels."""

    cuts: list[Annotated[float, Field(ge=-1e12, le=1e12)]] = Field(default=[], max_length=MOST_SUBGROUPS)


class Evaluation(Settings):
    """The `[evaluation]` table: the share of patients held out, their subgroups, and how much each may count."""

    holdout: float = Field(default=0.1, ge=0, le=0.5)
    subgroups: dict[EventCode, Subgroups] = Field(default={}, max_length=MOST_SUBGROUPS)
    most_examples: int | None = Field(default=None, ge=1, le=MOST_TOKENS)
    most_positives: int | None = Field(default=None, ge=1, le=MOST_TOKENS)
    # The risks from which someone would act. They change what is reported, and nothing that a site sends.
    thresholds: list[Annotated[float, Field(ge=0.001, le=0.999)]] = Field(
        default=[], max_length=MOST_THRESHOLDS, exclude_if=lambda risks: not risks
    )


class Study(Settings):
    """All that members agree on for a run."""

    format_version: Literal[1, 2] = FORMAT_VERSION
    # Plain and short, so that it cannot pass for another study's name or for a digest.
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*( [A-Za-z0-9_.-]+)*$", max_length=60)]
    title: Wording = ""  # What the questionnaire calls the outcome.
    result: Wording = ""  # What a figure there is of, and when. It follows "The chance that".
    description: str = Field(default="", max_length=1000)
    purpose: Annotated[str, BeforeValidator(partial(known_kind, PURPOSES))] = "model"
    members: list[MemberName] = Field(default=[], max_length=MOST_SITES)
    task: Annotated[SerializeAsAny[Task], by_kind(TASKS, "binary")]
    rules: Rules = Field(default={}, max_length=MOST_RULES)
    variables: Variables
    model: Annotated[SerializeAsAny[Model], by_kind(BACKBONES, "transformer"), Field(default={}, validate_default=True)]
    training: Training = Field(default=Training(), validate_default=True)
    trees: Trees | None = None
    privacy: Privacy = Privacy()
    evaluation: Evaluation = Field(default=Evaluation(), validate_default=True)
    analysis: SerializeAsAny[AnalysisSettings] | None = Field(
        default=None, validate_default=True, exclude_if=lambda table: table is None
    )
    # The bytes that it was read from. A key that is added later must default to what studies without it did.
    _content: bytes | None = PrivateAttr(default=None)

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, table: Any) -> Any:
        return as_it_was_meant(table) if isinstance(table, dict) and table.get("format_version") == 1 else table

    @field_validator("analysis", mode="before")
    @classmethod
    def _as_its_purposes(cls, table: Any, info: ValidationInfo) -> Any:
        if (purpose := info.data.get("purpose")) in ANALYSIS_SETTINGS:
            return class_of(ANALYSIS_SETTINGS, purpose).model_validate({} if table is None else table)
        if purpose and table is not None:
            raise ValueError(f'purpose = "{purpose}" has no such table')
        return None

    @field_validator("trees")
    @classmethod
    def _refitted_under_directions(cls, trees: Trees | None, info: ValidationInfo) -> Trees | None:
        """Makes later rounds refit earlier trees by default, if a variable has a direction.

        A new tree cannot take back a step in a declared direction, so without refitting, noise would add up.
        """
        variables = info.data.get("variables")
        if trees and trees.growing_rounds is None and variables and variables.directions:
            growing_rounds = max(_LEAST_GROWING_ROUNDS, trees.rounds // _FITS_OF_A_TREE)
            return trees.model_copy(update={"growing_rounds": growing_rounds})
        return trees

    @field_validator("variables")
    @classmethod
    def _with_summaries_for_its_task(cls, variables: Variables, info: ValidationInfo) -> Variables:
        """Leaves the timing of tests out by default, except hour by hour. Elsewhere it adds more noise than signal."""
        if "summaries" in variables.model_fields_set or not (task := info.data.get("task")) or task.is_hourly:
            return variables
        summaries = [name for name in variables.summaries if name not in ("recent", "renewed")]
        return variables.model_copy(update={"summaries": summaries})

    @field_validator("training")
    @classmethod
    def _with_steps_for_its_inputs(cls, training: Training, info: ValidationInfo) -> Training:
        """Gives a self-set step more rounds where inputs are many and alike, as those of series and codes are.

        A flat table's gradients are cheap, so everyone is in each batch, which spares them the error of sampling.
        """
        variables = info.data.get("variables")
        if not variables or training.learning_rate:
            return training
        is_flat = not (variables.series or variables.codes)
        defaults = {"rounds": _FEW_ROUNDS, "sample_rate": 1.0} if is_flat else {"rounds": _MANY_ROUNDS}
        return training.model_copy(update=defaults | training.model_dump(exclude_unset=True, include=set(defaults)))

    @field_validator("evaluation")
    @classmethod
    def _patients_count_once(cls, evaluation: Evaluation, info: ValidationInfo) -> Evaluation:
        """Makes a patient with several index events count once in the evaluation by default.

        Room for more examples is paid for in noise, even where every patient has one. It is kept where the outcome is
        the next example, since those who have it would otherwise count for less. A signed study spells out both keys,
        so it keeps the bound that it was planned with.
        """
        task, is_stated = info.data.get("task"), evaluation.model_fields_set & {"most_examples", "most_positives"}
        if task and task.examples == "each" and task.outcome != task.index_event and not is_stated:
            return evaluation.model_copy(update={"most_examples": 1})
        return evaluation

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.task.outcome in self.variables.names:
            raise ValueError(f"variables: the outcome {self.task.outcome!r} cannot also be an input")
        ruled = [*self.task.include, *self.rules, *codes_read(self.rules)]
        taken = map(built_in().key, [*self.variables.names, *ruled, self.task.outcome])
        if not set(map(built_in().key, self.task.time_columns)).isdisjoint(taken):
            raise ValueError("task.time is part of the outcome, so it cannot also be an input, a rule or the status")
        if self.evaluation.thresholds and not self.task.has_risks:
            raise ValueError(
                f"evaluation.thresholds are risks, which a {self.task.kind} task does not give. Remove them"
            )
        check_rules(self.rules, self.task, self.variables)
        self.model.check(self.task, self.variables)
        if self.analysis:
            self.analysis.check(self)
        if len(set(self.members)) < len(self.members):
            raise ValueError("members: a site is named twice")
        least = max(2, self.privacy.colluders + 1)
        if self.members and len(self.members) < least:
            raise ValueError(
                f"with privacy.colluders = {self.privacy.colluders} a study needs at least {least} sites, "
                f"not {len(self.members)}. Add sites, or lower privacy.colluders"
            )
        if self.members and not least <= self.least_roster <= len(self.members):
            raise ValueError(f"privacy.least_sites must be from {least} to the number of sites, {len(self.members)}")
        return self

    @model_validator(mode="after")
    def _signal_can_be_read(self) -> Self:
        unit = self.privacy.unit
        if not self.variables.signal and unit != PATIENT:
            raise ValueError(f'privacy.unit = "{unit}" needs a variable that comes in {unit}s')
        for name, signal in self.variables.signals.items():
            needs = {
                f'privacy.unit = "{signal.unit}": each {signal.unit} is clipped alone, so ε holds for no other unit': (
                    unit == signal.unit
                ),
                'purpose = "model" or "validation"': self.runs_network,
                "to be the only variable": len(self.variables.names) == 1,
            }
            unmet = [need for need, is_met in needs.items() if not is_met]
            if unmet := unmet + signal.unmet_needs(self.task, self.model.kind):
                raise ValueError(f"variables.{name} needs {'; and '.join(unmet)}")
        return self

    @model_validator(mode="after")
    def _outcome_can_be_correlated(self) -> Self:
        if self.correlates and not self.task.gives_risk:
            raise ValueError("trees and variables.least_correlation need a binary task")
        if self.correlates and not self.model.allows_selection:
            raise ValueError(f'trees and variables.least_correlation do not go with model.kind = "{self.model.kind}"')
        if self.trees and self.trees.cliffs and not self.variables.static:
            raise ValueError("trees.cliffs are values of static numbers, and the study has none")
        if self.trees and self.trees.cliffs and self.variables.curved:
            raise ValueError('trees.cliffs need a variables.scaling other than "quantile", which finds its own')
        if self.rounds > MOST_ROUNDS:
            raise ValueError(f"training.rounds and trees.rounds must add up to at most {MOST_ROUNDS:,}")
        return self

    @model_validator(mode="after")
    def _directions_can_hold(self) -> Self:
        declared = list(self.variables.directions)
        if declared and self.trains and self.task.outputs > 1:
            raise ValueError(
                f"variables: {declared[0]} has a direction, but several classes have no one risk that it could raise "
                "or lower. Remove the direction"
            )
        return self

    @model_validator(mode="after")
    def _can_be_evaluated(self) -> Self:
        levels = 0
        for name, subgroups in self.evaluation.subgroups.items():
            category, number, cuts = (
                self.variables.categories.get(name),
                self.variables.static.get(name),
                subgroups.cuts,
            )
            if not (number.can_tell_apart(cuts) if number and cuts else category and not cuts):
                raise ValueError(
                    f"evaluation.subgroups.{name} must be one of the study's categories, or one of its static numbers "
                    "with cuts that rise, within three widths of normal from its middle"
                )
            levels += len(category.levels) if category else len(cuts) + 1
        if levels > MOST_SUBGROUPS:
            raise ValueError(f"evaluation.subgroups: there are {levels} subgroups, and the limit is {MOST_SUBGROUPS}")
        if (self.evaluates or (self.runs_network and not self.trains)) and self.task.outputs > MOST_SCORED_CLASSES:
            raise ValueError(f"at most {MOST_SCORED_CLASSES} classes can be evaluated. Set evaluation.holdout = 0")
        return self

    @property
    def model_name(self) -> str:
        """What the model is called in a text for people."""
        return self.model.title + (f" and {self.trees.count:,} boosted trees" if self.trees else "")

    @property
    def pin(self) -> Pin | None:
        """The outside code that the study runs, if any."""
        return self.model.pin if self.runs_network else None

    @property
    def rounds(self) -> int:
        """The number of rounds of the network and the trees together. An analysis has none."""
        return self.training.rounds + (self.trees.rounds if self.trees else 0) if self.trains else 0

    @property
    def sets_itself(self) -> bool:
        """Whether the run must work out its start, clip norm, step or baseline from a profile of the cohort."""
        stated = self.model.logit_offset, self.training.clip_norm, self.training.learning_rate
        return None in stated or self.task.needs_baseline

    @property
    def correlates(self) -> bool:
        """Whether the study releases each feature's correlation with the outcome, for trees or for selection."""
        return bool(self.trees or self.variables.least_correlation)

    @property
    def evaluates(self) -> bool:
        """Whether the study holds patients out, and evaluates its model on them."""
        return self.trains and self.evaluation.holdout > 0

    @property
    def most_scored_examples(self) -> int:
        """The most examples of one patient that count in full in the evaluation."""
        most = self.task.examples_per_patient
        return min(most, self.evaluation.most_examples or (most if self.task.is_hourly else _USUAL_STAYS))

    @property
    def trains(self) -> bool:
        """Whether it ends in a model. Any other study is an analysis, which ends in findings."""
        return self.purpose == "model"

    @property
    def runs_network(self) -> bool:
        """Whether its sites build a network, to train it or to judge it."""
        return self.trains or bool(self.analysis and self.analysis.runs_network)

    @property
    def cuts_numbers(self) -> bool:
        """Whether a number's feature is cut at three widths of normal, as a model's is."""
        return not self.analysis or self.analysis.cuts_numbers

    def reference_of(self, number: Number) -> tuple[float, float]:
        """Returns the value at which a number's feature is 0, and the width that makes it 1.

        Features are float32, so values far below the middle of a generous range would lose their digits. Where they are
        wanted whole, they are measured from the plausible value nearest to zero.
        """
        (middle, width), (low, high) = number.reference, number.plausible
        return middle if self.cuts_numbers or number.normal or number.log else min(max(0.0, low), high), width

    @property
    def needs_sound_labels(self) -> bool:
        """Whether a site should stop at outcomes that look wrong. A feasibility study is there to ask about them."""
        return self.purpose != "feasibility"

    @property
    def counts_left_out(self) -> bool:
        """Whether the patients who are in the records but not in the cohort are counted too, by their reason."""
        return bool(self.analysis and self.analysis.counts_left_out)

    @property
    def codes(self) -> list[str]:
        """The codes of all the events that the study reads."""
        task = self.task
        competing = task.competing_events * (task.label != "value")
        of_label = [task.outcome, *task.time_columns]
        named = [*self.variables.names, *task.include, *task.end_events, *competing, task.index_event, *of_label]
        return [name for name in named if name not in self.rules] + codes_read(self.rules)

    def is_code_set(self, name: str) -> bool:
        """Says whether a patient has many values of this variable side by side, as of diagnoses."""
        entry = built_in().variables.get(built_in().name_of(name))
        return built_in().key(name) in map(built_in().key, self.variables.codes) or bool(entry and entry.text)

    @property
    def embedded_notes(self) -> Notes | None:
        """The notes that an encoder must read. A study without a network only counts them."""
        return self.variables.notes if self.runs_network else None

    @property
    def least_roster(self) -> int:
        """The fewest sites in a sum: by default a majority, and enough that colluders cannot single one out."""
        sites = len(self.members)
        return self.privacy.least_sites or min(sites, max(sites // 2 + 1, self.privacy.colluders + 2))

    @property
    def exposes_updates(self) -> bool:
        """Whether the colluders could make up all of a roster but one site."""
        return self.least_roster == self.privacy.colluders + 1

    @classmethod
    def from_bytes(cls, content: bytes | str, source: str = "The study") -> Self:
        """Parses a study from JSON, or raises a UserError that names `source`.

        The study keeps these bytes, so its digest is the same in every release that can read them.
        """
        try:
            content = content.encode() if isinstance(content, str) else content
            table = parse_json(content)
        except ValueError as error:
            raise UserError(f"{source} is not valid JSON: {error}.") from None
        study = cls.checked(table, source)
        study._content = content
        return study

    def to_bytes(self) -> bytes:
        """Returns the bytes that are signed.

        A new study spells out every key, so a file's comments and spacing do not change them.
        """
        return self._content or self.model_dump_json().encode()

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Returns a copy. A changed copy is a new study, which the original's bytes do not describe."""
        copy = super().model_copy(update=update, deep=deep)
        if update:
            copy._content = None
        return copy

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Study) and self.to_bytes() == other.to_bytes()

    @property
    def digest(self) -> bytes:
        """The hash of the signed bytes, by which every party knows the study."""
        return digest_of("study", self.to_bytes())

    def with_members(self, members: list[str]) -> "Study":
        """Returns a new, checked study with these sites as its members."""
        return Study.checked(self.model_dump() | {"members": members}, f"The study {self.name}")
