"""What someone who is handed a model should know of it, in a few lines."""

from collections.abc import Mapping
from typing import Any

from wardfed.reporting.notation import Notation
from wardfed.results.model import TrainedModel
from wardfed_coordinator.paper import methods
from wardfed_coordinator.paper.training_words import model_in_words
from wardfed_coordinator.report.attendance import Attendance
from wardfed_coordinator.report.verdict import verdict_on


def model_card(model: TrainedModel, summary: Mapping[str, Any], attendance: Attendance) -> dict[str, str]:
    """Returns the card's entries, by their headings, for a run that has this `summary.json`."""
    study, write = model.study, Notation(model.study)
    verdict, cohort = verdict_on(study, summary), methods.cohort_in_words(study)
    output = f"It gives “{study.task.prediction_name}” for each {write.example}."
    if model.threshold is not None:
        output += f" It flags a risk of {model.threshold:.1%} or more."
    card = {
        "Purpose": study.description,
        "Predicts": f"{cohort.pop('Outcome')} {output}",
        "For whom": " ".join(f"{lead}: {text}" for lead, text in cohort.items()),
        "Inputs": methods.variables_in_words(study),
        "Model": model_in_words(study, summary["parameters"]),
        "Trained on": " ".join([methods.sites_in_words(summary, attendance), *attendance.absences()]),
        "Performance": f"{verdict.headline}. {verdict.reason}",
        "Cautions": " ".join(verdict.cautions),
        "Limits": "This run did not test it at other hospitals or on later records. It shows associations, and not "
        "what a treatment would change. It is a research model, and no approved medical device."
        + " No subgroup was evaluated."
        * (not (summary["evaluation"] and summary["evaluation"]["subgroups"])),
        "Privacy": methods.guarantee_in_words(model),
        "Identity": f"Model digest {summary['model_digest']}, written by wardfed {summary['wardfed_version']}.",
    }
    return {heading: text for heading, text in card.items() if text}
