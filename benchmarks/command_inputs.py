"""What `commands` needs heavy libraries for. It runs apart, since a child's peak memory starts at its parent's."""

from pathlib import Path

from benchmarks.command_tour import SITES, STUDY, Ports


def free_ports() -> Ports:
    from wardfed_coordinator.simulation import simulator

    free = simulator.Ports().addresses(2 * len(SITES) + 1)
    health, *rest = free.site_metrics
    return Ports(free.dial, health, rest[: len(SITES)], [free.aggregator_metrics, *rest[len(SITES) :]])


def write_survey(folder: Path, rows: int) -> int:
    """A wide table with the study's columns, in which the numbers raise the risk. Returns how many patients."""
    import numpy as np
    import polars as pl

    from wardfed.study_files.loading import load_study

    random, study = np.random.default_rng(0), load_study(STUDY)
    numbers = {
        name: random.uniform(*number.plausible, rows).round(1)
        for name, number in study.variables.static.items()
        if number.plausible
    }
    answers = {
        name: pl.Series(category.levels).gather(random.integers(len(category.levels), size=rows))
        for name, category in study.variables.categories.items()
    }
    risk = sum((values - values.mean()) / values.std() for values in numbers.values()) + random.logistic(size=rows)
    columns = {"patient_id": np.arange(1, rows + 1), **numbers, **answers, study.task.outcome: (risk > 2).astype(int)}
    pl.DataFrame(columns).write_csv(folder / "survey.csv")
    return rows


def write_charts(folder: Path, rows: int) -> int:
    """Returns how many patients."""
    from benchmarks.chart_export import ROWS_PER_PATIENT, write_export

    write_export(folder, rows)
    return rows // ROWS_PER_PATIENT
