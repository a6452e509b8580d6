"""A study in plain words, for the person who decides whether the hospital takes part."""

import textwrap
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from wardfed.analyses.analysis import analysis_of
from wardfed.files import write_secret
from wardfed.modalities.modality import modality_of
from wardfed.privacy.units import PATIENT, SMALLER_UNITS, no_bound
from wardfed.study.schema import Study
from wardfed.tasks.wording import duration, joined
from wardfed.terminal.printing import escape_terminal
from wardfed_client.commands.task_words import task_in_words
from wardfed_client.config import DataSet
from wardfed_client.ledger.state import Account, LedgerState
from wardfed_client.records.data_set import Cohort

_INDENT = 14


def describe(
    account: Account, data_set: str, limits: DataSet, ledger_state: LedgerState, cohort: Cohort, runs: int
) -> str:
    """Returns the consent screen for `runs` runs of a study: what it reads, what leaves, and what that costs."""
    proposed, study = account.proposed, account.study
    cost, privacy = proposed.cost, study.privacy
    units = f"{modality_of(study).unit_noun}s"
    protection = f"It holds against the aggregator together with up to {privacy.colluders} of the other sites."
    if privacy.colluders == 0:
        protection = "It does NOT hold against the other sites, each of which knows its own share of the noise."
    if study.exposes_updates:
        protection += (
            f" With only {study.least_roster} sites, they could work out this site's update: only ε protects it."
        )
    whose = f", of {len(set(cohort.examples.patient_ids)):,} patients" * (cost.unit != PATIENT)
    result = f"The model, of {proposed.parameters:,} parameters,"
    if analysis := analysis_of(study):
        result = f"No model is trained. The noised total of all sites' {analysis.contents}"
    return _paragraphs(
        {
            "Study": f"{study.name}, proposed by {proposed.coordinator} as run {proposed.run}.",
            "Its words": study.description or "None.",
            "Digest": proposed.study_digest,
            **task_in_words(study, has_dates=not cohort.findings.nominal_event),
            **({"Analysis": asked} if (asked := study.analysis and study.analysis.in_words(study)) else {}),
            "Reads": f"{_variables_in_words(study)}.{_notes_in_words(study, limits)}{_screen_in_words(study, limits)}",
            units.capitalize(): f"{len(cohort.examples.starts()):,} from the data set {data_set}{whose}. "
            f"This number does not leave the site. The opt-out list has {cohort.listed_opt_outs:,} ids, "
            f"of which {cohort.found_opt_outs:,} are in the records and are left out.",
            **({"Others": _others_in_words(cohort)} if study.counts_left_out else {}),
            **({"Held out": _evaluation_in_words(study)} if study.evaluates else {}),
            "What leaves": f"Up to {proposed.sums:,} noised, masked and encrypted sums over these {units}: "
            f"{', '.join(release.name for release in cost.releases)}. No record, exact count or error text. "
            f"{result} goes to {proposed.coordinator} and to the sites.",
            "Cost": f"ε = {cost.epsilon:g} and δ = {cost.delta:g} per {cost.unit}, for each run. {protection}",
            **_warnings(study, data_set, ledger_state, cohort),
            "Budget": _budget_in_words(cost.unit, data_set, limits, ledger_state),
            "Sites": f"{', '.join(study.members)}. A round needs at least {study.least_roster} of them.",
            "Approval": f"For {runs} run{'s' * (runs > 1)} of exactly this study, on exactly these {units}, less "
            "any who opt out later. A run that begins costs its whole ε. `wardfed site withdraw` ends it.",
        }
    )


def save_description(path: Path, description: str, site: str, state: str) -> None:
    """Writes a consent screen to a new file that only its owner can read. `state` is that of the run."""
    heading = {
        "Site": f"{site}. Written by wardfed {version('wardfed')} at {datetime.now(UTC):%Y-%m-%d %H:%M} UTC.",
        "Confidential": "This file has exact counts of this site's records at that time, which no ε covers. It was "
        "saved for its owner alone. Do not send it to the coordinator or to another site.",
        "Standing": f"The run's state then: {state}. This file describes the study, and approves nothing. "
        "`wardfed site audit` lists the site's decisions, under the digest below.",
    }
    write_secret(path, f"{_paragraphs(heading)}\n\n{description}\n".encode())


