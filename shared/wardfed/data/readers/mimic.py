"""What MIMIC-III and MIMIC-IV share. A row is placed by its patient and its time, whatever stay it names."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from wardfed.data import parsing
from wardfed.data.events import ALIVE, DIED
from wardfed.data.files.tables import Table
from wardfed.data.ingestion.findings import MARKED_WRONG, NO_TIME, NOT_RUNNING, UNKNOWN_STAY, UNREADABLE_TIME
from wardfed.data.ingestion.source import Feed, Source
from wardfed.data.readers.rows import Batches, dropping, named, number_or_text, timed
from wardfed.data.rules.clock import start_of_day
from wardfed.errors import UserError

REQUIRED = ("patients", "admissions", "icustays")
LABELS = ("d_items", "d_labitems")
UNNAMED_ITEM = "its item has no name in d_items"

_YES, _NO = ["1", "1.0", "true", "True", "TRUE", "t"], ["0", "0.0", "false", "False", "FALSE", "f"]
_TIME = pl.Datetime("us")


def _is_among(column: str, spellings: list[str]) -> pl.Expr:
    return pl.col(column).cast(pl.String).str.strip_chars().is_in(spellings)


@dataclass(frozen=True, repr=False)
class Records:
    """Each public method turns one kind of table into rows. Its arguments name the columns that differ."""

    tables: dict[str, list[Table]]
    source: Source

    def feeds(self, readers: dict[str, Callable[[Table], Batches]]) -> Iterator[Feed]:
        """Yields a feed for each table that is there and has a function in `readers`."""

        def batches(name: str) -> Batches:
            for table in self.tables[name]:
                yield from readers[name](table)

        self.source.statuses.deaths_are_recorded = any(
            table.has(column)
            for name, column in (("patients", "dod"), ("admissions", "deathtime"))
            for table in self.tables[name]
        )
        yield from (Feed(name, batches(name)) for name in readers if name in self.tables)
        self._note_titles()

    def _note_titles(self) -> None:
        findings = self.source.findings
        for table in (table for name in LABELS for table in self.tables.get(name, [])):
            with suppress(UserError):  # No event depends on it.
                items = table.read(["itemid", "label"], ["fluid"])
                codes = "mimic/" + parsing.identifiers(items["itemid"])
                for code, label, fluid in zip(codes, items["label"], items["fluid"], strict=True):
                    if label and code in findings.unmapped:
                        is_plain = (fluid or "blood").lower() == "blood"
                        findings.titles[code] = label if is_plain else f"{label} in {fluid.lower()}"

    def patients(self, table: Table, columns: Sequence[str], birth: Callable[[pl.DataFrame], pl.Series]) -> Batches:
        """Yields births, which `birth` works out from `columns`, genders, and the deaths that no admission records."""
        for rows in table.batches(["subject_id", "gender", *columns], ["dod"]):
            rows = rows.with_columns(subject_id=parsing.identifiers(rows["subject_id"]))
            yield self._moments(rows.with_columns(born=birth(rows)), "birth", "born")
            yield named(rows, "gender", "gender")
            yield self._deaths(rows.join(self._admissions.drop_nulls("death"), on="subject_id", how="anti"), "dod")

    def admissions(self, table: Table) -> Batches:
        """Yields hospital admissions, discharges with their status, and deaths in hospital."""
        flag = "hospital_expire_flag"
        for rows in table.batches(["subject_id", "hadm_id", "admittime", "dischtime"], ["deathtime", flag]):
            number = pl.lit(parsing.numbers(rows[flag], self.source.mapping))
            status = (
                pl.when(_is_among(flag, _YES) | (number == 1))
                .then(pl.lit(DIED))
                .when(_is_among(flag, _NO) | (number == 0))
                .then(pl.lit(ALIVE))
                .otherwise(self.source.statuses.of(rows[flag]))
            )
            yield self._moments(rows, "hospital_admission", "admittime", parsing.identifiers(rows["hadm_id"]))
            yield self._moments(rows, "hospital_discharge", "dischtime", status)
            yield self._deaths(rows, "deathtime")

    def icu_stays(self, table: Table, stay_id: str) -> Batches:
        """Yields ICU admissions and discharges, and the kind of each stay's first unit."""
        for rows in table.batches(["subject_id", stay_id, "intime", "outtime"], ["first_careunit"]):
            yield self._moments(rows, "icu_admission", "intime", parsing.identifiers(rows[stay_id]))
            yield self._moments(rows, "icu_discharge", "outtime")
            wards = self._when_known(named(rows, "icu_type", "first_careunit"), ["intime"], midnight_is_date=False)
            yield wards.with_columns(time=start_of_day(pl.col("time")))

    def measurements(self, table: Table, number: str = "valuenum", error: str | None = None) -> Batches:
        """Yields values by item. Rows that the column `error` marks are dropped."""
        optional = ["valueuom", *(["value"] if number != "value" else []), *([error] if error else [])]
        for rows in table.batches(["subject_id", "itemid", "charttime", number], optional):
            if error:
                rows = dropping(rows, _is_among(error, _YES), MARKED_WRONG).drop(error)
            rows = self._on_clock(rows.rename({"charttime": "time", "valueuom": "unit", "itemid": "code"}))
            for part in number_or_text(rows.with_columns(system=pl.lit("mimic")), number, "value"):
                yield part.drop("valuenum", strict=False)

    def diagnoses(self, table: Table, code: str) -> Batches:
        """Yields diagnoses at their stay's discharge, since they are coded for billing once it is over."""
        keys = ["subject_id", "hadm_id"]
        discharges = self._admissions.group_by(keys).agg(time=pl.col("discharge").max(), is_known=pl.lit(True))
        for rows in table.batches([*keys, code]):
            rows = rows.with_columns(parsing.identifiers(rows[key]) for key in keys)
            rows = dropping(rows.join(discharges, on=keys, how="left"), pl.col("is_known").is_null(), UNKNOWN_STAY)
            yield timed(named(rows, "diagnosis", code))

    def medications(self, table: Table, drug: str, start: str, *, dates_only: bool = False) -> Batches:
        """Yields drugs by name, at their start. With `dates_only`, a midnight stands for its whole day."""
        for rows in table.batches(["subject_id", drug, start]):
            rows = named(rows, "medication", drug)
            if dates_only:
                yield self._when_known(rows, [start])
            else:
                yield timed(self._on_clock(rows.rename({start: "time"})))

    def infusions(self, table: Table, start: str = "starttime") -> Batches:
        """Yields what runs at a rate above 0, by its item's name. A bolus or a drink has no rate."""
        status = "statusdescription"
        for rows in table.batches(["subject_id", "itemid", start, "rate"], [status]):
            is_running = pl.lit(parsing.numbers(rows["rate"], self.source.mapping) > 0).fill_null(False)
            rows = dropping(rows.with_columns(parsing.identifiers(rows["itemid"])), ~is_running, NOT_RUNNING)
            rows = dropping(rows, _is_among(status, ["Rewritten"]), MARKED_WRONG)
            rows = dropping(rows.join(self._items, on="itemid", how="left"), pl.col("label").is_null(), UNNAMED_ITEM)
            yield timed(self._on_clock(named(rows, "infused_drug", "label").rename({start: "time"})))

    def notes(self, table: Table) -> Batches:
        """Yields each note's text at the later of when it was charted and when it was stored."""
        for rows in table.batches(["subject_id", "charttime", "text"], ["chartdate", "storetime", "iserror"]):
            rows = named(dropping(rows, _is_among("iserror", _YES), MARKED_WRONG), "note", "text").drop("text")
            stored = pl.lit(self._times(rows, "storetime"))
            rows = self._when_known(rows, ["charttime", "chartdate"])
            yield rows.with_columns(time=pl.max_horizontal("time", stored))

    def _when_known(self, rows: pl.DataFrame, columns: list[str], *, midnight_is_date: bool = True) -> pl.DataFrame:
        """Times rows by the first of the columns that holds a time or a date."""
        times = (pl.lit(self._times(rows, column, midnight_is_date=midnight_is_date)) for column in columns)
        rows = dropping(rows, pl.all_horizontal(pl.col(columns).is_null()), NO_TIME)
        return dropping(rows.with_columns(time=pl.coalesce(times)), pl.col("time").is_null(), UNREADABLE_TIME)

    def _times(self, rows: pl.DataFrame, column: str, *, midnight_is_date: bool = False) -> pl.Series:
        return self.source.clock.read(rows[column], rows["subject_id"], midnight_is_date=midnight_is_date)

    def _on_clock(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Reads typed times. Text is left for later, when rows that map to nothing are gone."""
        if not rows["time"].dtype.is_temporal():
            return rows
        return rows.with_columns(time=self.source.clock.read(rows["time"], rows["subject_id"], rows["code"]))

    def _moments(
        self, rows: pl.DataFrame, code: str, time: str, value: pl.Expr | pl.Series | None = None
    ) -> pl.DataFrame:
        rows = rows.select("subject_id", code=pl.lit(code), time=time, value=value).cast({"value": pl.String})
        return timed(self._on_clock(rows))

    def _deaths(self, rows: pl.DataFrame, time: str) -> pl.DataFrame:
        return self._moments(rows.filter(parsing.texts(rows[time]).is_not_null()), "death", time)

    @cached_property
    def _items(self) -> pl.DataFrame:
        found = [pl.DataFrame(schema={"itemid": str, "label": str})]
        for table in self.tables.get("d_items", []):
            with suppress(UserError):  # The rows that need a name are then counted as dropped.
                items = table.read(["itemid", "label"])
                found.append(items.select(parsing.identifiers(items["itemid"]), parsing.texts(items["label"])))
        return pl.concat(found).group_by("itemid").agg(pl.col("label").min())

    @cached_property
    def _admissions(self) -> pl.DataFrame:
        found = [pl.DataFrame(schema={"subject_id": str, "hadm_id": str, "discharge": _TIME, "death": _TIME})]
        with suppress(UserError):  # The table's own feed reports it.
            for table in self.tables["admissions"]:
                found += (
                    rows.select(
                        parsing.identifiers(rows["subject_id"]),
                        parsing.identifiers(rows["hadm_id"]),
                        discharge=self._times(rows, "dischtime"),
                        death=self._times(rows, "deathtime"),
                    )
                    for rows in table.batches(["subject_id", "hadm_id", "dischtime"], ["deathtime"])
                )
        return pl.concat(found)
