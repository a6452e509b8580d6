"""A study in plain words, for the person who decides whether the hospital takes part."""

import textwrap
from collections.abc import Mapping

from wardfed_client.book import Account
from wardfed_client.config import DataSet
from wardfed_client.entries import Spending
from wardfed_client.records import Cohort
from wardfed_proto.endpoints import printable

_INDENT = 14


def describe(account: Account, data_set: str, limits: DataSet, spent: Spending, cohort: Cohort, runs: int) -> str:
    proposed, study = account.proposed, account.study
    cost, task, privacy = proposed.cost, study.task, study.privacy
    protection = f"It holds against the aggregator together with up to {privacy.colluders} of the other sites."
    if privacy.colluders == 0:
        protection = "It does NOT hold against the other sites, each of which knows its own share of the noise."
    if study.exposes_updates:
        protection += (
            f" With only {study.least_roster} sites, they could work out this site's update: only ε protects it."
        )
    return _paragraphs(
        {
            "Study": f"{study.name}, proposed by {proposed.coordinator} as run {proposed.run}.",
            "Its words": printable(study.description) or "None.",
            "Digest": proposed.study_digest,
            "Predicts": f"{task.outcome}, from the {task.window_hours} hours after {task.index_event}.",
            "Reads": f"{', '.join(study.variables.names)}.",
            "Patients": f"{len(cohort.examples):,} from the data set {data_set}. This number does not leave the site. "
            f"The opt-out list has {cohort.listed_opt_outs:,} ids, of which {cohort.found_opt_outs:,} are in the "
            "records and are left out.",
            "What leaves": f"Up to {proposed.sums:,} noised, masked and encrypted sums over these patients: "
            f"{', '.join(release.name for release in cost.releases)}. No record, exact count or error text. "
            f"The model, of {proposed.parameters:,} parameters, goes to {proposed.coordinator} and to the sites.",
            "Cost": f"ε = {cost.epsilon:g} and δ = {cost.delta:g} per {cost.unit}, for each run. {protection}",
            "Budget": f"ε = {spent.epsilon:g} of {limits.epsilon:g} and δ = {spent.delta:g} of {limits.delta:g} "
            "are spent so far.",
            "Sites": f"{', '.join(study.members)}. A round needs at least {study.least_roster} of them.",
            "Approval": f"For {runs} run{'s' * (runs > 1)} of exactly this study. `wardfed site withdraw` ends it.",
        }
    )


def _paragraphs(parts: Mapping[str, str]) -> str:
    return "\n".join(
        textwrap.fill(
            text, 100, initial_indent=f"{title:<{_INDENT}}", subsequent_indent=" " * _INDENT, break_on_hyphens=False
        )
        for title, text in parts.items()
    )
