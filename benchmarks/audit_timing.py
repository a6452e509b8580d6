"""A study whose cohort is one patient or nobody, and what the time of a site's answers tells of which."""

import shutil
import time
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl

from wardfed.data.events import NOMINAL_ADMISSION, as_events
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.digests import digest_of
from wardfed.errors import Refusal
from wardfed.learning.plan import Plan
from wardfed.securesum.agreement import KeyAgreement
from wardfed.study.schema import Study
from wardfed_client import decisions
from wardfed_client.config import CONFIG_FILE, Rule, SiteConfig
from wardfed_client.folder import SiteFolder
from wardfed_client.service import answerer, start_site
from wardfed_coordinator.runs.control import signed_proposal
from wardfed_coordinator.simulation.consortium import DATA_SET, SITES, found_consortium, write_records
from wardfed_coordinator.simulation.simulator import Ports
from wardfed_proto import calls
from wardfed_proto.calls import Call, Reply, Request
from wardfed_proto.framing import Parcel

_PATIENTS = 300
_SECRET = "hiv_test_positive"


class TimingAttack:
    """The aggregator times each call to the first site, with no network to blur it. The others only lend keys."""

    def __init__(self, scratch: Path, *, by_rule: bool, tokens: int = 256, layers: int = 1, heads: int = 8) -> None:
        self.plan = Plan.of(_study(tokens, layers, heads))
        self._scratch, self._by_rule, self._runs = scratch, by_rule, count()
        self._without = synthetic_icu_events(_PATIENTS)
        finding = self._without[:1].select("subject_id", time=NOMINAL_ADMISSION, code=pl.lit(_SECRET))
        self._with = pl.concat([self._without, as_events(finding)])

    def observe(self, is_in: bool) -> list[float]:
        """The seconds to begin, to send the mean, to send the gradient, and to close. Each run has a new site."""
        root, study, run = self._scratch / str(next(self._runs)), self.plan.study, "audit"
        shares = [self._without.clear()] * len(study.members)
        lookalike = study.with_members(study.members[::-1])  # So that the study itself is not approved yet.
        registry = found_consortium(root, lookalike, shares, Ports().addresses(len(shares)))
        folder, *peers = (SiteFolder(root / SITES / name, {}) for name in study.members)
        write_records(folder.path, self._with if is_in else self._without)
        if self._by_rule:
            rule = Rule(coordinators=[registry.identity().name], data_set=DATA_SET, most_epsilon=study.privacy.epsilon)
            table = folder.config().model_dump()
            table["policy"]["approve_by_rule"] = rule.model_dump()
            table["data_sets"][DATA_SET]["preparation_seconds"] = 1  # The least that a site can set.
            SiteConfig.checked(table, "The audit's site").save(folder.path / CONFIG_FILE)
        answer, seconds = answerer(start_site(folder)), []

        def ask(call: Call[Request, Reply], **fields: Any) -> Reply:
            parcel = Parcel(1, call.message_type, call.request(run=run, **fields).SerializeToString())
            began, reply = time.perf_counter(), answer(parcel)
            if call in (calls.BEGIN, calls.CONTRIBUTE, calls.CLOSE):
                seconds.append(time.perf_counter() - began)
            if reply.refusal and call != calls.PROPOSE:
                raise Refusal(reply.refusal)
            return calls.parse(call.reply, reply.body)

        ask(calls.PROPOSE, proposal=(proposal := signed_proposal(self.plan, run, registry.identity())))
        if not self._by_rule:
            decisions.approve(folder, run, DATA_SET, 1, "the audit")
        ask(calls.BEGIN, proposal=proposal)
        topic = digest_of(study.digest, run)
        agreements = (KeyAgreement(one.identity(), one.trust(), study.members, topic) for one in peers)
        offers = [ask(calls.OFFER, roster=study.members), *(calls.signed_to_wire(one.offer) for one in agreements)]
        ask(calls.JOIN, offers=offers, share=ask(calls.DEAL, offers=offers).by_member[study.members[0]])
        for number in range(1, len(self.plan.sums) + 1):
            ask(calls.CONTRIBUTE, number=number, position=0)
        ask(calls.CLOSE)
        shutil.rmtree(root)
        return seconds


def _study(tokens: int, layers: int, heads: int) -> Study:
    """Its network is slow, so that one patient's part of the time is large."""
    table: dict[str, Any] = {
        "name": "timing",
        "task": {
            "index_event": _SECRET,
            "outcome": "death_in_hospital",
            "end_events": [],
            "window_hours": 0,
            "lookback_hours": tokens,
            "token_hours": 1,
        },
        "variables": {"series": {"heart_rate": {"unit": "/min", "normal": [60, 100], "plausible": [10, 300]}}},
        "model": {"layers": layers, "heads": heads},
        "training": {"rounds": 1, "sample_rate": 1.0},
        "evaluation": {"holdout": 0},
    }
    return Study.checked(table, "The audit's study").with_members(["site-1", "site-2", "site-3"])
