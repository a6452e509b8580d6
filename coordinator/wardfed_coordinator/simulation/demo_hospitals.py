"""The demo's five hospitals, and what each gains by joining. The figures are exact, so no ε covers them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from wardfed.errors import UserError
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed.results.exact_metrics import exact_figures
from wardfed.results.model import TrainedModel
from wardfed.study.schema import Study
from wardfed.terminal.printing import print_table
from wardfed_coordinator.simulation.comparison import auroc_alone
from wardfed_coordinator.simulation.splits import patients_of

# The patients of the International Stroke Trial's 466 hospitals, at the middle of each fifth of them by size.
_RELATIVE_SIZES = (103, 44, 23, 11, 3)


class Alone(NamedTuple):
    """How one hospital does without the others. `auroc` is None if it has too few patients for a model."""

    site: str
    patients: int
    auroc: float | None


@dataclass(frozen=True)
class DemoHospitals:
    """Each hospital's events, and the patients whom none of them has."""

    study: Study
    shares: list[pl.DataFrame]
    unseen: Examples

    @classmethod
    def of(cls, events: pl.DataFrame, study: Study) -> Self:
        """Sets every fifth patient aside, and deals the rest at random to hospitals of unequal size, largest first."""
        patients = patients_of(events, study)["subject_id"]

        def events_of(some: pl.Series) -> pl.DataFrame:
            return events.filter(pl.col("subject_id").is_in(some.implode()))

        unseen = build_examples(events_of(patients.gather_every(5)), study)
        if len(np.unique(unseen.labels)) < 2:
            raise UserError("The held-out fifth of the stays must have both outcomes. Give more stays.")
        rest = np.random.default_rng(0).permutation(np.flatnonzero(np.arange(len(patients)) % 5))
        sizes = np.resize(_RELATIVE_SIZES, len(study.members))
        places = np.split(rest, len(rest) * sizes.cumsum()[:-1] // sizes.sum())
        return cls(study, [events_of(patients.gather(own)) for own in places], unseen)

    def alone(self) -> list[Alone]:
        """Fits each hospital's own linear model, on all its patients and without privacy, and scores it."""
        sites = (build_examples(share, self.study) for share in self.shares)
        return [
            Alone(name, len(own.starts()), auroc_alone(self.study, own, self.unseen))
            for name, own in zip(self.study.members, sites, strict=True)
        ]

    def together(self, model: TrainedModel) -> float:
        """Returns the shared model's AUROC."""
        return float(exact_figures(model, self.unseen)["figures"]["auroc"])


def show_gains(sites: Sequence[Alone], together: float, unseen: str) -> None:
    """Prints each hospital's score alone beside the shared model's, and names those that gain nothing.

    `unseen` says on whom the models were scored.
    """
    together = round(together, 3)
    gains = {one.site: round(together - round(one.auroc, 3), 3) for one in sites if one.auroc is not None}
    rows = [
        [f"{one.site} alone, no privacy", f"{one.patients:,}"]
        + (["too few", ""] if one.auroc is None else [f"{one.auroc:.3f}", f"{gains[one.site]:+.3f}"])
        for one in sites
    ]
    everyone = sum(one.patients for one in sites)
    rows.append(["all together, private and encrypted", f"{everyone:,}", f"{together:.3f}", ""])
    print()
    print_table(["model", "patients", "AUROC", "gain by joining"], rows)
    print(f"\nScored on {unseen} whom no site holds. A site alone fits a tuned logistic regression.")
    if no_better := [site for site, gain in gains.items() if gain <= 0]:
        print(f"The shared model is no better than going alone for {', '.join(no_better)}.")
    print("A hospital need not choose: `wardfed site finetune` blends the shared model with its own.")
