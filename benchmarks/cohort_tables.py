"""Four public cohorts with a row for each patient, and studies drafted from them with no tuning."""

import io
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from wardfed.data.mapping import Mapping
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.study.schema import Study
from wardfed_coordinator.drafting.draft import Draft, Request, draft_study
from wardfed_coordinator.predictions.data_frames import read_frame
from wardfed_coordinator.simulation.members import load_study_for

_YEAR_DAYS = 365.25


class CohortTable(NamedTuple):
    """A table, its binary outcome, its survival columns, and the predictors that are known at the start."""

    file: str
    outcome: str
    event: str
    time: str
    horizon: float  # In days, as the time is.
    predictors: list[str]

    def rows(self, data: Path) -> pl.DataFrame:
        """Returns the whole table with its cells as text. `data` is the folder of public record sets."""
        path = data / "cohorts" / self.file
        if path.suffix == ".csv":
            return pl.read_csv(path, infer_schema=False)
        with tarfile.open(path) as archive:
            (file,) = filter(None, map(archive.extractfile, archive.getmembers()))
            return pl.read_csv(io.BytesIO(file.read()), infer_schema=False)

    def draft(self, rows: pl.DataFrame, *, survival: bool = False) -> Draft:
        """Drafts a study from any of the table's rows, as `study new --from` does with all other columns ignored."""
        request = Request(self.event, self.time, self.horizon) if survival else Request(self.outcome)
        columns = [*self.predictors, *([self.event, self.time] if survival else [self.outcome])]
        return draft_study(read_frame(rows[columns], labelled=True, mapping=Mapping()), Mapping(), request)

    def study(
        self, rows: pl.DataFrame, *, survival: bool = False, sites: int = 5, overrides: Sequence[str] = ()
    ) -> Study:
        """Returns the study that is drafted from the rows, with its members."""
        return load_study_for(self.draft(rows, survival=survival).study, overrides, sites)

    def examples(self, rows: pl.DataFrame, study: Study) -> Examples:
        """Returns the examples of the rows that have a label, in order. An id is its row's position, from 1."""
        columns = list(dict.fromkeys([*self.predictors, self.outcome, self.event, self.time]))
        return build_examples(read_frame(rows[columns], labelled=True, mapping=Mapping()).parts(), study)


TABLES = {
    "ist": CohortTable(
        "ist.tar.xz",
        outcome="FDEAD",
        event="DIED",
        time="TD",
        horizon=180,
        predictors=[
            *("RDELAY", "RCONSC", "SEX", "AGE", "RSLEEP", "RATRIAL", "RCT", "RVISINF", "RSBP"),
            *(f"RDEF{number}" for number in range(1, 9)),
            "STYPE",
        ],
    ),
    "support2": CohortTable(
        "support2.tar.xz",
        outcome="hospdead",
        event="death",
        time="d.time",
        horizon=5 * _YEAR_DAYS,
        predictors=[
            *("age", "sex", "dzgroup", "num.co", "scoma", "race", "hday", "diabetes", "dementia", "ca", "adlsc"),
            *("meanbp", "wblc", "hrt", "resp", "temp", "pafi", "alb", "bili", "crea", "sod", "ph", "glucose", "bun"),
            "urine",
        ],
    ),
    "flchain": CohortTable(
        "flchain.csv",
        outcome="death",
        event="death",
        time="futime",
        horizon=12 * _YEAR_DAYS,
        predictors=["age", "sex", "kappa", "lambda", "creatinine", "mgus"],
    ),
    "rotterdam": CohortTable(
        "rotterdam.csv",
        outcome="death",
        event="death",
        time="dtime",
        horizon=10 * _YEAR_DAYS,
        predictors=["year", "age", "meno", "size", "grade", "nodes", "pgr", "er", "hormon", "chemo"],
    ),
}
