"""The aggregator sees how long each sealed endorsement is."""

import numpy as np
import pytest

from tests.coordinator.report.runs import outcome_of
from tests.support import study_for
from wardfed.history import History
from wardfed.identity.authority import Authority
from wardfed.identity.certificates import Role
from wardfed.identity.signatures import Trust
from wardfed.learning.checkpoint import Checkpoint
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed_proto.endorsements import Endorsements

TRIES = 30  # A signature's length is random.


def sides(study):
    authority = Authority.create("test")
    identities = [authority.enrol(name, Role.SITE) for name in study.members]
    trust = Trust(authority.certificate, {one.name: one.member.fingerprint for one in identities})
    return [Endorsements(study, "run", identity, trust) for identity in identities]


def test_a_sealed_model_does_not_show_whether_it_was_recalibrated():
    outcome = outcome_of("binary")
    plan, (first, second, recipient) = outcome.plan, sides(outcome.plan.study)
    nobody_held_out = plan.result_from(initial_state(plan.study).updated(scores=np.zeros(plan.sums[-1].length)))
    assert (nobody_held_out.threshold, outcome.model.threshold is None) == (None, False)

    def sealed(side, model):
        return side.of_result(model.digest, outcome.history, model.arrays, recipient.identity.member)

    models = outcome.model, nobody_held_out
    assert len({sealed(first, model).ByteSize() for model in models * TRIES}) == 1
    for model in models:
        assert recipient.result_in([sealed(first, model), sealed(second, model)], plan)[0].digest == model.digest


@pytest.mark.parametrize("with_content", [False, True])
@pytest.mark.parametrize("purpose", ["model", "feasibility"])
def test_every_kind_of_endorsement_has_one_length(purpose, with_content):
    plan = Plan.without_privacy(study_for(3, f"purpose={purpose}"))
    side = sides(plan.study)[0]
    recipient = side.identity.member
    initial = initial_state(plan.study)
    states = [initial.updated(weights=np.full(plan.parameters, n / 7)) for n in range(TRIES)]
    models = list(map(plan.result_from, states))
    of_states = (side.of_state(Checkpoint(state, History()), recipient, with_content) for state in states)
    of_models = (side.of_result(one.digest, History(), one.arrays * with_content, recipient) for one in models)
    assert [len({sealed.ByteSize() for sealed in kind}) for kind in (of_states, of_models)] == [1, 1]
