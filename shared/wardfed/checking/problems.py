"""What is wrong with some records for a study, in sentences that say what to do. They must stay local."""

from collections import Counter

from wardfed.checking.lookalikes import lookalikes
from wardfed.data.cohort.labels import CENSORED, NO_OUTCOME, STRANGE_OUTCOME, UNKNOWN_OUTCOME, UNMEASURED
from wardfed.data.cohort.tally import Tally
from wardfed.data.ingestion.findings import EXPECTED, UNKNOWN_UNIT, Findings, some_of
from wardfed.data.rules.follow_up_names import LAST_CONTACTS
from wardfed.dictionary.lookup import built_in
from wardfed.modalities.modality import modality_of
from wardfed.study.rules import Codes, OnNumbers, OnValues, codes_read, measurements, reached
from wardfed.study.schema import Study
from wardfed.tasks.wording import duration

_SUSPECT_SHARE = 0.2  # Of implausible values. Recording errors stay far below it.
_SUSPECT_EXTREME_SHARE = 0.8
_MOST_NAMED = 20
# To leave out this share of examples, all of them negatives, raises a risk by about as much of itself.
_FEW_UNLABELLED, _FEW_UNLABELLED_SHARE = 2, 0.05


def problems(study: Study, tally: Tally, findings: Findings) -> list[str]:
    """Returns every problem with what the study reads, the grave ones first."""
    return [
        *grave_problems(study, tally, findings),
        *_of_reader(study, findings),
        *_of_cohort(study, tally),
        *_of_rules(study, tally),
        *_of_values(study, tally, findings),
    ]


def grave_problems(study: Study, tally: Tally, findings: Findings) -> list[str]:
    """Returns the problems with which one site would spoil every site's model, unseen. `approve` stops at them."""
    fatal = (unmeasured_time(study, findings), censoring(study, tally), absent_outcome(study, tally))
    found = [problem for problem in fatal if problem]
    found += [
        f"{count:,} patients have {order}, which cannot be, and are left out. Check those times in the records."
        for order, count in tally.impossible_orders.items()
    ]
    found += [
        f"No record has {name}, so the rule on it cannot tell one patient from another. Give your own column or code "
        "that name in the mapping."
        for name in dict.fromkeys([*study.task.include, *codes_read(study.rules)])
        if tally.patients and name not in tally.present and name not in study.rules
    ]
    return found + _mostly_unmapped(study, tally, findings)


def unmeasured_time(study: Study, findings: Findings) -> str | None:
    """Returns a problem if the study would count time in a table between dates that were not all read as such."""
    task, key = study.task, built_in().key
    ends = [*task.end_events, *task.competing_events]
    if task.label != "value":
        ends.append(task.outcome)
    elif not (task.window_hours or task.gap_hours):
        return None
    ends += codes_read(reached(study.rules, *ends, task.index_event))
    if words := [name for name in (task.index_event, *ends) if key(name) in findings.dates_as_words]:
        return (
            f"The column {words[0]} holds dates, which were read as words, so no time can be counted from or to them. "
            f"In the mapping, write moment = true under [variables.{words[0]}]."
        )
    if task.label != "value":
        ends += [*LAST_CONTACTS, *["hospital_discharge"] * (built_in().name_of(task.outcome) == "death_in_hospital")]
    dated = [name for name in ends if key(name) in findings.dated_columns]
    if dated and findings.nominal_event and key(findings.nominal_event) == key(task.index_event):
        return (
            f"The study counts the time from each row to the dates of {dated[0]}, but the rows have no time. In the "
            "mapping, name the column of the dates on which follow-up began as table.time."
        )
    return None


