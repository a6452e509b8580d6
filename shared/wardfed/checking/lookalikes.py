"""Unmapped codes that look, by the source's own name for them, like one of a study's variables."""

import re
from collections import Counter

from wardfed.data.cohort.tally import Tally
from wardfed.data.ingestion.findings import Findings
from wardfed.dictionary.lookup import built_in
from wardfed.study.variables import Variables

# A name with one of these is of another specimen, or is about a measurement and not the measurement.
_OTHER_SPECIMENS = "urine urinary csf cerebrospinal fluid stool ascites pleural peritoneal skin airway hdl ldl vldl"
_OTHER_FIGURES = "fetal ratio clearance percentile change loss ideal birth history qualitative presence"
_SETTINGS = "alarm alarms limit goal target site source method location set setting"
# What the dictionary leaves out of these closed lists, it leaves out on purpose, as with copies of a result.
_REVIEWED = ("mimic/", "eicu/")


def lookalikes(variables: Variables, tally: Tally, findings: Findings) -> dict[str, Counter[str]]:
    """Counts, for each number and category, the rows under unmapped codes whose names resemble it.

    A variable's counter is empty unless those rows are enough to matter to most patients.
    """
    entries = built_in().variables
    unmapped = {
        code: rows
        for code, rows in findings.unmapped.items()
        if code not in findings.ignored and not code.startswith(_REVIEWED)
    }
    own_names = {code: rows for code, rows in tally.unused.items() if code not in entries}
    titles = {code: _words(findings.titles.get(code, code.rpartition("/")[2])) for code in unmapped | own_names}
    others = _words(f"{_OTHER_SPECIMENS} {_OTHER_FIGURES} {_SETTINGS}")
    found = {}
    for variable in [*variables.series, *variables.static, *variables.categories]:
        entry, read = entries.get(name := built_in().name_of(variable)), tally.recorded[variable]
        names = [words for words in map(_words, [name, entry.title if entry else ""]) if words]
        # A table's further columns, such as `weight_at_discharge`, have about as many rows as the variable itself.
        rivals = unmapped | {code: rows for code, rows in own_names.items() if rows > 2 * read}
        alike = Counter(
            {
                code: rows
                for code, rows in rivals.items()
                if any(words <= titles[code] and others.isdisjoint(titles[code] - words) for words in names)
            }
        )
        is_from_birth = variable in tally.present and not read
        has_enough = variable not in variables.series and (is_from_birth or 2 * read > tally.patients)
        found[variable] = alike if 2 * alike.total() > tally.patients and not has_enough else Counter()
    return found


def _words(name: str) -> set[str]:
    """Splits a name into words, with British and American spellings made the same."""
    return set(re.findall(r"[^\W_]+", name.casefold().replace("ae", "e")))
