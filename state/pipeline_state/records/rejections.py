"""Why a command was refused."""

from pipeline_state.records.base import Record


class Rejection(Record, frozen=True):
    """`reason` names the error class in Python. Each reason sets only its own fields."""

    reason: str
    message: str
    queue: str | None = None
    job_type: str | None = None
    encoding: str | None = None
    field: str | None = None
    key: str | None = None
    allowed: list[str] | None = None
    limit: int | None = None
    actual: int | None = None


def invalid(message: str) -> Rejection:
    return Rejection("InvalidRequest", message)


def quoted(text: str, limit: int = 80) -> str:
    """Users' text for a message: short, and with control characters escaped."""
    return repr(text) if len(text) <= limit else f"{text[:limit]!r}..."
