"""A run's methods in a paper's words, from what it really did."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

from wardfed.analyses.analysis import analysis_of
from wardfed.privacy.units import SMALLER_UNITS
from wardfed.reporting.notation import Notation, competing_risk_caution, counted, in_decimals
from wardfed.results.model import as_model
from wardfed.results.result import Result
from wardfed.study.schema import Study
from wardfed.tasks.wording import joined
from wardfed_client.commands.task_words import task_in_words
from wardfed_coordinator.paper.training_words import evaluation_in_words, training_in_words
from wardfed_coordinator.report.attendance import Attendance

_LEADS = {"Predicts": "Outcome", "Asks about": "Outcome", "From": "Records used", "Includes": "Eligible"}


def methods_of(result: Result, summary: Mapping[str, Any], attendance: Attendance) -> dict[str, str]:
    """Returns the paragraphs of the methods, by their headings, for a run that has this `summary.json`."""
    study = result.study
    parts = {
        "Design": [sites_in_words(summary, attendance), *attendance.absences()],
        "Cohort and outcome": [f"{lead}: {text}" for lead, text in cohort_in_words(study).items()],
        "Variables": [variables_in_words(study)],
    }
    if analysis := analysis_of(study):
        parts["Analysis"] = [analysis.methods(analysis.from_summary(summary))]
    else:
        model = as_model(result)
        parts["Model and training"] = list(training_in_words(model, summary, attendance))
        parts["Evaluation"] = list(evaluation_in_words(model, summary["evaluation"]))
    parts["Privacy"] = list(_privacy(result, summary))
    parts["Software"] = [
        f"These results were written by wardfed {summary['wardfed_version']}. The study's digest, a hash of all its "
        f"settings, is {study.digest.hex()}, and the result's is {summary['model_digest']}."
    ]
    return {heading: " ".join(filter(None, sentences)) for heading, sentences in parts.items()}


def sites_in_words(summary: Mapping[str, Any], attendance: Attendance) -> str:
    """Returns sentences on which sites took part, whether they were real, and when."""
    sites, ended = attendance.sites, f" The run ended on {summary['date']}." * bool(summary["date"])
    if summary["simulated"]:
        return f"This was a simulation of a federated study: one data set was split among {len(sites)} sites.{ended}"
    asked = f", of {summary['sites_planned']} that were asked" * (summary["sites_planned"] > len(sites))
    return (
        f"This was a federated study of {counted(len(sites), 'site')} ({joined(sites, 'and')}){asked}. "
        f"No record left its site.{ended}"
    )


def cohort_in_words(study: Study) -> dict[str, str]:
    """Returns the outcome and the cohort's rules, in the words that the sites approved."""
    words = {
        _LEADS.get(title, title): " ".join(texts) for title, texts in task_in_words(study, has_dates=False).items()
    }
    if caution := competing_risk_caution(study.task):
        words["Competing risks"] = caution
    return words


def variables_in_words(study: Study) -> str:
    """Returns sentences that list the variables by kind, with units and levels."""
    variables = study.variables
    numbers = [
        [f"{name} ({number.unit})" if number.unit else name for name, number in group.items()]
        for group in (variables.static, variables.series)
    ]
    kinds = {
        "Continuous": numbers[0],
        "Measured over time": numbers[1],
        "Categorical": [f"{name} ({counted(len(one.levels), 'level')})" for name, one in variables.categories.items()],
        "Sets of codes": [f"{name} ({counted(one.width, 'column')})" for name, one in variables.codes.items()],
        "Text": [f"{notes.code}, embedded by {notes.encoder}"] if (notes := variables.notes) else [],
        "Signal": [signal.code] if (signal := variables.signal) else [],
    }
    return " ".join(f"{kind}: {joined(names, 'and')}." for kind, names in kinds.items() if names)


def guarantee_in_words(result: Result) -> str:
    """Returns sentences on ε, δ and the unit, or on their absence."""
    if not (privacy := result.privacy):
        return "The run had no differential privacy: nothing was clipped or noised, and no ε covers its results."
    against = f"against the aggregator together with up to {privacy.colluders} of the sites"
    if not privacy.colluders:
        against = "against the aggregator and outsiders, but not against the sites themselves"
    caution = SMALLER_UNITS.get(privacy.unit) or Notation(result.study).modality.unit_caution
    return (
        f"The whole run was differentially private with ε = {in_decimals(privacy.epsilon)} and "
        f"δ = {in_decimals(privacy.delta)}, for adding or removing one {privacy.unit} at one site, {against}. {caution}"
    ).strip()


def _privacy(result: Result, summary: Mapping[str, Any]) -> Iterator[str]:
    yield guarantee_in_words(result)
    if privacy := result.privacy:
        releases = (
            f"{one.name} ({one.noise_multiplier:g}{f', {one.count:,} times' * (one.count > 1)})"
            for one in privacy.releases
        )
        yield (
            f"Each {privacy.unit}'s part in each sum was bounded in norm, and each site added a share of Gaussian "
            f"noise. The releases, with their noise multipliers, were {joined(releases, 'and')}. They were "
            f"accounted by privacy loss distributions (dp-accounting {version('dp-accounting')})."
        )
        if any(one.secret_share for one in privacy.releases):
            yield "The evaluation's cost was accounted with amplification, since who was held out was secret."
    if summary["bytes_up"]:
        yield "Sums were added by secure aggregation, under masks and CKKS homomorphic encryption."
    else:
        yield "The sites ran in one process, without encryption."
