"""What FHIR references point to, and which Patient resources are one person."""

import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Sequence
from functools import cache
from urllib.parse import unquote

from wardfed.data.readers.fhir.files import LITERAL, Entry, Json, part, parts, text, written
from wardfed.data.readers.fhir.versions import Version, age_order
from wardfed.errors import UserError

_CONDITIONAL = re.compile(r"(?:^|/)([A-Za-z]+)\?identifier=([^&]+)$")


class Directory:
    """Finds resources of one kind. With an `owner`, only among that patient's."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._identified: dict[tuple[str, str], list[tuple[str | None, str]]] = defaultdict(list)

    def add(self, id: str, resource: Json, owner: str = "") -> None:
        """Indexes a resource's identifiers, so that references by identifier find its id."""
        for system, value in identifiers(resource):
            self._identified[owner, value].append((system, id))

    def ids(self, reference: object, entry: Entry, owner: str = "") -> set[str]:
        """Returns the ids of all resources that a reference in `entry` may mean. They need not exist."""
        element = part(reference)
        if url := text(element.get("reference", reference)):
            url = entry.urls.get(url, url)
            if url.startswith("urn:"):
                return {url.rpartition(":")[2]}
            if "?" not in url and (literal := LITERAL.search(url)):
                return {literal[2]} if literal[1] == self._kind else set()
            if (conditional := _CONDITIONAL.search(url)) and conditional[1] == self._kind:
                system, _, value = unquote(conditional[2]).rpartition("|")
                return self._having(system, value, owner)
        if (text(element.get("type")) or self._kind).endswith(self._kind):
            for stated, value in identifiers(element):
                return self._having(stated, value, owner)
        return set()

    def id(self, reference: object, entry: Entry, owner: str = "") -> str | None:
        """Returns the id that a reference means, or None unless there is exactly one."""
        return _only(self.ids(reference, entry, owner))

    def _having(self, system: str | None, value: str, owner: str) -> set[str]:
        return {id for own, id in self._identified.get((owner, value), ()) if not system or system == own}


class Catalogue(Directory):
    """A directory that also holds some elements of each resource, in each of its versions."""

    def __init__(self, kind: str, elements: Sequence[str]) -> None:
        super().__init__(kind)
        self.without_id = 0
        self._elements = elements
        self._versions: dict[str, dict[Version, Entry]] = {}

    def __iter__(self) -> Iterator[str]:
        return (id for id in self._versions if self.latest(id))

    def hold(self, entry: Entry) -> None:
        """Keeps one version of a resource. Raises UserError if another with its id and version differs from it."""
        if entry.id is None:
            self.without_id += 1
            return
        self.add(entry.id, entry.resource)
        version, held = Version.of(entry), entry.only(*self._elements)
        if self._versions.setdefault(entry.id, {}).setdefault(version, held).resource != held.resource:
            raise UserError(
                f"Two different {self._kind} resources have the id {entry.id!r:.70} and the same version. "
                "Give one export, in which each id stands for one resource."
            )

    def versions(self, id: str) -> Collection[Entry]:
        """Returns all versions of a resource, deletions included, in the order in which they came."""
        return self._versions.get(id, {}).values()

    def latest(self, id: str) -> Entry | None:
        """Returns a resource's latest version, or None if it is not there or was deleted."""
        return _latest(self._versions.get(id, {}))


class SharedCatalogue(Catalogue):
    """Places or drugs, which any patient's resources may refer to.

    Bundles may number them afresh, so a copy that came with other patients' records never replaces one's own.
    `personal` has the origins that hold patients' records, by the time that a reference is followed.
    """

    def __init__(self, kind: str, elements: Sequence[str], personal: Container[str]) -> None:
        super().__init__(kind, elements)
        self.has_versions = False  # Until then, a reference means the same in every origin.
        self._personal = personal
        self._origins: dict[str, dict[str, list[Version]]] = defaultdict(lambda: defaultdict(list))
        self._common_versions = cache(self._impersonal_versions)
        self._agreed = cache(self._undisputed)

    def hold(self, entry: Entry) -> None:
        super().hold(entry)
        if entry.id is not None:
            self._origins[entry.id][entry.origin].append(Version.of(entry))
            self.has_versions |= len(self._versions[entry.id]) > 1

    def find(self, reference: object, entry: Entry) -> Entry | None:
        """Returns the resource that a reference means, in the copy that came with `entry` if there is one.

        Raises UserError if it could mean several that differ.
        """
        found = [latest for id in sorted(self.ids(reference, entry)) if (latest := self._meant(id, entry.origin))]
        if any(one.resource != found[0].resource for one in found):
            raise UserError(
                f"The resource {entry.id!r:.70} refers to several different {self._kind} resources at once."
            )
        return found[0]._replace(origin=entry.origin) if found else None  # Its own references are followed from there.

    def _meant(self, id: str, origin: str) -> Entry | None:
        if len(self._versions.get(id, ())) <= 1:
            return self.latest(id)
        own = self._origins[id].get(origin)
        return self._latest_with(id, own) if own else self._agreed(id)

    def _latest_with(self, id: str, own: list[Version]) -> Entry | None:
        return _latest({version: self._versions[id][version] for version in own + self._common_versions(id)})

    def _impersonal_versions(self, id: str) -> list[Version]:
        return list({one for origin, own in self._origins[id].items() if origin not in self._personal for one in own})

    def _undisputed(self, id: str) -> Entry | None:
        """Returns the version on which all origins agree, for a reference from an origin that has no copy."""
        first, *others = (self._latest_with(id, own) for own in self._origins[id].values())
        if any((one and one.resource) != (first and first.resource) for one in others):
            raise UserError(
                f"Files or bundles of patients' records differ on the {self._kind} {id!r:.70}, and another refers to "
                "it without a copy of its own. Give each its own id, or export only current versions."
            )
        return first


