"""From a table's events to a whole study, with an account of every column."""

import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from wardfed.data.cohort.selection import select_cohort
from wardfed.data.cohort.study_events import StudyEvents
from wardfed.data.cohort.tally import Tally
from wardfed.data.ingestion.findings import EXPECTED, UNKNOWN_UNIT, Findings
from wardfed.data.ingestion.store import EventStore
from wardfed.data.mapping import Mapping
from wardfed.data.rules.ids import holds_id
from wardfed.dictionary.lookup import built_in
from wardfed.errors import UserError
from wardfed.naming import plain_name
from wardfed.study.schema import Study
from wardfed.study_files.loading import load_study
from wardfed.tasks.task import MOST_TOKENS, Task
from wardfed_coordinator.drafting.columns import LEAST_PATIENTS, Column, Values, column_named, columns_of, such_as
from wardfed_coordinator.drafting.inputs import DATES, Input, Unusable, input_of
from wardfed_coordinator.drafting.leaks import Target, leak_in
from wardfed_coordinator.drafting.outcome import outcome_of
from wardfed_coordinator.drafting.ranges import written
from wardfed_coordinator.drafting.study_file import write_new_study
from wardfed_coordinator.drafting.study_text import study_text

IGNORED, LEAK = "it is ignored, as asked", "it is likely to leak the outcome"
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Request:
    """What to draft. Columns are named by their headings.

    Attributes:
        outcome: The column to predict.
        time: For survival, the column with the time to the outcome or to the end of follow-up.
        horizon: For survival, the time by which the risk is predicted, in that column's unit.
        positive: The outcome's values that mean yes, where that is not plain.
        kind: `binary`, `multi-class` or `regression`. By default it follows from the outcome's values.
        ignore: Columns that are not to be inputs.
        keep: Columns that are to be inputs even if they look like leaks.
    """

    outcome: str
    time: str | None = None
    horizon: float | None = None
    positive: Sequence[str] = ()
    kind: str | None = None
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()

    def __post_init__(self) -> None:
        if (self.time is None) != (self.horizon is None):
            raise UserError("A survival study needs both --time COLUMN and --horizon T, in that column's unit.")
        if self.horizon is not None and not (isinstance(self.horizon, int | float) and 0 < self.horizon < math.inf):
            raise UserError(f"The horizon must be a number above 0, and not {self.horizon!r}.")
        if self.time and self.kind:
            raise UserError("With --time, the task is survival. Leave out --kind.")


@dataclass
class Draft:
    """A drafted study. Only `text` is meant to be shared: the rest has exact counts from the table.

    Attributes:
        text: The study file.
        outcome: How the outcome is read, in words.
        rows: The number of rows that the study can use.
        patients: The number of patients whom those are from.
        disclosed: For each input, by its column, the range or levels that the file names.
        left_out: For each column that is no input, why not.
        leaks: For each column that may leak the outcome, the evidence. The likely ones are in `left_out` too.
        notes: What else the table's owner should know.
    """

    text: str = field(repr=False, default="")
    outcome: str = ""
    rows: int = 0
    patients: int = 0
    disclosed: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    leaks: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def study(self) -> dict[str, Any]:
        """The study's keys, as a new dictionary."""
        return tomllib.loads(self.text)

    def save(self, path: Path | str) -> None:
        """Writes the study file. Raises UserError if the file exists."""
        write_new_study(Path(path).expanduser(), self.text.encode())


def draft_study(store: EventStore, mapping: Mapping, request: Request) -> Draft:
    """Drafts a study from the events of a wide table, which was read with `mapping`."""
    return _Drafting(store, mapping, request).draft()


