"""FHIR resources from NDJSON files and bundles, one at a time."""

import codecs
import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, NamedTuple, TypeVar

from pydantic_core import from_json

from wardfed.data.files.discovery import SourceFile, source_files
from wardfed.errors import UserError
from wardfed.files import too_large

Json = dict[str, Any]
Answer = TypeVar("Answer")

UNAPPLIED = "(request)"  # The kind of an entry that asks for a change which cannot be followed here.
LITERAL = re.compile(r"(?:^|/)([A-Za-z]+)/([^/?]+)(?:/_history/([^/]+))?/?$")  # A type, an id and perhaps a version.

_MOST_JSON_BYTES = 256 * 2**20  # Of one line, or one bundle.
_MOST_NESTING = 200  # The parser's own limit.
_CACHE_SIZE, _LONGEST_CACHED = 2**14, 2000
_BYTE_ORDER_MARK = "\ufeff"
_JSON_NAME = re.compile(r"(?i)\.(nd)?jsonl?(\.gz)?$")
_ABSENT = ("data-absent-reason", "nullflavor")  # The code systems that say why a value is not there.
_LINES_NAME = re.compile(r"(?i)\.(ndjson|jsonl)(\.gz)?$")


class Entry(NamedTuple):
    """One resource or deletion, with what is needed to follow its references."""

    kind: str  # Empty for JSON that is no resource.
    id: str | None
    resource: Json
    urls: dict[str, str]  # The fullUrls of its bundle, each with its Type/id.
    is_deletion: bool = False  # The resource then has only a `meta`.
    origin: str = ""  # Its bundle, or else its file. Empty in a history, whose ids are those of a whole server.

    def only(self, *elements: str) -> "Entry":
        """Returns a copy with only these elements, which is small enough to hold on to."""
        kept = {name: self.resource[name] for name in elements if name in self.resource}
        urls = {url: self.urls[url] for url in _strings(kept) if url in self.urls} if self.urls else self.urls
        return self._replace(resource=kept, urls=urls)


class Document(NamedTuple):
    """JSON that has been parsed already, such as the body of a request."""

    path: PurePath  # What messages call it.
    value: object


FhirFile = SourceFile | Document


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings(member)


def fhir_files(root: Path, encoding: str | None = None) -> list[FhirFile]:
    """Lists the JSON and NDJSON files under a folder, or in its archives."""
    return list(source_files(root, _is_json, encoding))


def _is_json(path: PurePath) -> bool:
    """Recognises JSON by a file's name or, outside an archive, by how it begins."""
    if _JSON_NAME.search(path.name):
        return True
    if not Path(path).is_file():
        return False
    with SourceFile(path, Path(path)).open() as stream:
        return stream.read(4096).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def entries(file: FhirFile, kinds: Collection[str] = ()) -> Iterator[Entry]:
    """Yields a file's resources, with bundles unpacked.

    With `kinds` it yields only those, and does not parse lines that cannot hold one.
    """
    wanted = re.compile(rf'"resourceType"\s*:\s*"(?:{"|".join(kinds)})"|"DELETE"') if kinds else None
    origin = str(file.path)
    for line, value in [(1, file.value)] if isinstance(file, Document) else _values(file, wanted):
        for entry in _unbundled(value, None, {}, origin, (line,)):
            if not kinds or entry.kind in kinds:
                yield entry


def _values(file: SourceFile, wanted: re.Pattern[str] | None) -> Iterator[tuple[int, object]]:
    """Yields each JSON value in a file, with the number of its first line."""
    with file.open_text() as stream:
        read_line = partial(stream.readline, _MOST_JSON_BYTES + 1)
        lines = enumerate(chain([read_line().removeprefix(_BYTE_ORDER_MARK)], iter(read_line, "")), start=1)
        is_first = True
        for number, line in lines:
            if len(line) > _MOST_JSON_BYTES:
                raise too_large(f"{file.path}, line {number},", _MOST_JSON_BYTES)
            # Files that were joined have a byte-order mark on later lines too.
            if not (text := line.removeprefix(_BYTE_ORDER_MARK).strip()):
                continue
            if is_first and _begins_document(text, file):
                rest = stream.read(_MOST_JSON_BYTES - len(line) + 1)
                if len(line) + len(rest) > _MOST_JSON_BYTES:
                    raise too_large(f"{file.path}, the JSON from line {number} on,", _MOST_JSON_BYTES)
                yield number, _parsed(line + rest, file, number)
                return
            is_first = False
            if wanted is None or wanted.search(text):
                yield number, _parsed(text, file, number)


def _begins_document(line: str, file: SourceFile) -> bool:
    """Says whether the first line begins one JSON value that goes on over the others."""
    if line in ("{", "[") or _LINES_NAME.search(file.path.name):
        return len(line) == 1
    try:
        from_json(line)
    except ValueError:
        return True
    return False


def _parsed(content: str, file: SourceFile, first_line: int) -> object:
    try:
        return from_json(content, cache_strings="keys")
    except ValueError as error:
        cause, _, place = str(error).partition(" at line ")
        line = first_line + int(place.partition(" ")[0] or 1) - 1
    if "recursion" in cause:
        raise UserError(f"{file.path}, line {line}, is nested more deeply than the limit of {_MOST_NESTING} levels.")
    raise UserError(f"{file.path}, line {line}, is not JSON ({cause}). Export the file again.")


