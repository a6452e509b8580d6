"""Most tests run on the CPU, and again on a GPU if there is one. With `--noconftest`, none needs polars."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from tests.learning.devices import CASES, LiveBytes, last_sum, needs_a_gpu, random_examples, study_with
from wardfed.learning.device import choose_device
from wardfed.learning.fine_tuning import fine_tune
from wardfed.learning.further_training import train_further
from wardfed.learning.in_process import noised_total
from wardfed.learning.local import LocalData
from wardfed.learning.model_state import load_state
from wardfed.learning.passes import Passes
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.models import batches
from wardfed.privacy.clipping import clipped_gradient_sum
from wardfed.privacy.workload import Workload

CPU = torch.device("cpu")
_NUMBER = {"plausible": [-9, 9]}
_CURVED = {"series": {"x": _NUMBER}, "static": {"z": _NUMBER}}
# Between them they have every kind of sum that trains a model.
STUDIES = {
    "self-set": lambda: study_with({}, {"kind": "linear"}, _CURVED),
    "self-set transformer": lambda: study_with({}, {}, _CURVED),
    "survival": lambda: study_with({"kind": "survival", "horizon_hours": 48}, {"kind": "linear"}, _CURVED),
    "weighted classes": lambda: study_with({"kind": "multi-class", "classes": [1, 2], "class_weights": [1, 2]}, {}),
    "trees": lambda: study_with(
        {"window_hours": 0, "token_hours": None},
        {"kind": "dense"},
        {"imputation": "mean", "static": {"y": _NUMBER, "z": _NUMBER}, "categories": {"c": [0, 1]}},
        trees={"rounds": 2},
    ),
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_a_gpu)])
def device(request):
    return choose_device(request.param)


@pytest.fixture(params=[pytest.param("cuda", marks=needs_a_gpu)])
def gpu(request):
    return choose_device(request.param)


def contribution(study, examples, device):
    private_sum, state = last_sum(study)
    Plan.without_privacy(study).prepare(local := LocalData(study, examples, device))
    return private_sum.contribute(state, local)


def looped_sum(network, losses, clip_norm):
    """One patient at a time."""
    total = 0
    for loss in losses:
        gradient = nn.utils.parameters_to_vector(torch.autograd.grad(loss, list(network.parameters())))
        total += gradient * min(1, clip_norm / gradient.norm())
    return total.numpy()


def assert_near(actual, expected, tolerance=2e-5):
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@needs_a_gpu
def test_a_gpu_is_chosen_unless_the_cpu_is_asked_for():
    assert [choose_device(wanted).type for wanted in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]


@pytest.mark.parametrize("case", CASES)
def test_the_clipped_sum_equals_a_float64_loop_on_the_cpu(device, case):
    study = study_with(*CASES[case], clip_norm=1.0)
    examples = random_examples(study, 12)
    exact = LocalData(study, examples, CPU)
    load_state(last_sum(study)[1], exact.network).double()
    alone = (batch for patient in np.arange(12)[:, None] for batch in exact.batches.of(patient))
    doubled = (batch._make(part.double() for part in batch) for batch in alone)
    expected = looped_sum(exact.network, map(exact.losses, doubled), last_sum(study)[0].gradient_norm)
    assert_near(contribution(study, examples, device), expected, tolerance=1e-4)


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_a_layer_that_goes_to_opacus_equals_a_float64_loop_on_the_cpu(device):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv1d(32, 32, 3), nn.Tanh(), nn.Flatten(), nn.Linear(32 * 6, 1)).to(device)
    signals = torch.randn(12, 32, 8)
    found = clipped_gradient_sum(network, lambda: network(signals.to(device))[:, 0], 1.0).cpu().numpy()
    assert_near(found, looped_sum(network, map(network.cpu().double(), signals.double().split(1)), 1.0))


def test_fedavgs_local_steps_agree_with_the_cpu(device):
    study = study_with({}, {}, algorithm="fedavg", local_epochs=3, proximal=0.1, learning_rate=0.01)
    examples = random_examples(study, 100)
    # Without noise, Adam takes a whole step even where the gradient is only rounding, as for a key's bias.
    assert_near(*(contribution(study, examples, one)[:-1] for one in (device, CPU)), tolerance=0.03)


@pytest.mark.parametrize("case", CASES)
def test_an_empty_site_contributes_zeros(device, case):
    study = study_with(*CASES[case])
    assert not contribution(study, random_examples(study, 0), device).any()


@pytest.mark.parametrize("case", CASES)
def test_no_patient_weighs_more_than_the_clip_norm_even_if_tf32_was_asked_for(device, case):
    study = study_with(*CASES[case], clip_norm=1e-3)
    examples, (private_sum, state) = random_examples(study, 12), last_sum(study)
    for patient in range(12):
        local = LocalData(study, examples.take(examples.patients == patient), device)
        torch.set_float32_matmul_precision("medium")
        assert 0.99e-3 < np.linalg.norm(private_sum.contribute(state, local)) <= 1e-3


@pytest.mark.parametrize("case", CASES)
def test_one_extreme_patient_moves_the_sum_by_at_most_the_clip_norm(device, case):
    study = study_with(*CASES[case], clip_norm=0.1)
    examples = random_examples(study, 12)
    without = contribution(study, examples.take(examples.patients != 5), device)
    for factor in (1e3, 1e12, 1e30, np.inf, np.nan):
        for features in (examples.summaries, examples.tokens):
            features[examples.patients == 5] = np.sign(features[examples.patients == 5]) * factor
        change = np.linalg.norm(contribution(study, examples, device) - without)
        assert change <= 0.1 * (1.0001 if np.isfinite(factor) else 1e-4)


def test_more_sequences_than_a_cuda_grid_holds_go_through_one_pass(device, monkeypatch):
    monkeypatch.setitem(batches._ACTIVATIONS_PER_PASS, "cpu", batches._ACTIVATIONS_PER_PASS["cuda"])
    study = study_with({"examples": "each", "token_hours": 4}, {"width": 4})
    examples = random_examples(study, 1100, lengths=[64])
    assert max(batch.rows.numel() for batch in batches.Batches(study, examples, device).of(np.arange(1100))) > 2**16 - 1
    halves = (contribution(study, examples.take(examples.patients % 2 == half), CPU) for half in (0, 1))
    assert_near(contribution(study, examples, device), sum(halves), tolerance=1e-3)


def peak_bytes(work, device):
    if device.type == "cpu":
        with LiveBytes() as live:
            work()
        return live.peak
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


@pytest.fixture
def no_garbage_collection():
    """Memory that only the collector frees would pile up between its visits."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_garbage_collection")
