"""Run stores of earlier and later formats."""

import sqlite3
from contextlib import closing

import pytest

from wardfed.errors import UserError
from wardfed_proto.v1.control_pb2 import Progress, RunStatus
from wardfed_server.runs import RunStore

FIRST_SCHEMA = """
CREATE TABLE statuses (run TEXT PRIMARY KEY, status BLOB NOT NULL) STRICT;
CREATE TABLE documents (run TEXT, kind TEXT, content BLOB NOT NULL, PRIMARY KEY (run, kind)) STRICT;
"""


def store_of(version, path, statuses):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(f"{FIRST_SCHEMA} PRAGMA user_version = {version};")
        database.executemany("INSERT INTO statuses VALUES (?, ?)", [(s.run, s.SerializeToString()) for s in statuses])
    return path


def test_version_1_opens_whole_and_counts_readmissions_from_then_on(tmp_path):
    ended = RunStatus(run="ended", state=RunStatus.FINISHED, progress=Progress(attempt=32))
    begun = RunStatus(run="begun", state=RunStatus.RUNNING, progress=Progress(attempt=3, roster=["a", "b"]))
    path = store_of(1, tmp_path / "runs.sqlite", [ended, begun, proposed := RunStatus(run="proposed")])
    store = RunStore(path)
    assert store.all() == [ended, begun, proposed]
    with store.changing("begun") as status:
        status.progress.readmissions = 2
    assert RunStore(path).get("begun").progress.readmissions == 2
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_later_version_is_refused(tmp_path):
    with pytest.raises(UserError, match="newer wardfed"):
        RunStore(store_of(3, tmp_path / "runs.sqlite", []))
