"""From a network's outputs to a loss, and to a prediction, for each kind of task."""

import math

import torch
from torch import Tensor, nn

from wardfed.study.variables import MOST_WIDTHS
from wardfed.tasks.task import Task


def patient_losses(task: Task, outputs: Tensor, labels: Tensor) -> Tensor:
    """Each patient's loss is the sum over those of their examples that have a label."""
    is_known = ~labels.isnan()
    if task.kind == "regression":
        losses = (outputs[..., 0] - scaled_labels(task, labels).nan_to_num()).square() / 2
    elif task.kind == "binary":
        losses = nn.functional.binary_cross_entropy_with_logits(outputs[..., 0], labels.nan_to_num(), reduction="none")
    else:
        # The largest counts as 1. Clipping would take back the rest of a larger one, and the tilt would be too steep.
        weights = outputs.new_tensor(task.class_weights) / max(task.class_weights) if task.class_weights else None
        logits = outputs if weights is None else outputs + class_tilt(task).to(outputs)
        losses = nn.functional.cross_entropy(logits.mT, labels.nan_to_num().long(), weights, reduction="none")
    return (losses * is_known).sum(1)


def class_tilt(task: Task) -> Tensor:
    """What the class weights add to each output, or zeros if there are none.

    A weighted loss is least where each class's odds are its true odds times its weight. The network takes this tilt
    off and only the loss puts it back, so whatever else reads the outputs gets the true odds.
    """
    return torch.tensor([math.log(weight) for weight in task.class_weights] or [0.0] * task.outputs)


def predictions(task: Task, outputs: Tensor) -> Tensor:
    """A probability, a probability for each class, or a value in the label's own unit."""
    if task.kind == "regression":
        return unscaled_labels(task, outputs[..., 0].clamp(-MOST_WIDTHS, MOST_WIDTHS))
    return outputs[..., 0].sigmoid() if task.kind == "binary" else outputs.softmax(-1)


def scaled_labels(task: Task, labels: Tensor) -> Tensor:
    """In widths of the typical range from its middle."""
    middle, width = typical_range(task)
    # `xlogy` has no vector kernel on the CPU, so a label's last bit does not depend on its place among the others.
    values = torch.xlogy(1, labels.clamp(min=0)) if task.log else labels
    return ((values - middle) / width).clamp(-MOST_WIDTHS, MOST_WIDTHS)


def unscaled_labels(task: Task, scaled: Tensor) -> Tensor:
    middle, width = typical_range(task)
    return torch.exp(middle + width * scaled) if task.log else middle + width * scaled


def typical_range(task: Task) -> tuple[float, float]:
    """Its middle and its width."""
    assert task.typical is not None
    low, high = map(math.log, task.typical) if task.log else task.typical
    return (low + high) / 2, high - low
