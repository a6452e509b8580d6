"""A run's `paper/` folder. Nothing of a comparison is in it, so ε covers all of it, or else every file says not."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from wardfed.files import writing_to
from wardfed.reporting.exhibits import Section
from wardfed.reporting.notation import Notation
from wardfed.results.model import as_model
from wardfed.results.result import Result
from wardfed_coordinator.paper import markdown
from wardfed_coordinator.paper.csv_file import csv_of
from wardfed_coordinator.paper.equation_section import equation_section
from wardfed_coordinator.paper.markdown import escaped
from wardfed_coordinator.paper.methods import methods_of
from wardfed_coordinator.paper.model_card import model_card
from wardfed_coordinator.paper.svg_file import svg_of
from wardfed_coordinator.report.attendance import Attendance
from wardfed_coordinator.report.page import sections_in

NOT_COVERED = "Not covered by ε. Treat as patient data."
_LONGEST_NAME = 60

Files = dict[str, bytes]


@dataclass(frozen=True)
class Paper:
    """What a manuscript needs of one run."""

    study_name: str
    warning: str  # For every file, if ε does not cover them.
    methods: Mapping[str, str]
    sections: Sequence[Section]
    card: Mapping[str, str]  # An analysis has no card, and no equation.
    equation: Section | None

    @classmethod
    def of(cls, result: Result, summary: Mapping[str, Any], attendance: Attendance) -> "Paper":
        """Returns the parts for a run that has this `summary.json`."""
        covered = {key: value for key, value in summary.items() if key != "comparison"}
        model = as_model(result) if result.study.trains else None
        return cls(
            result.study.name,
            "" if result.privacy else NOT_COVERED,
            methods_of(result, covered, attendance),
            sections_in(covered, Notation(result.study)),
            model_card(model, covered, attendance) if model else {},
            equation_section(model) if model else None,
        )

    def files(self) -> Files:
        """Returns each file's contents, by its name."""
        files: Files = {}
        results = [block for section in self.sections for block in self._blocks(section, files)]
        pages = {
            "Methods": _entries(self.methods),
            "Results": results or ["This run has no tables or plots. Its report says why."],
        }
        if self.equation:
            steps = "\n".join(f"{number}. {escaped(step)}" for number, step in enumerate(self.equation.notes, 1))
            _, introduction, *tables = self._blocks(self.equation._replace(notes=()), files)
            pages["Equation"] = [introduction, steps, *tables]
            pages["Model card"] = [*_entries(self.card), "See also [results](results.md) and [equation](equation.md)."]
        for title, blocks in pages.items():
            head = [f"# {escaped(self.study_name)}: {title.lower()}", self.warning and f"**{self.warning}**"]
            files[_new_name(title, "md", files)] = markdown.document([*head, *blocks])
        return files

    def save(self, folder: Path) -> None:
        """Writes the files. They can all be made again, so none waits for the disk."""
        for name, content in self.files().items():
            with writing_to(folder / name):
                (folder / name).write_bytes(content)

    def _blocks(self, section: Section, files: Files) -> Iterator[str]:
        """Yields a section as Markdown, and adds its plots and tables to `files`."""
        yield f"## {escaped(section.title)}"
        yield escaped(section.introduction)
        for plot in section.plots:
            files[name := _new_name(plot.key, "svg", files)] = svg_of(plot, self.warning)
            yield f"![{escaped(plot.alternative)}]({name})"
            yield f"**{escaped(plot.title)}.** {escaped(plot.caption)} ([{name}]({name}))"
        for table in section.tables:
            files[name := _new_name(table.key, "csv", files)] = csv_of(table, self.warning)
            yield f"**{escaped(table.caption or section.title)}** ([{name}]({name}))"
            yield markdown.table_of(table)
        yield from map(escaped, section.notes)


def _entries(entries: Mapping[str, str]) -> list[str]:
    return [f"**{heading}.** {escaped(text)}" for heading, text in entries.items()]


def _new_name(key: str, suffix: str, taken: Files) -> str:
    """Returns a file name of letters, digits and hyphens. A key may hold a variable's name, which can be anything."""
    stem = re.sub("[^a-z0-9]+", "-", key.lower())[:_LONGEST_NAME].strip("-") or "unnamed"
    names = (f"{stem}{f'-{number}' * (number > 1)}.{suffix}" for number in count(1))
    return next(name for name in names if name not in taken)
