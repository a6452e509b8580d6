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
    """Returns where the site keeps its copy of the encoder that `notes` pins."""
    return site / "encoders" / notes.digest


def install_encoder(site: Path, study: Study, data_set: DataSet, source: str | None) -> None:
    """Installs the encoder that a study needs for this data set, if it needs one. See `install_copy`."""
    if (notes := study.embedded_notes) and data_set.notes:
        install_copy(site, notes, source)


def install_copy(site: Path, notes: Notes, source: str | None) -> None:
    """Copies the encoder that `notes` pins into the site's folder, from `source` if that is given.

    It is tried here, so that a run does not fail on it later.
    """
    from wardfed.modalities.clinical.encoder import NoteEncoder

    folder = encoder_folder(site, notes)
    files = EncoderFiles.pinned_by(notes, str(folder) if folder.exists() else source)
    NoteEncoder(files)
    if not folder.exists():
        files.copy_to(folder)


def installed_encoder(site: Path, study: Study, data_set: DataSet) -> NoteEncoder | None:
    """Loads the site's copy of a study's encoder, or returns None if no notes of this data set are embedded."""
    if not ((notes := study.embedded_notes) and data_set.notes):
        return None
    from wardfed.modalities.clinical.encoder import NoteEncoder

    return NoteEncoder(EncoderFiles(encoder_folder(site, notes)).checked(notes))
