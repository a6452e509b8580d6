"""`wardfed screen`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from wardfed.errors import UserError
from wardfed.terminal.options import EncoderFolder
from wardfed.terminal.printing import escape_terminal


def screen(
    model_folder: Annotated[Path, typer.Argument(metavar="MODEL", help="A model folder of document-sensitivity.")],
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A text file or mail, or a folder of them.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv|.json", help="Write the results here, and show only the counts.")
    ] = None,
    sentences: Annotated[int, typer.Option(min=0, max=20, help="How many of the weightiest to give.")] = 3,
    encoder: EncoderFolder = None,
) -> None:
    """Label documents as public, private or confidential, with the sentences that weighed most."""
    from wardfed.data.files.discovery import files_under
    from wardfed.modalities.clinical.encoder import encoder_for
    from wardfed.modalities.documents.screened_files import ScreenedFile, check_replaceable, write_screened
    from wardfed.modalities.documents.screening import Screen, screening_classes
    from wardfed.reporting.notation import TRAINED_WITHOUT_PRIVACY
    from wardfed.results.model import TrainedModel

    if not path.exists():
        raise UserError(f"{path} does not exist. Give a text file or mail, or a folder of them.")
    if out:
        check_replaceable(out)
    paths = [one for one in files_under(path, hidden=True) if not (out and out.exists() and _same(one, out))]
    if not paths:
        raise UserError(f"{path} holds no file.")
    model = TrainedModel.load(model_folder)
    classes = screening_classes(model.study)
    text_encoder = encoder_for(model.study, encoder)
    assert text_encoder is not None
    classifier, files = Screen(model, text_encoder), []
    for one in paths:
        files.append(file := ScreenedFile.of(one, classifier, sentences))
        if not (out and file.verdict):
            file.show()
    if out:
        write_screened(out, files, classes, sentences)
    counts = Counter(file.label for file in files)
    by_label = ", ".join(f"{count:,} {label}" for label, count in counts.most_common())
    print(f"{escape_terminal(by_label)}.", file=sys.stderr)
    if model.privacy is None:
        print(TRAINED_WITHOUT_PRIVACY, file=sys.stderr)
    if not any(file.verdict for file in files):
        raise UserError("No file could be judged. Give UTF-8 text files or mail.")


def _same(path: Path, other: Path) -> bool:
    return path.exists() and path.samefile(other)
