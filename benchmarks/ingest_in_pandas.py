"""The same features as an analyst would build them: typed columns, early filters, no row loops.

It knows only the generated export's items and units, and checks and counts nothing.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.chart_export import ITEMS
from wardfed.dictionary.lookup import built_in
from wardfed.study.schema import Study

_GCS_PARTS = [220739, 223900, 223901]
_FAHRENHEIT, _FIO2_PERCENT, _GCS = 223761, 223835, 198
_HOUR = pd.Timedelta(hours=1)


def events(folder: Path, study: Study, *, pyarrow: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    return _cohort(folder), _chart(_wanted_rows(folder, pyarrow), study)


def features(cohort: pd.DataFrame, readings: pd.DataFrame, study: Study) -> list[Any]:
    readings = readings.merge(cohort[["subject_id", "intime"]], on="subject_id")
    readings["hour"] = (readings["charttime"] - readings["intime"]).dt.total_seconds() / 3600
    ages = cohort[["subject_id"]].assign(variable=study.variables.names.index("age"), hour=0.0, valuenum=cohort["age"])
    readings = pd.concat([readings.loc[readings["hour"].between(0, 48), list(ages.columns)], ages])
    readings = readings.astype({"valuenum": "float32"})
    readings = _scaled(readings.sort_values(list(ages.columns)).drop_duplicates(), study)

    numbers, series = study.variables.numbers, len(study.variables.series)
    readings["late"] = readings["value"].where(readings["hour"] >= 36)
    grouped = readings.groupby(["subject_id", "variable"])
    summary = grouped["value"].agg(["first", "last", "min", "max", "mean", "count"])
    drift = summary["last"] - summary["first"]
    summary = summary.assign(
        change=np.sign(drift) * np.sqrt(drift.abs()),
        count=np.log1p(summary["count"]) / math.log(49),
        measured=1.0,
        abs_last=summary["last"].abs(),
        abs_mean=summary["mean"].abs(),
        abs_late_mean=grouped["late"].mean().fillna(summary["last"]).abs(),
        abs_worst=np.maximum(summary["max"], -summary["min"]),
        beyond=(summary["last"].abs() - 0.5).clip(lower=0),
    )
    every = pd.MultiIndex.from_product([cohort["subject_id"], range(len(numbers))])
    weights = np.array([number.weight for number in numbers])
    table = {
        name: column.to_numpy().reshape(len(cohort), -1) * weights
        for name, column in summary.reindex(every, fill_value=0).items()
    }
    summaries = np.column_stack(
        [
            *(table[name][:, :series] for name in ("last", "measured", *study.variables.summaries[:-1])),
            *(table[name][:, series:] for name in ("first", "measured")),
            *(
                3 / math.sqrt(series) * table[name][:, :series].sum(1)
                for name in ("abs_last", "abs_mean", "abs_worst", "beyond", "count")
            ),
            *(cohort["gender"] == level for level in "FM"),
            *(cohort["first_careunit"] == level for level in ("CCU", "CSRU", "MICU", "SICU")),
        ]
    )

    readings["token"] = (readings["hour"] // 4).clip(upper=11).astype(int)
    every = pd.MultiIndex.from_product([cohort["subject_id"], range(12), range(series)])
    means = (
        readings.groupby(["subject_id", "token", "variable"])["value"]
        .mean()
        .reindex(every)
        .to_numpy()
        .reshape(-1, 12, series)
    )
    tokens = np.concatenate([np.nan_to_num(means), ~np.isnan(means)], axis=2)
    return [cohort["subject_id"].to_numpy(), cohort["hospital_expire_flag"].to_numpy(), summaries, tokens]


def _cohort(folder: Path) -> pd.DataFrame:
    stays = pd.read_csv(folder / "icustays.csv", parse_dates=["intime"]).sort_values(["subject_id", "intime"])
    cohort = (
        stays.drop_duplicates("subject_id")
        .merge(pd.read_csv(folder / "admissions.csv", parse_dates=["dischtime"]), on=["subject_id", "hadm_id"])
        .merge(pd.read_csv(folder / "patients.csv"), on="subject_id")
    )
    born = pd.to_datetime((cohort["anchor_year"] - cohort["anchor_age"]).astype(str), format="%Y")
    cohort["age"] = ((cohort["intime"] - born) / _HOUR / 8766).clip(upper=90)
    return cohort[cohort["dischtime"] >= cohort["intime"] + 48 * _HOUR].reset_index(drop=True)


def _wanted_rows(folder: Path, pyarrow: bool) -> pd.DataFrame:
    """pandas' own parser reads in chunks, as a table of this size needs. pyarrow's is faster, but holds it whole."""
    path, items = folder / "chartevents.csv", [item[0] for item in ITEMS]
    columns: dict[str, Any] = {
        "usecols": ["subject_id", "charttime", "itemid", "valuenum"],
        "dtype": {"subject_id": "int64", "itemid": "int32", "valuenum": "float64"},
    }
    chunks = (
        [pd.read_csv(path, engine="pyarrow", **columns)] if pyarrow else pd.read_csv(path, chunksize=10**6, **columns)
    )
    chart: pd.DataFrame = pd.concat(chunk[chunk["itemid"].isin(items)] for chunk in chunks)
    return chart.assign(charttime=pd.to_datetime(chart["charttime"], format="ISO8601"))


def _chart(chart: pd.DataFrame, study: Study) -> pd.DataFrame:
    parts = chart[chart["itemid"].isin(_GCS_PARTS)].groupby(["subject_id", "charttime", "itemid"])["valuenum"].min()
    scores = parts.groupby(level=[0, 1]).sum(min_count=3).dropna().reset_index().assign(itemid=_GCS)
    chart = pd.concat([chart, scores], ignore_index=True)
    value = chart["valuenum"].mask(chart["itemid"] == _FAHRENHEIT, (chart["valuenum"] - 32) / 1.8)
    names = {item: built_in().name_of(f"mimic/{item}") for item in chart["itemid"].unique()}
    variables = {
        item: study.variables.names.index(name) for item, name in names.items() if name in study.variables.names
    }
    chart = chart.assign(
        valuenum=value.mask(chart["itemid"] == _FIO2_PERCENT, value / 100), variable=chart["itemid"].map(variables)
    )
    return chart.dropna().astype({"variable": int})


def _scaled(readings: pd.DataFrame, study: Study) -> pd.DataFrame:
    ranges = np.array([(*number.plausible, *number.reference, number.log) for number in study.variables.numbers])
    low, high, middle, width, is_log = ranges[readings["variable"]].T
    low, high = low.astype(np.float32), high.astype(np.float32)
    value = readings["valuenum"].to_numpy()
    scaled = (np.where(is_log, np.log(value.clip(1e-30)), value) - middle) / width
    return readings.assign(value=np.where((value >= low) & (value <= high), scaled.clip(-3, 3), np.nan)).dropna()
