"""`wardfed server init | trust | run | health`."""

from pathlib import Path
from typing import Annotated

import typer

from wardfed.terminal.enrolling import InvitationFile, request_certificate
from wardfed.terminal.options import HERE, Folder, command_group

app = command_group("Set up and run the aggregator.")


@app.command()
def init(invitation_file: InvitationFile, folder: Folder = HERE) -> None:
    """Make the aggregator's key and settings, and a request to sign. Run again, it asks for a renewal."""
    from wardfed.identity.certificates import Role
    from wardfed.identity.enrolment import accept_invitation, read_invitation
    from wardfed_proto.endpoints import is_loopback
    from wardfed_server.config import CONFIG_FILE, AggregatorConfig

    invitation = read_invitation(invitation_file, Role.AGGREGATOR)
    address = AggregatorConfig.checked({"listen": invitation.aggregator}, "The invitation").listen
    accept_invitation(folder, invitation)
    if not (folder / CONFIG_FILE).exists():
        listen = address if is_loopback(address) else f"0.0.0.0:{address.rpartition(':')[2]}"
        AggregatorConfig(listen=listen).save(folder / CONFIG_FILE)
    request_certificate(folder)


@app.command()
def trust(
    members_file: Annotated[Path, typer.Argument(metavar="members.toml", help="From the coordinator.")],
    folder: Folder = HERE,
) -> None:
    """Install the aggregator's certificate and the list of revoked members."""
    from wardfed.identity.enrolment import install_members

    members = install_members(folder, members_file)
    print(f"Installed edition {members.edition} of the member list.")
    if members.warning:
        print(members.warning)


@app.command()
def run(folder: Folder = HERE) -> None:
    """Run the aggregator until it is stopped."""
    from wardfed_proto.launch import run_service
    from wardfed_server.service import serve

    run_service(serve, folder)


@app.command()
def health(folder: Folder = HERE) -> None:
    """Ask the running aggregator's health service. The status is 0 if it is up."""
    from wardfed_proto.health import probe
    from wardfed_server.config import AggregatorConfig

    probe(AggregatorConfig.at(folder).health)
    print("The aggregator is up.")
