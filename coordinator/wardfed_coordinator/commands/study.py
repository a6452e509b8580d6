"""`wardfed study list | new | networks | plan`."""

from pathlib import Path
from typing import Annotated

import typer

from wardfed.errors import UserError
from wardfed.files import writing_to
from wardfed.terminal.options import Overrides, Sites, StudyName, command_group
from wardfed.terminal.printing import print_table

app = command_group("Write a study, and see what it will cost.")


@app.command("list")
def list_templates() -> None:
    """List the built-in templates."""
    from wardfed.study_files.loading import TEMPLATES, load_study

    width = max(map(len, TEMPLATES)) + 1
    for name in TEMPLATES:
        print(f"{name:<{width}} {load_study(name).description}")


@app.command()
def new(
    template: Annotated[str, typer.Argument(help="A name from `wardfed study list`.")],
    out: Annotated[Path | None, typer.Option(help="The file to write. [default: TEMPLATE.toml]")] = None,
) -> None:
    """Copy a template into a study file to edit."""
    from wardfed.study_files.loading import template_path

    content = template_path(template).read_bytes()
    out = out or Path(f"{template}.toml")
    if out.exists():
        raise UserError(f"{out} exists already. Move it, or name another file with --out.")
    with writing_to(out):
        out.write_bytes(content)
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
def plan(study_name: StudyName, sites: Sites = None, overrides: Overrides = None) -> None:
    """Show a study's noise, rounds, bytes and ε. It reads no records and spends nothing."""
    from wardfed_coordinator.simulation.members import load_study_for

    study = load_study_for(study_name, overrides, sites)

    from wardfed.learning.plan import Plan
    from wardfed_coordinator.display import show_plan

    show_plan(Plan.of(study))
