"""Limits that more than one party enforces."""

# The CKKS parameters in securesum/ckks.py are sized for this many addends.
MOST_SITES = 128
MOST_PARAMETERS = 10_000_000
MOST_ROUNDS = 10_000
MOST_SUMS = MOST_ROUNDS + 16  # The rounds, and the one-off releases around them.
# Each epoch gives an aggregator one more try at the checks on opening.
MOST_KEY_EPOCHS = 8
# The encrypted sum for the largest model takes about 140 MB.
MOST_MESSAGE_BYTES = 160 * 2**20
MOST_SETTINGS_BYTES = 2**20
