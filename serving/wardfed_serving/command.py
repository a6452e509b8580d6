"""`wardfed serve`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from wardfed.terminal.options import HERE, EncoderFolder, MappingFile


def serve(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Model folders: RUN/model or NAME=RUN/model.")
    ],
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=2**16 - 1, help="With 0, any free one.")] = 8000,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Holds the token. [default: WARDFED_SERVE_TOKEN]")
    ] = None,
    tls_certificate: Annotated[Path | None, typer.Option(metavar="FILE.pem", help="Serve HTTPS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE.pem", help="The certificate's key.")] = None,
    mapping: MappingFile = None,
    encoder: EncoderFolder = None,
) -> None:
    """Answer requests for predictions over HTTP, and show a questionnaire."""
    from wardfed_proto.launch import run_service

    def start(_: Path) -> None:
        from wardfed_serving.listener import Listener

        listener = Listener.at(host, port, token_file, tls_certificate, tls_key)
        os.environ.setdefault("POLARS_MAX_THREADS", "1")  # Waking more threads takes longer than one record does.
        from wardfed.data.mapping import Mapping
        from wardfed_serving import service

        service.serve(listener, service.load_models(models, Mapping.at(mapping), encoder))

    run_service(start, HERE)
