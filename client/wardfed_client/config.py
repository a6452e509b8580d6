"""A site's private settings, `site.toml`. By default it trusts nobody and approves nothing."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wardfed.identity.names import MemberName
from wardfed.settings import Settings
from wardfed_proto.endpoints import Address

CONFIG_FILE = "site.toml"

HexDigest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Records(Settings):
    path: str  # Relative to the site's folder.
    format: str


class Budget(Settings):
    """For all runs on these records together."""

    epsilon: float = Field(default=8.0, gt=0)
    delta: float = Field(default=1e-4, gt=0, lt=1)


class SiteConfig(Settings):
    format_version: Literal[1] = 1
    aggregator: Address
    metrics: Address = "127.0.0.1:9465"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    records: Records
    budget: Budget = Budget()
    approved_studies: list[HexDigest] = Field(default=[])
    trusted: dict[MemberName, HexDigest] = Field(default={})  # Fingerprints, this site's included.

    @model_validator(mode="after")
    def _members_are_distinct(self) -> Self:
        if len(set(self.trusted.values())) < len(self.trusted):
            raise ValueError("trusted: one fingerprint stands under two names, and would count as two sites")
        return self
