"""A roster's sites must all trust each other's keys. When they do not, someone has to sit out."""

from collections import Counter
from collections.abc import Collection

from wardfed.errors import Code


def left_out(disputes: Collection[tuple[str, str]], roster: Collection[str]) -> dict[str, Code]:
    """Returns the sites to leave out so that no dispute remains, each with the code that says why.

    Each dispute is a site and one whom it does not trust. The site in most disputes goes first. Among equals, one that
    is not on the roster goes first, and then the distrusted.
    """
    out = {}
    while disputes:
        accusing, accused = (Counter(side) for side in zip(*disputes, strict=True))
        name = max(
            sorted(accusing + accused), key=lambda one: (accusing[one] + accused[one], one not in roster, accused[one])
        )
        out[name] = Code.NOT_TRUSTED if accused[name] else Code.UNTRUSTED_MEMBER
        disputes = [dispute for dispute in disputes if name not in dispute]
    return out
