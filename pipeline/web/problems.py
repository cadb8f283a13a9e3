"""Gives every failure a status, a name, a message and its fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from pipeline import errors
from pipeline.admin import Incomplete
from pipeline.base.errors import InvalidRequestOption, shown

# The first that fits. Any other error of ours is the caller's to correct.
_STATUSES: tuple[tuple[type[Exception], int], ...] = (
    (LookupError, 404),
    (errors.QueueClosing, 409),
    (errors.ScheduleDeclared, 409),
    (errors.JobFinished, 409),
    (errors.TooManySignals, 429),
    (errors.PayloadTooLarge, 413),
    (errors.QueueFull, 429),
    (errors.Unavailable, 503),
    (errors.SetupError, 503),
    (errors.EnqueueFailed, 503),
)
_MOST_FINDINGS = 5


@dataclass(frozen=True)
class Problem:
    """`error` is a name, such as QueueFull. `fields` are that error's own, such as `limit`."""

    error: str
    message: str
    fields: Mapping[str, Any] = field(default_factory=dict)


class Refusal(HTTPException):
    """A failure that only HTTP knows."""

    def __init__(
        self,
        status: int,
        error: str,
        message: str,
        *,
        headers: dict[str, str] | None = None,
        **fields: object,
    ) -> None:
        super().__init__(status, message, headers)
        self.problem = Problem(error, message, fields)


EXPECTED_ERRORS = (errors.PipelineError, HTTPException, RequestValidationError, ValidationError)


def status_of(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), 422)


def problem_of(error: BaseException) -> Problem:
    name = "InvalidRequest" if isinstance(error, InvalidRequestOption) else type(error).__name__
    match error:
        case Refusal():
            return error.problem
        case HTTPException():
            return Problem(HTTPStatus(error.status_code).phrase.replace(" ", ""), f"{error.detail}.")
        case RequestValidationError():
            return _invalid([finding | {"loc": finding["loc"][1:]} for finding in error.errors()])
        case ValidationError():
            return _invalid(error.errors())
        case errors.Rejected():
            own = {key: each for key, each in vars(error).items() if key not in ("message", "reason")}
            return Problem(name, str(error), own)
        case errors.EnqueueFailed():
            message = str(error).replace("error.job.enqueue()", "that id")
            return Problem(name, message, {"id": error.job.id, "maybe_stored": error.maybe_stored})
        case Incomplete():
            return Problem(
                name, str(error), {"missing_shards": error.missing_shards, "partial": error.partial}
            )
    return Problem(name, str(error))


def _invalid(findings: Sequence[Mapping[str, Any]]) -> Problem:
    # A union fails once for each member.
    described = dict(map(_describe, reversed(findings[:_MOST_FINDINGS])))
    return Problem("InvalidRequest", " ".join(reversed(described.values())), {"field": list(described)[-1]})


def _describe(finding: Mapping[str, Any]) -> tuple[str, str]:
    if finding["type"] == "json_invalid":
        return "body", f"body: it is not valid JSON ({finding['ctx']['error']})."
    name = shown(finding["loc"][0])[1:-1] if finding["loc"] else "body"
    if finding["type"] == "extra_forbidden":
        return name, f"{name}: there is no such field."
    if finding["type"] == "missing":
        return name, f"{name}: it is missing."
    if isinstance(cause := finding.get("ctx", {}).get("error"), errors.InvalidOption):
        return name, str(cause)
    return name, f"{name}: {finding['msg']}, but received {shown(finding['input'])}."
