"""Follows a page of the docs by typing its commands."""

import os
import re
import subprocess
from pathlib import Path

from tests.support import ROOT, WARDFED


class Reader:
    """Someone who types a guide's commands, in its order."""

    def __init__(self, guide, folder, **variables):
        blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / guide).read_text(), re.DOTALL)
        self.untyped, self.typed, self.folder = "".join(blocks).splitlines(), 0, folder
        path = f"{Path(WARDFED).parent}:{os.environ['PATH']}"
        self._environment = os.environ | {"PATH": path, "XDG_STATE_HOME": str(folder.parent / "state")} | variables
        folder.mkdir()

    def _next(self, expected, folder):
        line = self.untyped.pop(0)
        assert expected in line
        self.typed += 1
        return {"args": ["bash", "-c", f"exec {line}"], "cwd": folder or self.folder, "env": self._environment}

    def types(self, expected, folder=None):
        result = subprocess.run(**self._next(expected, folder), input="y\n" * 9, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def starts(self, expected, request, folder=None):
        log = self.folder.parent / f"{(folder or self.folder).name}.log"
        with log.open("w") as file:
            process = subprocess.Popen(**self._next(expected, folder), stdout=file, stderr=file)
        request.addfinalizer(lambda: (process.kill(), process.wait()))
        return process, log
