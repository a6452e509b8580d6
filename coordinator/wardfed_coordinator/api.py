"""wardfed from Python: draft and simulate a study, load a model, and predict, explain and export.

A mistake in the input raises `UserError`, and a simulation that fails raises `RunFailed`.
"""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.data.formats import is_database, read_events
from wardfed.data.ingestion.store import EventStore
from wardfed.data.mapping import Mapping
from wardfed.errors import RunFailed, UserError
from wardfed.explanation.explainer import Explainer
from wardfed.explanation.explanation import Explanation
from wardfed.limits import MOST_SITES
from wardfed.modalities.modality import modality_of
from wardfed.models.inputs import Examples
from wardfed.prediction.explanation_rows import rows_to_explain
from wardfed.prediction.onnx_export import export_onnx
from wardfed.prediction.onnx_inputs import feed_of
from wardfed.prediction.predictor import Predictor
from wardfed_coordinator.drafting import draft as drafting
from wardfed_coordinator.drafting.draft import Draft
from wardfed_coordinator.predictions.data_frames import read_frame
from wardfed_coordinator.predictions.explanation_file import explanation_table
from wardfed_coordinator.predictions.prediction_file import headings_of
from wardfed_coordinator.predictions.strict_records import check_strictly
from wardfed_coordinator.runs.outputs import Outcome, check_run_folder
from wardfed_serving.description import summary_of

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "Draft",
    "Explanation",
    "Model",
    "OnnxInputs",
    "RecordsWarning",
    "RunFailed",
    "Simulation",
    "UserError",
    "draft_study",
    "explanation_table",
    "load_model",
    "simulate",
]

Location: TypeAlias = "str | os.PathLike[str]"
Records: TypeAlias = "pl.DataFrame | pd.DataFrame | Location"


class RecordsWarning(UserWarning):
    """Warns of a value that was passed over, or a patient who was not scored. The commands print these as notes."""


class OnnxInputs(NamedTuple):
    """The inputs of a model's exported ONNX graph, and where to find each prediction in its output.

    With an ONNX Runtime session, `session.run(None, feed)[0][places]` has one prediction for each row of `rows`.
    """

    feed: dict[str, NDArray[np.float32]]
    places: tuple[NDArray[np.intp], ...]
    rows: pl.DataFrame  # `id`, and `hour` for an hourly task.


