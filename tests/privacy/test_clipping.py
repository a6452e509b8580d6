import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn

from tests.support import busy_weights, study_for
from wardfed.models.backbones.layers import TransformerLayer
from wardfed.models.inputs import summary_width, token_width
from wardfed.models.network import Network
from wardfed.models.weights import set_weights
from wardfed.privacy import clipping
from wardfed.privacy.clipping import clipped_gradient_sum, clipped_row_sum
from wardfed.privacy.layer_gradients import PerSampleGradient

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook")


MODELS = {
    "default": [],
    "wide": ["model.width=96", "model.layers=2", "model.heads=4", "model.fusion=40"],
    "cnn": ["model.kind=cnn", "model.layers=2", "model.fusion=8"],
    "lstm": ["model.kind=lstm", "model.layers=2"],
    "linear": ["model.kind=linear"],
    "dense": ["model.kind=dense", "variables.imputation=mean", "variables.least_correlation=0.1"],
    "hourly": ["task.examples=hourly", "task.token_hours=1", "model.fusion=8"],
    "hourly lstm": ["task.examples=hourly", "task.token_hours=1", "model.kind=lstm"],
    "classes": ["task.kind=multi-class", "task.classes=[1, 2, 3]", "model.fusion=8"],
}


def network_of(name):
    """With three examples for each patient."""
    study = study_for(3, *MODELS[name])
    network = Network(study)
    set_weights(network, busy_weights(study))
    return network, [
        torch.randn(12, 3, summary_width(study)) / 3,
        torch.randn(12, 3, study.task.tokens, token_width(study)),
    ]


class Convolution(nn.Module):
    """A layer that the fast path lacks."""

    def __init__(self):
        super().__init__()
        self.convolve, self.head = nn.Conv1d(3, 4, 2), nn.Linear(4, 1)

    def forward(self, signal):
        return self.head(self.convolve(signal).mean(2)).squeeze(1)


class Reused(nn.Module):
    def __init__(self):
        super().__init__()
        self.twice = nn.Linear(5, 5)

    def forward(self, signal):
        return self.twice(self.twice(signal).tanh()).sum((1, 2))


@pytest.fixture(params=[*MODELS, "convolution", "reused"])
def case(request):
    """Each batch has 12 patients, as many as the transformer has tokens, to catch a swapped axis."""
    torch.manual_seed(0)
    if request.param in ("convolution", "reused"):
        return (Convolution if request.param == "convolution" else Reused)(), [3 * torch.randn(12, 3, 5)]
    return network_of(request.param)


def losses(network, inputs):
    return nn.functional.softplus(network(*inputs)).reshape(len(inputs[0]), -1).sum(1)


def clipped(network, inputs, clip_norm):
    return clipped_gradient_sum(network, lambda: losses(network, inputs), clip_norm)


def assert_near(actual, expected):
    assert (actual - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize("clip_norm", [0.1, 10])
def test_equals_a_loop_over_single_patients(case, clip_norm):
    network, inputs = case
    expected = 0
    for patient in range(12):
        loss = losses(network, [part[patient : patient + 1] for part in inputs]).sum()
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(network.parameters()))])
        expected += gradient * min(1, clip_norm / gradient.norm())
    assert_near(clipped(network, inputs, clip_norm), expected)


@pytest.mark.parametrize("clip_norm", [0.1, 10])
def test_equals_stock_opacus(case, clip_norm):
    network, inputs = case
    ours = clipped(network, inputs, clip_norm)
    hooked = GradSampleModule(network, loss_reduction="sum")
    sgd = torch.optim.SGD(hooked.parameters(), lr=1)
    stock = DPOptimizer(sgd, noise_multiplier=0, max_grad_norm=clip_norm, expected_batch_size=1, loss_reduction="sum")
    losses(hooked, inputs).sum().backward()
    stock.pre_step()
    assert_near(ours, torch.cat([parameter.grad.flatten() for parameter in hooked.parameters()]))


@pytest.mark.parametrize("clip_norm", [0.1, 10])
@pytest.mark.parametrize("extreme", [1e3, 1e12, 1e30, float("nan"), float("inf")])
def test_one_extreme_patient_moves_the_sum_by_at_most_the_norm(case, clip_norm, extreme):
    network, inputs = case
    inputs = [torch.cat([extreme * part[:1], part[1:]]) for part in inputs]
    change = (clipped(network, inputs, clip_norm) - clipped(network, [part[1:] for part in inputs], clip_norm)).norm()
    assert change <= clip_norm * (1.00001 if np.isfinite(extreme) else 1e-5)


