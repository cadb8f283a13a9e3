"""Shows one job, or lists, counts and groups those that meet a filter. Large parts are left out to fit."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from pipeline_state.commands.admin.call import MAX_ANSWER_BYTES, BadRequest, Call
from pipeline_state.commands.admin.filters import Matcher, error_type_of
from pipeline_state.commands.admin.flows import journal_page
from pipeline_state.commands.admin.waits import MOST_NAMED, held_by, is_dead_holder, waits_of
from pipeline_state.commands.admin.walk import Walk, newest_first
from pipeline_state.model.journals import journal_of, signals_of
from pipeline_state.model.receipts import is_rejected
from pipeline_state.model.views import job_view, live_view
from pipeline_state.records.answers import (
    CountPage,
    ErrorGroup,
    ErrorPage,
    JobPage,
    ListedJob,
    NewestPage,
    PayloadPart,
    ShownJob,
    Unread,
)
from pipeline_state.records.jobs import Job, JobError, Receipt
from pipeline_state.records.lifecycle import STATES
from pipeline_state.records.messages import JobView
from pipeline_state.records.rejections import quoted
from pipeline_state.records.requests import (
    CountJobs,
    GroupErrors,
    ListJobs,
    ListNewestJobs,
    ReadPayload,
    ShowJob,
)

MAX_SHOWN_BYTES = 512 * 1024
MAX_SHOWN_PAYLOAD_BYTES = MAX_ANSWER_BYTES
MAX_OTHER_QUEUES = 5

MAX_LISTED_BYTES = 8 * 1024


def show_job(call: Call, request: ShowJob) -> ShownJob:
    state = call.state
    # An id can be rejected from a queue that does not exist.
    names = call.queue_names(None) if request.queue is None else [request.queue]
    entries = [found for name in names if (found := state.entry(name, request.id)) is not None]
    if not entries:
        return ShownJob()
    first, *others = sorted(entries, key=lambda entry: (isinstance(entry, Receipt), is_rejected(entry)))
    shown = ShownJob(other_queues=[other.queue for other in others[:MAX_OTHER_QUEUES]])
    entry: Job | Receipt | None = first
    if isinstance(first, Receipt):
        shown = replace(shown, joined_id=first.joined_id, rejection=first.rejection)
        entry = first if first.joined_id is None else state.entry(first.queue, first.joined_id)
    if isinstance(entry, Job):
        return _with_job(call, shown, entry)
    return shown if entry is None else replace(shown, job=live_view(state, entry, with_payload=False))


def read_payload(call: Call, request: ReadPayload) -> PayloadPart:
    job = call.state.job(request.queue, request.id)
    if job is None:
        raise BadRequest(
            f"queue {quoted(request.queue)} has no job {quoted(request.id)}, or has it no longer"
        )
    payload, end = call.state.payload(job) or b"", request.offset + MAX_SHOWN_PAYLOAD_BYTES
    return PayloadPart(
        data=payload[request.offset : end],
        size_bytes=len(payload),
        next_offset=end if end < len(payload) else None,
    )


def _with_job(call: Call, shown: ShownJob, job: Job) -> ShownJob:
    payload = call.state.payload(job)
    is_huge = len(payload or b"") > MAX_SHOWN_PAYLOAD_BYTES
    whole = replace(job_view(call.state, job, with_payload=False), payload=None if is_huge else payload)
    view, omitted = trim(whole, MAX_SHOWN_BYTES)
    if (journal := journal_of(call.state, job)) is not None:
        unread = [Unread(event=one.event, at=one.at) for one in signals_of(call.state, journal).unread]
        # The first page gets the room that the job leaves, and may be empty.
        call.allowance.charge_answer((view, unread))
        view = replace(view, journal=journal_page(call, journal, journal.last))
        shown = replace(shown, unread_signals=unread)
    if job.parent is not None:
        shown = replace(shown, parent_queue=job.parent.ancestors[-1].queue, parent_entry=job.parent.entry)
    return replace(
        shown,
        job=view,
        omitted=["payload", *omitted] if is_huge else omitted,
        waits=waits_of(call.recorder, job),
        held_by=held_by(call.recorder, job),
        holds_key=is_dead_holder(job),
        options=job.options,
        payload_size_bytes=None if payload is None else len(payload),
        retain_until=job.retain_until,
        rolling_back=job.ending is not None,
    )


def list_jobs(call: Call, request: ListJobs) -> JobPage:
    walk, jobs = Walk(call, request.filter, request.cursor), []
    for job in walk:
        jobs.append(_listed(call, job))
        if len(jobs) == request.limit:
            call.allowance.spend_all()
    return JobPage(jobs=jobs, cursor=walk.cursor)


def list_newest_jobs(call: Call, request: ListNewestJobs) -> NewestPage:
    matcher = Matcher(request.filter, call.payload_to_parse, call.state.policies.types)
    jobs: list[ListedJob] = []
    before = call.state.counters.arrival + 1 if request.before is None else request.before
    for job in newest_first(call, request.filter, before):
        if call.allowance.is_spent or len(jobs) == request.limit:
            return NewestPage(jobs=jobs, before=job.arrival + 1, next_enqueued_at=job.enqueued_at)
        call.allowance.charge_read(job)
        if matcher.matches(job):
            jobs.append(_listed(call, job))
    return NewestPage(jobs=jobs, before=None, next_enqueued_at=None)


def count_jobs(call: Call, request: CountJobs) -> CountPage:
    wanted, count = request.filter, 0
    if replace(wanted, queues=None, states=None).is_empty:
        # Queues keep these counts, except that their `completed` includes jobs that are gone.
        states = set(STATES if wanted.states is None else wanted.states)
        if request.cursor is None:
            count = sum(
                queue.counts[state]
                for queue in call.state.queues.values()
                if wanted.queues is None or queue.name in wanted.queues
                for state in states - {"completed"}
            )
        wanted = replace(wanted, states=["completed"] if "completed" in states else [])
    walk = Walk(call, wanted, request.cursor)
    count += sum(1 for _ in walk)
    return CountPage(count=count, cursor=walk.cursor)


def group_errors(call: Call, request: GroupErrors) -> ErrorPage:
    walk = Walk(call, request.filter, request.cursor, usual_states=("retrying", "dead"))
    groups: dict[tuple[str, str, str], ErrorGroup] = {}
    for job in walk:
        if (error_type := error_type_of(job)) is None:
            continue
        key, group = (job.queue, job.type, error_type), _group_of(job, error_type)
        earlier = groups.get(key)
        groups[key] = group if earlier is None else earlier + group
        if earlier is None or len(groups[key].latest_message) > len(earlier.latest_message):
            call.allowance.charge_answer(group)
    return ErrorPage(groups=sorted(groups.values(), key=lambda group: -group.count), cursor=walk.cursor)


def _listed(call: Call, job: Job) -> ListedJob:
    view, omitted = trim(job_view(call.state, job, with_payload=not job.payload_apart), MAX_LISTED_BYTES)
    if omitted:
        call.allowance.charge_read(job)  # trimming went over it again
    listed = ListedJob(
        job=view,
        omitted=["payload", *omitted] if job.payload_apart else omitted,
        arrival=job.arrival,
        held_by=held_by(call.recorder, job),
        holds_key=is_dead_holder(job),
    )
    return call.allowance.charge_answer(listed)


def _group_of(job: Job, error_type: str) -> ErrorGroup:
    if error_type == job.cause:
        at, message = job.finished_at, job.reason or ""
    else:
        at, message = job.errors[-1].finished_at, job.errors[-1].message
    return ErrorGroup(
        queue=job.queue,
        job_type=job.type,
        error_type=error_type,
        count=1,
        latest_at=at or job.finished_at or job.started_at or job.enqueued_at,
        latest_id=job.id,
        latest_message=message,
        holding_keys=int(is_dead_holder(job)),
    )


def _untraced(errors: tuple[JobError, ...]) -> tuple[JobError, ...]:
    return tuple(replace(error, trace="") for error in errors)


_CUTS: dict[str, Callable[[JobView], JobView]] = {
    "older_traces": lambda view: replace(view, errors=_untraced(view.errors[:-1]) + view.errors[-1:]),
    "payload": lambda view: replace(view, payload=None),
    "result": lambda view: replace(view, result=None),
    "custom": lambda view: replace(view, custom=None),
    "traces": lambda view: replace(view, errors=_untraced(view.errors)),
    "older_errors": lambda view: replace(view, errors=view.errors[-1:]),
    "waiting_for": lambda view: replace(view, waiting_for=view.waiting_for and view.waiting_for[:MOST_NAMED]),
}


def trim(view: JobView, limit_bytes: int) -> tuple[JobView, list[str]]:
    """Cuts the parts that save most until the view fits. Returns it, and the names of those parts."""
    omitted: list[str] = []
    cuts = dict(_CUTS)
    while cuts and _size_bytes(view) > limit_bytes:
        shorter = {name: cut(view) for name, cut in cuts.items()}
        sizes = {name: _size_bytes(candidate) for name, candidate in shorter.items()}
        # Among cuts that are enough, the first in the table loses least.
        name = min(sizes, key=lambda name: max(sizes[name], limit_bytes))
        del cuts[name]
        if shorter[name] != view:
            view = shorter[name]
            omitted.append(name)
    return view, omitted


def _size_bytes(view: JobView) -> int:
    return len(msgspec.json.encode(view))
