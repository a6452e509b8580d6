"""A model that is ready to score records, prepared exactly as they were for training."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wardfed.checking.faults import faults, unread_codes
from wardfed.checking.problems import listed, problems
from wardfed.data.cohort.tally import Tally
from wardfed.data.ingestion.store import EventStore
from wardfed.errors import UserError
from wardfed.modalities.clinical.encoder import encoder_for
from wardfed.modalities.examples import build_examples
from wardfed.modalities.modality import modality_of
from wardfed.models.inputs import Examples, FeatureLayout
from wardfed.results.model import TrainedModel


class Predictor:
    """Loads a model's folder, builds examples from raw events as training did, and scores them."""

    def __init__(self, folder: Path, encoder: str | None = None) -> None:
        """`encoder` is a local copy of the study's text encoder."""
        self.model = TrainedModel.load(folder)
        self.study = self.model.scorer.study  # Weights that do not fit show here.
        self.encoder = encoder_for(self.study, encoder)

    def examples(self, events: EventStore, show_notes: Callable[[Iterable[str]], object] = list) -> Examples:
        """Builds the examples to score from the events, or raises UserError if the model can use none.

        `show_notes` is given sentences on what could not be used, before any error that they may explain.
        """
        study, tally = self.study, Tally()
        examples = build_examples(events.parts(), study, labelled=False, encoder=self.encoder, tally=tally)
        show_notes(general := problems(study, tally, events.findings))
        if modality_of(study).shows_remarks:
            show_notes(events.findings.remarks)
        named = {problem.partition(":")[0] for problem in general}
        if unnamed := [fault.message for fault in faults(study, tally, events.findings) if fault.variable not in named]:
            show_notes(["These were passed over, as in training:\n  " + "\n  ".join(unnamed)])
        if unread := unread_codes(tally, events.findings):
            show_notes([f"The model does not read: {listed(unread, 8)}."])
        show_notes([f"{count:,} examples are not scored: {reason}." for reason, count in tally.excluded.items()])
        if not len(examples):
            raise UserError(
                f"No patient in these records has the model's index event, {study.task.index_event}, "
                "and meets its rules."
            )
        if not tally.values.total():
            raise UserError("These records have no value that the model reads. Check the format and the mapping.")
        if tally.without_index:
            show_notes([f"{tally.without_index:,} patients are not scored: they have no {study.task.index_event}."])
        if blank := np.count_nonzero(~self.is_measured(examples)):
            show_notes([f"{blank:,} predictions are left empty: nothing that the model reads was measured for them."])
        return examples

    def is_measured(self, examples: Examples) -> NDArray[np.bool_]:
        """Says, for each example, whether enough was measured to give a prediction.

        Where the model reads series, age and sex alone are not enough: it would take all the rest for normal. The hours
        of a stay count together, since an hourly model has learnt what an empty first hour means.
        """
        presence = FeatureLayout(self.study).presence(examples.summaries)
        variables = self.study.variables
        if variables.series:
            presence[:, len(variables.series) : len(variables.numbers) + len(variables.categories)] = False
        measured: NDArray[np.bool_] = np.logical_or.reduce(presence, axis=1)
        if self.study.task.is_hourly:
            measured = np.repeat(np.logical_or.reduceat(measured, examples.starts()), examples.sizes())
        return measured

    def predict(self, examples: Examples) -> NDArray[np.float32]:
        """Returns what `TrainedModel.predict` does, but NaN for an example with nothing measured."""
        predicted = self.model.predict(examples)
        predicted[~self.is_measured(examples)] = np.nan
        return predicted
