"""How the service says no. A message may quote the record, so it goes to the caller and never to the log."""

from collections.abc import Sequence
from http import HTTPStatus

from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

FHIR_JSON = "application/fhir+json"
_MOST_PROBLEMS = 50


class Problem(BaseModel):
    """One thing that is wrong with a request."""

    variable: str | None = Field(default=None, description="The variable at fault, if it is one.")
    message: str


class Refusal(BaseModel):
    """Why a request got no answer."""

    detail: str = Field(description="All the messages together.")
    problems: list[Problem]


class Refused(Exception):
    """Raised to answer a request with an HTTP error status, and one message or a list of problems."""

    def __init__(self, problems: str | Sequence[Problem], status: int = HTTPStatus.UNPROCESSABLE_ENTITY) -> None:
        super().__init__(status)
        self.status = status
        self.problems = [Problem(message=problems)] if isinstance(problems, str) else list(problems[:_MOST_PROBLEMS])

    def response(self, as_fhir: bool = False) -> JSONResponse:
        """Returns the response: a `Refusal`, or with `as_fhir` a FHIR OperationOutcome."""
        headers = {"WWW-Authenticate": "Bearer"} if self.status == HTTPStatus.UNAUTHORIZED else {}
        if as_fhir:
            issues = [{"severity": "error", "code": "invalid", "diagnostics": one.message} for one in self.problems]
            return JSONResponse({"resourceType": "OperationOutcome", "issue": issues}, self.status, headers, FHIR_JSON)
        refusal = Refusal(detail=" ".join(one.message for one in self.problems), problems=self.problems)
        return JSONResponse(refusal.model_dump(), self.status, headers)
