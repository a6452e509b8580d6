"""What the ledger records. Nothing here says anything about a patient, so the log can go to an auditor."""

from typing import Annotated, Literal

from pydantic import Field

from wardfed.history import History
from wardfed.privacy.releases import PrivacyStatement, Release
from wardfed.privacy.units import PATIENT
from wardfed.settings import Settings


class Spending(Settings):
    """An amount of the privacy budget."""

    epsilon: float = Field(default=0.0, ge=0)
    delta: float = Field(default=0.0, ge=0)


def total_name(data_set: str, unit: str) -> str:
    """Returns the key of a data set's total in one unit, such as `records` or `records/beat`.

    Costs per patient and per beat cannot be added, so each has its own total.
    """
    return data_set if unit == PATIENT else f"{data_set}/{unit}"


def data_set_and_unit(name: str) -> tuple[str, str]:
    """Splits a key that `total_name` made into its data set and its unit."""
    data_set, _, unit = name.partition("/")
    return data_set, unit or PATIENT


class Memory(Settings):
    """What must outlive the loss of the ledger, and so is kept in its head too."""

    spent: dict[str, Spending] = Field(default={})  # By `total_name`.
    refused_studies: list[str] = Field(default=[])
    used_runs: list[str] = Field(default=[])

    def merged(self, other: "Memory") -> "Memory":
        """Returns the more cautious of the two in every respect: the higher totals, and the names in either."""
        pairs = {name: [one.spent.get(name, Spending()) for one in (self, other)] for name in self.spent | other.spent}
        return Memory(
            spent={
                name: Spending(epsilon=max(a.epsilon, b.epsilon), delta=max(a.delta, b.delta))
                for name, (a, b) in pairs.items()
                if not a == b == Spending()
            },
            refused_studies=sorted({*self.refused_studies, *other.refused_studies}),
            used_runs=sorted({*self.used_runs, *other.used_runs}),
        )


class Created(Settings):
    """The first entry of a new site's ledger."""

    kind: Literal["created"] = "created"


class Reconciled(Settings):
    """Sets the totals after a loss, and ends every approval and open run, since later entries may be gone."""

    kind: Literal["reconciled"] = "reconciled"
    cause: str
    memory: Memory
    by: str


class Trusted(Settings):
    """A person has accepted some members' keys, or has stopped trusting them."""

    kind: Literal["trusted"] = "trusted"
    accepted: dict[str, str]  # Fingerprints, by name.
    removed: list[str]
    by: str


class Proposed(Settings):
    """A trusted coordinator has proposed a run. The entry holds the study itself, and what the run would cost."""

    kind: Literal["proposed"] = "proposed"
    run: str
    coordinator: str
    study_digest: str
    study: str
    parameters: int
    sums: int
    cost: PrivacyStatement


class Approved(Settings):
    """A person has allowed so many runs of one study, from one coordinator, on one data set."""

    kind: Literal["approved"] = "approved"
    study_digest: str
    coordinator: str
    data_set: str
    runs: int
    by: str
    cohort: str | None = None  # A random name for the examples that were shown. Version 1 kept none.


class Refused(Settings):
    """A person has declined a study, or has withdrawn its approval. Either also ends the study's open runs."""

    kind: Literal["declined", "withdrawn"]
    study_digest: str
    by: str


class Reserved(Settings):
    """A run has been accepted, and its whole cost counts against the data set's budget."""

    kind: Literal["reserved"] = "reserved"
    run: str
    data_set: str
    by_rule: bool
    refundable: bool = True  # Only in version 1, where a run that uploaded nothing cost nothing.


class Bounded(Settings):
    """The run's workload has been drawn, once. `releases` are all that this site gives away, within the run's cost."""

    kind: Literal["bounded"] = "bounded"
    run: str
    releases: list[Release]


class Charged(Settings):
    """A noised vector has been drawn, and may now leave.

    Its attempt number can never be used with another roster, release, state or vector.
    """

    kind: Literal["charged"] = "charged"
    run: str
    attempt: int
    roster: list[str]
    release: Release
    state_digest: str
    vector_digest: str  # Salted, since a vector of one number could be guessed from it.


class Sent(Settings):
    """An answer is about to leave for the aggregator. Only its size and hash are kept, or the refusal's name."""

    kind: Literal["sent"] = "sent"
    run: str
    answer_to: str
    refusal: str | None
    size: int
    sha256: str


class Finished(Settings):
    """The site has stored a run's result."""

    kind: Literal["finished"] = "finished"
    run: str
    model_digest: str
    history: History


class Closed(Settings):
    """The aggregator has said that a run is over."""

    kind: Literal["closed"] = "closed"
    run: str


Event = Annotated[
    Created
    | Reconciled
    | Trusted
    | Proposed
    | Approved
    | Refused
    | Reserved
    | Bounded
    | Charged
    | Sent
    | Finished
    | Closed,
    Field(discriminator="kind"),
]
