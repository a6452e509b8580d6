"""A real aggregator process, called over real TLS by members, strangers and sites that misbehave."""

import signal
import subprocess
import sys
import threading
from dataclasses import replace
from datetime import timedelta
from queue import SimpleQueue

import grpc
import psutil
import pytest

from tests.services import Services, scrape
from tests.support import eventually, study_for
from wardfed.errors import RunFailed
from wardfed.identity.authority import Authority, signing_request
from wardfed.identity.certificates import Identity, Role
from wardfed_proto import calls
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2 import RunName
from wardfed_proto.v1.control_pb2_grpc import ControlStub
from wardfed_proto.v1.transport_pb2 import Frame
from wardfed_proto.v1.transport_pb2_grpc import SitesStub

Status = grpc.StatusCode


@pytest.fixture(scope="module")
def services(tmp_path_factory, events):
    with Services(tmp_path_factory.mktemp("consortium"), study_for(2), events) as services:
        config = services.folder("aggregator") / "aggregator.toml"
        config.write_text(config.read_text().replace("deadline_seconds = 600", "deadline_seconds = 2"))
        process = services.start("aggregator")
        eventually(lambda: "Listening" in services.log("aggregator"))
        yield services
        assert_still_serving(services)
        process.terminate()
        assert process.wait(timeout=20) == 128 + signal.SIGTERM
        assert "Traceback" not in services.log("aggregator")


def failure_of(call):
    with pytest.raises(grpc.RpcError) as caught:
        list(call())
    return caught.value


def watch_nothing(channel):
    return failure_of(lambda: ControlStub(channel).WatchRun(RunName(run="absent"), timeout=10))


def assert_still_serving(services):
    with services.channel() as channel:
        assert watch_nothing(channel).code() == Status.NOT_FOUND


def site_identity(services, name="site-1"):
    return Identity.load(services.folder(name), Role.SITE)


def test_no_call_gets_through_without_a_valid_member_certificate(services):
    member, address = services.consortium.coordinator, services.addresses.dial

    def reissued(authority, **options):
        return replace(
            member, certificate=authority.issue(signing_request(member.key), "x", Role.COORDINATOR, **options)
        )

    direct = [("grpc.enable_http_proxy", 0)]
    for channel in (
        grpc.insecure_channel(address, direct),
        grpc.secure_channel(address, grpc.ssl_channel_credentials(member.authority_pem), direct),
        services.channel(reissued(Authority.create("wardfed simulation"))),
        services.channel(reissued(services.consortium.authority, lifetime=timedelta(minutes=-1))),
    ):
        with channel:
            assert watch_nothing(channel).code() == Status.UNAVAILABLE
    assert_still_serving(services)


def test_each_role_reaches_only_its_own_service(services):
    with services.channel(site_identity(services)) as channel:
        assert watch_nothing(channel).code() == Status.PERMISSION_DENIED
        assert failure_of(lambda: ControlStub(channel).StartRun(wire.Signed())).code() == Status.PERMISSION_DENIED
    with services.channel() as channel:
        assert failure_of(lambda: SitesStub(channel).Connect(iter([]))).code() == Status.PERMISSION_DENIED


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (Frame(size=2**40).SerializeToString(), "over the limit"),
        (Frame(size=9, chunk=b"short").SerializeToString(), "ended before its stated size"),
        (Frame(size=5 * 2**20, chunk=bytes(5 * 2**20)).SerializeToString(), "larger than max"),
        (b"\xff\xff\xff", "deserializing"),
    ],
    ids=["oversized-message", "cut-short", "oversized-frame", "not-protobuf"],
)
def test_a_malformed_or_oversized_message_is_told_its_cause(services, frame, cause):
    with services.channel(site_identity(services)) as channel:
        connect = channel.stream_stream("/wardfed.v1.Sites/Connect")
        assert cause in failure_of(lambda: connect(iter([frame]), timeout=10)).details()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"\xff", "malformed"),
        (wire.Proposal(run="A B", members=["a", "b"], blocks=[1]).SerializeToString(), "run's name"),
        (wire.Proposal(run="r", members=["a", "a"], blocks=[1]).SerializeToString(), "distinct members"),
        (wire.Proposal(run="r", members=["a", "b"], blocks=[10**9]).SerializeToString(), "over the limit"),
    ],
)
def test_a_malformed_proposal_is_told_its_cause(services, body, cause):
    with services.channel() as channel:
        assert cause in failure_of(lambda: ControlStub(channel).StartRun(wire.Signed(body=body))).details()


def test_a_run_whose_sites_never_come_names_them(services):
    with pytest.raises(RunFailed, match="site-1, site-2 did not connect within 2 seconds"):
        services.run()


def play_site(channel, bodies):
    """Answers each call twice, with an empty body unless `bodies` has another, or None for silence."""
    outbox = SimpleQueue()
    try:
        for call in SitesStub(channel).Connect(iter(outbox.get, None)):
            if (body := bodies.get(call.type, b"")) is not None:
                for _ in range(2):
                    outbox.put(Frame(id=call.id, size=len(body), chunk=body))
    except grpc.RpcError:
        outbox.put(None)


@pytest.mark.parametrize(
    ("upload", "message"),
    [
        (None, "No answer from site-1, site-2 within 2 seconds"),
        (b"\xff", "site-. stopped the run: a message was malformed"),
        (wire.Ciphertexts(blocks=[b"not a ciphertext"]).SerializeToString(), "MALFORMED_MESSAGE"),
        (wire.Ciphertexts().SerializeToString(), "MALFORMED_MESSAGE"),
    ],
    ids=["silence", "not-protobuf", "not-a-ciphertext", "no-blocks"],
)
def test_a_silent_or_garbling_site_fails_the_run_by_name(services, upload, message):
    def connected():
        return scrape(services.addresses.aggregator_metrics)["wardfed_aggregator_connected_sites",]

    eventually(lambda: connected() == 0)
    with services.channel(site_identity(services)) as one, services.channel(site_identity(services, "site-2")) as two:
        for channel in (one, two):
            threading.Thread(target=play_site, args=(channel, {calls.CONTRIBUTE.message_type: upload})).start()
        eventually(lambda: connected() == 2)
        with pytest.raises(RunFailed, match=message):
            services.run()


def test_a_second_aggregator_on_the_same_port_says_so(services):
    command = [sys.executable, "-m", "wardfed_server", services.folder("aggregator")]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert second.returncode == 2
    assert second.stderr.startswith(f"Error: Cannot listen on {services.addresses.listen}: the port is in use")


def test_the_aggregator_has_loaded_neither_torch_nor_polars(services):
    loaded = " ".join(mapping.path for mapping in psutil.Process(services.processes["aggregator"].pid).memory_maps())
    assert "sealapi" in loaded
    assert "torch" not in loaded
    assert "polars" not in loaded
