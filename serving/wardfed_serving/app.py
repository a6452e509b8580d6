"""The routes, and their OpenAPI description."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException

from wardfed_serving.body import received
from wardfed_serving.description import Description
from wardfed_serving.guard import HEALTH, PAGE, Guard
from wardfed_serving.metrics import METRICS, PREDICTIONS, SECONDS
from wardfed_serving.questionnaire.page import FOR_HISTORY, Questionnaire, cleared
from wardfed_serving.record import Record, problem_of
from wardfed_serving.refusal import FHIR_JSON, Refusal, Refused
from wardfed_serving.risk_assessment import risk_assessment
from wardfed_serving.served_model import Answer, ServedModel

_SCHEMAS = "#/components/schemas/"
_REFUSALS: dict[int | str, dict[str, Any]] = {"4XX": {"model": Refusal, "description": "Why there is no answer."}}
_BUNDLE = {"type": "object", "required": ["resourceType"], "properties": {"resourceType": {"const": "Bundle"}}}
# The body is read by hand, within its limits, so FastAPI cannot tell its shape.
_PREDICTING: dict[str, Any] = {
    "response_model": Answer,
    "responses": {200: {"content": {FHIR_JSON: {"schema": {"type": "object", "title": "RiskAssessment"}}}}},
    "openapi_extra": {
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": {"$ref": f"{_SCHEMAS}Record"}}, FHIR_JSON: {"schema": _BUNDLE}},
        }
    },
}


class Options(BaseModel):
    """The query parameters of a request for a prediction."""

    model_config = ConfigDict(extra="forbid")

    explain: bool = True
    format: Literal["json", "fhir"] | None = Field(default=None, description="By default, as `Accept` asks.")
    skip_invalid: bool = Field(default=False, description="Treat bad values as training does, and name them in notes.")


def build_app(models: Mapping[str, ServedModel], token: str | None) -> FastAPI:
    """Returns the application that serves these models by name. Given a token, it asks callers for it."""
    # The stock documentation pages load their scripts from a CDN.
    app = FastAPI(
        title="wardfed",
        version=version("wardfed"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=_REFUSALS,
    )
    app.add_middleware(Guard, token=token)
    for refusal in (Refused, HTTPException, RequestValidationError):
        app.add_exception_handler(refusal, _refusing)
    # One at a time, since they would only contend, but off the event loop, so that probes and a stop get through.
    worker = ThreadPoolExecutor(1)
    for name in models:
        PREDICTIONS.labels(name)
    questionnaire = Questionnaire(models)

    async def in_turn(work: Callable[[], Response]) -> Response:
        return await asyncio.wrap_future(worker.submit(_timed, work, time.perf_counter()))

    def named(name: str) -> ServedModel:
        if name not in models:
            raise Refused(f"There is no such model. The models are: {', '.join(models)}.", 404)
        return models[name]

    @app.post("/models/{name}/predict", **_PREDICTING)
    async def predict(name: str, request: Request, options: Annotated[Options, Query()]) -> Response:
        """Predict from one patient's record, or from a FHIR R4 Bundle."""
        model, content = named(name), await received(request)
        return await in_turn(partial(_answered, model, content, options, _wants_fhir(request)))

    @app.post("/predict", **_PREDICTING)
    async def predict_by_the_only_model(request: Request, options: Annotated[Options, Query()]) -> Response:
        """Predict without naming the model. This works only where the service has just one."""
        if len(models) > 1:
            raise Refused(f"Post to /models/NAME/predict, with one of these names: {', '.join(models)}.", 404)
        return await predict(next(iter(models)), request, options)

    @app.get(PAGE, include_in_schema=False)
    async def ask(request: Request) -> Response:
        return cleared() if "clear" in request.query_params else _for_history(questionnaire.blank(), request)

    @app.post(PAGE, include_in_schema=False)
    async def show_risks(request: Request) -> Response:
        return _for_history(await in_turn(partial(questionnaire.answered, await received(request))), request)

    @app.get("/models", response_model_exclude_none=True)
    async def list_models() -> list[Description]:
        """List the models, with the variables that each reads."""
        return [model.description for model in models.values()]

    @app.get("/models/{name}", response_model_exclude_none=True)
    async def describe_model(name: str) -> Description:
        """Describe one model: what it predicts, for whom, and from which variables."""
        return named(name).description

    @app.get(HEALTH, openapi_extra={"security": [{}]})
    async def health() -> dict[str, str]:
        """Check that the service is up. This needs no token."""
        return {"status": "serving"}

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Get counts and timings of requests, in the Prometheus text format."""
        return Response(generate_latest(METRICS.registry), media_type=CONTENT_TYPE_LATEST)

    _complete(app.openapi(), needs_token=bool(token))
    return app


def _timed(work: Callable[[], Response], queued: float) -> Response:
    SECONDS.labels("wait").observe(time.perf_counter() - queued)
    with SECONDS.labels("answer").time():
        return work()


def _answered(model: ServedModel, content: bytes, options: Options, as_fhir: bool) -> Response:
    answer = model.answer(content, explain=options.explain, skip_invalid=options.skip_invalid)
    PREDICTIONS.labels(answer.model).inc()
    if as_fhir:
        return JSONResponse(risk_assessment(answer, model.description), media_type=FHIR_JSON)
    return Response(answer.model_dump_json(exclude_none=True), media_type="application/json")


def _for_history(page: Response, request: Request) -> Response:
    """Lets a browser keep a page that it navigated to. What the page's script fetches is never cached."""
    if "text/html" in request.headers.get("accept", ""):
        page.headers.update(FOR_HISTORY)
    return page


def _wants_fhir(request: Request) -> bool:
    wanted = request.query_params.get("format")
    return wanted == "fhir" if wanted else FHIR_JSON in request.headers.get("accept", "")


async def _refusing(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = Refused([problem_of(one) for one in error.errors()])
    elif isinstance(error, HTTPException):
        error = Refused(f"{error.detail}. GET /openapi.json lists the routes.", error.status_code)
    assert isinstance(error, Refused)
    return error.response(_wants_fhir(request))


def _complete(description: dict[str, Any], *, needs_token: bool) -> None:
    record = Record.model_json_schema(ref_template=_SCHEMAS + "{model}")
    description["components"]["schemas"] |= record.pop("$defs") | {"Record": record}
    if needs_token:
        description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"token": []}]
