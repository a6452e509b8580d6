"""A real `wardfed serve`, and models for it whose every weight matters."""

import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import torch

from tests import processes
from tests.support import WARDFED, eventually
from wardfed.models.network import Network
from wardfed.results.model import TrainedModel


def save_untrained(study, folder):
    network, random = Network(study), torch.Generator().manual_seed(0)
    for weights in network.parameters():
        weights.data.normal_(0, 0.05, generator=random)
    TrainedModel.of(study, None, network).save(folder)
    return folder


@dataclass
class Service:
    process: subprocess.Popen | processes.Fork
    log: Path
    client: httpx.Client

    @property
    def address(self):
        return self.client.base_url.host, self.client.base_url.port

    def post(self, model, body, **options):
        content = {"json": body} if isinstance(body, dict) else {"content": body}
        return self.client.post(f"/models/{model}/predict", params=options, **content)

    def answer(self, model, body, **options):
        response = self.post(model, body, **options)
        assert response.status_code == 200, response.text
        return response.json()


@contextmanager
def serving(folder, *arguments, command=(WARDFED,), verify=True, port=0, **environment):
    log = folder / "serve.log"
    arguments = [*command, "serve", *map(str, arguments), "--port", str(port)]
    with (
        log.open("w") as file,
        processes.start(arguments, stdout=file, stderr=file, env=os.environ | environment) as process,
    ):

        def announced():
            assert process.poll() is None, log.read_text()
            return re.search(r"Serving .* at (https?://[\d.]+:\d+)", log.read_text())

        try:
            url = eventually(announced)[1]
            with httpx.Client(base_url=url, verify=verify, trust_env=False, timeout=120) as client:
                yield Service(process, log, client)
        finally:
            process.kill()
