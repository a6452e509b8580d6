"""What the site's and the aggregator's enrolment commands have in common."""

from pathlib import Path
from typing import Annotated

import typer

from wardfed.terminal.printing import grouped

InvitationFile = Annotated[Path, typer.Argument(metavar="NAME.invitation", help="From the coordinator.")]


def request_certificate(folder: Path) -> None:
    """Writes the member's signing request, and prints where to send it and the fingerprint for others to check."""
    from wardfed.identity.enrolment import own_member, write_request

    member = own_member(folder)
    print(f"Send {write_request(folder)} to the coordinator. It holds no secret.")
    print(f"The fingerprint of {member.name}, for the others to check:\n  {grouped(member.fingerprint)}")
