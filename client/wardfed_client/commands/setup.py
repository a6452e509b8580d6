"""`wardfed site init | trust | renew | run | health`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from wardfed.errors import UserError
from wardfed.terminal.enrolling import InvitationFile, request_certificate
from wardfed.terminal.options import HERE, Folder, FormatName, MappingFile, confirmed, user_name
from wardfed.terminal.printing import grouped


def init(
    invitation_file: InvitationFile,
    data: Annotated[str, typer.Option(metavar="PATH", help="The hospital's records. They are only ever read.")],
    format_name: FormatName = None,
    mapping: MappingFile = None,
    proxy: Annotated[str | None, typer.Option(metavar="http://HOST:PORT", help="An HTTP CONNECT proxy.")] = None,
    ledger_head: Annotated[
        Path | None,
        typer.Option(help="A folder that is not restored along with this one. [default: in ~/.local/state/wardfed]"),
    ] = None,
    folder: Folder = HERE,
) -> None:
    """Make the site's key, settings and ledger, and a request for the coordinator to sign."""
    from wardfed.data.formats import format_of, located
    from wardfed.data.mapping import Mapping
    from wardfed.identity.certificates import Role
    from wardfed.identity.enrolment import read_invitation
    from wardfed_client.config import CONFIG_FILE, SiteConfig
    from wardfed_client.setup import set_up_site, usual_head_folder

    invitation = read_invitation(invitation_file, Role.SITE)
    Mapping.at(mapping)
    source = {
        "path": located(data, HERE),
        "format": format_of(data, format_name),
        "mapping": mapping and str(mapping.absolute()),
    }
    settings = {
        "aggregator": invitation.aggregator,
        "proxy": proxy,
        "ledger_head": str((ledger_head or usual_head_folder(invitation)).absolute()),
        "data_sets": {"records": source},
    }
    was_there = (folder / CONFIG_FILE).exists()
    set_up_site(folder, invitation, SiteConfig.checked(settings, "The site"))
    kept = " It was there already, and these options have not changed it." if was_there else ""
    print(f"The site's settings and policy are in {folder / CONFIG_FILE}.{kept}")
    request_certificate(folder)


def trust(
    members_file: Annotated[Path | None, typer.Argument(metavar="[members.toml]", help="From the coordinator.")] = None,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FINGERPRINT", help="Accept this one, and ask nothing. Repeatable.")
    ] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Stop trusting. Repeatable.")] = None,
    folder: Folder = HERE,
) -> None:
    """Install this site's certificate, and choose whom to trust. With no arguments, list the members."""
    from wardfed.identity.certificates import Role
    from wardfed.identity.enrolment import own_member
    from wardfed_client.decisions import change_trust
    from wardfed_client.folder import SiteFolder

    site = SiteFolder(folder)
    members = site.install_members(members_file) if members_file else site.members()
    if members is None:
        raise UserError("No member list is installed yet. Give the members.toml that the coordinator sent.")
    if members.warning:
        print(members.warning)
    own, trusted = own_member(folder), site.trust().fingerprints
    peers = {name: one for name, one in members.in_good_standing.items() if one.role != Role.AGGREGATOR and one != own}
    if strangers := [name for name in remove or [] if name not in trusted or name == own.name]:
        raise UserError(f"{strangers[0]!r} is not another member whom this site trusts.")
    accepted = {}
    for pair in accept or []:
        name, _, digits = pair.partition("=")
        if name in members.certificates.keys() - members.in_good_standing.keys():
            raise UserError(f"The key of {name} has been revoked. It can be trusted once it has enrolled a new key.")
        if name not in peers or peers[name].fingerprint != re.sub(r"[\s:-]", "", digits.lower()):
            raise UserError(f"--accept takes NAME=FINGERPRINT, and no other member on the list fits {pair!r}.")
        accepted[name] = peers[name].fingerprint
    for name, peer in peers.items():
        if members_file and not (accept or remove) and trusted.get(name) != peer.fingerprint:
            changed = " Its key has CHANGED." if name in trusted else ""
            print(f"{name} ({peer.role}).{changed}\n  {grouped(peer.fingerprint)}")
            if confirmed(f"Has {name} itself confirmed this fingerprint to you?", "--accept NAME=FINGERPRINT"):
                accepted[name] = peer.fingerprint
    change_trust(site, accepted, remove or [], user_name())
    trusted = site.trust().fingerprints
    for name, peer in {own.name: own, **peers}.items():
        verdict = "this site" if peer == own else "trusted" if trusted.get(name) == peer.fingerprint else "NOT trusted"
        revoked = ", REVOKED" if peer.fingerprint in members.revoked else ""
        print(f"{grouped(peer.fingerprint)}  {name} ({peer.role}): {verdict}{revoked}")


def renew(folder: Folder = HERE) -> None:
    """Ask for a new certificate for the same key, so that nobody has to trust the site anew."""
    from wardfed_client.folder import SiteFolder

    request_certificate(SiteFolder(folder).path)


def run(folder: Folder = HERE) -> None:
    """Run the site until it is stopped."""
    from wardfed_client.service import serve
    from wardfed_proto.launch import run_service

    run_service(serve, folder)


def health(
    link: Annotated[bool, typer.Option("--link", help="Also require a link to the aggregator.")] = False,
    folder: Folder = HERE,
) -> None:
    """Ask the running site's health service. The status is 0 if it is up."""
    from wardfed_client.folder import SiteFolder
    from wardfed_proto.health import LINK, probe

    probe(SiteFolder(folder).config().health, LINK if link else "")
    print("The site is connected." if link else "The site is up.")
