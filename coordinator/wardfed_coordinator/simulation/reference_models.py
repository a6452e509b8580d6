"""Models without privacy to measure the shared one by. Each gives outputs on the network's own scale."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedGroupKFold
from threadpoolctl import threadpool_limits

from wardfed.models.inputs import Examples, FeatureLayout
from wardfed.study.schema import Study
from wardfed.tasks.task import Task
from wardfed_coordinator.simulation.hazard_models import BoostedHazards, Cox

ReferenceModel = Callable[[Task], BaseEstimator]

_FOLDS = 3
_MOST_ROWS = 100_000
_PENALTIES = [0.003, 0.01, 0.03, 0.1, 1.0]


def linear(task: Task) -> BaseEstimator:
    """Returns an unfitted logistic, ridge or Cox regression, which tunes its penalty on the patients it is given."""
    if task.follow_up:
        return GridSearchCV(Cox(), {"alpha": [1 / penalty for penalty in _PENALTIES]}, cv=GroupKFold(_FOLDS))
    if task.is_numeric:
        return GridSearchCV(Ridge(), {"alpha": [1 / penalty for penalty in _PENALTIES]}, cv=GroupKFold(_FOLDS))
    folds = StratifiedGroupKFold(_FOLDS)
    return GridSearchCV(LogisticRegression(max_iter=1000), {"C": _PENALTIES}, scoring="neg_log_loss", cv=folds)


def trees(task: Task) -> BaseEstimator:
    """Returns unfitted gradient-boosted trees for the task."""
    kind = HistGradientBoostingRegressor if task.is_numeric or task.follow_up else HistGradientBoostingClassifier
    model = kind(learning_rate=0.05, max_iter=200, max_depth=4, min_samples_leaf=50, max_features=0.3, random_state=0)
    return BoostedHazards(model) if task.follow_up else model


def outputs_of(reference: ReferenceModel, study: Study, own: Examples, unseen: Examples) -> NDArray[np.float64] | None:
    """Fits a reference model to `own` and returns its outputs for `unseen`, or None if `own` has too few patients."""
    task, rows = study.task, np.flatnonzero(~np.isnan(own.labels))
    own = own.take(np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]))
    if task.is_numeric:
        labels, outcomes = task.targets(own.labels), [np.ones(len(own), bool)]
    elif task.follow_up:
        labels, outcomes = own.labels, [own.labels > 0]
    else:
        labels, outcomes = own.labels, [own.labels == one for one in range(max(2, task.outputs))]
    if min(len(np.unique(own.patients[has])) for has in outcomes) < 2 * _FOLDS:
        return None
    model, (own, unseen) = reference(task), _standardised(study, own, unseen)
    with threadpool_limits(1):  # The BLAS pools of NumPy and SciPy contend, which can be thirty times slower.
        model.fit(own.summaries, labels, **({"groups": own.patients} if isinstance(model, GridSearchCV) else {}))
    if task.is_numeric or task.follow_up:
        outputs = model.predict(unseen.summaries)
    else:
        logs = np.log(model.predict_proba(unseen.summaries).astype(np.float64).clip(1e-30))
        outputs = logs[:, 1] - logs[:, 0] if task.gives_risk else logs
    return np.asarray(outputs, np.float64).reshape(len(unseen), -1)


def _standardised(study: Study, own: Examples, unseen: Examples) -> tuple[Examples, Examples]:
    """Gives z-scores, by `own`, for the numbers that the shared model scales by their quantiles.

    Left in their generous ranges, they would be penalised away, which would flatter the shared model.
    """
    layout, variables, tables = FeatureLayout(study), study.variables, [own.summaries.copy(), unseen.summaries.copy()]
    groups = (
        (variables.series, layout.series, ("last", "min", "max", "mean")),
        (variables.static, layout.static, ("first",)),
    )
    for names, blocks, signed in groups:
        for at in (at for at, name in enumerate(names) if name in variables.curved):
            flag = blocks["measured"].start + at
            for column in (blocks[summary].start + at for summary in signed if summary in blocks):
                if len(values := own.summaries[own.summaries[:, flag] > 0, column]):
                    for table in tables:
                        table[:, column] = (
                            (table[:, column] - values.mean()) / (values.std() or 1) * (table[:, flag] > 0)
                        )
    return replace(own, summaries=tables[0]), replace(unseen, summaries=tables[1])
