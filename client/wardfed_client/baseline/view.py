"""The results of `site baseline`, for a person and as JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wardfed.terminal.printing import escape_terminal, print_table
from wardfed_client.baseline.cross_validation import CrossValidation, Plan, Repeated
from wardfed_client.baseline.labelled_table import LabelledTable
from wardfed_client.baseline.members import MEMBERS
from wardfed_client.baseline.metrics import Figures
from wardfed_client.baseline.stack import STACK

if TYPE_CHECKING:  # It imports torch, which a table does not need.
    from wardfed_client.baseline.joining import Joining

_HEADINGS = ["AUROC", "recall", "accuracy"]
_EXACT = "These figures are exact and not covered by ε. Nothing was sent or saved: keep them at the site."
_MACRO = "AUROC and recall are means over the classes, and the likeliest class is chosen."
_VERDICTS = {
    "federated": "Joining paid off: the federated model ranks these patients better than the stack trained here.",
    "alone": "Joining did not pay off: the stack trained here alone ranks these patients better.",
    "undecided": "Whether joining paid off cannot be told from these patients: the AUROC difference could be chance.",
}


def table_json(table: LabelledTable, plan: Plan, result: CrossValidation) -> dict[str, object]:
    """Returns what `--json` prints for the cross-validation of a table."""

    def described(models: dict[str, Repeated]) -> dict[str, object]:
        return {
            name: {
                "mean": one.mean._asdict(),
                "spread": one.spread and one.spread._asdict(),
                "repeats": [figures._asdict() for figures in one.by_repeat],
            }
            for name, one in models.items()
        }

    rows = table.rows
    return {
        "rows": len(rows),
        "groups": rows.group_count,
        "classes": dict(zip(rows.classes, rows.counts.tolist(), strict=True)),
        "positive": rows.classes[1] if len(rows.classes) == 2 else None,
        "columns": table.columns,
        "remarks": table.remarks,
        "folds": plan.folds,
        "repeats": result.repeats,
        "trials": result.trials,
        "trees": result.trees,
        "cut_short": result.cut_short,
        "majority_accuracy": rows.majority_accuracy,
        "untuned": described(result.untuned),
        "tuned": described(result.tuned),
    }


def show_table(table: LabelledTable) -> None:
    """Prints how the table was read: its size, its classes and any remarks."""
    rows = table.rows
    counts = ", ".join(f"{name!r:.60} {count:,}" for name, count in zip(rows.classes, rows.counts, strict=True))
    print(f"{len(rows):,} rows in {rows.group_count:,} groups, and {len(table.columns):,} columns to learn from.")
    print(f"Classes: {counts}.")
    for remark in table.remarks:
        print(escape_terminal(remark))
    print(flush=True)


def show_cross_validation(table: LabelledTable, plan: Plan, result: CrossValidation) -> None:
    """Prints each model's cross-validated figures, and what they mean."""

    def cells(one: Repeated) -> list[str]:
        spreads = [f" ± {spread:.3f}" for spread in one.spread] if one.spread else [""] * len(one.mean)
        return [mean + spread for mean, spread in zip(_cells(one.mean), spreads, strict=True)]

    rows = table.rows
    print_table(
        ["model", "tuning", *_HEADINGS],
        [
            *([name, "none", *cells(one)] for name, one in result.untuned.items()),
            *([name, "swarm", *cells(one)] for name, one in result.tuned.items()),
            ["majority class", "", "", "", f"{rows.majority_accuracy:.3f}"],
        ],
    )
    spread = " ± is the standard deviation between repeats." if result.repeats > 1 else ""
    print(f"\nFolds: {plan.folds}. Repeats: {result.repeats} of {plan.repeats}.{spread}")
    if len(rows.classes) == 2:
        print(f"Recall is of {rows.classes[1]!r:.60}. The stack flags a risk above the training rows' average.")
        print("Each member is set to flag as many training rows as the stack.")
    else:
        print(_MACRO)
    _show_effort(result.trials, result.trees, cut_short=result.cut_short)


def joining_json(result: Joining) -> dict[str, object]:
    """Returns what `--json` prints for the comparison with a federated model."""
    fields = {name: one._asdict() if isinstance(one, Figures) else one for name, one in vars(result).items()}
    alone = {name: figures._asdict() for name, figures in result.alone.items()}
    return fields | {"alone": alone, "verdict": result.verdict, "covered_by_epsilon": False}


def show_joining(result: Joining, *, is_binary: bool) -> None:
    """Prints the federated model's figures beside the stack's, and whether joining paid off."""
    print(
        f"The stack learnt from {result.training_patients:,} patients. Both models are scored on "
        f"{result.held_out_patients:,} others, with {result.held_out_examples:,} examples.\n"
    )
    intervals = (f"{low:+z.3f} to {high:+z.3f}" for low, high in zip(result.low, result.high, strict=True))
    print_table(
        ["model", *_HEADINGS],
        [
            ["federated", *_cells(result.federated)],
            ["stack, alone", *_cells(result.alone[STACK])],
            *([f"  {name}", *_cells(result.alone[name])] for name in MEMBERS),
            ["majority class", "", "", f"{result.majority_accuracy:.3f}"],
            ["federated − stack", *(f"{one:+z.3f}" for one in result.difference)],
            ["  95% interval", *intervals],
        ],
    )
    print(f"\n{_VERDICTS[result.verdict]}")
    print("The stack is set to flag as many training examples as the federated model does." if is_binary else _MACRO)
    _show_effort(result.trials, result.trees, cut_short=result.cut_short)


def _cells(figures: Figures) -> list[str]:
    return [f"{figure:.3f}" for figure in figures]


def _show_effort(trials: float, trees: float, *, cut_short: bool) -> None:
    more = " The time budget cut the work short, so the stack may do better with more --seconds." if cut_short else ""
    print(f"A stack had {trials:,.0f} swarm trials and {trees:,.0f} trees.{more}")
    print(_EXACT)
