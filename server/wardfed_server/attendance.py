"""Which of a run's sites are present, what states they hold, and how long the absent ones have been waited for."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from wardfed.errors import Code, Refusal
from wardfed_proto import calls, flower
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_server.caller import Caller
from wardfed_server.relay import fingerprint_of

_FIRST_PAUSE_SECONDS = 0.2
_REFUSED_PAUSE_SECONDS = 3.0
_LONGEST_PAUSE_SECONDS = 60.0


@dataclass
class _Seat:
    absent_since: float
    standing: wire.Standing | None = None  # None while the site is absent.
    fingerprint: str = ""
    distrusts_someone: bool = False  # So it is asked again even while present, in case that has changed.
    refusal: Code | None = None
    probe: str | None = None
    next_probe: float = 0.0
    benched_until: float = 0.0
    # Since the site's last whole round:
    waited: float = 0.0
    failures: int = 0
    attempts_lost: int = 0


class Attendance:
    """It asks absent sites to begin, without waiting for their answers, so that they never hold up a round."""

    def __init__(self, caller: Caller, members: Iterable[str], begin: wire.Proposed) -> None:
        self._caller = caller
        self._begin = begin
        self._trust_changed = False
        self._seats = {name: _Seat(time.monotonic()) for name in sorted(members)}

    def poll(self) -> None:
        connected = self._caller.connected()
        for name, seat in self._seats.items():
            if seat.standing is not None and name not in connected:
                self.note_failures({name: Code.SITE_LOST})
            if name not in connected:  # A restart may have mended whatever the pause was for.
                seat.next_probe = min(seat.next_probe, time.monotonic() + _FIRST_PAUSE_SECONDS)
            if (
                (seat.standing is None or seat.distrusts_someone)
                and not seat.probe
                and time.monotonic() >= seat.next_probe
            ):
                (seat.probe,) = self._caller.grid.push_messages(self._caller.messages(calls.BEGIN, [name], self._begin))
            if seat.probe:
                for reply in self._caller.grid.pull_messages([seat.probe]):
                    self._note_reply(name, seat, reply)
        if self._trust_changed:
            self._unseat_distrusted()

    def present(self) -> set[str]:
        return {name for name, seat in self._seats.items() if seat.standing is not None}

    def available(self) -> set[str]:
        """Those present, less any that keep costing attempts."""
        return {name for name in self.present() if self._seats[name].benched_until <= time.monotonic()}

    def holders(self, position: int) -> list[str]:
        return [name for name, seat in self._seats.items() if seat.standing and position in seat.standing.positions]

    def certificate(self, name: str) -> bytes:
        standing = self._seats[name].standing
        assert standing is not None
        return standing.certificate

    def refusals(self) -> dict[str, Code]:
        return {name: seat.refusal for name, seat in self._seats.items() if seat.refusal}

    def awaited(self, names: Collection[str], patience: float) -> list[str]:
        """Those of these sites that are absent, may yet return, and have not used up this many seconds."""
        return [
            name
            for name, seat in self._seats.items()
            if name in names and seat.standing is None and not (seat.refusal and seat.refusal.is_final)
            if seat.waited + time.monotonic() - seat.absent_since < patience
        ]

    def note_positions(self, name: str, *positions: int) -> None:
        standing = self._seats[name].standing
        assert standing is not None
        standing.positions[:] = positions

    def note_failures(self, codes: Mapping[str, Code]) -> None:
        for name, code in codes.items():
            seat, now = self._seats[name], time.monotonic()
            seat.standing, seat.refusal, seat.absent_since = None, code, now
            seat.waited += self._caller.deadline * (code == Code.TOO_SLOW)
            seat.next_probe = now + min(_FIRST_PAUSE_SECONDS * seat.failures**2, _LONGEST_PAUSE_SECONDS)
            seat.failures += 1

    def note_lost_attempt(self, roster: Iterable[str]) -> None:
        """A site that is always too slow would otherwise come back, and cost an attempt, again and again."""
        for name in set(roster) - self.present():
            seat = self._seats[name]
            if seat.attempts_lost:
                seat.benched_until = time.monotonic() + self._caller.deadline * 4 ** min(seat.attempts_lost, 10)
            seat.attempts_lost += 1

    def note_whole_round(self, roster: Iterable[str]) -> None:
        for name in roster:
            seat = self._seats[name]
            seat.waited, seat.failures, seat.attempts_lost = 0.0, 0, 0

    def _note_reply(self, name: str, seat: _Seat, reply: flower.Message) -> None:
        seat.probe, seat.next_probe = None, time.monotonic() + _REFUSED_PAUSE_SECONDS
        try:
            standing = calls.parse(wire.Standing, flower.body_of(reply))
            seat.fingerprint = fingerprint_of(standing.certificate, name)
        except Refusal as refusal:
            if seat.standing is None:
                seat.refusal = refusal.code
            if refusal.code == Code.SITE_LOST:
                seat.next_probe = time.monotonic() + _FIRST_PAUSE_SECONDS
            return
        self._trust_changed = True
        seat.distrusts_someone &= any(one.fingerprint not in ("", *standing.trusted) for one in self._seats.values())
        if seat.standing is None:
            seat.standing, seat.refusal = standing, None
            seat.waited += time.monotonic() - seat.absent_since
        else:
            seat.standing.trusted[:] = standing.trusted

    def _unseat_distrusted(self) -> None:
        """Until all who are present trust each other. The site in most disputes goes first, then the distrusted."""
        self._trust_changed = False
        while True:
            trusted = {name: set(seat.standing.trusted) for name, seat in self._seats.items() if seat.standing}
            disputes = [(a, b) for a in trusted for b in trusted if self._seats[b].fingerprint not in trusted[a]]
            if not disputes:
                return
            accusers, accused = (Counter(side) for side in zip(*disputes, strict=True))
            name = max(trusted, key=lambda name: (accusers[name] + accused[name], accused[name]))
            for accuser, other in disputes:
                self._seats[accuser].distrusts_someone |= other == name
            seat = self._seats[name]
            seat.standing, seat.absent_since = None, time.monotonic()
            seat.refusal = Code.NOT_TRUSTED if accused[name] else Code.UNTRUSTED_MEMBER
