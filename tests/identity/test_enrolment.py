"""Enrolment through the commands, including their repeats and mistakes."""

import json
import shutil
import socket
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import assert_mistake, edit_toml, wardfed
from wardfed.errors import UserError
from wardfed.identity.certificates import Role
from wardfed.identity.enrolment import accept_invitation, own_member, read_invitation, write_request
from wardfed.identity.members import MemberList
from wardfed_client.folder import SiteFolder
from wardfed_coordinator.authority.registry import Registry


class World:
    def __init__(self, root):
        self.root, self.members = root, root / "c/members.toml"

    def try_at(self, folder, *arguments, answers=""):
        return wardfed(*arguments, "--dir", folder, cwd=self.root, input=answers)

    def at(self, *arguments, **options):
        result = self.try_at(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def found(self):
        self.at("c", "consortium", "init", "test", "--aggregator", "127.0.0.1:9")

    def init(self, name, folder=None):
        options = "--data", self.root, "--format", "table", "--ledger-head", f"heads/{folder or name}"
        self.at(folder or name, "site", "init", f"c/{name}.invitation", *options)

    def secrets(self):
        return {path: path.read_bytes() for path in self.root.rglob("*key.pem")}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("enrolled"))
    world.found()
    world.at("c", "consortium", "invite", "a", "b")
    for name in "ab":
        world.init(name)
    world.at("c", "consortium", "sign", "a/a.request", "b/b.request")
    return world


@pytest.fixture
def world(template, tmp_path):
    world = World(shutil.copytree(template.root, tmp_path / "world"))
    for name in "ab":
        config = world.root / name / "site.toml"
        config.write_text(config.read_text().replace(str(template.root), str(world.root)))
    return world


def trusted_by(world, name):
    return sorted(SiteFolder(world.root / name).trust().fingerprints)


def test_repeating_adding_and_renewing_change_no_key_and_no_setting(world):
    world.at("a", "site", "trust", world.members, answers="y\ny\n")
    before, site = world.secrets(), SiteFolder(world.root / "a")
    certificate = site.identity().certificate
    with (site.path / "site.toml").open("a") as config:
        config.write("# our own note\n")
    world.found()
    world.init("a")
    world.at("c", "consortium", "invite", "a", "d")
    world.init("d")
    world.at("a", "site", "renew")
    world.at("c", "consortium", "sign", "a/a.request", "d/d.request")
    assert world.at("a", "site", "trust", world.members, answers="y\n").count("confirmed this fingerprint") == 1
    assert world.secrets().items() > before.items()
    assert {path.stat().st_mode & 0o777 for path in world.secrets()} == {0o600}
    assert site.identity().certificate != certificate
    assert site.trust().member(Registry(world.root / "c").identity().certificate_der).name == "coordinator"
    assert "our own note" in (site.path / "site.toml").read_text()
    assert trusted_by(world, "a") == ["a", "b", "coordinator", "d"]
    assert json.loads(world.at("a", "site", "status", "--json"))["ledger"] == "sound"


def test_nobody_is_trusted_without_a_yes(world):
    assert_mistake(world.try_at("a", "site", "trust", world.members), "--accept")
    assert "b (site): NOT trusted" in world.at("a", "site", "trust", world.members, answers="y\n\n")
    assert trusted_by(world, "a") == ["a", "coordinator"]
    fingerprint = own_member(world.root / "b").fingerprint
    assert_mistake(world.try_at("a", "site", "trust", "--accept", f"coordinator={fingerprint}"), "no other member")
    world.at(
        "a", "site", "trust", "--accept", f"b={fingerprint[:8]} {fingerprint[8:].upper()}", "--remove", "coordinator"
    )
    assert trusted_by(world, "a") == ["a", "b"]


