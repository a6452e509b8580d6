"""`wardfed export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def export(
    model_folder: Annotated[Path, typer.Argument(metavar="RUN/model", help="A model folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="Where to write the graph.")],
) -> None:
    """Write a trained model as ONNX."""
    from wardfed.prediction.onnx_export import export_onnx
    from wardfed.results.model import TrainedModel
    from wardfed.results.result import NOT_PRIVATE

    model = TrainedModel.load(model_folder)
    difference = export_onnx(model, out)
    print(f"Wrote {out}. On invented inputs, ONNX Runtime is within {difference:.0e} of the model.", file=sys.stderr)
    if model.privacy is None:
        print(NOT_PRIVATE, file=sys.stderr)
