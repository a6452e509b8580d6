"""A revocation outlasts every restored backup, and a restored coordinator catches up. Through the real commands."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.services import Services
from tests.support import assert_mistake, eventually, study_for
from wardfed.identity.certificates import Role
from wardfed.identity.enrolment import accept_invitation, install_members, write_request
from wardfed.identity.members import MemberList
from wardfed.learning.plan import Plan
from wardfed_proto.v1.control_pb2 import Members
from wardfed_proto.v1.control_pb2_grpc import ControlStub
from wardfed_proto.v1.protocol_pb2 import Nothing
from wardfed_proto.v1.transport_pb2_grpc import SitesStub

THIEF = "site-3"


class World(Services):
    """Its lists begin at edition 2, and each folder has a backup from then."""

    def __init__(self, root, events):
        super().__init__(root, study_for(3), events)
        self.members = self.registry.path / "members.toml"
        self.stolen = self.site(THIEF).identity()
        for name in ("coordinator", "site-1"):
            shutil.copytree(self.folder(name), root / "backups" / name)

    def restore(self, name):
        shutil.rmtree(self.folder(name))
        shutil.copytree(self.root / "backups" / name, self.folder(name))

    def at(self, name, *arguments):
        result = self.command(name, *arguments, input="y\n" * 5)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def revoke(self):
        self.registry.revoke(THIEF)
        return shutil.copy(self.members, self.root / "revoking.toml")

    def sign_on(self, editions):
        for _ in range(editions):
            self.registry.sign([write_request(self.folder("site-2"))])

    def enrol(self, name, folder):
        accept_invitation(self.root / folder, self.registry.invite(name, Role.SITE))
        return self.registry.sign([write_request(self.root / folder)])[0]

    def published(self):
        return MemberList.load(self.members, self.stolen.authority)

    def start_aggregator(self):
        if "aggregator" in self.processes:
            self.kill("aggregator")
        self.start("aggregator")
        with self.control() as control:
            control.runs()

    def send(self, content):
        """As a coordinator does that takes no notice of the answer."""
        with self.channel() as channel:
            ControlStub(channel).InstallMembers(Members(content=content), timeout=20)

    def admits(self, identity):
        with self.channel(identity) as channel:
            try:
                next(SitesStub(channel).Connect(iter([]), timeout=20))
            except grpc.RpcError as error:
                cause = error.details()
            else:
                return True
        assert "revoked" in cause
        return False

    def assert_site_refuses_thief(self):
        assert self.site("site-1").trust().accepted(THIEF) is None
        assert self.site("site-1").trust().accepted("site-2")


@pytest.fixture
def world(tmp_path, events):
    with World(tmp_path, events) as world:
        yield world


@pytest.mark.parametrize(
    "editions", [1, pytest.param(2, marks=pytest.mark.long)], ids=["same-edition", "later-edition"]
)
def test_a_site_keeps_a_revocation_that_a_restored_coordinator_lost(world, editions):
    # As an earlier release left the folder: the installed list is the only record.
    shutil.copy(world.revoke(), world.folder("site-1") / "installed-members.toml")
    world.restore("coordinator")
    world.sign_on(editions)
    shown = world.at("site-1", "site", "trust", world.members)
    world.assert_site_refuses_thief()
    assert f"omits the revocation of {THIEF}" in shown
    assert f"{THIEF} (site)" not in shown
    accept = "--accept", f"{THIEF}={world.stolen.member.fingerprint}"
    assert_mistake(world.command("site-1", "site", "trust", *accept), "has been revoked")


@pytest.mark.parametrize("cause", ["installed already", pytest.param("has no certificate", marks=pytest.mark.long)])
def test_a_site_takes_the_revocations_of_a_list_that_it_refuses_and_keeps_them_through_a_restore(world, cause):
    revoking, service = world.revoke(), world.site("site-1")
    world.restore("coordinator")
    world.sign_on(2)
    install_members(world.folder("site-1"), world.members)
    if cause == "has no certificate":
        MemberList.signed(world.registry.authority(), 9, [], [world.stolen.member.fingerprint]).save(revoking)
    assert service.trust().accepted(THIEF)
    assert_mistake(world.command("site-1", "site", "trust", revoking), cause)
    world.restore("site-1")
    assert service.trust().accepted(THIEF) is None
    world.assert_site_refuses_thief()


def test_a_site_that_has_seen_its_own_key_revoked_takes_no_list_that_says_otherwise(world):
    assert_mistake(world.command(THIEF, "site", "trust", world.revoke()), "has been revoked")
    world.restore("coordinator")
    world.sign_on(2)
    assert_mistake(world.command(THIEF, "site", "trust", world.members), "has been revoked")
    assert "this site, REVOKED" in world.at(THIEF, "site", "trust")


def test_a_site_loses_no_revocation_with_either_of_its_two_folders(world):
    shutil.copy(world.revoke(), world.folder("site-1") / "installed-members.toml")
    for _ in range(2):
        world.assert_site_refuses_thief()  # Reading the trust is what mends the other copy.
        world.restore("site-1")
        world.assert_site_refuses_thief()
        shutil.rmtree(head := world.root / "heads/site-1")
        world.assert_site_refuses_thief()
        head.mkdir()


def test_a_damaged_record_of_revocations_is_not_taken_for_an_empty_one(world):
    (world.root / "heads/site-1/revocations.toml").write_text("")
    assert_mistake(world.command("site-1", "site", "trust"), "Restore that file")


def test_lists_that_are_installed_at_once_lose_no_revocation(world):
    fingerprints, certificates = [f"{number:064x}" for number in range(12)], world.published().certificates.values()
    for one in fingerprints:
        MemberList.signed(world.registry.authority(), 9, certificates, [one]).save(world.root / one)
    # Threads share a draft's name, so the lists are for another member, and only their revocations are stored.
    accept_invitation(folder := world.root / "stranger", world.registry.invite("stranger", Role.SITE))
    with ThreadPoolExecutor(12) as pool:
        jobs = [pool.submit(install_members, folder, world.root / one) for one in fingerprints]
    assert all("has no certificate" in str(job.exception()) for job in jobs)
    assert all(one in (folder / "revocations.toml").read_text() for one in fingerprints)


@pytest.mark.parametrize("route", ["call", pytest.param("file", marks=pytest.mark.long)])
def test_the_aggregator_keeps_a_revocation_through_later_lists_and_a_restart(world, route):
    shutil.copy(world.revoke(), world.folder("aggregator") / "installed-members.toml")
    world.start_aggregator()
    world.restore("coordinator")
    world.sign_on(2)
    if route == "call":
        world.send(world.members.read_bytes())
    else:
        world.at("aggregator", "server", "trust", world.members)
        time.sleep(1)  # For the service to take the file up.
    assert not world.admits(world.stolen)
    world.start_aggregator()
    assert not world.admits(world.stolen)
    assert world.admits(world.site("site-1").identity())


@pytest.mark.parametrize(
    ("route", "editions"),
    [pytest.param("call", 1, marks=pytest.mark.long), pytest.param("call", 2, marks=pytest.mark.long), ("file", 2)],
)
def test_the_aggregator_takes_the_revocations_of_a_list_that_it_does_not_install(world, route, editions):
    revoking = world.revoke()
    world.restore("coordinator")
    world.sign_on(editions)
    install_members(world.folder("aggregator"), world.members)
    world.start_aggregator()
    assert world.admits(world.stolen)
    if route == "call":
        world.send(revoking.read_bytes())
    else:
        assert_mistake(world.command("aggregator", "server", "trust", revoking), "installed already")
    eventually(lambda: not world.admits(world.stolen), 3)
    world.start_aggregator()
    assert not world.admits(world.stolen)


def test_catching_up_merges_both_histories_above_both_editions(world):
    world.revoke()
    lost, lost_twin = world.enrol("lost", "lost"), world.enrol("twin", "first-twin")
    newer = shutil.copy(world.members, world.root / "newer.toml")
    world.restore("coordinator")
    time.sleep(1)  # Certificates are dated to the second.
    twin = world.enrol("twin", "second-twin")
    revoked_since = world.registry.revoke("site-2")

    said = world.at("coordinator", "consortium", "catch-up", newer)
    assert f"from edition 4 to edition 6. Revoked: {THIEF}. Admitted: lost." in said
    merged = world.published()
    assert merged.revoked == {one.fingerprint for one in (world.stolen.member, lost_twin, revoked_since)}
    assert (merged.in_good_standing["lost"], merged.in_good_standing["twin"]) == (lost, twin)
    for again in (newer, world.members):
        assert "already" in world.at("coordinator", "consortium", "catch-up", again)
    assert world.published() == merged
    assert world.registry.sign([write_request(world.root / "lost")]) == [lost]
    assert_mistake(world.command("coordinator", "consortium", "sign", write_request(world.folder(THIEF))), "revoked")


def test_catching_up_takes_no_list_that_was_edited(world):
    before = world.members.read_bytes()
    (edited := world.root / "edited.toml").write_bytes(before.replace(b"edition = 2", b"edition = 9"))
    assert_mistake(world.command("coordinator", "consortium", "catch-up", edited), "changed on the way")
    assert world.members.read_bytes() == before


def test_the_coordinator_keeps_a_revocation_when_an_old_list_is_put_back(world):
    world.revoke()
    shutil.copy(world.root / "backups/coordinator/members.toml", world.registry.path / "installed-members.toml")
    world.sign_on(1)
    assert THIEF not in world.published().in_good_standing


@pytest.mark.parametrize(
    "editions",
    [pytest.param(0, marks=pytest.mark.long), 1, pytest.param(2, marks=pytest.mark.long)],
    ids=["earlier-edition", "same-edition", "later-edition"],
)
def test_a_restored_coordinator_learns_from_the_aggregator_before_it_proposes(world, editions):
    world.start_aggregator()
    world.send(world.revoke().read_bytes())
    world.restore("coordinator")
    world.sign_on(editions)
    assert_mistake(world.command("coordinator", "run", "start", "icu-mortality"), f"Revoked: {THIEF}.")
    assert THIEF not in world.published().in_good_standing
    assert (world.folder("aggregator") / "installed-members.toml").read_bytes() == world.members.read_bytes()
    with world.control() as control:
        assert not control.runs()
        assert sorted(control.start(Plan.of(study_for(2)), "run").sites) == ["site-1", "site-2"]


def test_the_coordinator_reports_but_does_not_sign_a_revocation_for_which_it_has_only_the_aggregators_word(world):
    install_members(world.folder("aggregator"), world.revoke())
    world.restore("coordinator")
    world.sign_on(2)
    shown = world.at("aggregator", "server", "trust", world.members)
    world.start_aggregator()
    assert_mistake(world.command("coordinator", "run", "start", "icu-mortality"), f"refuses {THIEF} as revoked")
    assert f"omits the revocation of {THIEF}" in shown
    assert THIEF in world.published().in_good_standing
    assert "now refuses it" in world.at("coordinator", "consortium", "revoke", THIEF)


def test_a_coordinator_that_expects_an_empty_answer_can_read_the_aggregators(world):
    world.start_aggregator()
    with world.channel() as channel:
        install = channel.unary_unary(
            "/wardfed.v1.Control/InstallMembers", Members.SerializeToString, Nothing.FromString
        )
        assert install(Members(content=world.revoke().read_bytes()), timeout=20).ListFields() == []
    assert not world.admits(world.stolen)