class Model:
    """A trained model, as `load_model` and `Simulation.model` return it.

    `predict`, `explain` and `onnx_inputs` read records in the same way, and take these arguments:
        data: A pandas or polars data frame, which is read as a long or wide table, or the path of the records. They
            need no outcomes.
        format: The records' format, as `--format` names it. By default it is told from the files' names.
        mapping: The path of a TOML file with your own codes, units and spellings, as for `--mapping`.
        strict: Whether an unknown variable, a wrong unit, an impossible value or a record with nothing measured raises
            `UserError`. Otherwise it gives a `RecordsWarning`. By default a data frame is read strictly, and a path is
            not.

    Attributes:
        study: The study that trained the model.
        privacy: The `epsilon`, `delta` and `unit` that cover the model, or None if it was trained without privacy.
        threshold: The probability from which a patient is flagged, or None if the model has none.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self.study, self.privacy = predictor, predictor.study, predictor.model.privacy
        self.threshold: float | None = predictor.model.threshold

    def __repr__(self) -> str:
        privacy = f"epsilon = {self.privacy.epsilon:g}" if self.privacy else "not private"
        return f"<Model {self.study.name}: {self.study.task.outcome}, {privacy}>"

    def evaluation(self) -> dict[str, Any] | None:
        """Returns the metrics on held-out patients, as in `summary.json`, or None if the model was not evaluated."""
        return self._predictor.model.evaluation()

    def predict(
        self, data: Records, *, format: str | None = None, mapping: Location | None = None, strict: bool | None = None
    ) -> pl.DataFrame:
        """Returns a data frame with a row for each prediction, and the columns of `wardfed predict`.

        These are `id`, then `hour` for an hourly task, then `probability`, `value` or a column for each class. A
        prediction is null where nothing that the model reads was measured. Join on `id`, which is text, since the rows
        need not be in the records' order.
        """
        examples = self._examples(data, format, mapping, strict)
        rows, predictions = self._rows(examples), self._predictor.predict(examples).reshape(len(examples), -1)
        names = headings_of(self.study.task)[rows.width :]
        return rows.hstack(pl.DataFrame(predictions, names, orient="row").fill_nan(None))

    def explain(
        self,
        data: Records,
        ids: str | int | Iterable[str | int] | None = None,
        *,
        format: str | None = None,
        mapping: Location | None = None,
        strict: bool | None = None,
    ) -> list[Explanation]:
        """Returns an `Explanation` of each prediction, which says what each variable added to it.

        `ids` limits them to one or more of the ids that `predict` gives. An id that has no prediction raises
        `UserError`. `explanation_table` makes a data frame of the result.
        """
        examples = self._examples(data, format, mapping, strict)
        if isinstance(ids, str | int | np.integer):
            ids = [ids]
        rows = rows_to_explain(self._predictor, examples, None if ids is None else list(map(str, ids)))
        return self._explainer.explain(examples, rows)

    def onnx_inputs(
        self, data: Records, *, format: str | None = None, mapping: Location | None = None, strict: bool | None = None
    ) -> OnnxInputs:
        """Returns the records as inputs for the graph that `export` writes, without those with nothing measured."""
        examples = self._examples(data, format, mapping, strict)
        examples = examples.take(rows_to_explain(self._predictor, examples))
        return OnnxInputs(*feed_of(self.study, examples), self._rows(examples))

    def export(self, path: Location) -> None:
        """Writes the model to `path` as an ONNX graph, as `wardfed export` does. It needs `wardfed[onnx]`.

        If ONNX Runtime does not give the model's predictions, it raises `RunFailed` and writes nothing.
        """
        export_onnx(self._predictor.model, _path(path))

    @cached_property
    def _explainer(self) -> Explainer:
        return modality_of(self.study).explainer(self._predictor.model)

    def _rows(self, examples: Examples) -> pl.DataFrame:
        hours = {"hour": examples.hours()} if self.study.task.is_hourly else {}
        return pl.DataFrame({"id": examples.ids.tolist(), **hours})

    def _examples(self, data: Records, format: str | None, mapping: Location | None, strict: bool | None) -> Examples:
        events = _read(data, format, spellings := _mapping(mapping), labelled=False)
        if strict or (strict is None and not isinstance(data, str | os.PathLike)):
            check_strictly(self._predictor, events, spellings)
        notes: list[str] = []
        try:
            return self._predictor.examples(events, notes.extend)
        finally:
            for note in notes:
                warnings.warn(note, RecordsWarning, stacklevel=3)


def load_model(folder: Location, *, encoder: Location | None = None) -> Model:
    """Returns the model in `folder`, which is a run's `model` folder.

    `encoder` is the folder of a local copy of the study's text encoder, which otherwise comes from the model hub. It
    warns if the model was trained without privacy, or is not known to be better than chance. A folder that is damaged,
    or from a newer wardfed, raises `UserError`.
    """
    predictor = Predictor(_path(folder), None if encoder is None else str(_path(encoder)))
    for warning in summary_of(predictor.study.name, predictor.model).warnings:
        warnings.warn(warning, stacklevel=2)
    return Model(predictor)


class Simulation:
    """A finished simulation, as `simulate` returns it.

    Attributes:
        summary: The contents of its `summary.json`.
        notes: Sentences on problems with the records, and on who was left out. Their counts are exact.
    """

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self.summary: dict[str, Any] = outcome.summary()
        self.notes = list(outcome.notes)

    @cached_property
    def model(self) -> Model:
        """The trained model. For a study that trains none, such as a feasibility study, this raises `UserError`."""
        with tempfile.TemporaryDirectory(prefix="wardfed-") as folder:
            self._outcome.model.save(Path(folder))
            return load_model(folder)

    def save(self, folder: Location) -> None:
        """Writes the model, summary, report and `paper/` to `folder`, as `wardfed simulate` does.

        A folder that holds an earlier result raises `UserError`.
        """
        check_run_folder(_path(folder))
        self._outcome.save(_path(folder))


def draft_study(
    data: Records,
    outcome: str,
    *,
    time: str | None = None,
    horizon: float | None = None,
    positive: object = (),
    kind: str | None = None,
    ignore: str | Iterable[str] = (),
    keep: str | Iterable[str] = (),
    mapping: Location | None = None,
) -> Draft:
    """Drafts a study from a wide table, as `wardfed study new --from` does, and prints nothing.

    The keywords are that command's options. `positive`, `ignore` and `keep` each take one value, or several.
    """
    request = drafting.Request(outcome, time, horizon, _texts(positive), kind, _texts(ignore), _texts(keep))
    spellings = _mapping(mapping)
    return drafting.draft_study(_read(data, "table", spellings, labelled=True), spellings, request)


def simulate(
    study: Location | dict[str, Any],
    data: Records,
    *,
    format: str | None = None,
    mapping: Location | None = None,
    sites: int | None = None,
    split: str = "iid",
    overrides: Sequence[str] | dict[str, Any] = (),
    in_process: bool = False,
    private: bool = True,
    compare: bool = False,
    quiet: bool = False,
) -> Simulation:
    """Splits one data set among simulated sites, runs a study on them, and returns the result.

    It does what `wardfed simulate` does, but keeps nothing until `Simulation.save` is called.

    Args:
        study: The path of a study file, a template's name, or a dict with the keys of such a file.
        data: A pandas or polars data frame, or the path of the records. They must have outcomes.
        format: The records' format, as `--format` names it. By default it is told from the files' names.
        mapping: The path of a TOML file with your own codes, units and spellings.
        sites: The number of sites. By default they are the study's members, or else five.
        split: How patients are dealt to the sites: "iid", "dirichlet:ALPHA" or "by:COLUMN".
        overrides: Changes to the study's keys, as in {"privacy.epsilon": 1}, {"privacy": {"epsilon": 1}} or
            ["privacy.epsilon=1"].
        in_process: Whether to train in this process, with no services and no encryption. The noise is still added.
        private: Whether to train with differential privacy. If False, it trains in this process, and no ε covers the
            model.
        compare: Whether to score reference models on the held-out patients too. Those figures are exact, so no ε covers
            them.
        quiet: Whether to print no notes and no progress bar. The notes are still in `Simulation.notes`.

    Raises:
        UserError: The study, the records or an argument has a mistake.
        RunFailed: The run did not finish.
    """
    from wardfed_coordinator.simulation.members import load_study_for
    from wardfed_coordinator.simulation.split_rule import SplitRule
    from wardfed_coordinator.simulation.whole import simulate_study

    if sites is not None and not (isinstance(sites, int) and 2 <= sites <= MOST_SITES):
        raise UserError(f"sites must be a whole number from 2 to {MOST_SITES}, not {sites!r}.")
    are_pairs = isinstance(overrides, list | tuple) and all(isinstance(pair, str) for pair in overrides)
    if not (are_pairs or isinstance(overrides, dict)):
        raise UserError('overrides must be a list, as in ["privacy.epsilon=1"], or a dict: {"privacy.epsilon": 1}.')
    if not isinstance(study, str | os.PathLike | dict):
        raise UserError("study must be a path, a template's name or a dict. Of a Draft, give its `study`.")
    outcome = simulate_study(
        load_study_for(study if isinstance(study, dict) else str(_path(study)), overrides, sites),
        lambda: _read(data, format, _mapping(mapping), labelled=True),
        SplitRule.parse(split),
        in_process=in_process,
        private=private,
        compare=compare,
        quiet=quiet,
    )
    return Simulation(outcome)


def _read(data: Records, format: str | None, mapping: Mapping, *, labelled: bool) -> EventStore:
    if isinstance(data, str | os.PathLike):
        location = data if isinstance(data, str) and is_database(data) else _path(data)
        return read_events(location, format, labelled=labelled, mapping=mapping)
    if format not in (None, "table"):
        raise UserError(f"A data frame is read as a table, not as {format!r}. Leave out the format.")
    return read_frame(data, labelled=labelled, mapping=mapping)


def _texts(given: object) -> list[str]:
    """Returns one value, or each of several, as text."""
    return list(map(str, given if isinstance(given, Iterable) and not isinstance(given, str) else [given]))


def _mapping(location: Location | None) -> Mapping:
    return Mapping.at(None if location is None else _path(location))


def _path(location: Location) -> Path:
    """Returns the location as a path, with `~` expanded, since no shell has done that."""
    return Path(location).expanduser()
