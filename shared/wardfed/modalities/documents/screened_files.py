"""What `screen` says of each file, on a terminal and in CSV or JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs

from wardfed.data.files.discovery import SourceFile
from wardfed.data.spreadsheets import as_inert_text
from wardfed.errors import UserError
from wardfed.files import refuse_to_replace, replace_file, writing_to
from wardfed.modalities.documents.files import read_document, shown_name
from wardfed.modalities.documents.screening import Screen, Verdict
from wardfed.terminal.printing import escape_terminal

NOT_JUDGED = "not judged"
_OPENINGS = {".csv": "file,label,note,", ".json": '{"format_version": 1, "files": ['}
_MOST_SHOWN_CHARACTERS = 300


@dataclass(frozen=True, repr=False)
class ScreenedFile:
    """One file's verdict, or why it has none."""

    name: str
    verdict: Verdict | None
    note: str = ""  # Why it has no verdict, or what the verdict passed over.

    @classmethod
    def of(cls, path: Path, screen: Screen, sentences: int) -> "ScreenedFile":
        """Reads and judges a file. A mail with unread attachments gets no verdict: its body says nothing of them."""
        name, document = shown_name(path), read_document(SourceFile(path, path))
        if fault := document.fault or "it has attachments that are not text" * bool(document.unread_parts):
            return cls(name, None, fault)
        if verdict := screen.judge(document.text, sentences):
            return cls(name, verdict, "".join(f"read without {what}" for what in document.omissions))
        return cls(name, None, "the encoder finds no word in it")

    @property
    def label(self) -> str:
        """The predicted class, or "not judged"."""
        return self.verdict.label if self.verdict else NOT_JUDGED

    def show(self) -> None:
        """Prints the file's class and its weightiest sentences, escaped for the terminal."""
        chance = f" {max(self.verdict.probabilities):.0%}" if self.verdict else ""
        print(escape_terminal(f"{self.name}: {self.label}{chance}{f' ({self.note})' * bool(self.note)}"))
        for sentence in self.verdict.sentences if self.verdict else []:
            more = "…" * (len(sentence.text) > _MOST_SHOWN_CHARACTERS)
            print(f"  {sentence.weight:+6.2f}  {escape_terminal(sentence.text[:_MOST_SHOWN_CHARACTERS])}{more}")

    def as_json(self, classes: Sequence[str]) -> dict[str, Any]:
        """Returns the file's entry in the JSON output, with a probability for each of `classes`."""
        verdict = self.verdict
        return {
            "file": self.name,
            "label": self.label,
            "note": self.note,
            "probabilities": verdict and dict(zip(classes, verdict.probabilities, strict=True)),
            "sentences": [vars(sentence) for sentence in verdict.sentences] if verdict else [],
        }


def check_replaceable(path: Path) -> None:
    """Raises UserError unless the path ends in .csv or .json, and is new or an earlier result of `screen`."""
    if not (opening := _OPENINGS.get(path.suffix.lower())):
        raise UserError(f"{path} must end in .csv or .json.")
    refuse_to_replace(path, "result of screen", unless=lambda head: head.startswith(opening.encode()))


def write_screened(path: Path, files: Sequence[ScreenedFile], classes: Sequence[str], sentences: int) -> None:
    """Writes the verdicts as CSV or JSON, by the suffix. Only the owner may read it, since it quotes documents."""
    if path.suffix.lower() == ".json":
        content = json.dumps({"format_version": 1, "files": [file.as_json(classes) for file in files]}) + "\n"
    else:
        content = _table(files, classes, sentences).write_csv()
    with writing_to(path):
        replace_file(path, content.encode())


def _table(files: Sequence[ScreenedFile], classes: Sequence[str], sentences: int) -> pl.DataFrame:
    def row(file: ScreenedFile) -> list[object]:
        chances = file.verdict.probabilities if file.verdict else [None] * len(classes)
        quoted = [escape_terminal(sentence.text) for sentence in file.verdict.sentences] if file.verdict else []
        return [
            escape_terminal(file.name),
            escape_terminal(file.label),
            file.note or None,
            *chances,
            *(quoted + [None] * sentences)[:sentences],
        ]

    schema = dict.fromkeys(("file", "label", "note"), pl.String()) | {
        f"probability {name}": pl.Float32() for name in classes
    }
    quotes = {f"sentence {number}": pl.String() for number in range(1, sentences + 1)}
    table = pl.DataFrame(map(row, files), pl.Schema([*schema.items(), *quotes.items()]), orient="row")
    return table.with_columns(map(as_inert_text, table.select(cs.string())))
