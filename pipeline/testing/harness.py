"""`Harness`, which runs an app's jobs in a test."""

import os
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self, TypeVar, cast

from msgspec.structs import replace

from pipeline.admin.schedule_clashes import refuse_clashes
from pipeline.app import App
from pipeline.base.checks import check_flag
from pipeline.base.durations import Duration, describe, instant_ms, to_datetime, to_milliseconds
from pipeline.base.errors import invalid_option, suggestion
from pipeline.base.event_loop import call_hook
from pipeline.blobs import BlobStore
from pipeline.catalog import Catalog
from pipeline.client.sender import Admission, new_send_id
from pipeline.errors import InvalidOption, PipelineError, SetupError, error_for
from pipeline.kinds.decisions import Cancel, Decision, Fail, Retry, Snooze
from pipeline.kinds.job_info import JobInfo
from pipeline.kinds.kind import Kind
from pipeline.kinds.prepared import PreparedJob
from pipeline.kinds.schedules import with_app_schedules
from pipeline.policies import PolicyFile, load_policy_file, merged
from pipeline.testing.link import LocalLink
from pipeline.testing.matching import FoundJob, HarnessJobs, Wanted, listing
from pipeline.testing.runner import OneJobWorker, Runner, acall_test_hook
from pipeline.testing.shard import LocalShard
from pipeline_state.records.commands import Outcome
from pipeline_state.records.policies import Policies

R = TypeVar("R")
KindOrType = Kind[..., Any] | str

_NO_FILE = PolicyFile(Path("pipeline.toml"), Policies())

_NO_WAIT: dict[str, Any] = dict.fromkeys(("delay_ms", "ready_at", "expires_in_ms", "expires_at", "batch"))


class _Parts(NamedTuple):
    shard: LocalShard
    runner: Runner
    jobs: HarnessJobs
    link: LocalLink
    blobs: BlobStore | None


class Harness:
    """While it is open, the app's jobs stay in memory, and run only when the test says so.

    `config` is a policy file. The clock stands at `now`, by default the time of opening, until `advance`.
    Entering runs the app's start-up hooks, and leaving its shutdown hooks.
    With `replay`, a flow's handler starts again after each new entry, to show code that is unsafe to repeat.
    """

    def __init__(
        self,
        app: App,
        config: str | os.PathLike[str] | None = None,
        *,
        now: datetime | None = None,
        replay: bool = False,
    ) -> None:
        if not isinstance(app, App):
            raise invalid_option("Harness(app)", "an App", app)
        self._app, self._catalog, self._config = app, app._catalog, config
        self._start_at = None if now is None else instant_ms("now", now)
        self._replays = check_flag("replay", replay)
        self._opened: _Parts | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with self._open() as cleanup:
            for hook in self._catalog.on_startup:
                call_hook(hook)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_exception: object) -> None:
        with self._cleanup:
            for hook in self._catalog.on_shutdown:
                call_hook(hook)

    async def __aenter__(self) -> Self:
        with self._open() as cleanup:
            for hook in self._catalog.on_startup:
                await acall_test_hook(self._catalog, hook)
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *_exception: object) -> None:
        with self._cleanup:
            for hook in self._catalog.on_shutdown:
                await acall_test_hook(self._catalog, hook)

    @property
    def now(self) -> datetime:
        return to_datetime(self._parts.shard.now)

    def advance(self, duration: Duration) -> None:
        """Moves the clock. Jobs fall due, expire and are forgotten, but none runs until the next drain."""
        self._parts.shard.advance(to_milliseconds("advance", duration))

    def apply(self, config: str | os.PathLike[str], *, prune: bool = False) -> None:
        """Changes the policies, as `pipeline config apply` does."""
        self._adopt(load_policy_file(config), prune=prune)

    def drain(self, *, raise_errors: bool = True) -> int:
        """Runs all that is due, and whatever that enqueues. Returns the number of runs.

        A handler's error is recorded as usual, and then raised. `Retry`, `Snooze`, `Fail` and `Cancel`
        are not errors.
        """
        return self._parts.runner.drain(raise_errors=raise_errors)

    async def adrain(self, *, raise_errors: bool = True) -> int:
        """Runs all that is due, as `drain` does. Async handlers and hooks run on the caller's event loop."""
        return await self._parts.runner.adrain(raise_errors=raise_errors)

    def run(self, job: PreparedJob[R], *, attempts: int = 0) -> R:
        """Runs one job once, now, as if it had had `attempts` already. It is neither stored nor retried.

        Returns its result, or raises its error or its decision. Jobs that it enqueues wait for a drain.
        """
        job = self._app._sender.hooked(_checked(job, attempts))
        single = _SingleRun(job, attempts, self._parts.link, self._catalog, self._parts.blobs)
        single.worker.execute(single.run)
        return cast(R, single.result())

    async def arun(self, job: PreparedJob[R], *, attempts: int = 0) -> R:
        job = await self._app._sender.ahooked(_checked(job, attempts))
        single = _SingleRun(job, attempts, self._parts.link, self._catalog, self._parts.blobs)
        await single.worker.aexecute(single.run)
        return cast(R, single.result())

    def enqueued(self, kind: KindOrType | None = None, /, **arguments: object) -> list[JobInfo]:
        """The unfinished jobs of a kind or a type that have these arguments, oldest first."""
        return [found.job for found in self._find(Wanted(self._catalog, kind, arguments))]

    def assert_enqueued(self, kind: KindOrType, /, **arguments: object) -> JobInfo:
        """Fails unless such a job is unfinished. Returns the oldest, for checks of its queue or time."""
        __tracebackhide__ = True
        wanted = Wanted(self._catalog, kind, arguments)
        if not (found := self._find(wanted)):
            raise AssertionError(f"Expected {wanted} to be enqueued. {self._parts.jobs.describe(wanted)}")
        return found[0].job

    def assert_not_enqueued(self, kind: KindOrType, /, **arguments: object) -> None:
        __tracebackhide__ = True
        wanted = Wanted(self._catalog, kind, arguments)
        if found := self._find(wanted):
            raise AssertionError(f"Expected {wanted} not to be enqueued. Found:{listing(found)}")

    @property
    def _parts(self) -> _Parts:
        if self._opened is None:
            raise SetupError("The harness is not open. Use it as in `with Harness(app) as jobs:`.")
        return self._opened

    def _find(self, wanted: Wanted) -> list[FoundJob]:
        return [found for found in self._parts.jobs.unfinished() if wanted.matches(found)]

    def _adopt(self, file: PolicyFile, *, prune: bool) -> None:
        shard = self._parts.shard
        old = shard.state.policies.policies
        new = merged(old, file, prune=prune, settings=self._app.settings)
        refuse_clashes(self._app.admin._fan_out(), None, old, new)
        shard.adopt(new)

    def _open(self) -> ExitStack:
        connection = self._app._connection
        if self._opened is not None:
            raise SetupError("The harness is open already. For a fresh start inside it, make another.")
        with ExitStack() as cleanup:
            blobs = None
            if connection.settings.blob_store is not None:  # a test must not write to the real one
                blobs = BlobStore(cleanup.enter_context(TemporaryDirectory(prefix="pipeline-blobs-")))
            shard = LocalShard(self._start_at)
            runner = Runner(shard, self._catalog, blobs, replays=self._replays)
            jobs = HarnessJobs(shard, self._catalog, blobs)
            link = LocalLink(shard, runner, blobs, connection.settings.blob_threshold_bytes)
            cleanup.callback(setattr, self, "_opened", None)
            cleanup.callback(setattr, connection, "substitute", connection.substitute)
            self._opened, connection.substitute = _Parts(shard, runner, jobs, link, blobs), link
            file = _NO_FILE if self._config is None else load_policy_file(self._config)
            self._adopt(with_app_schedules(file, self._catalog.schedules), prune=False)
            return cleanup.pop_all()


