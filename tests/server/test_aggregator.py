"""A real aggregator process, called over real TLS by members, strangers and sites that misbehave."""

import re
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from queue import SimpleQueue

import grpc
import psutil
import pytest
from hypothesis import given, settings

from tests.processes import FRESH
from tests.relay import Relay
from tests.services import Services, scrape
from tests.support import eventually, mutations_of, study_for
from wardfed.errors import Code, UserError
from wardfed.identity.authority import Authority, signing_request
from wardfed.identity.certificates import Identity, Role
from wardfed.identity.enrolment import accept_invitation, install_members, write_request
from wardfed.identity.members import MemberList
from wardfed.learning.plan import Plan
from wardfed_coordinator.runs.view import new_run_name
from wardfed_proto import calls, endpoints
from wardfed_proto.v1 import control_pb2
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2 import Members
from wardfed_proto.v1.control_pb2_grpc import ControlStub
from wardfed_proto.v1.protocol_pb2 import RunName
from wardfed_proto.v1.transport_pb2 import Frame
from wardfed_proto.v1.transport_pb2_grpc import SitesStub
from wardfed_server.control import _checked_proposal
from wardfed_server.transport import access

Status = grpc.StatusCode
CONTROL = control_pb2.DESCRIPTOR.services_by_name["Control"]


@pytest.fixture(scope="module")
def services(tmp_path_factory, events):
    with Services(tmp_path_factory.mktemp("consortium"), study_for(3), events, deadline_seconds=1) as services:
        process = services.start("aggregator", **FRESH)
        eventually(lambda: "Listening" in services.log("aggregator"))
        yield services
        assert_still_serving(services)
        process.terminate()
        assert process.wait(timeout=20) == 0
        assert "Traceback" not in services.log("aggregator")


def failure_of(call):
    with pytest.raises(grpc.RpcError) as caught:
        list(call())
    return caught.value


def watch_nothing(channel):
    return failure_of(lambda: ControlStub(channel).WatchRun(RunName(run="absent"), timeout=10))


def assert_still_serving(services):
    with services.channel() as channel:
        eventually(lambda: watch_nothing(channel).code() == Status.NOT_FOUND, 5)


def site_identity(services, name="site-1"):
    return Identity.load(services.folder(name), Role.SITE)


def test_no_call_gets_through_without_a_valid_member_certificate(services):
    member, address = services.registry.identity(), services.addresses.dial

    def reissued(authority, **options):
        return replace(
            member, certificate=authority.issue(signing_request(member.key, "x"), "x", Role.COORDINATOR, **options)
        )

    direct = [("grpc.enable_http_proxy", 0)]
    for channel in (
        grpc.insecure_channel(address, direct),
        grpc.secure_channel(address, grpc.ssl_channel_credentials(member.authority_pem), direct),
        services.channel(reissued(Authority.create("wardfed simulation"))),
        services.channel(reissued(services.registry.authority(), lifetime=timedelta(minutes=-1))),
    ):
        with channel:
            assert watch_nothing(channel).code() == Status.UNAVAILABLE
    assert_still_serving(services)


@pytest.mark.parametrize("method", [method.name for method in CONTROL.methods])
def test_a_site_cannot_call_the_control_api_even_without_a_request(services, method):
    held_open = SimpleQueue()
    with services.channel(site_identity(services)) as channel:
        call = channel.stream_stream(f"/{CONTROL.full_name}/{method}")
        assert failure_of(lambda: call(iter(held_open.get, None), timeout=10)).code() == Status.PERMISSION_DENIED
    held_open.put(None)


def test_a_coordinator_cannot_connect_as_a_site(services):
    with services.channel() as channel:
        assert failure_of(lambda: SitesStub(channel).Connect(iter([]))).code() == Status.PERMISSION_DENIED


def test_another_protocol_version_is_told_so(services, monkeypatch):
    monkeypatch.setattr(endpoints, "PROTOCOL_VERSION", 2)
    with services.channel() as channel:
        later_call = channel.unary_stream("/wardfed.v2.Control/WatchRun")
        for failure in (watch_nothing(channel), failure_of(lambda: later_call(b""))):
            assert "speaks protocol version 1 and the caller version 2" in failure.details()


