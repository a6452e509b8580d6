"""The simulation's handle on a host process and the services in it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from wardfed.errors import RunFailed, UserError
from wardfed_coordinator.simulation.service_log import closing_error


@dataclass(frozen=True)
class Host:
    """A running host process, and the file that collects its output."""

    process: subprocess.Popen[bytes]
    log: IO[bytes]

    def start_services(self, folders: Sequence[Path]) -> None:
        """Has the host start one service in each folder. Call it only once."""
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):  # A host that has died is reported by `failure`.
            self.process.stdin.write(json.dumps(list(map(str, folders))).encode() + b"\n")

    def failure(self) -> Exception | None:
        """Returns an error that says why the host has ended, or None while it runs."""
        if self.process.poll() is None:
            return None
        self.log.seek(0)
        printed = self.log.read().decode(errors="replace").strip()
        error = closing_error(printed)
        if self.process.returncode == 2 and error:
            return UserError(error)
        last_line = printed.rpartition("\n")[2]
        return RunFailed(f"The run failed. {error or last_line or 'A service was killed.'}")


@contextmanager
def host(service_module: str, scratch: Path, services: int, study: bytes | None = None) -> Iterator[Host]:
    """Starts a host process for so many services of one module, and stops it when the block ends.

    Given the study that sites will run, their host plans it while the caller reads the records.
    """
    threads = str(max(1, (os.cpu_count() or 1) // services))
    # The settings of a real site on this machine would point the simulated ones at its records and its ledger.
    inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith("WARDFED_")}
    environment = {"OMP_NUM_THREADS": threads, "POLARS_MAX_THREADS": threads} | inherited
    environment |= {"WARDFED_LOG_FORMAT": "json", "PYTHONIOENCODING": "utf-8"}  # This process reads what they write.
    environment.setdefault("CUDA_VISIBLE_DEVICES", "")  # Each site would take its own gigabytes of one GPU.
    # -P keeps files in the working folder from shadowing modules.
    command = [sys.executable, "-P", "-m", f"{__package__}.host", service_module, str(scratch)]
    if study:
        (study_file := scratch / "study.json").write_bytes(study)
        command.append(str(study_file))
    with (
        tempfile.TemporaryFile("a+b") as log,
        # In its own session, so that Ctrl-C reaches this process alone, which then ends the rest.
        subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, start_new_session=True
        ) as process,
    ):
        try:
            yield Host(process, log)
        finally:
            _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """The host reaps its services once its input closes. One that is still importing has none, and is killed."""
    assert process.stdin is not None
    process.stdin.close()
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(timeout=1)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
