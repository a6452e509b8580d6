"""The services of docker-compose.yml. Each member enrols itself in its own container, and may be stopped at any step.

Imports are inside the functions, since the aggregator's image has neither polars nor torch.
"""

from __future__ import annotations

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from wardfed.exits import clean_exit
from wardfed.files import replace_file
from wardfed.identity.certificates import Role
from wardfed.identity.enrolment import install_members, read_invitation, write_request
from wardfed.identity.members import MEMBERS_FILE, MemberList
from wardfed.terminal.options import Folder
from wardfed_server import commands

if TYPE_CHECKING:
    from wardfed.study.schema import Study

_INBOX, _OUTBOX, _RECORDS = Path("/inbox"), Path("/outbox"), Path("/records")
_SITES = ["site-1", "site-2", "site-3"]
_AGGREGATOR = "aggregator"
_RUNS_IN_BUDGET = 5

# A pretty traceback prints local variables, which here hold keys.
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def records(name: str) -> None:
    """Write a site's synthetic patients."""
    from wardfed.data.synthetic import DEMO_PATIENTS, synthetic_icu_events
    from wardfed_coordinator.simulation.consortium import RECORDS_FILE, write_records
    from wardfed_coordinator.simulation.split_rule import SplitRule
    from wardfed_coordinator.simulation.splits import split_events

    if not (_OUTBOX / RECORDS_FILE).exists():
        shares = split_events(synthetic_icu_events(DEMO_PATIENTS), _study(), SplitRule("iid"))
        write_records(_OUTBOX, shares[_SITES.index(name)])


@app.command()
def coordinate(folder: Folder) -> None:
    """Found the consortium, admit its members, and run the study once."""
    from wardfed.learning.plan import Plan
    from wardfed_coordinator.authority.registry import ConsortiumConfig, Registry
    from wardfed_coordinator.display import show_outcome
    from wardfed_coordinator.runs.control import Control
    from wardfed_coordinator.simulation.unattended import START_UP_SECONDS, run_unattended

    registry = Registry.found(folder, ConsortiumConfig(name="wardfed demo", aggregator=f"{_AGGREGATOR}:7443"))
    roles = {_AGGREGATOR: Role.AGGREGATOR} | dict.fromkeys(_SITES, Role.SITE)
    for name, role in roles.items():
        registry.invite(name, role).save(_OUTBOX / f"{name}.invitation", 0o644)
    registry.sign([_awaited(f"{name}/{name}.request") for name in roles])
    _send(folder / MEMBERS_FILE)

    with Control(registry, START_UP_SECONDS) as control:
        outcome = replace(run_unattended(control, registry, Plan.of(_study())), is_simulated=True)
    outcome.save(out := folder / "runs" / time.strftime("%Y%m%d-%H%M%S"))
    show_outcome(outcome)
    print(f"The model, trained on synthetic patients, is in {out / 'model'}.")


@app.command()
def aggregator(folder: Folder) -> None:
    """Enrol, then become `wardfed server run`."""
    commands.init(_awaited(f"{_AGGREGATOR}.invitation"), folder)
    _get_certificate(folder)
    _become("server", folder)


@app.command()
def site(name: str, folder: Folder) -> None:
    """Enrol, trust the others and approve the study, then become `wardfed site run`."""
    from wardfed_client.folder import SiteFolder
    from wardfed_client.setup import set_up_site, usual_head_folder
    from wardfed_coordinator.simulation.consortium import RECORDS_FILE, config_allowing, trust_and_approve

    study, invitation = _study(), read_invitation(_awaited(f"{name}.invitation"), Role.SITE)
    if not folder.exists():
        # A folder with settings but only half a ledger would look like one whose ledger was lost.
        shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
        records_path, head = str(_RECORDS / RECORDS_FILE), str(usual_head_folder(invitation))
        config = config_allowing(study, _RUNS_IN_BUDGET, records_path, head, invitation.aggregator)
        set_up_site(draft, invitation, config)
        draft.rename(folder)
    trust_and_approve(SiteFolder(folder), _get_certificate(folder), study, _RUNS_IN_BUDGET)
    _become("site", folder)


def _study() -> Study:
    from wardfed.study_files.loading import load_study

    return load_study("icu-mortality").with_members(_SITES)


def _get_certificate(folder: Path) -> MemberList:
    _send(write_request(folder))
    return install_members(folder, _awaited(MEMBERS_FILE))


def _send(path: Path) -> None:
    replace_file(_OUTBOX / path.name, path.read_bytes(), 0o644)


def _awaited(name: str) -> Path:
    if not (path := _INBOX / name).exists():
        print(f"Waiting for {path.name}.")
    while not path.exists():
        time.sleep(0.2)
    return path


def _become(service: str, folder: Path) -> NoReturn:
    os.execvp("wardfed", ["wardfed", service, "run", "--dir", str(folder)])


if __name__ == "__main__":
    with clean_exit():
        app()