def censoring(study: Study, tally: Tally) -> str | None:
    """Returns a problem if more than a few examples were lost to follow-up."""
    task = study.task
    reasons = [CENSORED, UNKNOWN_OUTCOME, *[UNMEASURED] * (task.negative_needs == "follow-up")]
    if task.label == "value" or not (lost := _more_than_a_few(tally, *reasons)):
        return None
    advice = (
        "Shorten task.horizon_hours, or list under task.competing_events any event that rules the outcome out. Where "
        "no end event cuts it short, a mapping's followed_until can state up to which day every outcome is recorded."
    )
    if task.gives_risk:
        advice += ' Or set task.kind = "survival", which uses each patient for as long as they were followed.'
    if tally.excluded[UNKNOWN_OUTCOME] > tally.excluded[CENSORED]:
        advice = (
            "Most have an outcome without a time, or with a word that is in neither task.positive nor task.negative."
        )
    if task.negative_needs == "follow-up" and measurements(study.rules, task.outcome):
        advice += ' For a risk among those who are measured, set task.negative_needs = "measurement".'
    return (
        f"{lost} are censored: follow-up does not show whether {task.outcome} came within "
        f"{duration(task.horizon_hours)}. To count them as negatives, or to leave them out, would bias the risk. "
        f"{advice}"
    )


def absent_outcome(study: Study, tally: Tally) -> str | None:
    """Returns a problem if no patient in the records has the study's outcome."""
    if tally.outcomes != 0 or not tally.patients:
        return None
    return (
        f"The outcome {study.task.outcome} occurs nowhere in the records, so nobody could have a label but a no. "
        "Check that it was exported, and that the mapping gives it this name and the study's values."
    )


def _more_than_a_few(tally: Tally, *reasons: str) -> str | None:
    """Says in words how many examples have no label for these reasons. Returns None if they are few."""
    count = sum(tally.excluded[reason] for reason in reasons)
    if count <= max(_FEW_UNLABELLED, _FEW_UNLABELLED_SHARE * (total := count + tally.labelled)):
        return None
    return f"{count:,} of {total:,} examples ({count / total:.0%})"


def _mostly_unmapped(study: Study, tally: Tally, findings: Findings) -> list[str]:
    lost, found = lookalikes(study.variables, tally, findings), []
    names = {built_in().key(name): name for name in lost}
    for code, units in by_variable(findings.unknown_units + tally.unknown_units).items():
        lost.get(names.get(built_in().key(code), ""), Counter()).update(units)
    unreadable, unknown_levels = by_variable(tally.unreadable), by_variable(tally.unknown_levels)
    for name, causes in lost.items():
        texts = unreadable.get(name, Counter())
        read, causes = tally.recorded[name] - texts.total(), causes + texts
        if (levels := unknown_levels.get(name)) and 2 * levels.total() > tally.values[name]:
            read, causes = tally.values[name] - levels.total(), levels
        if causes.total() > read:
            titled = Counter({f"{one} {findings.titles.get(one, '')}".strip(): rows for one, rows in causes.items()})
            found.append(
                f"{name}: most of its rows are unmapped. {read:,} were read, and {causes.total():,} were not: "
                f"{listed(titled, 5)}. Add these to the mapping, or list a code that is something else under ignore."
            )
    return found


def _of_reader(study: Study, findings: Findings) -> list[str]:
    read = set(map(built_in().name_of, [study.task.outcome, *study.variables.names, *study.task.include]))
    read.update(map(built_in().name_of, codes_read(study.rules)))
    only_for = findings.only_for
    return [one for one in findings.problems if one not in only_for or read.intersection(only_for[one])]


def _of_cohort(study: Study, tally: Tally) -> list[str]:
    found = [
        f"{count:,} examples get a code of the rule on {name} only after their window, as billing codes come at "
        "discharge. The rule does not see those, since no prediction could."
        for name, count in (+tally.coded_later).items()
    ]
    task, lost = study.task, _more_than_a_few(tally, NO_OUTCOME, STRANGE_OUTCOME, UNKNOWN_OUTCOME)
    if lost and task.label == "value" and tally.outcomes and not task.is_hourly:
        found.append(
            f"{lost} have no known value of {task.outcome}, and are left out. That biases the result if they "
            "differ from the rest, as patients who are still in hospital do."
        )
    return found