class Patients:
    """Groups Patient resources into people, each named by a record that was not replaced.

    Every kind of Patient.link says that two records are of one person.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, records = catalogue, set(catalogue)
        linked: dict[str, set[str]] = defaultdict(set)
        replaced: set[str] = set()
        for id, entry in ((one, latest) for one in records if (latest := catalogue.latest(one))):
            for link in parts(entry.resource.get("link")):
                for other in self._catalogue.ids(link.get("other"), entry) - {id}:
                    linked[id].add(other)
                    linked[other].add(id)
                    kind = text(link.get("type"))
                    replaced.update([id] if kind in ("replaced-by", "refer") else [other] * (kind == "replaces"))
        self.ids: dict[str, list[str]] = {}  # All of each person's ids, by the first of them.
        self._person: dict[str, str] = {}
        for id in catalogue:
            if id not in self._person:
                group = sorted(_reached(id, linked), key=lambda one: (one not in records, one in replaced, one))
                self.ids[group[0]] = group
                self._person |= dict.fromkeys(group, group[0])
        self._by_plain_url = {f"Patient/{id}": person for id, person in self._person.items()}

    def of(self, entry: Entry) -> str | None:
        """Returns the person who is a resource's subject, or None. Raises UserError if it could be several."""
        subject = entry.resource.get("subject")
        url = part(subject).get("reference")
        if isinstance(url, str) and url not in entry.urls and (person := self._by_plain_url.get(url)):
            return person  # The usual case, which needs no parsing.
        ids = self._catalogue.ids(subject, entry)
        people = {self._person[id] for id in ids if id in self._person}
        if len(people) > 1:  # Dropping it would let one patient's record change another's features.
            raise UserError(
                f"The resource {entry.id!r:.70} names its patient by an identifier that the Patients "
                f"{', '.join(sorted(people)[:2])!r:.140} share. Link them if they are one person, or correct it."
            )
        return _only(people)

    def records(self, person: str) -> list[Json]:
        """Returns the latest version of each of the person's Patient resources."""
        return [entry.resource for id in self.ids[person] if (entry := self._catalogue.latest(id))]

    def other_ids(self, person: str) -> list[str]:
        """Returns the person's further ids, with those of earlier versions, which an opt-out list may still use."""
        versions = (entry.resource for id in self.ids[person] for entry in self._catalogue.versions(id))
        return sorted({*(value for one in versions for _, value in identifiers(one)), *self.ids[person]} - {person})

    def element(self, person: str, name: str) -> str | None:
        """Returns an element as text, from the first of the person's records that has it."""
        return next(filter(None, (written(record.get(name)) for record in self.records(person))), None)


def identifiers(resource: Json) -> Iterator[tuple[str | None, str]]:
    """Yields the system and value of each of a resource's identifiers."""
    for identifier in parts(resource.get("identifier")):
        if value := text(identifier.get("value")):
            yield text(identifier.get("system")), value


def contained(reference: object, entry: Entry) -> Json:
    """Returns the resource within `entry` that a reference such as `#drug` points to, or an empty object."""
    url = text(part(reference).get("reference"))
    return part([one for one in parts(entry.resource.get("contained")) if f"#{one.get('id')}" == url])


def _latest(held: dict[Version, Entry]) -> Entry | None:
    if not held:
        return None
    entry = held[max(held, key=age_order(held)) if len(held) > 1 else next(iter(held))]
    return None if entry.is_deletion else entry


def _only(ids: set[str]) -> str | None:
    return ids.pop() if len(ids) == 1 else None


def _reached(start: str, linked: dict[str, set[str]]) -> set[str]:
    found, due = {start}, [start]
    while due:
        new = linked.get(due.pop(), set()) - found
        found |= new
        due += new
    return found
