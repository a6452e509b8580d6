"""`wardfed explain`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from wardfed.terminal.options import EncoderFolder, FormatName, MappingFile

_ROWS_AT_ONCE = 256


def explain(
    model_folder: Annotated[Path, typer.Argument(metavar="RUN/model", help="A model folder.")],
    data: Annotated[str, typer.Option(metavar="PATH", help="The records to explain. They need no outcomes.")],
    format_name: FormatName = None,
    mapping: MappingFile = None,
    encoder: EncoderFolder = None,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="Only this id, as predict writes it. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.csv|.json",
            help="Write every contribution here, and show none. For beats, FILE.html has plots.",
        ),
    ] = None,
) -> None:
    """Show what each variable adds to a prediction, or which rules fired for a heartbeat."""
    from wardfed.data.formats import read_events
    from wardfed.data.mapping import Mapping
    from wardfed.explanation.explainer import PageExplainer
    from wardfed.modalities.modality import modality_of
    from wardfed.prediction.explanation_rows import rows_to_explain
    from wardfed.prediction.predictor import Predictor
    from wardfed_coordinator.display import show_notes
    from wardfed_coordinator.predictions.explanation_file import check_replaceable, write_explanations
    from wardfed_serving.description import summary_of

    predictor = Predictor(model_folder, encoder)
    explainer = modality_of(predictor.study).explainer(predictor.model)
    page = explainer if out and out.suffix.lower() == ".html" and isinstance(explainer, PageExplainer) else None
    if out:
        (page.check_replaceable if page else check_replaceable)(out)
    events = read_events(data, format_name, labelled=False, mapping=Mapping.at(mapping))
    examples = predictor.examples(events, show_notes)
    rows = rows_to_explain(predictor, examples, ids or None)
    warnings = summary_of(predictor.study.name, predictor.model).warnings
    if out and page:
        show_notes(page.write_page(out, examples, rows, warnings, are_chosen=bool(ids)))
    elif out:
        parts = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
        write_explanations(out, (explainer.explain(examples, part) for part in parts))
        print(f"Wrote {len(rows):,} explanations to {out}.", file=sys.stderr)
    else:
        show_notes(explainer.show(examples, rows, are_chosen=bool(ids)))
    show_notes(warnings)
