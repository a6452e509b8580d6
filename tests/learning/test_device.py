"""What can be shown of the GPU path without a GPU."""

import os

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from tests.learning.devices import CASES, LiveBytes, last_sum, random_examples, study_with, tensors_in
from wardfed.errors import UserError
from wardfed.learning import device
from wardfed.learning.further_training import train_further
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.models import batches
from wardfed.privacy import clipping, precision

META = torch.device("meta")
aten = torch.ops.aten


class PretendGpu(TorchDispatchMode):
    """Holds the meta device to CUDA's rules, and lists the sizes of what crosses. Whatever is fetched is ones."""

    def __init__(self):
        super().__init__()
        self.sent, self.fetched = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation is aten._local_scalar_dense.default and args[0].is_meta:
            self.fetched.append(1)
            return 1.0 if args[0].is_floating_point() else 1
        if operation is aten._to_copy.default and args[0].is_meta and kwargs.get("device", META) != META:
            self.fetched.append(args[0].numel())
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        tensors = tensors_in(args, kwargs)
        on_host = [tensor.numel() for tensor in tensors if tensor.is_cpu and tensor.dim()]
        result = operation(*args, **kwargs)
        if operation in (aten._to_copy.default, aten.copy_.default) and result.is_meta:
            self.sent += on_host
        else:
            assert not (on_host and any(tensor.is_meta for tensor in tensors)), f"{operation} mixes devices"
        return result


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setitem(batches._ACTIVATIONS_PER_PASS, "meta", batches._ACTIVATIONS_PER_PASS["cuda"])
    return PretendGpu()


@pytest.mark.parametrize(("case", "patients"), [*((case, 2) for case in CASES), ("hourly", 0)])
def test_a_round_mixes_no_devices_and_fetches_only_its_sum(gpu, case, patients):
    study = study_with(*CASES[case])
    private_sum, state = last_sum(study)
    with gpu:
        private_sum.contribute(state, LocalData(study, random_examples(study, patients, [2]), META))
    assert gpu.fetched == [private_sum.length]


@pytest.mark.parametrize(("algorithm", "steps"), [("fedsgd", 1), ("fedavg", 2)])
def test_features_are_sent_once_and_then_only_the_state_indices_and_noise(gpu, algorithm, steps):
    study = study_with({}, {}, algorithm=algorithm, local_epochs=steps)
    examples, (private_sum, state) = random_examples(study, 100), last_sum(study)
    with gpu:
        local = LocalData(study, examples, META)
        Plan.without_privacy(study).prepare(local)
        for earlier in Plan.without_privacy(study).sums[: -study.training.rounds - 1]:
            earlier.contribute(state, local)
        assert not gpu.sent
        private_sum.contribute(state, local)
        assert gpu.sent.count(examples.summaries.size) == 1
        gpu.sent, gpu.fetched = [], []
        private_sum.contribute(state, local)
    weights, noise = len(state["weights"]), [len(state["weights"])] * (algorithm == "fedavg")
    # The 100 patients fill two tiles.
    assert gpu.sent == [
        weights,
        *(len(state[name]) for name in ("scales", "centre", "settings")),
        *[128, 128, *noise] * steps,
    ]
    assert gpu.fetched == [weights, *noise]


@pytest.mark.parametrize("task", [{}, {"kind": "survival", "horizon_hours": 48}], ids=["binary", "survival"])
def test_no_sum_of_a_self_set_linear_study_mixes_devices(gpu, task):
    number = {"plausible": [-9, 9]}
    study = study_with(task, {"kind": "linear"}, variables={"series": {"x": number}, "static": {"z": number}})
    assert study.variables.curved
    plan, examples = Plan.of(study), random_examples(study, 100)
    state, on_cpu = initial_state(study), plan.prepare(LocalData(study, examples, torch.device("cpu")))
    with gpu:
        local = plan.prepare(LocalData(study, examples, META))
    for private_sum in plan.sums:
        with gpu:
            assert len(private_sum.contribute(state, local)) == private_sum.length
        state = private_sum.advance(state, private_sum.contribute(state, on_cpu))
    assert len(gpu.fetched) >= study.training.rounds


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_the_way_through_opacus_mixes_no_devices(gpu):
    with gpu:
        network = nn.Sequential(nn.Conv1d(3, 4, 2), nn.Flatten(), nn.Linear(16, 1)).to(META)
        total = clipping.clipped_gradient_sum(network, lambda: network(torch.ones(6, 3, 5, device=META))[:, 0], 1.0)
    assert total.is_meta and not gpu.fetched


