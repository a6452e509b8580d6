"""The ledger under crashes, rivals, restored backups and edits."""

import hashlib
import multiprocessing
import random
import shutil
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from tests.support import refused, study_for
from wardfed.errors import Code, Refusal, UserError
from wardfed.identity.certificates import Role
from wardfed.learning.plan import Plan
from wardfed_client.decisions import refuse
from wardfed_client.folder import SiteFolder
from wardfed_client.ledger.entries import Approved, Sent, Spending
from wardfed_client.ledger.journal import Unsound
from wardfed_client.runs.admission import decide
from wardfed_client.setup import set_up_site
from wardfed_proto import calls

FIRST = "site-1"
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def sql(folder, statement):
    with closing(sqlite3.connect(folder.path / "ledger.sqlite")) as database, database:
        database.execute(statement)


def head_of(folder):
    return folder.ledger._journal.head_path


def test_the_audit_log_has_the_hash_of_every_answer(running):
    upload = running.ask(FIRST, calls.CONTRIBUTE, number=1).SerializeToString()
    sent = running.events(FIRST, "sent")
    assert [one.answer_to for one in sent] == ["begin", "offer", "deal", "join", "contribute"]
    assert (sent[-1].size, sent[-1].sha256) == (len(upload), hashlib.sha256(upload).hexdigest())


LAST_ENTRY = "(SELECT max(number) FROM entries)"


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("""UPDATE entries SET body = replace(body, '"runs":1', '"runs":9')""", "entry 3 has been edited"),
        (f"UPDATE entries SET body = body || ' ' WHERE number = {LAST_ENTRY}", "has been edited"),
        ("DELETE FROM entries WHERE number = 5", "entry 5 has been removed"),
        ("DELETE FROM entries WHERE number = 1", "entry 1 has been removed"),
        (f"DELETE FROM entries WHERE number = {LAST_ENTRY}", "cut off"),
        ("DELETE FROM entries", "cut off"),
        ("DROP TABLE entries", "damaged"),
    ],
)
def test_an_edited_removed_or_cut_off_entry_is_found_and_stops_uploads(running, statement, cause):
    running.sum(1)
    sql(running.services.site(FIRST), statement)
    with pytest.raises(Unsound, match=cause):
        list(running.services.site(FIRST).ledger.audit())
    running.restart(FIRST)
    with refused(Code.LEDGER_UNSOUND):
        running.begin()


def test_closing_the_gap_after_removing_an_entry_does_not_hide_it(running):
    folder = running.services.site(FIRST)
    sql(folder, "DELETE FROM entries WHERE number = 5")
    sql(folder, "UPDATE entries SET number = number - 1 WHERE number > 5")
    with pytest.raises(Unsound, match="entry 5 does not follow"):
        folder.ledger.read()


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("loss", ["restored", "deleted", "overwritten", "head deleted"])
def test_a_lost_ledger_stops_uploads_and_reconciling_regains_no_budget(idle, tmp_path, loss, restart):
    folder = idle.services.site(FIRST)
    ledger = folder.path / "ledger.sqlite"
    backup = ledger.read_bytes()
    idle.begin()
    idle.agree()
    idle.sum(1)
    {
        "restored": lambda: ledger.write_bytes(backup),
        "deleted": ledger.unlink,
        "overwritten": lambda: ledger.write_bytes(b"damaged" * 999),
        "head deleted": lambda: shutil.rmtree(head_of(folder).parent),
    }[loss]()
    if restart:
        idle.restart(FIRST)
    with refused(Code.LEDGER_UNSOUND):
        idle.gather(2)

    if loss == "head deleted":
        with pytest.raises(UserError, match="--spent"):
            folder.ledger.reconcile({}, "it")
    assert folder.ledger.reconcile({"records": Spending()} if loss == "head deleted" else {}, "it")
    assert folder.ledger.reconcile({}, "it") is None
    assert idle.spent(FIRST) == idle.plan.privacy.epsilon
    assert bool(list(folder.path.glob("damaged-*"))) == (loss == "overwritten")
    with pytest.raises(Refusal, match=r"WITHDRAWN|REPEATED_RUN"):
        idle.begin()
    with refused(Code.OVER_BUDGET):
        idle.begin("another")


def test_a_copy_of_the_folder_cannot_spend_the_budget_again(idle):
    original = idle.services.folder(FIRST)
    copy = shutil.copytree(original, original.with_name("copy"))
    idle.begin()
    with pytest.raises(Unsound, match="restored from a backup"):
        SiteFolder(copy).ledger.read()


