"""How a model was trained and evaluated, in a paper's words."""

from collections.abc import Iterator, Mapping
from typing import Any

from wardfed.limits import MOST_WIDTHS
from wardfed.reporting.notation import Notation, counted
from wardfed.results.model import TrainedModel
from wardfed.study.schema import Study
from wardfed.tasks.wording import joined
from wardfed_coordinator.report.attendance import Attendance


def model_in_words(study: Study, parameters: int) -> str:
    """Returns a sentence on the kind and size of the model."""
    sizes = study.model.model_dump(include={"width", "layers", "heads", "fusion", "hidden"})
    settings = ", ".join(f"{key} = {value}" for key, value in sizes.items())
    name = f"{study.model_name}, {settings}" if settings else study.model_name
    task, size = study.task, counted(parameters, "parameter")
    return f"The model ({name}, with {size}) was fitted to a {task.kind} outcome, and gave its {task.score_scale}."


def training_in_words(model: TrainedModel, summary: Mapping[str, Any], attendance: Attendance) -> Iterator[str]:
    """Yields sentences on the model, its inputs' preparation, and its training."""
    study, training, write = model.study, model.study.training, Notation(model.study)
    yield model_in_words(study, summary["parameters"])
    if model.scorer.backbone:
        yield "A linear function of the inputs was added to the network's output."
    yield from _preparation(study)
    if training.init:
        yield "Training started from weights that the coordinator supplied, whose own privacy cost is not counted here."
    rounds = counted(summary["rounds"], "round")
    if summary["rounds"] < summary["rounds_planned"]:
        rounds += f" of the {summary['rounds_planned']:,} planned"
    if study.trees:
        rounds += f" ({study.trees.rounds:,} were planned for the trees)"
    how = "federated gradient descent" + " on clipped, noised gradients (DP-SGD)" * bool(model.privacy)
    if training.algorithm == "fedavg":
        how = f"federated averaging, with {counted(training.local_epochs, 'local epoch')} a round"
        how += f" and a proximal term of {training.proximal:g}" * bool(training.proximal)
    batch = f"every training {write.member} in each step"
    if training.sample_rate < 1:
        batch = f"{write.members} sampled at a rate of {training.sample_rate:g} in each step"
    yield f"It was trained for {rounds} by {how}, with {batch}."
    yield from _steps(model, "statistics" in attendance.lost_other_sums)
    if weights := study.task.model_dump().get("class_weights"):
        yield f"The loss weighed the classes by {joined(weights, 'and')}, and the probabilities are corrected for that."
    if damping := study.model.damping if model.scorer.link else 0:
        yield f"The highest scores were damped by a softplus term of weight {damping:g}."
    if study.task.calibration_share and "calibration" not in attendance.lost_other_sums:
        yield f"The intercept was then moved towards the training {write.members}' observed risk, by one further sum."
    if lost := attendance.lost_other_sums:
        yield f"The run went on without these sums, which were lost: {joined(lost, 'and')}."


def _preparation(study: Study) -> Iterator[str]:
    variables = study.variables
    if variables.numbers:
        yield (
            "A number outside its plausible range counted as missing, and one further than "
            f"{MOST_WIDTHS:g} widths of its declared normal range from that range's middle was cut there."
            if any(number.normal for number in variables.numbers)
            else "A number outside its plausible range counted as missing."
        )
    if curved := variables.curved:
        which = "Each number" if len(curved) == len(variables.numbers) else f"Each of {joined(curved, 'and')}"
        yield f"{which} entered through a piecewise linear curve, set by all sites' histograms of it by outcome."
    if len(curved) < len(variables.numbers):
        by = {"min-max": "min-max scaling", "z-score": "z-scores"}.get(variables.scaling)
        source = "all sites' histograms" if variables.statistics == "private" else "values that the study declared"
        which = "Other numbers" if curved else "Numbers"
        yield f"{which} were scaled by {f'{by}, from {source}' if by else 'their declared normal ranges'}."
    if knotted := [name for name, number in variables.static.items() if number.knots]:
        yield f"Linear splines with declared knots were added for {joined(knotted, 'and')}."
    if variables.series:
        summaries = dict.fromkeys(["last", "measured", *variables.summaries])
        yield f"Each series was summarised as {joined(summaries, 'and')}."
    if variables.numbers or variables.categories:
        missing = "A missing value had an indicator of its own"
        if variables.imputation == "mean":
            missing = "A missing static number or category was replaced by the mean of those recorded"
        yield f"{missing}. It left nobody out{', except under the rules of eligibility' * bool(study.task.include)}."
    if directions := variables.directions:
        held = (f"{name} {direction} it" for name, direction in directions.items())
        yield f"The prediction was constrained so that a higher {joined(held, 'and')}."
    if variables.least_correlation:
        yield f"Features whose correlation with the outcome was under {variables.least_correlation:g} were dropped."


