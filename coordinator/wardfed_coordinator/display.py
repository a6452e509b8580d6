"""What the commands show on a terminal."""

from __future__ import annotations

import math
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from wardfed.history import History
from wardfed.privacy.units import SMALLER_UNITS
from wardfed.reporting.exhibits import Estimate, Section
from wardfed.reporting.notation import Notation, Verdict
from wardfed.results.result import NOT_PRIVATE
from wardfed.securesum.ckks import SUM_BLOCK_BYTES, UPLOAD_BLOCK_BYTES
from wardfed.terminal.printing import escape_terminal, print_table
from wardfed_coordinator.report import joining
from wardfed_coordinator.runs.outputs import Outcome

if TYPE_CHECKING:
    from wardfed.learning.plan import Plan
    from wardfed.study.schema import Study


@contextmanager
def progress_bar(sums: int, *, quiet: bool = False) -> Iterator[Callable[[int], None]]:
    """Shows a bar on standard error unless `quiet`, and yields a function that takes the number of sums done."""
    if quiet:
        yield lambda done: None
        return
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task("Private sums", total=sums)
        yield lambda done: progress.update(task, completed=done)


def show_plan(plan: Plan) -> None:
    """Prints what a study would cost: its size, traffic and privacy, and the noise of each release."""
    study, privacy, sites = plan.study, plan.privacy, len(plan.study.members)
    assert privacy is not None
    blocks, write = sites * sum(plan.blocks), Notation(study)
    print(f"Study     {study.name}, digest {study.digest.hex()}")
    print(f"Sites     {sites}, of which a round needs {study.least_roster}")
    if study.trains:
        print(f"Model     {study.model_name}, {plan.parameters:,} parameters")
        trees = f", after {study.trees.rounds} for the trees" if study.trees else ""
        print(f"Training  {study.training.algorithm}, {study.training.rounds} rounds{trees}")
    if study.evaluates:
        share = f"{100 * study.evaluation.holdout:g}%"
        print(f"Held out  about {share} of the {write.held_out}s, for the evaluation alone")
    print(f"Traffic   about {_traffic(blocks * UPLOAD_BLOCK_BYTES, blocks * SUM_BLOCK_BYTES)}, for all sites")
    print(f"Privacy   ε = {privacy.epsilon:g} and δ = {privacy.delta:g} per {privacy.unit}, for the whole study,")
    print(f"          against the aggregator together with up to {privacy.colluders} of the sites")
    if privacy.colluders == 0:
        print("          Every site knows its own noise, so this ε does not hold against the sites themselves.")
    if study.exposes_updates:
        print("          With so few sites, the others could work out one site's update: only ε protects it.")
    if meaning := SMALLER_UNITS.get(privacy.unit):
        _show_indented(f'{meaning} Each site must list "{privacy.unit}" in policy.units, and a person must approve.')
    for caution in filter(
        None, [write.modality.unit_caution, *(study.analysis.cautions(study) if study.analysis else [])]
    ):
        _show_indented(caution)
    sums, rows = {private_sum.release.name: private_sum for private_sum in plan.sums}, []
    for release in privacy.releases:
        private_sum = sums[release.name]
        per_site = private_sum.quantizer(sites).share_deviation or private_sum.full_deviation
        figures = release.count, release.sample_rate, release.noise_multiplier, private_sum.clip_norm
        rows.append(
            [
                release.name,
                release.population if study.trains else "all",
                *(f"{figure:g}" for figure in figures),
                f"{per_site:.4g}",
            ]
        )
    print()
    print_table(["release", write.members, "count", "sample rate", "multiplier", "clip norm", "noise per site"], rows)
    if study.trains and not study.training.clip_norm:
        print("The run sets the gradient's clip norm from its statistics. That row is in units of it.")


