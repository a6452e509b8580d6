"""What `study new --from` tells the table's owner."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable

from wardfed.terminal.printing import escape_terminal
from wardfed_coordinator.drafting.columns import LEAST_PATIENTS
from wardfed_coordinator.drafting.draft import LEAK, Draft

_WIDTH = 110


def account_of(draft: Draft) -> str:
    """Returns what the study predicts, what its file discloses, and what became of the other columns."""
    by_reason = defaultdict(list)
    for title, why in draft.left_out.items():
        if why != LEAK:
            by_reason[why].append(title)
    leaks = [(f"{title}: {evidence}.", title in draft.left_out) for title, evidence in draft.leaks.items()]
    parts = [
        _part("Outcome", [f"{draft.outcome}.", f"It is known in {draft.rows:,} rows of {draft.patients:,} patients."]),
        _part(
            "The study is public. Beside the outcome's name and values, it discloses these names, ranges and levels",
            (f"{title}: {what}" for title, what in draft.disclosed.items()),
        ),
        f"Ranges are rounded outward. No count is in it, and no word that fewer than {LEAST_PATIENTS} patients have.",
        _part("Left out", (f"{', '.join(titles)}: {why}." for why, titles in by_reason.items())),
        _part(
            "Left out as likely leaks of the outcome. If one is known when the prediction is made, give --keep COLUMN",
            (line for line, is_out in leaks if is_out),
        ),
        _part(
            "Kept, but possible leaks. If one is not known when the prediction is made, give --ignore COLUMN",
            (line for line, is_out in leaks if not is_out),
        ),
        _part("Notes", draft.notes),
        "No check finds every leak. Make sure that each input is known when the prediction is made.",
    ]
    return "\n\n".join(filter(None, parts))


def _part(heading: str, lines: Iterable[str]) -> str:
    """Returns a heading with its lines, or nothing if there are none."""
    wrapper = textwrap.TextWrapper(
        _WIDTH, initial_indent="  ", subsequent_indent="      ", break_long_words=False, break_on_hyphens=False
    )
    filled = [wrapper.fill(escape_terminal(line)) for line in lines]
    return "\n".join([f"{heading}:", *filled]) if filled else ""