def _steps(model: TrainedModel, is_guessed: bool) -> Iterator[str]:
    training, settings = model.study.training, model.scorer.settings
    stated = [f"a momentum of {training.momentum:g}"]
    if training.learning_rate:
        stated.insert(0, f"Adam with a learning rate of {training.learning_rate:g}")
    if training.cooldown:
        stated.append(f"a step that fell over the last {100 * training.cooldown:g}% of the rounds")
    if training.clip_norm and model.privacy:
        stated.append(f"a clip norm of {training.clip_norm:g}")
    yield f"It used {joined(stated, 'and')}."
    if settings is None:
        return
    clip_norm, _, step = settings.tolist()
    own = {
        "starting intercept": model.study.model.logit_offset is None and not training.init,
        f"clip norm ({clip_norm:.3g})": not training.clip_norm and model.privacy,
        f"first step size ({step:.3g})": not training.learning_rate,
        "baseline hazard": model.study.task.needs_baseline,
    }
    if found := [name for name, is_own in own.items() if is_own]:
        source = "from guesses, since its summary statistics were lost" if is_guessed else "from its summary statistics"
        yield f"The run set its own {joined(found, 'and')} {source}."
    if not training.learning_rate:
        yield "The model was a weighted mean of the iterates."


def evaluation_in_words(model: TrainedModel, evaluation: Mapping[str, Any] | None) -> Iterator[str]:
    """Yields sentences on the holdout, the intervals and any recalibration."""
    study, write = model.study, Notation(model.study)
    if not study.evaluates:
        yield f"No {write.held_out}s were held out, so the model was not evaluated."
        return
    share = f"{100 * study.evaluation.holdout:g}%"
    yield f"Each site held out about {share} of its {write.held_out}s, by a secret random draw."
    if not evaluation:
        yield "The sum over them was lost, so the model was not evaluated."
        return
    noised, subgroups = "noised " * bool(model.privacy), joined(study.evaluation.subgroups, "and")
    yield (
        f"This internal validation's count of {write.example}s was {write.in_full('count', evaluation['examples'])}. "
        f"Its figures came from {noised}histograms of scores and outcomes, added over the sites"
        f"{f', overall and by {subgroups}' * bool(subgroups)}. Each 95% interval came from simulated draws of "
        f"the sampling error{' and the privacy noise' * bool(model.privacy)}, and a figure was withheld if its "
        "interval was too wide to be of use."
    )
    yield write.weight_of_a_patient
    yield write.modality.interval_caution
    if (threshold := model.threshold) is not None and model.scorer.link:
        slope, intercept = model.scorer.link.recalibration.tolist()
        if (slope, intercept) == (1, 0):
            yield "The held-out histogram gave no clear evidence for a recalibration, so none was made."
        else:
            yield f"The log-odds were recalibrated on that histogram (slope {slope:.3f}, intercept {intercept:.3f})."
        yield (
            f"The threshold, a risk of {threshold:.1%}, was chosen there for the best F1. Figures that depend on a "
            "recalibration or on that threshold are in-sample."
        )
