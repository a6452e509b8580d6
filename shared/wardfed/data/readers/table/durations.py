"""A column `time` that holds how long each patient was followed, and not when the row applies."""

from wardfed.data import parsing
from wardfed.data.files.tables import Table
from wardfed.errors import UserError

_NUMBER = r"^[<>≥]?\s*-?\d{0,7}([.,]\d*)?([eE][+-]?\d\d?)?$"  # With eight digits, it is a date.
_SHORT = r"^(1?\d{1,4})?([.,]\d+)?$"  # A spreadsheet's number for any day since 1955 is higher.
_CLOCK = r"^([01]?\d|2[0-3])?[0-5]?\d$"  # Beside a date, 1430 may be a time of day.


def holds_durations(table: Table, heading: str, *, beside_date: bool) -> bool:
    """Says whether a column holds plain numbers, and refuses a mixture with times.

    With both, one patient's row would decide how the rest are read.
    """
    try:
        cells = table.read([heading]).to_series()
    except UserError:  # Reading the whole table names the fault, among those of the other tables.
        return False
    if cells.dtype.is_temporal():
        return False
    text = parsing.texts(cells).drop_nulls()
    if (durations := text.filter(text.str.contains(_SHORT))).is_empty():
        return False
    if beside_date and text.str.contains(_CLOCK).all():
        return False
    if len(times := text.filter(text.str.contains(r"\d") & ~text.str.contains(_NUMBER))):
        raise UserError(
            f"In {table.name}, the column {heading!r} holds both plain numbers and other values, such as "
            f"{durations[0]!r:.40} and {times[0]!r:.40}. Write only times or only numbers, and leave other cells empty."
        )
    return True
