"""A run's status in the terms that the coordinator, the log and the metrics share."""

from wardfed_proto.v1.control_pb2 import RunStatus

_STATES = {number: name.lower() for name, number in RunStatus.State.items()}


def state_of(status: RunStatus) -> str:
    """Returns a run's state as a word in lower case, which is "paused" for any run that is paused."""
    return "paused" if status.paused else _STATES.get(status.state, "unknown")


def round_of(status: RunStatus) -> int:
    """Returns the round in hand, or else the last. A lost round keeps its number, and a one-off release has none."""
    attempt = status.progress.attempt
    return attempt - sum(number <= attempt for number in status.one_offs)
