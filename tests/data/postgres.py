"""A PostgreSQL server of the tests' own, on a socket in a private folder."""

import csv
import os
import pwd
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from psycopg import sql

_TYPES = {"_id": "bigint", "_date": "date", "_datetime": "timestamp", "_as_number": "numeric", "of_birth": "integer"}


@contextmanager
def running_postgres() -> Iterator[str]:
    """The URL of its owner, who needs no password. Every other role does."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not programs:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory(prefix="wardfed-pg-") as folder:
        account = {}
        if os.getuid() == 0:  # The server refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

        def run(program: str, *arguments: str) -> None:
            command = [programs[-1].with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=120, **account)

        run("initdb", "--username=owner", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
        Path(folder, "data/pg_hba.conf").write_text("local all owner trust\nlocal all all scram-sha-256\n")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-k {folder} -p 5432 -c listen_addresses= -c fsync=off")
        try:
            yield f"postgresql://owner@/postgres?host={folder}&port=5432"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def load_omop(url: str, folder: Path, schema: str, spell=str.lower) -> str:
    """Copies each CSV into a table with OMOP's column types. Returns the URL that reads them."""
    with psycopg.connect(url) as connection:
        connection.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema)))
        for path in folder.glob("*.csv"):
            with path.open() as file:
                names = next(csv.reader(file))
            table = sql.Identifier(schema, spell(path.stem))
            columns = (sql.SQL("{} {}").format(sql.Identifier(spell(name)), sql.SQL(_type(name))) for name in names)
            connection.execute(sql.SQL("CREATE TABLE {} ({})").format(table, sql.SQL(", ").join(columns)))
            with connection.cursor().copy(sql.SQL("COPY {} FROM STDIN (FORMAT csv, HEADER)").format(table)) as copy:
                copy.write(path.read_bytes())
    return f"{url}&options=-csearch_path%3D{schema}"


def _type(column: str) -> str:
    if column.startswith(("vocabulary", "domain", "concept_class", "relationship", "cost_domain", "unique_device")):
        return "text"
    return next((kind for ending, kind in _TYPES.items() if column.endswith(ending)), "text")
