"""What differs between kinds of input: how events become examples, how those are explained, and what they are called.

Reading a study loads these classes, so each imports polars or torch only inside the methods that need them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from types import NoneType
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from wardfed.kinds import MODALITIES, class_of
from wardfed.models.inputs import Examples
from wardfed.study.schema import Study
from wardfed.study.variables import Signal

if TYPE_CHECKING:
    import polars as pl

    from wardfed.data.cohort.tally import Tally
    from wardfed.explanation.explainer import Explainer
    from wardfed.results.model import TrainedModel

Encoder = Callable[[Sequence[str]], NDArray[np.float32]]


class Modality(ABC):
    """One kind of input, for one study."""

    # The class of its own table in `[variables]`, which stands there under the name that it is registered by.
    signal_type: ClassVar[type[Signal] | None] = None

    def __init__(self, study: Study) -> None:
        self.study = study

    @classmethod
    def claims(cls, study: Study) -> bool:
        """Says whether the study reads this kind of input."""
        return type(study.variables.signal) is (cls.signal_type or NoneType)

    @abstractmethod
    def examples(
        self, events: pl.DataFrame, tally: Tally, *, labelled: bool, at_present: bool, encoder: Encoder | None
    ) -> Examples:
        """Builds the examples of some whole patients. `build_examples` says what the arguments mean.

        A patient's examples must depend on that patient's events alone, and nothing in the events may make it fail.
        """

    def labels(self, events: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """Returns each example's `subject_id` and `label`, by which a simulation deals patients out."""
        import polars as pl

        examples = self.examples(events, tally, labelled=True, at_present=False, encoder=None)
        ids, labels = pl.Series(examples.patient_ids.tolist(), dtype=pl.String), pl.Series(examples.labels)
        return pl.DataFrame({"subject_id": ids, "label": labels.fill_nan(None)})

    @abstractmethod
    def explainer(self, model: TrainedModel) -> Explainer:
        """Returns what explains the model's predictions, or raises UserError with what to do instead."""

    def problems(self, tally: Tally) -> list[str]:
        """Returns what else `site check` should say of the records, in sentences that say what to do."""
        return []

    @property
    def why_not_served(self) -> str | None:
        """Why `serve` cannot take such input, as the rest of a sentence that begins "The model". None if it can."""
        return "reads input that `serve` does not take. Use `wardfed predict` on the files."

    @property
    def shows_remarks(self) -> bool:
        """Whether a prediction comes with the reader's remarks, as on files that were read only in part."""
        return False

    @property
    def example_noun(self) -> str:
        """What the model gives one answer for."""
        return "example"

    @property
    def unit_noun(self) -> str:
        """What is sampled and clipped as one, and so what a count of "patients" counts."""
        return self.study.privacy.unit

    @property
    def held_out_noun(self) -> str:
        """What is held out as one. All of a person's examples are held out together."""
        return "patient"

    @property
    def unit_caution(self) -> str:
        """A warning that goes with ε, where a patient in the records need not be a whole person."""
        return ""

    @property
    def interval_caution(self) -> str:
        """A warning that goes with the evaluation's intervals."""
        return ""


def modality_of(study: Study) -> Modality:
    """Returns the last registered modality that claims the study."""
    kinds: Iterable[type[Modality]] = (class_of(MODALITIES, name) for name in reversed(MODALITIES))
    return next(kind for kind in kinds if kind.claims(study))(study)
