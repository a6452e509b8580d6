"""The ledger on disk: a chain of signed entries in SQLite, and its signed head, which is kept elsewhere.

The chain shows an edited or removed entry. The head shows a chain that was cut off, deleted or restored
from a backup.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec

from wardfed.digests import digest_of
from wardfed.errors import CannotWrite, UserError
from wardfed.files import replace_file, write_secret
from wardfed.identity.signatures import signature_on, verify
from wardfed.settings import Settings
from wardfed_client.ledger.entries import Event, Memory

FORMAT_VERSION = 2
_SCHEMA = f"""
BEGIN;
CREATE TABLE entries (number INTEGER PRIMARY KEY, body TEXT NOT NULL, signature BLOB NOT NULL) STRICT;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_ENTRY_TOPIC, _HEAD_TOPIC = b"ledger entry", b"ledger head"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Unsound(UserError):
    """The ledger is missing, damaged, edited or behind its head, so its totals cannot be trusted."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The ledger cannot be trusted: {cause}. The site uploads nothing until the right files are back, "
            "or you have run `wardfed site budget --reconcile`."
        )
        self.cause = cause


class Entry(Settings):
    """One event as the chain stores it, with its number, its time and the digest of the entry before it."""

    number: int
    time: str
    previous: str
    event: Event


@dataclass(frozen=True)
class Tip:
    """The number and digest of a chain's last entry. The default is that of an empty chain."""

    number: int = 0
    digest: str = ""


class Head(Settings):
    """A signed copy of the chain's tip, and of what must outlive the chain's loss."""

    format_version: Literal[1] = 1
    number: int
    digest: str
    memory: Memory
    signature: str = ""

    @property
    def signed_part(self) -> bytes:
        """The bytes that the signature covers, which are all the other fields."""
        return self.model_dump_json(exclude={"signature"}).encode()


@dataclass(frozen=True)
class Chain:
    """An open connection to the signed entries."""

    database: sqlite3.Connection
    key: ec.EllipticCurvePrivateKey

    @property
    def version(self) -> int:
        """The format version that the database states."""
        return int(self.database.execute("PRAGMA user_version").fetchone()[0])

    def after(self, tip: Tip, *, every_signature: bool = False) -> Iterator[tuple[Entry, Tip]]:
        """Yields each entry after `tip` with its own tip, and raises Unsound at the first that fails a check.

        The last signature alone vouches for the whole chain, but checking `every_signature` names the entry at fault.
        """
        (last,) = self.database.execute("SELECT max(number) FROM entries").fetchone()
        rows = self.database.execute(
            "SELECT number, CAST(body AS BLOB), signature FROM entries WHERE number > ? ORDER BY number", (tip.number,)
        )
        for number, body, signature in rows:
            if number != tip.number + 1:
                raise Unsound(f"entry {tip.number + 1} has been removed")
            try:
                if every_signature or number == last:
                    verify(self.key.public_key(), signature, _ENTRY_TOPIC, body)
                entry = Entry.model_validate_json(body)
            except (InvalidSignature, ValueError, TypeError):
                raise Unsound(f"entry {number} has been edited, or was signed with another key") from None
            if (entry.number, entry.previous) != (number, tip.digest):
                raise Unsound(f"entry {number} does not follow from the entry before it")
            yield entry, (tip := Tip(number, _digest(body)))

    def contains(self, tip: Tip) -> bool:
        """Says whether the chain has an entry with this number and digest."""
        row = self.database.execute("SELECT CAST(body AS BLOB) FROM entries WHERE number = ?", (tip.number,)).fetchone()
        return row is not None and _digest(row[0]) == tip.digest

    def append(self, tip: Tip, event: Event) -> Tip:
        """Signs and stores `event` as the entry after `tip`, and returns the new tip."""
        time = datetime.now(UTC).isoformat(timespec="seconds")
        body = Entry(number=tip.number + 1, time=time, previous=tip.digest, event=event).model_dump_json()
        signature = signature_on(self.key, _ENTRY_TOPIC, body.encode())
        if self.version < FORMAT_VERSION:  # Version 1's entries stay as they are, and are read as before.
            self.database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self.database.execute("INSERT INTO entries VALUES (?, ?, ?)", (tip.number + 1, body, signature))
        return Tip(tip.number + 1, _digest(body.encode()))


@dataclass(frozen=True)
class Journal:
    """The ledger's two files, the chain and its head, and the key that signs both."""

    path: Path
    head_folder: Path
    key: ec.EllipticCurvePrivateKey

    @property
    def head_path(self) -> Path:
        """The file that holds the head."""
        return self.head_folder / "head.json"

    def create_chain(self) -> None:
        """Creates an empty chain that only its owner can read."""
        write_secret(self.path, b"")
        with self.chain() as chain:
            chain.database.executescript(_SCHEMA)

    @contextmanager
    def chain(self) -> Iterator[Chain]:
        """Opens the chain, anew each time, so that a file that was swapped under a running service is noticed."""
        if not self.path.exists():
            raise Unsound(f"{self.path} is missing")
        try:
            with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=rw", uri=True, isolation_level=None)) as database:
                database.execute("PRAGMA synchronous = EXTRA")
                if (chain := Chain(database, self.key)).version > FORMAT_VERSION:
                    raise UserError(f"The ledger {self.path} was written by a newer wardfed. Upgrade wardfed.")
                yield chain
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF in _DAMAGE:
                raise Unsound(f"{self.path} is damaged") from None
            raise CannotWrite(f"Cannot write {self.path}: {error}.") from None

    def unverified_head(self) -> Head | None:
        """Returns the head without checking its signature, or None if it cannot be read."""
        with suppress(OSError, ValueError):
            return Head.model_validate_json(self.head_path.read_bytes())
        return None

    def head(self) -> Head:
        """Returns the head, and raises Unsound if it is missing or its signature is wrong."""
        if head := self.unverified_head():
            with suppress(InvalidSignature, ValueError):
                verify(self.key.public_key(), bytes.fromhex(head.signature), _HEAD_TOPIC, head.signed_part)
                return head
        raise Unsound(f"its head, {self.head_path}, is missing or damaged")

    def check_against_head(self, chain: Chain) -> None:
        """Raises Unsound unless the chain has the entry that the head names.

        The chain may be ahead, after a crash. Nothing was sent for the entries that the head lacks.
        """
        head = self.head()
        if not chain.contains(Tip(head.number, head.digest)):
            raise Unsound(f"it lacks entry {head.number}, so it has been cut off or restored from a backup")

    def write_head(self, tip: Tip, memory: Memory) -> None:
        """Signs a new head, and puts it in the old one's place in one step."""
        head = Head(number=tip.number, digest=tip.digest, memory=memory)
        signature = signature_on(self.key, _HEAD_TOPIC, head.signed_part).hex()
        replace_file(self.head_path, head.model_copy(update={"signature": signature}).model_dump_json().encode())


def _digest(body: bytes) -> str:
    return digest_of("entry", body).hex()
