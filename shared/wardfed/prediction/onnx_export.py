"""Writes a model as ONNX, once ONNX Runtime has been seen to agree with it."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from wardfed.errors import RunFailed, UserError
from wardfed.files import refuse_to_replace, replace_file, writing_to
from wardfed.models.inputs import Examples, summary_width, token_shape
from wardfed.prediction.onnx_graph import Graph
from wardfed.prediction.onnx_inputs import column_names, feed_of
from wardfed.results.model import TrainedModel
from wardfed.study.schema import Study
from wardfed.tasks.task import MOST_TOKENS

TOLERANCE = 1e-5
_OPSET = 18
_PRODUCER = "wardfed"
_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def export_onnx(model: TrainedModel, path: Path) -> float:
    """Writes the model to `path` as ONNX, or raises RunFailed if ONNX Runtime does not agree with it.

    Returns the largest difference that the check saw: as it is, or relative where a value is above 1.
    """
    if missing := [name for name in _PACKAGES if not find_spec(name)]:
        raise UserError(f"Export needs {', '.join(missing)}. Run: pip install 'wardfed[onnx]'")
    _check_replaceable(path)
    try:
        content = _converted(model)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise UserError(f"PyTorch cannot write {model.study.model.title} as ONNX: {cause}") from error
    difference = _difference(model, content)
    if not difference <= TOLERANCE:
        raise RunFailed(f"ONNX Runtime differs from the model by {difference:.1e}, so {path} was not written.")
    with writing_to(path):
        replace_file(path, content, 0o666)
    return difference


def _check_replaceable(path: Path) -> None:
    """Refuses to replace any file but an earlier export. An ONNX file names its producer in its first bytes."""
    refuse_to_replace(path, "export", unless=lambda head: b"\x12\x07" + _PRODUCER.encode() in head[:16])


def _converted(model: TrainedModel) -> bytes:
    study = model.study
    inputs = {name: torch.from_numpy(one) for name, one in feed_of(study, _invented(study, [5] * 3)).inputs.items()}
    axes = {0: torch.export.Dim("batch")}
    if study.task.is_hourly:
        axes[1] = torch.export.Dim("hours", max=MOST_TOKENS)
    with _quietly():
        program = torch.onnx.export(
            Graph(model),
            kwargs=inputs,
            input_names=list(inputs),
            output_names=[study.task.prediction_name],
            dynamic_shapes=dict.fromkeys(inputs, axes),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    program.model.producer_name, program.model.producer_version = _PRODUCER, version("wardfed")
    program.model.doc_string = study.description
    program.model.metadata_props.update(_metadata(model))
    content: bytes = program.model_proto.SerializeToString()
    return content


def _metadata(model: TrainedModel) -> dict[str, str]:
    facts = {
        "format_version": 1,
        "model_digest": model.digest.hex(),
        "study": model.study.model_dump(mode="json"),
        "inputs": column_names(model.study),
        "classes": model.study.task.class_levels,
        "threshold": model.threshold,
        "covered_by_epsilon": model.privacy is not None,
        "privacy": model.privacy and model.privacy.model_dump(mode="json"),
    }
    return {f"wardfed.{key}": json.dumps(value) for key, value in facts.items()}


def _difference(model: TrainedModel, content: bytes) -> float:
    """Returns how far ONNX Runtime is from the model at sizes other than the traced one, including the extremes."""
    import onnxruntime

    session, study = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]), model.study
    differences = []
    for sizes in ([1], [2, 9], [study.task.examples_per_patient, 4, 1, 7]):
        examples = _invented(study, sizes)
        feed, expected = feed_of(study, examples), model.predict(examples)
        found = session.run(None, feed.inputs)[0][feed.places]
        differences.append((np.abs(found - expected) / np.abs(expected).clip(1)).max())
    return float(np.max(differences))


def _invented(study: Study, sizes: list[int]) -> Examples:
    """Returns random examples whose features are small enough that the final sigmoid does not hide a difference."""
    rows, random = sum(sizes), np.random.default_rng(0)
    shapes = (rows, summary_width(study)), (rows, *token_shape(study))
    summaries, tokens = (random.normal(0, 0.5, shape).astype(np.float32) for shape in shapes)
    patients = np.repeat(np.arange(len(sizes)), sizes)
    return Examples(patients.astype(object), patients, summaries, tokens, np.zeros(rows, np.float32))


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences the exporter, which remarks on much that does not concern us, such as the absence of torchvision."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
