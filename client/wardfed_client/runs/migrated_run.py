"""The working files of a run that had uploaded under version 1 of the ledger. They hold no ids."""

import logging
from dataclasses import dataclass

import numpy as np
import polars as pl

from wardfed.arrays import unpack
from wardfed.digests import digest_of
from wardfed.errors import Code, Refusal
from wardfed.models.inputs import Examples
from wardfed.study.schema import Study
from wardfed_client.records.frozen_cohort import FEATURES

log = logging.getLogger(__name__)

FEATURES_FILE, OPT_OUTS_FILE = "features.safetensors", "opt-outs.safetensors"


@dataclass(frozen=True, repr=False)
class CohortWithoutIds:
    """Stands in for a FrozenCohort, in a run whose files hold examples that are already split, and no ids."""

    training: Examples
    held_out: Examples
    noisy_count: float
    opt_outs_digest: bytes

    @classmethod
    def from_bytes(cls, features: bytes, opt_outs: bytes) -> "CohortWithoutIds":
        """Reads the contents of the run's two files, and raises ValueError if either is damaged."""
        parts = (unpack(features, *(f"{one}.{name}" for name in FEATURES)) for one in ("train", "holdout"))
        training, held_out = (Examples(np.full(len(part[0]), None), *part) for part in parts)
        (count,), (digest,) = unpack(features, "noisy_count"), unpack(opt_outs, "digest")
        return cls(training, held_out, float(count[0]), digest.tobytes())

    @property
    def outside(self) -> dict[str, str]:
        """Nobody: no study of that time counted the patients outside its cohort."""
        return {}

    def populations(self, study: Study, holdout_secret: bytes) -> tuple[Examples, Examples]:
        """Returns the training examples and the held-out ones, as they were stored."""
        return self.training, self.held_out

    def opted_out(self, listed: pl.Series) -> set[str]:
        """Returns nobody while the list is unchanged, and otherwise refuses to go on, since no patient can be found."""
        if digest_of("opt-outs", *listed.sort()) != self.opt_outs_digest:
            log.warning("The opt-out list has changed, and a run from before the upgrade cannot follow it")
            raise Refusal(Code.WITHDRAWN)
        return set()
