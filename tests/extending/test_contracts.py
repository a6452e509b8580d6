"""What every task, backbone, modality and analysis must do. A new kind needs only a sample in the tables here."""

import json
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import torch

from tests.coordinator.report.beats import beat_events
from tests.extending.toys import toys_registered, walks
from tests.modalities.documents.made_up_documents import SENTENCES, document_study
from tests.support import busy_weights, events_of, study_for, study_of
from wardfed.analyses.analysis import analysis_of, findings_in
from wardfed.data.cohort.tally import Tally
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.history import History
from wardfed.kinds import BACKBONES, MODALITIES, PURPOSES, TASKS, class_of
from wardfed.learning.in_process import run_in_process
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.modalities.clinical.encoder import encoder_for
from wardfed.modalities.examples import build_examples
from wardfed.modalities.modality import modality_of
from wardfed.models.inputs import summary_width, token_shape
from wardfed.models.network import Network
from wardfed.models.weights import get_weights, initial_weights, set_weights
from wardfed.privacy.clipping import clipped_gradient_sum
from wardfed.results.exact_metrics import figures_for
from wardfed.results.model import TrainedModel
from wardfed.results.result import Result
from wardfed.study.schema import Study
from wardfed_coordinator.runs.outputs import Outcome
from wardfed_coordinator.simulation.members import load_study_for

with toys_registered():
    ALL_TASKS, ALL_MODALITIES = list(TASKS), list(MODALITIES)

# Each task's own keys, and some labels.
TASK_SAMPLES = {
    "binary": ({}, [0, 1]),
    "multi-class": ({"classes": ["a", "b", "c"]}, [0, 1, 2]),
    "regression": ({"typical": [2, 8], "log": True}, [1, 3, 5, 9]),
    "survival": ({"time": "days", "horizon": 30}, [0.1, 0.6, -0.8, -1]),
    "count": ({}, [1, 3, 7, 9]),
}
# The template that a backbone goes with, if not icu-mortality.
BACKBONE_TEMPLATES = {"danin": "ecg-beats", "mtsan": "document-sensitivity"}
# The keys that an analysis needs, so that a made-up ICU stay is in each of its sums.
ANALYSIS_KEYS = {"associations": ["analysis.terms=['age', 'heart_rate']"]}


def documents():
    texts = [(label, text) for label, some in SENTENCES.items() for text in some[:2]]
    study = document_study()
    rows = [
        [(n, 0, "row"), (n, 0, "note", text), (n, 0, study.task.outcome, label)]
        for n, (label, text) in enumerate(texts)
    ]
    return study, events_of(*(row for own in rows for row in own))


# A study of each modality, and its records.
MODALITY_SAMPLES = {
    "clinical": lambda: (study_for(3), synthetic_icu_events(6)),
    "documents": documents,
    "beats": lambda: (load_study_for("ecg-beats", (), 3), beat_events(4, 12)),
    "gait": lambda: (study_of({"outcome": "frail", "window_hours": 1}, {"gait": {}}), walks(6)),
}


def task_and_labels(kind):
    keys, labels = TASK_SAMPLES[kind]
    variables = {"static": {"x": {"normal": [0, 1], "plausible": [-9, 9]}}}
    study = study_of({"kind": kind, "window_hours": 0} | keys, variables)
    assert Study.from_bytes(study.to_bytes()).task == study.task
    return study.task, np.tile(np.array(labels, np.float32), 5)


@pytest.mark.parametrize("kind", ALL_TASKS)
class TestTask:
    def test_lowering_the_loss_gives_perfect_metrics(self, kind):
        task, labels = task_and_labels(kind)
        outputs = torch.zeros(len(labels), 1, task.outputs, requires_grad=True)
        for _ in range(50):
            (gradient,) = torch.autograd.grad(
                task.patient_losses(outputs, torch.tensor(labels)[:, None]).sum(), outputs
            )
            outputs = outputs - 0.1 * gradient
        found = outputs.detach()[:, 0]
        assert figures_for(task, found.double().numpy(), labels)[task.ranking_metric] == 1
        assert figures_for(task, -found.double().numpy(), labels)[task.ranking_metric] == 0
        assert task.predictions(found).shape == (len(labels), *[task.outputs] * bool(task.class_levels))

    def test_a_loss_depends_on_the_patients_own_labelled_examples(self, kind):
        task, labels = task_and_labels(kind)
        outputs = torch.randn(2, 2, task.outputs, requires_grad=True)
        known = torch.tensor([[labels[1], np.nan], labels[:2].tolist()], dtype=torch.float32)
        (gradient,) = torch.autograd.grad(task.patient_losses(outputs, known)[0], outputs)
        assert gradient.any(-1).tolist() == [[True, False], [False, False]]

    def test_every_example_has_a_place_within_the_budget(self, kind):
        task, labels = task_and_labels(kind)
        outputs = np.random.default_rng(0).normal(0, 1e6, (len(labels), task.outputs))
        assert sum(part.share for part in task.parts()) <= 1 + 1e-12
        for part, (rows, values) in zip(task.parts(), task.placed(outputs, labels), strict=True):
            assert set(rows) <= set(range(part.rows))
            assert values.shape == labels.shape
            assert np.isfinite(values).all()

    def test_a_patients_outcome_is_bounded(self, kind):
        task, labels = task_and_labels(kind)
        labels[:2] = (1e30, -1e30) if task.is_numeric else labels[:2]
        outcomes = task.patient_outcomes(labels, np.array([0, 1, 2, 5]))
        assert outcomes.shape == (4, task.outputs)
        assert np.linalg.norm(outcomes, axis=1).max() <= 1 + 1e-6
        assert np.linalg.norm(task.outcome_statistics(labels, np.array([0, 1, 2, 5])), axis=1).max() <= 1 + 1e-6
        means = [task.mean_outcome(mean) for mean in (-1e9, -1, 0, 0.1, 1, 1e9)]
        assert all(low <= high < np.inf for low, high in pairwise(means))


