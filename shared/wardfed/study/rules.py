"""The `[rules]` table: named conditions on a patient's records, from which a study derives events."""

from abc import ABC, abstractmethod
from typing import Annotated, Literal, Self

from pydantic import Field, SerializeAsAny, model_validator

from wardfed.dictionary.schema import EventCode
from wardfed.naming import plain_name
from wardfed.settings import AnyCase, Range, Settings, by_kind
from wardfed.tasks.task import Levels, Lookback
from wardfed.tasks.wording import amount, duration, joined

MOST_RULES = 32

_Bound = Annotated[float, Field(ge=-1e12, le=1e12)]
_Size = Annotated[float, Field(gt=0, le=1e12)]
_Names = Annotated[list[EventCode], Field(min_length=2, max_length=MOST_RULES)]


class Condition(Settings, ABC):
    """One named rule. It is met at a moment, on evidence from no later than that."""

    kind: str

    @property
    def parts(self) -> list[str]:
        """The names of the rules that it is made of."""
        return []

    @property
    def subjects(self) -> list[str]:
        """Those of its parts whose events become its own. Any other only tells the patient's history."""
        return self.parts

    @property
    def needs_window(self) -> bool:
        """Whether its own test refers to the example's window."""
        return False

    @abstractmethod
    def words(self) -> str:
        """Returns a clause that completes "It is met when"."""


class OnEvents(Condition):
    """A rule that tests each event of one code."""

    of: EventCode


class OnValues(OnEvents):
    """A rule on a variable that has a value only where someone took it. Without one, the rule has no answer."""


class OnNumbers(OnValues):
    """A rule on a measurement, which is converted to `unit` and counts only within `plausible`."""

    unit: str = Field(default="", max_length=80, pattern=r"^[^\p{C}]*$")
    plausible: Range | None = None

    @property
    def _plausible_words(self) -> str:
        if not self.plausible:
            return ""
        return f" (values outside {amount(self.plausible[0])} to {amount(self.plausible[1], self.unit)} are ignored)"


class Threshold(OnNumbers):
    """Is met by a value beyond one bound, or between two."""

    at_least: _Bound | None = None
    above: _Bound | None = None
    at_most: _Bound | None = None
    below: _Bound | None = None

    @property
    def bounds(self) -> dict[str, float]:
        """The bounds that are given, by their keys, with the lower one first."""
        return self.model_dump(include={"at_least", "above", "at_most", "below"}, exclude_none=True)

    def words(self) -> str:
        tests = (f"{key.replace('_', ' ')} {amount(bound, self.unit)}" for key, bound in self.bounds.items())
        return f"{self.of} is {joined(tests, 'and')}{self._plausible_words}"

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        bounds = self.bounds
        if not bounds or bounds.keys() >= {"at_least", "above"} or bounds.keys() >= {"at_most", "below"}:
            raise ValueError("give at_least or above, at_most or below, or one of each pair")
        low, *high = bounds.values()
        if high and (low > high[0] or (low == high[0] and bounds.keys() != {"at_least", "at_most"})):
            raise ValueError('no value is within both bounds. For "too low or too high", join two rules with "any"')
        return self


class Change(OnNumbers):
    """Is met by a value that is far enough from its baseline."""

    rises_by: _Size | None = None
    falls_by: _Size | None = None
    times: _Size | None = None  # At least this multiple of the baseline or, below 1, at most.
    baseline: Annotated[Literal["first", "lowest", "highest"], AnyCase] = "first"
    within_hours: Annotated[Lookback, Field(ge=1)] | None = None

    @property
    def needs_window(self) -> bool:
        return self.baseline == "first"

    @property
    def is_rise(self) -> bool:
        """Whether it looks for a rise, and not for a fall."""
        return self.times > 1 if self.times else self.rises_by is not None

    def words(self) -> str:
        if self.times:
            size = f"at {'least' if self.is_rise else 'most'} {amount(self.times)} times"
        else:
            size = f"at least {amount(self.rises_by or self.falls_by or 0, self.unit)}"
            size += " above" if self.is_rise else " below"
        period = f"the {duration(self.within_hours)} before" if self.within_hours else "the window"
        return f"{self.of} is {size} its {self.baseline} value in {period}{self._plausible_words}"

    @model_validator(mode="after")
    def _says_one_change(self) -> Self:
        if [self.rises_by, self.falls_by, self.times].count(None) != 2 or self.times == 1:
            raise ValueError("give one of rises_by, falls_by and times, which cannot be 1")
        if self.needs_window == bool(self.within_hours):
            raise ValueError('within_hours goes with baseline = "lowest" or "highest", and each needs the other')
        return self


