"""Jobs for a person to read: many as a table, or one in full, with a flow's entries and members."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from pipeline.admin import EntryInfo, JobDetails, MemberInfo
from pipeline.admin.flow_words import entry_state, group_counts, waited_for
from pipeline.cli.output import (
    Cell,
    as_json,
    cell,
    lines,
    local_time,
    relative,
    roughly,
    shortened,
    state_cell,
    table,
)
from pipeline.cli.tables import Table
from pipeline.kinds.job_info import ErrorInfo, JobInfo
from pipeline.kinds.values import Payload
from pipeline_state.records.lifecycle import FINISHED
from pipeline_state.records.priorities import NAMED_PRIORITIES

_PRIORITY_NAMES: dict[int | None, str] = {number: name for name, number in NAMED_PRIORITIES.items()}
_LONGEST_VALUE = 2000
_ENTRY_STYLES = {"completed": "green", "failed": "red", "timed_out": "yellow", "open": "blue"}
_TOO_LARGE = "its value is too large to list"


def job_table(jobs: Sequence[JobInfo]) -> Table:
    rows = [
        (
            job.id,
            job.queue,
            job.type,
            state_cell(job.state),
            job.attempts,
            relative(job.enqueued_at),
            _note(job),
        )
        for job in jobs
    ]
    headings = ("ID", "QUEUE", "TYPE", "STATE", "ATTEMPTS", "ENQUEUED", "NOTE")
    return table(headings, rows, wrap=["NOTE"], spare=["ENQUEUED", "ATTEMPTS"])


def job_page(job: JobDetails) -> RenderableType:
    grid = Grid.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in _fields(job):
        if value:
            grid.add_row(label, cell(value))
    latest = len(job.errors)
    entries = (Text(), _entry_table(job)) if job.entries else ()
    return Group(
        grid, *entries, *(_error(error, place == latest) for place, error in enumerate(job.errors, 1))
    )


def member_table(members: Sequence[MemberInfo]) -> Table:
    rows = [
        (
            str(member.index),
            member.id,
            member.queue,
            member.type,
            state_cell(member.state),
            shortened(member.problem or _listed(member.result, member.is_result_omitted) or ""),
        )
        for member in members
    ]
    headings = ("INDEX", "ID", "QUEUE", "TYPE", "STATE", "NOTE")
    return table(headings, rows, wrap=["NOTE"], spare=["TYPE", "QUEUE"], right=["INDEX"])


def progress_text(progress: tuple[int, int | None] | None, message: str | None = None) -> str | None:
    return progress and ": ".join(filter(None, (_out_of(*progress), message)))


def _out_of(count: int, most: int | None) -> str:
    return f"{count:,}" if most is None else f"{count:,} of {most:,}"


def _note(job: JobInfo) -> str:
    parts = [
        _wait(job),
        f"started {relative(job.started_at)}" if job.state == "running" else None,
        progress_text(job.progress, job.progress_message),
        job.cause if job.cause in ("expired", "worker_lost") else None,
        _headline(job.errors[-1]) if job.errors and job.state != "completed" else job.reason,
    ]
    return shortened(", ".join(filter(None, parts)), 80)


def _wait(job: JobInfo) -> str | None:
    if job.waiting_for is not None:
        return f"suspended for {waited_for(job.waiting_for)}"
    return f"due {relative(job.scheduled_for)}" if job.state in ("scheduled", "retrying") else None


def _fields(job: JobDetails) -> Iterator[tuple[str, Cell]]:
    asides = [job.cause, "rolling back" * job.rolling_back, "cancel requested" * job.cancel_requested]
    is_suspended, unread = job.waiting_for is not None, Counter(one.event for one in job.unread_signals)
    asides.append("suspended" * is_suspended)
    yield "Job", job.id
    yield "Type", job.type
    yield "Queue", job.queue
    yield "State", Text.assemble(state_cell(job.state), *(f" ({aside})" for aside in asides if aside))
    for place, wait in enumerate(job.waits):
        yield "" if place else "Waits", cell(wait.message, "yellow")
    yield "Unread signals", ", ".join(f"{event} ({count})" for event, count in unread.items())
    yield "Reason", job.reason
    yield "Priority", None if job.priority is None else _PRIORITY_NAMES.get(job.priority, str(job.priority))
    yield "Attempts", _out_of(job.attempts, job.max_attempts)
    yield "Snoozes", job.snoozes
    yield "Losses", job.losses
    yield "Progress", progress_text(job.progress, job.progress_message)
    yield "Key", job.key
    yield "Worker", job.worker
    yield "Parent", job.parent_id
    yield "Parent's entry", job.parent_entry
    yield "Enqueued", _time(job.enqueued_at)
    yield "Due", None if is_suspended or job.scheduled_for == job.enqueued_at else _time(job.scheduled_for)
    yield "Started", _time(job.started_at)
    yield "Finished", _time(job.finished_at)
    yield "Expires", _time(job.expires_at)
    yield "Kept until", _time(job.retain_until)
    yield "Custom", _value(job.custom or None)
    yield "Options", _value(job.options or None)
    yield "Payload", _payload(job)
    yield "Result", _value(job.result)
    yield "Too large", ", ".join(part.replace("_", " ") for part in job.omitted if part != "payload")
    yield "Also in", ", ".join(job.other_queues)


def _error(error: ErrorInfo, with_trace: bool) -> RenderableType:
    context = "" if error.finished_at is None else local_time(error.finished_at)
    if error.started_at and error.finished_at:
        context += f", after {roughly(error.finished_at - error.started_at)}"
    if error.worker:
        context += f", on {error.worker}"
    parts: list[RenderableType] = [Text(), cell(context.removeprefix(", "), "dim")]
    parts.append(lines(_headline(error), "red"))
    if with_trace and error.trace:
        parts.append(Padding(lines(error.trace.rstrip()), (0, 0, 0, 2), expand=False))
    return Group(*parts)


def _headline(error: ErrorInfo) -> str:
    return f"{error.type}: {error.message}" if error.message else error.type


def _payload(job: JobDetails) -> str | None:
    if not isinstance(job.payload, Payload) and (job.payload_size_bytes or 0) <= _LONGEST_VALUE:
        return _value(job.payload)
    return f"{job.payload_size_bytes:,} bytes of {job.encoding}, which --raw-payload writes out"


def _value(value: object) -> str | None:
    return None if value is None else shortened(as_json(value), _LONGEST_VALUE)


def _time(at: datetime | None) -> Text | None:
    return None if at is None else Text.assemble(local_time(at), (f" ({relative(at)})", "dim"))


def _entry_table(job: JobDetails) -> Table:
    rows = [_entry_row(entry, job.state in FINISHED) for entry in job.entries]
    headings = ("ENTRY", "SORT", "STATE", "BEGAN", "TOOK", "NOTE")
    return table(headings, rows, wrap=["NOTE"], spare=["BEGAN", "TOOK"])


def _entry_row(entry: EntryInfo, has_flow_ended: bool) -> tuple[Cell, ...]:
    is_over = entry.finished_at is not None or has_flow_ended
    end = entry.finished_at if is_over else datetime.now(UTC)
    deadline = None if is_over else relative(entry.until)
    parts = [
        entry.event and f"event {entry.event}",
        deadline and f"{'ends' if entry.sort == 'sleep' else 'times out'} {deadline}",
        entry.type and f"{entry.type} in {entry.queue}",
        group_counts(entry) if entry.sort == "group" else entry.job_id,
        shortened(entry.problem or _listed(entry.value, entry.is_value_omitted) or ""),
    ]
    return (
        entry.name,
        entry.sort,
        cell(entry_state(entry, has_flow_ended=has_flow_ended), _ENTRY_STYLES.get(entry.state, "")),
        relative(entry.started_at),
        None if end is None else roughly(end - entry.started_at),
        ", ".join(filter(None, parts)),
    )


def _listed(value: object, is_omitted: bool) -> str | None:
    return _TOO_LARGE if is_omitted else None if value is None else as_json(value)
