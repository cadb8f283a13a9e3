"""Turns shards' answers into the records that users get."""

from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from msgspec import Struct, to_builtins
from msgspec.structs import asdict

from pipeline.admin import results
from pipeline.base.durations import to_datetime_or_none
from pipeline.kinds.job_info import parsed
from pipeline_state.records import answers
from pipeline_state.records.flows import LEFT_OUT, Ending, Entry
from pipeline_state.records.jobs import JobState
from pipeline_state.records.messages import JobView, RejectedRecord
from pipeline_state.records.options import JSON

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Result = TypeVar("Result", bound="DataclassInstance")


def copied(result: type[Result], answer: Struct, /, **given: Any) -> Result:
    """Fills a result from `given`, and the rest from the answer's fields of the same names."""
    for name in {field.name for field in fields(result)} - given.keys():
        value = getattr(answer, name)
        if name in ("at", "until") or name.endswith("_at"):
            value = to_datetime_or_none(value)
        given[name] = tuple(value) if isinstance(value, list) else value
    return result(**given)


def queue_info(queue: answers.QueueSummary, shard: int) -> results.QueueInfo:
    counts = {state: queue.counts.get(state, 0) for state in get_args(JobState)}
    return copied(results.QueueInfo, queue, shard=shard, **counts)


def worker_info(worker: answers.WorkerSummary) -> results.WorkerInfo:
    jobs = tuple(map(_worker_job, worker.running))
    return copied(results.WorkerInfo, worker, running=worker.running_count, jobs=jobs)


def listed_job(listed: answers.ListedJob) -> results.ListedJob:
    job = results.ListedJob._of(listed.job)
    if not (listed.omitted or listed.held_by or listed.holds_key):
        return job
    return replace(job, omitted=tuple(listed.omitted), held_by=listed.held_by, holds_key=listed.holds_key)


def job_details(view: JobView, shown: answers.ShownJob, other_queues: list[str]) -> results.JobDetails:
    return replace(
        results.JobDetails._of(view),
        omitted=tuple(shown.omitted),
        held_by=shown.held_by,
        holds_key=shown.holds_key,
        waits=tuple(copied(results.Wait, wait) for wait in shown.waits),
        options=to_builtins(shown.options) or {},
        encoding=view.encoding,
        payload_size_bytes=shown.payload_size_bytes,
        retain_until=to_datetime_or_none(shown.retain_until),
        rolling_back=shown.rolling_back,
        other_queues=tuple(other_queues),
        entries=() if view.journal is None else tuple(map(entry_info, reversed(view.journal.entries))),
        journal_size_bytes=None if view.journal is None else view.journal.size_bytes,
        unread_signals=tuple(copied(results.UnreadSignal, one) for one in shown.unread_signals),
        parent_queue=shown.parent_queue,
        parent_entry=shown.parent_entry,
    )


def entry_info(entry: Entry) -> results.EntryInfo:
    ending = entry.endings[0] if entry.sort == "child" and entry.endings else None
    value = entry.result if ending is None else ending.result
    return copied(
        results.EntryInfo,
        entry,
        value=parsed(value or None, JSON),
        is_value_omitted=value == LEFT_OUT,
        job_id=entry.job_id if ending is None else ending.job_id,
        problem=None if ending is None else _problem(ending),
    )


def member_info(member: answers.Member) -> results.MemberInfo:
    named: dict[str, Any] = {name: getattr(member, name) for name in ("index", "id", "queue", "type")}
    if (ending := member.ending) is None:
        return results.MemberInfo(**named, state="launched" if member.is_launched else "unlaunched")
    return results.MemberInfo(
        **named,
        state=ending.state,
        finished_at=to_datetime_or_none(ending.finished_at),
        result=parsed(ending.result or None, JSON),
        is_result_omitted=ending.result == LEFT_OUT,
        cause=ending.cause,
        problem=_problem(ending),
    )


def rejection_info(record: RejectedRecord) -> results.RejectionInfo:
    own = {name: value for name, value in asdict(record.rejection).items() if value is not None}
    return copied(
        results.RejectionInfo, record, reason=own.pop("reason"), message=own.pop("message"), fields=own
    )


def _worker_job(job: answers.WorkerJob) -> results.WorkerJob:
    progress = None if job.progress_done is None else (job.progress_done, job.progress_total)
    return copied(results.WorkerJob, job, progress=progress)


def _problem(ending: Ending) -> str | None:
    if ending.rejection is not None:
        return f"{ending.rejection.reason}: {ending.rejection.message}"
    if ending.state == "dead" and ending.error is not None and ending.cause not in ("expired", "worker_lost"):
        return ": ".join(filter(None, (ending.error.type, ending.error.message)))
    return ending.reason or (ending.cause and ending.cause.replace("_", " "))
