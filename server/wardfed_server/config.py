"""The aggregator's settings, `aggregator.toml`."""

import os
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from wardfed.settings import Settings
from wardfed_proto.endpoints import Address

CONFIG_FILE = "aggregator.toml"


class AggregatorConfig(Settings):
    """The aggregator's addresses, how long it waits for a site, and how much of a stream it reads ahead."""

    format_version: Literal[1] = 1
    listen: Address = "127.0.0.1:7443"
    metrics: Address | None = None
    health: Address | None = None
    deadline_seconds: float = Field(default=600, gt=0, le=86_400)
    one_off_deadline_seconds: float = Field(default=86_400, gt=0)
    window_kib: int = Field(default=512, ge=64, le=65_536)

    @classmethod
    def at(cls, folder: Path) -> Self:
        """Returns the settings in `folder`, as any WARDFED_SERVER_ variables override them."""
        return cls.from_file_and_environment(folder / CONFIG_FILE, "WARDFED_SERVER_", os.environ)
