"""Which copy of a FHIR resource counts, where an export holds its history or several exports overlap."""

import json
import math
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, groupby, repeat
from typing import NamedTuple

import numpy as np

from wardfed.data.ingestion.findings import Findings
from wardfed.data.readers.fhir.files import Entry, Json, part, text, words
from wardfed.errors import UserError

_WITHDRAWN = {"entered-in-error", "cancelled", "refuted", "not-done", "not-taken"}
_NOT_BEGUN = {"draft", "planned", "intended"}
_NEVER_HAPPENED = _WITHDRAWN | _NOT_BEGUN
UNDER_WAY = {"arrived", "triaged", "in-progress", "onleave"}
# A resource moves through these in order. Any other status is a final one, at stage 0.
_STAGES = {
    **dict.fromkeys(_NOT_BEGUN, -2),
    **dict.fromkeys([*UNDER_WAY, "registered", "partial", "preliminary", "active"], -1),
    **dict.fromkeys(["amended", "corrected", "appended"], 1),
    **dict.fromkeys(_WITHDRAWN, 2),
}
_DELETED = 3
_NO_SUBJECT, _UNKNOWN_SUBJECT = -1, -2
_LATEST, _SUPERSEDED, _RIVAL, _MOVED, _AMBIGUOUS = range(5)


class Version(NamedTuple):
    """The signs by which the copies of one resource are put in order. `stage` ranks its status."""

    time: float  # Of `meta.lastUpdated`, or minus infinity.
    number: float  # The same for `meta.versionId`, which need not be a number.
    stage: float

    @classmethod
    def of(cls, entry: Entry) -> "Version":
        """Reads the version from an entry's `meta` and status."""
        meta = part(entry.resource.get("meta"))
        number = (text(meta.get("versionId")) or "")[:15]
        stage = max((_STAGES.get(status, 0) for status in _statuses(entry.resource)), default=0)
        return cls(
            _instant(text(meta.get("lastUpdated")) or ""),
            int(number) if number.isdecimal() else -math.inf,
            _DELETED if entry.is_deletion else stage,
        )


def age_order(versions: Collection[Version]) -> Callable[[Version], tuple[float, ...]]:
    """Returns a key that sorts one resource's versions, oldest first, by the surest sign that all of them have."""
    if all(one.time > -math.inf for one in versions):
        return tuple
    if all(one.number > -math.inf for one in versions):
        return lambda one: (one.number, one.time, one.stage)
    return lambda one: (one.stage, one.number, one.time)


def never_happened(resource: Json) -> bool:
    """Says whether a resource was withdrawn, is only planned, or orders that something not be done."""
    return resource.get("doNotPerform") is True or not _NEVER_HAPPENED.isdisjoint(_statuses(resource))


class _Copy(NamedTuple):
    position: int
    patient: int
    checksum: int
    version: Version


class Histories:
    """Finds the latest versions without holding resources: 8 bytes for each, and 56 more for one that is repeated."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._keys: dict[str, array[int]] = defaultdict(lambda: array("q"))

    def note(self, entry: Entry) -> None:
        """Registers an entry's id. Call it for every entry before `read`."""
        if entry.id is not None:
            self._keys[entry.kind].append(_key(entry))

    def read(
        self, kinds: Collection[str], entries: Callable[[], Iterator[Entry]], patient_of: Callable[[Entry], str | None]
    ) -> Iterator[tuple[Entry, bool]]:
        """Yields each resource, with whether it is superseded. Entries are gone through twice only if an id repeats."""
        keys = np.concatenate([np.frombuffer(self._keys.pop(kind, b""), np.int64) for kind in kinds])
        keys.sort()
        repeated = np.unique(keys[1:][keys[1:] == keys[:-1]])
        del keys
        verdicts = _verdicts(entries(), repeated, patient_of) if len(repeated) else b""
        remaining = chain(verdicts, repeat(_LATEST))
        rivals: Counter[str] = Counter()
        examples: dict[str, str | None] = {}
        for entry in entries():
            verdict = _LATEST if entry.id is None else next(remaining)
            if verdict == _MOVED:  # Following the move would let one patient's record change another's features.
                raise UserError(
                    f"The versions of the {entry.kind} {entry.id!r:.70} name different patients. Remove the "
                    "earlier version, link the Patients if they are one person, or export only current versions."
                )
            if verdict == _AMBIGUOUS:
                raise UserError(
                    f"Several patients have a resource {entry.kind} {entry.id!r:.70}, and a deletion or a version "
                    "without a subject does not say whose it is. Give each its own id, or export only current versions."
                )
            if verdict == _RIVAL:
                rivals[entry.kind] += 1
                examples[entry.kind] = entry.id
            if not entry.is_deletion:
                yield entry, verdict == _SUPERSEDED
        self._findings.problems += [
            f"{kind}: {number:,} resources, such as {examples[kind]!r:.70}, differ from another of the same id, and "
            "nothing says which is the later. Export them with meta.lastUpdated, or give each its own id."
            for kind, number in rivals.items()
        ]


