"""Puts a request to several shards at once, follows their cursors, and notes which stay silent."""

import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from pipeline.admin.results import Incomplete, Page
from pipeline.client.link import Link
from pipeline.errors import PipelineError, Rejected, Unavailable, error_for
from pipeline.wire.topics import home_shard
from pipeline_state.records.messages import Answer
from pipeline_state.records.requests import JobFilter, Operation

Body = TypeVar("Body")
T = TypeVar("T")


class _Asked(NamedTuple):
    shard: int
    request: Operation[Any]
    deadline: float


class FanOut:
    """One operation's requests. A request that is not answered in time lapses, and is never sent again."""

    def __init__(self, link: Link, timeout_ms: int, actor: str | None, reason: str | None = None) -> None:
        self._link, self._timeout_ms, self._actor, self._reason = link, timeout_ms, actor, reason
        self._missing: set[int] = set()
        self._has_heard = False

    def homes(self, queues: Iterable[str] | None) -> list[int]:
        """The shards of these queues, or all."""
        shards = self._link.shards
        return sorted(range(shards) if queues is None else {home_shard(queue, shards) for queue in queues})

    def homes_of(self, wanted: JobFilter) -> list[int]:
        return [] if [] in (wanted.ids, wanted.states, wanted.types) else self.homes(wanted.queues)

    def ask_home(
        self, queue: str, request: Operation[Body], absences: Mapping[str, type[PipelineError]] | None = None
    ) -> tuple[int, Body]:
        """The queue's shard, and its answer. `absences` has errors to raise for rejections, by reason."""
        try:
            answers = list(self.ask(dict.fromkeys(self.homes([queue]), request)))
        except Rejected as error:
            if absences and (absence := absences.get(getattr(error, "reason", ""))):
                raise absence(error.message) from None
            raise
        self.require_all()
        return answers[0]

    def ask_all(self, shards: Iterable[int], request: Operation[Body]) -> Iterator[tuple[int, Body]]:
        """Every page of every shard, as they come."""
        return self.ask(dict.fromkeys(shards, request), follow=True)

    def ask(
        self, requests: Mapping[int, Operation[Body]], *, follow: bool = False
    ) -> Iterator[tuple[int, Body]]:
        waiting = dict(self._send(shard, request) for shard, request in requests.items())
        try:
            while waiting:
                soonest = min(asked.deadline for asked in waiting.values())
                wait(waiting, max(0, soonest - time.monotonic()), FIRST_COMPLETED)
                for future, (shard, request, deadline) in list(waiting.items()):
                    if future.done():
                        del waiting[future]
                        body = self._read(future.result(), request)
                        yield shard, body
                        if follow and (cursor := getattr(body, "cursor", None)) is not None:
                            waiting.update([self._send(shard, replace(request, cursor=cursor))])
                    elif time.monotonic() >= deadline and future.cancel():
                        del waiting[future]
                        self._missing.add(shard)
        finally:
            for future in waiting:
                future.cancel()

    @property
    def missing_shards(self) -> tuple[int, ...]:
        return tuple(sorted(self._missing))

    def page(self, items: Iterable[T], cursor: str | None = None) -> Page[T]:
        """Makes a page that names the silent shards. Raises if all are, since it would pass for empty."""
        if not self._has_heard:
            self.require_all()
        problem = self._problem() if self._missing else None
        return Page(items, cursor=cursor, missing_shards=self.missing_shards, problem=problem)

    def require_all(self, partial: object = None) -> None:
        if self._missing and not self._has_heard:
            raise Unavailable(self._link.silence())
        if self._missing:
            raise Incomplete(self._problem(), missing_shards=self.missing_shards, partial=partial)

    def _problem(self) -> str:
        numbers = ", ".join(map(str, self.missing_shards))
        return (
            f"This leaves out the queues of shard{'s' * (len(self._missing) > 1)} {numbers}, which did not "
            "answer. A processor may be taking over: try again, or run `pipeline doctor`."
        )

    def _send(self, shard: int, request: Operation[Any]) -> tuple[Future[Answer], _Asked]:
        arguments = msgspec.json.encode(request).decode()
        future = self._link.control(
            shard,
            request.operation,
            arguments,
            actor=self._actor,
            reason=self._reason,
            ttl_ms=self._timeout_ms,
        )
        return future, _Asked(shard, request, time.monotonic() + self._timeout_ms / 1000)

    def _read(self, answer: Answer, request: Operation[Any]) -> Any:
        self._has_heard = True
        if (rejection := answer.rejection) is not None:
            if request.answer_of_older and rejection.message.startswith("this processor has no operation"):
                return request.answer_of_older
            if rejection.message.startswith(f"{request.operation}: Object contains unknown field"):
                rejection = replace(rejection, message=f"{rejection.message}: upgrade processors first")
            raise error_for(rejection)
        return msgspec.json.decode(answer.body or "", type=request.answer_type)