@pytest.mark.parametrize("kind", BACKBONES)
class TestBackbone:
    @pytest.fixture
    def network(self, kind, packages):
        own = ["model.name=gru"] * (kind == "package")
        study = load_study_for(BACKBONE_TEMPLATES.get(kind, "icu-mortality"), [f"model.kind={kind}", *own], 3)
        set_weights(network := Network(study).eval(), busy_weights(study))
        return network

    @pytest.fixture
    def inputs(self, network):
        shapes = (summary_width(network.study),), token_shape(network.study)
        return [torch.rand(4, 1, *shape, generator=torch.Generator().manual_seed(0)) for shape in shapes]

    def test_patients_are_clipped_one_by_one(self, network, inputs):
        def total(rows):
            return clipped_gradient_sum(network, lambda: network(*(one[rows] for one in inputs)).sum((1, 2)), 0.01)

        alone = torch.stack([total(slice(row, row + 1)) for row in range(4)])
        assert alone.norm(dim=1).tolist() == pytest.approx([0.01] * 4, rel=1e-3)
        torch.testing.assert_close(total(slice(None)), alone.sum(0), rtol=1e-3, atol=1e-7)

    def test_it_starts_from_the_study_alone(self, network):
        starts = [(torch.manual_seed(seed), initial_weights(network.study))[1] for seed in (1, 2)]
        assert starts[0].shape == get_weights(network).shape
        assert starts[0].tobytes() == starts[1].tobytes()

    def test_it_predicts_the_same_once_saved(self, network, inputs, tmp_path):
        TrainedModel.of(network.study, None, network).save(tmp_path)
        assert torch.equal(TrainedModel.load(tmp_path).network().eval()(*inputs), network(*inputs))


@pytest.mark.parametrize("kind", ALL_MODALITIES)
def test_a_modality_builds_each_patients_examples_from_their_own_events(kind):
    study, events = MODALITY_SAMPLES[kind]()
    modality = modality_of(study)
    assert type(modality) is class_of(MODALITIES, kind)
    encoder = encoder_for(study)
    together, nobody = (build_examples(some, study, encoder=encoder) for some in (events, events.clear()))
    alone = build_examples(events.sort("subject_id").partition_by("subject_id"), study, encoder=encoder)
    assert len(together) >= 6
    assert len(nobody) == 0
    for examples in (together, nobody):
        assert (examples.summaries.shape[1], examples.tokens.shape[1:]) == (summary_width(study), token_shape(study))
    own, apart = (examples.take(np.argsort(examples.ids, kind="stable")) for examples in (together, alone))
    for part in ("ids", "patient_ids", "summaries", "tokens", "labels"):
        np.testing.assert_array_equal(getattr(own, part), getattr(apart, part))
    labels = modality.labels(events, Tally()).select("subject_id", "label").rows()
    assert sorted(labels) == sorted(zip(together.patient_ids, together.labels.tolist(), strict=True))

    absurd = events.with_columns(numeric_value=pl.lit(3e38, pl.Float32), text_value=pl.col("text_value").str.reverse())
    assert np.isfinite(build_examples(absurd, study, labelled=False, encoder=encoder).summaries).all()


@pytest.mark.long
@pytest.mark.parametrize("kind", ALL_MODALITIES)
def test_a_model_of_any_modality_can_be_validated(kind, tmp_path):
    own, events = MODALITY_SAMPLES[kind]()
    set_weights(network := Network(own), busy_weights(own))
    TrainedModel.of(own, None, network).save(tmp_path)
    study = load_study_for("validation", [f"about={tmp_path}", "analysis.public=true"], 3)
    examples = build_examples(events, study, encoder=encoder_for(study))
    evaluation = findings_in(run_in_process(Plan.without_privacy(study), [examples] * 3), 3)["evaluation"]
    assert evaluation["examples"]["estimate"] == 3 * len(examples.labelled())


@pytest.mark.parametrize("purpose", [name for name in PURPOSES if name != "model"])
class TestAnalysis:
    @pytest.fixture
    def plan(self, purpose, tmp_path):
        """It is about `icu-mortality`, or about a model of that if it needs one."""
        about, study = "icu-mortality", study_for(3)
        if purpose == "validation":
            set_weights(network := Network(study), busy_weights(study))
            TrainedModel.of(study, Plan.of(study).privacy, network).save(about := tmp_path / "judged")
        return Plan.of(load_study_for({"purpose": purpose, "about": str(about)}, ANALYSIS_KEYS.get(purpose, ()), 3))

    def test_one_patient_moves_no_sum_by_more_than_its_bound(self, plan, examples):
        sites = [LocalData(plan.study, examples.take(np.arange(count)), torch.device("cpu")) for count in (20, 21)]
        for private_sum in plan.sums:
            without, including = (private_sum.contribute(initial_state(plan.study), site) for site in sites)
            assert 0 < np.linalg.norm(including - without) <= private_sum.heaviest

    def test_its_findings_are_saved_and_reported(self, plan, examples, tmp_path):
        result = run_in_process(plan, [examples] * 3)
        Outcome(result, plan, History.whole(len(plan.sums), plan.study.members), seconds=1).save(tmp_path)
        summary = json.loads((tmp_path / "summary.json").read_text())
        assert analysis_of(plan.study).from_summary(summary) == findings_in(result, 3)
        assert plan.study.name in (tmp_path / "report.html").read_text()
        result.save(tmp_path / "kept")
        assert findings_in(Result.load(tmp_path / "kept"), 3) == findings_in(result, 3)