def _unbundled(
    value: object, url: str | None, urls: dict[str, str], origin: str, place: tuple[int, ...]
) -> Iterator[Entry]:
    """Yields the resources in a JSON value. `place` tells the value from the others of its `origin`."""
    if isinstance(value, list):
        for number, member in enumerate(value):
            yield from _unbundled(member, None, urls, origin, (*place, number))
        return
    resource = part(value)
    kind = str(resource.get("resourceType") or "")
    if kind != "Bundle":
        yield Entry(kind, _id(resource, url), resource, urls, False, origin)
        return
    origin = "" if resource.get("type") == "history" else f"{origin}{place}"
    members = [(text(one.get("fullUrl")), one) for one in parts(resource.get("entry"))]
    inner = {
        at: f"{part(one['resource']).get('resourceType')}/{_id(part(one['resource']), at)}"
        for at, one in members
        if at and "resource" in one
    }
    for number, (at, member) in enumerate(members):
        method = part(member.get("request")).get("method")
        if method in ("DELETE", "PATCH") and (method == "DELETE" or resource.get("type") != "history"):
            yield _change(member, resource)._replace(origin=origin)
        elif "resource" in member:
            own = member["resource"]
            if "response" in member and isinstance(own, dict):
                own = own | {"meta": _stated_version(member) | part(own.get("meta"))}
            yield from _unbundled(own, at, inner, origin, (number,))


def _change(member: Json, bundle: Json) -> Entry:
    """Reads a deletion, as a history, a transaction or a bulk export's file of deleted resources states it."""
    request = part(member.get("request"))
    urls = (text(request.get("url")) or "", text(member.get("fullUrl")) or "")
    target = next(filter(None, map(LITERAL.search, urls)), None)
    if request["method"] != "DELETE" or "?" in urls[0] or not target:
        return Entry(UNAPPLIED, None, {}, {})
    # The time of a history is when it was asked for.
    time = None if bundle.get("type") == "history" else part(bundle.get("meta")).get("lastUpdated")
    meta = {"versionId": target[3], "lastUpdated": time} | _stated_version(member)
    return Entry(target[1], target[2], {"meta": meta}, {}, is_deletion=True)


def _stated_version(member: Json) -> Json:
    response = part(member.get("response"))
    meta = {"versionId": (text(response.get("etag")) or "").strip('W/"'), "lastUpdated": response.get("lastModified")}
    return {name: value for name, value in meta.items() if value}


def _id(resource: Json, url: str | None) -> str | None:
    """Returns a resource's id. A resource that a transaction is yet to create has only its fullUrl."""
    return text(resource.get("id")) or (url and re.split("[/:]", url)[-1]) or None


def memoized(work_out: Callable[..., Answer]) -> Callable[..., Answer]:
    """Wraps a function of JSON elements in a bounded cache, since an export repeats a few concepts very often."""
    answers: dict[str, Answer] = {}

    def answer(*elements: object) -> Answer:
        if len(key := repr(elements)) > _LONGEST_CACHED:
            return work_out(*elements)
        if key not in answers:
            if len(answers) == _CACHE_SIZE:
                answers.clear()
            answers[key] = work_out(*elements)
        return answers[key]

    return answer


# Elements may have any JSON type, whatever the standard says. These give the expected type, or nothing.


def part(value: object) -> Json:
    """Returns an element as an object: itself, the first of a list, or else an empty one."""
    if isinstance(value, dict):
        return value
    return value[0] if isinstance(value, list) and value and isinstance(value[0], dict) else {}


def parts(value: object) -> list[Json]:
    """Returns an element as a list of objects, without members of any other type."""
    if isinstance(value, list):
        return [one for one in value if isinstance(one, dict)]
    return [value] if isinstance(value, dict) else []


def text(value: object) -> str | None:
    """Returns a string without padding, or a number as text. Anything else, or an empty string, is None."""
    if isinstance(value, str):
        return value.strip() or None
    return str(value) if isinstance(value, int | float) else None


def written(time: object) -> str | None:
    """Returns a time as text, or None if it is absent. A time of the wrong type is unreadable, and not absent."""
    return None if time is None or time == "" else (text(time) or "unreadable")[:64]


def codings(concepts: object) -> list[tuple[str, str | None, str | None]]:
    """Returns the system, code and display of each coding in some CodeableConcepts."""
    return [
        ((text(one.get("system")) or "").lower(), text(one.get("code")), text(one.get("display")))
        for concept in parts(concepts)
        for one in parts(concept.get("coding", concept))
    ]


def known(concept: object) -> bool:
    """Is false for a CodeableConcept that only says why its value is absent."""
    coded = codings(concept)
    if not coded or not all(any(name in system for name in _ABSENT) for system, _, _ in coded):
        return True
    # "Other" and "as text" leave the value to the concept's text.
    return bool(text(part(concept).get("text"))) and any(code in ("OTH", "UNC", "as-text") for _, code, _ in coded)


def words(concepts: object) -> list[str]:
    """Returns all that some CodeableConcepts are called: texts, then displays, then codes."""
    coded = codings(concepts)
    texts = [text(concept.get("text")) for concept in parts(concepts)]
    found = (text(concepts), *texts, *(display for _, _, display in coded), *(code for _, code, _ in coded))
    return [word for word in found if word]