@pytest.mark.parametrize("case", ["transformer", "wide", "cnn classes", "lstm regression"])
def test_memory_beyond_the_features_does_not_grow_with_the_sample(device, case, monkeypatch):
    monkeypatch.setitem(batches._ACTIVATIONS_PER_PASS, device.type, 2**15)
    study = study_with(*CASES[case])
    private_sum, state = last_sum(study)

    def peak_of(patients):
        local = LocalData(study, random_examples(study, patients, lengths=[4]), device)
        private_sum.contribute(state, local)  # Moves the features, and lets cuBLAS take its workspace.
        return peak_bytes(lambda: private_sum.contribute(state, local), device)

    plenty = batches.Batches(study, random_examples(study, 2000, lengths=[4]), device)
    two_passes = 2 * len(next(plenty.of(np.arange(2000))).rows)
    assert 0 < peak_of(10 * two_passes) <= 1.2 * peak_of(two_passes)  # CUDA's allocator rounds its blocks up.


@pytest.mark.parametrize("algorithm", ["fedsgd", "fedavg"])
def test_sites_on_different_devices_end_with_the_same_bits(device, algorithm):
    study = study_with({}, {}, algorithm=algorithm, sample_rate=0.5, rounds=5)
    plan, examples = Plan.of(study), random_examples(study, 3000)
    sites = [
        plan.prepare(LocalData(study, examples.take(examples.patients % 3 == site), own))
        for site, own in enumerate([device, CPU, device])
    ]
    states = [initial_state(study) for _ in sites]
    for private_sum in plan.sums:
        total = noised_total(private_sum, list(map(private_sum.contribute, states, sites)))
        states = [private_sum.advance(state, total.copy()) for state in states]
    models = [plan.result_from(state) for state in states]
    # The networks that the sites trained with must come to those bits too.
    models += [
        models[0].of(study, plan.privacy, load_state(state, site.network), models[0]._evaluation)
        for state, site in zip(states, sites, strict=True)
    ]
    assert len({model.arrays for model in models}) == 1
    assert np.corrcoef(models[0].predict(examples), examples.labels)[0, 1] > 0.4


