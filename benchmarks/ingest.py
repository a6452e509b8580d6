"""From a MIMIC-IV export to the features of `icu-mortality`, beside a plain pandas version, and at scale.

Each measurement runs in its own process, so that peak memory is its own. Times leave out the imports.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from benchmarks.chart_export import write_export


class Result(NamedTuple):
    seconds: float
    gigabytes: float
    arrays: list[Any]


def run(options: Namespace) -> dict[str, Any]:
    compared, larger, repeats = (2_000_000, [], 1) if options.quick else (10_000_000, [30_000_000, 100_000_000], 3)
    sizes = []
    for rows in (compared, *larger):
        with tempfile.TemporaryDirectory() as folder:
            write_export(Path(folder), rows)
            if rows == compared:
                pairs = [[_apart(side, folder) for side in ("wardfed", "pandas")] for _ in range(repeats)]
                _check_equal(*pairs[0])
                ours, theirs = (_typical([pair[side] for pair in pairs]) for side in (0, 1))
                peer = {"seconds": round(theirs.seconds, 2), "gigabytes": round(theirs.gigabytes, 2)}
                ratio = round(theirs.seconds / ours.seconds, 2)
            else:
                ours = _apart("wardfed", folder)
        sizes.append(
            {
                "rows": rows,
                "patients": len(ours.arrays[0]),
                "seconds": round(ours.seconds, 2),
                "seconds_per_million": round(1e6 * ours.seconds / rows, 3),
                "gigabytes": round(ours.gigabytes, 2),
            }
        )
        print(sizes[-1], flush=True)
    return {"wardfed": sizes, "pandas": peer, "ratio": ratio}


def _typical(results: list[Result]) -> Result:
    return results[0]._replace(seconds=median(result.seconds for result in results))


def _check_equal(ours: Result, theirs: Result) -> None:
    if not len(ours.arrays[0]):
        raise AssertionError("the cohort is empty")
    for own, other in zip(ours.arrays, theirs.arrays, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-4)


def _apart(side: str, folder: str) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, side, Path(folder)).result()


def _measure(side: str, folder: Path) -> Result:
    from wardfed.study.loading import load_study

    study = load_study("icu-mortality")
    if side == "pandas":
        from benchmarks.ingest_in_pandas import features

        started = time.perf_counter()
        arrays = features(folder, study)
    else:
        from wardfed.data.features import build_examples
        from wardfed.data.formats import read_events

        started = time.perf_counter()
        examples = build_examples(read_events(folder, "mimic-iv").parts(), study)
        order = np.argsort(ids := examples.ids.astype(np.int64))
        arrays = [ids[order], examples.labels[order], examples.summaries[order], examples.tokens[order]]
    seconds = time.perf_counter() - started
    return Result(seconds, _peak_bytes() / 1e9, arrays)


def _peak_bytes() -> int:
    """On Linux, `ru_maxrss` starts at the parent's size, so the kernel's own figure is read."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
