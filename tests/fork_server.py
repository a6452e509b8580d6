"""Imports some modules once, and then runs each program that it is sent in a fork: `fork_server.py FD MODULE...`.

`tests.processes` starts it. FD is a socket, and the server ends when that closes. Each message on it brings five file
descriptors: a file with the request, a socket for the process's id and then its status, and its standard streams.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import socket
import sys
import threading
from contextlib import suppress


def serve(requests):
    """Returns only in a new process, with its request."""
    while descriptors := socket.recv_fds(requests, 1, 5)[1]:
        if not os.fork():
            requests.close()
            return fork_and_report(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def fork_and_report(request, report, *streams):
    """Only a parent can learn how a process has ended, so this one stays to tell the test."""
    if pid := os.fork():
        try:
            for descriptor in (request, *streams):
                os.close(descriptor)
            os.write(report, b"%d" % pid)
            os.write(report, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    for descriptor in (report, *streams):
        os.close(descriptor)
    with os.fdopen(request) as file:
        return json.load(file)


def begin_afresh(folder, environment):
    """Gives this process what a new interpreter would have of its own."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        new = os.fdopen(number, old.mode, encoding=old.encoding, errors=old.errors, closefd=False)
        new.reconfigure(line_buffering=name == "stderr" or old.write_through)
        setattr(sys, name, new)
    if tempfile := sys.modules.get("tempfile"):
        tempfile.tempdir = None
    if generator := sys.modules.get("numpy.random"):
        generator.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def run(arguments):
    """Does what `python` does with `-c PROGRAM` or a script's path."""
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        sys.path.insert(0, "")
        exec(compile(arguments[1], "<string>", "exec"), {"__name__": "__main__"})
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


def run_and_exit(arguments):
    """Ends as Python does, but leaves the modules standing: taking them down would cost half a second."""
    status = 0
    try:
        run(arguments)
    except SystemExit as ending:
        if not isinstance(status := ending.code or 0, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    try:
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def main(descriptor, *modules):
    before = dict(os.environ)
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()  # Or each collection would make a fork copy the pages that it shares.
    gc.enable()
    set_by_imports = dict(os.environ.items() - before.items())
    request = serve(socket.socket(fileno=int(descriptor)))
    begin_afresh(request["folder"], request["environment"] | set_by_imports)
    run_and_exit(request["arguments"])


if __name__ == "__main__":
    main(*sys.argv[1:])
