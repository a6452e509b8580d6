"""The shared model beside what each site could do alone, on patients whom no site has."""

from dataclasses import dataclass

import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from wardfed.data.features import build_examples
from wardfed.errors import UserError
from wardfed.models.inputs import Examples
from wardfed.models.saved import TrainedModel
from wardfed.study.schema import Study
from wardfed_coordinator.display import Score
from wardfed_coordinator.simulation.split_rule import SplitRule
from wardfed_coordinator.simulation.splits import patients_of, split_events

_FOLDS = 3


@dataclass(frozen=True)
class Comparison:
    study: Study
    shares: list[pl.DataFrame]
    unseen: Examples

    @classmethod
    def of(cls, events: pl.DataFrame, study: Study) -> "Comparison":
        """Holds out every fifth patient, and deals the rest to the sites."""
        held_out = patients_of(events, study)["subject_id"].gather_every(5)
        is_held_out = pl.col("subject_id").is_in(held_out.implode())
        unseen = build_examples(events.filter(is_held_out), study)
        if not 0 < unseen.labels.sum() < len(unseen):
            raise UserError("The held-out fifth of the stays must have both outcomes. Give more stays.")
        return cls(study, split_events(events.filter(~is_held_out), study, SplitRule("iid")), unseen)

    def scores(self, model: TrainedModel) -> list[Score]:
        sites = [build_examples(share, self.study) for share in self.shares]
        alone = [
            Score(f"{name} alone, no privacy", len(examples), auroc_alone(examples, self.unseen))
            for name, examples in zip(self.study.members, sites, strict=True)
        ]
        together = roc_auc_score(self.unseen.labels, model.predict(self.unseen))
        return [*alone, Score("all together, private and encrypted", sum(map(len, sites)), together)]


def auroc_alone(own: Examples, unseen: Examples) -> float | None:
    """Logistic regression on the same summaries, its penalty tuned on the site's own patients."""
    if not _FOLDS <= own.labels.sum() <= len(own) - _FOLDS:
        return None
    penalties = {"C": [0.003, 0.01, 0.03, 0.1]}
    search = GridSearchCV(LogisticRegression(max_iter=1000), penalties, scoring="neg_log_loss", cv=_FOLDS)
    with threadpool_limits(1):  # The BLAS pools of NumPy and SciPy contend, which can be thirty times slower.
        search.fit(own.summaries, own.labels)
    return float(roc_auc_score(unseen.labels, search.decision_function(unseen.summaries)))
