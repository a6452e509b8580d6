"""One site's cost of a secure sum, beside `ts.ckks_vector` with NVIDIA FLARE's parameters.

Both sides sum the same vectors, and both totals are checked against the plain sum. Five sites are timed, with the two
sides taking turns. A site's CPU time covers its upload and opening the total, with wardfed's grid, checks and
masks. Neither side's time includes noise. Further sites repeat the five vectors: wardfed seals each under its own
masks, and the peer, whose uploads do not depend on the roster, sends the same ciphertexts again.
"""

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
import tenseal as ts

from benchmarks.markdown import print_table
from benchmarks.spreads import Spread
from wardfed.identity.authority import Authority
from wardfed.identity.certificates import Role
from wardfed.identity.signatures import Trust
from wardfed.learning.state import Vector
from wardfed.securesum.adding import EncryptedSum
from wardfed.securesum.agreement import KeyAgreement
from wardfed.securesum.epoch import EpochKeys
from wardfed.securesum.quantizer import NoisyQuantizer
from wardfed.securesum.view import View

Result = TypeVar("Result")

HEADLINE = 1_000_000, 20  # Values and sites.
CASES = [(4_000, 20), (100_000, 20), (1_000_000, 5), HEADLINE, (1_000_000, 100), (5_000_000, 20)]
TIMED_SITES = 5
FLARE_DEGREE = 8192


def run(options: Namespace) -> dict[str, Any]:
    _compare(4_000, TIMED_SITES)  # Warms both sides up.
    cases = {case: _compare(*case) for case in ([HEADLINE] if options.quick else CASES)}
    print_table(
        [
            *("values", "sites", "site CPU, ms", "`ckks_vector`", "ratio"),
            *("aggregator CPU per site, ms", "`ckks_vector`", "bytes per value, up + down", "`ckks_vector`", "ratio"),
        ],
        list(map(_row, cases.values())),
    )
    headline = cases[HEADLINE]
    return {
        "cases": list(cases.values()),
        "bytes_ratio": headline["bytes_ratio"],
        "ratio": headline["cpu_ratio"].median,
    }


def agreed_keys(names: Sequence[str]) -> list[EpochKeys]:
    """The real key agreement, with all its parties in this process."""
    authority = Authority.create("benchmark")
    identities = [authority.enrol(name, Role.SITE) for name in names]
    trust = Trust(authority.certificate, {identity.name: identity.member.fingerprint for identity in identities})
    sides = {identity.name: KeyAgreement(identity, trust, names, b"run") for identity in identities}
    offers = [side.offer for side in sides.values()]
    shares = sides[min(names)].deal(offers)
    return [side.join(offers, shares[name]) for name, side in sides.items()]


class Scheme(Protocol):
    def upload(self, site: int, vector: Vector) -> list[bytes]: ...
    def add(self, upload: list[bytes]) -> None: ...
    def total(self) -> list[bytes]: ...
    def open(self, site: int, total: list[bytes]) -> Vector: ...


class Wardfed:
    def __init__(self, values: int, sites: int) -> None:
        self._keys = agreed_keys([f"site-{number}" for number in range(sites)])
        self._grid = NoisyQuantizer.for_roster(bound=1, deviation=0, sites=sites, colluders=1)
        self._view = View(b"study", "run", 1, self._keys[0].roster, "release", b"state", values)
        self._sum = EncryptedSum()

    def upload(self, site: int, vector: Vector) -> list[bytes]:
        return self._keys[site].seal(self._grid.encode(vector), self._view)

    def add(self, upload: list[bytes]) -> None:
        self._sum.add(upload)

    def total(self) -> list[bytes]:
        return self._sum.to_blocks()

    def open(self, site: int, total: list[bytes]) -> Vector:
        return self._grid.decode(self._keys[site].open(total, self._view))


