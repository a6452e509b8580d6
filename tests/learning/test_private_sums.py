import math
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.secure_sum import agreed_keys
from tests.support import busy_weights, study_for
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.learning.fedavg import NOISY_COUNT, Optimizers, noisy_count
from wardfed.learning.in_process import noised_total, train_in_process
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.modalities.examples import build_examples
from wardfed.models import batches
from wardfed.securesum.adding import EncryptedSum
from wardfed.securesum.view import View

CPU = torch.device("cpu")
NOBODY = np.arange(0)


def busy_state(study):
    return initial_state(study).updated(weights=busy_weights(study))


@pytest.mark.parametrize("clip_norm", [0.1, 10])
@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["task.examples=each", "variables.scaling=z-score", "variables.statistics=private"],
        ["task.examples=hourly", "task.token_hours=1", "task.window_hours=12"],
        ["task.examples=each", "purpose=feasibility"],
    ],
    ids=["first", "each", "hourly", "feasibility"],
)
def test_a_patient_with_fifty_extreme_stays_moves_each_contribution_by_at_most_its_bound(events, clip_norm, overrides):
    norms = f"training.clip_norm={clip_norm}", f"privacy.statistics_norm={clip_norm}"
    study = study_for(3, *norms, "training.sample_rate=1", *overrides)
    stay = events.filter(subject_id="1").with_columns(subject_id=pl.lit("frequent"))
    stay = stay.with_columns(
        numeric_value=pl.when(code="death_in_hospital")
        .then(0)
        .otherwise(1.4 * pl.col("numeric_value"))
        .cast(pl.Float32)
    )
    stays = [stay.with_columns(pl.col("time") + timedelta(hours=hours)) for hours in range(50)]
    without, with_patient = (
        LocalData(study, build_examples(pl.concat([events, *extra]), study), CPU) for extra in ([], stays)
    )
    state = busy_state(study)
    for private_sum in Plan.of(study).sums[:3]:
        change = np.linalg.norm(private_sum.contribute(state, with_patient) - private_sum.contribute(state, without))
        assert 0.01 < change <= private_sum.clip_norm * 1.0001


