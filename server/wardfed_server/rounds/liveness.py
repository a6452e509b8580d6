"""Which of a run's sites are present, what states they hold, and how long the absent ones have been waited for."""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from wardfed.errors import Code, Refusal
from wardfed_proto import calls, flower
from wardfed_proto.backoff import Backoff
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_server import metrics
from wardfed_server.rounds.disputes import left_out
from wardfed_server.rounds.relay import fingerprint_of
from wardfed_server.transport.caller import Caller

_ABSENT_PAUSE_SECONDS = 0.2
_REFUSED_PAUSE_SECONDS = 3.0
_FAILURE_BACKOFF = Backoff(first_seconds=0.2, longest_seconds=60.0)
# Each answer adds to the site's audit log.
_DISPUTE_BACKOFF = Backoff(first_seconds=_REFUSED_PAUSE_SECONDS, longest_seconds=60.0, growth=1.5)


@dataclass
class _Seat:
    absent_since: float
    standing: wire.Standing | None = None  # None until it has answered, and after a failure.
    fingerprint: str = ""
    dispute_pause: float = 0.0  # Not 0 while it distrusts someone: it is then asked again, in case that changes.
    refusal: Code | None = None
    probe: str | None = None
    next_probe: float = 0.0
    benched_until: float = 0.0
    # Since the site's last whole round:
    waited: float = 0.0
    failure_pause: float = 0.0
    attempts_lost: int = 0


