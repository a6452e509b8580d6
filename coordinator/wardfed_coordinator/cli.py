"""The `wardfed` command."""

import typer

from wardfed.exits import clean_exit
from wardfed_coordinator.commands import demo, predict, simulate, study

# A pretty traceback prints local variables, which can hold patient data.
app = typer.Typer(
    help="Hospitals train one model together, under differential privacy and encryption.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(simulate.simulate)
app.command()(predict.predict)
app.add_typer(study.app, name="study")


def main() -> None:
    with clean_exit():
        app(prog_name="wardfed")
