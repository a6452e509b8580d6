"""Tables, JSON and fingerprints on standard output."""

import json
from collections.abc import Iterable, Sequence


def escape_terminal(text: str) -> str:
    """Returns the text with each character that could steer a terminal or forge a log line spelt out, as in `\\x1b`."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def print_json(value: object) -> None:
    """Prints a value as one line of ASCII JSON, at once."""
    print(json.dumps(value), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints plain columns that are never cut or wrapped, so that a name can be copied from them."""
    lines = [list(headings), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def grouped(fingerprint: str) -> str:
    """Returns a fingerprint in groups of eight, so that it can be read out over the telephone."""
    return " ".join(fingerprint[start : start + 8] for start in range(0, len(fingerprint), 8))
