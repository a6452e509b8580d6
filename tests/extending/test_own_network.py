"""A researcher's network from a package: how it is pinned, allowed, tried, trained and used."""

import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from tests.client.driver import Driver
from tests.extending.packages import EXAMPLE, install
from tests.services import PLAIN_KERNELS, Services
from tests.serving.running import save_untrained, serving
from tests.support import ROOT, assert_mistake, edit_toml, events_of, eventually, refused, study_for, wardfed
from wardfed.analyses.analysis import findings_in
from wardfed.errors import Code, UserError
from wardfed.learning.in_process import run_in_process
from wardfed.learning.plan import Plan
from wardfed.models.backbones.packaged.installed import digest_of_installed
from wardfed.models.inputs import summary_width, token_shape
from wardfed.models.network import Network
from wardfed.models.trial import try_network
from wardfed.models.weights import get_weights, initial_weights, set_weights
from wardfed.privacy import clipping
from wardfed.results.model import TrainedModel
from wardfed_client.decisions import approve
from wardfed_client.local_work import LocalModel
from wardfed_client.rule import is_plain
from wardfed_coordinator import api
from wardfed_coordinator.runs.results import run_to_end
from wardfed_coordinator.simulation.members import load_study_for
from wardfed_proto import calls

pytestmark = pytest.mark.usefixtures("packages")

ROOM = {"most_values_per_patient": 200_000}
FIRST = "site-1"
EACH = ("task.examples=each", "task.most_examples=4")


def own_study(name, *overrides, template="icu-mortality"):
    return load_study_for(template, ("model.kind=package", f"model.name={name}", *overrides), 3)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_example_trains_through_real_services_and_then_serves_every_use(tmp_path, events):
    study = own_study("gru", "model.settings.width=4", "training.rounds=5", "task.token_hours=12")
    allowing = {"networks": dict([study.pin]), **ROOM}
    with Services(tmp_path, study_for(3), events, runs=2) as services:
        for name in study.members[1:]:
            services.configure(name, policy=allowing)
        services.start("site-2", **PLAIN_KERNELS)
        services.start_the_rest()

        def act_as_the_hospitals(view):
            refusals = view.refusals
            if refusals.get(FIRST) == Code.NETWORK_NOT_ALLOWED:
                assert study.pin.digest in services.log(FIRST)
                services.configure(FIRST, policy=allowing)
            if not shown and list(refusals.values()) == [Code.AWAITING_APPROVAL] * 3:
                shown.append(services.command(FIRST, "site", "approve", study.digest.hex(), input="y\n"))
                for name in study.members:
                    approve(services.site(name), "own", "records", 1, "it")

        shown = []
        with services.control() as control:
            outcome = run_to_end(control, services.registry, Plan.of(study), "own", act_as_the_hospitals)
        assert "policy.networks" in services.log(FIRST)
        assert "It runs the network gru" in shown[0].stdout
        assert "width = 4" in " ".join(shown[0].stdout.split())
        assert eventually(lambda: services.model_digests("own") == [outcome.model.digest] * 3)
    trained = get_weights(outcome.model.network().backbone)
    assert 0.5 < np.corrcoef(trained, Network(study).backbone.initial_weights(b""))[0, 1] < 1 - 1e-9

    outcome.save(tmp_path / "run")
    events.write_parquet(records := tmp_path / "events.parquet")
    model = api.load_model(tmp_path / "run/model")
    predicted = model.predict(records, format="events")
    (explained,) = model.explain(records, predicted["id"][0], format="events")
    assert explained.prediction == pytest.approx(predicted["probability"][0], abs=1e-5)
    assert explained.baseline + sum(one.contribution for one in explained.contributions) == pytest.approx(
        explained.score, abs=1e-4
    )
    model.export(tmp_path / "model.onnx")
    feed = model.onnx_inputs(records, format="events").feed
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)[0]
    np.testing.assert_allclose(exported, predicted["probability"], atol=1e-5)
    with serving(tmp_path, tmp_path / "run/model") as service:
        answer = service.answer("icu-mortality", {"values": {"heart_rate": [{"value": 112, "hour": 1}]}})
    assert 0 < answer["probability"] < 1


