"""Limits that more than one party enforces."""

# The CKKS parameters in securesum/ckks.py are sized for this many addends.
MOST_SITES = 128
MOST_PARAMETERS = 10_000_000
MOST_ROUNDS = 10_000
MOST_SUMS = MOST_ROUNDS + 16  # The rounds, and the one-off releases around them.
MOST_MEMBERS = 500  # Of a consortium, whose list must fit in a settings file.
MOST_OPEN_RUNS = 32
# The largest model's state, with which a site catches up, takes 240 MB.
MOST_MESSAGE_BYTES = 256 * 2**20
MOST_SETTINGS_BYTES = 2**20


def most_readmissions(sites: int, sums: int) -> int:
    """Returns how many of a run's attempts may have a site on their roster that the previous roster lacked.

    Totals with and without a site, from one state, differ by that site's noised contribution. A roster may always
    shrink, so bounding its returns bounds how often that can be seen. `sites` is the number of the study's members, and
    `sums` the number of sums in its plan.
    """
    return max(4, sites // 4) + sums // 100


MOST_WIDTHS = 3.0  # A value is cut this many widths of its usual range from that range's middle.
