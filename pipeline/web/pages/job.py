"""One job's page. The shard says where the job stands, and history how it got there: either may be enough."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

from pipeline.admin import JobDetails
from pipeline.audit import Entry, Timeline
from pipeline.audit.documents import fact_document, job_document
from pipeline.base.checks import check_name
from pipeline.base.durations import now_ms
from pipeline.errors import JobNotFound, PipelineError, Rejected, SetupError, Unavailable
from pipeline.kinds.job_info import JobInfo
from pipeline.kinds.values import Payload
from pipeline.web.api.jobs import download
from pipeline.web.backend import Backend, TheAdmin, TheBackend
from pipeline.web.pages.changes import ACTIONS
from pipeline.web.pages.flow_tree import Tree, tree_of
from pipeline.web.pages.history_reads import HistoryReads
from pipeline.web.pages.journals import MOST_ENTRIES, JournalReader, past_journal, stored_journal
from pipeline.web.pages.rendering import is_refresh, page
from pipeline.web.pages.timeline import FIRST_ROWS, rows_of
from pipeline_state.records.lifecycle import FINISHED

router = APIRouter()

# A change in any of these comes with a fact.
_VERSION_FIELDS = (
    *("state", "attempts", "snoozes", "losses", "priority", "scheduled_for", "started_at", "finished_at"),
    *("cancel_requested", "max_attempts", "options", "retain_until", "payload_size_bytes", "unread_signals"),
)


@dataclass
class Sources:
    live: JobDetails | None = None
    absence: PipelineError | None = None  # why the shard gave no job
    timelines: list[Timeline] = field(default_factory=list)
    history_problem: PipelineError | None = None
    is_reading: bool = False

    @property
    def timeline(self) -> Timeline | None:
        """The id's latest use."""
        fitting = [each for each in self.timelines if self.live is None or each.job_id == self.live.id]
        return fitting[-1] if fitting else None

    @property
    def entries(self) -> list[Entry]:
        return [] if self.timeline is None else self.timeline.entries

    @property
    def deletion(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.fact.fact == "deleted"), None)

    @property
    def job(self) -> JobDetails | None:
        """The stored job, or else its replay from history, with the result that its receipt has."""
        if self.is_stored or self.timeline is None or self.timeline.replayed is None:
            return self.live
        document = job_document(self.timeline.replayed)
        remembered = JobDetails(**{name: document[name] for name in JobInfo.__dataclass_fields__})
        if self.live is None:
            return remembered
        return (
            replace(remembered, result=self.live.result) if remembered.state == self.live.state else self.live
        )

    @property
    def is_stored(self) -> bool:
        """Whether a shard has the whole job, and not only its receipt."""
        return self.live is not None and self.live.max_attempts is not None


@router.get("/job")
def show_job(request: Request, backend: TheBackend, id: str, queue: str | None = None) -> Response:
    asked_id = id if queue else id.strip()  # only the search box gives no queue, and a paste may bring spaces
    found = look_up(request, backend, asked_id, queue)
    if (job := found.job) is None:
        return missing_job(request, found, asked_id)
    timeline = rows_of(found.entries, job.errors, now_ms())
    is_unreachable = isinstance(found.absence, Unavailable | SetupError)
    reader = JournalReader(backend, request.app.state.past_journals, is_unreachable=is_unreachable)
    tree = _tree(backend, found, job, reader)
    is_reading = found.is_reading or reader.is_reading
    return page(
        request,
        "job.html",
        job=job,
        asked_id=asked_id,
        found=found,
        timeline=timeline,
        tree=tree,
        reader=reader,
        first_rows=FIRST_ROWS,
        is_opaque=isinstance(job.payload, Payload),
        is_unreachable=is_unreachable,
        is_live=found.is_stored or job.state not in FINISHED or is_reading or is_unreachable,
        condition=_condition(found, job, is_unreachable),
        ACTIONS=ACTIONS,
    )


@router.get("/job/download")
def download_job(backend: TheBackend, id: str, queue: str | None = None) -> Response:
    found = _look_up_live(backend, id, queue)
    job_id, queue = (id, queue) if found.live is None else (found.live.id, found.live.queue)
    found.timelines = backend.history().job(job_id, queue).timelines
    if (job := found.job) is None:
        raise found.absence or JobNotFound(f"There is no job {id!r}.")
    document: dict[str, Any] = {"job": job, "history": list(map(fact_document, found.entries))}
    body = msgspec.json.format(msgspec.json.encode(document, enc_hook=repr))
    headers = {"Content-Disposition": 'attachment; filename="job.json"'}
    return Response(body, headers=headers, media_type="application/json")


@router.get("/job/payload")
def download_payload(admin: TheAdmin, id: str, queue: str | None = None) -> Response:
    return download(admin.payload(id, queue))


def look_up(request: Request, backend: Backend, asked_id: str, queue: str | None) -> Sources:
    """Asks the shard, and takes what history has given so far."""
    found = _look_up_live(backend, asked_id, queue)
    job_id, queue = (asked_id, queue) if found.live is None else (found.live.id, found.live.queue)
    version = repr([getattr(found.live, name, None) for name in _VERSION_FIELDS])
    reads: HistoryReads = request.app.state.history_reads
    try:
        found.timelines, found.is_reading = reads.timelines(job_id, queue, version, is_refresh(request))
    except PipelineError as error:
        found.history_problem = error
    return found


def _tree(backend: Backend, found: Sources, job: JobDetails, reader: JournalReader) -> Tree | None:
    """None for a job that is no flow, or one that has not begun."""
    if found.is_stored:
        journal = stored_journal(backend.admin(), job, MOST_ENTRIES)
    elif found.timeline is not None:
        journal = past_journal(found.timeline, MOST_ENTRIES)
    else:
        return None
    if not (journal.entries or job.unread_signals):
        return None
    end = job.finished_at if job.state in FINISHED else None
    return tree_of(journal, reader, job.enqueued_at, end or datetime.now(UTC))


def _condition(found: Sources, job: JobDetails, is_unreachable: bool) -> str:
    """The job's state, unless it is no longer there to be acted on."""
    if job.waiting_for is not None and found.deletion is None:
        return "suspended"
    if found.is_stored:
        return job.state
    if found.deletion is not None:
        return "deleted"
    return "gone" if job.state == "dead" and not is_unreachable else job.state


def _look_up_live(backend: Backend, id: str, queue: str | None) -> Sources:
    job_id, admin = check_name("id", id), backend.admin()
    queue = None if queue is None else check_name("queue", queue)
    try:
        return Sources(live=admin.job(job_id, queue))
    except (JobNotFound, Rejected, Unavailable, SetupError) as error:
        return Sources(absence=error)


def missing_job(request: Request, found: Sources, job_id: str) -> Response:
    if isinstance(found.absence, Unavailable | SetupError):
        raise found.absence
    rejection = next(
        (entry.fact.rejection for entry in reversed(found.entries) if entry.fact.rejection), None
    )
    refusal = found.absence if isinstance(found.absence, Rejected) else None
    why = (refusal and f"{type(refusal).__name__}: {refusal}") or (
        rejection and f"{rejection.reason}: {rejection.message}"
    )
    status = 200 if why or found.is_reading else 404
    return page(request, "no_job.html", status=status, id=job_id, why=why, found=found)
