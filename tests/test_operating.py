"""What a supervisor and a log shipper rely on: settings from the environment, health, logs and a clean stop."""

import json
import os

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.processes import FRESH
from tests.services import Services, scrape
from tests.support import assert_mistake, eventually, study_for, wardfed
from wardfed.errors import UserError
from wardfed_client.folder import SiteFolder
from wardfed_coordinator.simulation.simulator import Ports


@pytest.fixture
def services(tmp_path, events):
    with Services(tmp_path, study_for(2, "training.rounds=2"), events) as services:
        yield services


def test_the_environment_overrides_the_file(services):
    environment = {
        "WARDFED_SITE_DEVICE": " CPU ",
        "WARDFED_SITE_METRICS": "",
        "WARDFED_SITE_PROXY": "http://proxy:3128",
        "WARDFED_SITE_POLICY__LEAST_SITES": "7",
        "WARDFED_SITE_POLICY__UNITS": '["patient", "beat"]',
        "wardfed_site_data_sets__records__notes": "false",
        "WARDFED_SITE_DATA_SETS__RECORDS__EPSILON": "2",
        "WARDFED_SERVER_LISTEN": "is not the site's",
    }
    config = SiteFolder(services.folder("site-1"), environment).config()
    assert (config.device, config.proxy) == ("cpu", "http://proxy:3128")
    assert config.metrics == services.addresses.site_metrics[0]
    assert (config.policy.least_sites, config.policy.units) == (7, ["patient", "beat"])
    assert (config.data_sets["records"].notes, config.data_sets["records"].epsilon) == (False, 2)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("WARDFED_SITE_POLICY_LEAST_SITES", "7", "unknown key 'policy_least_sites'"),
        ("WARDFED_SITE_POLICY__LEAST_SITE", "7", "did you mean 'least_sites'"),
        ("WARDFED_SITE_POLICY__LEAST_SITES", "seven", "valid integer"),
        ("WARDFED_SITE_DATA_SETS__RECORD__EPSILON", "1", "data_sets.record.path"),
        ("WARDFED_SITE_METRICS__PORT", "1", "is a value"),
        ("WARDFED_SITE_POLICY", "{most_parameters = 5000}", "whole table"),
        ("WARDFED_SITE_LEDGER_HEAD", "/elsewhere", "only site.toml"),
        ("WARDFED_SITE_PROXY", "me:secret@proxy:1", "should match pattern"),
    ],
)
def test_a_mistaken_variable_is_named_and_never_ignored(services, name, value, cause):
    with pytest.raises(UserError) as caught:
        SiteFolder(services.folder("site-1"), {name: value}).config()
    assert name in str(caught.value)
    assert cause in str(caught.value)
    assert "secret" not in str(caught.value)


@pytest.mark.long
def test_a_simulation_ignores_the_settings_of_a_real_site(tmp_path):
    real = {"WARDFED_SITE_LEDGER_HEAD": str(tmp_path / "head"), "WARDFED_SITE_DATA_SETS__RECORDS__PATH": "/absent"}
    result = wardfed("demo", "--set", "training.rounds=1", env=os.environ | real)
    assert result.returncode == 0, result.stderr
    assert not (tmp_path / "head").exists()
    assert all(shown in result.stdout for shown in ("synthetic", "site-5 alone", "all together", "Privacy spent"))


def test_health_logs_and_a_clean_stop(services):
    ports = Ports().addresses(2).site_metrics
    environment = {"WARDFED_SERVER_HEALTH": ports[0], "WARDFED_SITE_HEALTH": ports[1]}

    def health(name, *options):
        group = "server" if name == "aggregator" else "site"
        return services.command(name, group, "health", *options, env=os.environ | environment).returncode

    assert_mistake(services.command("site-1", "site", "health"), "No health port")
    assert health("aggregator") == 1
    services.start("site-1", **environment, **FRESH)
    eventually(lambda: health("site-1") == 0)
    assert health("site-1", "--link") == 1
    services.start("aggregator", **environment)
    services.start("site-2", WARDFED_LOG_FORMAT="Text")
    run = services.run()
    assert (health("aggregator"), health("site-1", "--link")) == (0, 0)

    # On the consortium's port it answers any member, and so a stock probe that has a certificate.
    member = services.site("site-2").identity()
    credentials = grpc.ssl_channel_credentials(member.authority_pem, member.key_pem, member.certificate_pem)
    with grpc.secure_channel(services.addresses.dial, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        stub, request = HealthStub(channel), HealthCheckRequest()
        assert stub.Check(request, 5).status == next(stub.Watch(request, 5)).status == HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError, match="no such service"):
            next(stub.Watch(HealthCheckRequest(service="made up"), 5))

    gauges = scrape(services.addresses.site_metrics[0])
    assert gauges["wardfed_site_run_progress_ratio",] == 1
    assert gauges["wardfed_site_epsilon_remaining", "records", "patient"] == pytest.approx(
        1.6 - run.model.privacy.epsilon
    )
    (services.folder("site-1") / "ledger.sqlite").unlink()
    gauges = scrape(services.addresses.site_metrics[0])
    assert gauges["wardfed_site_ledger_sound",] == 0
    assert ("wardfed_site_epsilon_remaining", "records", "patient") not in gauges

    for name in ("site-1", "aggregator"):
        services.processes[name].terminate()
        assert services.processes[name].wait(10) == 0
        lines = list(map(json.loads, services.log(name).splitlines()))
        sums = [line for line in lines if "pened sum" in line["message"]]
        assert [(line["attempt"], line["round"]) for line in sums] == [(1, 0), (2, 1), (3, 2), (4, 2)]
        assert {line["run"] for line in sums} == {path.name for path in services.site("site-2").models.iterdir()}
        assert lines[-1].keys() == {"time", "level", "message"}
    assert " INFO Opened sum 3" in services.log("site-2")
