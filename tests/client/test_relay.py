"""A site behind its Unix socket, with the test in the place of a SuperNode that may break the rules."""

import tempfile
from pathlib import Path

import grpc
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.client.driver import Driver
from tests.services import Services
from tests.support import refused, study_for
from wardfed.errors import Code, UserError
from wardfed.identity.authority import Authority
from wardfed.identity.certificates import Identity, Role
from wardfed.identity.enrolment import install_members
from wardfed_client.transport.listening import Relay, listening, socket_of
from wardfed_proto import calls, relayed
from wardfed_proto.framing import Parcel
from wardfed_proto.v1.protocol_pb2 import RunName, Signed
from wardfed_proto.v1.relay_pb2_grpc import RelayStub

CLOSE = Parcel(type=calls.CLOSE.message_type, body=RunName(run="run").SerializeToString())


class Socket:
    def __init__(self, driver, name, folder):
        self.services, self.answered, self.path = driver.services, [], Path(folder) / name
        self.aggregator = Identity.load(self.services.folder("aggregator"), Role.AGGREGATOR)
        self.relay = Relay(self.services.site(name), lambda one: self.answered.append(one) or driver.answer[name](one))
        self.server = listening(self.relay, self.path)
        self.carry = RelayStub(grpc.insecure_channel(f"unix:{self.path}")).Carry

    def ask(self, call):
        return relayed.checked_answer(self.carry(call), call, self.aggregator.authority)[1]

    def next_call(self, parcel=CLOSE, signer=None):
        ticket = self.ask(relayed.signed_call(self.aggregator, b"", Parcel())).ticket
        return relayed.signed_call(signer or self.aggregator, ticket, parcel)

    def refusal_of(self, call):
        with pytest.raises(grpc.RpcError) as caught:
            self.carry(call)
        assert not self.answered
        return caught.value.details()


@pytest.fixture
def sockets(tmp_path, events):
    driver = Driver(Services(tmp_path, study_for(2), events))
    with tempfile.TemporaryDirectory() as folder:
        yield (both := [Socket(driver, name, folder) for name in driver.names])
        for socket in both:
            socket.server.stop(0)


def test_a_call_is_taken_once_and_only_at_its_own_site(sockets):
    one, other = sockets
    call = one.next_call()
    assert not one.relay.presence.connected
    assert other.ask(call).refusal == Code.SITE_LOST
    assert one.ask(call).refusal == 0
    assert one.ask(call).refusal == Code.SITE_LOST
    assert (one.answered, other.answered) == ([CLOSE], [])
    assert one.relay.presence.connected
    assert one.path.stat().st_mode & 0o777 == 0o660


def test_only_the_consortiums_aggregator_is_heard(sockets):
    one, services = sockets[0], sockets[0].services
    stranger = Authority.create("wardfed simulation").enrol(one.aggregator.name, Role.AGGREGATOR, ["localhost"])
    for signer in (stranger, services.registry.identity(), services.site("site-2").identity()):
        assert "UNTRUSTED_SIGNER" in one.refusal_of(one.next_call(signer=signer))
    call = one.next_call()
    services.registry.revoke(one.aggregator.name)
    install_members(services.folder("site-1"), services.registry.path / "members.toml")
    assert "UNTRUSTED_SIGNER" in one.refusal_of(call)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(st.data())
def test_an_altered_call_is_refused(sockets, data):
    call = (one := sockets[0]).next_call()
    part = data.draw(st.sampled_from(["certificate", "body", "signature"]))
    content = bytearray(getattr(call, part))
    content[data.draw(st.integers(0, 2**12)) % len(content)] ^= data.draw(st.integers(1, 255))
    setattr(call, part, bytes(content))
    assert "UNTRUSTED_SIGNER" in one.refusal_of(call)


def test_an_answer_fits_one_call_and_must_come_from_a_site(sockets):
    one = sockets[0]
    first, second = (relayed.signed_call(one.aggregator, b"", Parcel()) for _ in range(2))
    by_coordinator = relayed.signed_answer(one.services.registry.identity(), second, b"", Parcel())
    for answer in (one.carry(first), by_coordinator, second, Signed()):
        with refused(Code.UNTRUSTED_SIGNER):
            relayed.checked_answer(answer, second, one.aggregator.authority)


def test_another_protocol_version_is_named(sockets, monkeypatch):
    monkeypatch.setattr(relayed, "PROTOCOL_VERSION", 7)
    call = relayed.signed_call(sockets[0].aggregator, b"", CLOSE)
    assert "version 1 and the caller version 7" in sockets[0].refusal_of(call)


def test_a_local_fault_leaves_as_a_code(sockets):
    call = (one := sockets[0]).next_call()
    (one.services.folder("site-1") / "trusted.toml").write_text("secret-word")
    assert one.refusal_of(call) == Code.SITE_FAULT.explained


def test_a_call_may_be_larger_than_grpcs_own_limit(sockets):
    large = Parcel(type=CLOSE.type, body=b"\xff" * 2**23)
    assert sockets[0].ask(sockets[0].next_call(large)).refusal == Code.MALFORMED_MESSAGE
    assert sockets[0].answered == [large]


def test_the_socket_cannot_be_among_the_keys_or_replace_a_file(sockets, tmp_path):
    (services := sockets[0].services).configure("site-1", relay_socket="relay.sock")
    with pytest.raises(UserError, match="must be outside"):
        socket_of(services.site("site-1"))
    (taken := sockets[0].path.with_name("notes.txt")).write_text("kept")
    for path in (taken, tmp_path / "absent/relay.sock"):
        with pytest.raises(UserError, match="Cannot make the socket"):
            listening(sockets[0].relay, path)
    assert taken.read_text() == "kept"
    with pytest.raises(UserError, match="Another service listens"):
        listening(sockets[1].relay, sockets[0].path)