class _Drafting:
    def __init__(self, store: EventStore, mapping: Mapping, request: Request) -> None:
        self._findings, self._mapping, self._request = store.findings, mapping, request
        if not self._findings.columns:
            raise UserError(
                "A study is drafted from a wide table, with a column for each variable. These records are read as a "
                "long one, with a code and a value in each row. Start from a template: wardfed study list."
            )
        self._columns = columns_of(self._findings.columns, mapping)
        self._outcome = self._needed(request.outcome, "the outcome")
        self._time = None if request.time is None else self._needed(request.time, "the time")
        if self._time == self._outcome:
            raise UserError("The outcome and the time are one column. The outcome says whether the event happened.")
        self._ignored = self._headings(request.ignore, "one to ignore")
        self._kept = self._headings(request.keep, "one to keep")
        self._events, self._draft = store.frame(), Draft()
        self._codes: list[str] = self._events["code"].unique().to_list()

    def draft(self) -> Draft:
        draft = self._draft
        draft.notes += _notes_on_reading(self._findings)
        task = self._task()
        study, cohort, values = self._read(task)
        targets = _targets(study.task, cohort["label"].to_numpy(), self._outcome.title)
        if self._time:
            targets.append(self._time_target(values[self._time], len(cohort)))
            task = _as_survival(task, self._time, self._request.horizon or 0)
        others = [column for column in self._columns if column not in (self._outcome, self._time)]
        inputs = [one for column in others if (one := self._input(column, values, targets))]
        if not inputs:
            reasons = "".join(f"\n  {title!r:.60}: {why}." for title, why in list(draft.left_out.items())[:20])
            raise UserError(f"No column of the table can be an input. It needs more columns, or more rows.{reasons}")
        if self._findings.patients_are_guessed:
            draft.notes.append(
                "No column is known to name the patient, so each row or id counts as one. In its mapping's [table], a "
                "site must name that column as patient, or set one_row_per_patient = true."
            )
        name = str(self._outcome.name).replace("_", "-")[:_LONGEST_NAME]
        draft.text = study_text(name, f"Predicts {self._outcome.name} from one row of a table.", task, inputs)
        load_study(draft.study)  # So that a fault shows now, and not when the study is run.
        return draft

    def _needed(self, given: str, role: str) -> Column:
        column = column_named(given, self._columns, role)
        if not column.code or holds_id(column.code):
            raise UserError(
                f"The column {column.title!r} is read as an id or as the rows' time, and cannot be {role}. If it is "
                "neither, give it another heading."
            )
        if not column.name:
            raise UserError(f"The column {column.title!r} cannot be {role}: {column.how_to_name}.")
        if len(column.headings) > 1:
            raise UserError(
                f"The columns {column.title!r} are read as one variable, {column.code}, which cannot be {role}. "
                "Rename all but one, or list them in a mapping under ignore."
            )
        return column

    def _headings(self, names: Sequence[str], role: str) -> set[str]:
        """Returns the headings that the names stand for. A heading that the mapping ignores is no mistake."""
        found = set[str]()
        for name in (name for name in names if name and not self._mapping.ignores(name)):
            headings = column_named(name, self._columns, role).headings
            found.update([one for one in headings if plain_name(one) == plain_name(name)] or headings)
        return found

    def _events_of(self, column: Column) -> pl.DataFrame:
        codes = [code for code in self._codes if built_in().key(code) == built_in().key(column.code or "")]
        return self._events.filter(pl.col("code").is_in(codes))

    def _task(self) -> dict[str, Any]:
        request, row_event = self._request, self._mapping.table.row_event
        values = Values(self._events_of(self._outcome).with_row_index("window"))
        keys, said = outcome_of(self._outcome, values, "binary" if self._time else request.kind, request.positive)
        self._draft.outcome = f"{self._outcome.title} ({'survival' if self._time else keys['kind']}): {said}"
        rows = self._events.filter(pl.col("code") == row_event).group_by("subject_id").agg(pl.col("time").n_unique())
        most = min(rows["time"].top_k(LEAST_PATIENTS), default=1)  # So the file does not tell of a few with more.
        if most == 1 and (few := (rows["time"] > 1).sum()):
            self._draft.notes.append(f"Only the first row is used of the few patients who have several ({few:,}).")
        task = {"kind": keys["kind"], "outcome": self._outcome.name, **keys, "index_event": row_event}
        task |= {"window_hours": 0, "horizon_hours": 0, "examples": "first" if most == 1 else "each"}
        return task | ({"most_examples": MOST_TOKENS} if most > Task.model_fields["most_examples"].default else {})

    def _read(self, task: dict[str, Any]) -> tuple[Study, pl.DataFrame, dict[Column, Values]]:
        """Selects the cohort as a site would, and returns each column's values in it."""
        study = load_study({"name": "draft", "task": task, "variables": {"categories": {"row": [1]}}})
        events = StudyEvents(self._events, study, tally := Tally())
        cohort = select_cohort(events, study, tally, labelled=True)
        if cohort.is_empty():
            raise UserError(f"No row has a usable value of {self._outcome.title!r}: {', '.join(tally.excluded)}.")
        self._draft.rows, self._draft.patients = len(cohort), cohort["subject_id"].n_unique()
        self._draft.notes += [f"Rows are left out ({count:,}): {why}." for why, count in tally.excluded.items()]
        if tally.without_index:
            self._draft.notes.append(f"Patients are left out ({tally.without_index:,}): their rows have no time.")
        named = [column for column in self._columns if column.name and column != self._outcome]
        found = events.in_windows(cohort, [column.name or "" for column in named])
        found = found.with_columns(cohort["subject_id"].gather(found["window"]))
        parts = found.partition_by("variable", as_dict=True)
        return study, cohort, {column: Values(parts.get((at,), found.clear())) for at, column in enumerate(named)}

    def _time_target(self, values: Values, rows: int) -> Target:
        assert self._time
        assert self._request.horizon
        times, title = values.rows.filter(pl.col("number") >= 0), self._time.title
        others = values.rows.join(times, on="window", how="anti")["text"]
        if 2 * len(times) < rows:
            raise UserError(
                f"The time {title!r} must be a number of 0 or more, such as days of follow-up, and in most rows it is "
                f"not{such_as(others)}. Put any unit in the heading. If you have dates, add a column with their "
                "difference."
            )
        if lacking := rows - len(times):
            self._draft.notes.append(
                f"Rows are left out ({lacking:,}): their {title} is not a number of 0 or more{such_as(others)}."
            )
            self._draft.rows, self._draft.patients = len(times), times["subject_id"].n_unique()
        if not (times["number"] >= self._request.horizon).any():
            self._draft.notes.append(f"Nobody is followed up to the horizon. Check that it is in the unit of {title}.")
        marks = np.zeros(rows, dtype=np.bool_)
        marks[times.filter(pl.col("number") > pl.median("number"))["window"].to_numpy()] = True
        return Target(f"a long {title}", marks)

    def _input(self, column: Column, values: dict[Column, Values], targets: list[Target]) -> Input | None:
        """Returns the column as an input, or else records why it is none."""
        draft = self._draft
        try:
            found = self._usable(column, values)
        except Unusable as why:
            draft.left_out[column.title] = str(why)
            return None
        if leak := leak_in(found, targets):
            draft.leaks[column.title] = leak.evidence
            if leak.is_likely and self._kept.isdisjoint(column.headings):
                draft.left_out[column.title] = LEAK
                return None
        draft.disclosed[column.title] = found.disclosed
        draft.notes += [f"{column.title}: {note}" for note in found.notes]
        return found

    def _usable(self, column: Column, values: dict[Column, Values]) -> Input:
        if self._ignored.issuperset(column.headings):
            raise Unusable(IGNORED)
        if not self._ignored.isdisjoint(column.headings):
            raise Unusable("a site reads these as one variable, and one is ignored. List that in a mapping's ignore")
        if not column.code:
            raise Unusable(_why_not_a_variable(column, self._mapping))
        if plain_name(column.code) in self._findings.dated_columns:
            raise Unusable(DATES)
        if not column.name:
            raise Unusable(column.how_to_name)
        for variable, unit in self._findings.unknown_units:
            if built_in().key(variable) == built_in().key(column.code) and not len(values[column]):
                raise Unusable(f"its unit, {unit!r:.40}, is not known. Correct it, or add it to a mapping")
        own = values[column]
        if 0 < len(own) <= self._draft.rows and self._draft.rows - own.commonest(1)[0].rows < min(
            LEAST_PATIENTS, 0.01 * self._draft.rows
        ):
            raise Unusable("all or nearly all rows have the same value")
        units = self._events_of(column)["unit"].drop_nulls()
        return input_of(column, own, units[0] if len(units) and not holds_id(column.code) else None)