def test_tokens_that_cancel_cannot_hide_a_large_gradient_from_the_ghost_norm():
    torch.manual_seed(0)
    layer = nn.Linear(200, 200, bias=False)
    for _ in range(50):
        token, direction = 1e4 * torch.randn(1, 1, 200), torch.randn(200)
        tokens = torch.cat([token, torch.randn(200) - token], dim=1)
        assert clipped_gradient_sum(layer, lambda t=tokens, d=direction: (layer(t) @ d).sum(1), 1.0).norm() <= 1


@pytest.mark.parametrize("name", MODELS)
def test_every_model_takes_the_fast_path(name, monkeypatch):
    monkeypatch.delattr(clipping, "_from_opacus")
    assert clipped(*network_of(name), 1.0).norm() > 0


def test_zero_gradients_cause_no_division_by_zero(case):
    network, inputs = case
    assert not clipped_gradient_sum(network, lambda: 0 * losses(network, inputs), 0.25).any()


@given(arrays(np.float64, (4, 6), elements=st.floats()), st.sampled_from([0.1, 10]))
def test_any_row_moves_a_row_sum_by_at_most_the_norm(rows, clip_norm):
    assert np.linalg.norm(clipped_row_sum(rows, clip_norm) - clipped_row_sum(rows[1:], clip_norm)) <= clip_norm


@pytest.mark.parametrize("tokens", [1, 12, 15, 16])
def test_attention_gives_the_same_while_training_as_while_scoring(tokens):
    """The two take different kernels for few tokens."""
    torch.manual_seed(0)
    layer = TransformerLayer(study_for(3, "model.heads=2").model, causal=False)
    inputs = torch.randn(5, 2, tokens, 16)
    layer.query_key_value.weight.data *= 4  # So that attention is far from uniform.
    with torch.no_grad():
        scored = layer(inputs)
    torch.testing.assert_close(layer(inputs), scored)


@pytest.mark.parametrize("widths", [(200, 40), (40, 200)])
@given(scale=st.integers(-18, 18), seed=st.integers(0, 99))
def test_one_patient_stays_in_the_bound_whichever_factor_takes_the_weight(widths, scale, seed):
    torch.manual_seed(seed)
    layer = nn.Linear(*widths, bias=False)
    tokens, direction = 10.0**scale * torch.randn(1, 3, widths[0]), torch.randn(3, widths[1]) * 10.0 ** (-scale / 2)
    total = clipped_gradient_sum(layer, lambda: (layer(tokens) * direction).sum((1, 2)), 0.1)
    assert total.double().norm() <= 0.1


def test_rounding_does_not_shrink_the_norm_of_a_long_row():
    rows = torch.full((1, 900_000), 0.1)
    assert PerSampleGradient(rows).squared_norms().item() == pytest.approx(
        rows.double().square().sum().item(), rel=2e-6
    )


@pytest.mark.parametrize("tokens", [1, 3])
def test_a_factor_that_underflows_cannot_hide_a_large_gradient(tokens):
    layer, tiny = nn.Linear(200, 200, bias=False), torch.full((1, tokens, 200), 2e-23)
    total = clipped_gradient_sum(layer, lambda: (5e17 * layer(tiny)).sum((1, 2)), 1e-3)
    assert 0 < total.norm() <= 1e-3


def test_one_patient_does_not_change_how_the_others_sum_is_rounded():
    """Each patient's tokens all but cancel, so that the sum's rounding is large beside it."""
    torch.manual_seed(0)
    layer, token = nn.Linear(200, 200, bias=False), 300 * torch.randn(200)
    tokens = torch.stack([token] * 8 + [torch.randn(200) - token] * 8).expand(512, 16, 200)
    direction = torch.randn(200)

    def total(weights):
        return clipped_gradient_sum(layer, lambda: (layer(tokens) @ direction).sum(1) * weights, 1.0)

    first = (torch.arange(512) == 0).float()
    assert (total(torch.ones(512)) - total(1 - first) - total(first)).norm() < 1e-6


@pytest.mark.parametrize("middle", [torch.nn.ReLU(), torch.nn.LayerNorm(3)], ids=["fast path", "Opacus"])
def test_a_pass_frees_its_graph(middle):
    network, made = torch.nn.Sequential(torch.nn.Linear(2, 3), middle, torch.nn.Linear(3, 1)), []

    def losses():
        made.append(weakref.ref(found := network(torch.ones(4, 2))[:, 0]))
        return found

    clipped_gradient_sum(network, losses, 1.0)
    assert [one() for one in made] == [None]
