"""The site's copies of text encoders. A person's command fetches one; the service never downloads anything."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from wardfed.study.schema import Study
from wardfed.study.variables import Notes
from wardfed.study_files.encoder_files import EncoderFiles
from wardfed_client.config import DataSet

if TYPE_CHECKING:  # It brings torch, which a check of records without notes must not wait for.
    from wardfed.modalities.clinical.encoder import NoteEncoder


def encoder_folder(site: Path, notes: Notes) -> Path:
    return site / "encoders" / notes.digest


def install_encoder(site: Path, study: Study, data_set: DataSet, source: str | None) -> None:
    if (notes := study.embedded_notes) and data_set.notes:
        install_copy(site, notes, source)


def install_copy(site: Path, notes: Notes, source: str | None) -> None:
    """It is tried here, so that a run does not fail on it later."""
    from wardfed.modalities.clinical.encoder import NoteEncoder

    folder = encoder_folder(site, notes)
    files = EncoderFiles.pinned_by(notes, str(folder) if folder.exists() else source)
    NoteEncoder(files)
    if not folder.exists():
        files.copy_to(folder)


def installed_encoder(site: Path, study: Study, data_set: DataSet) -> NoteEncoder | None:
    if not ((notes := study.embedded_notes) and data_set.notes):
        return None
    from wardfed.modalities.clinical.encoder import NoteEncoder

    return NoteEncoder(EncoderFiles(encoder_folder(site, notes)).checked(notes))
