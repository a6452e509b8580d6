"""A record in plain JSON, and its rows for `ingest`, which takes them as it does any reader's."""

import difflib
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from typing import Annotated, Any

import polars as pl
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    with_config,
)
from pydantic_core import ErrorDetails, core_schema
from typing_extensions import TypedDict

from wardfed.data.events import NOMINAL_ADMISSION
from wardfed.data.mapping import Mapping
from wardfed.study.schema import Study
from wardfed_serving.body import check_count
from wardfed_serving.refusal import Problem, Refused

_STRICT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
_MOST_HOURS = 150 * 366 * 24
_MOST_VARIABLES, _MOST_EARLIER = 5000, 2000
_MOST_KEYS = 8
_MOST_HINTS = 100  # Looking for a close name is slow.
_MICROSECOND = timedelta(microseconds=1)
_START = (NOMINAL_ADMISSION - datetime(1970, 1, 1)) // _MICROSECOND


def _must_be(what: str) -> GetPydanticSchema:
    """Gives a union one error message, in place of one for each of its members."""
    return GetPydanticSchema(
        lambda kind, schema_of: core_schema.custom_error_schema(
            schema_of(kind), "wrong_kind", custom_error_message=f"Input should be {what}"
        )
    )


def _time(text: Any) -> datetime:
    """Reads a time in ISO 8601. Pydantic's own parser would take "5" for five seconds into 1970."""
    try:
        return datetime.fromisoformat(text.strip())
    except (ValueError, AttributeError):
        raise ValueError("Input should be a time in ISO 8601, such as 2027-01-31T08:30:00Z") from None


def _as_readings(given: object) -> list[object]:
    return [one if isinstance(one, dict) else {"value": one} for one in (given if isinstance(given, list) else [given])]


Value = Annotated[float | bool | str | None, _must_be("a finite number, a text, true, false or null")]
Time = Annotated[datetime, BeforeValidator(_time)]
Short = Annotated[str, Field(max_length=200)]


@with_config(_STRICT)
class Reading(TypedDict, total=False):
    """One value of a variable. `hour` counts from the index event. With no `hour` or `time`, it is at hour 0."""

    value: Value
    unit: Short | None
    hour: Annotated[float, Field(ge=-_MOST_HOURS, le=_MOST_HOURS)] | None
    time: Time | None


Readings = Annotated[
    list[Reading], BeforeValidator(_as_readings, json_schema_input_type=Value | Reading | list[Value | Reading])
]


class Record(BaseModel):
    """One patient's values, by variable. A variable that is left out, or null, was not measured."""

    model_config = _STRICT | ConfigDict(
        json_schema_extra={
            "examples": [{"values": {"age": 71, "heart_rate": [{"value": 112, "hour": 1}, {"value": 98, "hour": 5}]}}]
        }
    )

    id: Annotated[Short | int | None, _must_be("a short text or a whole number")] = None
    start: Time | None = Field(default=None, description="The time of the index event. Needed if values have times.")
    earlier: int = Field(default=0, ge=0, le=_MOST_EARLIER, description="The patient's earlier index events.")
    values: dict[Short, Readings] = Field(max_length=_MOST_VARIABLES)

    @classmethod
    def checked(cls, body: dict[str, Any]) -> "Record":
        """Returns a request's body as a record, or raises Refused with each problem in its shape."""
        given = values.values() if isinstance(values := body.get("values"), dict) else ()
        readings = [reading for one in given for reading in (one if isinstance(one, list) else [one])]
        check_count(len(readings), "values")
        # Each unknown key would get an error of its own.
        if any(isinstance(one, dict) and len(one) > _MOST_KEYS for one in (body, *readings)):
            raise Refused(f'A record or a reading has over {_MOST_KEYS} keys. Variables go inside "values".')
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            raise Refused([problem_of(one) for one in error.errors(include_input=False)]) from None


def problem_of(error: ErrorDetails) -> Problem:
    """Rewords one of pydantic's errors for the caller, and names the variable at fault."""
    place = [f"{part!s:.60}" for part in error["loc"]]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        keys = {1: Record.model_fields, 4: Reading.__annotations__}.get(len(place))
        message = f"Unknown key. The keys here are {', '.join(keys)}" if keys else "Unknown key"
    variable = place[1] if place[0] == "values" and len(place) > 1 else None
    return Problem(variable=variable, message=f"{'.'.join(place)}: {message}.")


