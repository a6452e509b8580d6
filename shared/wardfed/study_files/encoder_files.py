"""A pretrained text encoder's files, from a folder or the model hub, known by their digest. They hold no code."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from wardfed.digests import digest_of
from wardfed.errors import UserError
from wardfed.files import read_limited, writing_to
from wardfed.limits import MOST_SETTINGS_BYTES
from wardfed.study.variables import Notes

CONFIG, WEIGHTS, TOKENIZER = _FILES = "config.json", "model.safetensors", "tokenizer.json"


@contextmanager
def needing_the_extra() -> Iterator[None]:
    """Turns an ImportError in its block into a UserError that says to install the `notes` extra."""
    try:
        yield
    except ImportError:
        raise UserError("A study of notes needs the text encoder. Run: pip install 'wardfed[notes]'") from None


@dataclass(frozen=True)
class EncoderFiles:
    """A folder with a text encoder's configuration, weights and tokenizer."""

    folder: Path

    @classmethod
    def fetch(cls, name: str) -> "EncoderFiles":
        """Returns the folder of this name if there is one, and otherwise downloads that model from the hub."""
        if Path(name).is_dir():
            return cls(Path(name))
        with needing_the_extra():
            from huggingface_hub import snapshot_download
        try:
            return cls(Path(snapshot_download(name, allow_patterns=list(_FILES))))
        except Exception as error:  # The hub's client has no one base class for its errors.
            raise UserError(
                f"The encoder {name!r} is not a folder here, and the model hub did not give it "
                f"({type(error).__name__}). Check the name, or give a folder with {', '.join(_FILES)}."
            ) from None

    @classmethod
    def pinned_by(cls, notes: Notes, name: str | None = None) -> "EncoderFiles":
        """Fetches the study's encoder, from `name` if that is given, and checks that it is the pinned one."""
        return cls.fetch(name or notes.encoder).checked(notes)

    def checked(self, notes: Notes) -> "EncoderFiles":
        """Returns these files, or raises UserError unless they have the digest and width that the study pins."""
        if (self.digest, self.width) != (notes.digest, notes.width):
            raise UserError(f"The encoder in {self.folder} is not the one that the study pins. Get a copy of that one.")
        return self

    @cached_property
    def digest(self) -> str:
        """The hash of all three files, in hexadecimal."""
        digests = []
        for name in _FILES:
            try:
                with (self.folder / name).open("rb") as file:
                    digests.append(hashlib.file_digest(file, "sha256").digest())
            except OSError:
                raise UserError(f"The encoder in {self.folder} has no readable {name}.") from None
        return digest_of("encoder", *digests).hex()

    @cached_property
    def config(self) -> dict[str, Any]:
        """The contents of `config.json`."""
        try:
            return dict(json.loads(read_limited(self.folder / CONFIG, MOST_SETTINGS_BYTES)))
        except (ValueError, TypeError, RecursionError):
            raise UserError(f"{self.folder / CONFIG} is damaged.") from None

    @property
    def width(self) -> Any:
        """The width of an embedding as the configuration states it, or None if it states none."""
        return self.config.get("hidden_size", self.config.get("dim"))

    def copy_to(self, folder: Path) -> None:
        """Copies the files into a new folder, which appears whole or not at all."""
        with writing_to(folder), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch) / "draft").mkdir()
            for name in _FILES:
                shutil.copyfile(self.folder / name, draft / name)
            draft.rename(folder)
