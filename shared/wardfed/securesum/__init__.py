"""Secure aggregation: quantization, masks, CKKS and key agreement."""
