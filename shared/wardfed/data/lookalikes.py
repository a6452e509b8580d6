"""Unmapped codes that look, by the source's own name for them, like one of a study's variables."""

import re
from collections import Counter
from collections.abc import Iterable

from wardfed.data.findings import Findings
from wardfed.data.tally import Tally
from wardfed.dictionary.lookup import built_in

# A name with one of these is of another specimen, or is about a measurement and not the measurement.
_OTHER_SPECIMENS = "urine urinary csf cerebrospinal fluid stool ascites pleural peritoneal dialysate fetal hdl ldl vldl"
_OTHER_FIGURES = "ratio clearance percentile change loss ideal birth history qualitative presence"
_SETTINGS = "alarm alarms limit goal target site source method location set setting"


def lookalikes(variables: Iterable[str], tally: Tally, findings: Findings) -> dict[str, Counter[str]]:
    """For each variable, the rows under each such code. A code that the mapping ignores is none."""
    entries, others = built_in().variables, _words(f"{_OTHER_SPECIMENS} {_OTHER_FIGURES} {_SETTINGS}")
    unmapped = {code: rows for code, rows in findings.unmapped.items() if code not in findings.ignored}
    own_names = {code: rows for code, rows in tally.unused.items() if code not in entries}
    titles = {code: _words(findings.titles.get(code, code.rpartition("/")[2])) for code in unmapped | own_names}
    found = {}
    for variable in variables:
        entry = entries.get(name := built_in().name_of(variable))
        names = [words for words in map(_words, [name, entry.title if entry else ""]) if words]
        # A table's further columns, such as `weight_at_discharge`, have about as many rows as the variable itself.
        rival_names = {code: rows for code, rows in own_names.items() if rows > 2 * tally.recorded[variable]}
        found[variable] = Counter(
            {
                code: rows
                for code, rows in (unmapped | rival_names).items()
                if any(words <= titles[code] and others.isdisjoint(titles[code] - words) for words in names)
            }
        )
    return found


def _words(name: str) -> set[str]:
    """British and American spellings are the same."""
    return set(re.findall(r"[^\W_]+", name.casefold().replace("ae", "e")))
