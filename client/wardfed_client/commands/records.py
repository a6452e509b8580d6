"""`wardfed site check | finetune`: work on the site's own records, of which nothing leaves."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wardfed.errors import UserError
from wardfed.terminal.options import (
    HERE,
    AsJson,
    DataSetName,
    EncoderFolder,
    Folder,
    FormatName,
    MappingFile,
    Overrides,
)
from wardfed.terminal.printing import print_json, print_table

if TYPE_CHECKING:
    from wardfed.learning.fine_tuning import Tuned
    from wardfed.study.schema import Study
    from wardfed_client.folder import SiteFolder


def check(
    wanted: Annotated[
        str | None,
        typer.Argument(
            metavar="[STUDY]", help="A file, a template or a proposed study. [default: the latest proposed]"
        ),
    ] = None,
    data_set: DataSetName = None,
    data: Annotated[str | None, typer.Option(metavar="PATH", help="Check these records, and need no site.")] = None,
    format_name: FormatName = None,
    mapping: MappingFile = None,
    overrides: Overrides = None,
    encoder: EncoderFolder = None,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """Show how a study would see the records, and every problem with them. It spends and sends nothing."""
    from wardfed.data.formats import format_of
    from wardfed_client.commands.check_view import show_check
    from wardfed_client.config import DataSet, chosen_data_set
    from wardfed_client.folder import SiteFolder
    from wardfed_client.records.data_set import Records
    from wardfed_client.records.note_screen import install_screen

    if data:
        site, folder = None, HERE
        mapping_file = str(mapping) if mapping else None
        source = DataSet(path=data, format=format_of(data, format_name), mapping=mapping_file, opt_out=False)
    elif format_name or mapping:
        raise UserError("--format and --mapping go with --data. A site's own are set in site.toml.")
    else:
        data_sets = (site := SiteFolder(folder)).config().data_sets
        source = data_sets[chosen_data_set(data_sets, data_set)]
    study = _study(wanted, overrides or [], site)
    install_screen(folder, source, encoder)
    cohort = Records(folder, source).cohort(study)
    if as_json:
        print_json(cohort.as_json() | {"opted_out": cohort.found_opt_outs})
    else:
        show_check(cohort)
        if cohort.listed_opt_outs:
            print(f"\n{cohort.found_opt_outs:,} patients have opted out, and are in none of the cohort's figures.")
    if cohort.censoring:
        raise UserError(cohort.censoring)


def finetune(
    wanted: Annotated[str, typer.Argument(metavar="MODEL", help="A finished run's name, or a model folder.")],
    data_set: DataSetName = None,
    epochs: Annotated[int, typer.Option(min=1, max=1000, help="The most epochs of further training.")] = 20,
    encoder: EncoderFolder = None,
    folder: Folder = HERE,
) -> None:
    """Blend a finished model with what this site can learn alone. The result is not private, and stays here."""
    from wardfed.files import make_private_folder
    from wardfed.learning.device import choose_device
    from wardfed.learning.fine_tuning import fine_tune
    from wardfed.results.result import NOT_PRIVATE
    from wardfed_client.folder import SiteFolder
    from wardfed_client.local_work import LocalModel

    local = LocalModel(site := SiteFolder(folder), wanted, data_set)
    training, _ = local.populations(encoder)  # Those held out stay unseen, for `evaluate`.
    tuned = fine_tune(local.model, training, choose_device(site.config().device), epochs)
    _show_tuning(tuned)
    if not tuned.is_new:
        print("Nothing that this site can learn alone improves the shared model, so nothing was saved. Use that model.")
        return
    make_private_folder(site.tuned)
    tuned.model.save(out := site.tuned / f"{local.run or '_'}.{tuned.model.digest.hex()[:12]}")
    print(f"The model is in {out}. {NOT_PRIVATE}")
    if local.run:
        print("`wardfed evaluate` judges either model on patients whom neither has seen.")
    else:
        print("No run says whom to hold out of these records, so it can be judged only on others.")


def _show_tuning(tuned: Tuned) -> None:
    losses = {"shared": tuned.loss_before, "this site's own regression": tuned.loss_alone, "blend": tuned.loss_after}
    print_table(["model", "loss"], ([name, f"{loss:.4f}"] for name, loss in losses.items()))
    print(
        f"\nThe losses are cross-validated on {tuned.judged:,} patients; lower is better. They flatter the shared "
        "model and the blend if the run trained on these patients."
    )
    if tuned.is_shifted:
        print("The shared model was off on average here, so its intercept was moved.")
    if tuned.epochs:
        print(f"Further training clearly helped the shared model, and was kept up to epoch {tuned.epochs}.")
    print(f"The blend is {1 - tuned.own_share:.0%} the shared model and {tuned.own_share:.0%} this site's own.")


def _study(wanted: str | None, overrides: list[str], site: SiteFolder | None) -> Study:
    """What was proposed comes before a template of the same name, since it is what would run."""
    from wardfed.study_files.loading import load_study
    from wardfed_client.decisions import find_study, runs_fitting

    if site and not overrides and not (wanted and Path(wanted).is_file()):
        ledger_state = site.ledger.read()
        if wanted is None and ledger_state.accounts:
            return list(ledger_state.accounts.values())[-1].study
        if wanted and runs_fitting(ledger_state, wanted):
            return find_study(ledger_state, wanted, shown=True).study
    return load_study(wanted or "icu-mortality", overrides)
