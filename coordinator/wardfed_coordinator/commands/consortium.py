"""`wardfed consortium init | invite | sign | revoke | catch-up`."""

from pathlib import Path
from typing import Annotated

import typer

from wardfed.errors import RunFailed, UserError
from wardfed.terminal.options import HERE, Folder, command_group
from wardfed.terminal.printing import grouped

app = command_group("Found a consortium, and admit or revoke its members.")


@app.command()
def init(
    name: Annotated[str, typer.Argument(help="The consortium's name.")],
    aggregator: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the sites will reach the aggregator.")],
    folder: Folder = HERE,
) -> None:
    """Make the authority's and the coordinator's keys. Run again, it renews the coordinator's certificate."""
    from wardfed_coordinator.authority.registry import ConsortiumConfig, Registry

    config = ConsortiumConfig.checked({"name": name, "aggregator": aggregator}, "The consortium")
    coordinator = Registry.found(folder, config).identity().member
    print(f"The consortium {name} is in {folder.resolve()}. Keep that folder private, and back it up.")
    print(f"The fingerprint of {coordinator.name}, for each hospital to check:\n  {grouped(coordinator.fingerprint)}")


@app.command()
def invite(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="In lower case, as in st-anne.")],
    role: Annotated[str, typer.Option(help="site or aggregator.")] = "site",
    folder: Folder = HERE,
) -> None:
    """Write NAME.invitation for each new member. It holds no secret."""
    from wardfed.identity.certificates import Role
    from wardfed_coordinator.authority.registry import Registry

    if role.lower() not in (Role.SITE, Role.AGGREGATOR):
        raise UserError(f"--role is site or aggregator, not {role!r}.")
    for name in names:
        Registry(folder).invite(name, Role(role.lower())).save(path := folder / f"{name}.invitation", 0o644)
        print(f"Send {path} to {name}.")


@app.command()
def sign(
    requests: Annotated[list[Path], typer.Argument(metavar="NAME.request...", help="From the invited members.")],
    folder: Folder = HERE,
) -> None:
    """Issue or renew certificates, and write the members.toml that goes to every member."""
    from wardfed.identity.members import MEMBERS_FILE
    from wardfed_coordinator.authority.registry import Registry

    for member in Registry(folder).sign(requests):
        print(f"Signed {member.name} ({member.role}):\n  {grouped(member.fingerprint)}")
    print(f"Send {folder / MEMBERS_FILE} to the members.")


@app.command()
def revoke(name: Annotated[str, typer.Argument(help="A member's name.")], folder: Folder = HERE) -> None:
    """Revoke a member's key for good. The aggregator cuts its stream at once."""
    from wardfed.identity.certificates import Role
    from wardfed.identity.members import MEMBERS_FILE
    from wardfed_coordinator.authority.registry import Registry
    from wardfed_coordinator.runs.control import Control

    registry = Registry(folder)
    if registry.revoke(name).role == Role.AGGREGATOR:
        print(f"Revoked {name}, which can now enrol with a new key. Stop it: the sites cannot tell that it is revoked.")
        return
    print(f"Revoked {name}. Send {folder / MEMBERS_FILE} to the members, so that they refuse it too.")
    try:
        with Control(registry) as control:
            caught_up = control.install_members()
    except RunFailed as failure:
        raise RunFailed(
            f"The aggregator does not know yet. {failure} Repeat this command, or run `server trust` there."
        ) from None
    print("The aggregator now refuses it.")
    if caught_up:
        print(f"This folder was behind the aggregator's member list, as after a restore. {caught_up}")


@app.command()
def catch_up(
    members_file: Annotated[
        Path, typer.Argument(metavar="members.toml", help="The latest that was sent out, or a member's installed copy.")
    ],
    folder: Folder = HERE,
) -> None:
    """After restoring a backup, take back the certificates and revocations that it lacks."""
    from wardfed.identity.members import MEMBERS_FILE, MemberList
    from wardfed_coordinator.authority.registry import Registry

    registry = Registry(folder)
    if caught_up := registry.catch_up(MemberList.load(members_file, registry.identity().authority)):
        print(f"{caught_up}\nSend {folder / MEMBERS_FILE} to the members.")
    else:
        print(f"Edition {registry.members().edition} has all that is in {members_file} already.")
