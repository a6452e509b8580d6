"""OMOP and FHIR can name one thing in several ways. This chooses among them."""

import functools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from wardfed.data.ingestion.findings import Findings
from wardfed.data.mapping import Mapping
from wardfed.dictionary.lookup import Dictionary
from wardfed.naming import plain_name

# Headings in `Findings.counted`.
COUNTED_AS = {"hospital_admission": "Counted as a stay in hospital", "icu_admission": "Counted as intensive care"}
NAME = "name"  # Stands for a vocabulary where a diagnosis or a drug is given in words.

_CACHE_SIZE = 2**16
_OTHER, _UNSTATED = "other", "unstated"
# How FHIR's addresses, HL7's object identifiers and OMOP's ids spell each vocabulary.
_HL7_OID = r"2\.16\.840\.1\.113883\.6\."
_VOCABULARIES = {
    "icd10": rf"icd[-_ ]?10|{_HL7_OID}(3|90)$",
    "icd9": rf"icd[-_ ]?9|{_HL7_OID}(2|42|103)$",
    "icd11": r"icd[-_ ]?11|icd/release/11",
    "snomed": rf"snomed|{_HL7_OID}96$",
    "rxnorm": rf"rxnorm|{_HL7_OID}88$",
    "atc": rf"\batc\b|{_HL7_OID}73$",
    "ndc": rf"\bndc\b|{_HL7_OID}69$",
}
# Formats without codings give diagnoses in ICD and drugs by name, so these orders let the most sites agree.
_USUAL_ORDER = {
    "diagnosis": ["icd10", "icd9", "icd11", "snomed", _OTHER, NAME],
    "medication": [NAME, "rxnorm", "atc", "ndc", _OTHER],
}


class Codings:
    """Chooses among the several codes, units or names that a record gives for one thing.

    Candidates come best first, and may be None.
    """

    def __init__(self, mapping: Mapping) -> None:
        self._dictionary, self._site = mapping.dictionary, Dictionary([mapping])
        self._unit_words = {plain_name(word) for word in self._dictionary.variables["icu_type"].words}
        self.ignores = mapping.ignores
        self.code = functools.lru_cache(_CACHE_SIZE)(self._code)
        self.unit = functools.lru_cache(_CACHE_SIZE)(self._unit)
        self.means = functools.lru_cache(_CACHE_SIZE)(self._means)

    def _code(self, *candidates: str | None) -> str:
        """Chooses one code. The site's own wins, and then a specific code over a general one.

        A built-in name never overrules a LOINC code: "Glucose" may stand beside the code for glucose in urine.
        """
        codes = [code for code in candidates if code]
        mapped = sorted((code for code in codes if _variable(self._dictionary, code)), key=self._dictionary.is_general)
        ranked = [
            *(code for code in mapped if _variable(self._site, code)),
            *(code for code in mapped if code.startswith(("omop/", "loinc/", "mimic/"))),
            *(code for code in codes if code.startswith(("loinc/", "mimic/"))),
            *mapped,
            *(code for code in codes if not code.startswith("omop/")),
            *codes,
        ]
        return ranked[0] if ranked else ""

    def _unit(self, *candidates: str | None) -> str | None:
        units = [unit for unit in candidates if unit]
        return max(units, key=self._dictionary.knows_unit, default=None)

    def _means(self, variable: str, *codes: str | None) -> bool:
        return any(_variable(self._dictionary, self.code(code)) == variable for code in codes if not self.ignores(code))

    def ward(self, candidates: Iterable[str | None]) -> str | None:
        """Chooses the name of an ICU. A bare number would be taken for the kind of ICU, so it is no name."""
        names = [name for name in candidates if name and any(map(str.isalpha, name))]
        return max(names, key=lambda name: plain_name(name) in self._unit_words, default=None)


class Vocabularies:
    """Chooses the vocabulary in which a diagnosis or a drug is read, by an order that no record can change."""

    def __init__(self, mapping: Mapping, variable: Literal["diagnosis", "medication"]) -> None:
        self._variable = variable
        self._wanted = [vocabulary_name(name) for name in mapping.vocabularies.get(variable, [])]
        self._order = [*self._wanted, *_USUAL_ORDER[variable]]
        self.counts: Counter[str] = Counter()  # The reader adds the values that it keeps, by vocabulary.

    def best(self, candidates: Iterable[tuple[str | None, str | None]]) -> tuple[str, list[str]]:
        """Returns the best vocabulary among pairs of a vocabulary and a value, and its values in the order given."""
        values: dict[str, list[str]] = {}
        for system, value in candidates:
            if value and value not in (own := values.setdefault(vocabulary_name(system or _UNSTATED), [])):
                own.append(value)
        best = min(values, key=self._rank, default="")
        return best, values.get(best, [])

    def _rank(self, vocabulary: str) -> tuple[int, str]:
        return self._order.index(vocabulary if vocabulary in self._order else _OTHER), vocabulary

    def report(self, findings: Findings) -> None:
        """Adds the counts by vocabulary to the findings, and a problem if none is one that the mapping asks for."""
        if not (counts := +self.counts):
            return
        findings.counted[f"Vocabularies of {self._variable}"].update(counts)
        if self._wanted and counts.keys().isdisjoint(self._wanted):
            findings.problems.append(
                f"No {self._variable} is given in {' or '.join(self._wanted)}, as the mapping asks. They were read in "
                f"{', '.join(sorted(counts)):.300}. Correct vocabularies.{self._variable} in the mapping."
            )


@functools.lru_cache(256)
def vocabulary_name(system: str) -> str:
    """Returns the short name of a known vocabulary. Any other goes by its address or id, in lower case."""
    system = system.strip().lower()
    return next((name for name, spelling in _VOCABULARIES.items() if re.search(spelling, system)), system)


def _variable(dictionary: Dictionary, code: str) -> str | None:
    meaning = dictionary.meaning(code)
    return meaning.variable if meaning and meaning.variable in dictionary.variables else None
