"""Sentences and tables as Markdown, in which a study's text stays text."""

import re
from collections.abc import Iterable

from wardfed.reporting.exhibits import Estimate, Table
from wardfed.terminal.printing import escape_terminal

# An underscore inside a word is no markup. The last three would become links.
_MARKUP = re.compile(r"[\\`*\[\]<>|#&~$^]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@", re.IGNORECASE)
_BLOCK_START = re.compile(r"^(\d*)([-+=.)])(?!\d)")


def escaped(text: str) -> str:
    """Returns the text on one line, with a backslash before whatever Markdown would act on."""
    return _BLOCK_START.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", escape_terminal(" ".join(text.split()))))


def table_of(table: Table) -> str:
    """Returns a table with each estimate as it is printed, and its interval in brackets."""
    head, *rows = ("| " + " | ".join(map(_cell, row)) + " |" for row in (table.headings, *table.rows))
    return "\n".join([head, "|" + "---|" * len(table.headings), *rows])


def document(blocks: Iterable[str]) -> bytes:
    """Returns a file of the blocks that are not empty."""
    return ("\n\n".join(filter(None, blocks)) + "\n").encode()


def _cell(cell: str | Estimate) -> str:
    return escaped(cell if isinstance(cell, str) else f"{cell.text} ({cell.ends})" if cell.ends else cell.text)
