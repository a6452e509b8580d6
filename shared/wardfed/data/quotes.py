"""Tells a stray quotation mark, which swallows the rows up to the next one, from a quoted note of several lines."""

import re
from collections.abc import Iterable, Sequence

from wardfed.errors import UserError

_MANY_LINES, _MOST_JUDGED_LINES = 5, 50
_LEAST_SHARE_OF_ROWS = 0.75
_CODE = re.compile(r"\s*\S*\d\S*( [\d:.]+)?\s*")  # An id, a number or a time, and not a phrase with a number in it.


def refuse_stray_quote(lines: Iterable[tuple[int, str]], separator: str, width: int, source: str) -> None:
    """Stops at a quote that never closes, or that runs over what look like rows. `lines` come with their numbers."""
    opened, within = 0, list[str]()
    for number, line in lines:
        toggles = line.count('"') % 2
        if toggles and not opened:
            opened, within = number, []
        if opened and len(within) < _MOST_JUDGED_LINES and line.strip(f"{separator} \r\n"):
            within.append(line)
        if toggles and opened != number:
            if _are_rows([_cells(one, separator) for one in within], width):
                raise _stray(source, opened, f"makes one cell of the rows up to line {number}")
            opened = 0
    if opened:
        raise _stray(source, opened, "is never closed")


def _stray(source: str, line: int, fault: str) -> UserError:
    return UserError(
        f"{source}, line {line}: a stray quote {fault}. "
        'Remove it, or double it and put quotes around its cell, as in "5"" tall".'
    )


def _cells(line: str, separator: str) -> list[str]:
    """The cells that a line has if its stray quote is a plain character."""
    other = f"[^{re.escape(separator)}]"
    quoted = rf'(?<!{other})"((?:[^"]|"")*+)"(?!{other})'
    return re.sub(quoted, lambda cell: cell[1].replace(separator, " "), line.rstrip("\r\n")).split(separator)


def _are_rows(lines: Sequence[list[str]], width: int) -> bool:
    """A line or two of a note may have as many commas as a row, so a few lines must also have ids where rows do."""
    first, *rest = lines
    unlike_prose = [cells for cells in rest if not _is_spaced(cells)]
    are_many = len(rest) >= _MANY_LINES
    rows = sum((are_many and len(cells) == width > 1) or _is_like(first, cells, width) for cells in unlike_prose)
    return rows >= _LEAST_SHARE_OF_ROWS * len(rest)


def _is_like(row: list[str], cells: list[str], width: int) -> bool:
    if len(cells) not in (width, max(len(row), 2)):
        return False
    below_codes = [cell for above, cell in zip(row, cells, strict=False) if '"' not in above and _CODE.fullmatch(above)]
    if not below_codes:
        return len(cells) == width > 1 and all(cells)
    are_codes = [bool(_CODE.fullmatch(cell)) for cell in below_codes if cell.strip() not in ("", "NA")]
    return 2 * sum(are_codes) > len(are_codes)


def _is_spaced(cells: list[str]) -> bool:
    """With a space after each separator, as prose has."""
    return any(cells[1:]) and all(cell.startswith(" ") for cell in cells[1:] if cell)
