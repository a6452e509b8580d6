"""`wardfed site studies | approve | decline | withdraw | status`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from wardfed.errors import Code, UserError
from wardfed.privacy.units import no_bound
from wardfed.terminal.options import (
    HERE,
    AsJson,
    DataSetName,
    EncoderFolder,
    Folder,
    confirmed,
    user_name,
)
from wardfed.terminal.printing import grouped, print_json, print_table

if TYPE_CHECKING:
    from wardfed_client.ledger.state import Account
    from wardfed_client.policy import AdmissionPolicy

Wanted = Annotated[str, typer.Argument(metavar="STUDY", help="Its run, digest or name, from `site studies`.")]
_ADVICE = (
    "Mend the records or the mapping, or approve them as they are with --accept-problems. The coordinator sees whether "
    "you approve, so beware of a study that seems made to test for a few patients."
)


def studies(as_json: AsJson = False, folder: Folder = HERE) -> None:
    """List the runs that have been proposed to this site."""
    from wardfed_client.folder import SiteFolder

    site = SiteFolder(folder)
    admission = site.admission_policy(site.ledger.read())
    rows = [_row(admission, account) for account in admission.ledger_state.accounts.values()]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(
            ["run", "study", "digest", "ε", "per", "uploads", "state"],
            (
                [
                    row["run"],
                    row["study"],
                    row["digest"][:12],
                    row["epsilon"],
                    row["unit"],
                    row["uploads"],
                    _in_words(row),
                ]
                for row in rows
            ),
        )
    else:
        print("No study has been proposed to this site yet.")


def approve(
    wanted: Wanted,
    data_set: DataSetName = None,
    runs: Annotated[int | None, typer.Option(min=1, max=1000, help="How many runs to allow. [default: 1]")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask. STUDY must then be the whole digest.")] = False,
    accept_problems: Annotated[
        bool, typer.Option("--accept-problems", help="Approve even if the check finds a grave problem.")
    ] = False,
    encoder: EncoderFolder = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the description to a new file, whether or not you then approve."),
    ] = None,
    folder: Folder = HERE,
) -> None:
    """Show what a study would do here, and approve exactly that study."""
    from wardfed_client import decisions
    from wardfed_client.config import chosen_data_set
    from wardfed_client.folder import SiteFolder
    from wardfed_client.ledger.entries import Refused

    site = SiteFolder(folder)
    admission = site.admission_policy(ledger_state := site.ledger.read())
    account, data_sets = decisions.find_study(ledger_state, wanted, shown=not yes), admission.config.data_sets
    if yes and not decisions.is_digest(wanted):
        raise UserError("A name can come to mean another study. With --yes, give the whole digest.")
    was_refused = isinstance(ledger_state.decisions.get(account.proposed.study_digest), Refused)
    is_settled = not (runs or was_refused) and (admission.answer(account) is None or not account.is_open)
    state = _row(admission, account)["state"]
    settled = f"Run {account.proposed.run} is {state}. To approve again, on the records as they are now, give --runs."
    if is_settled and not save:
        print(settled)
        return
    if save and os.path.lexists(save):
        raise UserError(f"{save} exists, and is never replaced. Name another file with --save.")
    data_set = chosen_data_set(data_sets, data_set)
    decisions.check_approvable(site, ledger_state, account, data_set)

    from wardfed_client.commands.check_view import show_check
    from wardfed_client.commands.consent import describe, save_description
    from wardfed_client.pacing import Allowance
    from wardfed_client.records.data_set import Records
    from wardfed_client.records.encoders import install_encoder, installed_encoder

    study, limits = account.study, data_sets[data_set]
    allowance = Allowance(0.0, is_fixed_work=not yes)
    records = Records(site.path, limits)
    if yes:  # A script may start at a known moment, and the aggregator sees when the approval comes.
        allowance.seconds = records.seconds_for(study)
    show_check(cohort := records.cohort(study))
    print()
    print(description := describe(account, data_set, limits, ledger_state, cohort, runs or 1))
    if save:
        save_description(save, description, site.identity().name, state)
        print(f"\nSaved to {save}. It has this site's exact counts, so only you can read it.")
    if is_settled:
        print(settled)
        return
    if (grave := cohort.grave_problems) and not accept_problems:
        raise UserError("\n".join(["Not approved. These would spoil every site's model, unseen:", *grave, _ADVICE]))
    if not (yes or confirmed("Approve?", None if save else "--yes")):
        print("Not approved. The study keeps waiting, until you approve or decline it.")
        return
    install_encoder(site.path, study, limits, encoder)
    if text_encoder := installed_encoder(site.path, study, limits):
        cohort = records.cohort(study, text_encoder)
    decisions.approve(site, account.proposed.run, data_set, runs or 1, user_name(), cohort, allowance)
    print("Approved.")


def decline(wanted: Wanted, folder: Folder = HERE) -> None:
    """Say no to a study. The coordinator is told that, and nothing else."""
    _refuse(folder, wanted, "declined")


def withdraw(wanted: Wanted, folder: Folder = HERE) -> None:
    """Take an approval back, and stop the study's runs at this site at once."""
    _refuse(folder, wanted, "withdrawn")


