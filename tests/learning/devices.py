"""Studies, patients and instruments for the tests of devices. Nothing here needs polars, which a GPU host may lack."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.models.inputs import Examples, summary_width, token_width
from wardfed.study.schema import Study

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

_HOURLY = {"examples": "hourly", "token_hours": 1}
# Each is a task and a model. Between them they have every layer, head and way of taking a norm.
CASES = {
    "transformer": ({}, {}),
    "wide": ({"examples": "each"}, {"width": 64, "heads": 4, "layers": 2}),
    "odd heads": ({"token_hours": None}, {"width": 6, "heads": 2, "fusion": 0}),
    "hourly": (_HOURLY, {}),
    "cnn classes": ({"kind": "multi-class", "classes": [1, 2, 3]}, {"kind": "cnn", "layers": 4}),
    "lstm regression": (_HOURLY | {"kind": "regression", "typical": [1, 2], "log": True}, {"kind": "lstm"}),
    "linear": ({}, {"kind": "linear"}),
    "dense": ({"examples": "each"}, {"kind": "dense"}),
}


def study_with(task, model, variables=None, trees=None, **training):
    number = {"normal": [-0.5, 0.5], "plausible": [-9, 9]}
    table = {
        "name": "devices",
        "members": ["site-1", "site-2", "site-3"],
        "task": {"index_event": "start", "outcome": "outcome", "window_hours": 8, "token_hours": 2} | task,
        "variables": variables or {"scaling": "z-score", "series": {"x": number, "y": number}, "static": {"z": number}},
        "model": model,
        "training": {"sample_rate": 1.0, "rounds": 3} | training,
    }
    return Study.checked(table | ({"trees": trees} if trees else {}), "The study")


def random_examples(study, patients, lengths=(1, 2, 9)):
    """The label follows from the first summary."""
    random = np.random.default_rng(0)
    owners = np.repeat(np.arange(patients), 1 if study.task.examples == "first" else np.resize(lengths, patients))
    summaries = random.standard_normal((len(owners), summary_width(study)), np.float32)
    tokens = random.standard_normal((len(owners), study.task.tokens, token_width(study)), np.float32)
    return Examples(owners.astype(object), owners, summaries, tokens, (summaries[:, 0] > 0).astype(np.float32))


def last_sum(study):
    """With the study's clip norm and no noise, from a state in which every layer has a gradient."""
    state = initial_state(study)
    weights = state["weights"] + np.random.default_rng(0).normal(0, 0.1, len(state["weights"]))
    private_sum = replace(Plan.without_privacy(study).sums[-2], clip_norm=study.training.clip_norm or 1.0)
    return private_sum, state.updated(weights=weights, patients=np.ones(1))


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class LiveBytes(TorchDispatchMode):
    """Follows the memory of the tensors that are made while it is on."""

    def __init__(self):
        super().__init__()
        self.peak, self._live = 0, weakref.WeakKeyDictionary()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        given = [tensor.untyped_storage() for tensor in tensors_in(args, kwargs)]
        for storage in (tensor.untyped_storage() for tensor in tensors_in(result)):
            if storage not in given:
                self._live[storage] = storage.nbytes()
        self.peak = max(self.peak, sum(self._live.values()))
        return result
