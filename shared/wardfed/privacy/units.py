"""What ε is counted per, and what is lost with a unit smaller than the patient."""

from typing import Literal, get_args

Unit = Literal["patient", "beat"]

UNITS: tuple[Unit, ...] = get_args(Unit)
PATIENT: Unit = "patient"

# Every text that gives such an ε to a person adds its meaning from here.
SMALLER_UNITS = {
    "beat": "Here ε bounds the effect of adding or removing one beat's example. A person gives thousands of beats, "
    "and neighbouring beats' examples share information, so it does not hide that a person took part, nor what "
    "their heartbeat is like."
}


def no_bound(data_set: str) -> str:
    """Returns the warning that a data set has lost its patient-level guarantee to a run with a smaller unit."""
    return (
        f"Patients have no bound in the data set {data_set}: a run with a smaller privacy unit has sent sums over it."
    )