def test_a_new_key_needs_a_revocation_and_then_every_sites_yes(world):
    world.at("a", "site", "trust", world.members, answers="y\ny\n")
    old_list, old_key = shutil.copy(world.members, world.root / "old.toml"), own_member(world.root / "b").fingerprint
    world.init("b", "b2")
    assert_mistake(world.try_at("c", "consortium", "sign", "b2/b.request"), "Revoke that one first")
    Registry(world.root / "c").revoke("b")
    assert_mistake(world.try_at("c", "consortium", "sign", "b/b.request"), "has been revoked")
    world.at("c", "consortium", "sign", "b2/b.request")
    assert "CHANGED" in world.at("a", "site", "trust", world.members, answers="n\n")
    trust = SiteFolder(world.root / "a").trust()
    assert (trust.fingerprints["b"], trust.accepted("b")) == (old_key, None)
    assert_mistake(world.try_at("a", "site", "trust", old_list), "installed already")


def test_mistakes_are_named_and_change_nothing(world):
    before, members = world.secrets(), world.members.read_bytes()
    (edited := world.root / "edited.toml").write_bytes(members.replace(b"edition = 2", b"edition = 9"))
    data = "--data", world.root
    for folder, arguments, cause in [
        ("c", ("consortium", "init", "other", "--aggregator", "127.0.0.1:9"), "holds the consortium test"),
        ("new", ("consortium", "init", "x", "--aggregator", "https://example.org"), "HOST:PORT"),
        ("a", ("consortium", "init", "x", "--aggregator", "127.0.0.1:9"), "another member's keys"),
        ("c", ("consortium", "invite", "St Anne"), "cannot name a member"),
        ("c", ("consortium", "invite", "a", "--role", "aggregator"), "has the role site"),
        ("c", ("consortium", "sign", "a/a.request", "c/a.invitation"), "is not a request"),
        ("c", ("consortium", "revoke", "nobody"), "no member"),
        ("a", ("site", "init", "c/b.invitation", *data), "belongs to a"),
        ("new", ("server", "init", "c/b.invitation"), "role site, not aggregator"),
        ("new", ("site", "init", "c/b.invitation", *data, "--ledger-head", "new/head"), "must be outside"),
        ("new", ("site", "init", "c/b.invitation", "--data", "absent"), "does not exist"),
        ("a", ("site", "trust", edited), "was changed on the way"),
        ("a", ("site", "status"), "no certificate yet"),
        ("c", ("site", "budget"), "not a site's folder"),
    ]:
        assert_mistake(world.try_at(folder, *arguments), cause)
    assert (world.secrets(), world.members.read_bytes()) == (before, members)
    assert not (world.root / "new").exists()


def test_a_request_gets_only_the_name_and_role_of_an_invitation(world):
    invitation = read_invitation(world.root / "c/a.invitation", Role.SITE)
    accept_invitation(world.root / "x", invitation.model_copy(update={"name": "coordinator"}))
    assert_mistake(world.try_at("c", "consortium", "sign", write_request(world.root / "x")), "not been invited")


def test_revoking_says_so_when_the_aggregator_has_not_heard(world):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        edit_toml(world.root / "c/consortium.toml", aggregator=f"127.0.0.1:{unused.getsockname()[1]}")
        result = world.try_at("c", "consortium", "revoke", "b")
    assert (result.returncode, "does not know yet" in result.stderr) == (1, True)
    assert "b" not in Registry(world.root / "c").members().in_good_standing


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.floats(0, 1), st.binary(min_size=1, max_size=3))
def test_a_damaged_member_list_is_refused_or_means_the_same(template, where, noise):
    registry = Registry(template.root / "c")
    true = registry.members()
    start = int(where * len(true.content))
    with suppress(UserError):
        damaged = true.content[:start] + noise + true.content[start + len(noise) :]
        parsed = MemberList.parse(damaged, registry.identity().authority, "it")
        assert (parsed.edition, parsed.certificates, parsed.revoked) == (true.edition, true.certificates, true.revoked)
