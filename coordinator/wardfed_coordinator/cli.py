"""The `wardfed` command."""

import atexit
import gc

import typer

from wardfed.exits import clean_exit
from wardfed_client.commands.group import app as site
from wardfed_coordinator.commands import (
    consortium,
    demo,
    evaluate,
    explain,
    export,
    predict,
    run,
    screen,
    simulate,
    study,
)
from wardfed_server.commands import app as server
from wardfed_serving.command import serve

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
app.command()(evaluate.evaluate)
app.command()(explain.explain)
app.command()(serve)
app.command()(export.export)
app.command()(screen.screen)
app.add_typer(study.app, name="study")
app.add_typer(consortium.app, name="consortium")
app.add_typer(server, name="server")
app.add_typer(site, name="site")
app.add_typer(run.app, name="run")


def main() -> None:
    """Runs the `wardfed` command on the process's arguments."""
    # Full collections, during the imports and at the exit, walk all of torch: a third of a short command.
    gc.set_threshold(700, 10, 100)
    atexit.register(gc.freeze)
    with clean_exit():
        app(prog_name="wardfed")
