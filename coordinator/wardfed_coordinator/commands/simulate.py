"""`wardfed simulate`."""

from __future__ import annotations

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wardfed.terminal.options import FormatName, MappingFile, Overrides, Sites, StudyName

if TYPE_CHECKING:
    from wardfed.data.ingestion.store import EventStore


def simulate(
    study_name: StudyName,
    data: Annotated[str, typer.Option(metavar="PATH", help="The records, to be split among the sites.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the model and its report.")],
    format_name: FormatName = None,
    mapping: MappingFile = None,
    sites: Sites = None,
    split: Annotated[str, typer.Option(help="iid, dirichlet:ALPHA or by:COLUMN.")] = "iid",
    overrides: Overrides = None,
    in_process: Annotated[
        bool, typer.Option("--in-process", help="The same algorithms and noise, without services or encryption.")
    ] = False,
    no_privacy: Annotated[
        bool, typer.Option("--no-privacy", help="No clipping and no noise, in process. No ε covers the result.")
    ] = False,
    compare: Annotated[
        bool, typer.Option("--compare", help="Add each site alone, and pooled training. No ε covers those figures.")
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The aggregator's port. [default: a free one]")
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The aggregator's /metrics port; the sites take the next ones.")
    ] = None,
) -> None:
    """Split records among simulated hospitals, and train through real services on this machine."""
    from wardfed_coordinator.runs.outputs import check_run_folder
    from wardfed_coordinator.simulation.members import load_study_for
    from wardfed_coordinator.simulation.simulator import Ports
    from wardfed_coordinator.simulation.split_rule import SplitRule
    from wardfed_coordinator.simulation.whole import simulate_study

    def read() -> EventStore:
        from wardfed.data.formats import read_events
        from wardfed.data.mapping import Mapping

        return read_events(data, format_name, mapping=Mapping.at(mapping))

    gc.set_threshold(100_000)  # At the usual 700, collections take a quarter of the time that torch needs to load.
    study = load_study_for(study_name, overrides, sites)
    rule = SplitRule.parse(split)
    check_run_folder(out)
    ports = Ports(port, metrics_port)
    outcome = simulate_study(
        study, read, rule, in_process=in_process, private=not no_privacy, compare=compare, ports=ports
    )

    from wardfed_coordinator.display import show_outcome

    outcome.save(out)
    show_outcome(outcome)
    print(outcome.whereabouts(out) + ".")
