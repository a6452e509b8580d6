"""How a state or a model reaches another member: sealed to its key, and signed by more sites than may collude."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from wardfed.digests import digest_of
from wardfed.errors import Code, Refusal
from wardfed.history import History
from wardfed.identity.certificates import Identity, Member, Role
from wardfed.identity.sealing import seal, unseal
from wardfed.identity.signatures import Signed, Trust, sign
from wardfed.learning.checkpoint import Checkpoint
from wardfed.learning.plan import Plan
from wardfed.limits import MOST_SITES
from wardfed.results.model import public_length
from wardfed.results.result import Result
from wardfed.study.schema import Study
from wardfed_proto import calls
from wardfed_proto.v1 import protocol_pb2 as wire

# For the signature and the fields' headers, whose lengths vary. It leaves 128 bytes of padding or more,
# so the padding's own header always has the same length.
_ROOM_BYTES = 256


@dataclass(frozen=True)
class Endorsements:
    """Makes and checks one member's endorsements of a run's shared states and of its result."""

    study: Study
    run: str
    identity: Identity
    trust: Trust

    def of_state(self, checkpoint: Checkpoint, recipient: Member, with_content: bool) -> wire.Sealed:
        """Signs the checkpoint's digest and seals it to `recipient`, with the checkpoint itself if asked."""
        return self._sealed("state", checkpoint.digest, checkpoint.to_bytes() if with_content else b"", recipient)

    def of_result(self, digest: bytes, history: History, weights: bytes, recipient: Member) -> wire.Sealed:
        """Signs a result's digest and history, and seals them to `recipient` with `weights`, which may be empty."""
        statement = wire.ModelStatement(model_digest=digest, history=history.to_bytes())
        shortfall = public_length(weights) - len(weights) if weights else 0
        return self._sealed("model", statement.SerializeToString(), weights, recipient, shortfall)

    def state_in(self, parts: Iterable[wire.Sealed]) -> Checkpoint:
        """Returns the checkpoint that more sites have signed than may collude, or refuses the `parts`."""
        for digest, content, _ in self._agreed("state", parts):
            with suppress(ValueError):
                if (checkpoint := Checkpoint.from_bytes(content)).digest == digest:
                    return checkpoint
        raise Refusal(Code.UNTRUSTED_SIGNER)

    def result_in(self, parts: Iterable[wire.Sealed], plan: Plan) -> tuple[Result, History, Mapping[str, Signed]]:
        """Returns the result that more sites have signed than may collude, its history, and the signatures by site.

        It refuses `parts` that hold no such result.
        """
        for body, weights, signatures in self._agreed("model", parts):
            with suppress(ValueError):
                statement, model = (
                    calls.parse(wire.ModelStatement, body),
                    Result(plan.study, plan.privacy, weights),
                )
                if model.digest == statement.model_digest:
                    return model, History.model_validate_json(statement.history), signatures
        raise Refusal(Code.UNTRUSTED_SIGNER)

    def topic(self, kind: str) -> bytes:
        """Returns what ties a signature to this study and run, and to its `kind`: "state" or "model"."""
        return digest_of("endorsement", kind, self.study.digest, self.run)

    def _sealed(self, kind: str, body: bytes, content: bytes, recipient: Member, shortfall: int = 0) -> wire.Sealed:
        """Encryption does not hide a length, so content is padded by its `shortfall` from a public one."""
        topic = self.topic(kind)
        statement = calls.signed_to_wire(sign(self.identity, topic, body))
        endorsement = wire.Endorsement(statement=statement, content=content)
        length = len(statement.certificate) + len(body) + len(content) + shortfall + _ROOM_BYTES
        endorsement.padding = bytes(length - endorsement.ByteSize())
        return wire.Sealed(content=seal(endorsement.SerializeToString(), recipient.public_key, topic))

    def _agreed(self, kind: str, parts: Iterable[wire.Sealed]) -> Iterator[tuple[bytes, bytes, dict[str, Signed]]]:
        """Yields each statement that came with content and has an honest signer, with the content and signatures.

        A part that does not check out is passed over, so that one site cannot spoil the others' word.
        """
        topic = self.topic(kind)
        signatures: dict[bytes, dict[str, Signed]] = defaultdict(dict)
        contents = []
        for part in islice(parts, MOST_SITES):
            with suppress(Refusal):
                endorsement = calls.parse(wire.Endorsement, unseal(part.content, self.identity.key, topic))
                statement = calls.signed_from_wire(endorsement.statement)
                if (name := self.trust.signer(statement, topic, Role.SITE).name) in self.study.members:
                    signatures[statement.body][name] = statement
                    contents.append((statement.body, endorsement.content))
        for body, content in contents:
            if content and len(signatures[body]) > self.study.privacy.colluders:
                yield body, content, signatures[body]
