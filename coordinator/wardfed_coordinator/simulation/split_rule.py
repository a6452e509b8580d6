"""The value of `--split`."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from wardfed.errors import UserError


@dataclass(frozen=True)
class SplitRule:
    """How patients are dealt to sites: at random, with a Dirichlet skew in their labels, or by a column's value."""

    kind: Literal["iid", "dirichlet", "by"]
    concentration: float = 1.0
    column: str = ""

    @classmethod
    def parse(cls, text: str) -> "SplitRule":
        """Reads "iid", "dirichlet:ALPHA" or "by:COLUMN". Anything else raises UserError."""
        kind, _, argument = (part.strip() for part in text.partition(":"))
        match kind.lower():
            case "iid" if not argument:
                return cls("iid")
            case "by" if argument:
                return cls("by", column=argument)
            case "dirichlet":
                with suppress(ValueError):
                    if 1e-3 <= float(argument) <= 1e6:
                        return cls("dirichlet", concentration=float(argument))
        raise UserError(f"--split is iid, dirichlet:ALPHA (ALPHA from 0.001 to 1e6) or by:COLUMN, not {text!r}.")
