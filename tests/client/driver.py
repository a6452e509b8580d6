"""Real sites behind their ClientApps, with the test in the place of an aggregator that may break the rules."""

from wardfed.errors import Refusal
from wardfed.learning.plan import Plan
from wardfed.securesum.adding import EncryptedSum
from wardfed_client.service import answerer, start_site
from wardfed_coordinator.runs.control import signed_proposal
from wardfed_proto import calls
from wardfed_proto.framing import Parcel


class Driver:
    def __init__(self, services):
        self.services = services
        self.plan, self.run = Plan.of(services.study), "run"
        self.roster = self.names = services.study.members
        self.sites, self.answer = {}, {}
        self.restart(*self.names)

    def restart(self, *names):
        for name in names:
            self.sites[name] = start_site(self.services.site(name))
            self.answer[name] = answerer(self.sites[name])

    def ask(self, name, call, **fields):
        request = call.request(run=self.run, **fields)
        reply = self.answer[name](Parcel(1, call.message_type, request.SerializeToString()))
        if reply.refusal:
            assert reply.body == b""
            raise Refusal(reply.refusal)
        return call.reply.FromString(reply.body)

    def ask_all(self, call, **fields):
        return [self.ask(name, call, **fields) for name in self.roster]

    def proposal(self, plan=None, signer=None):
        return signed_proposal(plan or self.plan, self.run, signer or self.services.registry.identity())

    def begin(self, run=None, **options):
        self.run = run or self.run
        return self.ask_all(calls.BEGIN, proposal=self.proposal(**options))

    def agree(self, roster=None):
        self.roster = roster or self.roster
        self.offers = self.ask_all(calls.OFFER, roster=self.roster)
        self.shares = self.ask(self.roster[0], calls.DEAL, offers=self.offers).by_member
        for name in self.roster:
            self.ask(name, calls.JOIN, offers=self.offers, share=self.shares[name])

    def gather(self, number, position=None):
        total = EncryptedSum()
        for upload in self.ask_all(
            calls.CONTRIBUTE, number=number, position=number - 1 if position is None else position
        ):
            total.add(upload.blocks)
        return total.to_blocks()

    def sum(self, number, position=None):
        return {opened.blinded_state for opened in self.ask_all(calls.OPEN, blocks=self.gather(number, position))}

    def endorse(self, call, holders, recipient, position):
        certificate = recipient.certificate_der
        return [
            self.ask(name, call, position=position, recipient=certificate, with_content=name == holders[0])
            for name in holders
        ]

    def identity(self, name):
        return self.services.site(name).identity()

    def held(self, name):
        return self.sites[name].participation(self.run).checkpoints

    def patients(self, name):
        """The ids of those whom its next upload may use."""
        local = self.sites[name].participation(self.run).local
        return {*local.examples.patient_ids, *local.held_out.patient_ids}

    def work(self, name):
        return self.services.folder(name) / "work"

    def events(self, name, kind):
        return [entry.event for entry in self.services.site(name).ledger.audit() if entry.event.kind == kind]

    def spent(self, name):
        return sum(total.epsilon for total in self.services.site(name).ledger.read().spent().values())
