"""`wardfed predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from wardfed.errors import UserError
from wardfed.files import writing_to
from wardfed_coordinator.commands.options import DEFAULT_FORMAT, FormatName


def predict(
    model_folder: Annotated[Path, typer.Argument(metavar="RUN/model", help="A model folder.")],
    data: Annotated[Path, typer.Option(help="The records to score. They need no outcomes.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write id,probability.")],
    format_name: FormatName = DEFAULT_FORMAT,
) -> None:
    """Score records with a trained model."""
    import polars as pl

    from wardfed.data.coverage import unused_codes
    from wardfed.data.features import build_examples
    from wardfed.data.formats import read_events
    from wardfed.models.saved import TrainedModel
    from wardfed_coordinator.display import note_names

    model = TrainedModel.load(model_folder)
    if not _safe_to_overwrite(out):
        raise UserError(f"{out} exists and is not an earlier prediction file. Name another file with --out.")
    events = read_events(data, format_name, labelled=False)
    note_names("the model does not use these codes", unused_codes(events, model.study))
    examples = build_examples(events, model.study)
    if not len(examples):
        raise UserError(f"No patient in {data} has the model's index event, {model.study.task.index_event}.")
    # A spreadsheet would run an id such as =A1 as a formula.
    ids = pl.Series(examples.ids.tolist()).str.replace(r"^([=+\-@\t\r])", "'$1")
    with writing_to(out):
        pl.DataFrame({"id": ids, "probability": model.predict(examples)}).write_csv(out)
    print(f"Wrote {len(examples):,} predictions to {out}.", file=sys.stderr)
    if model.privacy is None:
        print("This model was trained without privacy: no ε covers it.", file=sys.stderr)


def _safe_to_overwrite(path: Path) -> bool:
    """Whether writing over the path loses nothing but earlier predictions."""
    if not path.is_file():
        return True
    with writing_to(path), path.open("rb") as file:
        return file.readline(64).strip() in (b"", b"id,probability")
