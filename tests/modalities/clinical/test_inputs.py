import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.learning.wards import ENCODER, multimodal_events, multimodal_study
from tests.services import Services
from tests.support import assert_mistake, wardfed
from wardfed.errors import UserError
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.modalities.clinical.encoder import NoteEncoder
from wardfed.modalities.examples import build_examples
from wardfed.study_files.encoder_files import EncoderFiles
from wardfed.study_files.loading import load_study


@pytest.fixture(scope="module")
def files():
    return EncoderFiles.fetch(ENCODER)


@pytest.fixture(scope="module")
def encoder(files):
    return NoteEncoder(files)


@pytest.mark.long
def test_notes_codes_and_series_each_add_accuracy_under_privacy(files, encoder):
    """The notes of the patients who are scored are worded as no training note is."""
    vectors = {}

    def remembered(notes):
        return np.stack(
            [vectors[note] if note in vectors else vectors.setdefault(note, encoder([note])[0]) for note in notes]
        )

    def auroc(without=None, lacking=()):
        study = multimodal_study(files, without)
        shares = [multimodal_events(2000, seed=site, without="note" * (site in lacking)) for site in range(3)]
        model = train_in_process(Plan.of(study), [build_examples(one, study, encoder=remembered) for one in shares])
        unseen = build_examples(multimodal_events(2000, seed=9, reworded=True), study, encoder=remembered)
        return roc_auc_score(unseen.labels, model.predict(unseen))

    together, without = auroc(), {modality: auroc(modality) for modality in ("notes", "codes", "series")}
    assert all(together > score + 0.03 for score in without.values()), (together, without)
    assert auroc(lacking=[0]) > without["notes"] + 0.03


def test_a_note_is_read_whole_and_alone(encoder):
    filler = "The patient slept well and ate breakfast. " * 60
    notes = [filler + "Calm. " * 100, filler + "Septic shock, cardiac arrest. " * 40, ""]
    vectors = encoder(notes)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert np.linalg.norm(vectors[0] - vectors[1]) > 0.1
    np.testing.assert_array_equal(encoder(notes[1:2])[0], vectors[1])


def test_an_encoder_that_is_not_the_pinned_one_is_refused(files, tmp_path):
    notes = multimodal_study(files).variables.notes
    files.copy_to(tmp_path / "copy")
    assert EncoderFiles.pinned_by(notes, str(tmp_path / "copy")).digest == notes.digest
    with (tmp_path / "copy/config.json").open("a") as config:
        config.write(" ")
    with pytest.raises(UserError, match="not the one that the study pins"):
        EncoderFiles.pinned_by(notes, str(tmp_path / "copy"))
    pinned = load_study("icu-mortality", [f"variables.notes.encoder={ENCODER}"]).variables.notes
    assert (pinned.digest, pinned.width) == (files.digest, 384)


def test_a_tokenizer_that_could_fail_on_a_chosen_word_is_refused(files, tmp_path):
    files.copy_to(tmp_path / "copy")
    tokenizer = json.loads((path := tmp_path / "copy/tokenizer.json").read_text())
    replacing = {"type": "Replace", "pattern": {"Regex": "^(?=.*HIV)"}, "content": "x"}
    for normalizer in (replacing, {"type": "Sequence", "normalizers": [replacing]}):
        path.write_text(json.dumps(tokenizer | {"normalizer": normalizer}))
        with pytest.raises(UserError, match="not a plain WordPiece"):
            NoteEncoder(EncoderFiles(tmp_path / "copy"))


@pytest.mark.long
def test_sites_embed_notes_with_their_own_copy_and_one_gives_none(files, tmp_path):
    study, events = multimodal_study(files, training={"rounds": 3}), multimodal_events(90)
    with Services(tmp_path, study, events) as services:
        for name in study.members[:2]:
            shutil.rmtree(services.folder(name) / "encoders")
        services.configure("site-1", data_sets={"records": {"notes": False}})
        services.reapprove("site-1")
        for name in ("aggregator", "site-1", "site-3"):
            services.start(name)
        Plan.without_privacy(study).result_from(initial_state(study)).save(tmp_path / "blank")
        assert_mistake(services.command("site-2", "site", "finetune", tmp_path / "blank"), "needs 50 patients")
        services.reapprove("site-2")
        services.start("site-2")
        services.run().model.save(tmp_path / "model")
    assert not (services.folder("site-1") / "encoders").exists()
    events.write_parquet(tmp_path / "events.parquet")
    arguments = "--data", tmp_path / "events.parquet", "--format", "events", "--out", tmp_path / "risk.csv"
    copy = services.folder("site-2") / "encoders" / files.digest
    assert "Wrote 90 predictions" in wardfed("predict", tmp_path / "model", *arguments, "--encoder", copy).stderr
