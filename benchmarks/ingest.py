"""From a MIMIC-IV export to the features of `icu-mortality`, beside pandas, and at scale.

`ratio` is for events to features, and `ratio_from_file` includes reading. Each is to the faster of two ways in pandas:
its own parser in chunks, and pyarrow's on the whole table.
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
    features_seconds: float
    gigabytes: float
    arrays: list[Any]


def run(options: Namespace) -> dict[str, Any]:
    compared = 10_000_000
    larger, repeats = ([], 1) if options.quick else ([30_000_000, 100_000_000], 5)
    sizes = []
    for rows in (compared, *larger):
        with tempfile.TemporaryDirectory() as folder:
            write_export(Path(folder), rows)
            if rows == compared:
                turns = [[_apart(side, folder) for side in ("wardfed", "pandas", "pyarrow")] for _ in range(repeats)]
                ours, plain, pyarrow = (_typical(list(results)) for results in zip(*turns, strict=True))
                for theirs in (plain, pyarrow):
                    _check_equal(ours, theirs)
                comparison = {
                    "pandas": _figures(plain),
                    "pandas_with_pyarrow": _figures(pyarrow),
                    "ratio_from_file": round(min(plain.seconds, pyarrow.seconds) / ours.seconds, 2),
                    "ratio": round(min(plain.features_seconds, pyarrow.features_seconds) / ours.features_seconds, 2),
                }
            else:
                ours = _apart("wardfed", folder)
        sizes.append({"rows": rows, "patients": len(ours.arrays[0]), **_figures(ours)})
        print(sizes[-1], flush=True)
    return {"wardfed": sizes, **comparison}


def _figures(result: Result) -> dict[str, float]:
    return {name: round(getattr(result, name), 2) for name in ("seconds", "features_seconds", "gigabytes")}


def _typical(results: list[Result]) -> Result:
    return results[0]._replace(
        seconds=median(result.seconds for result in results),
        features_seconds=median(result.features_seconds for result in results),
    )


def _check_equal(ours: Result, theirs: Result) -> None:
    if not len(ours.arrays[0]):
        raise AssertionError("the cohort is empty")
    for own, other in zip(ours.arrays, theirs.arrays, strict=True):
        # The root in `change` magnifies the rounding of two equal readings.
        is_tiny = np.maximum(np.abs(own), np.abs(other)) < 1e-3
        np.testing.assert_allclose(own[~is_tiny], other[~is_tiny], atol=1e-4)


def _apart(side: str, folder: str) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, side, Path(folder)).result()


def _measure(side: str, folder: Path) -> Result:
    from wardfed.study_files.loading import load_study

    study = load_study("icu-mortality")
    if side != "wardfed":
        from benchmarks.ingest_in_pandas import events, features

        started = time.perf_counter()
        tables = events(folder, study, pyarrow=side == "pyarrow")
        read = time.perf_counter()
        arrays = features(*tables, study)
    else:
        from wardfed.data.formats import read_events
        from wardfed.data.ingestion.store import EVENTS_IN_MEMORY
        from wardfed.modalities.examples import build_examples

        started = time.perf_counter()
        store = read_events(folder, "mimic-iv")
        # Events that fit in memory are at hand before the clock starts, as they are for pandas.
        parts = list(store.parts()) if store.findings.kept.total() <= EVENTS_IN_MEMORY else store.parts()
        read = time.perf_counter()
        examples = build_examples(parts, study)
        order = np.argsort(ids := examples.ids.astype(np.int64))
        arrays = [ids[order], examples.labels[order], examples.summaries[order], examples.tokens[order]]
    ended = time.perf_counter()
    return Result(ended - started, ended - read, _peak_bytes() / 1e9, arrays)


def _peak_bytes() -> int:
    """On Linux, `ru_maxrss` starts at the parent's size, so the kernel's own figure is read."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
