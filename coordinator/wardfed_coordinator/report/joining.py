"""Whether joining beat going alone: what a simulation's comparison says, or else how to find out."""

from collections.abc import Mapping
from typing import Any

from wardfed.reporting.exhibits import Estimate, Table
from wardfed.reporting.notation import NAMES, Notation, counted

Comparison = Mapping[str, Any]


def how_to_find_out(write: Notation) -> str:
    """Returns advice for a run that has no comparison. `site baseline` takes only outcomes that are classes."""
    way = "Each site can find out on its own records with “wardfed site baseline”."
    if write.task.is_numeric or write.task.follow_up:
        way = "“wardfed simulate --compare” can, on records in one place. “wardfed site baseline” is for classes only."
    return f"This run cannot show whether joining beat going alone. {way}"


def headline(comparison: Comparison) -> str:
    """Returns whether the shared model beats the average site's own, by the paired interval."""
    if not (lead := comparison["joining"]["lead"]):
        return "There are too few to tell whether joining beat going alone"
    if lead["low"] > 0:
        return "Joining beat going alone"
    return "Going alone beat joining" if lead["high"] < 0 else "Joining is not shown to beat going alone"


def reason(comparison: Comparison, write: Notation) -> str:
    """Returns the figures behind `headline`."""
    name, lead = comparison["joining"]["figure"], comparison["joining"]["lead"]
    leads = [row["lead"] for row in comparison["rows"] if row["kind"] == "alone"]
    known = list(filter(None, leads))
    if not lead:
        return "No site's own model could be held against the shared one."
    ahead, behind = sum(one["low"] > 0 for one in known), sum(one["high"] < 0 for one in known)
    unknown = f" It leaves out {counted(len(leads) - len(known), 'site')} with too few for a figure."
    return (
        f"In {write.name(name)}, the shared model's lead over the average site's own is "
        f"{write.in_full(_of_lead(name), lead)}. It is clearly ahead of {ahead or 'none'} of "
        f"{counted(len(known), 'site')}, and clearly behind {behind or 'none'}.{unknown * (len(known) < len(leads))}"
    )


def table_of(comparison: Comparison, write: Notation) -> Table:
    """Returns every model's exact figures, and the shared model's lead over it."""
    names, chief = [name for name in NAMES if name in comparison["rows"][0]], comparison["joining"]["figure"]
    rows: list[list[str | Estimate]] = [
        [
            row["model"],
            write.number("count", row["patients"]),
            *("too few" if row[name] is None else write.number(name, row[name]) for name in names),
            write.cell(_of_lead(chief), row["lead"])._replace(is_share=False) if row["lead"] else "",
        ]
        for row in comparison["rows"]
    ]
    lead = f"Shared model's lead in {write.name(chief)}"
    return Table(
        "comparison", ["Model", f"{write.members.capitalize()} trained on", *map(write.title, names), lead], rows
    )


def why_figures_differ(
    comparison: Comparison, evaluation: Mapping[str, Any] | None, write: Notation, is_private: bool
) -> str:
    """Explains why the shared model has two values of one figure, or returns "" if it has not."""
    name = write.ranking
    exact, private = comparison["rows"][0][name], ((evaluation or {}).get("figures") or {}).get(name)
    if exact is None or not private:
        return ""
    noise = " with privacy noise added" * is_private
    return (
        f"The shared model's {write.name(name)} is {write.number(name, exact)} here, and "
        f"{write.estimate(name, private)} above. Both are of the same {write.members}. This one is from each "
        f"{write.example}'s own score. That one is from counts in bins{noise}, which is all that a real run can see. "
        f"{write.weight_of_a_patient}"
    ).strip()


def _of_lead(name: str) -> str:
    return "error_gain" if name == "mean_absolute_error" else "lead"
