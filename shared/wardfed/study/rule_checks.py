"""What a study's rules must be, to each other and to its task and variables. None of it depends on records."""

import difflib
from graphlib import CycleError, TopologicalSorter

from wardfed.dictionary.lookup import built_in
from wardfed.study.rules import OnNumbers, Rules, codes_read, links, measurements, needs_window, reached
from wardfed.study.variables import Variables
from wardfed.tasks.task import Task

MOST_LINKS, MOST_DEPTH = 100, 6
_READERS_EVENTS = ("row", "visit", "followed_until")
_UNTESTABLE = ("note", "other_id")


def check_rules(rules: Rules, task: Task, variables: Variables) -> None:
    """Raises ValueError for the first thing that is wrong with the rules, or with the task's use of them."""
    _check_structure(rules)
    _check_names(rules, variables)
    _check_units(rules, variables)
    _check_cohort(rules, task)
    _check_outcome(rules, task, variables)
    if rules and variables.signal:
        raise ValueError(f"rules do not go with variables.{next(iter(variables.signals))}. Remove them")


def _check_structure(rules: Rules) -> None:
    for name, rule in rules.items():
        for part in rule.parts:
            _check_is_rule(part, rules, f"rules.{name}")
    if links(rules) > MOST_LINKS:
        raise ValueError(f"rules: there may be at most {MOST_LINKS} rules and references to rules, counted together")
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter({name: rule.parts for name, rule in rules.items()}).static_order():
            depths[name] = 1 + max((depths[part] for part in rules[name].parts), default=0)
            if depths[name] > MOST_DEPTH:
                raise ValueError(f"rules.{name}: rules may be nested at most {MOST_DEPTH} deep")
    except CycleError as error:
        raise ValueError(f"rules: a rule cannot be a part of itself, as in {' → '.join(error.args[1])}") from None


def _check_is_rule(name: str, rules: Rules, where: str) -> None:
    if name not in rules:
        close = difflib.get_close_matches(name, rules, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else 'For a plain event, add a rule with kind = "event"'
        raise ValueError(f"{where}: there is no rule {name!r}. {hint}")


def _check_names(rules: Rules, variables: Variables) -> None:
    """A rule called `death` could mean anything, and would mislead whoever approves the study."""
    if not rules:
        return
    key = built_in().key
    taken = set(map(key, [*built_in().variables, *_READERS_EVENTS, *variables.names, *codes_read(rules)]))
    for name, rule in rules.items():
        if key(name) in taken:
            raise ValueError(
                f"rules.{name}: this is a name of the variable, event or rule {built_in().name_of(name)}. Give the "
                'rule one of its own. Only the kinds "any", "all", "first" and "history" can read a rule'
            )
        taken.add(key(name))
        notes = [variables.notes.code] if variables.notes else []
        if set(map(key, codes_read({name: rule}))) & set(map(key, [*_UNTESTABLE, *notes])):
            raise ValueError(f"rules.{name}: a rule cannot read notes or ids")


def _check_units(rules: Rules, variables: Variables) -> None:
    """A value without a unit is taken to be in the study's, so a study has only one for each variable."""
    dictionary = built_in()
    units = {dictionary.key(name): one.unit for name, one in (variables.series | variables.static).items()}
    for name, rule in rules.items():
        if not isinstance(rule, OnNumbers):
            continue
        if (unit := units.setdefault(dictionary.key(rule.of), rule.unit)) != rule.unit:
            raise ValueError(f"rules.{name}: the study has {rule.of} in {unit!r} and in {rule.unit!r}. Use one unit")
        entry = dictionary.variables.get(known := dictionary.name_of(rule.of))
        if entry and entry.text:
            raise ValueError(f'rules.{name}: {rule.of} is not a number. Use kind = "codes"')
        if entry and entry.unit and not dictionary.conversion(known, entry.unit, rule.unit):
            raise ValueError(f"rules.{name}: {rule.of} is in {entry.unit}, which cannot be converted to {rule.unit!r}")


def _check_cohort(rules: Rules, task: Task) -> None:
    for name in (task.index_event, *task.end_events, *task.competing_events):
        if needs_window(rules, name):
            raise ValueError(
                f'task: the rule {name} has baseline = "first", which is taken from the window, so only include and '
                'outcome can name it. Use baseline = "lowest" or "highest"'
            )
    for name, rule in task.include.items():
        if rule.met is not None:
            _check_is_rule(name, rules, f"task.include.{name}")
        elif name in rules:
            raise ValueError(f"task.include.{name}: this is a rule, so write met = true or met = false")


def _check_outcome(rules: Rules, task: Task, variables: Variables) -> None:
    if task.negative_needs == "measurement" and not measurements(rules, task.outcome):
        raise ValueError('task.negative_needs = "measurement" needs an outcome that is a rule on a measurement')
    if task.outcome not in rules:
        return
    if task.label == "value":
        raise ValueError(
            f'task: the rule {task.outcome} has no value. Set label = "occurs", with horizon_hours = 0 if it is '
            "judged on a table's own row"
        )
    inputs = set(map(built_in().key, variables.names))
    shared = [code for code in codes_read(reached(rules, task.outcome)) if built_in().key(code) in inputs]
    if shared and not (task.horizon_hours or task.gap_hours):
        raise ValueError(f"variables: with horizon_hours = 0, {shared[0]} gives the outcome away. Remove that input")
