"""`app.admin`: reads and changes queues, jobs, schedules and policies."""

import getpass
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import blake2b
from secrets import token_hex
from typing import Any, Self, Unpack

from msgspec import structs

from pipeline.admin import views
from pipeline.admin.budgets import BudgetInfo, budget_page
from pipeline.admin.changes import carry_out, change_request
from pipeline.admin.diagnosis import Diagnosis
from pipeline.admin.fan_out import FanOut
from pipeline.admin.filters import ChangeOptions, Filters, Priority, job_filter
from pipeline.admin.jobs import (
    find_entry,
    find_job,
    job_page,
    member_page,
    newest_page,
    queue_of_job,
    read_payload,
)
from pipeline.admin.policy_versions import PolicyVersion, note_version, read_versions
from pipeline.admin.rejections import rejection_page
from pipeline.admin.results import (
    Changes,
    EntryInfo,
    ErrorGroup,
    Finding,
    JobDetails,
    ListedJob,
    MemberInfo,
    Page,
    PolicyChanges,
    QueueInfo,
    QueueNotFound,
    RejectionInfo,
    WorkerInfo,
)
from pipeline.admin.schedule_clashes import refuse_clashes
from pipeline.admin.schedules import (
    ask_about,
    is_declared,
    queue_of_run_time,
    schedule_page,
    without_schedule,
)
from pipeline.base.checks import check_count, check_flag, check_name
from pipeline.base.durations import Duration, to_seconds
from pipeline.base.errors import suggestion
from pipeline.client.connection import Connection
from pipeline.client.handles import Handle
from pipeline.client.kafka_link import KafkaLink
from pipeline.client.schedules import ScheduleInfo, ask
from pipeline.errors import InvalidOption, SetupError, UnknownQueue
from pipeline.kafka.config_writer import change_policies, within_cluster
from pipeline.kafka.namespace import Namespace
from pipeline.kinds.events import Event, check_flow_name
from pipeline.kinds.options import JOB_OPTIONS, check_options
from pipeline.kinds.values import Backoff, Retention
from pipeline.policies import PolicyFile, differences, load_policy_file, merged
from pipeline_state.records import answers, requests
from pipeline_state.records.commands import Signal
from pipeline_state.records.messages import RejectedRecord
from pipeline_state.records.policies import Policies
from pipeline_state.records.schedules import ScheduleRequest

PolicySource = str | os.PathLike[str] | PolicyFile

_ITERATION_PAGE_JOBS = 500
_LOOK_AGAIN_SECONDS = 0.1


