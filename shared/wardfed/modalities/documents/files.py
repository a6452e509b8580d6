"""The text of one text file or mail."""

import codecs
import email.parser
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from email.message import Message
from html.parser import HTMLParser
from pathlib import Path, PurePath

from wardfed.data.files.discovery import SourceFile
from wardfed.files import encoding_of
from wardfed.modalities.documents.settings import MOST_DOCUMENT_CHARACTERS

_MOST_BYTES = 32 * 2**20  # A mail's attachments count.
_TEXT_SUFFIXES = r"(?i)|\.\d*|\.(txt|text|md|eml|log|csv|tsv)"
_OTHER_CONTENT = r"(?s)%PDF-|\{\\rtf|.*\x00"
_MOST_UNDECODED_SHARE = 0.02
_MOST_HEADER_BYTES = 2**18
_NOT_TEXT = "it is binary, or not UTF-8 text"
_NOT_DECLARED_TEXT = "it is binary, or not text in the mapping's encoding, which is UTF-8 by default"
_TOO_LONG = f"it is longer than the limit of {MOST_DOCUMENT_CHARACTERS:,} characters"


@dataclass(frozen=True, repr=False)
class Document:
    """The text of one file, or why it has none."""

    text: str = ""
    fault: str = ""  # Why it has no text.
    unread_parts: int = 0  # Attachments that are not text.

    @classmethod
    def of_text(cls, text: str, unread_parts: int = 0, not_text: str = _NOT_TEXT) -> "Document":
        """Checks and tidies decoded text. `not_text` is the fault to give if it looks binary."""
        if len(text) > MOST_DOCUMENT_CHARACTERS:
            return cls(fault=_TOO_LONG)
        if re.match(_OTHER_CONTENT, text) or text.count("\ufffd") > max(3, _MOST_UNDECODED_SHARE * len(text)):
            return cls(fault=not_text)
        if not re.search(r"\w", text):
            return cls(fault="it has no text")
        return cls(re.sub(r"\r\n?", "\n", text).strip(), unread_parts=unread_parts)

    @property
    def omissions(self) -> list[str]:
        """What the text was read without, in words for a remark."""
        found = {
            "attachments that are not text": self.unread_parts,
            "a few bytes that are not UTF-8": "\ufffd" in self.text,
        }
        return [what for what, has in found.items() if has]


def is_named_as_text(path: PurePath) -> bool:
    """Says whether a file's suffix is that of text or mail. No suffix, or one of digits, counts too."""
    return bool(re.fullmatch(_TEXT_SUFFIXES, path.suffix))


def shown_name(path: PurePath) -> str:
    """Returns a path as text that can be printed, even if its bytes are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def read_document(file: SourceFile) -> Document:
    """Reads a text file or mail. It never fails, so that a bad file is named beside the others' results."""
    if not is_named_as_text(file.path):
        return Document(fault="it is not named as a text file or mail")
    try:
        if isinstance(file.content, Path) and not file.content.is_file():  # A pipe would never end.
            return Document(fault="it is not a plain file")
        if file.size > _MOST_BYTES:
            return Document(fault=f"it is larger than the limit of {_MOST_BYTES >> 20} MiB")
        content = file.content.read_bytes() if isinstance(file.content, Path) else file.content
        return _document(content, file.declared_encoding, is_mail=file.path.suffix.lower() == ".eml")
    except OSError as error:
        return Document(fault=f"it cannot be opened: {error.strerror}")
    except (LookupError, ValueError, RecursionError, AssertionError):
        return Document(fault="it is mail that is damaged, or in an unknown character set")


def _document(content: bytes, declared: str | None, *, is_mail: bool) -> Document:
    """Decodes a file's content. A mail is parsed as bytes, since its parts may name their own character sets."""
    encoding, not_text = encoding_of(content, declared), _NOT_DECLARED_TEXT if declared else _NOT_TEXT
    text = content.decode(encoding, errors="replace").removeprefix("\ufeff")
    mail = content.removeprefix(codecs.BOM_UTF8)
    if "a".encode(encoding) != b"a":  # The parser would find no headers in UTF-16.
        mail, encoding = text.encode(), "utf-8"
    if not (is_mail or _begins_as_mail(mail)):
        return Document.of_text(text, 0, not_text)
    texts = list(_texts_of(email.message_from_bytes(mail), encoding))
    return Document.of_text("\n\n".join(filter(None, texts)), texts.count(None), not_text)


def _begins_as_mail(content: bytes) -> bool:
    """Recognises mail.

    A note's `CC:` or `HISTORY:` has the form of a header too, so it takes a sender's address to make a mail.
    """
    headers = email.parser.BytesHeaderParser().parsebytes(content[:_MOST_HEADER_BYTES])
    has_sender = "@" in str(headers.get("From", "")) or ("From" in headers and "Lines" in headers)
    return "Message-ID" in headers or (has_sender and any(name in headers for name in ("Subject", "Date", "To")))


def _texts_of(part: Message, encoding: str) -> Iterator[str | None]:
    """Yields the text of each part of a mail, or None if it has none. `encoding` is for parts that name none."""
    payload = part.get_payload() if part.is_multipart() else part.get_payload(decode=True)
    if isinstance(payload, list):
        parts = [one for one in payload if isinstance(one, Message)]
        if part.get_content_subtype() == "alternative":
            parts = [one for one in parts if one.get_content_type() == "text/plain"][:1] or parts
        for one in parts:
            yield from _texts_of(one, encoding)
    elif isinstance(payload, bytes) and part.get_content_maintype() in ("text", "multipart"):
        text = payload.decode(part.get_content_charset() or encoding, errors="replace")
        yield _WithoutTags.text_of(text) if part.get_content_subtype() == "html" else text
    else:
        yield None


class _WithoutTags(HTMLParser):
    _BLOCKS = ("br", "p", "div", "li", "tr", "td", "h1", "h2", "h3")

    def __init__(self) -> None:
        super().__init__()
        self._texts: list[str] = []
        self._is_code = False

    @classmethod
    def text_of(cls, html: str) -> str:
        parser = cls()
        parser.feed(html)
        parser.close()
        return "".join(parser._texts)

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._is_code = tag in ("style", "script")
        self._texts.append("\n" * (tag in self._BLOCKS))

    def handle_endtag(self, tag: str) -> None:
        self._is_code = False

    def handle_data(self, data: str) -> None:
        self._texts.append("" if self._is_code else data)
