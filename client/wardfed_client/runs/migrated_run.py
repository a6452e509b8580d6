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
    training: Examples
    held_out: Examples
    noisy_count: float
    opt_outs_digest: bytes

    @classmethod
    def from_bytes(cls, features: bytes, opt_outs: bytes) -> "CohortWithoutIds":
        """Raises ValueError."""
        parts = (unpack(features, *(f"{one}.{name}" for name in FEATURES)) for one in ("train", "holdout"))
        training, held_out = (Examples(np.full(len(part[0]), None), *part) for part in parts)
        (count,), (digest,) = unpack(features, "noisy_count"), unpack(opt_outs, "digest")
        return cls(training, held_out, float(count[0]), digest.tobytes())

    def populations(self, study: Study, holdout_secret: bytes) -> tuple[Examples, Examples]:
        return self.training, self.held_out

    def opted_out(self, listed: pl.Series) -> set[str]:
        if digest_of("opt-outs", *listed.sort()) != self.opt_outs_digest:
            log.warning("The opt-out list has changed, and a run from before the upgrade cannot follow it")
            raise Refusal(Code.WITHDRAWN)
        return set()