class Liveness:
    """Tracks which of a run's sites can take part.

    It asks absent sites to begin without waiting for their answers, so that they never hold up a round.
    """

    def __init__(self, caller: Caller, members: Iterable[str], begin: wire.Proposed) -> None:
        self._caller = caller
        self._begin = begin
        self._standings_changed = False
        self._left_out: dict[str, Code] = {}
        self._barred: set[str] = set()
        self._seats = {name: _Seat(time.monotonic()) for name in sorted(members)}

    def poll(self, roster: Collection[str], barred: set[str]) -> None:
        """Notes lost sites, asks absent ones to begin, and takes in the answers that have come.

        A site that is `barred` from the roster does not count as present, and has no say in disputes.
        """
        self._standings_changed |= barred != self._barred
        self._barred = barred
        connected = self._caller.connected()
        for name, seat in self._seats.items():
            if seat.standing is not None and name not in connected:
                self.note_failures({name: Code.SITE_LOST})
            if name not in connected:  # A restart may have mended whatever the pause was for.
                seat.next_probe = min(seat.next_probe, time.monotonic() + _ABSENT_PAUSE_SECONDS)
            elif name in barred and seat.refusal == Code.SITE_LOST:
                seat.refusal = None
            # To begin would cost a barred site its ε, for nothing.
            is_wanted = (seat.standing is None or seat.dispute_pause) and name not in barred
            if is_wanted and not seat.probe and time.monotonic() >= seat.next_probe:
                (seat.probe,) = self._caller.grid.push_messages(self._caller.messages(calls.BEGIN, [name], self._begin))
            if seat.probe:
                for reply in self._caller.grid.pull_messages([seat.probe]):
                    self._note_reply(name, seat, reply)
        if self._standings_changed:
            self._settle_disputes(roster)

    def present(self) -> set[str]:
        """Returns the sites that have begun the run, and are neither barred nor left out by a dispute."""
        answered = {name for name, seat in self._seats.items() if seat.standing is not None}
        return answered - self._left_out.keys() - self._barred

    def arriving(self) -> list[str]:
        """Returns the sites that are connected, and have not yet said whether they will begin."""
        seats = {name: self._seats[name] for name in self._caller.connected()}
        return [
            name for name, seat in seats.items() if seat.standing is None and seat.refusal in (None, Code.SITE_LOST)
        ]

    def available(self) -> set[str]:
        """Returns the sites that are present, less any that keep costing attempts."""
        return {name for name in self.present() if self._seats[name].benched_until <= time.monotonic()}

    def holders(self, position: int) -> list[str]:
        """Returns the sites that are present and hold the state at this position, in order of name."""
        return [name for name in sorted(self.present()) if position in self._standing(name).positions]

    def certificate(self, name: str) -> bytes:
        """Returns the certificate, in DER, that a site gave when it began."""
        return self._standing(name).certificate

    def refusals(self) -> dict[str, Code]:
        """Returns why sites are absent or left out, by name, as far as that is known."""
        return {name: seat.refusal for name, seat in self._seats.items() if seat.refusal} | self._left_out

    def awaited(self, names: Collection[str], patience: float) -> list[str]:
        """Returns those of these sites that are absent, may yet return, and have not used up `patience` seconds."""
        absent = set(names) - self.present()
        return [
            name
            for name, seat in self._seats.items()
            if name in absent and not (seat.refusal and seat.refusal.is_final)
            if seat.waited + time.monotonic() - seat.absent_since < patience
        ]

    def note_positions(self, name: str, *positions: int) -> None:
        """Records the positions of the states that a site now holds."""
        self._standing(name).positions[:] = positions

    def note_failures(self, codes: Mapping[str, Code]) -> None:
        """Marks these sites as absent. Each is asked again after a pause that grows with its failures."""
        for name, code in codes.items():
            seat, now = self._seats[name], time.monotonic()
            seat.standing, seat.refusal, seat.absent_since = None, code, now
            seat.waited += self._caller.deadline * (code == Code.TOO_SLOW)
            seat.next_probe = now + seat.failure_pause
            seat.failure_pause = _FAILURE_BACKOFF.after(seat.failure_pause)
        self._standings_changed = True

    def note_lost_attempt(self, roster: Iterable[str]) -> None:
        """Counts a lost attempt against the roster's absent sites. From its second, a site sits out ever longer.

        A site that is always too slow would otherwise come back, and cost an attempt, again and again.
        """
        for name in set(roster) - self.present():
            seat = self._seats[name]
            if seat.attempts_lost:
                seat.benched_until = time.monotonic() + self._caller.deadline * 4 ** min(seat.attempts_lost, 10)
            seat.attempts_lost += 1

    def note_whole_round(self, roster: Iterable[str]) -> None:
        """Forgives the failures and delays of the sites that have completed a round."""
        for name in roster:
            seat = self._seats[name]
            seat.waited, seat.failure_pause, seat.attempts_lost = 0.0, 0.0, 0

    def _note_reply(self, name: str, seat: _Seat, reply: flower.Message) -> None:
        seat.probe, seat.next_probe = None, time.monotonic() + _REFUSED_PAUSE_SECONDS
        try:
            standing = calls.parse(wire.Standing, flower.body_of(reply))
            seat.fingerprint = fingerprint_of(standing.certificate, name)
        except Refusal as refusal:
            if seat.standing is None:
                seat.refusal = refusal.code
            if refusal.code == Code.SITE_LOST:
                seat.next_probe = time.monotonic() + _ABSENT_PAUSE_SECONDS
            else:
                metrics.REFUSALS.labels(refusal.code.name.lower()).inc()
            return
        self._standings_changed = True
        if seat.standing is None:
            seat.standing, seat.refusal = standing, None
            seat.waited += time.monotonic() - seat.absent_since
        else:
            seat.standing.trusted[:] = standing.trusted
            seat.dispute_pause = _DISPUTE_BACKOFF.after(seat.dispute_pause)
            seat.next_probe = time.monotonic() + seat.dispute_pause

    def _settle_disputes(self, roster: Collection[str]) -> None:
        """Decides whom to leave out, afresh over all who have answered, so that their order does not matter."""
        seats = {name: seat for name, seat in self._seats.items() if name not in self._barred}
        trusted = {name: set(seat.standing.trusted) for name, seat in seats.items() if seat.standing}
        disputes = [(a, b) for a in trusted for b in trusted if self._seats[b].fingerprint not in trusted[a]]
        before, self._left_out, self._standings_changed = self._left_out, left_out(disputes, roster), False
        for name in self._left_out.keys() - before.keys():
            self._seats[name].absent_since = time.monotonic()
        accusers = {accuser for accuser, _ in disputes}
        for name, seat in self._seats.items():
            seat.dispute_pause = max(seat.dispute_pause, _DISPUTE_BACKOFF.first_seconds) if name in accusers else 0.0

    def _standing(self, name: str) -> wire.Standing:
        standing = self._seats[name].standing
        assert standing is not None
        return standing