def status(as_json: AsJson = False, folder: Folder = HERE) -> None:
    """Show the service, its link, the certificate, the ledger and the open runs."""
    from wardfed_client.folder import SiteFolder
    from wardfed_client.ledger.journal import Unsound
    from wardfed_client.transport.presence import presence_at

    site = SiteFolder(folder)
    identity, presence = site.identity(), presence_at(site.path)
    try:
        admission, ledger = site.admission_policy(site.ledger.read()), "sound"
        runs = [_row(admission, account) for account in admission.ledger_state.accounts.values() if account.is_open]
        unbounded = sorted(admission.ledger_state.unbounded)
    except Unsound as unsound:
        ledger, runs, unbounded = str(unsound), [], None
    expiry = identity.certificate.not_valid_after_utc
    if as_json:
        return print_json(
            {
                "site": identity.name,
                "fingerprint": identity.member.fingerprint,
                "certificate_expires": expiry.isoformat(),
                "running": presence is not None,
                "connected": bool(presence and presence.connected),
                "link_problem": (presence and presence.reason) or None,
                "metrics": (presence and presence.metrics) or None,
                "ledger": ledger,
                "data_sets_without_patient_bound": unbounded,
                "open_runs": runs,
            }
        )
    print(f"Site         {identity.name}")
    print(f"Fingerprint  {grouped(identity.member.fingerprint)}")
    print(f"Certificate  until {expiry:%Y-%m-%d}")
    print(f"Service      {f'running, with metrics on {presence.metrics}' if presence else 'not running'}")
    if presence:
        config = site.config()
        way = config.relay_socket or config.aggregator
        print(f"Link         {way}: {'connected' if presence.connected else presence.reason}")
    print(f"Ledger       {ledger}")
    for data_set in unbounded or []:
        print(f"Privacy      {no_bound(data_set)}")
    for row in runs:
        print(f"Run          {row['run']} of {row['study']}: {_in_words(row)}, {row['uploads']} uploads")
    return None


def _refuse(folder: Path, wanted: str, kind: Literal["declined", "withdrawn"]) -> None:
    """Declines or withdraws a study, and names what still goes on, in case one with a like name was meant."""
    from wardfed_client.decisions import refuse
    from wardfed_client.folder import SiteFolder

    site = SiteFolder(folder)
    account = refuse(site, wanted, kind, user_name())
    print(f"{account.study.name}, digest {account.proposed.study_digest[:12]}, is {kind}.")
    ledger_state = site.ledger.read()
    for other in ledger_state.accounts.values():
        if other.is_running or (other.is_open and ledger_state.unused_approval(other.proposed)):
            print(f"Run {other.proposed.run}, of another study named {other.study.name}, still goes ahead.")


def _row(admission: AdmissionPolicy, account: Account) -> dict[str, Any]:
    answer = admission.answer(account)
    if account.finished:
        state = "finished"
    elif answer in (Code.DECLINED, Code.WITHDRAWN):
        state = answer.name.lower()
    elif account.closed:
        state, answer = "ended", None
    elif answer:
        state = "awaiting approval" if answer == Code.AWAITING_APPROVAL else "refused"
    else:
        state = "running" if account.is_running else "approved"
    return {
        "run": account.proposed.run,
        "study": account.study.name,
        "digest": account.proposed.study_digest,
        "coordinator": account.proposed.coordinator,
        "epsilon": account.proposed.cost.epsilon,
        "delta": account.proposed.cost.delta,
        "unit": account.proposed.cost.unit,
        "data_set": account.data_set,
        "uploads": account.charges,
        "sums_planned": account.proposed.sums,
        "sums_in_model": account.finished.history.sums if account.finished else None,
        "state": state,
        "refusal": answer.name if answer else None,
    }


def _in_words(row: dict[str, Any]) -> str:
    if row["state"] == "finished":
        return f"finished, with {row['sums_in_model']} of {row['sums_planned']} sums"
    return f"refused: {Code[row['refusal']].explained}" if row["state"] == "refused" else str(row["state"])