def test_fine_tuning_agrees_with_the_cpu(device):
    study = study_with({}, {})
    model, examples = Plan.without_privacy(study).result_from(last_sum(study)[1]), random_examples(study, 300)
    is_held_back = np.isin(np.arange(300), np.random.default_rng(0).permutation(300)[:60])
    (trained, epochs), (expected, _) = (train_further(model, examples, is_held_back, one, 2) for one in (device, CPU))
    assert epochs
    assert_near(trained.predict(examples), expected.predict(examples), tolerance=1e-3)


def patients_of(study, patients):
    examples = random_examples(study, patients)
    if not study.task.needs_baseline:
        return examples
    times = np.random.default_rng(1).uniform(0.01, 1, len(examples)).astype(np.float32)
    return replace(examples, labels=times * (2 * examples.labels - 1))


@pytest.mark.parametrize("name", STUDIES)
def test_every_sum_of_a_study_and_its_fine_tuning_agree_with_the_cpu(gpu, name):
    plan = Plan.of(study := STUDIES[name]())
    examples, state = patients_of(study, 3000), initial_state(study)
    sites = [plan.prepare(LocalData(study, examples, one, patients_of(study, 300))) for one in (gpu, CPU)]
    for private_sum in plan.sums:
        assert private_sum.seconds(state, sites[0]) > 0
        found, expected = (private_sum.contribute(state, site) for site in sites)
        assert np.linalg.norm(found - expected) <= 1e-4 * max(np.linalg.norm(expected), private_sum.clip_norm)
        state = private_sum.advance(state, noised_total(private_sum, [found] * 3))
    tuned, expected = (fine_tune(plan.result_from(state), examples, one, 2).model for one in (gpu, CPU))
    assert_near(tuned.predict(examples), expected.predict(examples), tolerance=1e-2)


def with_weights(study, examples, device):
    load_state(last_sum(study)[1], (local := LocalData(study, examples, device)).network)
    return local


@pytest.mark.parametrize("case", CASES)
def test_a_patients_gradient_has_the_same_bits_whoever_else_is_in_the_pass(gpu, case):
    """The others have no label, so they go through the network and add exactly nothing."""
    study = study_with(*CASES[case])
    examples = random_examples(study, 192, lengths=[2])
    local, length = with_weights(study, examples, gpu), int(examples.sizes()[0])
    for slot in (0, 77, 191):
        is_own = np.arange(192) == slot
        alone = local._clipped_sum(0.1, local.batches.gathered(np.where(is_own, 0, batches.BLANK), length))
        assert alone.any()
        for factor in (1, 1e30, np.nan):
            full = local.batches.gathered(np.roll(np.arange(192), slot), length)
            full.summaries[~is_own] *= factor
            full.tokens[~is_own] *= factor
            full.labels[~is_own] = np.nan
            assert torch.equal(local._clipped_sum(0.1, full), alone)


def test_runs_that_begin_and_end_in_several_threads_leave_each_others_sums_alone(gpu):
    def check(case):
        study = study_with(*CASES[case])
        examples = random_examples(study, 200)
        expected = with_weights(study, examples, CPU).sampled_gradient_sum(1.0, 1.0).numpy()
        for _ in range(3):
            local = with_weights(study, examples, gpu)
            for _ in range(10):
                assert_near(local.sampled_gradient_sum(1.0, 1.0).cpu().numpy(), expected, tolerance=1e-4)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, CASES))


def test_a_rehearsal_counts_the_time_of_kernels_and_of_the_backward_thread(gpu):
    study, weight = study_with({}, {}), torch.ones(1, device=gpu, requires_grad=True)
    passes = Passes(batches.Batches(study, random_examples(study, 1), gpu), Workload((1,)))

    def in_a_kernel(_):
        torch.cuda._sleep(10**8)  # Cycles, of which no GPU has 4 in a nanosecond.
        return weight.detach()

    def in_the_backward_thread(_):
        (loss := weight.sum()).register_hook(lambda _: time.sleep(0.025))
        return torch.autograd.grad(loss, weight)[0]

    assert passes.rehearsed_seconds(1.0, in_a_kernel) > 0.025
    assert passes.rehearsed_seconds(1.0, in_the_backward_thread) > 0.025