def show_outcome(outcome: Outcome) -> None:
    """Prints who took part in a finished run, its main figures, and the privacy that it spent."""
    study, privacy = outcome.result.study, outcome.result.privacy
    how = f"{_traffic(outcome.bytes_up, outcome.bytes_down)}, encrypted" if outcome.bytes_up else "in one process"
    did = f"trained for {outcome.rounds} rounds" if study.trains else "added up their counts"
    attendance = outcome.attendance
    print(f"{len(attendance.sites)} sites {did} in {outcome.seconds:.1f} s ({how}).")
    for absence in attendance.absences():
        print(absence)
    if not study.trains:
        _show_findings(outcome.findings, study, len(attendance.sites))
    elif outcome.evaluation:
        _show_evaluation(outcome, outcome.evaluation)
    else:
        print("The model was not evaluated. `wardfed evaluate` judges it on records that it was not trained on.")
    if outcome.comparison:
        _show_comparison(outcome, outcome.comparison)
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
    """Prints each note on standard error."""
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)


def left_out(by_reason: Mapping[str, int]) -> list[str]:
    """Returns a sentence for each reason for which examples were left out, with their number."""
    return [f"{count:,} examples are left out: {reason}." for reason, count in by_reason.items()]


def _show_indented(text: str) -> None:
    print(textwrap.indent(textwrap.fill(text, 90), " " * 10))


def _show_findings(findings: Mapping[str, Any], study: Study, sites: int) -> None:
    from wardfed.analyses.analysis import analysis_of

    write, analysis = Notation(study), analysis_of(study)
    assert analysis is not None
    _show_verdict(analysis.verdict(findings, sites, write))
    _show_sections(analysis.sections(findings, write))


def _show_evaluation(outcome: Outcome, evaluation: Mapping[str, Any]) -> None:
    """The tables come first, so that the verdict is still in view at the end."""
    from wardfed.reporting.evaluation_sections import sections_of
    from wardfed_coordinator.report.verdict import verdict_on

    write = Notation(outcome.result.study)
    if figure := (evaluation["figures"] or {}).get(write.ranking):
        shown = [one for one in sections_of(evaluation, write) if one.key in ("figures", "thresholds", "classes")]
        _show_sections(one._replace(notes=()) for one in shown)
        count = f"{write.estimate('count', evaluation['examples'])} {write.judged(write.example)}s"
        found = f"{write.title(write.ranking)} {write.in_full(write.ranking, figure)}, on about {count}."
        print(f"\n{found} {write.weight_of_a_patient}".rstrip())
    _show_verdict(verdict_on(write.study, outcome.summary()))
    if figure and not outcome.comparison:
        print(joining.how_to_find_out(write))


def _show_comparison(outcome: Outcome, comparison: Mapping[str, Any]) -> None:
    write = Notation(outcome.result.study)
    found = f"{joining.headline(comparison)}. {joining.reason(comparison, write)}"
    notes = [
        f"These figures are exact, on {comparison['held_out_patients']:,} held-out {write.members}: not covered by ε.",
        joining.why_figures_differ(comparison, outcome.evaluation, write, bool(outcome.result.privacy)),
    ]
    _show_sections([Section("comparison", "", found, [joining.table_of(comparison, write)], notes=notes)])


def _show_verdict(verdict: Verdict) -> None:
    print(*map(escape_terminal, [f"{verdict.headline}. {verdict.reason}", *verdict.cautions]), sep="\n")


def _show_sections(sections: Iterable[Section]) -> None:
    for section in sections:
        print(f"\n{escape_terminal(section.introduction)}")
        for table in section.tables:
            if table.caption:
                print(escape_terminal(table.caption))
            print_table(list(map(escape_terminal, table.headings)), (list(map(_as_text, row)) for row in table.rows))
        for note in section.notes:
            print(escape_terminal(note))


def _as_text(cell: str | Estimate) -> str:
    return escape_terminal(cell if isinstance(cell, str) else f"{cell.text} ({cell.ends})" if cell.ends else cell.text)


def _traffic(up: int, down: int) -> str:
    return f"{up / 1e6:,.1f} MB up and {down / 1e6:,.1f} MB down"
