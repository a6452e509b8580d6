"""`wardfed site budget | audit`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wardfed.errors import UserError
from wardfed.privacy.units import PATIENT, SMALLER_UNITS, UNITS, no_bound
from wardfed.terminal.options import HERE, AsJson, Folder, user_name
from wardfed.terminal.printing import print_json, print_table

if TYPE_CHECKING:
    from wardfed_client.config import SiteConfig
    from wardfed_client.ledger.entries import Event, Spending
    from wardfed_client.ledger.state import Account, LedgerState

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
        typer.Option(
            metavar="DATA_SET=ε,δ",
            help="With --reconcile: a total from your own records, or with DATA_SET/beat that per beat. Repeatable.",
        ),
    ] = None,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """Show what each data set has spent, and on which runs."""
    from wardfed_client.folder import SiteFolder

    site = SiteFolder(folder)
    config = site.config()
    if spent and not reconcile:
        raise UserError("--spent goes with --reconcile.")
    if reconcile:
        stated = _stated_totals(spent, config) if spent else {}
        done = site.ledger.reconcile(stated, user_name())
        with site.ledger.held() as reconciled:
            site.work.sweep(reconciled)
        print(_RECONCILED if done else "The ledger is sound, and is unchanged.", file=sys.stderr)
    ledger_state = site.ledger.read()
    runs = [account for account in ledger_state.accounts.values() if account.holds_reservation or account.charges]
    data_sets = {
        name: _spending_of(name, config, ledger_state, runs) for name in [*config.data_sets, *ledger_state.spent()]
    }
    if as_json:
        return print_json(data_sets)
    for name, one in data_sets.items():
        _show_spending(name, one)
    if runs:
        print_table(
            ["run", "study", "data set", "ε", "δ", "per", "uploads"],
            (
                [
                    one.proposed.run,
                    one.study.name,
                    one.data_set,
                    one.proposed.cost.epsilon,
                    one.proposed.cost.delta,
                    one.proposed.cost.unit,
                    one.charges,
                ]
                for one in runs
            ),
        )
    return None


def audit(as_json: AsJson = False, folder: Folder = HERE) -> None:
    """Print the audit log, checking every signature and that no entry is missing."""
    from wardfed_client.folder import SiteFolder
    from wardfed_client.ledger.state import LedgerState

    count, ledger_state = 0, LedgerState()
    for entry in SiteFolder(folder).ledger.audit():
        count, before = entry.number, set(ledger_state.unbounded)
        ledger_state.apply(entry.event)
        words = " ".join(
            [_in_words(entry.event, ledger_state), *map(no_bound, sorted(ledger_state.unbounded - before))]
        )
        print(entry.model_dump_json(ensure_ascii=True) if as_json else f"{entry.number:>5}  {entry.time}  {words}")
    print(f"All {count:,} entries are signed, in order and complete.", file=sys.stderr)


def _spending_of(name: str, config: SiteConfig, ledger_state: LedgerState, runs: list[Account]) -> dict[str, Any]:
    limits, units = config.data_sets.get(name), ledger_state.units_of(name, config.policy.units)
    spent = {unit: ledger_state.spent_on(name, unit).model_dump() for unit in units}
    return {
        "patients_bounded": name not in ledger_state.unbounded,
        "spent": spent.pop(PATIENT),
        "spent_per_smaller_unit": spent,
        "budget": limits.model_dump(include={"epsilon", "delta"}) if limits else None,
        "runs": [
            {"run": one.proposed.run, "uploads": one.charges, "cost": one.proposed.cost.model_dump()}
            for one in runs
            if one.data_set == name
        ],
    }


def _show_spending(name: str, spending: dict[str, Any]) -> None:
    def amounts(total: dict[str, float]) -> str:
        limits = spending["budget"]
        epsilon, delta = (f" of {limits['epsilon']:g}", f" of {limits['delta']:g}") if limits else ("", "")
        return f"ε = {total['epsilon']:g}{epsilon} and δ = {total['delta']:g}{delta}"

    if spending["patients_bounded"]:
        print(f"{name} has spent {amounts(spending['spent'])}.")
    else:
        print(no_bound(name))
        print(f"Its patient-level runs alone have spent {amounts(spending['spent'])}.")
    for unit, total in spending["spent_per_smaller_unit"].items():
        print(f"Per {unit}, counted apart, it has spent {amounts(total)}.")
        if total["epsilon"]:
            print(SMALLER_UNITS[unit])


def _stated_totals(texts: list[str], config: SiteConfig) -> dict[str, Spending]:
    """Parses `--spent`. Each allowed unit needs a total, or a forgotten one would give patients their bound back."""
    from wardfed_client.ledger.entries import total_name

    stated = dict(map(_stated_total, texts))
    possible = {total_name(name, unit): unit for name in config.data_sets for unit in UNITS}
    needed = [name for name, unit in possible.items() if unit in (PATIENT, *config.policy.units)]
    if not set(needed) <= stated.keys() <= possible.keys():
        raise UserError(f"Give --spent once for each data set and unit, with 0,0 for none: {', '.join(needed)}.")
    return stated


def _stated_total(text: str) -> tuple[str, Spending]:
    from wardfed_client.ledger.entries import Spending

    name, _, figures = text.partition("=")
    try:
        epsilon, delta = map(float, figures.split(","))
        return name.strip(), Spending(epsilon=epsilon, delta=delta)
    except ValueError:
        raise UserError(f"--spent takes DATA_SET=ε,δ, as in records=3.2,2e-5, not {text!r}.") from None


def _in_words(event: Event, ledger_state: LedgerState) -> str:
    from wardfed_client.ledger import entries

    match event:
        case entries.Created():
            return "The ledger was created."
        case entries.Reconciled():
            spent = ((*entries.data_set_and_unit(name), total) for name, total in event.memory.spent.items())
            totals = "".join(f" {name}: ε = {total.epsilon:g} per {unit}." for name, unit, total in spent)
            return f"{event.by} reconciled the ledger, since {event.cause}.{totals}"
        case entries.Trusted():
            accepted, removed = (", ".join(names) or "nobody" for names in (event.accepted, event.removed))
            return f"{event.by} trusted {accepted}, and stopped trusting {removed}."
        case entries.Proposed():
            digest, cost = event.study_digest[:12], f"ε = {event.cost.epsilon:g} per {event.cost.unit}"
            return f"{event.run}: {event.coordinator} proposed study {digest}, at {cost}."
        case entries.Approved():
            return (
                f"{event.by} approved study {event.study_digest[:12]} on {event.data_set}. Runs allowed: {event.runs}."
            )
        case entries.Refused():
            return f"Study {event.study_digest[:12]} was {event.kind} by {event.by}."
        case entries.Reserved():
            unit = ledger_state.accounts[event.run].proposed.cost.unit
            return (
                f"{event.run}: reserved its cost per {unit} on {event.data_set}{', approved by rule' * event.by_rule}."
            )
        case entries.Bounded():
            return f"{event.run}: drew the noised bound on its patients that sets the time of its answers."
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
