"""The secure sum: grid, masks, CKKS and key agreement."""
