"""`wardfed predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from wardfed.errors import UserError
from wardfed_coordinator.commands.options import EncoderFolder, FormatName, MappingFile


def predict(
    model_folder: Annotated[Path, typer.Argument(metavar="RUN/model", help="A model folder.")],
    data: Annotated[str, typer.Option(metavar="PATH", help="The records to score. They need no outcomes.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write the predictions.")],
    format_name: FormatName = None,
    mapping: MappingFile = None,
    encoder: EncoderFolder = None,
) -> None:
    """Score records with a trained model."""
    from wardfed.data.check import problems
    from wardfed.data.features import build_examples
    from wardfed.data.formats import read_events
    from wardfed.data.mapping import Mapping
    from wardfed.data.tally import Tally
    from wardfed.models.encoder import encoder_for
    from wardfed.models.saved import TrainedModel
    from wardfed_coordinator.display import show_notes
    from wardfed_coordinator.prediction_file import check_replaceable, write_predictions

    model, tally = TrainedModel.load(model_folder), Tally()
    study = model.study
    model.check_trained()
    check_replaceable(out, study.task)
    embed = encoder_for(study, encoder)
    events = read_events(data, format_name, labelled=False, mapping=Mapping.at(mapping))
    examples = build_examples(events.parts(), study, labelled=False, encoder=embed, tally=tally)
    show_notes(problems(study, tally, events.findings))
    show_notes(f"{count:,} examples are not scored: {reason}." for reason, count in tally.excluded.items())
    if not len(examples):
        raise UserError(
            f"No patient in these records has the model's index event, {study.task.index_event}, and meets its rules."
        )
    if not tally.values.total():
        raise UserError("These records have no value that the model reads. Check the format and the mapping.")
    if tally.without_index:
        show_notes([f"{tally.without_index:,} patients are not scored: they have no {study.task.index_event}."])
    write_predictions(out, study.task, examples, model.predict(examples))
    print(f"Wrote {len(examples):,} predictions to {out}.", file=sys.stderr)
    if model.privacy is None:
        print("This model was trained without privacy: no ε covers it.", file=sys.stderr)