def _warnings(study: Study, data_set: str, ledger_state: LedgerState, cohort: Cohort) -> dict[str, str]:
    unit, warnings = study.privacy.unit, {}
    if meaning := SMALLER_UNITS.get(unit):
        warnings["Unit"] = f"The unit is the {unit}, NOT the patient. {meaning}"
        warnings["No bound"] = "Once this study sends anything, patients have no bound in this data set, for good."
    elif caution := modality_of(study).unit_caution:
        warnings["Unit"] = caution
    if pin := study.pin:
        warnings["Code"] = (
            f"It runs the network {pin.name} from a package that is installed here, and that site.toml allows. That "
            f"code is not wardfed's, and it sees the patients' features. Its settings: {_settings_in_words(study)}."
        )
    if study.training.init:
        warnings["Start"] = "It starts from weights that the coordinator chose. This site cannot check their origin."
    if len(cohort.examples.starts()) + len(cohort.tally.left_out) > (most := study.privacy.most_patients_per_site):
        warnings["Too many"] = (
            f"The study expects at most {most:,} at a site, so its results could be wrong. "
            "Ask the coordinator to remove privacy.most_patients_per_site from it."
        )
    if data_set in ledger_state.unbounded:
        warnings["No bound"] = no_bound(data_set) + " This ε limits only what this study adds." * (unit == PATIENT)
    return warnings


def _settings_in_words(study: Study) -> str:
    settings = study.model.model_dump().get("settings", {})
    return ", ".join(f"{key} = {value}" for key, value in settings.items()) or "none"


def _budget_in_words(unit: str, data_set: str, limits: DataSet, ledger_state: LedgerState) -> str:
    spent = ledger_state.spent_on(data_set, unit)
    amounts = f"ε = {spent.epsilon:g} of {limits.epsilon:g} and δ = {spent.delta:g} of {limits.delta:g}"
    if unit != PATIENT:
        return f"{amounts} are spent so far per {unit}, which is counted apart from the total per patient."
    return f"{amounts} are spent so far{', by patient-level runs alone' * (data_set in ledger_state.unbounded)}."


def _others_in_words(cohort: Cohort) -> str:
    return (
        f"Patients outside the cohort are counted too: {len(cohort.tally.left_out):,} here, each only under the "
        "reason for which they are left out. So each condition above gets a noised count of those who fail it. The "
        "sums, the cost and this approval cover them as well. Those who opt out are never counted."
    )


def _evaluation_in_words(study: Study) -> str:
    subgroups = f", overall and by {', '.join(study.evaluation.subgroups)}" * bool(study.evaluation.subgroups)
    return (
        f"About {100 * study.evaluation.holdout:g}% of the {modality_of(study).held_out_noun}s are not trained on. "
        f"The model is judged on those, by noised histograms of its scores and their outcomes{subgroups}. "
        "The sites' total goes out with the model."
    )


def _variables_in_words(study: Study) -> str:
    lookbacks = study.variables.lookbacks
    inputs = ", ".join(
        f"{name} (from {duration(lookbacks[name])} before)" if name in lookbacks else name
        for name in study.variables.names
    )
    others = [code for code in dict.fromkeys(study.codes) if code not in (*study.variables.names, "row")]
    return inputs + f". To find the cohort and the outcome, it also reads {joined(others, 'and')}" * bool(others)


def _notes_in_words(study: Study, data_set: DataSet) -> str:
    if not (notes := study.embedded_notes):
        return ""
    if not data_set.notes:
        return " No encoder reads this data set's text, and what is mapped to `note` is withheld."
    return f" The text of notes is read here by the encoder {notes.encoder}, which approving fetches if need be."


def _screen_in_words(study: Study, data_set: DataSet) -> str:
    if not (study.variables.notes and data_set.notes and data_set.screen):
        return ""
    classes = " or ".join(map(str, data_set.screen.keep_out))
    return f" Notes that the site's screen labels {classes}, or cannot judge, are kept out."


def _paragraphs(parts: Mapping[str, str | list[str]]) -> str:
    """Sets each title beside its paragraph, or beside the first of several."""
    return "\n".join(
        textwrap.fill(
            escape_terminal(text),
            100,
            initial_indent=f"{'' if at else title:<{_INDENT}}",
            subsequent_indent=" " * _INDENT,
            break_on_hyphens=False,
        )
        for title, texts in parts.items()
        for at, text in enumerate([texts] if isinstance(texts, str) else texts)
    )
