"""A consortium's folders side by side, driven by the `wardfed` command alone."""

import json
import sys

from tests import processes

SITES = ["north", "south", "west"]
DECLINER = "east"


class Parties:
    def __init__(self, root):
        self.root, self._services = root, {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_all()

    def command(self, party, *arguments, prelude=""):
        """`prelude` is Python that runs first. Every question is answered with yes."""
        options = self._invocation(party, arguments, prelude)
        result = processes.run(**options, input="y\n" * 9, timeout=300)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, party, *arguments):
        return json.loads(self.command(party, *arguments, "--json"))

    def audit(self, site):
        return list(map(json.loads, self.command(site, "site", "audit", "--json").splitlines()))

    def runs(self):
        return {status["run"]: status for status in self.json("coordinator", "run", "list")}

    def start(self, party, prelude=""):
        options = self._invocation(party, ["server" if party == "hub" else "site", "run"], prelude)
        with (self.root / f"{party}.log").open("a") as log:
            self._services[party] = processes.start(**options, stdout=log, stderr=log)

    def log(self, party):
        return (self.root / f"{party}.log").read_text()

    def kill_all(self):
        while self._services:
            _, process = self._services.popitem()
            process.kill()
            process.wait()

    def _invocation(self, party, arguments, prelude):
        program = f"{prelude}\nfrom wardfed_coordinator.cli import main; main()"
        return {"command": [sys.executable, "-c", program, *map(str, arguments)], "cwd": self.root / party}