def new_member(services, name, role, **options):
    member = services.registry.authority().enrol(name, role)
    request = signing_request(member.key, name)
    return replace(member, certificate=services.registry.authority().issue(request, name, role, **options))


def test_one_member_cannot_call_too_often_or_hold_many_calls_open(services):
    with services.channel(new_member(services, "hasty", Role.COORDINATOR)) as channel:
        eventually(lambda: "calls a second" in {watch_nothing(channel).details()[-14:] for _ in range(300)}, 20)
    held_open = SimpleQueue()
    with services.channel(new_member(services, "greedy", Role.COORDINATOR)) as channel:
        watch = channel.stream_stream("/wardfed.v1.Control/WatchRun")
        waiting = [watch(iter(held_open.get, None)) for _ in range(access.MOST_OPEN_CALLS[Role.COORDINATOR] + 1)]
        assert "open calls" in eventually(lambda: [call for call in waiting if call.done()])[0].details()
        assert_still_serving(services)
    for _ in waiting:
        held_open.put(None)


def open_stream(channel):
    outbox = SimpleQueue()
    stream = SitesStub(channel).Connect(iter(outbox.get, None), timeout=30)
    stream.add_callback(lambda: outbox.put(None))
    assert next(stream) == Frame()
    return stream, outbox


@pytest.mark.long
def test_an_idle_stream_outlasts_a_proxys_idle_limit_and_is_not_thrown_out_for_its_pings(services):
    with (
        Relay(services.addresses.dial, idle_limit=5) as relay,
        endpoints.dial(relay.address, site_identity(services)) as channel,
    ):
        stream, _ = open_stream(channel)
        time.sleep(25)
        assert not stream.done()


def test_a_certificate_that_expires_loses_its_live_stream(services):
    with services.channel(new_member(services, "brief", Role.SITE, lifetime=timedelta(seconds=3))) as channel:
        stream, _ = open_stream(channel)
        assert "expired" in failure_of(lambda: stream).details()


@pytest.mark.parametrize("route", ["command", "file"])
def test_revoking_cuts_a_live_stream_for_good_and_nobody_elses(services, tmp_path, route):
    registry, name = services.registry, f"revoked-by-{route}"
    accept_invitation(tmp_path, registry.invite(name, Role.SITE))
    registry.sign([write_request(tmp_path)])
    before = install_members(tmp_path, registry.path / "members.toml")
    with (
        services.channel(Identity.load(tmp_path, Role.SITE)) as channel,
        services.channel(site_identity(services)) as other,
    ):
        (stream, _), (bystander, _) = open_stream(channel), open_stream(other)
        if route == "command":
            assert services.command("coordinator", "consortium", "revoke", name).returncode == 0
        else:
            registry.revoke(name)
            assert services.command("aggregator", "server", "trust", registry.path / "members.toml").returncode == 0
        assert "revoked" in failure_of(lambda: stream).details()
        with services.channel() as control:
            ControlStub(control).InstallMembers(Members(content=before.content))
        assert "revoked" in failure_of(lambda: SitesStub(channel).Connect(iter([]))).details()
        assert bystander.is_active()


def test_a_member_list_from_another_authority_is_refused(services):
    forged = MemberList.signed(Authority.create("wardfed simulation"), 99, [], [])
    with services.channel() as channel:
        failure = failure_of(lambda: ControlStub(channel).InstallMembers(Members(content=forged.content)))
    assert "another consortium" in failure.details()


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (Frame(id=2**60, size=1, chunk=b"x").SerializeToString(), "answers no open call"),
        (Frame(size=5 * 2**20, chunk=bytes(5 * 2**20)).SerializeToString(), "larger than max"),
        (b"\xff\xff\xff", "deserializing"),
    ],
    ids=["unasked", "oversized-frame", "not-protobuf"],
)
def test_a_malformed_or_oversized_message_is_told_its_cause(services, frame, cause):
    with services.channel(site_identity(services)) as channel:
        connect = channel.stream_stream("/wardfed.v1.Sites/Connect")
        assert cause in failure_of(lambda: connect(iter([frame]), timeout=10)).details()