class Level(OnValues):
    """Is met by a value of a category that is one of some levels."""

    one_of: Annotated[Levels, Field(min_length=1)]

    def words(self) -> str:
        return f"{self.of} is {joined(map(repr, self.one_of), 'or')}"


class Codes(OnEvents):
    """Is met by a code or a name, such as a diagnosis or a drug, that has one of some beginnings."""

    begins_with: Annotated[Levels, Field(min_length=1)]

    def words(self) -> str:
        return f"a record of {self.of} begins with {joined(map(repr, self.begins_with), 'or')}"

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        if not all(plain_name(str(code)) for code in self.begins_with):
            raise ValueError("each of begins_with needs a letter or a digit")
        return self


class Event(OnEvents):
    """Is met by any event of a code, unless it says no."""

    def words(self) -> str:
        return f"{self.of} is recorded"


class Combination(Condition):
    """A rule that joins several others."""

    of: _Names

    @property
    def parts(self) -> list[str]:
        return self.of


class AnyOf(Combination):
    """Is met whenever one of its parts is."""

    def words(self) -> str:
        return f"rule {joined(self.of, 'or')} is met"


class AllOf(Combination):
    """Is met when the last of its parts is, if the others were within some hours before."""

    within_hours: Lookback

    def words(self) -> str:
        period = f"within {duration(self.within_hours)}" if self.within_hours else "at the same time"
        return f"rules {joined(self.of, 'and')} have all been met {period}"


class First(Condition):
    """Is met only the first time in a patient's records that another rule is."""

    of: EventCode

    @property
    def parts(self) -> list[str]:
        return [self.of]

    def words(self) -> str:
        return f"rule {self.of} is met for the first time in the patient's records"


class History(Condition):
    """Is met when another rule is, if the records before then meet a second one, or do not."""

    of: EventCode
    after: EventCode | None = None
    not_after: EventCode | None = None
    within_hours: Annotated[Lookback, Field(ge=1)] | None = None  # Without it, all earlier records count.

    @property
    def earlier(self) -> str:
        """The rule that is looked for in the earlier records."""
        return self.after or self.not_after or ""

    @property
    def parts(self) -> list[str]:
        return [self.of, self.earlier]

    @property
    def subjects(self) -> list[str]:
        return [self.of]

    def words(self) -> str:
        period = f"from the {duration(self.within_hours)} before" if self.within_hours else "from any time before"
        return f"rule {self.of} is met, and {'some' if self.after else 'no'} record {period} meets rule {self.earlier}"

    @model_validator(mode="after")
    def _says_one_history(self) -> Self:
        if bool(self.after) == bool(self.not_after):
            raise ValueError("give one of after and not_after")
        return self


_KINDS = {
    kind: f"{__name__}:{class_.__name__}"
    for kind, class_ in {
        "threshold": Threshold,
        "change": Change,
        "level": Level,
        "codes": Codes,
        "event": Event,
        "any": AnyOf,
        "all": AllOf,
        "first": First,
        "history": History,
    }.items()
}

Rules = dict[EventCode, Annotated[SerializeAsAny[Condition], by_kind(_KINDS, "threshold")]]


def reached(rules: Rules, *names: str, with_history: bool = True) -> Rules:
    """Returns the rules among `names`, and all that they are made of, each once."""
    found: Rules = {}
    waiting = [name for name in names if name in rules]
    for name in waiting:
        if name not in found:
            found[name] = rules[name]
            waiting += rules[name].parts if with_history else rules[name].subjects
    return found


def codes_read(rules: Rules) -> list[str]:
    """Returns the codes of the events that the rules test."""
    return list(dict.fromkeys(rule.of for rule in rules.values() if isinstance(rule, OnEvents)))


def needs_window(rules: Rules, name: str) -> bool:
    """Says whether a rule, or any part of it, refers to the example's window."""
    return any(rule.needs_window for rule in reached(rules, name).values())


def measurements(rules: Rules, name: str) -> dict[str, OnValues]:
    """Returns the rules on values by which a rule can be met."""
    return {one: rule for one, rule in reached(rules, name, with_history=False).items() if isinstance(rule, OnValues)}


def links(rules: Rules) -> int:
    """Counts the rules and their references to each other. The work on a record is in proportion to it."""
    return sum(1 + len(rule.parts) for rule in rules.values())
