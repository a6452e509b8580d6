"""Deals one data set out to simulated sites. All of a patient's events go to one site."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.data.cohort.tally import Tally
from wardfed.dictionary.lookup import built_in
from wardfed.errors import UserError
from wardfed.modalities.modality import modality_of
from wardfed.study.schema import Study
from wardfed_coordinator.simulation.split_rule import SplitRule


def patients_of(events: pl.DataFrame, study: Study, tally: Tally | None = None) -> pl.DataFrame:
    """Returns each patient of the cohort with their highest label. Numbers become quartiles, and times their sign."""
    cohort = modality_of(study).labels(events, tally or Tally())
    patients = cohort.group_by("subject_id", maintain_order=True).agg(pl.col("label").max())
    if study.task.follow_up:
        return patients.with_columns(pl.col("label").sign())
    quartile = (pl.col("label").rank("min") - 1) * 4 // pl.len()
    return patients.with_columns(quartile) if study.task.is_numeric else patients


def split_events(
    events: pl.DataFrame, study: Study, rule: SplitRule, cohort: pl.DataFrame | None = None
) -> list[pl.DataFrame]:
    """Returns the events of each of the study's members. The same records and rule always give the same split.

    `cohort` is the result of `patients_of`, if that is at hand.
    """
    cohort = patients_of(events, study) if cohort is None else cohort
    if cohort.is_empty():
        raise UserError(
            f"No patient has both the index event {study.task.index_event!r} and the outcome "
            f"{study.task.outcome!r}. Check [task] in the study against the records."
        )
    sites = len(study.members)
    random = np.random.default_rng(0)
    match rule.kind:
        case "iid":
            site = random.permutation(len(cohort)) % sites
        case "dirichlet":
            site = _by_label(cohort["label"].to_numpy(), sites, rule.concentration, random)
        case "by":
            site = _by_column(events, cohort, sites, rule.column)
    patients = cohort["subject_id"]
    if study.counts_left_out:  # Only their total is seen, so they are dealt out evenly.
        others = events.select("subject_id").unique().join(cohort, on="subject_id", how="anti")["subject_id"].sort()
        patients, site = pl.concat([patients, others]), np.append(site, np.arange(len(others)) % sites)
    placed = events["subject_id"].replace_strict(patients, site, default=None, return_dtype=pl.UInt8)
    return [events.filter(placed == number) for number in range(sites)]


def _by_label(
    labels: NDArray[np.float32], sites: int, concentration: float, random: np.random.Generator
) -> NDArray[np.int64]:
    """Returns each patient's site. Each label has its own proportions, less alike at a smaller concentration."""
    site = np.empty(len(labels), dtype=np.int64)
    for label in np.unique(labels):
        proportions = random.dirichlet(np.full(sites, concentration))
        site[labels == label] = random.choice(sites, size=int((labels == label).sum()), p=proportions)
    return site


def _by_column(events: pl.DataFrame, cohort: pl.DataFrame, sites: int, column: str) -> NDArray[np.int64]:
    """Returns each patient's site, by their first value. Close values share one, and the lowest takes the unknown."""
    measured = events.filter(pl.any_horizontal(pl.col("numeric_value", "text_value").is_not_null()))
    codes = {built_in().key(code): code for code in measured["code"].unique().sort()}
    if built_in().key(column) not in codes:
        raise UserError(
            f"--split by:{column}: the records have no such column. They have: {', '.join(codes.values())}."
        )
    firsts = (
        measured.filter(pl.col("code") == codes[built_in().key(column)])
        .group_by("subject_id")
        .agg(pl.col("numeric_value", "text_value").sort_by("time", "numeric_value", "text_value").first())
    )
    column_read = "text_value" if firsts["numeric_value"].has_nulls() else "numeric_value"
    values = cohort.join(firsts, on="subject_id", how="left", maintain_order="left")[column_read]
    distinct = values.drop_nulls().n_unique()
    if distinct < sites:
        raise UserError(f"--split by:{column}: it has {distinct} values, too few for {sites} sites. Lower --sites.")
    rank = values.rank("dense").fill_null(1).cast(pl.Int64) - 1
    return (rank * sites // distinct).to_numpy()