def _verdicts(entries: Iterator[Entry], repeated: np.ndarray, patient_of: Callable[[Entry], str | None]) -> bytearray:
    """Returns a verdict for each entry that has an id, in their order."""
    patients: dict[str | None, int] = {None: _UNKNOWN_SUBJECT}
    keys, numbers = array("q"), array("d")
    position = 0
    for position, entry in enumerate(entry for entry in entries if entry.id is not None):
        key = _key(entry)
        if repeated[repeated.searchsorted(key) % len(repeated)] == key:
            has_subject = "subject" in entry.resource
            patient = patients.setdefault(patient_of(entry), len(patients)) if has_subject else _NO_SUBJECT
            keys.append(key)
            numbers.extend((position, patient, _checksum(entry.resource), *Version.of(entry)))
    verdicts, rows = bytearray(position + 1), np.frombuffer(numbers).reshape(-1, 6)
    for _, group in groupby(np.argsort(keys, kind="stable"), keys.__getitem__):
        cells = rows[list(group)].tolist()
        copies = [_Copy(int(at), int(patient), int(content), Version(*rest)) for at, patient, content, *rest in cells]
        for at, verdict in _judged(copies).items():
            verdicts[at] = verdict
    return verdicts


def _judged(copies: Sequence[_Copy]) -> dict[int, int]:
    """Judges the copies of one id within each patient, since bundles may number their resources afresh."""
    verdicts = dict.fromkeys((copy.position for copy in copies), _SUPERSEDED)
    by_patient: dict[int, list[_Copy]] = defaultdict(list)
    for copy in copies:
        by_patient[copy.patient].append(copy)
    shared = by_patient.pop(_NO_SUBJECT, [])
    if shared and len(by_patient) > 1:  # It would let one patient's deletion remove another's resource.
        return dict.fromkeys(verdicts, _AMBIGUOUS)
    standing = []
    for own in by_patient.values() or [[]]:
        order = age_order([copy.version for copy in own + shared])
        newest = max(order(copy.version) for copy in own + shared)
        latest = list({copy.checksum: copy for copy in own + shared if order(copy.version) == newest}.values())
        are_rivals = sum(copy.patient >= 0 for copy in latest) > 1
        verdicts |= {copy.position: _RIVAL if are_rivals else _LATEST for copy in latest}
        standing += [copy for copy in latest if copy.patient >= 0 and copy.version.number > -math.inf]
    if len({copy.version.number for copy in standing}) > 1:
        earlier = min(standing, key=lambda copy: copy.version.number)
        if earlier.version.stage < _STAGES["entered-in-error"]:
            verdicts[earlier.position] = _MOVED
    return verdicts


def _checksum(resource: Json) -> int:
    """Sums up what a resource says, whichever export it came in."""
    content = {name: value for name, value in resource.items() if name not in ("meta", "text")}
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _key(entry: Entry) -> int:
    return hash((entry.kind, entry.id))


def _statuses(resource: Json) -> list[str]:
    statuses = [resource.get("status"), resource.get("docStatus")]
    if "verificationStatus" in resource:
        statuses += words(resource["verificationStatus"])
    return [status.strip().lower() for status in statuses if isinstance(status, str)]


def _instant(written: str) -> float:
    try:
        time = datetime.fromisoformat(written)
    except ValueError:
        return -math.inf
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
