"""What a member may be called. Names go into certificates, paths and logs, so they are kept plain."""

from typing import Annotated

from pydantic import Field

MEMBER_NAME_PATTERN = r"^[a-z0-9][a-z0-9._-]{0,62}$"
MemberName = Annotated[str, Field(pattern=MEMBER_NAME_PATTERN)]