def _checked(job: object, attempts: object) -> PreparedJob[Any]:
    if not isinstance(job, PreparedJob):
        raise invalid_option("run", "a prepared job", job, "Use kind.prepare(...).")
    if type(attempts) is not int or not 0 <= attempts < 2**31:
        raise invalid_option("attempts", "how many have finished before this run, 0 or more", attempts)
    return job


class _SingleRun:
    """One run of one job, apart from the harness's other jobs, and with nothing stored."""

    def __init__(
        self, job: PreparedJob[Any], attempts: int, link: LocalLink, catalog: Catalog, blobs: BlobStore | None
    ) -> None:
        if job.type not in catalog.kinds:
            cure = suggestion(job.type, catalog.kinds) or "Import the module that declares it."
            raise InvalidOption(f"The app has no kind of type {job.type!r}. {cure}")
        self._kind = catalog.kinds[job.type]
        shard = LocalShard(link.now_ms())
        shard.adopt(link.policies().policies)
        record = Admission(link).admit(job._record, new_send_id())
        for refused in shard.step(replace(record, **_NO_WAIT)).refused:
            if refused.fact.rejection is not None:
                raise error_for(refused.fact.rejection)
        self.worker = OneJobWorker(shard, catalog, blobs)
        if (run := self.worker.take()) is None:
            raise PipelineError(f"The policies in force let no job of type {job.type!r} start.")
        run.job = replace(run.job, attempts=attempts)
        self.run = run

    def result(self) -> Any:
        if self.worker.raised is not None:
            raise self.worker.raised
        assert self.worker.outcome is not None  # only a timeout can stop it, and that is raised
        if self.worker.outcome.outcome == "suspended":
            raise PipelineError(
                f"The flow {self._kind.type!r} suspended, and `run` runs a job only once. "
                "Enqueue it, and call result() on its handle."
            )
        if self.worker.outcome.outcome != "completed":
            raise _returned_decision(self.worker.outcome)
        return self._kind._signature.decode_result(self.worker.outcome.result)


def _returned_decision(outcome: Outcome) -> Decision:
    """Returning a decision means the same as raising it, so a test sees both alike."""
    match outcome.outcome:
        case "snoozed" if outcome.ready_at is not None:
            return Snooze(to_datetime(outcome.ready_at))
        case "snoozed":
            return Snooze(describe(outcome.delay_ms or 0))
        case "cancelled":
            return Cancel(outcome.reason or "")
        case "failed":
            return Retry(None if outcome.delay_ms is None else describe(outcome.delay_ms))
    return Fail(outcome.error.message if outcome.error else "")
