"""`wardfed site budget | audit`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from wardfed.errors import UserError
from wardfed_coordinator.commands.options import HERE, AsJson, Folder, user_name
from wardfed_coordinator.printing import print_json, print_table

if TYPE_CHECKING:
    from wardfed_client.entries import Event, Spending

_RECONCILED = (
    "Reconciled. Open runs and approvals have ended, and no rule approves anything until you next do. "
    "If this folder came from a backup, first bring its opt-out list, policy and trusted members up to date."
)


def budget(
    reconcile: Annotated[
        bool, typer.Option("--reconcile", help="After a loss or a restore: go on from the highest totals known.")
    ] = False,
    spent: Annotated[
        list[str] | None,
        typer.Option(metavar="DATA_SET=ε,δ", help="With --reconcile: a total from your own records. Repeatable."),
    ] = None,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """Show what each data set has spent, and on which runs."""
    from wardfed_client.folder import SiteFolder

    site = SiteFolder(folder)
    data_sets = site.config().data_sets
    if spent and not reconcile:
        raise UserError("--spent goes with --reconcile.")
    if reconcile:
        stated = dict(map(_stated_total, spent or []))
        if stated and stated.keys() != data_sets.keys():
            raise UserError(f"Give --spent once for each data set: {', '.join(data_sets)}.")
        done = site.ledger.reconcile(stated, user_name())
        site.sweep(site.ledger.read())
        print(_RECONCILED if done else "The ledger is sound, and is unchanged.", file=sys.stderr)
    book = site.ledger.read()
    totals = {name: book.spent_on(name) for name in [*data_sets, *book.spent()]}
    runs = [account for account in book.accounts.values() if account.holds_reservation or account.charges]
    if as_json:
        return print_json(
            {
                name: {
                    "spent": total.model_dump(),
                    "budget": data_sets[name].model_dump(include={"epsilon", "delta"}) if name in data_sets else None,
                    "runs": [
                        {"run": one.proposed.run, "uploads": one.charges, "cost": one.proposed.cost.model_dump()}
                        for one in runs
                        if one.data_set == name
                    ],
                }
                for name, total in totals.items()
            }
        )
    for name, total in totals.items():
        limits = data_sets.get(name)
        epsilon, delta = (f" of {limits.epsilon:g}", f" of {limits.delta:g}") if limits else ("", "")
        print(f"{name} has spent ε = {total.epsilon:g}{epsilon} and δ = {total.delta:g}{delta}.")
    if runs:
        print_table(
            ["run", "study", "data set", "ε", "δ", "uploads"],
            (
                [
                    one.proposed.run,
                    one.study.name,
                    one.data_set,
                    one.proposed.cost.epsilon,
                    one.proposed.cost.delta,
                    one.charges,
                ]
                for one in runs
            ),
        )
    return None


def audit(as_json: AsJson = False, folder: Folder = HERE) -> None:
    """Print the audit log, checking every signature and that no entry is missing."""
    from wardfed_client.folder import SiteFolder

    count = 0
    for entry in SiteFolder(folder).ledger.audit():
        count = entry.number
        print(entry.model_dump_json() if as_json else f"{entry.number:>5}  {entry.time}  {_in_words(entry.event)}")
    print(f"All {count:,} entries are signed, in order and complete.", file=sys.stderr)


def _stated_total(text: str) -> tuple[str, Spending]:
    from wardfed_client.entries import Spending

    name, _, figures = text.partition("=")
    try:
        epsilon, delta = map(float, figures.split(","))
        return name.strip(), Spending(epsilon=epsilon, delta=delta)
    except ValueError:
        raise UserError(f"--spent takes DATA_SET=ε,δ, as in records=3.2,2e-5, not {text!r}.") from None


def _in_words(event: Event) -> str:
    from wardfed_client import entries

    match event:
        case entries.Created():
            return "The ledger was created."
        case entries.Reconciled():
            totals = "".join(f" {name}: ε = {total.epsilon:g}." for name, total in event.memory.spent.items())
            return f"{event.by} reconciled the ledger, since {event.cause}.{totals}"
        case entries.Trusted():
            accepted, removed = (", ".join(names) or "nobody" for names in (event.accepted, event.removed))
            return f"{event.by} trusted {accepted}, and stopped trusting {removed}."
        case entries.Proposed():
            digest = event.study_digest[:12]
            return f"{event.run}: {event.coordinator} proposed study {digest}, at ε = {event.cost.epsilon:g}."
        case entries.Approved():
            return (
                f"{event.by} approved study {event.study_digest[:12]} on {event.data_set}. Runs allowed: {event.runs}."
            )
        case entries.Refused():
            return f"Study {event.study_digest[:12]} was {event.kind} by {event.by}."
        case entries.Reserved():
            return f"{event.run}: reserved its cost on {event.data_set}{', approved by rule' * event.by_rule}."
        case entries.Charged():
            return (
                f"{event.run}: charged attempt {event.attempt} ({event.release.name}), with {', '.join(event.roster)}."
            )
        case entries.Sent():
            content = f"{event.size:,} bytes, SHA-256 {event.sha256[:16]}" if event.size else event.refusal or "yes"
            return f"{event.run or 'unknown run'}: answered {event.answer_to} with {content}."
        case entries.Finished():
            return f"{event.run}: kept the model {event.model_digest[:12]}."
        case entries.Closed():
            return f"{event.run}: ended."