def test_a_restore_forgets_no_withdrawal_and_no_run_and_suspends_the_rule(idle):
    folder, other = idle.services.site(FIRST), Plan.of(study_for(4, "training.rounds=3", "privacy.epsilon=0.1"))
    rule = {"coordinators": [idle.services.registry.identity().name], "data_set": "records", "most_epsilon": 2.0}
    limits = {"records": {"epsilon": 8.0, "delta": 1e-4}}
    idle.services.configure(FIRST, policy={"approve_by_rule": rule}, data_sets=limits)
    backup = (folder.path / "ledger.sqlite").read_bytes()
    idle.begin()
    idle.agree()
    idle.sum(1)
    refuse(idle.services.site(FIRST), "run", "withdrawn", "it")
    (folder.path / "ledger.sqlite").write_bytes(backup)
    folder.ledger.reconcile({}, "it")
    for run, plan, code in (
        ("run", other, Code.REPEATED_RUN),
        ("again", None, Code.DECLINED),
        ("new", other, Code.AWAITING_APPROVAL),
    ):
        with refused(code):
            idle.begin(run, plan=plan)


@pytest.mark.parametrize("head_is_damaged", [False, True])
def test_setting_a_site_up_again_does_not_forget_its_spending(running, head_is_damaged):
    running.gather(1)
    folder = running.services.site(FIRST)
    if head_is_damaged:
        head_of(folder).write_text("{")
    (folder.path / "ledger.sqlite").unlink()
    folder.ledger.create()
    with pytest.raises(Unsound, match="missing"):
        folder.ledger.read()


def test_a_newer_ledger_is_left_alone(idle):
    folder = idle.services.site(FIRST)
    sql(folder, "PRAGMA user_version = 3")
    with pytest.raises(UserError, match="newer wardfed"):
        folder.ledger.reconcile({}, "it")


def reserve(path, run, barrier):
    barrier.wait()
    with suppress(Refusal):
        decide(SiteFolder(path), run, reserve=True)


def test_eight_processes_at_once_cannot_overspend(idle):
    folder, runs = idle.services.site(FIRST), [f"run-{number}" for number in range(8)]
    idle.services.configure(FIRST, data_sets={"records": {"epsilon": 5.0, "delta": 1e-4}})
    for idle.run in runs:
        idle.ask(FIRST, calls.PROPOSE, proposal=idle.proposal())
    with folder.ledger.held() as ledger_state:
        (approval,) = ledger_state.decisions.values()
        folder.ledger.append(Approved(**approval.model_dump() | {"runs": 8}))
    barrier = FORK.Barrier(len(runs))
    rivals = [FORK.Process(target=reserve, args=(folder.path, run, barrier)) for run in runs]
    for rival in rivals:
        rival.start()
    for rival in rivals:
        rival.join()
    assert [rival.exitcode for rival in rivals] == [0] * 8
    assert len(idle.events(FIRST, "reserved")) == 3


def append_for_ever(path, confirmed):
    ledger = SiteFolder(path).ledger
    while True:
        with ledger.held():
            ledger.append(Sent(run="", answer_to="test", refusal=None, size=confirmed.value + 1, sha256=""))
        confirmed.value += 1


def test_kill_9_at_any_moment_loses_no_confirmed_entry(idle):
    confirmed, chance = FORK.Value("i", 0, lock=False), random.Random(1)
    for _ in range(30):
        writer, before = (
            FORK.Process(target=append_for_ever, args=(idle.services.folder(FIRST), confirmed)),
            confirmed.value,
        )
        writer.start()
        while confirmed.value == before and writer.is_alive():
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.01))
        writer.kill()
        writer.join()
        assert writer.exitcode == -9
    assert {sent.size for sent in idle.events(FIRST, "sent")} >= set(range(1, confirmed.value + 1))


def test_a_stated_total_counts_even_on_a_sound_ledger(idle):
    ledger = idle.services.site(FIRST).ledger
    for expected in (True, False):
        assert bool(ledger.reconcile({"records": Spending(epsilon=1.0, delta=1e-6)}, "it")) == expected
    assert idle.spent(FIRST) == 1


def test_repeating_init_does_not_replace_a_ledger_that_was_lost_with_its_head(idle):
    folder = idle.services.site(FIRST)
    (folder.path / "ledger.sqlite").unlink()
    head_of(folder).unlink()
    set_up_site(folder.path, idle.services.registry.invite(FIRST, Role.SITE), folder.config())
    with refused(Code.LEDGER_UNSOUND):
        idle.begin()
