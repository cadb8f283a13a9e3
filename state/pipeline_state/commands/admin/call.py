"""One operator's request while it is served: who asks, and how much work it may still do."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from pipeline_state.commands.policies import PolicyKeeper
from pipeline_state.commands.schedules import Scheduler
from pipeline_state.model.recorder import Recorder
from pipeline_state.model.state import State
from pipeline_state.payloads.avro.encoding import is_avro
from pipeline_state.records.jobs import Job
from pipeline_state.records.rejections import Rejection, invalid, quoted

# Any one of these uses up a request's allowance. Each stands for some tens of milliseconds.
MAX_READS = 2_000
MAX_CHANGES = 400
MAX_READ_BYTES = 8 * 1024 * 1024
MAX_PARSED_BYTES = 1024 * 1024
MAX_PARSED_AVRO_BYTES = 16 * 1024
MAX_ANSWER_BYTES = 256 * 1024

T = TypeVar("T")


class BadRequest(Exception):
    """The operator's mistake. Nothing has been changed."""

    def __init__(self, problem: Rejection | str) -> None:
        self.rejection = invalid(problem) if isinstance(problem, str) else problem
        super().__init__(self.rejection.message)


class Allowance:
    """Work is charged once it is done, so every request makes progress, and may overrun by one item."""

    def __init__(self) -> None:
        self._used = 0.0

    @property
    def is_spent(self) -> bool:
        return self._used >= 1

    def spend_all(self) -> None:
        self._used = 1

    def charge_read(self, job: Job | None = None, size_bytes: int = 0) -> None:
        if job is not None:
            size_bytes += len(job.result or b"") + sum(
                len(one.message) + len(one.trace) for one in job.errors
            )
            if job.custom:
                size_bytes += len(msgspec.msgpack.encode(job.custom))
        self._used += 1 / MAX_READS + size_bytes / MAX_READ_BYTES

    def charge_parse(self, payload: bytes, encoding: str | None) -> None:
        self._used += len(payload) / (MAX_PARSED_AVRO_BYTES if is_avro(encoding) else MAX_PARSED_BYTES)

    def charge_change(self) -> None:
        self._used += 1 / MAX_CHANGES

    def charge_answer(self, item: T) -> T:
        self._used += len(msgspec.json.encode(item)) / MAX_ANSWER_BYTES
        return item


@dataclass(frozen=True)
class Call:
    recorder: Recorder
    keeper: PolicyKeeper
    scheduler: Scheduler
    actor: str | None = None
    reason: str | None = None
    allowance: Allowance = field(default_factory=Allowance)

    @property
    def state(self) -> State:
        return self.recorder.state

    @property
    def now(self) -> int:
        return self.recorder.now

    def payload_to_parse(self, job: Job) -> bytes | None:
        payload = self.state.payload(job)
        self.allowance.charge_parse(payload or b"", job.encoding)
        return payload

    def queue_names(self, only: str | None, start: str = "") -> list[str]:
        return sorted(name for name in self.state.queues if name >= start and only in (None, name))


def write_cursor(place: object) -> str:
    """Opaque, and safe in a URL."""
    return urlsafe_b64encode(msgspec.msgpack.encode(place)).decode().rstrip("=")


def read_cursor(cursor: str | None, start: T, shape: type[T]) -> T:
    if cursor is None:
        return start
    try:
        return msgspec.msgpack.decode(urlsafe_b64decode(cursor + "=="), type=shape)
    except (msgspec.DecodeError, ValueError):
        raise BadRequest(
            f"cursor must come from the last answer to the same request, but received {quoted(cursor)}"
        ) from None
