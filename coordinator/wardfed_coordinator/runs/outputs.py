"""A run's folder: `model/`, `summary.json`, `signatures.json`, `report.html` and `paper/`."""

from __future__ import annotations

import json
import tempfile
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wardfed.errors import RunFailed, UserError
from wardfed.files import replace_file, writing_to
from wardfed.privacy.units import SMALLER_UNITS
from wardfed.results.result import NOT_PRIVATE, Result
from wardfed_coordinator.report.attendance import Attendance

if TYPE_CHECKING:
    from wardfed.history import History
    from wardfed.identity.signatures import Signed
    from wardfed.learning.plan import Plan
    from wardfed.results.model import TrainedModel
    from wardfed_coordinator.paper.folder import Paper

SUMMARY_FORMAT_VERSION = 2
SIGNATURES_FORMAT_VERSION = 1
REPORT, PAPER = "report.html", "paper"
_LATEST_SECOND = 2**37  # In the year 6325.


def check_run_folder(folder: Path) -> None:
    """Raises UserError if the folder holds an earlier result, or cannot be written to.

    Call it before training, so that no privacy is spent on a model that cannot be kept.
    """
    with writing_to(folder):
        if folder.is_file() or (folder / "model").exists() or (folder / "summary.json").exists():
            raise UserError(f"{folder} holds an earlier result. Remove it, or name another folder with --out.")
        if (folder / PAPER).exists():
            raise UserError(
                f"{folder / PAPER} exists, and the run would write into it. Name another folder with --out."
            )
        tempfile.TemporaryFile(dir=folder if folder.exists() else folder.parent).close()


@dataclass(frozen=True)
class Signatures:
    """Each site's signed statement on a run's result, and the topic that is needed to verify them."""

    topic: bytes
    by_site: Mapping[str, Signed]

    def as_json(self) -> dict[str, Any]:
        """Returns the contents of `signatures.json`, with bytes in Base64."""
        by_site = {
            name: {part: b64encode(content).decode() for part, content in asdict(signed).items()}
            for name, signed in sorted(self.by_site.items())
        }
        topic = b64encode(self.topic).decode()
        return {"format_version": SIGNATURES_FORMAT_VERSION, "topic": topic, "by_site": by_site}


@dataclass(frozen=True)
class Outcome:
    """A finished run: what it ended in, who took part, and what it took."""

    result: Result
    plan: Plan
    history: History
    seconds: float
    bytes_up: int = 0
    bytes_down: int = 0
    signatures: Signatures | None = None
    comparison: dict[str, Any] | None = None  # Exact, from a simulation.
    notes: Sequence[str] = ()  # On a simulation's records. They are exact too, and are never saved.
    ended_at: float = 0  # In seconds since 1970, or 0 if it is not known.
    is_simulated: bool = False  # Whether the sites were parts of one data set.

    @property
    def date(self) -> str | None:
        """The day on which the run ended, in UTC. None if the aggregator gave no time that can be one."""
        is_known = 0 < self.ended_at < _LATEST_SECOND
        return datetime.fromtimestamp(self.ended_at, UTC).date().isoformat() if is_known else None

    @property
    def model(self) -> TrainedModel:
        """The result, if it is a model. Otherwise this raises UserError."""
        from wardfed.results.model import as_model

        return as_model(self.result)

    @cached_property
    def evaluation(self) -> dict[str, Any] | None:
        """The model's private evaluation, or None if it has none."""
        return self.model.evaluation()

    @property
    def attendance(self) -> Attendance:
        """Which sites took part in which sums."""
        return Attendance(self.plan, list(self._participation()))

    @property
    def rounds(self) -> int:
        """The number of training rounds that went into the model."""
        numbers = (number for span in self.history.spans for number in range(span.first, span.last + 1))
        return sum(not self.plan.sums[number - 1].one_off for number in numbers)

    @cached_property
    def findings(self) -> Mapping[str, Any]:
        """What an analysis found. If one of its sums was lost, this raises RunFailed."""
        from wardfed.analyses.analysis import findings_in

        if self.history.sums < len(self.plan.sums):
            raise RunFailed("A sum of this study was lost, so it has no findings. Start it again.")
        return findings_in(self.result, min(len(span.roster) for span in self.history.spans))

    def whereabouts(self, folder: Path) -> str:
        """Returns text that says where the saved report and result are. The caller ends its last sentence."""
        result = f"model is in {folder / 'model'}"
        if not self.result.study.trains:
            result = f"findings are in {folder / 'summary.json'}"
        return f"Open {folder / REPORT} for the report. The {result}"

    def summary(self) -> dict[str, Any]:
        """Returns the contents of `summary.json`."""
        from wardfed.analyses.analysis import analysis_of

        study, attendance, analysis = self.result.study, self.attendance, analysis_of(self.result.study)
        return {
            "format_version": SUMMARY_FORMAT_VERSION,
            "wardfed_version": version("wardfed"),
            "study": study.name,
            "date": self.date,
            "simulated": self.is_simulated,
            "algorithm": study.training.algorithm,
            "sites": len(attendance.sites),
            "sites_planned": len(study.members),
            "rounds": self.rounds,
            "rounds_planned": study.rounds,
            "parameters": self.plan.parameters,
            "seconds": round(self.seconds, 1),
            "bytes_up": self.bytes_up,
            "bytes_down": self.bytes_down,
            "model_digest": self.result.digest.hex(),
            "signed_by": sorted(self.signatures.by_site) if self.signatures else [],
            "participation": attendance.participation,
            **(analysis.to_summary(self.findings) if analysis else {"evaluation": self.evaluation}),
            **({"comparison": self.comparison} if self.comparison else {}),
            "privacy": self._privacy(),
        }

    def report(self) -> str:
        """Returns the page `report.html`."""
        from wardfed_coordinator.report.page import report_html

        return report_html(self.result, self.summary(), self.attendance, self._paper)

    def save(self, folder: Path) -> None:
        """Writes the result, the summary, the report, any signatures and the files for a paper into `folder`."""
        self.result.save(folder / "model")
        if self.signatures:
            _write_json(folder / "signatures.json", self.signatures.as_json())
        _write_json(folder / "summary.json", self.summary())
        replace_file(folder / REPORT, self.report().encode(), 0o666)
        self._paper.save(folder / PAPER)

    @cached_property
    def _paper(self) -> Paper:
        from wardfed_coordinator.paper.folder import Paper

        return Paper.of(self.result, self.summary(), self.attendance)

    def _privacy(self) -> dict[str, Any]:
        if not (privacy := self.result.privacy):
            return {"epsilon": None, "delta": None, "releases": [], "note": NOT_PRIVATE}
        meaning = SMALLER_UNITS.get(privacy.unit)
        return privacy.model_dump() | ({"note": meaning} if meaning else {})

    def _participation(self) -> Iterator[dict[str, Any]]:
        """Yields an entry for each stretch of one release's sums by one roster. A release's sums count from 1."""
        names = [private_sum.release.name for private_sum in self.plan.sums]
        for span in self.history.spans:
            for name, group in groupby(range(span.first, span.last + 1), lambda number: names[number - 1]):
                numbers = list(group)
                first = names[: numbers[0]].count(name)
                yield {"release": name, "first": first, "last": first + len(numbers) - 1, "sites": span.roster}


def _write_json(path: Path, value: object) -> None:
    replace_file(path, json.dumps(value, indent=2).encode() + b"\n", 0o666)
