"""Names as people write them, made comparable."""

import re
import unicodedata


def plain_name(name: str) -> str:
    """Returns a name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())
