"""A site's folder. The service and the `site` commands share nothing else, so each works without the other."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from wardfed.errors import UserError
from wardfed.files import read_limited
from wardfed.identity.certificates import AUTHORITY_FILE, KEY_FILE, Identity, Role, load_certificate, load_key
from wardfed.identity.enrolment import INSTALLED_MEMBERS, install_members, kept_members
from wardfed.identity.members import MemberList
from wardfed.identity.names import Fingerprint, MemberName
from wardfed.identity.revocations import REVOCATIONS_FILE, remembered_in
from wardfed.identity.signatures import Trust
from wardfed.limits import MOST_SETTINGS_BYTES
from wardfed.settings import Settings
from wardfed_client.config import CONFIG_FILE, SiteConfig
from wardfed_client.ledger.journal import Journal
from wardfed_client.ledger.ledger import Ledger
from wardfed_client.ledger.state import LedgerState
from wardfed_client.policy import AdmissionPolicy
from wardfed_client.work_folder import WorkFolder

_HEAD_VARIABLE = "WARDFED_SITE_LEDGER_HEAD"


class TrustedMembers(Settings):
    """The file `trusted.toml`, with the fingerprint of each key that the hospital's staff have accepted."""

    format_version: Literal[1] = 1
    fingerprints: dict[MemberName, Fingerprint] = Field(default={})  # This site's included.

    @model_validator(mode="after")
    def _members_are_distinct(self) -> Self:
        if len(set(self.fingerprints.values())) < len(self.fingerprints):
            raise ValueError("one fingerprint stands under two names, and would count as two sites")
        return self


def head_folder_of(path: Path, config: SiteConfig) -> Path:
    """Returns the folder of the ledger's head for the site at `path`, and refuses one that lies inside it."""
    head_folder = (path / config.ledger_head).resolve()
    if head_folder.is_relative_to(path.resolve()):
        raise UserError(
            f"The ledger's head must be outside {path.resolve()}, or restoring a backup would go unnoticed. "
            f"Name another folder, with --ledger-head or as ledger_head in {CONFIG_FILE}."
        )
    return head_folder


class SiteFolder:
    """A site's files. Its methods read them each time, so that a change needs no restart."""

    def __init__(self, path: Path, environment: Mapping[str, str] = os.environ) -> None:
        if not (path / CONFIG_FILE).exists():
            raise UserError(f"{path} is not a site's folder: it has no {CONFIG_FILE}. Give --dir, or run `site init`.")
        self.path = path.resolve()
        self.trusted_path = self.path / "trusted.toml"
        self.work = WorkFolder(self.path / "work")
        self.models = self.path / "models"
        self.tuned = self.path / "tuned"  # Not private, and so apart from the models that the site sends.
        self._environment = environment
        self._trust: tuple[list[bytes | None], Trust] | None = None

    def config(self) -> SiteConfig:
        """Returns the checked settings, from `site.toml` and any WARDFED_SITE_ variables."""
        if _HEAD_VARIABLE in map(str.upper, self._environment):
            raise UserError(
                f"Unset {_HEAD_VARIABLE}. Every command must find the same head, so only {CONFIG_FILE} names it."
            )
        config = SiteConfig.from_file_and_environment(self.path / CONFIG_FILE, "WARDFED_SITE_", self._environment)
        if len({(self.path / one.path).resolve() for one in config.data_sets.values()}) < len(config.data_sets):
            raise UserError(f"In {CONFIG_FILE}, two data sets have one path, which would double their budget.")
        return config

    def identity(self) -> Identity:
        """Returns the site's key and certificate."""
        return Identity.load(self.path, Role.SITE)

    def holdout_key(self, run: str) -> Path:
        """Returns the path of the key that chooses a run's held-out patients.

        It outlives the run, so that the hospital can judge the model on the same patients.
        """
        return self.path / "holdout" / f"{run}.key"

    def install_members(self, path: Path) -> MemberList:
        """Checks and installs the member list at `path`, with the site's own certificate, and returns it."""
        return install_members(self.path, path, self._head_folder)

    def members(self) -> MemberList | None:
        """Returns the installed member list, or None if there is none yet."""
        return kept_members(self.path, self._head_folder)

    def trust(self) -> Trust:
        """Returns whom the site trusts. Every round asks, so the files are parsed only when they have changed."""
        folders = self.path, self._head_folder
        paths = self.trusted_path, self.path / INSTALLED_MEMBERS, *(folder / REVOCATIONS_FILE for folder in folders)
        contents = [read_limited(path, MOST_SETTINGS_BYTES) if path.exists() else None for path in paths]
        if self._trust is None or self._trust[0] != contents:
            trusted = TrustedMembers.from_file(self.trusted_path) if self.trusted_path.exists() else TrustedMembers()
            revoked = members.revoked if (members := self.members()) else remembered_in(*folders)
            self._trust = contents, Trust(load_certificate(self.path / AUTHORITY_FILE), trusted.fingerprints, revoked)
        return self._trust[1]

    @cached_property
    def _head_folder(self) -> Path:
        """It is not restored with this folder, so it keeps a copy of the revocations too."""
        return head_folder_of(self.path, self.config())

    @cached_property
    def ledger(self) -> Ledger:
        """The site's ledger, which is for one thread at a time."""
        return Ledger(Journal(self.path / "ledger.sqlite", self._head_folder, load_key(self.path / KEY_FILE)))

    def admission_policy(self, ledger_state: LedgerState) -> AdmissionPolicy:
        """Returns the admission policy under the present settings and trust, and this state of the ledger."""
        config = self.config()
        if unknown := sorted(ledger_state.spent().keys() - {*config.data_sets, *config.retired_data_sets}):
            raise UserError(
                f"The ledger has spending on the data set {unknown[0]!r}, which {CONFIG_FILE} no longer names. "
                "A new name would start its budget afresh. Restore the name, or list it in retired_data_sets."
            )
        return AdmissionPolicy(config, self.trust(), ledger_state, self.work)
