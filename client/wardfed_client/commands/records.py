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
from wardfed.terminal.printing import print_json

if TYPE_CHECKING:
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
    epochs: Annotated[int, typer.Option(min=1, max=1000, help="At most. It stops once they no longer help.")] = 20,
    encoder: EncoderFolder = None,
    folder: Folder = HERE,
) -> None:
    """Train a finished model further on this site's patients. The result is not private, and stays here."""
    from wardfed.files import make_private_folder
    from wardfed.learning.device import choose_device
    from wardfed.learning.fine_tuning import fine_tune
    from wardfed.results.result import NOT_PRIVATE
    from wardfed_client.folder import SiteFolder
    from wardfed_client.local_work import LocalModel

    local = LocalModel(site := SiteFolder(folder), wanted, data_set)
    training, _ = local.populations(encoder)  # Those held out stay unseen, for `evaluate`.
    tuned = fine_tune(local.model, training, choose_device(site.config().device), epochs)
    print(
        f"Loss on {tuned.held_back:,} patients held back from this training, though not from the shared model's: "
        f"{tuned.loss_before:.4f} with the shared model."
    )
    if not tuned.epochs:
        print("No epoch did better, so nothing was saved. Use the shared model.")
        return
    print(f"After {tuned.epochs} epochs it is {tuned.loss_after:.4f}, which is flattered by choosing the best epoch.")
    make_private_folder(site.tuned)
    tuned.model.save(out := site.tuned / f"{local.run or '_'}.{tuned.model.digest.hex()[:12]}")
    print(f"The model is in {out}. {NOT_PRIVATE}")
    if local.run:
        print("`wardfed evaluate` judges either model on patients whom neither has seen.")
    else:
        print("No run says whom to hold out of these records, so it can be judged only on others.")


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
