"""The real site service, which also notes the CPU and wall time of each part of its work, for each sum."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wardfed.learning.self_set_steps import SelfSetStep
from wardfed.securesum.epoch import EpochKeys
from wardfed.securesum.quantizer import NoisyQuantizer
from wardfed_client import service
from wardfed_client.ledger.ledger import Ledger
from wardfed_client.outgoing import Outgoing
from wardfed_client.runs.workspace import Workspace
from wardfed_proto import calls

TIMES_FILE = "times.json"
WHOLE = "whole"
PARTS: dict[str, list[tuple[type, str]]] = {
    "training, noise and the update": [
        (SelfSetStep, "contribute"),
        (NoisyQuantizer, "encode"),
        (SelfSetStep, "advance"),
    ],
    "checks, masks, encryption and opening": [(EpochKeys, "seal"), (EpochKeys, "open")],
    "ledger: three signed entries and heads, with fsync": [(Ledger, "append")],
    "the vector and the state, with fsync": [(Workspace, "keep_vector"), (Workspace, "keep")],
}


def serve(folder: Path) -> None:
    """Each sum's record has the seconds of each part, and the clocks of the whole process at its end."""
    sums: list[dict[str, list[float]]] = []
    parts: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    answer = Outgoing.answer

    @contextmanager
    def timing(part: str) -> Iterator[None]:
        cpu, wall = time.process_time(), time.monotonic()
        yield
        parts[part][0] += time.process_time() - cpu
        parts[part][1] += time.monotonic() - wall

    def noting(self: Outgoing, call: Any, *rest: Any) -> Any:
        if call == calls.FINISH:
            (folder / TIMES_FILE).write_text(json.dumps(sums))
        with timing("answering"):
            reply = answer(self, call, *rest)
        if call == calls.OPEN:
            sums.append({**parts, WHOLE: [time.process_time(), time.monotonic()]})
            parts.clear()
        return reply

    for part, methods in PARTS.items():
        for owner, method in methods:
            setattr(owner, method, timing(part)(getattr(owner, method)))
    setattr(Outgoing, answer.__name__, noting)
    service.serve(folder)
