"""Which events hold an id. A study that could read one could aim at one patient."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.data.events import NO_WORDS, YES_WORDS
from wardfed.dictionary.lookup import built_in
from wardfed.naming import plain_name

OTHER_ID = "other_id"  # Even whether a patient has one can depend on how their id is spelt.
# Their value is the stay's id, unless a table has answers under that name.
ADMISSIONS = ("hospital_admission", "icu_admission")
# These stand in an event's `unit` where its code alone would mislead, so that they last through the format `events`.
ID, NOT_ID = "(id)", "(not an id)"

_ADMISSION_KEYS = set(map(plain_name, ADMISSIONS))
_ANSWERS = [*NO_WORDS, *YES_WORDS]
_OWNERS = (
    "patient|^pat|^pt|subject|subj|person|participant|member|case|study|nhs|^chi|chart|account|claim|"
    "^hospital(?=n)|medicare|medicaid|insurance|subscriber|beneficiary|^bene|"
    "admission|^adm|hadm|stay|visit|encounter|^enc|episode|transfer|"
    "row|record|document|doc|note|report|beat|ecg|event|(?<!dis)order|sample|specimen|accession"
)
# On a plain name, such as icustayid. Not every "…_id" names a person's record: admission_type_id is a category.
_ID_NAME = re.compile(
    r"(?!id\d{2,3}$)"  # Trials name an indicator of death by a day so, as in ID14.
    rf"(.*({_OWNERS})(occurrence|detail|csn)?(id|identifier|key|nbr|number|num|no|ref|locator|sourcevalue)"
    r"|.*(mrn|ssn|uuid|guid)(id|number|no)?"
    r"|id|identifier|uid|uniqueid|uniquepid|otherid|pid|eid|seqn|patientcode|csn|index|unnamed0"
    r"|patient|subject|encounter|visit|row|beat)"
    r"(\d+|hash|hashed|x|y)?"
)


def holds_id(code: str, unit: str | None = None) -> bool:
    """Says whether the value of an event is an id."""
    key = built_in().key(code)
    if key in _ADMISSION_KEYS:
        return unit != NOT_ID
    return unit == ID or bool(_ID_NAME.fullmatch(key))


def are_answers(events: pl.DataFrame) -> pl.Series:
    """Marks, among events that `holds_id`, those that say yes or no instead. To hide a no would make it a yes."""
    admissions = [code for code in events["code"].unique() if built_in().key(code) in _ADMISSION_KEYS]
    is_word = pl.col("text_value").str.to_lowercase().is_in(_ANSWERS)
    is_flag = pl.col("code").is_in(admissions) & pl.col("numeric_value").is_in([0.0, 1.0])
    return events.select(((is_word | is_flag) & pl.col("unit").ne_missing(ID)).fill_null(False)).to_series()


def without_values(events: pl.DataFrame, is_id: NDArray[np.bool_]) -> pl.DataFrame:
    """Blanks the values of the marked events, which keep their patient, time and code."""
    marks = pl.Series(is_id)
    blanked = {name: events[name].set(marks, None) for name in ("numeric_value", "text_value")}
    return pl.DataFrame(events.to_dict() | blanked)
