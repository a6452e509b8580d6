"""OMOP and FHIR can name one thing in several ways. This chooses among them."""

import functools
from collections.abc import Iterable

from wardfed.data.mapping import Mapping
from wardfed.dictionary.lookup import Dictionary
from wardfed.naming import plain_name

_REMEMBERED = 2**16


class Codings:
    """Candidates come best first, and may be None."""

    def __init__(self, mapping: Mapping) -> None:
        self._dictionary, self._site = mapping.dictionary, Dictionary([mapping])
        self._unit_words = {plain_name(word) for word in self._dictionary.variables["icu_type"].words}
        self.code = functools.lru_cache(_REMEMBERED)(self._code)
        self.unit = functools.lru_cache(_REMEMBERED)(self._unit)
        self.means = functools.lru_cache(_REMEMBERED)(self._means)

    def _code(self, *candidates: str | None) -> str:
        """A built-in name never overrules a LOINC code: "Glucose" may stand beside the code for glucose in urine."""
        codes = [code for code in candidates if code]
        mapped = [code for code in codes if _variable(self._dictionary, code)]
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
        return any(_variable(self._dictionary, self.code(code)) == variable for code in codes)

    def ward(self, candidates: Iterable[str | None]) -> str | None:
        """The name of an ICU. A bare number would be taken for the kind of ICU, so it is no name."""
        names = [name for name in candidates if name and any(map(str.isalpha, name))]
        return max(names, key=lambda name: plain_name(name) in self._unit_words, default=None)


def _variable(dictionary: Dictionary, code: str) -> str | None:
    meaning = dictionary.meaning(code)
    return meaning.variable if meaning and meaning.variable in dictionary.variables else None
