"""A new site's folder: its key, its ledger, and settings that explain themselves."""

import os
from collections.abc import Mapping
from pathlib import Path

from wardfed.digests import digest_of
from wardfed.files import write_secret
from wardfed.identity.enrolment import Invitation, accept_invitation
from wardfed.settings import Settings
from wardfed_client.config import CONFIG_FILE, OPT_OUT_FILE, SiteConfig
from wardfed_client.folder import SiteFolder, head_folder_of

_NOTES = {
    "ledger_head": "Keep this folder out of the backups of this one. It is how a restored ledger is noticed.",
    "least_sites": "The fewest sites with which a study may run a round.",
    "least_colluders": "How many sites, siding with the aggregator, a study must protect against.",
    "opt_out": "Patients listed here are left out of every study, from its next upload.",
    "epsilon_per_run": "The most that one run may cost.",
    "epsilon": "The most that all runs on these records may cost together.",
}


def usual_head_folder(invitation: Invitation) -> Path:
    """Returns the default folder for the ledger's head, in the user's state directory.

    It is named for the site and not for its key, so that a site that is set up anew finds its earlier spending.
    """
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state / "wardfed" / f"{invitation.name}-{digest_of(*invitation.authority.split()).hex()[:12]}"


def set_up_site(
    path: Path, invitation: Invitation, config: SiteConfig, environment: Mapping[str, str] = os.environ
) -> None:
    """Creates a site's key, settings, opt-out list and ledger. Whatever the folder has already stays as it is."""
    is_new = not (path / CONFIG_FILE).exists()
    if is_new:
        head_folder_of(path, config)  # Refused before anything is written.
    accept_invitation(path, invitation)
    if is_new:
        if not (path / OPT_OUT_FILE).exists():
            write_secret(path / OPT_OUT_FILE, b"patient_id\n")
        write_secret(path / CONFIG_FILE, _annotated(config))
        try:
            SiteFolder(path, environment).ledger.create()  # Never later: a ledger that is missing then has been lost.
        except BaseException:
            (path / CONFIG_FILE).unlink()  # So that the next `init` starts over.
            raise


def _annotated(config: Settings) -> bytes:
    lines = config.to_toml().decode().splitlines()
    notes = (_NOTES.get(line.partition(" = ")[0]) for line in lines)
    return "".join(
        f"# {note}\n{line}\n" if note else f"{line}\n" for line, note in zip(lines, notes, strict=True)
    ).encode()