VALID = {"run": "r", "members": ["a", "b"], "blocks": [1], "least_roster": 2}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"run": "A B"}, "run's name"),
        ({"members": ["a", "a"]}, "distinct members"),
        ({"members": [f"s{number}" for number in range(129)]}, "2 to 128"),
        ({"blocks": [10**9]}, "over the limit"),
        ({"blocks": [1] * 10_017}, "10,016 sums"),
        ({"colluders": 2}, "least roster"),
    ],
)
def test_a_proposal_past_a_limit_is_told_its_cause(services, changes, cause):
    body = wire.Proposal(**VALID | changes).SerializeToString()
    with services.channel() as channel:
        assert cause in failure_of(lambda: ControlStub(channel).StartRun(wire.Signed(body=body))).details()


@settings(max_examples=500)
@given(mutations_of(wire.Proposal(**VALID).SerializeToString()))
def test_a_damaged_proposal_is_refused_or_can_be_run(body):
    with suppress(UserError):
        proposal = _checked_proposal(body)
        assert proposal.colluders < proposal.least_roster <= len(proposal.members)


def play_site(services, channel, name, changes):
    """Agrees to everything, unless `changes` has another body for a call, or None for silence."""
    sites = [site_identity(services, one) for one in services.study.members]
    certificate = site_identity(services, name).certificate_der
    standing = wire.Standing(certificate=certificate, positions=[0], trusted=[one.member.fingerprint for one in sites])
    bodies = {calls.BEGIN: standing, calls.OFFER: wire.Signed(certificate=certificate)} | changes
    stream, outbox = open_stream(channel)
    with suppress(grpc.RpcError):
        for call in stream:
            if (answer := bodies.get(calls.BY_MESSAGE_TYPE[call.type], b"")) is not None:
                body = answer if isinstance(answer, bytes) else answer.SerializeToString()
                outbox.put(Frame(id=call.id, size=len(body), chunk=body))


@pytest.mark.parametrize(
    ("call", "answer", "code"),
    [
        (calls.CONTRIBUTE, None, Code.TOO_SLOW),
        (calls.CONTRIBUTE, b"\xff", Code.MALFORMED_MESSAGE),
        (calls.CONTRIBUTE, wire.Upload(blocks=[b"not a ciphertext"]), Code.MALFORMED_MESSAGE),
        (calls.CONTRIBUTE, wire.Upload(), Code.MALFORMED_MESSAGE),
        (calls.OFFER, bytes(5000), Code.SITE_LOST),
        (calls.OFFER, "another's", Code.UNTRUSTED_SIGNER),
    ],
    ids=["silence", "not-protobuf", "not-a-ciphertext", "no-blocks", "oversized", "speaking-as-another"],
)
def test_a_silent_garbling_or_impersonating_site_is_named_and_no_sum_is_made(services, call, answer, code):
    if answer == "another's":
        answer = wire.Signed(certificate=site_identity(services, "site-2").certificate_der)
    with ExitStack() as held:
        control = held.enter_context(services.control())
        for name in services.study.members:
            channel = held.enter_context(services.channel(site_identity(services, name)))
            changes = {call: answer} if name == "site-1" else {}
            threading.Thread(target=play_site, args=(services, channel, name, changes)).start()
        logged = len(services.log("aggregator"))
        run = control.start(Plan.of(services.study), new_run_name()).run
        eventually(lambda: re.search(rf"regroups.*site-1[^;]*\({code.name}\)", services.log("aggregator")[logged:]), 20)
        assert control.cancel(run).progress.position == 0
    assert scrape(services.addresses.aggregator_metrics)["wardfed_aggregator_sums_total",] == 0


def test_a_second_aggregator_on_the_same_port_says_so(services):
    second = services.command("aggregator", "server", "run", timeout=60)
    assert second.returncode == 2
    assert second.stderr.startswith(f"Error: Cannot listen on {services.addresses.listen}: the port is in use")


def test_the_aggregator_has_loaded_neither_torch_nor_polars(services):
    loaded = " ".join(mapping.path for mapping in psutil.Process(services.processes["aggregator"].pid).memory_maps())
    assert "sealapi" in loaded
    assert "torch" not in loaded
    assert "polars" not in loaded