def _of_rules(study: Study, tally: Tally) -> list[str]:
    found = [
        f"The rule {name} cannot use {lost:,} of {tally.rule_values[name]:,} values of {rule.of}. They are not "
        f"plausible as {rule.unit or 'plain numbers'}, or not numbers. If yours is another unit, state it in the "
        "mapping."
        for name, rule in study.rules.items()
        if isinstance(rule, OnNumbers)
        and (lost := tally.unusable_rule_values[name]) > _SUSPECT_SHARE * tally.rule_values[name]
    ]
    if study.task.negative_needs == "measurement" and (unmeasured := _more_than_a_few(tally, UNMEASURED)):
        found.append(
            f"{unmeasured} were not measured in the outcome period, and are left out, as the study asks. So its risks "
            "hold for patients who are measured again, who tend to be sicker."
        )
    return found


def _of_values(study: Study, tally: Tally, findings: Findings) -> list[str]:
    names = {built_in().key(name) for name in (*study.variables.names, *codes_read(study.rules))}
    found = []
    if absent := [name for name in study.variables.names if name not in tally.present]:
        spare = tally.unused + findings.unmapped
        hint = f" The study does not use these codes, which a mapping could tie to them: {listed(spare, 8)}."
        found.append(f"No record has these variables: {', '.join(absent)}.{hint if spare else ''}")
    # `seen` is empty until the features are built, which a simulation leaves to its sites.
    unseen = [name for name, count in tally.seen.items() if tally.recorded[name] and not count]
    if unseen and tally.labelled:
        found.append(
            f"These variables are in the records, but in no example's window: {', '.join(unseen)}. Check their times, "
            "and task.lookback_hours. A wide table's cells have the time of their row, which the mapping can name as "
            "table.time."
        )
    task = study.task
    read = [*(() if study.variables.signal else study.variables.names), *task.include]
    read += [task.outcome] * (task.label == "value" or tally.hidden_negatives > 0)
    read += [rule.of for rule in study.rules.values() if isinstance(rule, OnValues | Codes)]
    if ids := [name for name in dict.fromkeys(read) if built_in().key(name) in tally.ids]:
        found.append(
            f"The values of {', '.join(ids)} count as ids, which no study may read. If they are not ids, list the "
            "column under the names of another variable in the mapping, and have the study read that."
        )
    found += modality_of(study).problems(tally)
    for (table, reason), count in findings.dropped.items():
        if reason not in (*EXPECTED, UNKNOWN_UNIT):
            found.append(f"{table}: {count:,} of {findings.read[table]:,} values were dropped: {reason}.")
    for name, units in by_variable(findings.unknown_units + tally.unknown_units).items():
        if built_in().key(name) in names:
            found.append(
                f"{name}: values in an unknown unit were dropped: {listed(units)}. Add the unit to the mapping."
            )
    for name, count in findings.mixed_units.items():
        if built_in().key(name) in names:
            found.append(f"{name}: {count:,} values fit only another unit than the one stated, and were converted.")
    for name, texts in by_variable(tally.unreadable).items():
        found.append(
            f"{name}: {texts.total():,} values are not numbers, and count as not measured: {listed(texts, 5)}."
        )
    for name, texts in by_variable(tally.unknown_levels).items():
        if texts.total() > _SUSPECT_SHARE * tally.values[name]:
            found.append(f"{name}: {texts.total():,} values are none of the study's levels: {listed(texts, 5)}.")
    for name, number in (study.variables.series | study.variables.static).items():
        wrong, values = tally.implausible[name], tally.values[name]
        if wrong > _SUSPECT_SHARE * values or wrong + tally.extreme[name] > _SUSPECT_EXTREME_SHARE * values:
            found.append(
                f"{name}: suspect unit. Of {values:,} values, {wrong:,} are implausible and {tally.extreme[name]:,} "
                f"extreme, as {number.unit or 'plain numbers'}. If yours is another unit, state it in the mapping."
            )
    return found


def listed(counts: Counter[str], most: int = _MOST_NAMED) -> str:
    """Lists the `most` frequent names with their counts, for a message."""
    return some_of([f"{name!r:.70} ({count:,})" for name, count in counts.most_common()], most)


def by_variable(counts: Counter[tuple[str, str]]) -> dict[str, Counter[str]]:
    """Turns counts by variable and text into a counter of texts for each variable."""
    grouped: dict[str, Counter[str]] = {}
    for (name, text), count in sorted(counts.items()):
        grouped.setdefault(name, Counter())[text] = count
    return grouped
