"""`wardfed run start | watch | list | pause | resume | cancel | pull`."""

from __future__ import annotations

import math
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wardfed.errors import UserError
from wardfed.terminal.options import HERE, AsJson, Folder, Overrides, SiteNames, StudyName, command_group
from wardfed.terminal.printing import print_json, print_table

if TYPE_CHECKING:
    from wardfed_coordinator.runs.control import Control
    from wardfed_proto.v1.control_pb2 import RunStatus

app = command_group("Propose studies to the sites, follow them, and fetch their models.")

Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's name.")]
RunOrLatest = Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's name. [default: the latest]")]


@app.command()
def start(
    study_name: StudyName,
    site: SiteNames = None,
    name: Annotated[str | None, typer.Option(help="The run's name. [default: the date and a random part]")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """Propose a study. It begins once the sites have answered."""
    from wardfed.study_files.loading import load_study
    from wardfed_coordinator.authority.registry import Registry
    from wardfed_coordinator.proposal import as_proposed
    from wardfed_coordinator.runs.view import new_run_name
    from wardfed_proto.calls import RUN_NAME_PATTERN

    run, study = name or new_run_name(), load_study(study_name, overrides or ())
    if not re.fullmatch(RUN_NAME_PATTERN, run):
        raise UserError(f"{run!r} cannot name a run. Use up to 40 lower-case letters, digits and hyphens.")
    study = as_proposed(study, Registry(folder), site or [])

    from wardfed.learning.plan import Plan

    plan = Plan.of(study)
    with _control(folder) as control:
        status = control.start(plan, run)
    if not as_json:
        print(f"Proposed {study.name} to {', '.join(study.members)}.\nIts digest is {study.digest.hex()}.")
    _show(status, as_json)


@app.command()
def watch(run: RunOrLatest = None, as_json: AsJson = False, folder: Folder = HERE) -> None:
    """Show each site's answer, then the rounds, until the run ends. Stopping it does not stop the run."""
    from wardfed_coordinator.authority.registry import Registry
    from wardfed_coordinator.runs.control import Control
    from wardfed_coordinator.runs.view import RunView

    printer = _StatusPrinter(as_json)
    with Control(Registry(folder), math.inf, printer.on_no_link) as control:
        RunView(control.watch(control.find(run).run, printer.on_status)).check_finished()


@app.command("list")
def list_runs(as_json: AsJson = False, folder: Folder = HERE) -> None:
    """List the runs, oldest first."""
    from wardfed_coordinator.runs.view import RunView

    with _control(folder) as control:
        views = list(map(RunView, control.runs()))
    if as_json:
        print_json([view.as_json() for view in views])
    else:
        rows = ([view.run, view.study, view.state, f"{view.round}/{view.rounds}", view.reason] for view in views)
        print_table(["run", "study", "state", "round", "reason"], rows)


@app.command()
def pause(run: Run, as_json: AsJson = False, folder: Folder = HERE) -> None:
    """Pause a run, at no cost, and let the next in the queue go."""
    with _control(folder) as control:
        _show(control.pause(run), as_json)


@app.command()
def resume(
    run: Run,
    without_undecided: Annotated[
        bool,
        typer.Option("--without-undecided", help="Begin without sites that have not answered. They may join later."),
    ] = False,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """Put a paused run back in the queue."""
    with _control(folder) as control:
        _show(control.resume(run, without_undecided), as_json)


@app.command()
def cancel(run: Run, as_json: AsJson = False, folder: Folder = HERE) -> None:
    """End a run for good. It costs nothing at a site where it had not begun."""
    with _control(folder) as control:
        _show(control.cancel(run), as_json)


@app.command()
def pull(
    run: RunOrLatest = None,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="A new folder. [default: runs/RUN]")] = None,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """Fetch a finished run's model, and check the sites' signatures on it."""
    from wardfed_coordinator.authority.registry import Registry
    from wardfed_coordinator.runs.outputs import check_run_folder

    with _control(folder) as control:
        status = control.find(run)
        results = control.results(status.run)

    from wardfed_coordinator.display import show_outcome
    from wardfed_coordinator.runs.results import outcome_of

    outcome = outcome_of(results, status, Registry(folder))
    out = out or folder / "runs" / status.run  # The name is safe by now: it is in a proposal that we signed.
    check_run_folder(out)
    outcome.save(out)
    if as_json:
        print_json(outcome.summary() | {"run": status.run, "folder": str(out)})
    else:
        show_outcome(outcome)
        print(f"{outcome.whereabouts(out)}, signed by {', '.join(outcome.summary()['signed_by'])}.")


def _control(folder: Path) -> Control:
    from wardfed_coordinator.authority.registry import Registry
    from wardfed_coordinator.runs.control import Control

    return Control(Registry(folder))


def _show(status: RunStatus, as_json: bool) -> None:
    from wardfed_coordinator.runs.view import RunView

    view = RunView(status)
    if as_json:
        print_json(view.as_json())
    else:
        print(f"Run {view.run} is {view.state}.")


class _StatusPrinter:
    """Prints a line for each thing that changes in a run, and for the rounds at most one a second."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._said: dict[str, str] = {}
        self._last_round_at = 0.0
        self._has_link = True

    def on_no_link(self, cause: str) -> None:
        if self._has_link:
            print(f"No link to the aggregator, retrying: {cause}", file=sys.stderr)
        self._has_link = False

    def on_status(self, status: RunStatus) -> None:
        from wardfed_coordinator.runs.view import RunView

        self._has_link = True
        view = RunView(status)
        if self._as_json:
            print_json(view.as_json())
            return
        lines = dict(view.answers)
        if view.round and (view.state != "running" or time.monotonic() - self._last_round_at >= 1):
            lines["Round"], self._last_round_at = f"{view.round} of {view.rounds}", time.monotonic()
        lines[f"Run {view.run}"] = f"{view.state}. {view.reason}" if view.reason else view.state
        for subject, text in lines.items():
            if self._said.get(subject) != text:
                print(f"{subject}: {text}", flush=True)
        self._said |= lines
