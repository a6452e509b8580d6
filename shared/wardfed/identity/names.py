"""What a member may be called. Names go into certificates, paths and logs, so they are kept plain."""

import re
from typing import Annotated

from pydantic import Field

from wardfed.errors import UserError

MEMBER_NAME_PATTERN = r"^[a-z0-9][a-z0-9._-]{0,62}$"
MemberName = Annotated[str, Field(pattern=MEMBER_NAME_PATTERN)]
Fingerprint = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


def check_name(name: str) -> None:
    """Raises UserError unless a member may have this name."""
    if not re.fullmatch(MEMBER_NAME_PATTERN, name):
        raise UserError(f"{name!r} cannot name a member. Use lower-case letters, digits, '.', '_' or '-'.")
