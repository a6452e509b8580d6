"""A member's side of enrolment. Its key is made in its own folder, and only public files come and go."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import Field

from wardfed.errors import CannotWrite, UserError
from wardfed.files import make_private_folder, replace_file
from wardfed.identity.authority import signing_request
from wardfed.identity.certificates import (
    AUTHORITY_FILE,
    CERTIFICATE_ERRORS,
    CERTIFICATE_FILE,
    KEY_FILE,
    Member,
    Role,
    load_certificate,
    load_key,
    load_or_make_key,
    save_certificate,
)
from wardfed.identity.members import MEMBERS_FILE, MemberList
from wardfed.identity.names import MemberName
from wardfed.identity.revocations import remember, remembered_in
from wardfed.settings import Settings

_KEPT_INVITATION = "enrolment.toml"
# Not the name under which a list arrives, so that saving one into the folder installs nothing.
INSTALLED_MEMBERS = "installed-members.toml"


class Invitation(Settings):
    """What the coordinator sends a new member: its name and role, the aggregator's address and the authority."""

    format_version: Literal[1]
    name: MemberName
    role: Annotated[Role, Field(strict=False)]
    aggregator: str
    authority: str


def read_invitation(path: Path, role: Role) -> Invitation:
    """Returns the invitation in a file. Raises UserError if it is damaged, or for another role."""
    invitation = Invitation.from_file(path)
    if invitation.role != role:
        raise UserError(f"{path} is an invitation for the role {invitation.role}, not {role}.")
    _authority_in(invitation)
    return invitation


def accept_invitation(folder: Path, invitation: Invitation) -> None:
    """Makes `folder` the invited member's, with a new key unless it has one from the same invitation."""
    kept = folder / _KEPT_INVITATION
    if kept.exists():
        earlier = Invitation.from_file(kept)
        if (earlier.name, _authority_in(earlier)) != (invitation.name, _authority_in(invitation)):
            raise UserError(f"{folder} belongs to {earlier.name}, from another invitation. Name a new one with --dir.")
    elif (folder / KEY_FILE).exists():
        raise UserError(f"{folder} holds another member's key. Name a new folder with --dir.")
    make_private_folder(folder)
    invitation.save(kept)
    save_certificate(folder / AUTHORITY_FILE, _authority_in(invitation))
    load_or_make_key(folder / KEY_FILE)


def own_member(folder: Path) -> Member:
    """Returns the member to whom the folder belongs, even before it has a certificate."""
    if not (folder / _KEPT_INVITATION).exists():
        raise UserError(f"{folder} is not a member's folder. Give --dir, or run the `init` command first.")
    invitation = Invitation.from_file(folder / _KEPT_INVITATION)
    return Member(invitation.name, invitation.role, load_key(folder / KEY_FILE).public_key())


def write_request(folder: Path) -> Path:
    """Writes the member's certificate signing request into its folder, and returns the file's path."""
    name = own_member(folder).name
    path = folder / f"{name}.request"
    replace_file(path, signing_request(load_key(folder / KEY_FILE), name).public_bytes(Encoding.PEM), 0o644)
    return path


def install_members(folder: Path, path: Path, *lasting: Path) -> MemberList:
    """Keeps the list, and this member's certificate from it. It makes nobody trusted.

    The list's revocations are remembered even if it is refused: in `folder`, and in any `lasting` folder.
    """
    own, authority = own_member(folder), load_certificate(folder / AUTHORITY_FILE)
    members = MemberList.load(path, authority)
    remember(members.revoked, folder, *lasting)
    if kept := kept_members(folder, *lasting):
        remember(kept.revoked, folder, *lasting)
    members = members.also_revoking(remembered_in(folder, *lasting))
    if kept and kept.edition > members.edition:
        raise UserError(f"{path} is edition {members.edition}, and edition {kept.edition} is installed already.")
    if own.fingerprint in members.revoked:
        raise UserError(f"This key of {own.name} has been revoked. Ask the coordinator why, and enrol with a new key.")
    if members.in_good_standing.get(own.name) != own:
        raise UserError(
            f"{path} has no certificate for this key of {own.name}. "
            f"Send {own.name}.request to the coordinator, and ask for a new {MEMBERS_FILE}."
        )
    save_certificate(folder / CERTIFICATE_FILE, members.certificates[own.name])
    members.save(folder / INSTALLED_MEMBERS)
    return members


def kept_members(folder: Path, *lasting: Path) -> MemberList | None:
    """Returns the installed list, with every revocation remembered in these folders, or None if there is no list."""
    path = folder / INSTALLED_MEMBERS
    if not path.exists():
        return None
    members = MemberList.load(path, load_certificate(folder / AUTHORITY_FILE))
    # A list may have been installed by hand, or by a release that remembered nothing. A full disk must not hide it.
    with suppress(CannotWrite):
        remember(members.revoked, folder, *lasting)
    return members.also_revoking(remembered_in(folder, *lasting))


def required_members(folder: Path) -> MemberList:
    """Returns the installed list as `kept_members` does, but raises UserError if there is none."""
    if members := kept_members(folder):
        return members
    raise UserError(f"{folder / INSTALLED_MEMBERS} is missing. Copy the latest {MEMBERS_FILE} there.")


def _authority_in(invitation: Invitation) -> x509.Certificate:
    try:
        authority = x509.load_pem_x509_certificate(invitation.authority.encode())
        authority.verify_directly_issued_by(authority)
    except CERTIFICATE_ERRORS:
        raise UserError("The invitation is damaged. Ask the coordinator for a new copy.") from None
    return authority
