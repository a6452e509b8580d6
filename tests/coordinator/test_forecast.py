"""What `study plan` says of a cohort and of the sites' limits, before anything is spent."""

import pytest

from tests.learning.test_self_setting import TASKS, people, untuned
from tests.support import assert_mistake, study_for, wardfed
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed_coordinator.simulation.forecast import Forecast, enough_patients


def test_the_forecast_interval_is_about_as_wide_as_a_real_runs():
    study = untuned(examples="first", evaluation={"holdout": 0.1})
    plan, cohort = Plan.of(study), people(study, 21_000)
    model = train_in_process(plan, [cohort.take(cohort.patients % 3 == site) for site in range(3)])
    auroc = model.evaluation()["figures"]["auroc"]
    forecast = Forecast.of(plan, len(cohort), float(cohort.labels.mean()))
    assert forecast.interval == pytest.approx(auroc["high"] - auroc["low"], rel=0.4)


@pytest.mark.parametrize("kind", TASKS)
def test_more_patients_give_a_better_forecast(kind):
    plan = Plan.of(untuned(kind, examples="first", evaluation={"holdout": 0.1}))
    few, many = (Forecast.of(plan, patients, 0.1) for patients in (500, 100_000))
    assert not few.can_evaluate
    assert many.can_train and many.can_evaluate
    assert few.shortfall > few.of_privacy > many.of_privacy > 0


def test_the_size_that_is_advised_is_enough():
    plan = Plan.of(study_for(5))
    forecast = Forecast.of(plan, enough_patients(plan, 1000, 0.14), 0.14)
    assert forecast.can_train and forecast.can_evaluate


def test_the_command_judges_the_cohort_and_names_exceeded_limits():
    options = "--patients", 400, "--prevalence", 0.05, "--set", "privacy.epsilon=9", "--set", "privacy.colluders=0"
    printed = wardfed("study", "plan", "stroke", *options).stdout
    for words in ("The cohort is too small.", "policy.least_colluders", "epsilon_per_run"):
        assert words in printed


def test_a_prevalence_in_percent_is_a_mistake():
    assert_mistake(wardfed("study", "plan", "stroke", "--patients", 400, "--prevalence", 5), "0.1 for 10%")
