"""What a site's time depends on. The clock is the test's own, so nothing here is timed."""

import numpy as np
import pytest
import torch

from tests.client.driver import Driver
from tests.services import Services
from tests.support import events_of, refused, study_for
from wardfed.errors import Code
from wardfed.learning.local import LocalData
from wardfed.learning.passes import Passes
from wardfed.learning.self_set_steps import SelfSetStep
from wardfed.modalities.examples import build_examples
from wardfed.privacy import workload
from wardfed_client import pacing, site
from wardfed_client.records.data_set import Records
from wardfed_client.runs.workspace import Workspace
from wardfed_coordinator.simulation.consortium import write_records
from wardfed_proto import calls

FIRST, SECOND = "site-1", "site-2"


class Clock:
    def __init__(self):
        self.now = 0.0

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(pacing, "monotonic", lambda: clock.now)
    monkeypatch.setattr(pacing, "sleep", clock.sleep)
    return clock


@pytest.mark.parametrize(
    ("work", "is_fixed_work", "total"),
    [(0, False, 3), (2.9, False, 3), (3.1, False, 6), (7, False, 12), (2.9, True, 3), (3.1, True, 3.1)],
)
def test_work_lasts_its_allowance_even_if_it_fails(clock, work, is_fixed_work, total):
    with pytest.raises(MemoryError), pacing.taking(1, is_fixed_work=is_fixed_work) as allowance:
        allowance.seconds += 2
        clock.sleep(work)
        raise MemoryError
    assert clock.now == pytest.approx(total)


def test_sites_with_equal_workloads_wait_equally_whoever_their_patients(idle, events, clock, monkeypatch):
    monkeypatch.setattr(workload.Workload, "noised", lambda *_: workload.Workload((700,)))
    monkeypatch.setattr(Passes, "_seconds", lambda self, step, width, length: 1e-5 * width)
    idle.services.reapprove(SECOND, events.clear())
    waits, ask = {name: [] for name in idle.names}, idle.ask

    def timed(name, call, **fields):
        began, reply = clock.now, ask(name, call, **fields)
        if call in (calls.BEGIN, calls.CONTRIBUTE, calls.CLOSE):
            waits[name].append(clock.now - began)
        return reply

    idle.ask = timed
    idle.begin()
    idle.agree()
    for number in range(1, len(idle.plan.sums) + 1):
        idle.sum(number)
        (idle.services.folder(FIRST) / "opt-out.csv").write_text(f"patient_id\n{number}\n")
    idle.ask_all(calls.CLOSE)
    assert waits[FIRST] == pytest.approx(waits[SECOND])
    assert min(waits[SECOND]) >= 0.02


def test_the_workload_is_drawn_and_entered_in_the_ledger_once(running):
    drawn = running.sites[FIRST].participation("run").local.workloads
    assert sum(drawn["train"].patients) > len(running.patients(FIRST))
    for _ in range(3):
        running.restart(FIRST)
        running.begin()
        assert running.sites[FIRST].participation("run").local.workloads == drawn
    (bounded,) = running.events(FIRST, "bounded")
    assert bounded.releases == running.plan.site_releases


def test_a_beginning_that_fails_is_paid_for_all_the_same(idle, monkeypatch):
    monkeypatch.setattr(Workspace, "keep_draws", lambda *_: np.empty(2**60))
    with refused(Code.SITE_FAULT):
        idle.begin()
    idle.ask(FIRST, calls.CLOSE)
    assert idle.spent(FIRST) == idle.plan.privacy.epsilon


def test_subnormal_numbers_are_flushed_in_the_work_on_patients_and_not_in_the_shared_state(running, monkeypatch):
    def subnormal():
        return bool(torch.full((1,), 1e-30) * 1e-10)

    seen, honest = [], SelfSetStep.contribute
    monkeypatch.setattr(SelfSetStep, "contribute", lambda *given: seen.append(subnormal()) or honest(*given))
    running.gather(2, 0)
    assert (seen, subnormal()) == ([False] * 4, True)


@pytest.mark.parametrize("most_examples", [1, 37, 64])
def test_under_a_rule_neither_the_study_nor_the_records_move_the_time_for_features(idle, events, most_examples):
    folder, times = idle.services.site(FIRST), set()
    for share in (events.clear(), events[:10_000]):
        write_records(folder.path, share)
        records = Records(folder.path, folder.config().data_sets["records"])
        study = study_for(3, "task.examples=each", f"task.most_examples={most_examples}")
        times |= {records.seconds_for(study), records.seconds_for(study_for(3))}
    assert len(times) == 1


def test_turning_between_two_runs_is_limited(tmp_path, events, monkeypatch):
    monkeypatch.setattr(site, "LOADS_IN_A_BURST", 3)
    driver = Driver(Services(tmp_path, study_for(3, "training.rounds=1"), events, runs=2))
    driver.roster = [FIRST]
    for run in ("one", "two", "one", "one"):
        driver.begin(run)
    with refused(Code.TOO_MANY_CALLS):
        driver.begin("two")


def test_the_time_for_features_counts_each_event_once_for_every_window_that_it_could_be_in(idle, caplog):
    folder, study, times = idle.services.site(FIRST), study_for(3, "task.examples=each"), []
    for hours in (1, 64):
        write_records(folder.path, events_of(*((at // 128, at % hours, "heart_rate", 80.0) for at in range(128_000))))
        times.append(Records(folder.path, folder.config().data_sets["records"]).seconds_for(study))
        assert ("preparation_seconds is too low" in caplog.text) == (hours == 64)
    assert times[1] - times[0] == pytest.approx(32 - 4)


@pytest.mark.parametrize(
    ("patients", "text", "examples"), [(5000, "", "hourly"), (100, "x" * 10**6, "first")], ids=["hours", "text"]
)
def test_the_time_for_features_counts_hours_without_events_and_long_texts(idle, patients, text, examples):
    folder, study = idle.services.site(FIRST), study_for(3, f"task.examples={examples}", "task.token_hours=1")
    write_records(folder.path, events_of(*((at, 0, "diagnosis", text) for at in range(patients))))
    assert Records(folder.path, folder.config().data_sets["records"]).seconds_for(study) > 8


def test_the_statistics_copy_no_tokens_whether_or_not_a_patient_has_opted_out(events):
    """Their allowance does not count tokens, of which the study chooses the number."""
    study = study_for(3)
    local = LocalData(study, build_examples(events, study), torch.device("cpu"))
    everyone = local.examples
    local.leave_out({everyone.patient_ids[0]})
    assert local.frozen.tokens.size > 0
    assert (everyone.tokens.size, local.examples.tokens.size, len(local.examples)) == (0, 0, len(everyone) - 1)
