"""The inputs of a network from a package."""

from typing import NamedTuple


class Shapes(NamedTuple):
    """What the network's constructor is told of its inputs."""

    summaries: int
    tokens: int  # Of one example or, if hourly, the most hours of one patient.
    token_width: int
    hourly: bool
