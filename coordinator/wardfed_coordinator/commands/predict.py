"""`wardfed predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from wardfed.terminal.options import EncoderFolder, FormatName, MappingFile


def predict(
    model_folder: Annotated[Path, typer.Argument(metavar="RUN/model", help="A model folder.")],
    data: Annotated[str, typer.Option(metavar="PATH", help="The records to score. They need no outcomes.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write the predictions.")],
    format_name: FormatName = None,
    mapping: MappingFile = None,
    encoder: EncoderFolder = None,
) -> None:
    """Score records with a trained model."""
    from wardfed.data.formats import read_events
    from wardfed.data.mapping import Mapping
    from wardfed.prediction.predictor import Predictor
    from wardfed.reporting.notation import TRAINED_WITHOUT_PRIVACY
    from wardfed_coordinator.display import show_notes
    from wardfed_coordinator.predictions.prediction_file import check_replaceable, write_predictions

    predictor = Predictor(model_folder, encoder)
    check_replaceable(out, predictor.study.task)
    events = read_events(data, format_name, labelled=False, mapping=Mapping.at(mapping))
    examples = predictor.examples(events, show_notes)
    written = write_predictions(out, predictor.study.task, examples, predictor.predict(examples), events.findings)
    print(f"Wrote {written:,} predictions to {out}.", file=sys.stderr)
    if predictor.model.privacy is None:
        print(TRAINED_WITHOUT_PRIVACY, file=sys.stderr)
