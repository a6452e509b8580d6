"""Loads the models, and serves them until the process is told to stop."""

import gc
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import torch
import uvicorn

from wardfed.data.mapping import Mapping
from wardfed.errors import UserError
from wardfed.modalities.modality import modality_of
from wardfed.prediction.predictor import Predictor
from wardfed.results.model import TrainedModel
from wardfed_serving.app import build_app
from wardfed_serving.listener import Listener
from wardfed_serving.served_model import ServedModel

_GRACE_SECONDS = 10


def load_models(arguments: Sequence[str], mapping: Mapping, encoder: str | None) -> dict[str, ServedModel]:
    """Returns the models by name. Each argument is a folder, which takes its study's name, or NAME=FOLDER."""
    predictors: dict[str, Predictor] = {}
    for argument in arguments:
        named = None if Path(argument).exists() else re.fullmatch(r"([\w-][\w.-]*)=(.+)", argument, re.ASCII)
        folder = Path(named[2] if named else argument)
        _check_servable(folder)
        predictor = Predictor(folder, encoder)
        name = named[1] if named else predictor.study.name.replace(" ", "-")
        if name in predictors:
            raise UserError(f"Two models are called {name}. Name them yourself, as in old=RUN/model new=RUN2/model.")
        predictors[name] = predictor
    # One record can then go to each of the models.
    every_code = {code for predictor in predictors.values() for code in predictor.study.codes}
    return {name: ServedModel(name, predictor, mapping, every_code) for name, predictor in predictors.items()}


def _check_servable(folder: Path) -> None:
    """Refuses a model that cannot be served, before its predictor is made, which may first fetch a text encoder."""
    if reason := modality_of(TrainedModel.load(folder).study).why_not_served:
        raise UserError(f"The model in {folder} {reason}")


def serve(listener: Listener, models: dict[str, ServedModel]) -> None:
    """Answers requests on the listener's socket until the process is told to stop."""
    if not any(model.reads_notes for model in models.values()):
        torch.set_num_threads(1)  # One record is too little work to share.
    config = uvicorn.Config(
        build_app(models, listener.token),
        http="h11",  # It bounds the size of the headers.
        ws="none",
        loop="asyncio",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        ssl_certfile=listener.certificate,
        ssl_keyfile=listener.key,
    )
    for name, model in models.items():
        for warning in model.description.warnings:
            logging.warning("%s: %s", name, warning)
    if listener.is_exposed:
        logging.warning("Records and the token cross the network in the clear. Give --tls-certificate and --tls-key.")
    gc.freeze()  # Or a full collection would walk all of torch in the middle of a request.
    logging.info("Serving %s at %s", ", ".join(models), listener.url)
    uvicorn.Server(config).run([listener.socket])
