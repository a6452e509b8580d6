"""What the commands show on a terminal."""

from __future__ import annotations

import math
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from wardfed.history import History
from wardfed.modalities.nouns import DOCUMENT_AS_UNIT, held_out_noun, model_name, reads_documents, unit_noun
from wardfed.privacy.units import SMALLER_UNITS
from wardfed.securesum.ckks import SUM_BLOCK_BYTES, UPLOAD_BLOCK_BYTES
from wardfed_coordinator.report.terminal import show_comparison, show_private
from wardfed_coordinator.runs.outputs import NOT_PRIVATE, Outcome

if TYPE_CHECKING:
    from wardfed.learning.plan import Plan
    from wardfed.study.schema import Study


class Score(NamedTuple):
    model: str
    patients: int
    auroc: float | None


@contextmanager
def progress_bar(sums: int) -> Iterator[Callable[[int], None]]:
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task("Training", total=sums)
        yield lambda done: progress.update(task, completed=done)


def show_plan(plan: Plan) -> None:
    study, privacy, sites = plan.study, plan.privacy, len(plan.study.members)
    assert privacy is not None
    blocks, units = sites * sum(plan.blocks), f"{unit_noun(study)}s"
    print(f"Study     {study.name}, digest {study.digest.hex()}")
    print(f"Sites     {sites}, of which a round needs {study.least_roster}")
    if study.trains:
        print(f"Model     {model_name(study)}, {plan.parameters:,} parameters")
        trees = f", after {study.trees.rounds} for the trees" if study.trees else ""
        print(f"Training  {study.training.algorithm}, {study.training.rounds} rounds{trees}")
    if study.evaluates:
        share = f"{100 * study.evaluation.holdout:g}%"
        print(f"Held out  about {share} of the {held_out_noun(study)}s, for the evaluation alone")
    print(f"Traffic   about {_traffic(blocks * UPLOAD_BLOCK_BYTES, blocks * SUM_BLOCK_BYTES)}, for all sites")
    print(f"Privacy   ε = {privacy.epsilon:g} and δ = {privacy.delta:g} per {privacy.unit}, for the whole study,")
    print(f"          against the aggregator together with up to {privacy.colluders} of the sites")
    if privacy.colluders == 0:
        print("          Every site knows its own noise, so this ε does not hold against the sites themselves.")
    if study.exposes_updates:
        print("          With so few sites, the others could work out one site's update: only ε protects it.")
    if meaning := SMALLER_UNITS.get(privacy.unit):
        _show_indented(f'{meaning} Each site must list "{privacy.unit}" in policy.units, and a person must approve.')
    if reads_documents(study):
        _show_indented(DOCUMENT_AS_UNIT)
    table = _table("release", units, "count", "sample rate", "multiplier", "clip norm", "noise per site")
    sums = {private_sum.release.name: private_sum for private_sum in plan.sums}
    for release in privacy.releases:
        private_sum = sums[release.name]
        per_site = private_sum.quantizer(sites).share_deviation or private_sum.full_deviation
        figures = release.count, release.sample_rate, release.noise_multiplier, private_sum.clip_norm
        table.add_row(release.name, release.population, *(f"{figure:g}" for figure in figures), f"{per_site:.4g}")
    Console().print(table)


def show_outcome(outcome: Outcome) -> None:
    study, privacy = outcome.model.study, outcome.model.privacy
    how = f"{_traffic(outcome.bytes_up, outcome.bytes_down)}, encrypted" if outcome.bytes_up else "in one process"
    did = f"trained for {outcome.rounds} rounds" if study.trains else "added up their counts"
    attendance = outcome.attendance
    print(f"{len(attendance.sites)} sites {did} in {outcome.seconds:.1f} s ({how}).")
    for absence in attendance.absences():
        print(absence)
    if not study.trains:
        _show_estimates(outcome.estimates(), study)
    elif outcome.evaluation:
        show_private(outcome.evaluation, study)
    else:
        print("The model was not evaluated. `wardfed evaluate` judges it on records that it was not trained on.")
    if outcome.comparison:
        show_comparison(outcome.comparison, study)
    if outcome.history != History.whole(len(outcome.plan.sums), study.members):
        print(f"The plan was {len(outcome.plan.sums)} sums with every site. summary.json says who took part in which.")
    if privacy is None:
        print(NOT_PRIVATE)
    else:
        spent = math.ceil(round(100 * privacy.epsilon, 6)) / 100
        print(f"Privacy spent: ε = {spent:g}, δ = {privacy.delta:g}, per {privacy.unit}.")
        if meaning := SMALLER_UNITS.get(privacy.unit):
            print(meaning)


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)


def show_left_out(by_reason: Mapping[str, int]) -> None:
    show_notes(f"{count:,} examples are left out: {reason}." for reason, count in by_reason.items())


def _show_indented(text: str) -> None:
    print(textwrap.indent(textwrap.fill(text, 90), " " * 10))


def _show_estimates(estimates: dict[str, Any], study: Study) -> None:
    table = _table("", "estimate", "95% interval")

    def add(name: str, figures: dict[str, float], form: str) -> None:
        table.add_row(
            Text(name), f"{figures['estimate']:{form}}", f"{figures['low']:{form}} to {figures['high']:{form}}"
        )

    add(f"{unit_noun(study)}s in the cohort", estimates["patients"], ",.0f")
    for name, figures in (estimates["outcome"] or {}).items():
        add(f"outcome: {name}", figures, ".3g" if study.task.kind == "regression" else ".1%")
    for name, figures in (estimates["coverage"] or {}).items():
        add(f"have {name}", figures, ".0%")
    Console().print(table)
    if estimates["coverage"] is None:
        print("The cohort is too small to tell from the noise, and too small to train on.")


def show_scores(scores: Sequence[Score], unseen: int, synthetic: bool) -> None:
    table = _table("model", "patients", "AUROC")
    for score in scores:
        table.add_row(score.model, f"{score.patients:,}", "too few" if score.auroc is None else f"{score.auroc:.3f}")
    Console().print(table)
    kind = "synthetic patients" if synthetic else "patients"
    print(f"Scored on {unseen:,} {kind} whom no site holds. A site alone fits a tuned logistic regression.")


def _table(first: str, *numeric: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column(first, no_wrap=True)
    for heading in numeric:
        table.add_column(heading, justify="right")
    return table


def _traffic(up: int, down: int) -> str:
    return f"{up / 1e6:,.1f} MB up and {down / 1e6:,.1f} MB down"
