"""The record formats, by name."""

import importlib
import re
from pathlib import Path

import polars as pl

from wardfed.data.events import EVENT_SCHEMA
from wardfed.data.files.discovery import ARCHIVE_SUFFIXES, archived_names, files_under
from wardfed.data.files.table_parts import SHARD_NUMBER
from wardfed.data.ingestion.ingest import ingest
from wardfed.data.ingestion.source import Source
from wardfed.data.ingestion.store import EventStore
from wardfed.data.mapping import Mapping
from wardfed.errors import UserError

# Each names a module that has a function `read`.
READERS = {
    "table": "wardfed.data.readers.table.reader",
    "mimic-iii": "wardfed.data.readers.mimic3",
    "mimic-iv": "wardfed.data.readers.mimic4",
    "eicu": "wardfed.data.readers.eicu",
    "omop": "wardfed.data.readers.omop.reader",
    "fhir": "wardfed.data.readers.fhir.reader",
    "meds": "wardfed.data.readers.meds",
    "physionet-2012": "wardfed.data.readers.physionet2012",
    "physionet-2019": "wardfed.data.readers.physionet2019",
    "wfdb": "wardfed.modalities.ecg.wfdb.reader",
    "documents": "wardfed.modalities.documents.reader",
}
EVENTS = "events"  # wardfed's own event table as Parquet, which is how `simulate` hands each site its share.


# By the names of their files, in the order in which they are tried.
_SIGNS = {
    "documents": r"(?s)\A(?=.*/public/)(?=.*/confidential/)|\.eml$",
    "mimic-iv": rf"(^|/)(icu/icustays|hosp/patients)({SHARD_NUMBER})?[./]",
    "mimic-iii": rf"(^|/)icustays({SHARD_NUMBER})?[./]",
    "eicu": rf"(^|/)(vitala?periodic|apachepatientresult)({SHARD_NUMBER})?[./]",
    "omop": rf"(^|/)visit_occurrence({SHARD_NUMBER})?[./]",
    "physionet-2012": r"(^|/)(set-[a-c]([./]|$)|outcomes-\w+\.txt$|\d{6}\.txt$)",
    "physionet-2019": r"(^|/)p\d{6}\.psv",
    "wfdb": r"\.hea$",
    "meds": r"(^|/)metadata/(dataset\.json|codes\.parquet)$",
    "fhir": r"\.(nd)?json(\.gz)?$",
    "table": r"\.((csv|tsv|psv|txt|data)(\.gz)?|parquet|xlsx)$",
}


def is_database(location: str) -> bool:
    """Says whether a location is a PostgreSQL URL, and not a path."""
    return location.startswith(("postgresql://", "postgres://"))


def located(location: str, folder: Path) -> str:
    """Makes a relative path absolute, starting from `folder`. A database's URL stays as it is."""
    return location if is_database(location) else str((folder / location).absolute())


def format_of(location: str, given: str | None) -> str:
    """Checks and returns the format that was given, or else recognises one from the files' names."""
    name = given and given.lower()
    if name and name not in (*READERS, EVENTS):
        raise UserError(f"There is no format {given!r}. The formats are: {', '.join(READERS)}.")
    if is_database(location):
        if name and name != "omop":
            raise UserError("Only OMOP can be read from a database. Give --format omop.")
        return "omop"
    if not Path(location).exists():
        raise UserError(f"{location} does not exist. Give the folder that holds the records.")
    return name or _recognised(Path(location))


def read_events(
    location: Path | str, format_name: str | None, *, labelled: bool = True, mapping: Mapping | None = None
) -> EventStore:
    """Reads the records at a path or URL into a store of events.

    Without `format_name`, the format is recognised from the files' names. With `labelled`, outcomes that stand in files
    of their own are required. Raises UserError if the records cannot be read.
    """
    source = Source(str(location), mapping or Mapping(), labelled)
    if (name := format_of(source.location, format_name)) == EVENTS:
        return _own_table(source)
    return ingest(importlib.import_module(READERS[name]).read, source)


def _recognised(root: Path) -> str:
    paths = files_under(root)
    inside = (name for path in paths if path.name.lower().endswith(ARCHIVE_SUFFIXES) for name in archived_names(path))
    for names in (str(path.relative_to(root.parent)) for path in paths), inside:
        listing = "\n".join(names).lower()
        for format_name, sign in _SIGNS.items():
            if re.search(sign, listing, re.MULTILINE):
                return format_name
    raise UserError(f"The format of {root} does not show in its files' names. Give --format: {', '.join(READERS)}.")


def _own_table(source: Source) -> EventStore:
    store = EventStore(source.mapping.dictionary, source.findings)
    try:
        scan = pl.scan_parquet(source.path, glob=False)
        if scan.collect_schema() != EVENT_SCHEMA:
            columns = ", ".join(f"{name} ({kind})" for name, kind in EVENT_SCHEMA.items())
            raise UserError(f"{source.path} is not an event table. Its columns must be: {columns}.")
        for batch in scan.drop_nulls(["subject_id", "code"]).collect_batches():
            store.add(batch)
    except (OSError, pl.exceptions.PolarsError):
        raise UserError(f"{source.path} is not a readable Parquet file. Check the path and the format.") from None
    store.close()
    return store
