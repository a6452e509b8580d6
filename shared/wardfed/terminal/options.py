"""Arguments that several commands take, and questions that they ask."""

import getpass
import os
from pathlib import Path
from typing import Annotated

import typer

from wardfed.errors import UserError
from wardfed.limits import MOST_SITES

DEFAULT_SITES = 5

StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or a template's name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a study key, as in privacy.epsilon=1. Repeatable."),
]
Sites = Annotated[
    int | None,
    typer.Option(min=2, max=MOST_SITES, help=f"How many sites. [default: the study's members, or {DEFAULT_SITES}]"),
]
SiteNames = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A site to ask. Repeatable. [default: the study's members, or every site]"),
]
FormatName = Annotated[
    str | None, typer.Option("--format", metavar="NAME", help="The records' format. [default: by the files' names]")
]
MappingFile = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Your own codes, units and spellings.")]
EncoderFolder = Annotated[
    str | None, typer.Option(metavar="FOLDER", help="A copy of the study's text encoder. [default: from the model hub]")
]
DataSetName = Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the site has several.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Folder = Annotated[
    Path, typer.Option("--dir", envvar="WARDFED_DIR", metavar="FOLDER", help="This member's keys and settings.")
]
HERE = Path()


def command_group(summary: str) -> typer.Typer:
    """Returns a group of subcommands with plain help, which it shows when it is given no arguments."""
    return typer.Typer(help=summary, no_args_is_help=True, rich_markup_mode=None)


def confirmed(question: str, instead: str | None) -> bool:
    """Asks a question, and says whether the answer was yes.

    With no input, the error names the option `instead`. If there is none to name, the answer is no.
    """
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        if not instead:
            return False
        raise UserError(f"Nobody answered the question. In a script, give {instead}.") from None


def user_name() -> str:
    """Returns the operator's name for the audit log, or their number, which is often all that a container has."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"
