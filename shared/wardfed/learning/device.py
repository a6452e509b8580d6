"""The device that a site trains on, tried before any run depends on it."""

import os

import torch

from wardfed.errors import UserError
from wardfed.privacy.precision import multiplies_in_full_float32, use_full_float32

_BYTES_FOR_A_PASS = 2 * 2**30  # The fullest passes take about half of this.


def choose_device(wanted: str) -> torch.device:
    """Returns the device for "auto", "cpu" or "cuda", and sets the process to full float32.

    It raises UserError if the device is missing, does not work, or multiplies too coarsely for clipping.
    """
    use_full_float32()
    if wanted != "cpu" and torch.cuda.is_available():
        return _working_gpu()
    if wanted == "cuda":
        raise UserError('device = "cuda", but torch finds no GPU. Check the driver, or set device = "auto".')
    if not multiplies_in_full_float32(cpu := torch.device("cpu")):
        raise UserError(
            "This CPU is set to multiply in less than float32, which is too coarse for clipping. "
            "Unset ONEDNN_DEFAULT_FPMATH_MODE and DNNL_DEFAULT_FPMATH_MODE."
        )
    return cpu


def _working_gpu() -> torch.device:
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # NVIDIA's libraries put it above whatever torch asks for.
    gpu = torch.device("cuda")
    try:
        torch.empty(_BYTES_FOR_A_PASS, dtype=torch.uint8, device=gpu)
        torch.cuda.empty_cache()
        if multiplies_in_full_float32(gpu):
            return gpu
        cause = "it multiplies in less than float32, which is too coarse for clipping"
    except Exception as error:  # CUDA's faults have no narrower class in common.
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
    raise UserError(
        f"torch finds a GPU, but cannot train on it: {cause}. It needs {_BYTES_FOR_A_PASS // 2**30} GiB free, and "
        'a build of torch that supports it. To use the CPU, set device = "cpu" in site.toml, '
        'or CUDA_VISIBLE_DEVICES="" in the environment.'
    )
