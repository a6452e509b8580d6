"""Names that say something of another variable, and are not its aliases.

Records may have several of them side by side, and a study may read each. So each stays a variable of its own.
"""

import re

from wardfed.naming import plain_name

_CUFF = ["cuff_systolic_pressure", "cuff_diastolic_pressure", "cuff_mean_pressure"]
_ARTERIAL = ["systolic_pressure", "diastolic_pressure", "mean_pressure"]
_PAIRS = {
    **dict.fromkeys(["bp", "nibp", "cuffpressure", "bloodpressure"], _CUFF),
    **dict.fromkeys(["abp", "arterialpressure", "arterialbloodpressure"], _ARTERIAL),
}
_DISCHARGE_STATUS = re.compile("discharge(disposition|destination|location|dto)|(hospital|patient)?dischargestatus")
_DIAGNOSIS = re.compile(
    r"(primary|principal|main|secondary|other|admitting|admission|discharge)?"
    r"(dx|diag|diagnosis|diagnoses|icd)(icd)?((9|10)(cm)?)?(dx|diag|diagnosis)?(codes?|cd)?\d{0,3}"
)


def pair_under(name: str) -> list[str] | None:
    """Returns the variables of which a cell such as `120/80` under this name holds a value each, or None."""
    return _PAIRS.get(plain_name(name))


def holds_discharge_status(name: str) -> bool:
    """Says whether a name, such as `discharge_disposition`, is that of how a stay ended."""
    return bool(_DISCHARGE_STATUS.fullmatch(plain_name(name)))


def holds_vital_status(name: str) -> bool:
    """Says whether a name is a spelling of `vital_status`."""
    return plain_name(name) == "vitalstatus"


def holds_diagnoses(name: str) -> bool:
    """Says whether a name, such as `dx1` or `primary_diagnosis`, is that of a column of diagnoses."""
    return bool(_DIAGNOSIS.fullmatch(plain_name(name)))
