"""A FHIR export as a whole: one reading of all its files, which tells the later readings where to look."""

from collections import Counter
from collections.abc import Collection, Iterator

from wardfed.data.ingestion.findings import Findings
from wardfed.data.readers.fhir.files import UNAPPLIED, Entry, FhirFile, entries
from wardfed.data.readers.fhir.links import Catalogue, Patients, SharedCatalogue
from wardfed.data.readers.fhir.versions import Histories
from wardfed.errors import UserError
from wardfed.naming import plain_name

# What is kept of the resources that others refer to.
_CATALOGUED = {
    "Patient": [
        "identifier",
        "link",
        "gender",
        "birthDate",
        "deceasedDateTime",
        "_deceasedDateTime",
        "_deceasedBoolean",
        "deceasedBoolean",
    ],
    "Location": ["identifier", "name", "type", "physicalType", "partOf"],
    "Medication": ["identifier", "code", "ingredient", "contained"],
}
_MOST_PROBLEMS = 20


class Export:
    """Holds patients, places and drugs. The `streamed` types of resource are read again when they are asked for."""

    def __init__(self, files: list[FhirFile], streamed: Collection[str], findings: Findings) -> None:
        self._personal: set[str] = set()  # The origins that hold patients' records.
        self.locations = SharedCatalogue("Location", _CATALOGUED["Location"], self._personal)
        self.drugs = SharedCatalogue("Medication", _CATALOGUED["Medication"], self._personal)
        people = Catalogue("Patient", _CATALOGUED["Patient"])
        self.catalogues = {"Patient": people, "Location": self.locations, "Medication": self.drugs}
        self._histories, self._findings = Histories(findings), findings
        self._files: list[tuple[FhirFile, set[str]]] = []
        spellings = {plain_name(kind): kind for kind in (*streamed, *_CATALOGUED, "Bundle")}
        problems = []
        counts: Counter[str] = Counter()
        for file in files:
            try:
                own = self._survey(file, streamed)
            except UserError as error:
                problems.append(str(error))
                continue
            for kind in own.keys() - counts.keys():
                if (meant := spellings.get(plain_name(kind), kind)) != kind:
                    problems.append(f"{file.path} has the resourceType {kind!r:.50}. Write {meant!r}.")
            counts.update(own)
            self._files.append((file, set(own)))
        if problems:
            raise UserError("\n".join(problems[:_MOST_PROBLEMS]))
        findings.rows_read.update({kind: count for kind, count in counts.items() if kind in spellings.values()})
        self._report({kind: count for kind, count in counts.items() if kind not in spellings.values()})
        self.patients = Patients(people)

    def _survey(self, file: FhirFile, streamed: Collection[str]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for entry in entries(file):
            counts[entry.kind] += 1
            if entry.origin and not entry.is_deletion and (entry.kind in streamed or entry.kind == "Patient"):
                self._personal.add(entry.origin)
            if entry.kind in streamed:
                self._histories.note(entry)
            elif entry.kind in self.catalogues:
                self.catalogues[entry.kind].hold(entry)
        return counts

    def _report(self, passed: dict[str, int]) -> None:
        if passed.pop("", 0):
            self._findings.remarks.append(f"JSON that is not FHIR was passed over in: {self._having(''):.1000}.")
        if count := passed.pop(UNAPPLIED, 0):
            self._findings.problems.append(
                f"{count:,} requests patch a resource or delete by a search, which only a server can carry out: "
                f"{self._having(UNAPPLIED):.1000}. Export the resources as they stand afterwards."
            )
        if passed:
            counts = ", ".join(f"{kind} ({count:,})" for kind, count in sorted(passed.items()))
            self._findings.remarks.append(f"These types of resource are not read: {counts:.1000}.")

    def _having(self, kind: str) -> str:
        return ", ".join(str(file.path) for file, kinds in self._files if kind in kinds)

    def resources(self, kinds: Collection[str]) -> Iterator[tuple[Entry, bool]]:
        """Yields each resource of these types, with whether it is superseded. A type can be asked for only once."""

        def every() -> Iterator[Entry]:
            for file, own in self._files:
                if not own.isdisjoint(kinds):
                    yield from entries(file, () if own.issubset(kinds) else kinds)

        return self._histories.read(kinds, every, self.patients.of)