@dataclass(frozen=True)
class Admin:
    """Every method blocks, and is safe across threads. In async code, use `asyncio.to_thread`.

    If no processor answers, a method raises `Unavailable`. If only some shards do, a listing's `Page` names
    the others, while counts and changes raise `Incomplete`.
    """

    _connection: Connection
    _actor: str | None = None
    _timeout_ms: int = 5_000

    def using(self, *, actor: str | None = None, timeout: float | Duration | None = None) -> Self:
        """A copy that history knows as `actor`, not as your user, or that gives a shard longer than 5 s."""
        seconds = to_seconds("timeout", timeout)
        return replace(
            self,
            _actor=self._actor if actor is None else check_name("actor", actor),
            _timeout_ms=self._timeout_ms if seconds is None else min(int(seconds * 1000), 2**31 - 1),
        )

    def queues(self) -> Page[QueueInfo]:
        fan_out = self._fan_out()
        pages = fan_out.ask_all(fan_out.homes(None), requests.ListQueues())
        found = [views.queue_info(queue, shard) for shard, page in pages for queue in page.queues]
        return fan_out.page(sorted(found, key=lambda queue: queue.name))

    def queue(self, name: str) -> QueueInfo:
        """One queue. Raises `QueueNotFound`, as do the methods that change a queue."""
        if (found := self._find_queue(check_name("queue", name))) is None:
            raise self._no_queue(name)
        return found

    def pause_queue(self, name: str, *, reason: str | None = None) -> QueueInfo:
        """No more of its jobs start. Enqueues are still taken, and jobs that workers have go on."""
        return self._change_queue(requests.PauseQueue(queue=name), reason)

    def resume_queue(self, name: str, *, reason: str | None = None) -> QueueInfo:
        return self._change_queue(requests.ResumeQueue(queue=name), reason)

    def purge_queue(
        self,
        name: str,
        *,
        dry_run: bool = False,
        reason: str | None = None,
        progress: Callable[[Changes], object] | None = None,
    ) -> Changes:
        """Deletes its scheduled, ready and retrying jobs, but no flow that has begun."""
        request = requests.PurgeQueue(queue=name, dry_run=check_flag("dry_run", dry_run))
        return carry_out(self._fan_out(reason), [self.queue(name).shard], request, progress)

    def delete_queue(self, name: str, *, reason: str | None = None, wait: float | Duration = "1m") -> bool:
        """Closes it, and deletes all its jobs. Returns False if that still goes on, unaided, after `wait`."""
        deadline = time.monotonic() + (to_seconds("wait", wait) or 0)
        self._change_queue(requests.DeleteQueue(queue=name), reason)
        while (queue := self._find_queue(name)) is not None and queue.closing:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_LOOK_AGAIN_SECONDS)
        return True

    def workers(self, queue: str | None = None) -> Page[WorkerInfo]:
        fan_out = self._fan_out()
        shards = fan_out.homes(None if queue is None else [check_name("queue", queue)])
        pages = fan_out.ask_all(shards, requests.ListWorkers(queue=queue))
        found = [views.worker_info(worker) for _, page in pages for worker in page.workers]
        return fan_out.page(sorted(found, key=lambda worker: (worker.queue, worker.id)))

    def job(self, id: str, queue: str | None = None) -> JobDetails:
        """One job, why it waits, and a flow's entries. Raises `JobNotFound`, or the id's rejection."""
        queue = None if queue is None else check_name("queue", queue)
        return find_job(self._fan_out(), check_name("id", id), queue)

    def payload(self, id: str, queue: str | None = None) -> bytes:
        """A job's payload as it was sent, for one so large that `job` omits it."""
        job = self.job(id, queue)
        return read_payload(self._fan_out(), job.id, job.queue)

    def entry(self, id: str, name: str, queue: str | None = None) -> EntryInfo:
        """One entry of a flow, with its value even if `job` omits that. Raises `EntryNotFound`."""
        fan_out = self._fan_out()
        name, queue = check_name("entry", name), queue_of_job(fan_out, check_name("id", id), queue)
        return find_entry(fan_out, requests.ShowEntry(id=id, queue=queue, name=name))

    def members(
        self,
        id: str,
        name: str,
        queue: str | None = None,
        *,
        failed: bool = False,
        limit: int = 100,
        cursor: str | None = None,
        scan_for: float | Duration | None = None,
    ) -> Page[MemberInfo]:
        """A page of the children in one entry of a flow. With `failed`, only those that have failed."""
        fan_out = self._fan_out()
        request = requests.ListMembers(
            id=check_name("id", id),
            name=check_name("entry", name),
            failed=check_flag("failed", failed),
            limit=check_count("limit", limit),
            cursor=None if cursor is None else check_name("cursor", cursor),
            queue=queue_of_job(fan_out, id, queue),
        )
        return member_page(fan_out, request, to_seconds("scan_for", scan_for))

    def jobs(
        self,
        *,
        limit: int = 100,
        cursor: str | None = None,
        newest: bool = False,
        scan_for: float | Duration | None = None,
        **filters: Unpack[Filters],
    ) -> Page[ListedJob]:
        """One page, by queue and state. It is full unless it is the last, or has taken `scan_for`.

        With `newest`, the newest job is first, and pages miss or repeat no job whose state changes.
        """
        wanted, scan_seconds = job_filter(filters), to_seconds("scan_for", scan_for)
        read = newest_page if check_flag("newest", newest) else job_page
        return read(self._fan_out(), wanted, check_count("limit", limit), cursor, scan_seconds)

    def iter_jobs(self, *, newest: bool = False, **filters: Unpack[Filters]) -> Iterator[ListedJob]:
        """Every match, fetched as needed. Unless `newest`, one that changes may be missed or repeated."""
        wanted, fan_out = job_filter(filters), self._fan_out()
        read = newest_page if check_flag("newest", newest) else job_page
        page = read(fan_out, wanted, _ITERATION_PAGE_JOBS, None, 1)
        yield from page
        while page.cursor is not None:
            page = read(fan_out, wanted, _ITERATION_PAGE_JOBS, page.cursor, 1)
            yield from page
        fan_out.require_all()

    def count(self, **filters: Unpack[Filters]) -> int:
        wanted, fan_out = job_filter(filters), self._fan_out()
        pages = fan_out.ask_all(fan_out.homes_of(wanted), requests.CountJobs(filter=wanted))
        count = sum(page.count for _, page in pages)
        fan_out.require_all(count)
        return count

    def errors(self, **filters: Unpack[Filters]) -> Page[ErrorGroup]:
        """Retrying and dead jobs, grouped by queue, type and latest error. The largest group is first."""
        wanted, fan_out = job_filter(filters), self._fan_out()
        groups: dict[tuple[str, str, str], answers.ErrorGroup] = {}
        for _, page in fan_out.ask_all(fan_out.homes_of(wanted), requests.GroupErrors(filter=wanted)):
            for group in page.groups:
                key = (group.queue, group.job_type, group.error_type)
                groups[key] = groups[key] + group if key in groups else group
        keys = sorted(groups, key=lambda key: (-groups[key].count, key))
        return fan_out.page(views.copied(ErrorGroup, groups[key]) for key in keys)

    def retry(self, **options: Unpack[ChangeOptions]) -> Changes:
        """Gives dead and cancelled jobs a fresh set of attempts."""
        return self._change_jobs(requests.RetryJobs, options)

    def cancel(self, **options: Unpack[ChangeOptions]) -> Changes:
        """Cancels unfinished jobs, and dead ones that hold their key. Those that have run are rolled back."""
        return self._change_jobs(requests.CancelJobs, options)

    def delete(self, **options: Unpack[ChangeOptions]) -> Changes:
        """Removes jobs in any state, with no rollback."""
        return self._change_jobs(requests.DeleteJobs, options)

    def run_now(self, **options: Unpack[ChangeOptions]) -> Changes:
        """Ends the wait of scheduled and retrying jobs."""
        return self._change_jobs(requests.RunJobsNow, options)

    def edit(
        self,
        *,
        priority: Priority | None = None,
        at: datetime | None = None,
        max_attempts: int | None = None,
        backoff: Backoff | None = None,
        retention: Retention | None = None,
        **options: Unpack[ChangeOptions],
    ) -> Changes:
        """Sets what is given on the jobs that match."""
        given = {"priority": priority, "at": at, "max_attempts": max_attempts}
        edits = check_options(given | {"backoff": backoff, "retention": retention}, JOB_OPTIONS)
        if all(value is None for value in edits.values()):
            raise InvalidOption(f"There is nothing to edit. Give one or more of {', '.join(edits)}.")
        edits |= {"backoff": backoff and backoff._policy, "retention": retention and retention._policy}
        return self._change_jobs(requests.EditJobs, options, ready_at=edits.pop("at"), **edits)

    def signal(
        self,
        id: str,
        event: str,
        value: object = None,
        *,
        queue: str | None = None,
        reason: str | None = None,
        signal_id: str | None = None,
    ) -> bool:
        """Sends a flow a JSON value, which only its `receive` checks. It raises as `Handle.signal` does.

        Returns False if the flow had already accepted a signal with this `signal_id`.
        """
        untyped: Event[Any] = Event(check_flow_name("event", event), Any)
        payload, reason = untyped._write(value), None if reason is None else check_name("reason", reason)
        queue = queue_of_job(self._fan_out(), check_name("id", id), queue)
        signal = Signal(
            queue=queue,
            job_id=id,
            event=untyped.name,
            payload=payload,
            id=token_hex(12) if signal_id is None else _own_id(id, check_name("signal_id", signal_id)),
            actor=self._actor or user_name(),
            reason=reason,
        )
        return not Handle(self._connection, queue, id)._signal(signal, self._timeout_ms / 1000).duplicate

    def rejected(
        self,
        *,
        queue: str | None = None,
        type: str | None = None,
        id: str | None = None,
        reason: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[RejectionInfo]:
        """What processors have refused, newest first. Filters take any letter case.

        `reason` is an error's name, such as "QueueFull".
        """

        def is_wanted(record: RejectedRecord) -> bool:
            actual = (record.queue, record.type, record.job_id, record.rejection.reason)
            pairs = zip((queue, type, id, reason), actual, strict=True)
            return all(asked is None or asked.casefold() == (own or "").casefold() for asked, own in pairs)

        return rejection_page(self._namespace(), is_wanted, check_count("limit", limit), cursor)

    def budgets(self) -> Page[BudgetInfo]:
        return budget_page(self._fan_out(), self.policies())

    def schedules(
        self,
        *,
        prefix: str | None = None,
        queue: str | None = None,
        type: str | None = None,
        paused: bool | None = None,
        run_time: bool | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[ScheduleInfo]:
        """One page: the declared schedules by name, and then the run-time ones. `prefix` begins the name.

        With no `limit`, a page has all the declared ones, and 100 others.
        """
        texts = {"prefix": prefix or None, "queue": queue, "type": type}
        given: dict[str, Any] = {
            key: check_name(key, text) for key, text in texts.items() if text is not None
        }
        flags = {"paused": paused, "run_time": run_time}
        given |= {key: check_flag(key, flag) for key, flag in flags.items() if flag is not None}
        run_time, limit = given.pop("run_time", None), None if limit is None else check_count("limit", limit)
        wanted = requests.ScheduleFilter(**given)
        return schedule_page(self._fan_out(), self.policies(), wanted, run_time, limit, cursor)

    def schedule(self, name: str) -> ScheduleInfo:
        """One schedule. Raises `ScheduleNotFound`, as do the methods that change a schedule."""
        return ask_about(self._fan_out(), self.policies(), requests.ShowSchedule, name)

    def pause_schedule(self, name: str, *, reason: str | None = None) -> ScheduleInfo:
        return ask_about(self._fan_out(reason), self.policies(), requests.PauseSchedule, name)

    def resume_schedule(self, name: str, *, reason: str | None = None) -> ScheduleInfo:
        """Lets it tick again. The ticks of the pause are not made up."""
        return ask_about(self._fan_out(reason), self.policies(), requests.ResumeSchedule, name)

    def run_schedule(self, name: str, *, reason: str | None = None) -> ScheduleInfo:
        """Makes its job now: see `last_job_id` and `last_rejection`. Its next tick stays."""
        return ask_about(self._fan_out(reason), self.policies(), requests.RunSchedule, name)

    def delete_schedule(self, name: str, *, reason: str | None = None) -> None:
        """A declared one is taken out of the policies, and an apply that still declares it brings it back."""
        name, policies, actor = check_name("schedule", name), self.policies(), self._actor or user_name()
        reason = None if reason is None else check_name("reason", reason)
        if is_declared(policies, name):
            self._publish(lambda old: without_schedule(old, name, actor, reason))
            return
        queue_of_run_time(self._fan_out(), policies, name)  # it raises if there is none
        request = ScheduleRequest(schedule=name, action="delete", actor=actor, reason=reason)
        ask(self._connection, request, self._timeout_ms / 1000)

    def policies(self) -> Policies:
        """The policies as they were applied. `app.policy(queue)` gives what follows for one queue."""
        return self._connection.link.policies(fresh=True).policies

    def diff(self, file: PolicySource, *, prune: bool = False) -> PolicyChanges:
        """What `apply` would change."""
        loaded, old = _loaded(file), self.policies()
        new = merged(old, loaded, prune=prune, settings=self._connection.settings)
        refuse_clashes(self._fan_out(), self._namespace(), old, new)
        found = differences(old, within_cluster(self._namespace(), new))
        return PolicyChanges(version=old.version, differences=tuple(found))

    def apply(self, file: PolicySource, *, prune: bool = False, reason: str | None = None) -> PolicyChanges:
        """Publishes a policy file. Its entries replace their namesakes, and `prune` removes all others."""
        loaded = _loaded(file)
        actor, reason = self._actor or user_name(), None if reason is None else check_name("reason", reason)

        def change(old: Policies) -> Policies:
            new = merged(old, loaded, prune=prune, settings=self._connection.settings)
            refuse_clashes(self._fan_out(), self._namespace(), old, new)
            return old if new == old else structs.replace(new, applied_by=actor, applied_because=reason)

        return self._publish(change)

    def policy_versions(self) -> list[PolicyVersion]:
        """The last 50 versions of the policies, newest first: who published each, and what it changed."""
        return read_versions(self._namespace(), self.policies())

    def diagnose(self) -> list[Finding]:
        """What is wrong with Kafka, the topics, shards, queues and workers, each with its cure."""
        return list(Diagnosis(self).run())

    def _purge(self, **options: Unpack[ChangeOptions]) -> Changes:
        """For the dashboard, whose purge must keep to the jobs that it showed."""
        return self._change_jobs(requests.PurgeJobs, options)

    def _publish(self, change: Callable[[Policies], Policies]) -> PolicyChanges:
        replaced: list[Policies] = []

        def remembering(old: Policies) -> Policies:
            replaced.append(old)  # again after each race with another apply
            return change(old)

        new = change_policies(self._namespace(), remembering)
        changes = PolicyChanges(version=new.version, differences=tuple(differences(replaced[-1], new)))
        if new.version != replaced[-1].version:
            note_version(self._namespace(), new, changes)
        return changes

    def _fan_out(self, reason: str | None = None) -> FanOut:
        reason = None if reason is None else check_name("reason", reason)
        return FanOut(self._connection.link, self._timeout_ms, self._actor or user_name(), reason)

    def _namespace(self) -> Namespace:
        link = self._connection.link
        if not isinstance(link, KafkaLink):
            raise SetupError(
                "This needs Kafka. The harness takes policies as `config`, and raises rejections."
            )
        link.wait()
        return link.namespace

    def _find_queue(self, name: str) -> QueueInfo | None:
        shard, page = self._fan_out().ask_home(name, requests.ListQueues(queue=name))
        return views.queue_info(page.queues[0], shard) if page.queues else None

    def _no_queue(self, name: str) -> QueueNotFound:
        cure = suggestion(name, [queue.name for queue in self.queues()]) or "`pipeline queues` lists them."
        return QueueNotFound(f"There is no queue {name!r}. {cure}")

    def _change_queue(
        self, request: requests.PauseQueue | requests.ResumeQueue | requests.DeleteQueue, reason: str | None
    ) -> QueueInfo:
        try:
            shard, summary = self._fan_out(reason).ask_home(check_name("queue", request.queue), request)
        except UnknownQueue:
            raise self._no_queue(request.queue) from None
        return views.queue_info(summary, shard)

    def _change_jobs(
        self, operation: type[requests.ChangeJobs], options: Mapping[str, Any], **edits: Any
    ) -> Changes:
        request, fan_out = change_request(operation, options, **edits), self._fan_out(options.get("reason"))
        shards = fan_out.homes_of(request.filter)
        return carry_out(fan_out, shards, request, options.get("progress"), request.filter.ids or ())


def _own_id(job_id: str, signal_id: str) -> str:
    """A signal's id also addresses its reply, so two flows must not share one."""
    return blake2b(repr((job_id, signal_id)).encode(), digest_size=16).hexdigest()


def _loaded(file: PolicySource) -> PolicyFile:
    return file if isinstance(file, PolicyFile) else load_policy_file(file)


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"
