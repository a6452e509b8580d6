"""`wardfed simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from wardfed_coordinator.commands.options import FormatName, MappingFile, Overrides, Sites, StudyName


def simulate(
    study_name: StudyName,
    data: Annotated[str, typer.Option(metavar="PATH", help="The records, to be split among the sites.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the model and summary.json.")],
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
        from wardfed.data.check import problems
        from wardfed.data.formats import read_events
        from wardfed.data.mapping import Mapping
        from wardfed.data.tally import Tally
        from wardfed_coordinator.display import show_notes, show_outcome
        from wardfed_coordinator.simulation.splits import split_events

        events, tally = read_events(data, format_name, mapping=Mapping.at(mapping)), Tally()
        findings = events.findings
        try:
            shares = split_events(events.frame(), study, rule, tally)
        finally:
            show_notes(problems(study, tally, findings) if tally.patients else [])
            show_notes(f"{count:,} examples are left out: {reason}." for reason, count in tally.excluded.items())
        if findings.patients_are_guessed:
            show_notes(["No column is known to name the patient, so each row or id counts as one."])
        del events
        outcome = train(shares)
    outcome.save(out)
    show_outcome(outcome)
    print(outcome.whereabouts(out) + ".")
