"""What an app sends through while a harness is open. Everything is answered at once."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from secrets import token_hex
from typing import TypeVar

from msgspec.structs import replace

from pipeline.base.durations import describe
from pipeline.blobs import BlobStore
from pipeline.client.link import Inquiry, Question
from pipeline.errors import Unavailable
from pipeline.testing.runner import Runner
from pipeline.testing.shard import TOPICS, LocalShard, names_instant, over_the_wire
from pipeline_state.policies.resolved import ResolvedPolicies
from pipeline_state.records.commands import Control, Enqueue, EnqueueMany, ReplyTo, Signal
from pipeline_state.records.effects import Effects
from pipeline_state.records.messages import Answer, JobView, Reply
from pipeline_state.records.options import BlobReference
from pipeline_state.records.outbox import Handover, HandoverRow
from pipeline_state.records.schedules import ScheduleRequest

_REQUEST_ID = "harness"
_REPLY_TO = ReplyTo(TOPICS.replies)

T = TypeVar("T")


class LocalLink:
    is_ready = True
    shards = 1

    def __init__(
        self, shard: LocalShard, runner: Runner, blobs: BlobStore | None, blob_threshold_bytes: int
    ) -> None:
        self._shard, self._runner = shard, runner
        self._blobs, self._blob_threshold_bytes = blobs, blob_threshold_bytes
        self._drains: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly

    def wait(self) -> None:
        """It is always ready."""

    def now_ms(self) -> int:
        return self._shard.now

    def policies(self, *, fresh: bool = False) -> ResolvedPolicies:
        return self._shard.state.policies

    def put_blob(self, payload: bytes) -> BlobReference | None:
        if self._blobs is None or len(payload) <= self._blob_threshold_bytes:
            return None
        return self._blobs.put(payload)

    def get_blob(self, blob: BlobReference) -> bytes | None:
        return None if self._blobs is None else self._blobs.get(blob)

    def drop_blob(self, blob: BlobReference) -> None:
        """Blobs go with the harness's temporary folder."""

    def store(self, queue: str, record: Enqueue | EnqueueMany) -> Future[None]:
        if names_instant(record.jobs if isinstance(record, EnqueueMany) else [record]):
            self._shard.meet_real_clock()
        self._shard.step(record)
        return _ended_with(None)

    def hand_over(
        self, queue: str, rows: list[HandoverRow], read_after_at: int, released: list[str]
    ) -> Future[Reply]:
        if names_instant([row.job for row in rows]):
            self._shard.meet_real_clock()
        # Its clock moves in leaps, and no copy of a row can be held up here.
        handover = Handover(_REQUEST_ID, queue, _REPLY_TO, rows, self._shard.now, released)
        return _ended_with(over_the_wire(self._shard.step(handover).replies[-1][1]))

    def before_steps(self, look: Callable[[], bool]) -> None:
        self._shard.looks.append(look)
        self._shard.look()

    def ask(self, question: Question, *, is_awaited: bool = False) -> Inquiry:
        inquiry = question.new_inquiry()
        if question.ask == "watch":
            self._follow(question, inquiry)
        if question.ask not in ("result", "watch"):
            self._answer(question, inquiry)
        elif is_awaited:
            drain = asyncio.create_task(self._adrain_and_answer(question, inquiry))
            self._drains.add(drain)
            drain.add_done_callback(self._drains.discard)
        else:
            try:
                self._runner.drain(raise_errors=False)
            except BaseException:
                inquiry.cancel()
                raise
            self._answer(question, inquiry)
        return inquiry

    def signal(self, signal: Signal) -> Inquiry:
        replies = self._shard.step(replace(signal, reply_to=_REPLY_TO)).replies
        inquiry = Inquiry()
        inquiry.set_result(next(over_the_wire(each) for _, each in replies if each.request_id == signal.id))
        return inquiry

    def request_schedule(self, request: ScheduleRequest) -> Future[Reply]:
        effects = self._shard.step(replace(request, id=_REQUEST_ID, reply_to=_REPLY_TO))
        return _ended_with(over_the_wire(effects.replies[-1][1]))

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
        self._runner.tell_progress()
        effects = self._shard.step(Control(_REQUEST_ID, operation, arguments, ttl_ms, 0, actor, reason))
        return _ended_with(over_the_wire(effects.answers[-1][1]))

    def silence(self, *, of_broker: bool = False) -> str:
        return "The harness is still running handlers."

    def close(self) -> None:
        """It holds no connection."""

    def _follow(self, question: Question, inquiry: Inquiry) -> None:
        """Passes on what the shard tells a watcher, until the inquiry ends."""
        request_id = token_hex(12)

        def pass_on(effects: Effects) -> None:
            for _, reply in effects.replies:
                if reply.request_id == request_id:
                    inquiry.note(over_the_wire(reply))

        def stop(_: object) -> None:
            self._shard.observers.remove(pass_on)
            self._runner.watchers -= 1

        self._shard.observers.append(pass_on)
        self._runner.watchers += 1
        inquiry.add_done_callback(stop)
        self._shard.step(question.as_request(request_id, _REPLY_TO))

    async def _adrain_and_answer(self, question: Question, inquiry: Inquiry) -> None:
        with suppress(InvalidStateError):  # whoever waited has given up
            try:
                await self._runner.adrain(raise_errors=False)
            except Exception as error:
                inquiry.set_exception(error)
            else:
                self._answer(question, inquiry)

    def _answer(self, question: Question, inquiry: Inquiry) -> None:
        self._runner.tell_progress()
        # After a drain a status says all that a result would, and leaves no watcher behind.
        ask = "status" if question.ask in ("result", "watch") else question.ask
        request = question._replace(ask=ask).as_request(_REQUEST_ID, _REPLY_TO)
        reply: Reply = over_the_wire(self._shard.step(request).replies[-1][1])
        inquiry.note(reply)
        if reply.job is None or question.is_settled_by(reply):
            inquiry.set_result(reply)
        else:
            inquiry.set_exception(Unavailable(self._why_unfinished(reply.job)))

    def _why_unfinished(self, job: JobView) -> str:
        if job.waiting_for is not None:
            return (
                f"Flow {job.id} has no result yet: it waits for "
                f"{', '.join(map(repr, job.waiting_for)) or 'its children'}. "
                "The harness never waits: send the signal, or call advance(), first."
            )
        why = f"Job {job.id} has no result yet: it is {job.state}"
        if job.state == "retrying" and job.errors:
            why += f" after {job.errors[-1].type}: {job.errors[-1].message}"
        elif job.reason:
            why += f" ({job.reason})"
        if (wait_ms := (job.ready_at or 0) - self._shard.now) > 0:
            return f"{why}. The harness never waits: call advance({describe(wait_ms)!r}) first."
        return f"{why}. The harness never waits: app.admin.job(id).waits says what holds it back."


def _ended_with(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future
