"""The object that an application declares its kinds on, and enqueues through."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, get_args

from pipeline.base.checks import check_choice, check_name
from pipeline.base.durations import Duration
from pipeline.base.errors import invalid_option
from pipeline.catalog import Catalog
from pipeline.client.bulk import send_bulk
from pipeline.client.connection import Connection
from pipeline.client.handles import Handle
from pipeline.client.sender import JobSender
from pipeline.current import running_job_id
from pipeline.errors import InvalidOption
from pipeline.kinds.kind import KindDecorator
from pipeline.kinds.options import JobOptions, KindOptions, UnknownArguments
from pipeline.kinds.prepared import PreparedJob, prepare_from_json, prepare_untyped

if TYPE_CHECKING:
    from pipeline.admin import Admin
    from pipeline.client.link import Link
    from pipeline.client.schedules import Schedules
    from pipeline.settings import Settings
    from pipeline_state.records.policies import QueuePolicy

R = TypeVar("R")
Hook = TypeVar("Hook", bound=Callable[..., object])


class App:
    """Holds an application's kinds and hooks, and enqueues its jobs.

    Settings come from the environment, and keywords override them. It connects at its first use.
    One app is safe across threads, event loops and `fork()`, and holds one producer.
    `unknown_arguments` is the default for the kinds' option of that name.
    """

    def __init__(self, *, unknown_arguments: UnknownArguments = "ignore", **settings: Any) -> None:
        check_choice("unknown_arguments", unknown_arguments, get_args(UnknownArguments))
        self._connection = connection = Connection(settings)
        # The link is looked up at each call: it changes after a fork, and under the harness.
        self._catalog = Catalog(
            policies=lambda **options: connection.link.policies(**options),  # noqa: PLW0108
            unknown_arguments=unknown_arguments,
        )
        self._sender = JobSender(self._connection, self._catalog)

    def job(self, type: str, /, **options: Unpack[KindOptions]) -> KindDecorator:
        """Declares a kind. Stored jobs carry `type`, so keep it when you rename the function."""
        return KindDecorator(self._sender, type, options, self._catalog.register)

    def flow(self, type: str, /, **options: Unpack[KindOptions]) -> KindDecorator:
        """Declares a kind whose handler has steps, children, sleeps and signals, from `current_flow()`."""
        return KindDecorator(self._sender, type, options, self._catalog.register, is_flow=True)

    def prepare(self, type: str, payload: object = None, **options: Unpack[JobOptions]) -> PreparedJob[Any]:
        """A job with no kind: `payload` is a JSON value or a `Payload`. Nothing is sent."""
        return prepare_untyped(self._sender, type, payload, options)

    def from_json(self, text: str | bytes) -> PreparedJob[Any]:
        """The job that `to_json()` wrote, with its id and options. Nothing is sent."""
        return prepare_from_json(self._sender, text)

    def enqueue(self, type: str, payload: object = None, **options: Unpack[JobOptions]) -> Handle[Any]:
        """Sends a job with no kind, and returns once the broker has it."""
        return self._sender.send(self.prepare(type, payload, **options))

    async def aenqueue(self, type: str, payload: object = None, **options: Unpack[JobOptions]) -> Handle[Any]:
        return await self._sender.asend(self.prepare(type, payload, **options))

    def enqueue_many(self, jobs: Iterable[PreparedJob[R]], atomic: bool = False) -> Sequence[Handle[R]]:
        """Sends jobs as it iterates. If `atomic`, they share one queue, and all are stored or none."""
        return send_bulk(self._sender, jobs, atomic=atomic)

    async def aenqueue_many(
        self, jobs: Iterable[PreparedJob[R]], atomic: bool = False
    ) -> Sequence[Handle[R]]:
        """Like `enqueue_many`. It iterates over `jobs` in another thread."""
        loop = asyncio.get_running_loop()
        return await asyncio.to_thread(send_bulk, self._sender, jobs, atomic=atomic, loop=loop)

    def schedule(
        self,
        name: str,
        job: PreparedJob[Any],
        *,
        cron: str | None = None,
        every: Duration | None = None,
        zone: str = "UTC",
        skip_missed: bool = False,
        skip_overlap: bool = False,
    ) -> None:
        """Declares a recurring job. It takes effect when `pipeline config apply --app` publishes it.

        After an outage it fires once, unless `skip_missed`. With `skip_overlap`, a tick makes no job while
        the last one is unfinished. Each job has a new id, and its `scheduled_for` is its tick.
        Call it as the app is imported. For a schedule that is made later, use `app.schedules.put`.
        """
        from pipeline.kinds.schedules import schedule_entry, warn_if_late

        flags = {"skip_missed": skip_missed, "skip_overlap": skip_overlap}
        entry = schedule_entry(name, job, cron, every, zone, flags)
        warn_if_late(name, is_in_use=self._connection.is_open or running_job_id() is not None)
        if self._catalog.schedules.setdefault(name, entry) is not entry:
            raise InvalidOption(
                f"Two schedules have the name {name!r}. Rename one. To make or replace a schedule "
                "while the program runs, call app.schedules.put."
            )

    @cached_property
    def schedules(self) -> Schedules:
        """The schedules that are made at run time: `put`, `get` and `delete`."""
        from pipeline.client.schedules import Schedules

        return Schedules(self._connection)

    def handle(self, queue: str, id: str) -> Handle[Any]:
        """The handle of a job that was enqueued elsewhere. Its result comes back as JSON values."""
        return Handle(self._connection, check_name("queue", queue), check_name("id", id))

    def policy(self, queue: str) -> QueuePolicy:
        """The limits in force for a queue."""
        return self._link.policies(fresh=True).for_queue(check_name("queue", queue))

    @cached_property
    def admin(self) -> Admin:
        """Does what the `pipeline` command does."""
        from pipeline.admin import Admin

        return Admin(self._connection)

    @property
    def settings(self) -> Settings:
        return self._connection.settings

    def close(self) -> None:
        """Drops the connections, which a later use makes again. A process that is ending need not call it."""
        self._connection.close()

    def on_startup(self, hook: Hook) -> Hook:
        """Registers a hook that runs in each process that runs handlers, before its first job."""
        self._catalog.on_startup.append(_checked("on_startup", hook, arguments=0))
        return hook

    def on_shutdown(self, hook: Hook) -> Hook:
        """Registers a hook that runs in each process that runs handlers, after its last job."""
        self._catalog.on_shutdown.append(_checked("on_shutdown", hook, arguments=0))
        return hook

    def around_job(self, hook: Hook) -> Hook:
        """Registers a generator that takes the job and yields once. The handler's error is raised there."""
        generator = _checked("around_job", hook, arguments=1)
        if inspect.isasyncgenfunction(generator):
            self._catalog.around_job.append(asynccontextmanager(generator))
        elif inspect.isgeneratorfunction(generator):
            self._catalog.around_job.append(contextmanager(generator))
        else:
            raise invalid_option("around_job", "a generator", hook, "Put `yield` where the job should run.")
        return hook

    def before_enqueue(self, hook: Hook) -> Hook:
        """Registers a hook that takes each `PreparedJob`, and returns it or a changed copy."""
        self._catalog.before_enqueue.append(_checked("before_enqueue", hook, arguments=1))
        return hook

    def on_dead(self, hook: Hook) -> Hook:
        """Registers a hook that workers give the `JobInfo` of each dead letter, at least once."""
        self._catalog.on_dead.append(_checked("on_dead", hook, arguments=1))
        return hook

    @property
    def _link(self) -> Link:
        return self._connection.link

    def _configure(self, **settings: Any) -> None:
        """Lays a command's flags over the keywords in the code."""
        self._connection.configure(settings)


def _checked(name: str, hook: Callable[..., Any], *, arguments: int) -> Callable[..., Any]:
    try:
        inspect.signature(hook).bind(*range(arguments))
    except (TypeError, ValueError):
        expected = "a function that takes the job" if arguments else "a function with no parameters"
        raise invalid_option(name, expected, hook) from None
    return hook
