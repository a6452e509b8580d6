"""A request's body as JSON or as a form, within limits."""

import asyncio
import codecs
import json
from collections import Counter
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request
from pydantic_core import from_json

from wardfed_serving.refusal import Refused

MOST_BYTES = 16 * 2**20
MOST_VALUES = 50_000  # Of a record, or entries of a bundle.
_MOST_SECONDS = 30
_MOST_FORM_BYTES = 2**20
_MOST_NESTING = 200  # The parser's own limit.
_MOST_CONTAINERS = 20 * MOST_VALUES  # Parsed, an empty object takes twenty times its size.


async def received(request: Request) -> bytes:
    """Returns the request's body, or raises Refused if it is too large, too slow or compressed.

    It counts what arrives, since a chunked body states no length.
    """
    too_large = Refused(f"The body is larger than the limit of {MOST_BYTES >> 20} MiB.", 413)
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    if request.headers.get("content-encoding", "identity") != "identity":
        raise Refused("Send the body without compression.", HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
    content = bytearray()
    try:
        async with asyncio.timeout(_MOST_SECONDS):
            async for chunk in request.stream():
                content += chunk
                if len(content) > MOST_BYTES:
                    raise too_large
    except TimeoutError:
        raise Refused(f"The body did not arrive in {_MOST_SECONDS} seconds.", HTTPStatus.REQUEST_TIMEOUT) from None
    return bytes(content).removeprefix(codecs.BOM_UTF8)


def json_object(content: bytes) -> dict[str, Any]:
    """Parses a body as one JSON object. Raises Refused for anything else, or for too many or too deep containers."""
    if content.count(b"{") + content.count(b"[") > _MOST_CONTAINERS:
        raise Refused(f"The body has more than the limit of {_MOST_CONTAINERS:,} objects and arrays.", 413)
    try:
        value = from_json(content, cache_strings=False)  # Its cache would keep patients' texts after the answer.
    except ValueError as error:
        if "recursion" in str(error):
            raise Refused(f"The body is nested more deeply than the limit of {_MOST_NESTING} levels.", 400) from None
        raise Refused(f"The body is not JSON in UTF-8: {error}.", HTTPStatus.BAD_REQUEST) from None
    if not isinstance(value, dict):
        raise Refused("Send one JSON object: one patient's record, or a FHIR Bundle. For many, use `wardfed predict`.")
    return value


def refuse_repeated_keys(content: bytes) -> None:
    """Raises Refused if a JSON object has a key twice, since a parser would silently keep only the last."""

    def check(pairs: list[tuple[str, object]]) -> None:
        if len(dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise Refused(f"The key {key!r:.60} stands twice in one object. Give several values as a list.")

    json.loads(content, object_pairs_hook=check, parse_float=str, parse_int=str)


def form_fields(content: bytes) -> dict[str, str]:
    """Parses a URL-encoded form. Raises Refused if it is malformed or too large, or has a field twice."""
    if len(content) > _MOST_FORM_BYTES:
        raise Refused(f"The form is larger than the limit of {_MOST_FORM_BYTES >> 20} MiB.", 413)
    check_count(content.count(b"&"), "fields")
    try:
        pairs = parse_qsl(content.decode(), keep_blank_values=True, strict_parsing=True, errors="strict")
    except ValueError:
        raise Refused("The body is not a form in UTF-8. Post a record to /models/NAME/predict.", 400) from None
    if len(fields := dict(pairs)) < len(pairs):
        raise Refused("A field stands twice in the form.")
    return fields


def check_count(count: int, what: str) -> None:
    """Raises Refused if `count` is above `MOST_VALUES`. `what` names the things counted, for the message."""
    if count > MOST_VALUES:
        raise Refused(f"There are more than the limit of {MOST_VALUES:,} {what}.", 413)
