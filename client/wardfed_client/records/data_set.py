"""A data set's records, without the patients who have opted out."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from wardfed.checking.check import Check
from wardfed.data.cohort.tally import Tally
from wardfed.data.formats import located, read_events
from wardfed.data.mapping import Mapping
from wardfed.data.opt_out import aliases_in
from wardfed.dictionary.lookup import built_in
from wardfed.errors import UserError
from wardfed.files import replace_file
from wardfed.modalities.examples import build_examples
from wardfed.modalities.modality import Encoder
from wardfed.privacy.units import PATIENT
from wardfed.study.rules import links
from wardfed.study.schema import Study
from wardfed.tasks.task import MOST_TOKENS
from wardfed_client.config import MOST_EXAMPLES_BY_RULE, DataSet
from wardfed_client.pacing import doubled_to
from wardfed_client.records.frozen_cohort import FrozenCohort
from wardfed_client.records.note_screen import NoteScreen, ScreenFault
from wardfed_client.records.opt_outs import OptOutList, check_matchable, match_opt_outs

log = logging.getLogger(__name__)

# Several times what it takes to work an event into one window, and to set a variable up. An event is in one
# variable at most, since `plan_of` refuses two names for one.
_SECONDS_TO_PLACE, _SECONDS_PER_VARIABLE = 2e-6, 0.01
_SHARE_PER_LINK = 0.5  # What each rule, and each reference to one, adds to the time for the whole data set.
_EVENT_OVERHEAD = 5  # In windows.
_BYTES_PER_EVENT = 250  # So much text takes as long as an event.


@dataclass(frozen=True, repr=False)
class Cohort(Check):
    """A study's examples from one data set, with the checks on them and the count of those who have opted out."""

    data_set: DataSet
    listed_opt_outs: int
    found_opt_outs: int
    aliases: pl.DataFrame

    def frozen(self) -> FrozenCohort:
        """Returns what a run keeps: the examples, any who are counted as left out, and the other ids of them all."""
        inside, outside = self.examples.patient_ids[self.examples.starts()].tolist(), self.tally.left_out
        patients = pl.Series([*inside, *outside], dtype=pl.String)
        aliases = self.aliases.filter(pl.col("subject_id").is_in(patients.implode()))
        return FrozenCohort(self.examples, aliases, has_ids=not self.findings.ids_are_row_numbers, outside=outside)


class Records:
    """One data set's events and opt-out list, from which any study's cohort is built.

    Its errors can quote a patient's row, so they are for a terminal or a private file, never for a log. All is read at
    once and whatever the study, so that no study can run into a faulty row and learn of it.
    """

    def __init__(self, folder: Path, data_set: DataSet) -> None:
        began, self._data_set = time.monotonic(), data_set
        self._screen = NoteScreen(folder, data_set.screen) if data_set.screen else None
        mapping = Mapping.at(folder / data_set.mapping if data_set.mapping else None)
        self._events = read_events(located(data_set.path, folder), data_set.format, mapping=mapping)
        if self._events.findings.patients_are_guessed:
            raise UserError(self._events.findings.how_to_name_patients)
        self._has_ids = not self._events.findings.ids_are_row_numbers
        self._opt_outs = OptOutList(folder, data_set).ids()
        self._reading_seconds = time.monotonic() - began

    def check_opt_outs(self) -> None:
        """Raises if patients have opted out, and the records have no ids by which to find them."""
        check_matchable(self._opt_outs, self._has_ids)

    def seconds_for(self, study: Study) -> float:
        """Returns ample time to read the records and place their events, whomever the study aims at.

        The study must not move the sizes at which it doubles, or it could put one on either side of a patient.
        """
        most_windows = MOST_EXAMPLES_BY_RULE if study.task.examples == "each" else 1
        windows = pl.col("time").n_unique().clip(upper_bound=most_windows)  # Each begins at a time of its own.
        texts = pl.col("text_value").str.len_bytes().cast(pl.Float64).sum() / _BYTES_PER_EVENT
        hours = MOST_TOKENS * study.task.is_hourly  # They are made before a patient without labels is left out.
        of_patient = (pl.len() + texts) * (_EVENT_OVERHEAD + windows) + hours
        work = sum(part.group_by("subject_id").agg(work=of_patient)["work"].sum() for part in self._events.parts())
        needed = 2 * self._reading_seconds + _SECONDS_TO_PLACE * float(work)
        seconds = doubled_to(needed, self._data_set.preparation_seconds)
        if seconds > self._data_set.preparation_seconds:
            log.warning(
                "The data set's preparation_seconds is too low for its size. Double it until this warning ends."
            )
        rule_links = links(study.rules)
        return seconds * (1 + _SHARE_PER_LINK * rule_links) + _SECONDS_PER_VARIABLE * (len(study.codes) + rule_links)

    def cohort(self, study: Study, encoder: Encoder | None = None) -> Cohort:
        """Builds a study's cohort, without the patients who have opted out or the notes that the site withholds."""
        if self._events.findings.recordings_stand_for_patients and study.privacy.unit == PATIENT:
            raise UserError(
                "Nothing says whose each recording is, so ε would not hold for a patient. Add a patients.csv or, in "
                "the mapping file's [table], set one_row_per_patient = true if nobody has two recordings."
            )
        data_set, listed, aliases, matches, tally = self._data_set, self._opt_outs, [], [], Tally()
        screen, screened = self._screen if "note" in map(built_in().key, study.codes) else None, Counter[bool]()

        def allowed(events: pl.DataFrame) -> pl.DataFrame:
            aliases.append(aliases_in(events))
            matches.append(opted_out := match_opt_outs(listed, aliases[-1], self._has_ids))
            notes = [code for code in events["code"].unique() if built_in().key(code) == "note"]
            events = events if data_set.notes else events.filter(~pl.col("code").is_in(notes))
            events = events.filter(~pl.col("subject_id").is_in(opted_out.implode())) if len(opted_out) else events
            if screen is None or not (is_note := events["code"].is_in(notes)).any():
                return events
            screened.update(passed := [screen.passes(note) for note in events["text_value"].filter(is_note)])
            return events.filter((~is_note).scatter(is_note.arg_true(), passed))

        examples = build_examples(map(allowed, self._events.parts()), study, encoder=encoder, tally=tally)
        findings = self._events.findings
        if screened:
            remark = f"The screen keeps out {screened[False]:,} of {screened.total():,} notes."
            findings = replace(findings, remarks=[*findings.remarks, remark])
        found = pl.concat(matches).n_unique()
        return Cohort(study, examples, tally, findings, data_set, len(listed), found, pl.concat(aliases))


@contextmanager
def quoting_only_to_file(folder: Path) -> Iterator[None]:
    """Turns a reader's error into one that is safe to log."""
    report = folder / "records-problem.txt"
    try:
        yield
    except ScreenFault:
        raise
    except UserError as error:
        replace_file(report, f"{error}\n".encode())
        raise UserError(
            f"The records or their opt-out list cannot be read. The cause, which may quote them, is in {report}."
        ) from None
    report.unlink(missing_ok=True)
