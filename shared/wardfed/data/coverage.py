"""Where records and a study miss each other. These findings come from patients and must stay local."""

import polars as pl

from wardfed.study.schema import Study


def unused_codes(events: pl.DataFrame, study: Study) -> list[str]:
    known = {*study.variables.names, study.task.index_event, study.task.outcome}
    return sorted(set(events["code"].unique()) - known)


def absent_variables(events: pl.DataFrame, study: Study) -> list[str]:
    return sorted(set(study.variables.names) - set(events["code"].unique()))
