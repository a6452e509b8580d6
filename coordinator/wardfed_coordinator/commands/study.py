"""`wardfed study list | new | networks | plan`."""

from pathlib import Path
from typing import Annotated

import typer

from wardfed.errors import UserError
from wardfed.terminal.options import HERE, Folder, MappingFile, Overrides, SiteNames, Sites, StudyName, command_group
from wardfed.terminal.printing import print_table

app = command_group("Write a study, and see what it will cost.")


@app.command("list")
def list_templates() -> None:
    """List the built-in templates."""
    from wardfed.settings import read_toml
    from wardfed.study_files.loading import TEMPLATES

    width = max(map(len, TEMPLATES)) + 1
    for name, path in TEMPLATES.items():
        print(f"{name:<{width}} {read_toml(path)['description']}")


@app.command()
def new(
    template: Annotated[str | None, typer.Argument(help="A name from `wardfed study list`.")] = None,
    table: Annotated[
        str | None, typer.Option("--from", metavar="TABLE", help="Draft the study from this table instead.")
    ] = None,
    outcome: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")] = None,
    positive: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="A value of the outcome that means yes. Repeatable.")
    ] = None,
    kind: Annotated[
        str | None, typer.Option(help="binary, multi-class or regression. [default: by the outcome's values]")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="For survival: the time to the outcome, or to censoring.")
    ] = None,
    horizon: Annotated[
        float | None, typer.Option(metavar="T", help="For survival: predict the risk by this time, in the same unit.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column that is no input. Repeatable.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Keep a column that looks like a leak. Repeatable.")
    ] = None,
    mapping: MappingFile = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The file to write. [default: TEMPLATE.toml, or study.toml]")
    ] = None,
) -> None:
    """Copy a template into a study file to edit, or draft a study from a table."""
    from wardfed.study_files.loading import template_path
    from wardfed_coordinator.drafting.study_file import refuse_existing, write_new_study

    if template and not any((table, outcome, positive, kind, time, horizon, ignore, keep, mapping)):
        write_new_study(out := out or Path(f"{template}.toml"), template_path(template).read_bytes())
    elif table and outcome and not template:
        from wardfed.data.formats import read_events
        from wardfed.data.mapping import Mapping
        from wardfed_coordinator.drafting.draft import Request, draft_study
        from wardfed_coordinator.drafting.view import account_of

        request = Request(outcome, time, horizon, positive or (), kind, ignore or (), keep or ())
        refuse_existing(out := out or Path("study.toml"))
        spellings = Mapping.at(mapping)
        draft = draft_study(read_events(table, "table", mapping=spellings), spellings, request)
        draft.save(out)
        print(account_of(draft), end="\n\n")
    else:
        raise UserError(
            "Give either a template's name from `wardfed study list` alone, or --from TABLE and --outcome COLUMN."
        )
    print(f"Wrote {out}. See its cost with: wardfed study plan {out}")


@app.command()
def networks() -> None:
    """List the networks that installed packages offer, with their digests. It runs none of their code."""
    from wardfed.models.backbones.packaged.installed import installed_networks

    if not (found := installed_networks()):
        print("No installed package offers a network.")
        return
    print_table(["name", "package", "digest"], ([one.pin.name, one.origin, one.pin.digest] for one in found))


@app.command()
def plan(
    study_name: StudyName,
    sites: Sites = None,
    site: SiteNames = None,
    overrides: Overrides = None,
    patients: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=10**9, help="Forecast for so many patients, over all sites.")
    ] = None,
    prevalence: Annotated[
        float | None, typer.Option(metavar="P", help="The share of them who have the outcome, such as 0.1.")
    ] = None,
    folder: Folder = HERE,
) -> None:
    """Show a study's noise, rounds, bytes and ε, and whether a cohort is large enough. It spends nothing."""
    from wardfed.study_files.loading import load_study
    from wardfed_coordinator.proposal import as_planned

    if prevalence is not None and not patients:
        raise UserError("Give --patients too: the number of patients over all sites.")
    study, has_real_sites = as_planned(load_study(study_name, overrides or ()), folder, site or [], sites)

    from wardfed.learning.plan import Plan
    from wardfed_coordinator.display import show_plan
    from wardfed_coordinator.plan_view import forecast_in_words, show_exceeded_limits

    planned = Plan.of(study)
    forecast = forecast_in_words(planned, patients, prevalence) if patients else []
    show_plan(planned)
    if has_real_sites:
        print(f"\nThe digest is the one that hospitals will see, if it is proposed to {', '.join(study.members)}.")
    else:
        print("\nThe digest covers the sites' names, and these are stand-ins, so hospitals will see another.")
        print("For theirs, name each with --site, or plan in the coordinator's folder without --sites.")
    show_exceeded_limits(planned)
    if forecast:
        print("", *forecast, sep="\n")
