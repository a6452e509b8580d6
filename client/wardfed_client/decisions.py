"""What a person at the hospital decides: whom to trust, and which studies to allow. Each goes into the ledger."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Literal

from wardfed.errors import Code, Refusal, UserError
from wardfed.identity.enrolment import own_member
from wardfed.privacy.units import SMALLER_UNITS
from wardfed.study.schema import Study
from wardfed_client.folder import SiteFolder, TrustedMembers
from wardfed_client.ledger import entries
from wardfed_client.ledger.state import Account, LedgerState
from wardfed_client.pacing import Allowance
from wardfed_client.records.encoders import installed_encoder

if TYPE_CHECKING:
    from wardfed_client.records.data_set import Cohort

_LEAST_DIGEST_DIGITS = 8


def change_trust(folder: SiteFolder, accepted: Mapping[str, str], removed: Collection[str], by: str) -> None:
    """Trusts the `accepted` fingerprints, by name, and drops the `removed` names. The ledger records any change."""
    own = own_member(folder.path)
    with folder.ledger.held():
        before = folder.trust().fingerprints
        kept = {name: fingerprint for name, fingerprint in before.items() if name not in removed}
        after = TrustedMembers.checked({"fingerprints": {**kept, **accepted, own.name: own.fingerprint}}, "The change")
        if after.fingerprints != before:
            folder.ledger.append(entries.Trusted(accepted=dict(accepted), removed=sorted(removed), by=by))
            after.save(folder.trusted_path)


def find_study(ledger_state: LedgerState, wanted: str, *, shown: bool = False) -> Account:
    """Returns a run of the one study with this digest, run name or name. It prefers a run that is waiting.

    The coordinator chooses both names, and can grind out a digest's first digits. So a word that fits two studies is
    refused, unless the person will be `shown` the study and only one of them is open.
    """
    matches = runs_fitting(ledger_state, wanted)
    if shown:
        matches = [account for account in matches if account.is_open] or matches
    if not matches:
        raise UserError(f"No study {wanted!r} has been proposed here. See `wardfed site studies`.")
    if len(digests := {account.proposed.study_digest for account in matches}) > 1:
        raise UserError(f"{wanted!r} fits several studies. Give one's whole digest: {', '.join(sorted(digests))}.")
    return next((account for account in matches if account.is_open and not account.is_running), matches[-1])


def runs_fitting(ledger_state: LedgerState, wanted: str) -> list[Account]:
    """Returns the runs whose name, study name or digest is `wanted`. A digest's first eight digits are enough."""
    wanted = wanted.strip().casefold()

    def fits(account: Account) -> bool:
        digest = account.proposed.study_digest
        if is_digest(wanted):
            return digest == wanted
        by_digits = len(wanted) >= _LEAST_DIGEST_DIGITS and digest.startswith(wanted)
        return by_digits or wanted in (account.proposed.run, account.study.name.casefold())

    return list(filter(fits, ledger_state.accounts.values()))


def is_digest(text: str) -> bool:
    """Says whether the text has the form of a whole digest: 64 hexadecimal digits."""
    return bool(re.fullmatch(r"[0-9a-fA-F]{64}", text.strip()))


def check_approvable(folder: SiteFolder, ledger_state: LedgerState, account: Account, data_set: str) -> None:
    """Raises UserError, with advice, if the site's limits or trust rule the run out on this data set."""
    admission, unit = folder.admission_policy(ledger_state), account.proposed.cost.unit
    try:
        admission.check(account, data_set)
    except Refusal as refusal:
        fix = "Its limits are in site.toml."
        if refusal.code == Code.UNIT_NOT_ALLOWED:
            units = json.dumps([*admission.config.policy.units, unit])
            fix = f"{SMALLER_UNITS.get(unit, '')} To allow it, set units = {units} under [policy].".lstrip()
        raise UserError(f"This site cannot take part: {refusal}. {fix}") from None


def approve(
    folder: SiteFolder,
    run: str,
    data_set: str,
    runs: int,
    by: str,
    shown: Cohort | None = None,
    allowance: Allowance | None = None,
) -> None:
    """Approves `runs` runs of this run's study on a data set, in the name of `by`.

    They will use the examples that were `shown`, or else those of this moment, whatever becomes of the files.
    """
    account = (ledger_state := folder.ledger.read()).accounts[run]
    digest, coordinator = account.proposed.study_digest, account.proposed.coordinator
    approval = entries.Approved(study_digest=digest, coordinator=coordinator, data_set=data_set, runs=runs, by=by)
    check_approvable(folder, ledger_state, account, data_set)
    keep_approval(folder, approval, shown or present_cohort(folder, account.study, data_set), allowance)


def keep_approval(
    folder: SiteFolder, approval: entries.Approved, cohort: Cohort, allowance: Allowance | None = None
) -> None:
    """Freezes the cohort and enters the approval in the ledger. It counts only once any `allowance` is over."""
    with folder.work.drafting(cohort.frozen().to_bytes()) as draft:
        if allowance:
            allowance.wait()
        with folder.ledger.held() as ledger_state:
            token = folder.work.keep_approved(draft, cohort.data_set)
            folder.ledger.append(approval.model_copy(update={"cohort": token}))
            folder.work.sweep(ledger_state)


def present_cohort(folder: SiteFolder, study: Study, data_set: str) -> Cohort:
    """Builds the study's cohort from the data set's records as they are now."""
    from wardfed_client.records.data_set import Records  # It brings polars.

    settings = folder.config().data_sets[data_set]
    return Records(folder.path, settings).cohort(study, installed_encoder(folder.path, study, settings))


def refuse(folder: SiteFolder, wanted: str, kind: Literal["declined", "withdrawn"], by: str) -> Account:
    """Records that the study is declined or withdrawn, and returns one of its runs.

    Once it returns, nothing more is cleared to leave for the study, and its working files are gone.
    """
    with folder.ledger.held() as ledger_state:
        account = find_study(ledger_state, wanted)
        digest = account.proposed.study_digest
        if not isinstance(ledger_state.decisions.get(digest), entries.Refused):
            folder.ledger.append(entries.Refused(kind=kind, study_digest=digest, by=by))
        folder.work.sweep(ledger_state)
        return account
