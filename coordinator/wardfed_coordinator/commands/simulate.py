"""`wardfed simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from wardfed_coordinator.commands.options import DEFAULT_FORMAT, FormatName, Overrides, Sites, StudyName


def simulate(
    study_name: StudyName,
    data: Annotated[Path, typer.Option(help="The records, to be split among the sites.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the model and summary.json.")],
    format_name: FormatName = DEFAULT_FORMAT,
    sites: Sites = None,
    split: Annotated[str, typer.Option(help="iid, dirichlet:ALPHA or by:COLUMN.")] = "iid",
    overrides: Overrides = None,
    in_process: Annotated[
        bool, typer.Option("--in-process", help="The same algorithms and noise, without services or encryption.")
    ] = False,
    no_privacy: Annotated[
        bool, typer.Option("--no-privacy", help="No clipping and no noise, in process. No ε covers the result.")
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The aggregator's port. [default: a free one]")
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The aggregator's /metrics port; the sites take the next ones.")
    ] = None,
) -> None:
    """Split records among simulated hospitals, and train through real services on this machine."""
    from wardfed_coordinator.outputs import check_run_folder
    from wardfed_coordinator.simulation.members import load_study_for
    from wardfed_coordinator.simulation.simulator import Ports, simulator
    from wardfed_coordinator.simulation.split_rule import SplitRule

    study = load_study_for(study_name, overrides, sites)
    rule = SplitRule.parse(split)
    check_run_folder(out)
    with simulator(study, in_process=in_process, private=not no_privacy, ports=Ports(port, metrics_port)) as train:
        from wardfed.data.coverage import absent_variables, unused_codes
        from wardfed.data.formats import read_events
        from wardfed_coordinator.display import note_names, show_outcome
        from wardfed_coordinator.simulation.splits import split_events

        events = read_events(data, format_name, labelled=True)
        note_names("no record has these variables of the study", absent_variables(events, study))
        note_names("the study does not use these codes", unused_codes(events, study))
        outcome = train(split_events(events, study, rule))
    outcome.save(out)
    show_outcome(outcome)
    print(f"The model is in {out / 'model'}.")
