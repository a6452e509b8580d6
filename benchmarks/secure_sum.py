"""One site's cost of a secure sum, beside `ts.ckks_vector` with NVIDIA FLARE's parameters.

Both sides sum the same vectors over five sites. A site's CPU time covers its upload and opening the total;
for wardfed that includes the grid, checks and masks. Neither side's time includes noise.
"""

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np
import tenseal as ts

from wardfed.identity.authority import Authority
from wardfed.identity.certificates import Role
from wardfed.identity.signatures import Trust
from wardfed.learning.state import Vector
from wardfed.securesum.adding import EncryptedSum
from wardfed.securesum.agreement import KeyAgreement
from wardfed.securesum.epoch import EpochKeys
from wardfed.securesum.grid import NoisyGrid
from wardfed.securesum.view import View

SITES = 5
VALUES = 1_000_000
FLARE_DEGREE = 8192


@dataclass
class Cost:
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    bytes_up: int = 0
    bytes_down: int = 0

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started = time.process_time()
        yield
        self.seconds[phase].append(time.process_time() - started)

    def figures(self) -> dict[str, float]:
        upload, opening, adding = (1e3 * median(self.seconds[phase]) for phase in ("upload", "open", "add"))
        return {
            "site_cpu_ms": round(upload + opening, 1),
            "aggregator_cpu_ms_per_site": round(adding / SITES, 1),
            "bytes_up_per_value": round(self.bytes_up / VALUES, 2),
            "bytes_down_per_value": round(self.bytes_down / VALUES, 2),
        }


def run(options: Namespace) -> dict[str, Any]:
    vectors = list(np.random.default_rng(0).uniform(-1, 1, (SITES, VALUES)))
    keys = agreed_keys([f"site-{number}" for number in range(SITES)])
    ours, peer = Cost(), Cost()
    for attempt in range(1 if options.quick else 5):
        for total in (_wardfed(vectors, keys, attempt, ours), _ckks_vector(vectors, peer)):
            np.testing.assert_allclose(total, np.sum(vectors, axis=0), rtol=0, atol=1e-6)
    figures = {"wardfed": ours.figures(), "ckks_vector": peer.figures()}
    for name, side in figures.items():
        print(f"{name}: {side}")
    cpu = figures["ckks_vector"]["site_cpu_ms"] / figures["wardfed"]["site_cpu_ms"]
    traffic = (peer.bytes_up + peer.bytes_down) / (ours.bytes_up + ours.bytes_down)
    return {"values": VALUES, **figures, "bytes_ratio": round(traffic, 2), "ratio": round(cpu, 2)}


def agreed_keys(names: Sequence[str]) -> list[EpochKeys]:
    """The real key agreement, with all its parties in this process."""
    authority = Authority.create("benchmark")
    identities = [authority.enrol(name, Role.SITE) for name in names]
    trust = Trust(authority.certificate, {identity.name: identity.member.fingerprint for identity in identities})
    sides = {identity.name: KeyAgreement(identity, trust, names, b"run") for identity in identities}
    offers = [side.offer for side in sides.values()]
    shares = sides[min(names)].deal(offers)
    return [side.join(offers, shares[name]) for name, side in sides.items()]


def _wardfed(vectors: list[Vector], keys: list[EpochKeys], attempt: int, cost: Cost) -> Vector:
    grid = NoisyGrid.for_roster(bound=1, deviation=0, sites=SITES, colluders=1)
    view = View(b"study", "run", attempt, tuple(site.site for site in keys), "release", b"state", VALUES)
    uploads = []
    for site, vector in zip(keys, vectors, strict=True):
        with cost.timing("upload"):
            uploads.append(site.seal(grid.encode(vector), view))
    with cost.timing("add"):
        running = EncryptedSum()
        for upload in uploads:
            running.add(upload)
        blocks = running.to_blocks()
    for site in keys:
        with cost.timing("open"):
            total = grid.decode(site.open(blocks, view))
    cost.bytes_up, cost.bytes_down = sum(map(len, uploads[0])), sum(map(len, blocks))
    return total


def _ckks_vector(vectors: list[Vector], cost: Cost) -> Vector:
    """Vectors are cut to the slot count, as TenSEAL would do itself with a warning."""
    context = ts.context(ts.SCHEME_TYPE.CKKS, FLARE_DEGREE, coeff_mod_bit_sizes=[60, 40, 40], n_threads=1)
    context.global_scale = 2**40
    cuts = range(FLARE_DEGREE // 2, VALUES, FLARE_DEGREE // 2)
    uploads = []
    for vector in vectors:
        with cost.timing("upload"):
            uploads.append([ts.ckks_vector(context, part.tolist()).serialize() for part in np.split(vector, cuts)])
    with cost.timing("add"):
        blocks = []
        for first, *others in zip(*uploads, strict=True):
            running = ts.ckks_vector_from(context, first)
            for other in others:
                running.add_(ts.ckks_vector_from(context, other))
            blocks.append(running.serialize())
    for _ in vectors:
        with cost.timing("open"):
            total: Vector = np.concatenate([ts.ckks_vector_from(context, block).decrypt() for block in blocks])
    cost.bytes_up, cost.bytes_down = sum(map(len, uploads[0])), sum(map(len, blocks))
    return total
