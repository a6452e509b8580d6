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
    """Five hospitals of unequal size train a mortality model together, and compare it with going alone."""
    from wardfed_coordinator.runs.outputs import check_run_folder
    from wardfed_coordinator.simulation.members import load_study_for
    from wardfed_coordinator.simulation.simulator import simulator

    study = load_study_for("icu-mortality", overrides, DEFAULT_SITES)
    if out:
        check_run_folder(out)
    source = f"the PhysioNet 2012 stays in {data}" if data else "a synthetic ICU cohort (no real patients)"
    print(f"Five hospitals of unequal size, each its own process, on {source}.", flush=True)
    with simulator(study) as train:
        from wardfed.data.formats import read_events
        from wardfed.data.synthetic import DEMO_PATIENTS, synthetic_icu_events
        from wardfed_coordinator.display import show_outcome
        from wardfed_coordinator.simulation.demo_hospitals import DemoHospitals, show_gains

        events = read_events(data, "physionet-2012").frame() if data else synthetic_icu_events(DEMO_PATIENTS)
        hospitals = DemoHospitals.of(events, study)
        outcome = train(hospitals.shares)
    if out:
        outcome.save(out)
    unseen = f"{len(hospitals.unseen.starts()):,} {'patients' if data else 'synthetic patients'}"
    show_gains(hospitals.alone(), hospitals.together(outcome.model), unseen)
    show_outcome(outcome)
