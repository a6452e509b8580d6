import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.modalities.documents.made_up_documents import SENTENCES, document_study
from tests.support import busy_weights, events_of
from wardfed.data.cohort.tally import Tally
from wardfed.errors import UserError
from wardfed.modalities.documents.encoder import DocumentEncoder
from wardfed.modalities.documents.features import TOO_LONG
from wardfed.modalities.documents.settings import MOST_DOCUMENT_CHARACTERS
from wardfed.modalities.documents.tiers import inputs_of
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import summary_width, token_shape, values_per_example, values_per_patient
from wardfed.models.network import Network
from wardfed.models.weights import set_weights
from wardfed.privacy import clipping
from wardfed_client.config import Policy

MODELS = {
    "template": [],
    "deep": ["model.layers=2", "model.mtsan.buckets=0"],
    "words alone": ['model.mtsan.tiers=["words"]'],
    "sections alone": ['model.mtsan.tiers=["sections"]', "model.mtsan.buckets=0"],
    "no tier": ["model.mtsan.tiers=[]"],
}


def network_of(*overrides):
    """Eight patients, as many as there are section nodes, with two documents each. The first is blank."""
    torch.manual_seed(0)
    study = document_study(*overrides)
    network = Network(study)
    set_weights(network, busy_weights(study))
    tokens = torch.randn(8, 2, *token_shape(study)) / 2
    for tier in tokens[..., : sum(study.model.mtsan.nodes), :].split(study.model.mtsan.nodes, -2):
        places, sizes = torch.arange(tier.shape[-2]), torch.randint(1, tier.shape[-2] + 1, (8, 2, 1))
        tier[..., -1] = (places * 3 // sizes + 1) * (places < sizes)
    tokens[0, 0] = 0
    return network, torch.randn(8, 2, summary_width(study)) / 10, tokens


@pytest.mark.parametrize("clip_norm", [0.1, 1000])
@pytest.mark.parametrize("name", MODELS)
def test_the_fast_path_equals_a_loop_over_single_patients(name, clip_norm, monkeypatch):
    monkeypatch.delattr(clipping, "_from_opacus")
    network, summaries, tokens = network_of(*MODELS[name])

    def losses(patients):
        return torch.nn.functional.softplus(network(summaries[patients], tokens[patients])).sum((1, 2))

    expected = 0
    for patient in range(8):
        parts = torch.autograd.grad(losses([patient]).sum(), list(network.parameters()))
        gradient = torch.cat([part.flatten() for part in parts])
        expected += gradient * min(1, clip_norm / gradient.norm())
    found = clipping.clipped_gradient_sum(network, lambda: losses(slice(None)), clip_norm)
    sizes = [parameter.numel() for parameter in network.parameters()]
    for own, wanted in zip(found.split(sizes), expected.split(sizes), strict=True):
        assert wanted.norm() > 0
        assert (own - wanted).norm() <= 1e-3 * wanted.norm()


def test_padding_changes_nothing_and_every_tier_does():
    network, summaries, tokens = network_of("model.layers=2", "model.mtsan.buckets=0")
    outputs, is_padding = network(summaries, tokens), tokens[..., -1] == 0
    other = tokens.clone()
    other[..., :-1][is_padding] = 50
    torch.testing.assert_close(network(summaries, other), outputs)
    for rows in (slice(0, 8), slice(8, 32), slice(32, None)):
        other = tokens.clone()
        other[..., rows, :-1] *= -1
        assert (network(summaries, other) - outputs).abs().max() > 1e-3


def test_the_template_fits_a_default_policy():
    assert values_per_example(document_study()) <= Policy().most_values_per_example
    assert values_per_patient(document_study()) <= Policy().most_values_per_patient


@pytest.mark.parametrize("override", ["task.examples=hourly", "model.mtsan.words=100000", "model.mtsan.keep=0.0"])
def test_a_study_that_the_tiers_cannot_read_is_refused(override):
    with pytest.raises(UserError, match="mtsan"):
        document_study(override)


def test_a_long_document_is_read_to_its_end(encoder):
    filler, ending = ("word" + " " * 60) * 900 + ". " + " ".join(SENTENCES["public"] * 20), SENTENCES["confidential"][1]
    reading = DocumentEncoder(encoder, document_study()).read(text := f"{filler} {ending}")
    assert text[slice(*reading.spans[-1])] == ending
    assert (reading.spans[1:, 0] >= reading.spans[:-1, 1]).all()
    study = document_study()
    (_, whole), (_, cut) = (
        inputs_of(one, study) for one in (reading, DocumentEncoder(encoder, document_study()).read(filler))
    )
    for last in np.cumsum(study.model.mtsan.nodes) - 1:
        assert whole[last, -1] == 8
        assert not np.allclose(whole[last], cut[last])


def test_a_document_past_the_limit_counts_as_missing(encoder):
    events = events_of((1, 0, "row"), (1, 0, "note", "a " * MOST_DOCUMENT_CHARACTERS))
    examples = build_examples(events, document_study(), labelled=False, encoder=encoder, tally=(tally := Tally()))
    assert tally.excluded == {TOO_LONG: 1}
    assert len(examples) == 1
    assert not examples.summaries.any()


@given(
    st.lists(
        st.sampled_from(["a", "Dr. ", "\n\n", "[SEP]", "字", "\x1b", "?! ", "x" * 120, " "]) | st.text(), max_size=9
    )
)
def test_any_text_with_a_word_gives_finite_inputs(encoder, parts):
    if (reading := DocumentEncoder(encoder, document_study()).read(text := "".join(parts))) is None:
        assert not re.search("[a-z]", text)
        return
    mean, tokens = inputs_of(reading, document_study())
    assert np.linalg.norm(mean) == pytest.approx(1, abs=1e-4)
    assert np.isfinite(tokens).all()
    assert len(reading.pieces) >= 6 * (len(reading.spans) - 1)
