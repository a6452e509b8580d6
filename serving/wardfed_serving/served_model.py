"""From one patient's record to the answer, through the code that made the training examples."""

from collections.abc import Collection, Sequence
from functools import cached_property, partial
from pathlib import PurePath
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field

from wardfed.checking.faults import faults, unread_codes
from wardfed.checking.problems import listed
from wardfed.data.cohort.tally import Tally
from wardfed.data.ingestion.findings import EXPECTED, OUTSIDE_SITE_RANGE, UNKNOWN_UNIT, Findings
from wardfed.data.ingestion.ingest import ingest
from wardfed.data.ingestion.source import Feed, Source
from wardfed.data.ingestion.store import EventStore
from wardfed.data.mapping import Mapping
from wardfed.data.readers.fhir.files import Document, parts
from wardfed.data.readers.fhir.reader import read as read_fhir
from wardfed.errors import UserError
from wardfed.explanation.explanation import Explanation
from wardfed.modalities.examples import build_examples
from wardfed.modalities.modality import modality_of
from wardfed.models.inputs import Examples
from wardfed.prediction.effect_noise import EffectNoise
from wardfed.prediction.predictor import Predictor
from wardfed.prediction.supported_ranges import supported_ranges
from wardfed_serving.body import check_count, json_object, refuse_repeated_keys
from wardfed_serving.description import ModelSummary, description_of, summary_of
from wardfed_serving.record import Record, RecordReader
from wardfed_serving.refusal import Problem, Refused
from wardfed_serving.unsupported import unsupported

MOST_NOTE_CHARACTERS = 200_000  # In the window. Encoding them holds up every other request.
_RECORD, _BUNDLE = "The record", "The bundle"


class Answer(ModelSummary):
    """The prediction for one patient, with what to bear in mind about the model and the record."""

    id: str | int | None = Field(default=None, description="The record's own, or the bundle's patient or stay.")
    patient: str | None = Field(default=None, description="The id of the bundle's Patient.")
    probability: float | None = Field(
        default=None, description="From a binary model, or a survival model's risk by its horizon."
    )
    flagged: bool | None = Field(default=None, description="Whether the probability reaches the threshold.")
    value: float | None = Field(default=None, description="From a regression model.")
    probabilities: dict[str, float] | None = Field(default=None, description="From a multi-class model.")
    hour: int | None = Field(default=None, description="The latest, which is the one that an hourly model answers for.")
    by_hour: list[float] | list[list[float]] | None = Field(default=None, description="The prediction, from hour 0.")
    notes: list[str] = Field(description="About the record: what was not used, and what was assumed.")
    explanation: dict[str, Any] | None = Field(default=None, description="As `wardfed explain` gives it.")


