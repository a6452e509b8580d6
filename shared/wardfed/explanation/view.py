"""An explanation on a terminal."""

from wardfed.dictionary.titles import title_of
from wardfed.explanation.contributions import Contribution
from wardfed.explanation.explanation import Explanation
from wardfed.results.model import TrainedModel
from wardfed.terminal.printing import escape_terminal, print_table

CAUTION = "These say what the model responds to. They are not causes, and not advice on treatment."

_MOST_VARIABLES = 10
_MOST_CODES = 4


def show_explanation(explanation: Explanation, model: TrainedModel) -> None:
    """Prints the prediction, and a table of its largest contributions that adds up to its score."""
    contributions = explanation.contributions
    shown, rest = contributions[:_MOST_VARIABLES], contributions[_MOST_VARIABLES:]
    rows = [(one.contribution, one.name, _value(one), _source(one)) for one in shown]
    if rest:
        rows.append((sum(one.contribution for one in rest), f"{len(rest)} more", "", ""))
    rows += [(explanation.baseline, "Baseline", "nothing recorded", ""), (explanation.score, "Total", "", "")]
    print(escape_terminal(_headline(explanation, model)))
    print_table(
        [explanation.scale, "variable", "value", "largest part"],
        ([f"{share:+.2f}".rjust(len(explanation.scale)), *map(escape_terminal, words)] for share, *words in rows),
    )
    print()


def _headline(explanation: Explanation, model: TrainedModel) -> str:
    task, predicted = model.study.task, explanation.prediction
    whose = explanation.id + (f", hour {explanation.hour}" if task.is_hourly else "")
    outcome = title_of(task.outcome) + (f" by {task.follow_up.horizon_in_words}" if task.follow_up else "")
    if task.is_numeric:
        return f"{whose}. {outcome}: {predicted:.3g}{' days after the start' * (task.label == 'days-until')}"
    if task.class_levels:
        return f"{whose}. {outcome}: {explanation.class_name}, {percent(predicted)}"
    if (threshold := model.threshold) is None:
        return f"{whose}. {outcome}: {percent(predicted)}"
    side = "below" if predicted < threshold else "at or above"
    return f"{whose}. {outcome}: {percent(predicted)}, {side} the threshold of {percent(threshold)}"


def percent(probability: float) -> str:
    """Formats a probability as a percentage, which never reads as 0% or 100%."""
    return "under 0.1%" if probability < 0.001 else "over 99.9%" if probability > 0.999 else f"{probability:.1%}"


def _value(one: Contribution) -> str:
    if one.by_code:
        codes = [code for code, _ in sorted(one.by_code, key=lambda part: -abs(part[1]))]
        return ", ".join(codes[:_MOST_CODES]) + ", …" * (len(codes) > _MOST_CODES)
    if not one.readings:
        return one.level or ""
    (_, main), *others = one.readings
    extremes = ", ".join(f"{which} {reading}" for which, reading in others if reading != main)
    return f"{main} {one.unit}".rstrip() + (f" last, {extremes}" if extremes else "")


def _source(one: Contribution) -> str:
    """Names the largest of the contribution's parts that push the same way as the whole."""
    if one.from_measuring and one.from_measuring * one.contribution > one.contribution**2 / 2:
        return "being measured"
    if not one.by_time:
        return ""
    return str(max(one.by_time, key=lambda period: period.contribution * one.contribution))