class CkksVector:
    def __init__(self) -> None:
        self._context = ts.context(ts.SCHEME_TYPE.CKKS, FLARE_DEGREE, coeff_mod_bit_sizes=[60, 40, 40], n_threads=1)
        self._context.global_scale = 2**40
        self._sum: list[Any] = []

    def upload(self, site: int, vector: Vector) -> list[bytes]:
        """The vector is cut to the slot count, as TenSEAL would do itself with a warning."""
        parts = np.split(vector, range(FLARE_DEGREE // 2, len(vector), FLARE_DEGREE // 2))
        return [ts.ckks_vector(self._context, part.tolist()).serialize() for part in parts]

    def add(self, upload: list[bytes]) -> None:
        blocks = (ts.ckks_vector_from(self._context, block) for block in upload)
        if not self._sum:
            self._sum = list(blocks)
            return
        for running, block in zip(self._sum, blocks, strict=True):
            running.add_(block)

    def total(self) -> list[bytes]:
        return [block.serialize() for block in self._sum]

    def open(self, site: int, total: list[bytes]) -> Vector:
        return np.concatenate([ts.ckks_vector_from(self._context, block).decrypt() for block in total])


class Cost:
    def __init__(self) -> None:
        self._ms: dict[str, list[float]] = defaultdict(list)
        self.bytes_up = self.bytes_down = 0

    def timed(self, phase: str, work: Callable[..., Result], *arguments: object) -> Result:
        started = time.process_time()
        result = work(*arguments)
        self._ms[phase].append(1e3 * (time.process_time() - started))
        return result

    def site_ms(self) -> list[float]:
        return list(map(sum, zip(self._ms["upload"], self._ms["open"], strict=True)))

    def figures(self, values: int, sites: int) -> dict[str, Any]:
        return {
            "site_cpu_ms": Spread.of(self.site_ms()),
            "aggregator_cpu_ms_per_site": round(sum(self._ms["add"]) / sites, 2),
            "bytes_up_per_value": round(self.bytes_up / values, 2),
            "bytes_down_per_value": round(self.bytes_down / values, 2),
        }


def _compare(values: int, sites: int) -> dict[str, Any]:
    vectors = np.random.default_rng(0).uniform(-1, 1, (TIMED_SITES, values))
    wardfed, ours, peers = Wardfed(values, sites), Cost(), Cost()
    sides: list[tuple[Scheme, Cost]] = [(wardfed, ours), (CkksVector(), peers)]
    for timed, vector in enumerate(vectors):
        for scheme, cost in sides:
            upload = cost.timed("upload", scheme.upload, timed, vector)
            cost.bytes_up = sum(map(len, upload))
            for site in range(timed, sites, TIMED_SITES):
                sealed_anew = scheme is wardfed and site != timed
                cost.timed("add", scheme.add, wardfed.upload(site, vector) if sealed_anew else upload)
    totals = [cost.timed("add", scheme.total) for scheme, cost in sides]
    plain = vectors.sum(0) * (sites // TIMED_SITES)
    for timed in range(TIMED_SITES):
        for (scheme, cost), total in zip(sides, totals, strict=True):
            np.testing.assert_allclose(cost.timed("open", scheme.open, timed, total), plain, rtol=0, atol=1e-7 * sites)
            cost.bytes_down = sum(map(len, total))
    return {
        "values": values,
        "sites": sites,
        "wardfed": ours.figures(values, sites),
        "ckks_vector": peers.figures(values, sites),
        "cpu_ratio": Spread.of(np.divide(peers.site_ms(), ours.site_ms())),
        "bytes_ratio": round((peers.bytes_up + peers.bytes_down) / (ours.bytes_up + ours.bytes_down), 2),
    }


def _row(case: dict[str, Any]) -> list[str]:
    sides = case["wardfed"], case["ckks_vector"]
    return [
        f"{case['values']:,}",
        str(case["sites"]),
        *(f"{side['site_cpu_ms'].median:,.1f}" for side in sides),
        f"{case['cpu_ratio']:.1f}",
        *(f"{side['aggregator_cpu_ms_per_site']:.1f}" for side in sides),
        *(f"{side['bytes_up_per_value']:.1f} + {side['bytes_down_per_value']:.1f}" for side in sides),
        f"{case['bytes_ratio']:.1f}",
    ]
