"""`wardfed demo`."""

from pathlib import Path
from typing import Annotated

import typer

from wardfed.terminal.options import DEFAULT_SITES, Overrides


def demo(
    data: Annotated[
        Path | None, typer.Option(help="A PhysioNet 2012 folder, in place of the synthetic cohort.")
    ] = None,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Keep the model in this new folder.")] = None,
) -> None:
    """Five hospitals train a mortality model together, and compare it with going alone."""
    from wardfed_coordinator.runs.outputs import check_run_folder
    from wardfed_coordinator.simulation.members import load_study_for
    from wardfed_coordinator.simulation.simulator import simulator

    study = load_study_for("icu-mortality", overrides, DEFAULT_SITES)
    if out:
        check_run_folder(out)
    source = f"the PhysioNet 2012 stays in {data}" if data else "a synthetic ICU cohort (no real patients)"
    print(f"Five hospitals, each its own process, on {source}.", flush=True)
    with simulator(study) as train:
        from wardfed.data.formats import read_events
        from wardfed.data.synthetic import DEMO_PATIENTS, synthetic_icu_events
        from wardfed_coordinator.display import show_outcome, show_scores
        from wardfed_coordinator.simulation.comparison import Comparison

        events = read_events(data, "physionet-2012").frame() if data else synthetic_icu_events(DEMO_PATIENTS)
        comparison = Comparison.of(events, study)
        outcome = train(comparison.shares)
    if out:
        outcome.save(out)
    show_scores(comparison.scores(outcome.model), len(comparison.unseen), synthetic=data is None)
    show_outcome(outcome)
