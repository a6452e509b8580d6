"""Clipping leaves room for float32's rounding, and not for TF32's or bfloat16's, which is thousands of times more."""

import torch


def use_full_float32() -> None:
    """Makes torch multiply in full float32, for the whole process.

    The older setters also set the newer flags, and torch fails if the two disagree.
    """
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.fp32_precision = "ieee"


def multiplies_in_full_float32(device: torch.device) -> bool:
    """Says whether products keep all bits. It tries some, since the libraries under torch have their own switches."""
    fine, identity = torch.full((2, 256, 256), 1 + 2.0**-22, device=device), torch.eye(256, device=device)
    products = fine[0] @ identity, fine @ identity.repeat(2, 1, 1), identity[0] @ fine[0]
    return all((product == fine[0, 0, 0]).all() for product in products)
