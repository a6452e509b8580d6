"""A study's examples as they were when it was approved, with the ids by which a later opt-out finds them."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from wardfed.arrays import pack, unpack_all
from wardfed.evaluation.holdout import split
from wardfed.models.inputs import Examples
from wardfed.study.schema import Study
from wardfed_client.records.opt_outs import match_opt_outs

FEATURES = ("patients", "summaries", "tokens", "labels")
_VERSION = 2  # Version 1 has nobody outside the cohort.
_OUTSIDE = {"id": pl.String, "reason": pl.String}


@dataclass(frozen=True, repr=False)
class FrozenCohort:
    """The examples that a run uses, whatever becomes of the files from which they were built."""

    examples: Examples
    aliases: pl.DataFrame  # Each `subject_id`, with every id that it is `known_as`.
    has_ids: bool  # False if they are only row numbers.
    outside: Mapping[str, str] = field(default_factory=dict)  # Why each other is left out, if those are counted.

    def populations(self, study: Study, holdout_secret: bytes) -> tuple[Examples, Examples]:
        """Returns the training examples and the held-out ones, as the secret divides them."""
        return split(self.examples, study, holdout_secret)

    def opted_out(self, listed: pl.Series) -> set[str]:
        """Returns the ids, as the examples spell them, of its patients who are on the list."""
        return set(match_opt_outs(listed, self.aliases, self.has_ids))

    def to_bytes(self) -> bytes:
        """Serialises the cohort for the site's work folder."""
        examples = self.examples
        ids = pl.DataFrame({"id": examples.patient_ids[examples.starts()].tolist()}, {"id": pl.String})
        outside = pl.DataFrame({"id": list(self.outside), "reason": list(self.outside.values())}, _OUTSIDE)
        tables = {
            name: np.frombuffer(table.write_ipc_stream(None).getvalue(), np.uint8)
            for name, table in {"ids": ids, "aliases": self.aliases, "outside": outside}.items()
        }
        features = {name: getattr(examples, name) for name in FEATURES}
        return pack(features | tables | {"has_ids": np.array([self.has_ids])}, _VERSION)

    @classmethod
    def from_bytes(cls, content: bytes) -> "FrozenCohort":
        """Reads what `to_bytes` wrote, and raises ValueError if it is damaged."""
        arrays = unpack_all(content, _VERSION)

        def table(name: str) -> pl.DataFrame:
            return pl.read_ipc_stream(io.BytesIO(arrays[name].tobytes()))

        try:
            has_ids, patients, *features = (arrays[name] for name in ("has_ids", *FEATURES))
            ids, aliases = table("ids"), table("aliases")
            outside = dict(table("outside").iter_rows()) if "outside" in arrays else {}
        except (KeyError, pl.exceptions.PolarsError, OSError):
            raise ValueError("the cohort is damaged") from None
        row_ids = ids["id"].to_numpy()[np.unique(patients, return_inverse=True)[1]]
        return cls(Examples(row_ids, patients, *features), aliases, bool(has_ids[0]), outside)
