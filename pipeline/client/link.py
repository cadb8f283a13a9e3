"""What a client needs of a namespace. Kafka gives it in production, and the test harness without Kafka."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Literal, NamedTuple, Protocol

from pipeline_state.policies.resolved import ResolvedPolicies
from pipeline_state.records.commands import Enqueue, EnqueueMany, ReplyTo, Request, Signal
from pipeline_state.records.lifecycle import FINISHED
from pipeline_state.records.messages import Answer, Reply
from pipeline_state.records.options import BlobReference
from pipeline_state.records.outbox import HandoverRow
from pipeline_state.records.schedules import ScheduleRequest

Ask = Literal["answer", "status", "result", "watch", "cancel", "queue"]

MOST_UNREAD_REPLIES = 1000


class NotStored(Exception):
    """The broker did not acknowledge a record."""

    def __init__(self, message: str, *, maybe_stored: bool) -> None:
        super().__init__(message)
        self.maybe_stored = maybe_stored


class Question(NamedTuple):
    ask: Ask
    queue: str
    job_id: str | None = None
    send_id: int | None = None

    def is_settled_by(self, reply: Reply) -> bool:
        return self.ask not in ("result", "watch") or reply.job is None or reply.job.state in FINISHED

    def as_request(self, request_id: str, reply_to: ReplyTo) -> Request:
        return Request(request_id, self.ask, self.queue, reply_to, self.job_id, self.send_id)

    def new_inquiry(self) -> "Inquiry":
        return Watch() if self.ask == "watch" else Inquiry()


class Inquiry(Future[Reply]):
    """Ends with the reply that settles a question. Cancel it to stop asking."""

    latest: Reply | None = None  # an earlier one, which says why the wait goes on

    def note(self, reply: Reply) -> None:
        """Takes each reply as it comes, the last one too."""
        self.latest = reply


class Watch(Inquiry):
    """An inquiry that keeps the replies in which the job has changed. A slow reader loses the oldest."""

    def __init__(self) -> None:
        super().__init__()
        self.unread: deque[Reply] = deque(maxlen=MOST_UNREAD_REPLIES)
        self.news: Future[None] = Future()  # ends at the next change or at the end; the reader renews it
        self.add_done_callback(lambda _: self._wake())

    def note(self, reply: Reply) -> None:
        last = None if self.latest is None else self.latest.job
        if reply.job not in (None, last) and (last is None or last.state not in FINISHED):
            self.unread.append(reply)
            self._wake()
        super().note(reply)

    def _wake(self) -> None:
        with suppress(InvalidStateError):
            self.news.set_result(None)


class Link(Protocol):
    @property
    def is_ready(self) -> bool:
        """Whether `shards` and `policies()` answer at once."""

    @property
    def shards(self) -> int: ...

    def wait(self) -> None:
        """Returns once it is ready, or raises `Unavailable` or `SetupError`."""

    def policies(self, *, fresh: bool = False) -> ResolvedPolicies:
        """The policies in force. They trail an apply by a moment, unless `fresh`, which asks the broker."""

    def put_blob(self, payload: bytes) -> BlobReference | None:
        """Puts a payload in the blob store, if there is one and the payload is over its threshold."""

    def get_blob(self, blob: BlobReference) -> bytes | None:
        """A payload from the blob store, if there is one."""

    def drop_blob(self, blob: BlobReference) -> None: ...

    def store(self, queue: str, record: Enqueue | EnqueueMany) -> Future[None]:
        """Sends a record without blocking. The future fails with `NotStored`, or may outlast any timeout."""

    def hand_over(
        self, queue: str, rows: list[HandoverRow], read_after_at: int, released: list[str]
    ) -> Future[Reply]:
        """Sends an outbox's rows once, without blocking. If they are lost, the reply takes none of them."""

    def now_ms(self) -> int:
        """The time for the client's own checks, which only spare a job the trip to the processor."""

    def ask(self, question: Question, *, is_awaited: bool = False) -> Inquiry:
        """Sends a question without blocking. `is_awaited` says that the caller is on an event loop."""

    def signal(self, signal: Signal) -> Inquiry:
        """Sends a signal that has an id, without blocking, and again until it is answered."""

    def request_schedule(self, request: ScheduleRequest) -> Future[Reply]:
        """Sends a request without blocking, and again until it is answered. Cancel the future to give up."""

    def control(
        self,
        shard: int,
        operation: str,
        arguments: str,
        *,
        actor: str | None = None,
        reason: str | None = None,
        ttl_ms: int = 10_000,
    ) -> Future[Answer]:
        """Sends an admin's operation to a shard, once. Cancel the future to give up."""

    def silence(self, *, of_broker: bool = False) -> str:
        """Why nothing may have been answered, and the cure. `of_broker` if an acknowledgement is missing."""

    def close(self) -> None: ...


class Substitute(Link, Protocol):
    """The test harness's link."""

    def before_steps(self, look: Callable[[], bool]) -> None:
        """Calls `look` now, and again before the harness does or tells anything, until it returns True."""
