"""Orders of events that cannot be, such as a death before an admission. One of the two times is then wrong."""

import polars as pl

from wardfed.data.cohort.study_events import StudyEvents
from wardfed.data.events import AFTERWARDS, REST_OF_DAY, happened, is_midnight
from wardfed.dictionary.lookup import built_in

_TIME = pl.col("time")
_STAYS = {"hospital_admission": "hospital_discharge", "icu_admission": "icu_discharge"}
_ROW = "row"  # A table's rows may have no real times.


def impossible_orders(events: StudyEvents, index_event: str | None) -> dict[str, pl.Series]:
    """Returns the ids of the patients who have each impossible order, under a description of that order."""
    arrivals = list(_STAYS)
    if index_event and built_in().name_of(index_event) not in (*_STAYS, _ROW, "birth", "death"):
        arrivals.append(index_event)
    found = {}
    for arrival in filter(events.has, arrivals):
        arrived = _times(events, arrival)
        if events.has("death"):
            died = _times(events, "death").group_by("subject_id").agg(earlier=_TIME.max())
            found[f"death before {arrival}"] = _out_of_order(died.join(arrived, on="subject_id"))
        if events.has("birth"):  # A birth may be entered after the admission on its day.
            born = _times(events, "birth").group_by("subject_id").agg(_TIME.min().dt.truncate("1d"))
            found[f"{arrival} before birth"] = _out_of_order(
                arrived.rename({"time": "earlier"}).join(born, "subject_id")
            )
        if (departure := _STAYS.get(arrival)) and events.has(departure):
            # Only where a patient has as many of each is it sure which belong together.
            left = _numbered(_times(events, departure)).rename({"time": "earlier"})
            stays = left.join(_numbered(arrived), on=["subject_id", "number", "stays"])
            found[f"{departure} before {arrival}"] = _out_of_order(stays)
    return {order: patients for order, patients in found.items() if len(patients)}


def _times(events: StudyEvents, name: str) -> pl.DataFrame:
    own = events.named(name).filter(happened(), _TIME < AFTERWARDS)
    if name == "death":  # A yes in a table's row has only the row's nominal time, which is a midnight.
        own = own.filter(~is_midnight(_TIME) | pl.all_horizontal(pl.col("numeric_value", "text_value").is_null()))
    return own.select("subject_id", "time")


def _numbered(times: pl.DataFrame) -> pl.DataFrame:
    stays = times.unique().sort("time")
    return stays.with_columns(number=pl.int_range(pl.len()).over("subject_id"), stays=pl.len().over("subject_id"))


def _out_of_order(pairs: pl.DataFrame) -> pl.Series:
    """Returns the patients whose `earlier` is surely before `time`. Midnight may stand for its whole day."""
    earlier = pl.col("earlier")
    latest = pl.when(is_midnight(earlier)).then(earlier + REST_OF_DAY).otherwise(earlier)
    return pairs.filter(latest < _TIME)["subject_id"].unique()