@pytest.mark.parametrize(
    ("name", "overrides", "template", "is_fast"),
    [
        ("gru", (), "icu-mortality", True),
        ("gru", (), "sepsis", True),
        ("Plain", EACH, "icu-mortality", True),
        ("Convolutional", EACH, "icu-mortality", False),
        ("OpacusGru", (), "sepsis", False),
    ],
)
def test_a_sound_network_is_clipped_by_patient_on_the_fastest_path(name, overrides, template, is_fast, monkeypatch):
    slow, from_opacus = [], clipping._from_opacus
    monkeypatch.setattr(clipping, "_from_opacus", lambda *given: slow.append(1) or from_opacus(*given))
    study = Plan.of(own_study(name, *overrides, template=template)).study
    assert bool(slow) != is_fast

    network, examples = Network(study), min(3, study.task.examples_per_patient)
    set_weights(network, initial_weights(study) + 0.1)
    inputs = [torch.randn(5, examples, *shape) for shape in ([summary_width(study)], token_shape(study))]

    def total(weights):
        torch.manual_seed(0)
        return clipping.clipped_gradient_sum(network, lambda: network(*inputs).sum((1, 2)) * weights, 0.01)

    assert (total(torch.ones(5)) - total(torch.arange(5) > 0)).norm() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "template", "cause"),
    [
        ("BatchNorm", "icu-mortality", "batch normalisation mixes patients"),
        ("Centring", "icu-mortality", "one patient's input changes another's output"),
        ("CentringWhenScoring", "icu-mortality", "one patient's input changes another's output"),
        ("MixingGradients", "icu-mortality", "mixes patients"),
        ("FillingGaps", "icu-mortality", "one patient's input changes another's output"),
        ("Trimming", "icu-mortality", "one patient's input changes another's output"),
        ("GuardingAll", "icu-mortality", "one patient's input changes another's output"),
        ("Caching", "icu-mortality", "keeps statistics"),
        ("Squeezing", "icu-mortality", r"shape \(4,\), and not \(1, 4\)"),
        ("Unused", "icu-mortality", "never uses network.middle.0.weight"),
        ("Remembering", "icu-mortality", "keeps statistics"),
        ("TimeFirst", "icu-mortality", "cannot be told apart by patient"),
        ("ReusingWeights", "icu-mortality", "cannot be told apart by patient"),
        ("StockGru", "icu-mortality", "DPGRU"),
        ("LookingAhead", "sepsis", "looks ahead"),
        ("Unseeded", "icu-mortality", "starts differently"),
        ("Misshapen", "icu-mortality", r"shape \(7, 1\), and not \(7, 4\)"),
        ("Positions", "icu-mortality", "cannot be built.*summaries"),
        ("gru", "diabetes", "a GRU reads series"),
    ],
)
def test_an_unsound_network_has_no_plan(name, template, cause):
    with pytest.raises(UserError, match=cause):
        Plan.of(own_study(name, "model.residual_scale=1e-10", template=template))


@pytest.mark.parametrize("template", ["diabetes", "readmission", "length-of-stay", "sepsis"])
def test_a_sound_network_passes_whatever_the_studys_scaling_and_task(template):
    try_network(own_study("Table", template=template))


def test_taking_a_network_off_the_list_stops_its_use_at_once(tmp_path, events):
    driver = Driver(Services(tmp_path, own_study("Table", "training.rounds=2"), events))
    driver.begin()
    driver.agree()
    driver.sum(1)
    driver.services.configure(FIRST, policy={"networks": {"Table": "0" * 64}})
    with refused(Code.NETWORK_NOT_ALLOWED):
        driver.gather(2)
    with pytest.raises(UserError, match=r"policy\.networks"):
        LocalModel(driver.services.site(FIRST), str(save_untrained(driver.plan.study, tmp_path / "model")), None)


@pytest.mark.parametrize("setting", ["path='../ledger'", "width=100000", "tokens=3", "sizes=[[1]]"])
def test_a_study_can_give_the_code_only_small_plain_settings(setting):
    with pytest.raises(UserError, match=r"model\.settings"):
        own_study("gru", f"model.settings.{setting}")


def test_its_own_initialisation_is_kept_and_is_the_same_on_another_kind_of_cpu(monkeypatch):
    study = own_study("Convolutional", "model.settings.width=64")
    set_weights(network := Network(study), initial_weights(study))
    convolution = network.backbone.network.middle
    rows = convolution.weight.detach().flatten(1)
    torch.testing.assert_close(rows @ rows.T, torch.eye(64), atol=1e-3, rtol=0)
    assert set(convolution.bias.tolist()) == {0.75}

    for name, value in PLAIN_KERNELS.items():
        monkeypatch.setenv(name, value)
    program = (
        "import sys; from wardfed.models.weights import initial_weights; from wardfed.study.schema import Study\n"
        "sys.stdout.buffer.write(initial_weights(Study.from_bytes(sys.stdin.read())).tobytes())"
    )
    elsewhere = subprocess.check_output([sys.executable, "-c", program], input=study.to_bytes(), cwd=ROOT)
    assert elsewhere == initial_weights(study).tobytes()


@pytest.mark.parametrize("name", ["Plain", "Convolutional", "OpacusGru"])
def test_a_saved_model_holds_only_what_was_trained_and_scores_without_dropout(name, examples, tmp_path):
    model = TrainedModel.load(save_untrained(own_study(name), tmp_path))
    assert not [key for key in model.network().stored_tensors() if "frozen" in key or "projection" in key]
    np.testing.assert_array_equal(model.predict(examples), TrainedModel.load(tmp_path).predict(examples))


