"""What became of the rows that were read. It comes from patients, and must stay local."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

UNMAPPED = "no variable has this code"
NO_PATIENT = "no patient id"
NO_VALUE = "no value"
UNKNOWN_PATIENT = "not tied to one known patient"
UNKNOWN_STAY = "its stay or admission is unknown"
PART_OF_STAY = "part of another stay"
NO_TIME = "no time"
UNREADABLE_TIME = "unreadable time"
UNKNOWN_UNIT = "unknown unit"
OUTSIDE_SITE_RANGE = "outside the mapping's plausible range"
MARKED_WRONG = "marked as an error or cancelled"
SUPERSEDED = "replaced by a later version, or deleted"
NOT_RUNNING = "not a running infusion"
# Only these are nothing to mend.
EXPECTED = (UNMAPPED, NO_VALUE, MARKED_WRONG, SUPERSEDED, PART_OF_STAY, NOT_RUNNING)


def some_of(items: Sequence[str], most: int) -> str:
    """Lists the first `most` items for a message, and says how many more there are."""
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)


@dataclass(repr=False)
class Findings:
    """The account of one reading: what was read, kept and dropped, and what the site's staff should be told."""

    rows_read: Counter[str] = field(default_factory=Counter)  # The rows of each table, in all of its files.
    # `read`, `kept` and `dropped` count values, by table. A row gives several where it has several filled cells.
    read: Counter[str] = field(default_factory=Counter)
    kept: Counter[str] = field(default_factory=Counter)
    dropped: Counter[tuple[str, str]] = field(default_factory=Counter)  # By table and reason.
    unmapped: Counter[str] = field(default_factory=Counter)  # By code.
    ignored: set[str] = field(default_factory=set)  # The unmapped codes that the mapping's `ignore` names.
    unknown_units: Counter[tuple[str, str]] = field(default_factory=Counter)  # By variable and unit.
    mixed_units: Counter[str] = field(default_factory=Counter)  # By variable. These were converted.
    outside_site_range: Counter[str] = field(default_factory=Counter)  # By variable.
    titles: dict[str, str] = field(default_factory=dict)  # What the source calls an unmapped code.
    # Choices for staff to look over, under a heading: the concepts counted as ICU stays, or the mix of vocabularies.
    counted: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    remarks: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # Of the reader's own, each in a sentence that says what to do.
    only_for: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By problem: the variables that it concerns.
    # No column is sure to name the patient, so two rows of one person may count as two people.
    patients_are_guessed: bool = False
    how_to_name_patients: str = (  # What a site is then told.
        "No column is known to name the patient, so one person's rows could count as several people, and ε would not "
        "hold. In the mapping file's [table], set patient to that column, or one_row_per_patient = true if nobody has "
        "two rows."
    )
    recordings_stand_for_patients: bool = False  # The same for ECG records, where only a study per patient minds.
    ids_are_row_numbers: bool = False
    # The code that each heading of a wide table gives. None for one that gives no values, such as the patient's id.
    columns: dict[str, str | None] = field(default_factory=dict)
    nominal_event: str | None = None  # The event of a table's rows, where those have no real time.
    dated_columns: set[str] = field(default_factory=set)  # The keys of wide tables' columns that were read as times.
    dates_as_words: set[str] = field(default_factory=set)  # The keys of those that hold dates, and were not.
    # For `predict`, of wide tables without times: each row's `subject_id`, its `id`, and its `turn` among the different
    # rows that have those two.
    rows: "list[pl.DataFrame]" = field(default_factory=list)
