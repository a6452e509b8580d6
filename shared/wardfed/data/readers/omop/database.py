"""Tables in a PostgreSQL database, all read from one snapshot and never written."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from urllib.parse import unquote

import polars as pl
import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from wardfed.data.files.tables import Table
from wardfed.data.ingestion.source import Source
from wardfed.errors import UserError

_CONNECT_SECONDS = 15
_ROWS_PER_BATCH = 50_000
_CURSOR_NUMBERS = itertools.count()
_HOW_TO_NAME_SCHEMAS = "Name the schemas in the URL, as in ?options=-csearch_path%3Dcdm,vocabulary"
# Each table or view of these names, and where its schema stands in the search path.
_TABLES = """
    SELECT lower(relname), array_position(current_schemas(false), nspname), nspname, relname
    FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND lower(relname) = ANY(%s)
    ORDER BY 2, 3, 4
"""
_COLUMNS = """
    SELECT attname FROM pg_catalog.pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


@contextmanager
def database_tables(
    source: Source, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[dict[str, list[Table]]]:
    """Finds tables by name on the search path, as `Source.tables` finds files.

    They can be read until the block ends.
    """
    with closing(_connect(source.location)) as connection:
        connection.read_only = True
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        names = [*required, *optional]
        with _reading("The database"):
            connection.execute("SET DateStyle = ISO; SET TimeZone = UTC; SET extra_float_digits = 3")
            places = connection.execute(_TABLES, [names]).fetchall()
        found: dict[str, list[Table]] = {}
        for name in names:
            on_path = [(rank, schema, table) for key, rank, schema, table in places if key == name and rank]
            if len(on_path) > 1 and on_path[0][0] == on_path[1][0]:
                raise UserError(f"The database has both {on_path[0][2]!r} and {on_path[1][2]!r}. Rename one.")
            if on_path:
                found[name] = [_DatabaseTable(connection, *on_path[0][1:]).counted_in(source.findings.rows_read, name)]

        def absence(wanted: Sequence[str]) -> str:
            absent = [name for name in wanted if name not in found]
            elsewhere = sorted({schema for key, _, schema, _ in places if key in absent})
            hint = f" Look in the schema {' or '.join(elsewhere)}. {_HOW_TO_NAME_SCHEMAS}, and grant USAGE on them."
            text = f"These tables are not on the database's search path: {', '.join(absent)}."
            return text + hint * bool(elsewhere) if absent else ""

        if problem := absence(required):
            raise UserError(problem)
        if remark := absence(optional):
            source.findings.remarks.append(remark)
        yield found


def _connect(url: str) -> psycopg.Connection:
    try:
        defaults = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_SECONDS)}
        settings = defaults | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
        return psycopg.connect(psycopg.conninfo.make_conninfo("", **settings))
    except (psycopg.Error, ValueError) as error:
        # The driver quotes pieces of a URL, and takes part of a password with "@" or "/" for the host.
        if re.search(r"(?is)://.*:.*@|password", unquote(url)):
            cause = "The cause is withheld, as it could quote the URL's password. Move that to ~/.pgpass or PGPASSWORD"
        else:
            cause = f"Check the URL, and the password in ~/.pgpass or PGPASSWORD ({_first_line(error)})"
    raise UserError(f"Cannot connect to the database. {cause}.")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise UserError(f"{name} cannot be read ({_first_line(error)}).") from None


class _DatabaseTable(Table):
    """A table or view. Cells come as text, as from a CSV export."""

    def __init__(self, connection: psycopg.Connection, schema: str, table: str) -> None:
        self.name = f"{schema}.{table}"
        self._connection, self._table = connection, sql.Identifier(schema, table)

    @contextmanager
    def _step(self) -> Iterator[None]:
        """Runs a step within a savepoint, so that the other tables can still be read after a failure."""
        with _reading(self.name), self._connection.transaction():
            yield

    @cached_property
    def headings(self) -> list[str]:
        with self._step():
            return [name for (name,) in self._connection.execute(_COLUMNS, [self._table.as_string()])]

    def columns_at(self, positions: Sequence[int]) -> Iterator[list[pl.Series]]:
        columns = [sql.SQL("{}::text").format(sql.Identifier(self.headings[position])) for position in positions]
        with _reading(self.name), self._connection.cursor(f"wardfed_{next(_CURSOR_NUMBERS)}") as cursor:
            with self._step():
                cursor.execute(sql.SQL("SELECT {} FROM {}").format(sql.SQL(", ").join(columns), self._table))
            while True:
                with self._step():
                    rows = cursor.fetchmany(_ROWS_PER_BATCH)
                if not rows:
                    return
                yield [pl.Series(cells, dtype=pl.String) for cells in zip(*rows, strict=True)]
