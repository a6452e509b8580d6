"""`wardfed site baseline`: the best that a hospital can do alone."""

from pathlib import Path
from typing import Annotated

import typer

from wardfed.errors import UserError
from wardfed.terminal.options import HERE, AsJson, DataSetName, EncoderFolder, Folder, MappingFile
from wardfed.terminal.printing import print_json
from wardfed_client.baseline.deadline import Deadline

_FOLDS, _REPEATS = 5, 3
_MANY_ROWS = 10_000  # With more, repeats hardly differ, and the time is better spent on one.
_TRIALS_PER_FOLD, _TRIALS_AT_A_SITE = 32, 96


def baseline(
    wanted: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="A finished run's name, or a model folder.")
    ] = None,
    data_set: DataSetName = None,
    encoder: EncoderFolder = None,
    data: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Cross-validate on this table, and need no site.")
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="The table's column of classes.")] = None,
    id_column: Annotated[
        str | None, typer.Option("--id", metavar="COLUMN", help="The patient's id. [default: by its usual names]")
    ] = None,
    mapping: MappingFile = None,
    folds: Annotated[int | None, typer.Option(min=2, max=10, help=f"For a table. [default: {_FOLDS}]")] = None,
    repeats: Annotated[
        int | None, typer.Option(min=1, max=100, help=f"For a table. [default: {_REPEATS}, or 1 if it is large]")
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(min=0, help=f"The swarm's, at most. [default: {_TRIALS_AT_A_SITE}, or {_TRIALS_PER_FOLD} a fold]"),
    ] = None,
    seconds: Annotated[
        int, typer.Option(min=1, max=10**6, help="The time budget, after a site's records are read.")
    ] = 300,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="For the folds, the forest and the swarm.")] = 0,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """Train a stacked ensemble here alone, and show it beside the federated model. It spends and sends nothing."""
    if wanted and not any((data, label, id_column, mapping, folds, repeats)):
        from wardfed_client.baseline.joining import compare
        from wardfed_client.baseline.view import joining_json, show_joining
        from wardfed_client.local_work import held_out_split

        model, training, held_out = held_out_split(folder, wanted, data_set, encoder)
        trials = _TRIALS_AT_A_SITE if trials is None else trials
        joining = compare(model, training, held_out, trials, Deadline.after(seconds), seed)
        if as_json:
            print_json(joining_json(joining))
        else:
            show_joining(joining, is_binary=model.study.task.outputs <= 2)
    elif data and label and not any((wanted, data_set, encoder)):
        deadline = Deadline.after(seconds)
        from wardfed.data.mapping import Mapping
        from wardfed_client.baseline.cross_validation import Plan, cross_validate
        from wardfed_client.baseline.labelled_table import read_labelled_table
        from wardfed_client.baseline.view import show_cross_validation, show_table, table_json

        table = read_labelled_table(data, label, id_column, Mapping.at(mapping))
        repeats = repeats or (1 if len(table.rows) > _MANY_ROWS else _REPEATS)
        plan = Plan(folds or _FOLDS, repeats, _TRIALS_PER_FOLD if trials is None else trials, seed)
        if not as_json:
            show_table(table)
        result = cross_validate(table.rows, plan, deadline)
        if as_json:
            print_json(table_json(table, plan, result))
        else:
            show_cross_validation(table, plan, result)
    else:
        raise UserError(
            "Give either MODEL, or --data TABLE with --label COLUMN. "
            "--data-set and --encoder go with a model; --id, --mapping, --folds and --repeats with a table."
        )
