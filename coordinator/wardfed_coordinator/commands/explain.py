"""`wardfed explain`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wardfed.terminal.options import EncoderFolder, FormatName, MappingFile

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from wardfed.models.inputs import Examples
    from wardfed.prediction.predictor import Predictor

_MOST_SHOWN, _MOST_ON_A_PAGE = 10, 40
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
    from wardfed.modalities.ecg.explanation import explainer_for
    from wardfed.modalities.ecg.view import check_page_replaceable
    from wardfed.prediction.explanation_rows import rows_to_explain
    from wardfed.prediction.predictor import Predictor
    from wardfed_coordinator.display import show_notes
    from wardfed_coordinator.predictions.explanation_file import check_replaceable, write_explanations
    from wardfed_serving.description import standing_of

    predictor = Predictor(model_folder, encoder)
    is_page = bool(out and out.suffix.lower() == ".html" and predictor.study.variables.beats)
    if out:
        (check_page_replaceable if is_page else check_replaceable)(out)
    events = read_events(data, format_name, labelled=False, mapping=Mapping.at(mapping))
    examples = predictor.examples(events, show_notes)
    rows = rows_to_explain(predictor, examples, ids or None)
    warnings = standing_of(predictor.study.name, predictor.model).warnings
    if out and not is_page:
        explainer = explainer_for(predictor.model)
        parts = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
        write_explanations(out, (explainer.explain(examples, part) for part in parts))
        print(f"Wrote {len(rows):,} explanations to {out}.", file=sys.stderr)
    elif predictor.study.variables.beats:
        show_notes(_show_beats(predictor, examples, rows, bool(ids), out, warnings))
    else:
        show_notes(_show(predictor, examples, rows, bool(ids)))
    show_notes(warnings)


def _show(predictor: Predictor, examples: Examples, rows: NDArray[np.intp], are_chosen: bool) -> list[str]:
    """Returns a note on what is not shown."""
    from wardfed.explanation.explainer import Explainer
    from wardfed.explanation.view import CAUTION, show_explanation
    from wardfed.prediction.explanation_rows import last_hours

    rows = last_hours(examples, rows) if predictor.study.task.is_hourly else rows
    shown = rows if are_chosen else rows[:_MOST_SHOWN]
    for explanation in Explainer(predictor.model).explain(examples, shown):
        show_explanation(explanation, predictor.model)
    print(CAUTION)
    note = f"These are the first {_MOST_SHOWN} of {len(rows):,}. Choose with --id, or give --out for all."
    return [note] * (len(shown) < len(rows))


def _show_beats(
    predictor: Predictor,
    examples: Examples,
    rows: NDArray[np.intp],
    are_chosen: bool,
    page: Path | None,
    warnings: list[str],
) -> list[str]:
    """Returns a note on what is not shown."""
    from wardfed.explanation.view import CAUTION
    from wardfed.modalities.ecg.explanation import BeatExplainer, in_turns
    from wardfed.modalities.ecg.view import show_beat, write_page

    shown = rows
    if not are_chosen:
        shown = rows[in_turns(predictor.predict(examples)[rows].argmax(1))[: _MOST_ON_A_PAGE if page else _MOST_SHOWN]]
    beats = BeatExplainer(predictor.model).in_full(examples, sorted(shown))
    if page:
        write_page(page, beats, predictor.study.name, warnings)
        print(f"Wrote {len(beats):,} explanations to {page}.", file=sys.stderr)
    else:
        for beat in beats:
            show_beat(beat)
        print(CAUTION)
    note = (
        f"These are {len(shown)} of {len(rows):,} beats, the first of each predicted class. "
        "Choose with --id, or give --out FILE.csv for all."
    )
    return [note] * (len(shown) < len(rows))