class RecordReader:
    """Turns records into the rows that `ingest` takes, for one study."""

    def __init__(self, study: Study, mapping: Mapping, also_known: Collection[str]) -> None:
        """A name among `also_known` is no mistake, though this study may not read it."""
        self._study, self._dictionary = study, mapping.dictionary
        key, entries = self._dictionary.key, self._dictionary.variables
        self._known = {key(name) for name in (*study.codes, *entries, *mapping.ignore, *also_known)}
        self._moments = {key(name) for name, entry in entries.items() if entry.moment}
        self._texts = {key(name) for name in (*study.variables.texts, *(n for n in entries if entries[n].text))}
        self._series = {key(name) for name in study.variables.series}
        numbers = study.variables.series | study.variables.static
        self._amounts = {key(name) for name, number in numbers.items() if number.plausible != (0, 1)}

    def rows(self, record: Record, patient: str = "1") -> pl.DataFrame:
        """Returns a row for the index event and for each value. Raises Refused for wrong names, kinds or times."""
        if problems := list(self._problems(record)):
            raise Refused(problems)
        task = self._study.task
        starts = range(record.earlier + 1 if task.examples == "each" else 1)
        codes, times = [task.index_event] * len(starts), [_START - earlier for earlier in starts]
        values: list[Value] = [None] * len(starts)
        units: list[str | None] = [None] * len(starts)
        for name, readings in record.values.items():
            key = self._dictionary.key(name)
            given = [
                one for one in readings if one.get("value") is not None or (key in self._moments and _is_timed(one))
            ]
            codes += [name] * len(given)
            times += [_START + _microseconds(one, record.start) for one in given]
            values += [one.get("value") for one in given]
            units += [one.get("unit") for one in given]
        return pl.DataFrame(
            [
                pl.Series("subject_id", [patient] * len(codes), pl.String),
                pl.Series("code", codes, pl.String),
                pl.Series("time", times, pl.Int64).cast(pl.Datetime("us")),
                pl.Series("value", [one if isinstance(one, str) else None for one in values], pl.String),
                pl.Series("typed_number", [None if isinstance(one, str) else one for one in values], pl.Float64),
                pl.Series("unit", units, pl.String),
                pl.Series("is_id", [False] * len(codes), pl.Boolean),
            ]
        )

    def notes(self, record: Record) -> list[str]:
        """Returns sentences on what had to be assumed about the record."""
        untimed = [
            name
            for name, readings in record.values.items()
            if self._dictionary.key(name) in self._series and _lacks_a_time(readings)
        ]
        if untimed and self._study.task.span_hours:
            return [f"These have no time, and were taken to be from hour 0: {', '.join(untimed)}."]
        return []

    def _problems(self, record: Record) -> Iterator[Problem]:
        spellings: dict[str, str] = {}
        for at, (name, readings) in enumerate(record.values.items()):
            if (first := spellings.setdefault(self._dictionary.key(name), name)) != name:
                yield Problem(variable=name, message=f"{name!r:.60} and {first!r:.60} are one variable. Give it once.")
            elif message := self._problem(name, readings, record.start):
                yield Problem(variable=name, message=f"{name!r:.60} {message}")
            elif self._dictionary.key(name) not in self._known:
                close = difflib.get_close_matches(name.lower(), self._study.variables.names * (at < _MOST_HINTS), 1)
                hint = f"Did you mean {close[0]!r}?" if close else "GET /models lists the variables."
                yield Problem(variable=name, message=f"{name!r:.60} is an unknown variable. {hint}")

    def _problem(self, name: str, readings: list[Reading], start: datetime | None) -> str | None:
        key = self._dictionary.key(name)
        if key == self._dictionary.key(self._study.task.index_event):
            return 'is the index event, which is at hour 0. Leave it out, or give its time as "start".'
        if key in self._amounts and any(isinstance(one.get("value"), bool) for one in readings):
            return "takes a number, not true or false."
        if key in self._texts:
            if not all(isinstance(one.get("value"), str | None) for one in readings):
                return "takes texts. Put its values in quotes."
        elif key in self._moments and _lacks_a_time(readings):
            return 'is a moment. Give it as {"time": ...} or {"hour": ...}.'
        elif len(readings) > 1 and _lacks_a_time(readings):
            return 'has several values, so each needs an "hour" or a "time".'
        for reading in readings:
            if (time := reading.get("time")) is None:
                continue
            if reading.get("hour") is not None:
                return 'has a value with both "hour" and "time". Give one.'
            if start is None:
                return f'has a "time", so the record needs "start": the time of {self._study.task.index_event}.'
            if (time.tzinfo is None) != (start.tzinfo is None):
                return 'and "start" must both have an offset from UTC, or both have none.'
        return None


def _is_timed(reading: Reading) -> bool:
    return reading.get("hour") is not None or reading.get("time") is not None


def _lacks_a_time(readings: list[Reading]) -> bool:
    return any(one.get("value") is not None and not _is_timed(one) for one in readings)


def _microseconds(reading: Reading, start: datetime | None) -> int:
    if start and (time := reading.get("time")):
        return (time - start) // _MICROSECOND
    return round((reading.get("hour") or 0) * 3.6e9)
