"""The part of OMOP's CONCEPT table that the records need. The whole has millions of rows."""

from collections.abc import Iterable

import polars as pl

from wardfed.data import parsing
from wardfed.data.files.tables import Table

_FIELDS = ["concept_code", "concept_name", "vocabulary_id"]
# What measurements refer to is kept by kind, which saves reading those long tables twice.
_VOCABULARIES, _DOMAINS = ["LOINC", "UCUM"], ["Measurement", "Meas Value", "Unit", "Gender"]


class Concepts:
    """Looks up the names and codes of the concepts that are `used`, and of those that measurements may refer to."""

    def __init__(self, tables: Iterable[Table], used: Iterable[str]) -> None:
        is_of_kind = pl.col("vocabulary_id").is_in(_VOCABULARIES) | pl.col("domain_id").is_in(_DOMAINS)
        wanted = is_of_kind | pl.col("concept_id").is_in(pl.Series(list(used), dtype=pl.String).implode())
        kept = [pl.DataFrame(schema={**dict.fromkeys(["concept_id", *_FIELDS], str), "is_of_kind": bool})]
        for table in tables:
            for batch in table.batches(["concept_id", *_FIELDS], ["domain_id"]):
                rows = batch.with_columns(
                    parsing.identifiers(batch["concept_id"]).alias("concept_id"),
                    *(parsing.texts(batch[name]).alias(name) for name in (*_FIELDS, "domain_id")),
                )
                kept.append(rows.filter(wanted).select("concept_id", *_FIELDS, is_of_kind=is_of_kind))
        self._rows = pl.concat(kept).sort(pl.all()).unique("concept_id", keep="first")

    def of_results(self) -> "Concepts":
        """Returns only the concepts kept by kind. Whether another is there depends on other patients' rows."""
        fewer = Concepts([], [])
        fewer._rows = self._rows.filter("is_of_kind")
        return fewer

    def name(self, ids: pl.Series) -> pl.Series:
        """Returns each concept's name, or null where it is not known."""
        return self._field(ids, "concept_name", "")

    def code(self, ids: pl.Series, vocabulary: str = "") -> pl.Series:
        """Returns each concept's code, or null unless its vocabulary's name begins with `vocabulary`."""
        return self._field(ids, "concept_code", vocabulary)

    def coding(self, ids: pl.Series) -> list[pl.Series]:
        """Returns each concept's vocabulary and code, as two series."""
        return [self._field(ids, "vocabulary_id", ""), self.code(ids)]

    def _field(self, ids: pl.Series, field: str, vocabulary: str) -> pl.Series:
        known = self._rows.filter(pl.col("concept_id").is_in(ids.unique().implode()))
        known = known.filter(pl.col("vocabulary_id").fill_null("").str.starts_with(vocabulary))
        return ids.replace_strict(known["concept_id"], known[field], default=None, return_dtype=pl.String)