def _notes_on_reading(findings: Findings) -> list[str]:
    """Returns what the reader passed over or dropped. No count in the draft includes it."""
    notes = [*findings.remarks, *(one for one in findings.problems if one not in findings.only_for)]
    return notes + [
        f"{table}: {count:,} of {findings.read[table]:,} values were dropped: {reason}."
        for (table, reason), count in findings.dropped.items()
        if reason not in (*EXPECTED, UNKNOWN_UNIT)
    ]


def _why_not_a_variable(column: Column, mapping: Mapping) -> str:
    """Says why the reader gave a column no code."""
    table = mapping.table
    if holds_id(column.title) or plain_name(column.title) in map(
        plain_name, (table.patient or "", table.example or "")
    ):
        return "it is read as an id"
    if built_in().name_of(column.title) == "age":
        return "the column age says more"
    return "it is read as the rows' id or time"


def _targets(task: Task, labels: np.ndarray[Any, Any], name: str) -> list[Target]:
    if task.is_numeric:
        return [Target(f"a high {name}", labels > np.median(labels))]
    if not task.class_levels:
        return [Target(name, labels == 1)]
    return [Target(f"{name} = {level}", labels == at) for at, level in enumerate(task.class_levels)]


def _as_survival(task: dict[str, Any], time: Column, horizon: float) -> dict[str, Any]:
    """Turns the binary task of whether the event happened into one of when."""
    first = {"kind": "survival", "outcome": task["outcome"], "time": time.name, "horizon": written(horizon)}
    return first | task | first
