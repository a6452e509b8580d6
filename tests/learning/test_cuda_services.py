"""A run through real services, with one site on a GPU."""

import pytest

from tests.learning.devices import needs_a_gpu
from tests.services import Services
from tests.support import study_for

SAY_DEVICE = """
from wardfed.learning.local import LocalData
honest = LocalData.losses
def losses(self, batch, **options):
    print("pass on", batch.rows.device.type, flush=True)
    return honest(self, batch, **options)
LocalData.losses = losses
"""


@pytest.mark.parametrize("algorithm", ["fedsgd", "fedavg"])
@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.long), pytest.param("cuda", marks=needs_a_gpu)]
)
def test_sites_on_different_devices_and_the_coordinator_hold_one_model(tmp_path, events, device, algorithm):
    study = study_for(3, "training.rounds=5", f"training.algorithm={algorithm}")
    devices = dict(zip(study.members, [device, "cpu", "cpu"], strict=True))
    with Services(tmp_path, study, events) as services:
        for name, own in devices.items():
            services.configure(name, device=own)
            services.start(name, SAY_DEVICE)
        services.start("aggregator")
        outcome = services.run()
    assert services.model_digests() == [outcome.model.digest] * 3
    assert all(f"pass on {own}" in services.log(name) for name, own in devices.items())
