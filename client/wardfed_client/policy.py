"""The site's answer to a proposal. It follows from the study, the settings and the ledger, never from a record."""

from dataclasses import dataclass

from wardfed.dictionary.lookup import built_in
from wardfed.errors import Code, Refusal, UserError
from wardfed.identity.signatures import Trust
from wardfed.models.backbones.packaged.installed import network_class
from wardfed.study.rules import codes_read
from wardfed.study.schema import Study
from wardfed_client.config import Policy, SiteConfig
from wardfed_client.ledger.entries import Approved, Reserved
from wardfed_client.ledger.state import Account, LedgerState
from wardfed_client.rule import is_plain
from wardfed_client.study_limits import beyond_policy, beyond_run_limits
from wardfed_client.work_folder import WorkFolder

# Ten runs at δ = 1e-5 should fit in 1e-4, whatever the last bit of their sum.
_ROUNDING = 1 + 1e-9


@dataclass(frozen=True)
class AdmissionPolicy:
    """Decides whether the site takes part in a run, from its settings, trusted members, ledger and approvals."""

    config: SiteConfig
    trust: Trust
    ledger_state: LedgerState
    work: WorkFolder

    def answer(self, account: Account) -> Code | None:
        """Returns the code with which the site refuses the run to the coordinator, or None if it takes part."""
        try:
            self.admit(account)
        except Refusal as refusal:
            return refusal.code
        return None

    def admit(self, account: Account) -> Reserved | None:
        """Raises unless the site takes part. Returns the reservation to make, if the run has none yet."""
        if veto := self.ledger_state.veto(account):
            raise Refusal(veto)
        if account.finished or account.is_running:
            return None
        if account.closed:
            raise Refusal(Code.REPEATED_RUN)
        proposed = account.proposed
        approval = self.ledger_state.unused_approval(proposed)
        if approval and self._can_use(approval):
            self.check(account, approval.data_set)
            return Reserved(run=proposed.run, data_set=approval.data_set, by_rule=False, refundable=False)
        if data_set := self._data_set_by_rule(account):
            self.check(account, data_set)
            return Reserved(run=proposed.run, data_set=data_set, by_rule=True, refundable=False)
        # A person is asked only about a study that could run.
        self.check(account, min(self.config.data_sets, key=lambda name: bool(self._cost_refusal(account, name))))
        raise Refusal(Code.AWAITING_APPROVAL)

    def check(self, account: Account, data_set: str) -> None:
        """Raises Refusal if the run breaks a limit that no approval can lift, or has an untrusted member."""
        policy, study = self.config.policy, account.study
        check_network(study, policy)
        exceeded = (excess.code for excess in beyond_policy(study, account.proposed.parameters, policy))
        if code := next(exceeded, self._cost_refusal(account, data_set)):
            raise Refusal(code)
        if not all(name in self.trust.fingerprints for name in study.members):
            raise Refusal(Code.UNTRUSTED_MEMBER)

    def _can_use(self, approval: Approved) -> bool:
        """Says whether the very examples that were shown are still at hand. An approval holds for no others."""
        data_set = self.config.data_sets.get(approval.data_set)
        return data_set is not None and self.work.has_cohort(approval, data_set)

    def _cost_refusal(self, account: Account, data_set: str) -> Code | None:
        limits, cost = self.config.data_sets[data_set], account.proposed.cost
        if beyond_run_limits(cost.epsilon, cost.delta, limits):
            return Code.OVER_RUN_LIMIT
        spent = self.ledger_state.spent_on(data_set, cost.unit)
        shares = (spent.epsilon + cost.epsilon) / limits.epsilon, (spent.delta + cost.delta) / limits.delta
        return Code.OVER_BUDGET if max(shares) > _ROUNDING else None

    def _data_set_by_rule(self, account: Account) -> str | None:
        """Returns the data set on which the rule approves the run, or None if a person must see the study."""
        rule, proposed, study = self.config.policy.approve_by_rule, account.proposed, account.study
        if (
            not rule
            or self.ledger_state.rule_suspended
            or proposed.coordinator not in rule.coordinators
            or not is_plain(study)
            or any(_may_repeat(study, refused) for refused in self.ledger_state.refused_studies())
        ):
            return None
        return rule.data_set if proposed.cost.epsilon <= rule.most_epsilon else None


def check_network(study: Study, policy: Policy) -> None:
    """Raises unless any outside code that the study needs is allowed and installed. Call it before that code can run.

    The coordinator learns whether a package is installed only if the site allows it.
    """
    if not (pin := study.pin):
        return
    if policy.networks.get(pin.name) != pin.digest:
        advice = f'If you trust its code, install it and add {pin.name} = "{pin.digest}" under [policy.networks]'
        raise Refusal(Code.NETWORK_NOT_ALLOWED, advice)
    try:
        network_class(pin)
    except UserError as error:
        raise Refusal(Code.NETWORK_NOT_INSTALLED, str(error).removesuffix(".")) from None


def _may_repeat(study: Study, refused: Study | None) -> bool:
    """Says whether the study could be a refused one in another form.

    Any edit gives a new digest, and nothing says why the hospital refused. So one shared variable is enough.
    """
    if refused is None:
        return True
    key, task = built_in().key, refused.task
    refused_keys = set(map(key, [*refused.variables.names, *task.include, task.index_event, task.outcome]))
    refused_keys.update(map(key, [*task.time_columns, *codes_read(refused.rules)]))
    return not refused_keys.isdisjoint(map(key, study.codes))
