"""A simulation from records to outcome, as the command and the Python API run it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from wardfed.errors import UserError
from wardfed.evaluation.secret import new_holdout_secret
from wardfed.study.schema import Study
from wardfed_coordinator.runs.outputs import Outcome
from wardfed_coordinator.simulation.simulator import Ports, simulator
from wardfed_coordinator.simulation.split_rule import SplitRule

if TYPE_CHECKING:
    import polars as pl

    from wardfed.data.ingestion.store import EventStore


def simulate_study(
    study: Study,
    read: Callable[[], EventStore],
    rule: SplitRule,
    *,
    in_process: bool = False,
    private: bool = True,
    compare: bool = False,
    ports: Ports | None = None,
    quiet: bool = False,
) -> Outcome:
    """Splits the records among the study's members by `rule`, runs the study, and returns the outcome.

    `read` returns the records, and is called while the services load. With `quiet`, nothing is printed.
    """
    notes: list[str] = []

    def note(sentences: Sequence[str]) -> None:
        from wardfed_coordinator.display import show_notes

        notes.extend(sentences)
        show_notes(() if quiet else sentences)

    if compare and not study.evaluates:
        raise UserError("A comparison is made on held-out patients, and this study has none. Set evaluation.holdout.")
    secret = new_holdout_secret()
    with simulator(
        study, in_process=in_process, private=private, ports=ports, holdout_secret=secret, quiet=quiet
    ) as train:
        outcome = replace(train(shares := _checked_and_split(read(), study, rule, note)), notes=notes)
    if not compare:
        return outcome
    from wardfed_coordinator.simulation.comparison import on_held_out

    return replace(outcome, comparison=on_held_out(outcome.model, shares, secret))


def _checked_and_split(
    events: EventStore, study: Study, rule: SplitRule, note: Callable[[Sequence[str]], None]
) -> list[pl.DataFrame]:
    from wardfed.checking.problems import absent_outcome, censoring, problems, unmeasured_time
    from wardfed.data.cohort.tally import Tally
    from wardfed_coordinator.display import left_out
    from wardfed_coordinator.simulation.splits import patients_of, split_events

    tally = Tally()
    cohort = patients_of(frame := events.frame(), study, tally)
    fatal = study.needs_sound_labels and (
        unmeasured_time(study, events.findings)
        or censoring(study, tally)
        or (len(cohort) > 0 and absent_outcome(study, tally))
    )
    note([problem for problem in problems(study, tally, events.findings) if tally.patients and problem != fatal])
    note(left_out(tally.excluded))
    if fatal:
        raise UserError(fatal)
    shares = split_events(frame, study, rule, cohort)
    if events.findings.patients_are_guessed:
        note(["No column is known to name the patient, so each row or id counts as one."])
    return shares
