"""The result of `site check`, for a person."""

from collections import Counter

from wardfed.checking.check import Check
from wardfed.checking.problems import listed
from wardfed.terminal.printing import escape_terminal, print_table


def show_check(check: Check) -> None:
    """Prints the cohort's size, each variable's coverage, what was dropped, and every problem found."""
    result, task = check.as_json(), check.study.task
    print(f"The records, as {check.study.name} sees them. These figures do not leave the site.\n")
    print(f"In the records  {result['patients_in_records']:,} patients")
    print(f"In the cohort   {result['patients']:,} patients, with {result['examples']:,} examples")
    outcome = ", ".join(f"{escape_terminal(name)} {round(figure, 2):,}" for name, figure in result["outcome"].items())
    print(f"Outcome         {task.outcome}: {outcome or 'none'}")
    exclusions = {f"patients have no {task.index_event}": result["patients_without_index_event"]}
    exclusions |= {f"examples: {reason}": count for reason, count in result["excluded"].items()}
    for reason, count in exclusions.items():
        if count:
            print(f"Left out        {count:,} {reason}")
    print()
    if result["rules"]:
        met = ([name, f"{one['patients']:,}"] for name, one in result["rules"].items())
        print_table(["rule", "patients who ever meet it"], met)
        print()
    print_table(
        ["variable", "patients", "values", "implausible"],
        (
            [name, f"{one['coverage']:.0%}", f"{one['values']:,}", f"{one['implausible']:,}"]
            for name, one in result["variables"].items()
        ),
    )
    print()
    if result["rows_read"]:
        print_table(["table", "rows read"], ([name, f"{rows:,}"] for name, rows in result["rows_read"].items()))
        print()
    for table, rows in result["tables"].items():
        dropped = "".join(f", {count:,} dropped ({reason})" for reason, count in rows["dropped"].items())
        print(f"{table}: {rows['read']:,} values, {rows['kept']:,} kept{dropped}")
    for heading, counts in result["counted"].items():
        print(f"{heading}: {listed(Counter(counts), 10)}")
    for remark in result["remarks"]:
        print(remark)
    for title, key in (("Codes that map to no variable", "unmapped_codes"), ("Not used by this study", "unused_codes")):
        if result[key]:
            print(f"{title}: {listed(Counter(result[key]), 10)}")
    print(f"\nProblems: {len(result['problems']) or 'none'}")
    for problem in result["problems"]:
        print(f"- {problem}")
