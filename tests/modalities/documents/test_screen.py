import csv
import json
import os
import shutil

import numpy as np
import pytest

from tests.modalities.documents.made_up_documents import SENTENCES, document_study, write_documents
from tests.modalities.documents.test_document_reader import mail
from tests.services import Services
from tests.support import assert_mistake, edit_toml, events_of, study_of, wardfed
from wardfed.data.formats import read_events
from wardfed.modalities.documents.screened_files import ScreenedFile, write_screened
from wardfed.modalities.documents.screening import Screen
from wardfed.modalities.examples import build_examples
from wardfed.results.model import TrainedModel
from wardfed_client.config import DataSet, ScreenSettings
from wardfed_client.records.data_set import Records, quoting_only_to_file
from wardfed_client.records.note_screen import ScreenFault, install_screen

CLINICAL, SPORT = "The patient has a fever and the biopsy showed a tumour of the kidney.", SENTENCES["public"][0]


@pytest.fixture(scope="module")
def screen(model_folder, encoder):
    return Screen(TrainedModel.load(model_folder), encoder)


def test_the_verdict_is_the_prediction(screen, model_folder, encoder):
    model, events = TrainedModel.load(model_folder), events_of((1, 0, "row"), (1, 0, "note", f"{CLINICAL} {SPORT}"))
    predicted = model.predict(build_examples(events, model.study, labelled=False, encoder=encoder))[0]
    np.testing.assert_allclose(screen.judge(f"{CLINICAL} {SPORT}").probabilities, predicted, atol=1e-5)


def test_the_telling_sentence_is_found_among_many(screen):
    filler, telling = "It is so, and that is that. " * 12, " ".join(SENTENCES["confidential"]).replace(". ", ", ")
    verdict = screen.judge(f"{filler}{telling} {filler}", 2)
    assert (verdict.label, verdict.sentences[0].text) == ("confidential", telling)


def test_the_command_names_what_it_cannot_read_and_keeps_text_inert(model_folder, tmp_path):
    message = mail()
    message.add_attachment(b"%PDF-", maintype="application", subtype="pdf")
    (tmp_path / "attached.eml").write_bytes(message.as_bytes())
    (tmp_path / "binary").write_bytes(b"\0\1\2")
    (tmp_path / ".hidden\x1b[2J.txt").write_text(CLINICAL.replace("fever", "fever \x1b[2J\x9b\u202e"))
    (tmp_path / "sport.txt").write_text(SPORT)
    (tmp_path / "gone.txt").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    result = wardfed("screen", model_folder, tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.replace("\n", "").isprintable()
    for line in ("2J.txt: confidential", "sport.txt: public", f"  {SPORT}"):
        assert line in result.stdout
    for name in ("attached.eml", "binary", "gone.txt", "pipe"):
        assert f"{name}: not judged (it " in result.stdout


def test_results_are_safe_in_a_spreadsheet(screen, tmp_path):
    files = [ScreenedFile("=A1.txt", screen.judge(f"=SUM(A1) {CLINICAL}", 2)), ScreenedFile("b", None, "it is odd")]
    for name in ("out.csv", "out.json"):
        write_screened(tmp_path / name, files, screen.classes, 2)
    first, second = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (first["file"], first["label"], first["sentence 1"][:5]) == ("'=A1.txt", "confidential", "'=SUM")
    assert (second["label"], second["probability public"]) == ("not judged", "")
    assert json.loads((tmp_path / "out.json").read_text())["files"][1]["probabilities"] is None


def screen_settings(model_folder):
    digest = TrainedModel.load(model_folder).digest.hex()
    return {"model": str(model_folder), "digest": digest, "keep_out": ["Confidential"], "trained_on_public_data": True}


def screened(model_folder, **changes):
    settings = ScreenSettings(**screen_settings(model_folder) | changes)
    return DataSet(path="events.parquet", format="events", screen=settings, opt_out=False)


def test_a_site_keeps_notes_out_of_every_use(model_folder, tmp_path):
    notes = {1: ("note", SPORT), 2: ("note", CLINICAL), 3: ("Notes", CLINICAL), 4: ("note", "\u200b")}
    rows = ([(who, 0, "start"), (who, 1, "outcome", 1), (who, 0, *note)] for who, note in notes.items())
    events_of(*(row for own in rows for row in own)).write_parquet(tmp_path / "events.parquet")
    install_screen(tmp_path, source := screened(model_folder), None)
    records, notes = Records(tmp_path, source), document_study().variables.notes.model_dump()
    for variables, purpose in (({"notes": notes}, "feasibility"), ({"codes": {"notes": {"buckets": 4}}}, "model")):
        cohort = records.cohort(study_of({"window_hours": 0}, variables, purpose=purpose))
        assert cohort.examples.summaries.any(1).tolist() == [True, False, False, False]
        assert cohort.findings.remarks == ["The screen keeps out 3 of 4 notes."]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"digest": "0" * 64}, "set digest = "),
        ({"trained_on_public_data": False}, "No ε covers the model"),
        ({"keep_out": ["secret"]}, "the model's classes are"),
        ({"model": "nowhere"}, "not a model folder"),
        ({}, "Run `wardfed site check`"),
    ],
)
def test_a_fault_in_the_screen_shows_before_any_record_is_read(model_folder, tmp_path, changes, cause):
    with pytest.raises(ScreenFault, match=cause), quoting_only_to_file(tmp_path):
        Records(tmp_path, screened(model_folder, **changes))


@pytest.mark.long
def test_training_through_real_services_with_a_screen_at_one_site(model_folder, tmp_path):
    study = document_study("training.rounds=3")
    events = read_events(documents := write_documents(tmp_path / "in", 9), "documents").frame()
    (root := tmp_path / "consortium").mkdir()
    with Services(root, study, events) as services:
        shutil.rmtree(services.folder("site-1") / "encoders")
        settings = {"records": {"screen": screen_settings(model_folder)}}
        edit_toml(services.folder("site-1") / "site.toml", data_sets=settings)
        assert_mistake(services.command("site-1", "site", "run"), "screen for notes cannot be used")
        assert "The screen keeps out" in services.command("site-1", "site", "check", "document-sensitivity").stdout
        services.reapprove("site-1")
        for name in ("aggregator", *study.members):
            services.start(name)
        services.run().model.save(tmp_path / "model")
    assert TrainedModel.load(tmp_path / "model").privacy.epsilon <= 1.6
    arguments = "--data", documents, "--format", "documents", "--out", tmp_path / "out.csv"
    assert "Wrote 27 predictions" in wardfed("predict", tmp_path / "model", *arguments).stderr
    assert (tmp_path / "out.csv").read_text().startswith("id,public,private,confidential\ncon0,")


@pytest.mark.long
def test_evaluate_and_export(model_folder, tmp_path):
    result = wardfed(
        "evaluate", model_folder, "--data", write_documents(tmp_path / "in", 4, 1), "--format", "documents"
    )
    assert "confidential" in result.stdout, result.stderr
    result = wardfed("export", model_folder, "--out", tmp_path / "model.onnx")
    assert result.returncode == 0, result.stderr