@pytest.mark.filterwarnings("ignore:for .* copying from a non-meta parameter")
def test_fine_tuning_mixes_no_devices(gpu):
    study = study_with({}, {})
    model = Plan.without_privacy(study).result_from(last_sum(study)[1])
    with gpu:
        trained, _ = train_further(model, random_examples(study, 50), np.arange(50) < 10, META, most_epochs=1)
    assert (trained.network().wide.weight == 1).all()


@pytest.mark.parametrize(
    ("task", "model"),
    [
        ({"window_hours": 48, "token_hours": 1}, {"width": 128, "heads": 8}),
        ({"window_hours": 512, "token_hours": 1}, {"heads": 8}),
        ({"examples": "hourly", "window_hours": 511, "token_hours": 1}, {"heads": 8}),
    ],
    ids=["wide", "long", "hourly"],
)
def test_a_full_pass_fits_the_memory_that_a_gpu_is_checked_for(gpu, task, model):
    study = study_with(task, model)
    local = LocalData(study, random_examples(study, 100 if study.task.is_hourly else 2000, [512]), META)
    passes = local.batches.of(np.arange(local.batches.patients))
    batch = next(passes)
    assert next(passes, None)
    with LiveBytes() as live:
        clipping.clipped_gradient_sum(local.network, lambda: local.losses(batch), 1.0)
    assert device._BYTES_FOR_A_PASS / 16 < live.peak < device._BYTES_FOR_A_PASS


def test_clipping_turns_reduced_precision_off_again():
    backends, layer = torch.backends, nn.Linear(2, 1)
    torch.set_float32_matmul_precision("medium")
    backends.cudnn.allow_tf32, backends.cudnn.fp32_precision = True, "tf32"
    clipping.clipped_gradient_sum(layer, lambda: layer(torch.ones(1, 2))[:, 0], 1.0)
    kernels = backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn
    assert [kernel.fp32_precision for kernel in kernels] == ["ieee"] * 4
    assert not (backends.cuda.matmul.allow_tf32 or backends.cudnn.allow_tf32)


class RoundsLikeTf32(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is aten.bmm.default:
            args = [factor.half().float() for factor in args]  # Both keep 10 bits.
        return operation(*args, **kwargs or {})


def test_a_device_that_rounds_its_products_anyway_is_refused():
    assert precision.multiplies_in_full_float32(torch.device("cpu"))
    with RoundsLikeTf32(), pytest.raises(UserError, match="less than float32"):
        device.choose_device("cpu")


@pytest.mark.parametrize("wanted", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (torch.OutOfMemoryError("CUDA out of memory."), "out of memory"),
        (RuntimeError("CUDA error: no kernel image is available\nFor debugging"), "no kernel image is available"),
        (None, "less than float32"),
    ],
)
def test_a_gpu_that_is_visible_but_unusable_is_refused(monkeypatch, wanted, fault, cause):
    def allocate(*_, **__):
        if fault:
            raise fault

    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "empty", allocate)
    monkeypatch.setattr(device, "multiplies_in_full_float32", lambda tried: tried.type == "cpu")
    with pytest.raises(UserError, match=f'{cause}.*set device = "cpu"'):
        device.choose_device(wanted)
    assert os.environ["NVIDIA_TF32_OVERRIDE"] == "0"
    assert device.choose_device("cpu").type == "cpu"


def test_asking_for_a_gpu_that_is_not_there_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert device.choose_device("auto").type == "cpu"
    with pytest.raises(UserError, match="finds no GPU"):
        device.choose_device("cuda")
