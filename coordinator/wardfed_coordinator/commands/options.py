"""Arguments that several commands take."""

from typing import Annotated

import typer

from wardfed.limits import MOST_SITES

DEFAULT_SITES = 5
DEFAULT_FORMAT = "physionet-2012"

StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or a template's name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a study key, as in privacy.epsilon=1. Repeatable."),
]
Sites = Annotated[
    int | None,
    typer.Option(min=2, max=MOST_SITES, help=f"How many sites. [default: the study's members, or {DEFAULT_SITES}]"),
]
FormatName = Annotated[str, typer.Option("--format", metavar="NAME", help="The records' format.")]