@pytest.mark.parametrize(("sites", "colluders"), [(3, 1), (5, 2)])
@pytest.mark.parametrize("position", [0, 1], ids=["statistics", "gradient"])
def test_the_opened_total_has_the_planned_noise(examples, sites, colluders, position):
    study = study_for(
        sites, "training.clip_norm=0.25", "privacy.statistics_norm=0.25", f"privacy.colluders={colluders}"
    )
    plan, keys = Plan.of(study), agreed_keys(study.members)
    private_sum, state = plan.sums[position], initial_state(study)
    quantizer, empty_site = private_sum.quantizer(sites), LocalData(study, examples.take(NOBODY), CPU)
    totals = []
    for attempt in range(40_000 // private_sum.length):
        view = View(study.digest, "run", attempt, tuple(study.members), "", b"", private_sum.length)
        total = EncryptedSum()
        for site in keys:
            total.add(site.seal(quantizer.encode(private_sum.contribute(state, empty_site)), view))
        totals.append(quantizer.decode(keys[0].open(total.to_blocks(), view)))
    norm = (1, 0.25)[position]  # The profile's rows are scaled to 1.
    planned = plan.privacy.releases[position].noise_multiplier * norm * math.sqrt(sites / (sites - colluders))
    assert np.std(totals) == pytest.approx(planned, rel=0.025)


def test_fedavg_takes_its_accounted_steps_each_with_the_full_noise(examples):
    study = study_for(5, "training.algorithm=fedavg", "training.clip_norm=0.25", "training.local_epochs=3")
    update, state = Plan.of(study).sums[2], initial_state(study).updated(patients=np.array([500.0]))
    local, steps = LocalData(study, examples.take(NOBODY), CPU), []
    local.draws[NOISY_COUNT] = np.array([100.0])
    update.contribute(state, local)
    update.charged(local)
    optimizer = local.cache(Optimizers).paid_for
    optimizer.attach_step_hook(lambda dp: steps.append(torch.cat([p.grad.flatten() for p in dp.params])))
    vector = update.contribute(state, local)
    assert len(steps) == update.release.count == round(3 / study.training.sample_rate)
    expected = update.release.noise_multiplier * 0.25 / (study.training.sample_rate * 100)
    assert torch.cat(steps).std().item() == pytest.approx(expected, rel=0.03)
    assert vector[-1] == 100 / 500


def test_fedavg_keeps_its_optimizer_only_after_a_round_that_was_charged(examples):
    study = study_for(5, "training.algorithm=fedavg")
    update, state, local = Plan.of(study).sums[2], initial_state(study), LocalData(study, examples, CPU)
    local.draws[NOISY_COUNT] = np.array([100.0])

    def optimizer_of_a_round():
        update.contribute(state, local)
        return local.cache(Optimizers).in_use

    first = optimizer_of_a_round()
    update.charged(local)
    assert optimizer_of_a_round() is first
    assert optimizer_of_a_round() is not first


def test_fedavg_clips_each_local_step(examples):
    study = study_for(5, "training.algorithm=fedavg", "training.clip_norm=0.1", "training.sample_rate=1")
    update, state = Plan.of(study).sums[2], busy_state(study).updated(patients=np.array([500.0]))
    sums = []
    for rows in (np.arange(20), np.arange(21)):
        local = LocalData(study, examples.take(rows), CPU)
        local.draws[NOISY_COUNT] = np.array([20.0])
        update.contribute(state, local)
        sums.append(torch.cat([parameter.summed_grad.flatten() for parameter in local.cache(Optimizers).in_use.params]))
    assert 0.01 < (sums[0] - sums[1]).norm() <= 0.10001


def test_fedavgs_count_has_its_full_noise(examples):
    study = study_for(5, "training.algorithm=fedavg")
    count, state, local = Plan.of(study).sums[1], initial_state(study), LocalData(study, examples, CPU)
    draws = [count.prepare(local) or count.contribute(state, local)[0] for _ in range(5000)]
    assert np.std(draws) == pytest.approx(count.release.noise_multiplier, rel=0.06)
    assert noisy_count(local) == count.contribute(state, local)[0] == draws[-1]


def test_fedavg_trains_on_when_the_count_was_lost(examples):
    study = study_for(2, "training.algorithm=fedavg")
    plan, state = Plan.of(study), initial_state(study)
    update = plan.sums[2]
    vectors = [update.contribute(state, plan.prepare(LocalData(study, examples, CPU))) for _ in range(2)]
    change = update.advance(state, noised_total(update, vectors))["weights"] - state["weights"]
    np.testing.assert_allclose(change, np.sum(vectors, axis=0)[:-1] / (vectors[0][-1] + vectors[1][-1]), atol=1e-4)


def test_a_proximal_term_holds_local_steps_near_the_shared_model(examples):
    distances = []
    for proximal in (0, 30):
        overrides = "training.algorithm=fedavg", "training.local_epochs=10", "training.learning_rate=0.01"
        study = study_for(2, *overrides, f"training.proximal={proximal}")
        plan, state = Plan.without_privacy(study), initial_state(study).updated(patients=np.ones(1))
        update = plan.sums[2].contribute(state, plan.prepare(LocalData(study, examples, CPU)))
        distances.append(np.linalg.norm(update[:-1]))
    assert 0 < distances[1] < distances[0] / 3


@pytest.mark.parametrize("patients", [600, 300])
def test_configured_observed_and_accounted_sample_rates_agree(examples, patients, monkeypatch):
    study = study_for(3, "training.sample_rate=0.1")
    plan, local, seen = Plan.of(study), LocalData(study, examples.take(np.arange(patients)), CPU), []
    losses, state = local.losses, initial_state(study)
    monkeypatch.setattr(
        local, "losses", lambda batch, **how: seen.append(int(batch.is_real.sum())) or losses(batch, **how)
    )
    for _ in range(100):
        plan.sums[1].contribute(state, local)
    assert sum(seen) / (100 * patients) == pytest.approx(0.1, rel=0.1)
    assert plan.privacy.releases[1].sample_rate == 0.1


def test_the_size_of_a_pass_does_not_change_the_sum(examples, monkeypatch):
    study = study_for(3, "training.sample_rate=1")
    gradient, state = Plan.of(study).sums[1], busy_state(study)
    whole = gradient.contribute(state, LocalData(study, examples, CPU))
    monkeypatch.setitem(batches._ACTIVATIONS_PER_PASS, "cpu", 10_000)
    np.testing.assert_allclose(gradient.contribute(state, LocalData(study, examples, CPU)), whole, atol=1e-3)


@pytest.mark.parametrize("stated", [[], ["model.logit_offset=0", "training.clip_norm=5", "training.learning_rate=0.1"]])
def test_the_private_mean_is_near_the_true_one(stated):
    study = study_for(3, *stated)
    cohort = build_examples(synthetic_icu_events(6000), study)
    mean, state = Plan.of(study).sums[0], initial_state(study)
    local = LocalData(study, cohort, CPU)
    centre = mean.advance(state, mean.contribute(state, local))["centre"]
    np.testing.assert_allclose(centre, local.inputs(state).mean(0), atol=0.03)


@pytest.mark.parametrize("algorithm", ["fedsgd", pytest.param("fedavg", marks=pytest.mark.long)])
def test_both_algorithms_learn_even_with_an_empty_site(algorithm):
    study = study_for(4, f"training.algorithm={algorithm}")
    cohort = build_examples(synthetic_icu_events(8000), study)
    sites = [cohort.take(np.arange(start, start + 2000)) for start in (0, 2000, 4000)]
    model = train_in_process(Plan.of(study), [*sites, cohort.take(NOBODY)])
    unseen = cohort.take(np.arange(6000, 8000))
    assert roc_auc_score(unseen.labels, model.predict(unseen)) > 0.78


@pytest.mark.parametrize("algorithm", ["fedsgd", "fedavg"])
def test_sites_without_any_patient_still_end_with_a_finite_model(examples, algorithm):
    plan = Plan.of(study_for(2, f"training.algorithm={algorithm}", "training.rounds=3"))
    assert np.isfinite(train_in_process(plan, [examples.take(NOBODY)] * 2).predict(examples)).all()