class ServedModel:
    """A loaded model that answers requests. A variable in `also_known` is no mistake in a record, even if unread."""

    def __init__(self, name: str, predictor: Predictor, mapping: Mapping, also_known: Collection[str] = ()) -> None:
        self._predictor, self.study, self._mapping = predictor, predictor.study, mapping
        self._reader = RecordReader(self.study, mapping, also_known)
        self._explainer = modality_of(predictor.study).explainer(predictor.model)
        self.reads_notes = predictor.encoder is not None
        self._summary = summary_of(name, predictor.model)
        self.supported = supported_ranges(predictor.model)
        self.description = description_of(self._summary, predictor.model, mapping.dictionary, self.supported)

    @cached_property
    def effect_noise(self) -> EffectNoise:
        """How large an answer's effect must be to stand out from this model's sampling error and noise."""
        return EffectNoise(self._predictor.model)

    def answer(self, content: bytes, *, explain: bool, skip_invalid: bool, strict_ranges: bool = False) -> Answer:
        """Returns the prediction for a body that holds a record or a FHIR Bundle, or raises Refused.

        With `skip_invalid`, bad values are treated as in training and named in the notes. With `strict_ranges`, a
        number outside the range that the model learnt from counts as bad, even if the study did not ask for that.
        """
        body, tally = json_object(content), Tally()
        try:
            record = None if "resourceType" in body else Record.checked(body)
            store = self._record_events(record, content) if record else self._bundle_events(body)
        except UserError as error:
            raise Refused([Problem(message=line) for line in str(error).splitlines()]) from None
        events = store.frame()
        if (patients := events["subject_id"].n_unique()) > 1:
            raise Refused(f"The bundle holds {patients:,} patients. Send one at a time, or use `wardfed predict`.")
        encoder = self._embedded if self._predictor.encoder else None
        examples = build_examples(events, self.study, labelled=False, at_present=True, encoder=encoder, tally=tally)
        wrong = [Problem(**fault._asdict()) for fault in faults(self.study, tally, store.findings)]
        outside = [*unsupported(self.study, self.supported, examples)]
        # A study that did not ask for ranges has only rough ones, which are no reason to fail a program's call.
        refused = wrong + outside * (strict_ranges or self.study.variables.supported_ranges)
        if refused and not skip_invalid:
            raise Refused(refused)
        notes = [one.message for one in wrong + outside] + self._notes(tally, store.findings)
        self._check_scorable(examples, tally, notes)
        explanation = self._explainer.explain(examples, [len(examples) - 1])[0] if explain else None
        return Answer(
            **dict(self._summary),
            **self._figures(self._predictions(examples, explanation)),
            id=record.id if record else examples.ids[-1],
            patient=None if record else events["subject_id"][0],
            notes=notes + (self._reader.notes(record) if record else []),
            explanation=_without_id(explanation) if explanation else None,
        )

    def probabilities(self, records: Sequence[Record]) -> NDArray[np.float64]:
        """Returns a binary model's probability for each record, in one pass, or NaN for one that it does not score."""
        found = np.full(len(records), np.nan)
        rows = [self._reader.rows(record, str(at)) for at, record in enumerate(records)]
        if rows and len(examples := build_examples(self._events(pl.concat(rows)).frame(), self.study, labelled=False)):
            found[list(map(int, examples.ids))] = self._predictor.predict(examples)
        return found

    def _record_events(self, record: Record, content: bytes) -> EventStore:
        refuse_repeated_keys(content)
        return self._events(self._reader.rows(record))

    def _events(self, rows: pl.DataFrame) -> EventStore:
        return ingest(lambda _: [Feed(_RECORD, [rows])], Source(_RECORD, self._mapping))

    def _bundle_events(self, body: dict[str, Any]) -> EventStore:
        if body["resourceType"] != "Bundle":
            raise Refused("Send a FHIR Bundle that holds the Patient, their Encounter and their Observations.")
        check_count(len(parts(body.get("entry"))), "entries in the bundle")
        return ingest(partial(read_fhir, files=[Document(PurePath(_BUNDLE), body)]), Source(_BUNDLE, self._mapping))

    def _embedded(self, notes: Sequence[str]) -> NDArray[np.float32]:
        assert self._predictor.encoder
        if sum(map(len, notes)) > MOST_NOTE_CHARACTERS:
            raise Refused(f"The notes have more than the limit of {MOST_NOTE_CHARACTERS:,} characters.", 413)
        return self._predictor.encoder(notes)

    def _notes(self, tally: Tally, findings: Findings) -> list[str]:
        task, notes = self.study.task, list(findings.remarks)
        if unread := unread_codes(tally, findings):
            notes.append(f"The model does not read: {listed(unread)}.")
        if outside := tally.recorded - tally.seen:
            notes.append(
                f"These values were not used, being outside hours {-task.lookback_hours} to {task.window_hours} from "
                f"{task.index_event}{', or after the end of the stay' * task.is_hourly}: {listed(outside)}."
            )
        for (table, reason), count in findings.dropped.items():
            if reason not in (*EXPECTED, UNKNOWN_UNIT, OUTSIDE_SITE_RANGE):
                notes.append(f"{table}: {count:,} of {findings.read[table]:,} values were not used: {reason}.")
        notes += [f"{count:,} × {task.index_event} is not scored: {why}." for why, count in tally.excluded.items()]
        return notes

    def _check_scorable(self, examples: Examples, tally: Tally, notes: list[str]) -> None:
        if tally.without_index or not tally.patients:
            cause = f"The record has no {self.study.task.index_event}, from which this model counts its hours."
        elif not len(examples):
            cause = "The model is not meant for this patient. GET /models shows its rules."
        elif not self._predictor.is_measured(examples)[-1]:
            beside = " Fixed facts such as age and sex are not enough." * bool(self.study.variables.series)
            cause = f"Nothing that this model reads was measured.{beside}"
        else:
            return
        raise Refused([Problem(message=message) for message in (cause, *notes)])

    def _figures(self, predictions: NDArray[np.float32]) -> dict[str, Any]:
        task, threshold, latest = self.study.task, self._summary.threshold, predictions[-1].tolist()
        hours = {"hour": len(predictions) - 1, "by_hour": predictions.tolist()} if task.is_hourly else {}
        prediction = dict(zip(task.class_names, latest, strict=True)) if task.class_levels else latest
        flag = {"flagged": None if threshold is None else latest >= threshold} if task.gives_risk else {}
        return hours | {task.prediction_name: prediction} | flag

    def _predictions(self, examples: Examples, explanation: Explanation | None) -> NDArray[np.float32]:
        """Returns the predictions. Where the explanation holds the only one, that spares a pass through the network."""
        if explanation and not (self.study.task.is_hourly or self.study.task.class_levels):
            return np.array([explanation.prediction], np.float32)
        return self._predictor.predict(examples)


def _without_id(explanation: Explanation) -> dict[str, Any]:
    return {key: value for key, value in explanation.as_json().items() if key != "id"}