@pytest.fixture
def telling(tmp_path, monkeypatch):
    """A package whose import shows in `sys.modules`, under a name that no other test has."""
    name = tmp_path.name.replace("-", "_").lower()
    (source := tmp_path / f"{name}.py").write_text((EXAMPLE / "gru_backbone.py").read_text())
    (folder := tmp_path / "packages").mkdir()
    install(folder, source, {"telling": f"{name}:Gru"})
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return folder / source.name


def test_a_site_runs_no_code_that_it_has_not_allowed_by_its_digest(tmp_path, events, telling, monkeypatch):
    driver, study = Driver(Services(tmp_path / "consortium", study_for(3), events)), own_study("telling")
    plan = Plan.of(study)
    monkeypatch.setattr("wardfed.models.backbones.packaged.installed._classes", {})
    del sys.modules[telling.stem]

    def assert_refused(code, **networks):
        driver.services.configure(FIRST, policy={"networks": networks})
        with refused(code):
            driver.ask(FIRST, calls.BEGIN, proposal=driver.proposal(plan))

    assert_refused(Code.NETWORK_NOT_ALLOWED)
    assert_refused(Code.NETWORK_NOT_ALLOWED, telling=digest_of_installed("gru"), gru=study.pin.digest)
    telling.write_text((original := telling.read_text()) + "# Changed.\n")
    assert_refused(Code.NETWORK_NOT_INSTALLED, telling=study.pin.digest)
    assert telling.stem not in sys.modules

    telling.write_text(original)
    rule = {"coordinators": [driver.services.registry.identity().name], "data_set": "records", "most_epsilon": 3.0}
    edit_toml(driver.services.folder(FIRST) / "site.toml", policy={"approve_by_rule": rule, **ROOM})
    assert not is_plain(study)
    assert_refused(Code.AWAITING_APPROVAL)
    assert driver.spent(FIRST) == 0


def test_a_site_refuses_a_network_that_mixes_patients_before_it_spends_anything(tmp_path, events, monkeypatch):
    driver, study = Driver(Services(tmp_path, study_for(3), events)), own_study("Centring")
    with monkeypatch.context() as careless_coordinator:
        careless_coordinator.setattr("wardfed.learning.plan.try_network", lambda _: None)
        plan = Plan.of(study)
    driver.services.configure(FIRST, policy={"networks": dict([study.pin])})
    with refused(Code.INVALID_STUDY):
        driver.ask(FIRST, calls.BEGIN, proposal=driver.proposal(plan))
    assert (driver.spent(FIRST), driver.events(FIRST, "proposed")) == (0, [])


def test_a_package_that_was_replaced_is_never_taken_for_the_one_that_runs(telling, tmp_path):
    folder = save_untrained(own_study("telling"), tmp_path / "model")
    telling.write_text(telling.read_text() + "# A new version.\n")
    with pytest.raises(UserError, match="Start the program again"):
        Network(own_study("telling"))
    assert_mistake(wardfed("export", folder, "--out", tmp_path / "x.onnx"), "has other files")


def test_installed_networks_are_listed_and_a_missing_one_is_named():
    rows = [line.split() for line in wardfed("study", "networks").stdout.splitlines()]
    assert ["gru", "gru_backbone", "1.0", own_study("gru").pin.digest] in rows
    with pytest.raises(UserError, match="No installed package offers a network named 'absent'"):
        own_study("absent")


def test_an_analysis_of_such_a_study_needs_no_package(examples):
    study = own_study("absent", f"model.digest='{'0' * 64}'", "purpose=feasibility")
    assert findings_in(run_in_process(Plan.of(study), [examples] * 3), 3)["patients"]["estimate"] > 1700


@pytest.mark.long
def test_an_hourly_network_is_explained_and_exported_for_any_number_of_hours(tmp_path):
    study = own_study("gru", "task.window_hours=20", template="sepsis")
    model = api.load_model(save_untrained(study, tmp_path))
    rows = [(n, hour, "heart_rate", 70.0 + 9 * hour) for n in (3, 20) for hour in range(n)]
    events_of(*rows, *((n, 0, study.task.index_event) for n in (3, 20))).write_parquet(
        records := tmp_path / "e.parquet"
    )
    model.export(tmp_path / "model.onnx")
    feed, places, _ = model.onnx_inputs(records, format="events")
    predicted = model.predict(records, format="events")["probability"]
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)[0][places]
    np.testing.assert_allclose(exported, predicted, atol=1e-5)
    np.testing.assert_allclose(
        [one.prediction for one in model.explain(records, format="events")], predicted, atol=1e-5
    )


@pytest.mark.long
def test_a_network_that_onnx_cannot_hold_gets_a_clear_error(tmp_path):
    model = api.load_model(save_untrained(own_study("Branching"), tmp_path))
    with pytest.raises(UserError, match="cannot write the network Branching as ONNX"):
        model.export(tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()
