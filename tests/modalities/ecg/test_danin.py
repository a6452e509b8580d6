import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.modalities.ecg.hearts import beat_study, seeded_dropout
from tests.support import busy_weights, study_for
from wardfed.errors import UserError
from wardfed.modalities.ecg.danin import Memberships, Spectrogram
from wardfed.modalities.ecg.measures import MEASURES, RULES, TERMS
from wardfed.modalities.ecg.settings import PATCHES, SAMPLES
from wardfed.models.inputs import summary_width, token_shape
from wardfed.models.network import Network
from wardfed.models.weights import set_weights
from wardfed.privacy import clipping


def network_and_beats(*overrides):
    """As many beats as a branch has tokens, to catch a swapped axis."""
    torch.manual_seed(0)
    network = Network(study := beat_study(*overrides))
    set_weights(network, busy_weights(study))
    inputs = torch.randn(PATCHES, 1, summary_width(study)) / 2, torch.randn(PATCHES, 1, *token_shape(study)) / 4
    return study, network, inputs


@pytest.mark.parametrize("overrides", [[], ["model.width=48", "model.layers=2", "model.heads=3"]])
@pytest.mark.parametrize("clip_norm", [0.1, 1e3])
def test_the_fast_clipped_sum_equals_a_loop_over_single_beats(overrides, clip_norm, monkeypatch):
    """With dropout and jitter on: each pass draws the same, and the loop takes one beat's loss from each."""
    monkeypatch.setattr(clipping, "_from_opacus", None)
    study, network, inputs = network_and_beats(*overrides)

    def losses():
        with seeded_dropout(1):
            return study.task.patient_losses(network(*inputs), (torch.arange(PATCHES) % 4).float()[:, None])

    parameters = list(network.parameters())
    singles = [torch.autograd.grad(losses()[beat], parameters) for beat in range(PATCHES)]
    assert all(any(parts[at].any() for parts in singles) for at in range(len(parameters)))
    flat = [torch.cat([part.flatten() for part in parts]) for parts in singles]
    expected = sum(one * min(1, clip_norm / one.norm()) for one in flat)
    found = clipping.clipped_gradient_sum(network, losses, clip_norm)
    torch.testing.assert_close(found.float(), expected, rtol=1e-3, atol=1e-5 * float(expected.abs().max()))


def test_no_seed_reaches_the_dropout():
    _, network, inputs = network_and_beats()
    first, second = ((torch.manual_seed(0), network(*inputs))[1] for _ in range(2))
    assert not torch.equal(first, second)


def test_a_prediction_has_no_randomness_and_reads_no_other_beat():
    _, network, inputs = network_and_beats()
    assert not torch.equal(network(*inputs), network(*inputs))
    with torch.inference_mode():
        singly = [network(*(part[beat : beat + 1] for part in inputs)) for beat in range(PATCHES)]
        torch.testing.assert_close(network(*inputs), torch.cat(singly))


def test_the_spectrogram_is_torchs_short_time_fourier_transform():
    signal, hop = torch.randn(SAMPLES), SAMPLES // PATCHES
    padded = torch.nn.functional.pad(signal, (hop // 2, hop // 2))
    frames = torch.stft(padded, 2 * hop, hop, window=torch.hann_window(2 * hop), center=False, return_complex=True)
    found = Spectrogram()(signal[None])
    torch.testing.assert_close(found, (frames.abs().square() + 0.1).log().T[:, : found.shape[1]] / 4, atol=1e-4, rtol=0)


@given(st.sampled_from(list(TERMS)), st.lists(st.floats(-100, 100), min_size=4, max_size=4))
def test_a_term_keeps_its_meaning_whatever_is_learnt(name, weights):
    memberships, readings = Memberships(name), TERMS[name].values()
    memberships.tuning.weight.data = torch.tensor(weights[: len(readings) + 1])[:, None]
    summaries = torch.tensor([[MEASURES[name].feature(reading)] * len(MEASURES) for reading in readings])
    assert memberships(summaries).argmax(1).tolist() == list(range(len(readings)))


def test_the_strongest_rule_is_the_one_whose_words_hold():
    reader = network_and_beats()[1].backbone
    for at, terms in enumerate(RULES):
        features = {name: MEASURES[name].feature(TERMS[name][term]) for name, term in zip(TERMS, terms, strict=True)}
        strengths = reader.strengths(torch.tensor([features.get(name, 0.0) for name in MEASURES])).detach()
        assert strengths.argmax() == at
        assert np.isclose(strengths.sum(), 1)


def test_class_weights_scale_each_beats_loss():
    outputs, labels = torch.randn(4, 1, 4), torch.arange(4.0)[:, None]
    weighted, plain = (beat_study(f"task.class_weights={one}").task for one in ([1, 2, 3, 0.5], []))
    tilted = outputs + torch.tensor([1, 2, 3, 0.5]).log()
    ratios = weighted.patient_losses(outputs, labels) / plain.patient_losses(tilted, labels)
    assert ratios.tolist() == pytest.approx([1 / 3, 2 / 3, 1, 0.5 / 3])


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("task.class_weights=[1, 2]", "as many class_weights"),
        ("privacy.unit=patient", "holds for no other unit"),
        ("task.examples=each", "no task.examples"),
        ("model.kind=lstm", "danin"),
        ("model.fusion=0", "model.fusion"),
        ("purpose=feasibility", "purpose"),
        ("variables.categories.gender=[0, 1]", "only variable"),
        ("variables.beats.leads=[]", "leads"),
    ],
)
def test_a_study_that_does_not_suit_beats_is_refused(override, cause):
    with pytest.raises(UserError, match=cause):
        beat_study(override)


@pytest.mark.parametrize("override", ["privacy.unit=beat", "model.kind=danin"])
def test_only_beats_can_have_their_unit_or_network(override):
    with pytest.raises(UserError, match=r"needs (\[variables\.beats\]|a variable that comes in beats)"):
        study_for(3, override, "model.fusion=4")
