"""Keeps notes of given classes out of every study. Each note is judged alone, by a model that the site has pinned."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from wardfed.errors import UserError
from wardfed.study.variables import Notes
from wardfed.study_files.encoder_files import EncoderFiles
from wardfed_client.config import DataSet, ScreenSettings
from wardfed_client.records.encoders import encoder_folder, install_copy

if TYPE_CHECKING:  # Models bring torch, which a site without a screen must not wait for.
    from wardfed.results.model import TrainedModel

_TRIAL = "The patient slept well. She went home on the third day."


class ScreenFault(UserError):
    """The screen cannot be used. That follows from the settings and the model alone, so it may be logged."""


class NoteScreen:
    """The site's pinned model, which decides for each note whether studies may read it."""

    def __init__(self, site: Path, settings: ScreenSettings) -> None:
        """Whatever can be wrong with it shows here, before any note is seen."""
        from wardfed.modalities.clinical.encoder import NoteEncoder
        from wardfed.modalities.documents.screening import Screen

        try:
            model, notes = _pinned_model(site, settings)
            if not (folder := encoder_folder(site, notes)).exists():
                raise UserError("Its text encoder is not here yet. Run `wardfed site check`, which fetches it.")
            self._screen = Screen(model, NoteEncoder(EncoderFiles(folder).checked(notes)))
            if not self._screen.judge(_TRIAL):
                raise UserError("Its model gives no answer for a plain sentence. Train it again.")
        except UserError as error:
            raise ScreenFault(f"The screen for notes cannot be used. {error}") from None
        self._kept_out = {name.casefold() for name in settings.keep_out}
        self._passed: dict[bytes, bool] = {}

    def passes(self, note: str | None) -> bool:
        """Says whether studies may read a note. One that cannot be judged is kept out."""
        if note is None:
            return False
        key = hashlib.sha256(note.encode()).digest()
        if key not in self._passed:
            try:
                verdict = self._screen.judge(note)
            except Exception:  # An error that some word sets off would tell that a note has that word.
                verdict = None
            self._passed[key] = verdict is not None and verdict.label.casefold() not in self._kept_out
        return self._passed[key]


def install_screen(site: Path, data_set: DataSet, encoder: str | None) -> None:
    """Fetches the encoder of the data set's screen, if it has one. The service never does that itself."""
    if data_set.screen:
        install_copy(site, _pinned_model(site, data_set.screen)[1], encoder)


def _pinned_model(site: Path, settings: ScreenSettings) -> tuple[TrainedModel, Notes]:
    from wardfed.modalities.documents.screening import screening_classes
    from wardfed.results.model import TrainedModel

    model = TrainedModel.load(folder := site / settings.model)
    classes = screening_classes(model.study)
    if model.digest.hex() != settings.digest:
        raise UserError(
            f"The model in {folder} is not the one that screen.digest pins. If it is the one that you want, "
            f'set digest = "{model.digest.hex()}".'
        )
    if model.privacy is None and not settings.trained_on_public_data:
        raise UserError(
            f"No ε covers the model in {folder}, so through it one patient's notes could decide which of another's "
            "are used. Train it with privacy or, if all its training data was public, set "
            "screen.trained_on_public_data = true."
        )
    if unknown := [name for name in settings.keep_out if name.casefold() not in map(str.casefold, classes)]:
        raise UserError(f"screen.keep_out names {unknown[0]!r}, and the model's classes are: {', '.join(classes)}.")
    assert model.study.variables.notes is not None
    return model, model.study.variables.notes
