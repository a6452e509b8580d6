"""A toy task, in one module: how often something happens, by Poisson regression."""

import numpy as np
from pydantic import Field

from wardfed.metrics.histograms import Part
from wardfed.metrics.scores import auroc_of
from wardfed.tasks.task import Task, labelled_means


class Count(Task):
    """The label is a count of up to `most`. AUROC is for telling counts above half of that from the rest."""

    most: int = Field(default=10, ge=1, le=1000)

    prediction_name = "count"
    score_scale = "log of the count"

    @property
    def middle_label(self):
        return self.most / 2

    def losses(self, outputs, labels):
        return outputs[..., 0].exp() - labels.clamp(0, self.most) * outputs[..., 0]

    def predictions(self, outputs):
        return outputs[..., 0].exp()

    def parts(self):
        return [Part(strata=np.eye(2), share=1.0)]

    def placed(self, outputs, labels):
        return [((labels > self.middle_label).astype(np.intp), outputs[:, 0])]

    def metrics(self, parts, threshold, classes):
        return {"auroc": auroc_of(*np.moveaxis(parts[0].counts, -2, 0))}

    def patient_outcomes(self, labels, starts):
        return labelled_means(labels.clip(0, self.most)[:, None] / self.most, labels, starts)

    def mean_outcome(self, mean):
        return self.most * min(max(mean, 0), 1)
