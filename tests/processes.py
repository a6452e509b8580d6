"""Starts the tests' `wardfed` processes by forking them from a server that has done their imports.

The imports take seconds, which is more than most commands then work. A fork is still a process of its own, with its
own environment, streams, signals and status. It cannot show what a command imports, though, and forks share one hash
seed. So a process gets a new interpreter if its environment has FRESH_PROCESSES=1, or changes a variable that Python or
a library reads as it loads.
"""

import atexit
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import wardfed_proto  # noqa: F401  It sets a variable of gRPC's, which the server's environment must have too.

WARDFED = str(Path(sys.executable).with_name("wardfed"))
FRESH = {"FRESH_PROCESSES": "1"}

_AGGREGATOR_MODULES = ("wardfed_coordinator.cli", "wardfed_server.service")  # It must do without torch and polars.
ALL_MODULES = (
    *_AGGREGATOR_MODULES,
    "wardfed_client.service",
    "wardfed_coordinator.simulation.simulator",
    "wardfed_serving.service",
    "wardfed.privacy.optimizer",
    "sklearn.metrics",
    "torch._dynamo",  # Optimizers load it.
)
_READ_ON_LOADING = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "MALLOC_", "GRPC_", "POLARS_")
_READ_ON_LOADING += ("OMP_", "MKL_", "OPENBLAS_", "NPY_", "ATEN_", "CUDA_")
_ONE_THREAD = {"OMP_NUM_THREADS": "1"}  # OpenMP hangs in a fork if it has started threads before.


def start(command, *, cwd=None, env=None, **streams):
    """Like `subprocess.Popen`, for a `wardfed` or `python -c` command whose streams are files."""
    command = list(map(str, command))
    if not _can_fork(command, env):
        return subprocess.Popen(command, cwd=cwd, env=env, **streams)
    return Fork(command, cwd, env, **streams)


def run(command, *, cwd=None, env=None, input=None, timeout=None, **others):
    """Like `subprocess.run` with `capture_output` and `text`. Any of its other options needs a new interpreter."""
    command = list(map(str, command))
    if others or not _can_fork(command, env):
        options = {"cwd": cwd, "env": env, "input": input, "timeout": timeout} | others
        return subprocess.run(command, capture_output=True, text=True, **options)
    with ExitStack() as stack:
        stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3))
        stdin.write(input or "")
        stdin.seek(0)
        with Fork(command, cwd, env, stdin, stdout, stderr) as process:
            try:
                process.wait(timeout)
            finally:
                process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, process.returncode, stdout.read(), stderr.read())


class Fork:
    """A forked process, with the methods of `subprocess.Popen` that watch and end one."""

    def __init__(self, command, cwd, env, stdin=None, stdout=None, stderr=None):
        self.args, self.returncode, self._reading = command, None, threading.Lock()
        arguments = command if command[0] == WARDFED else command[1:]
        is_aggregator = command[1 if command[0] == WARDFED else 3 :][:1] == ["server"]
        server = _server(_AGGREGATOR_MODULES if is_aggregator else ALL_MODULES, _environment(env).get("PYTHONPATH", ""))
        streams = [number if file is None else file.fileno() for number, file in enumerate((stdin, stdout, stderr))]
        self._report, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, tempfile.TemporaryFile("w+") as request:
            folder = str(Path(cwd or "").absolute())
            json.dump({"arguments": arguments, "folder": folder, "environment": _environment(env)}, request)
            request.seek(0)
            socket.send_fds(server, [b"."], [request.fileno(), theirs.fileno(), *streams])
        self.pid = self._next_number()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()

    def __del__(self):
        self._report.close()

    def poll(self):
        with self._reading:
            if self.returncode is None and self._has_news(0):
                self.returncode = self._next_number()
        return self.returncode

    def wait(self, timeout=None):
        if not self._has_news(timeout):  # The end of the stream follows the status, so there is always news after it.
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _has_news(self, seconds):
        (waiting := select.poll()).register(self._report, select.POLLIN)
        return bool(waiting.poll(None if seconds is None else 1000 * seconds))

    def _next_number(self):
        message = self._report.recv(32)
        assert message, "the fork server has ended: see the captured standard error"
        return int(message)


def _environment(env):
    return _ONE_THREAD | {name: str(value) for name, value in (os.environ if env is None else env).items()}


def _read_on_loading(environment):
    """All but PYTHONPATH, for which there is a server of each value."""
    return {
        name: environment[name] for name in environment.keys() - {"PYTHONPATH"} if name.startswith(_READ_ON_LOADING)
    }


def _can_fork(command, env):
    environment = _environment(env)
    return (
        sys.platform == "linux"
        and (command[0] == WARDFED or command[:2] == [sys.executable, "-c"])
        and not FRESH.items() <= environment.items()
        and _read_on_loading(environment) == _read_on_loading(_SERVER_ENVIRONMENT)
    )


_SERVER_ENVIRONMENT = os.environ | _ONE_THREAD
_servers, _starting = {}, threading.Lock()


def _server(modules, python_path):
    """The socket of the server that has these modules. It is started when first needed, and ends with the tests."""
    with _starting:
        if (key := (modules, python_path)) not in _servers:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                script = Path(__file__).with_name("fork_server.py")
                command = [sys.executable, "-P", script, str(theirs.fileno()), *modules]
                quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
                environment = _SERVER_ENVIRONMENT | {"PYTHONPATH": python_path}
                process = subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()], **quiet)
            atexit.register(lambda: (ours.close(), process.wait()))
            _servers[key] = ours
        return _servers[key]
