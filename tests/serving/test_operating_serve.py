"""Who may ask, what is logged and counted, and how the service starts and stops."""

import json
import shutil
import socket
import ssl
import sys
from contextlib import ExitStack

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.benchmarks.test_quick_forms import benchmark
from tests.processes import FRESH
from tests.serving.running import serving
from tests.support import assert_mistake, eventually, wardfed
from wardfed.identity.authority import Authority
from wardfed.identity.certificates import Role
from wardfed_serving.guard import MOST_AT_ONCE

RECORD = {"id": "Ada-Patient", "values": {"heart_rate": 123.456}}
TOKEN = "a-token-of-twenty-four-1"
WITH_A_FAULT = """
from wardfed.prediction.predictor import Predictor
from wardfed_coordinator.cli import main
Predictor.predict = lambda self, examples: int("-".join(["Ada", "Patient"]))
main()
"""


def begin_request(connection, body):
    head = b"POST /models/sepsis/predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
    connection.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body))
    assert connection.recv(100).startswith(b"HTTP/1.1 100")


def samples(service):
    families = text_string_to_metric_families(service.client.get("/metrics").text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def test_it_answers_only_by_a_loopback_name(service):
    assert service.address[0] == "127.0.0.1"
    names = {"localhost:80": 200, "[::1]": 200, "rebound.example": 421, "127.0.0.1.example:80": 421, "a@localhost": 421}
    assert {host: service.client.get("/models", headers={"Host": host}).status_code for host in names} == names
    pages = {"http://localhost": 200, "https://other.example": 403}
    answers = {page: service.client.get("/models", headers={"Host": "localhost", "Origin": page}) for page in pages}
    assert {page: answer.status_code for page, answer in answers.items()} == pages


def test_logs_and_metrics_hold_nothing_that_was_sent(service):
    before = samples(service)
    assert service.post("sepsis", RECORD).headers["cache-control"] == "no-store"
    assert service.post("sepsis", {"values": {"Ada-Patient": 123.456}}).status_code == 422
    assert service.post("sepsis", RECORD, name="Ada-Patient").status_code == 422
    assert service.post("Ada-Patient", RECORD).status_code == 404
    after = samples(service)
    assert after.keys() == before.keys()
    for key in [("responses_total", "422"), ("responses_total", "404"), ("predictions_total", "sepsis")]:
        key = (f"wardfed_serve_{key[0]}", key[1])
        assert after[key] == before[key] + 1 + (key[1] == "422")
    log = service.log.read_text()
    assert "Ada" not in log and "123.456" not in log
    assert json.loads(log.splitlines()[-1]).items() >= {"route": "/models/{name}/predict", "status": 404}.items()


def test_requests_under_way_are_bounded_and_a_broken_one_frees_its_place(service):
    with ExitStack() as stack:
        for _ in range(MOST_AT_ONCE):
            begin_request(stack.enter_context(socket.create_connection(service.address, timeout=20)), b"{}")
        assert service.post("sepsis", RECORD).status_code == 503
    eventually(lambda: service.post("sepsis", RECORD).status_code == 200)


def test_a_fault_is_logged_without_its_message_and_a_stop_lets_requests_end(models, tmp_path):
    with serving(tmp_path, models["sepsis"], command=[sys.executable, "-c", WITH_A_FAULT]) as service:
        response = service.client.post("/predict", json=RECORD)
        assert response.status_code == 500
        with socket.create_connection(service.address, timeout=20) as connection:
            begin_request(connection, body := b'{"values": {}}')
            service.process.terminate()
            eventually(lambda: socket.socket().connect_ex(service.address))
            connection.sendall(body)
            assert connection.recv(12) == b"HTTP/1.1 422"
        assert service.process.wait(30) == 0
    log = service.log.read_text()
    assert "ValueError at" in log and "served_model.py" in log and "Stopped" in log
    assert "Ada" not in log + response.text


def test_with_a_token_and_tls(models, tmp_path):
    identity = Authority.create("test").enrol("host", Role.AGGREGATOR, ["127.0.0.1"])
    files = {
        "--tls-certificate": identity.certificate_pem,
        "--tls-key": identity.key_pem,
        "--token-file": f"{TOKEN}\n".encode(),
    }
    for option, content in files.items():
        (tmp_path / option).write_bytes(content)
    trust = ssl.create_default_context(cadata=identity.authority_pem.decode())
    options = [f"{option}={tmp_path / option}" for option in files]
    with serving(tmp_path, models["sepsis"], *options, verify=trust, **FRESH) as service:
        for path in ("/", "/models", "/metrics", "/openapi.json", "/predict"):
            for wrong in ("", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é"):
                assert service.client.get(path, headers={"Authorization": wrong.encode()}).status_code == 401
        assert service.client.get("/health").status_code == 200
        assert service.client.get("/").headers["www-authenticate"].startswith("Basic")
        sign_ins = {("/", TOKEN): 200, ("/", TOKEN[:-1]): 401, ("/models", TOKEN): 401}
        assert {key: service.client.get(key[0], auth=("nurse", key[1])).status_code for key in sign_ins} == sign_ins
        service.client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert "probability" in service.answer("sepsis", RECORD)
        assert service.client.get("/models", headers={"Host": "risk.example"}).status_code == 200
        with pytest.raises(httpx.TransportError):
            service.client.get(service.client.base_url.copy_with(scheme="http"))
    assert TOKEN not in service.log.read_text()


def test_mistakes_in_where_it_listens(models, service, monkeypatch):
    model = models["sepsis"]
    assert_mistake(wardfed("serve", model, "--host", "0.0.0.0", timeout=60), "needs a token")
    assert_mistake(wardfed("serve", model, "--port", service.address[1], timeout=60), "Cannot listen")
    assert_mistake(wardfed("serve", model, "--tls-key", model, timeout=60), "needs both")
    monkeypatch.setenv("WARDFED_SERVE_TOKEN", "short")
    assert_mistake(wardfed("serve", model, timeout=60), "WARDFED_SERVE_TOKEN must be 16")


@pytest.mark.long
def test_damaged_newer_and_doubled_models_are_named(models, tmp_path):
    damaged, newer = (shutil.copytree(models["sepsis"], tmp_path / name) for name in ("damaged", "newer"))
    (damaged / "weights.safetensors").write_bytes(b"cut")
    (newer / "model.json").write_text('{"format_version": 99}')
    for folder, cause in {
        damaged: f"{damaged} is damaged",
        newer: "version 99",
        models["sepsis"]: "Two models",
    }.items():
        assert_mistake(wardfed("serve", models["sepsis"], folder, "--port", 0, timeout=100), cause)


@pytest.mark.long
def test_the_benchmark_finds_serve_and_predict_equal_on_real_stays(real_stays):
    result = benchmark("serve", "--quick", "--data", real_stays.parent)
    assert (result["stays_served"], result["stays_predicted"]) == (200, 4000)
