"""A site's private settings, `site.toml`. By default nothing runs until a person has approved it."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wardfed.errors import UserError
from wardfed.identity.names import MemberName
from wardfed.limits import MOST_PARAMETERS, MOST_SITES
from wardfed.privacy.units import Unit
from wardfed.settings import AnyCase, Settings
from wardfed.study.model import Digest, NetworkName
from wardfed_proto.endpoints import Address

CONFIG_FILE = "site.toml"
OPT_OUT_FILE = "opt-out.csv"
MOST_EXAMPLES_BY_RULE = 64  # Each is a window for all of a patient's events, and the time for that is fixed.

DataSetName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,62}$")]


class ScreenSettings(Settings):
    """A model that keeps notes of some classes out of every study."""

    model: str
    digest: str = Field(default="", pattern=r"^([0-9a-f]{64})?$")  # Without it, the refusal says what to set.
    keep_out: list[str] = Field(min_length=1)
    trained_on_public_data: bool = False


class DataSet(Settings):
    """One set of records, with its opt-out list and its privacy budget. Paths are relative to the site's folder."""

    path: str
    format: str
    mapping: str | None = None
    notes: bool = True
    screen: ScreenSettings | None = None
    opt_out: str | Literal[False] = OPT_OUT_FILE
    preparation_seconds: float = Field(default=4.0, ge=1, le=86_400)
    epsilon_per_run: float = Field(default=3.0, gt=0)
    delta_per_run: float = Field(default=1e-5, gt=0, lt=1)
    epsilon: float = Field(default=8.0, gt=0)
    delta: float = Field(default=1e-4, gt=0, lt=1)


class Rule(Settings):
    """Approves studies without a person. Nothing in it can refer to the records."""

    coordinators: list[MemberName]
    data_set: DataSetName
    most_epsilon: float = Field(gt=0)


class Policy(Settings):
    """The `[policy]` table: limits that every study must keep, and any rule that approves studies."""

    least_sites: int = Field(default=3, ge=2, le=MOST_SITES)
    least_colluders: int = Field(default=1, ge=0, lt=MOST_SITES)
    units: list[Annotated[Unit, AnyCase]] = Field(default=["patient"])
    most_parameters: int = Field(default=1_000_000, ge=1, le=MOST_PARAMETERS)
    most_values_per_example: int = Field(default=10_000, ge=1)
    most_values_per_patient: int = Field(default=200_000, ge=1)
    networks: dict[NetworkName, Digest] = Field(default={})  # Those from installed packages that studies may use.
    approve_by_rule: Rule | None = None


class SiteConfig(Settings):
    """The whole of `site.toml`: the site's addresses, device, policy and data sets."""

    format_version: Literal[1, 2] = 2
    aggregator: Address
    proxy: Annotated[str, Field(pattern=r"^http://\S+:\d+/?$")] | None = None
    relay_socket: str | None = None
    metrics: Address | None = None
    health: Address | None = None
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = "auto"
    ledger_head: str
    retired_data_sets: list[DataSetName] = Field(default=[])
    policy: Policy = Policy()
    data_sets: dict[DataSetName, DataSet] = Field(min_length=1)

    @model_validator(mode="after")
    def _rule_names_a_data_set(self) -> Self:
        if (rule := self.policy.approve_by_rule) and rule.data_set not in self.data_sets:
            raise ValueError(f"policy.approve_by_rule: there is no data set {rule.data_set!r}")
        return self


def chosen_data_set(names: Collection[str], given: str | None) -> str:
    """Returns the data set `given`, or the only one if none was given. Otherwise it raises UserError."""
    if given is None and len(names) == 1:
        (given,) = names
    if given is None or given not in names:
        raise UserError(f"Say which records to use, with --data-set: {', '.join(names)}.")
    return given
