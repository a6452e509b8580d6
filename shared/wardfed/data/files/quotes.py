"""Tells a stray quotation mark, which swallows the rows up to the next one, from a quoted note of several lines."""

import re
from collections.abc import Iterable, Sequence
from itertools import dropwhile, takewhile

from wardfed.errors import UserError

_MANY_LINES, _MOST_JUDGED_LINES = 5, 50
_LEAST_SHARE_OF_ROWS = 0.75
_CODE = re.compile(r"\s*(?=\S*\d)\S{0,60}\w( [\d:.]+)?\s*")  # An id, a number or a time, and not "1." or a phrase.
_BULLET = re.compile(r"\s*(\w{1,2}[.)]|[-*•])\s*")
_NAME = re.compile(r"\s*\w[\w' -]{0,40}")


def refuse_stray_quote(lines: Iterable[tuple[int, str]], separator: str, width: int, source: str) -> None:
    """Stops at a quote that never closes, or that runs over what look like rows. `lines` come with their numbers."""
    opened, within, above = 0, list[str](), ""
    for number, line in lines:
        toggles = line.count('"') % 2
        if not (toggles or opened):
            above = line if separator in line else above
            continue
        if not opened:
            opened, within = number, []
        if len(within) < _MOST_JUDGED_LINES and line.strip(f"{separator} \r\n"):
            within.append(line)
        if toggles and opened != number:
            rows = [_cells(one, separator) for one in within]
            if _is_spaced(above.split(separator)):  # In such a table, a space after a separator is no sign of prose.
                rows = [[cell.lstrip(" ") for cell in cells] for cells in rows]
            if _fill_the_table(rows, width) or _are_rows(rows, width):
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
    """Returns the cells that a line has if its stray quote is a plain character."""
    other = f"[^{re.escape(separator)}]"
    quoted = rf'(?<!{other})"((?:[^"]|"")*+)"(?!{other})'
    return re.sub(quoted, lambda cell: cell[1].replace(separator, " "), line.rstrip("\r\n")).split(separator)


def _fill_the_table(lines: Sequence[list[str]], width: int) -> bool:
    """Says whether each line has just a row's cells, and not only by the commas of prose."""
    if width == 1 or any(len(cells) != width for cells in lines):
        return False
    first, *inner, last = lines
    if inner:
        return not all(map(_is_prose, inner))
    opening = list(dropwhile(lambda cell: '"' not in cell, first))
    return not (_is_prose(last) or (len(opening) > 1 and _is_prose(opening)))


def _is_prose(cells: list[str]) -> bool:
    """Says whether cells read as prose.

    Prose has a space after each separator, or nothing after any, as in "Dear Ann,", or it is an item of a list.
    """
    return _is_spaced(cells) or not any(cell.strip('"') for cell in cells[1:]) or bool(_BULLET.fullmatch(cells[0]))


def _are_rows(lines: Sequence[list[str]], width: int) -> bool:
    """Says whether the lines within a quote look like rows.

    Many lines of a note seldom have a row's cells. One or two may, so those take more evidence.
    """
    first, *rest = lines
    is_plain = len(first) == width > 1 and (len(rest) >= _MANY_LINES or ('"' in first and '"' in rest[-1]))
    rows = sum(
        not _is_spaced(cells)
        and len(cells) in (width, max(len(first), 2))
        and (_has_codes_of(first, cells) or (is_plain and len(cells) == width and _begins_as(first, cells)))
        for cells in rest
    )
    return rows >= _LEAST_SHARE_OF_ROWS * len(rest)


def _known_cells(row: list[str], cells: list[str]) -> list[tuple[str, str]]:
    """Returns each filled cell of the row with the cell below it, where neither has a quote."""
    return [(above, cell) for above, cell in zip(row, cells, strict=False) if above.strip() and '"' not in above + cell]


def _has_codes_of(row: list[str], cells: list[str]) -> bool:
    """Says whether most of the ids, numbers and times that come before the row's quote have their like below them."""
    before = list(takewhile(lambda cell: '"' not in cell, row))
    are_codes = [bool(_CODE.fullmatch(cell)) for above, cell in _known_cells(before, cells) if _CODE.fullmatch(above)]
    return 2 * sum(are_codes) > len(are_codes)


def _begins_as(row: list[str], cells: list[str]) -> bool:
    """Says whether the cells begin as the row does: with a code below a code, or a name below a name."""
    pairs = _known_cells(row, cells)[:1]
    return all((_CODE if _CODE.fullmatch(above) else _NAME).fullmatch(cell) for above, cell in pairs)


def _is_spaced(cells: list[str]) -> bool:
    """Says whether a space follows each separator, as in prose."""
    return any(cells[1:]) and all(cell.startswith(" ") for cell in cells[1:] if cell)
