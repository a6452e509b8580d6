"""`wardfed evaluate`."""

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
)
from wardfed.terminal.printing import print_json

if TYPE_CHECKING:
    from wardfed.models.inputs import Examples
    from wardfed.results.model import TrainedModel


def evaluate(
    wanted: Annotated[str, typer.Argument(metavar="MODEL", help="A model folder, or at a site a finished run's name.")],
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="Records with outcomes. [default: the site's held-out patients]")
    ] = None,
    format_name: FormatName = None,
    mapping: MappingFile = None,
    data_set: DataSetName = None,
    encoder: EncoderFolder = None,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """Show a model's exact figures on records at hand. They are not private, and nothing is sent."""
    from wardfed.results.exact_metrics import exact_figures
    from wardfed_client.config import CONFIG_FILE
    from wardfed_client.local_work import held_out_split
    from wardfed_coordinator.report.terminal import show_exact

    if data:
        model, examples = _with_records(Path(wanted), data, format_name, mapping, encoder)
    elif format_name or mapping or not (folder / CONFIG_FILE).exists():
        raise UserError("Give the records with --data, or a site's folder with --dir to use its held-out patients.")
    else:
        model, _, examples = held_out_split(folder, wanted, data_set, encoder)
    found = exact_figures(model, examples)
    if as_json:
        print_json(found)
    else:
        show_exact(found, model.study.task)
        caution = " They flatter the model if it was trained on these patients." * bool(data)
        print(f"These figures are exact, so no ε covers them.{caution}")


def _with_records(
    model_folder: Path, data: str, format_name: str | None, mapping: Path | None, encoder: str | None
) -> tuple[TrainedModel, Examples]:
    from wardfed.checking.problems import problems
    from wardfed.data.cohort.tally import Tally
    from wardfed.data.formats import read_events
    from wardfed.data.mapping import Mapping
    from wardfed.modalities.examples import build_examples
    from wardfed.prediction.predictor import Predictor
    from wardfed_coordinator.display import left_out, show_notes

    predictor, tally = Predictor(model_folder, encoder), Tally()
    events = read_events(data, format_name, mapping=Mapping.at(mapping))
    examples = build_examples(events.parts(), predictor.study, encoder=predictor.encoder, tally=tally)
    show_notes(problems(predictor.study, tally, events.findings))
    show_notes(left_out(tally.excluded))
    return predictor.model, examples
