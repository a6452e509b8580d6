"""What `study plan` says beyond the cost: the limits that a study exceeds, and whether a cohort is large enough."""

import math

from wardfed.learning.plan import Plan
from wardfed.terminal.printing import print_table
from wardfed_client.study_limits import beyond_defaults


def show_exceeded_limits(plan: Plan) -> None:
    """Prints each default limit of a site that the study exceeds, with the key that lifts it."""
    assert plan.privacy is not None
    if not (exceeded := beyond_defaults(plan.study, plan.parameters, plan.privacy.epsilon, plan.privacy.delta)):
        print("\nThe study keeps a site's default limits.")
        return
    print("\nA site with the default limits refuses this study. Change the study, or ask each site to change:")
    print_table(
        ["in site.toml", "default", "study"], ([one.key, str(one.allowed), str(one.needed)] for one in exceeded)
    )


def forecast_in_words(plan: Plan, patients: int, prevalence: float | None) -> list[str]:
    """Returns the forecast for a cohort as lines, of which the last say whether it is large enough."""
    from wardfed_coordinator.simulation.forecast import Forecast, enough_patients  # SciPy is slow to load.

    forecast, study = Forecast.of(plan, patients, prevalence), plan.study
    metric = "AUROC" if study.task.ranking_metric == "auroc" else study.task.ranking_metric
    share = f", {100 * prevalence:g}% with the outcome" if prevalence and not study.task.is_numeric else ""
    lines = [
        f"Cohort      {patients:,} patients{share}. Suppose that the inputs allow an AUROC of 0.80.",
        f"Training    falls about {forecast.shortfall:.3f} short, {forecast.of_privacy:.3f} of it for privacy",
    ]
    if (width := forecast.interval) is not None:
        shown = f"has a 95% interval about {width:.3f} wide" if math.isfinite(width) else "would be withheld"
        lines.append(f"Evaluation  on {forecast.held_out:,} held out, the {metric} {shown}")
        if study.most_scored_examples > 1:
            lines.append("            It is wider if they have far fewer examples than evaluation.most_examples.")
    if patients / len(study.members) > study.privacy.most_patients_per_site:
        lines.append("            A site would have more patients than privacy.most_patients_per_site. Raise that.")
    if forecast.can_train and forecast.can_evaluate:
        return [*lines, "The cohort is large enough."]
    enough = enough_patients(plan, patients, prevalence)
    more = f"About {enough:,} patients would be enough." if enough else "No cohort would be enough for this study."
    if forecast.can_train:
        verdict = "large enough to train the model, but too small to show how good it is"
        return [*lines, f"The cohort is {verdict}.", f"{more} A larger evaluation.holdout also narrows the interval."]
    return [*lines, "The cohort is too small.", f"{more} Fewer variables also help."]
