import pytest

from tests.modalities.documents.made_up_documents import document_study, write_documents
from wardfed.data.formats import read_events
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.clinical.encoder import encoder_for
from wardfed.modalities.examples import build_examples


@pytest.fixture(scope="package")
def encoder():
    return encoder_for(document_study())


@pytest.fixture(scope="package")
def model_folder(encoder, tmp_path_factory):
    """Trained without privacy."""
    study = document_study("training.rounds=12", "training.sample_rate=1.0", "evaluation.holdout=0.0", sites=2)
    folder = tmp_path_factory.mktemp("documents")
    examples = build_examples(
        read_events(write_documents(folder / "in", 12), "documents").parts(), study, encoder=encoder
    )
    sites = [examples.take(examples.patients % 2 == site) for site in range(2)]
    train_in_process(Plan.without_privacy(study), sites).save(folder / "model")
    return folder / "model"
