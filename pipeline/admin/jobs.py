"""Reads jobs from the shards: one by its id, its payload or its entries, or a page that meets a filter."""

import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from pipeline.admin.fan_out import FanOut
from pipeline.admin.results import EntryInfo, EntryNotFound, JobDetails, ListedJob, MemberInfo, Page
from pipeline.admin.views import entry_info, job_details, listed_job, member_info
from pipeline.base.checks import check_name
from pipeline.base.errors import invalid_option
from pipeline.errors import JobNotFound, error_for
from pipeline_state.records import answers, requests
from pipeline_state.records.messages import JobView

Positions = dict[int, str | None]  # of the shards that may have more; None is a shard's start
Arrivals = dict[int, int | None]  # the same, for the newest first: each shard goes on before this one
T = TypeVar("T")

_ABSENCES = {"UnknownJob": JobNotFound, "UnknownEntry": EntryNotFound}


def find_job(fan_out: FanOut, id: str, queue: str | None) -> JobDetails:
    view, shown, other_queues = _show_job(fan_out, id, queue)
    journal = view.journal
    while journal is not None and journal.cursor is not None:
        request = requests.ReadJournal(id=view.id, queue=view.queue, cursor=journal.cursor)
        _, page = fan_out.ask_home(view.queue, request)
        if page.entries:
            journal = replace(page, entries=journal.entries + page.entries)
        else:  # the flow has ended or begun anew meanwhile
            view, shown, other_queues = _show_job(fan_out, id, queue)
            journal = view.journal
    return job_details(replace(view, journal=journal), shown, other_queues)


def queue_of_job(fan_out: FanOut, id: str, queue: str | None) -> str:
    """The queue that is given, or else the one that has the job."""
    return _show_job(fan_out, id, None)[0].queue if queue is None else check_name("queue", queue)


def _show_job(fan_out: FanOut, id: str, queue: str | None) -> tuple[JobView, answers.ShownJob, list[str]]:
    shards = fan_out.homes(None if queue is None else [queue])
    answered = dict(fan_out.ask_all(shards, requests.ShowJob(id=id, queue=queue)))
    by_shard = [answered[shard] for shard in sorted(answered)]
    found = [(shown.job, shown) for shown in by_shard if shown.job is not None]
    if found:
        others = [name for view, shown in found for name in (view.queue, *shown.other_queues)]
        return *found[0], others[1:]
    fan_out.require_all()
    for shown in by_shard:
        if shown.rejection is not None:
            raise error_for(shown.rejection)
    raise JobNotFound(
        f"{'No queue has a' if queue is None else f'Queue {queue!r} has no'} job {id!r}. If it finished, its "
        "retention and its receipt are over: `pipeline history --job ID` still knows it."
    )


def read_payload(fan_out: FanOut, id: str, queue: str) -> bytes:
    parts: list[bytes] = []
    sizes_bytes: set[int] = set()
    offset: int | None = 0
    while offset is not None:
        _, part = fan_out.ask_home(queue, requests.ReadPayload(id=id, queue=queue, offset=offset))
        parts.append(part.data)
        sizes_bytes.add(part.size_bytes)
        offset = part.next_offset
        if len(sizes_bytes) > 1:  # a batch has grown meanwhile
            parts, sizes_bytes, offset = [], set(), 0
    return b"".join(parts)


def find_entry(fan_out: FanOut, request: requests.ShowEntry) -> EntryInfo:
    return entry_info(fan_out.ask_home(request.queue, request, _ABSENCES)[1])


def member_page(
    fan_out: FanOut, request: requests.ListMembers, scan_seconds: float | None
) -> Page[MemberInfo]:
    """It is full unless it is the last, or has taken `scan_seconds`."""
    started, limit = time.monotonic(), request.limit
    members: list[MemberInfo] = []
    while True:
        _, page = fan_out.ask_home(request.queue, request, _ABSENCES)
        members += map(member_info, page.members)
        is_late = scan_seconds is not None and time.monotonic() > started + scan_seconds
        if page.cursor is None or len(members) == limit or is_late:
            return Page(members, cursor=page.cursor)
        request = replace(request, cursor=page.cursor, limit=limit - len(members))


def job_page(
    fan_out: FanOut, wanted: requests.JobFilter, limit: int, cursor: str | None, scan_seconds: float | None
) -> Page[ListedJob]:
    """Joins the shards' own pages, in the order of the shards."""
    stop_at = None if scan_seconds is None else time.monotonic() + scan_seconds
    homes = fan_out.homes_of(wanted)
    positions: Positions = dict.fromkeys(homes) if cursor is None else _decode(cursor, homes, Positions)

    def request(shard: int, most: int) -> requests.ListJobs:
        return requests.ListJobs(filter=wanted, cursor=positions[shard], limit=most)

    # Asking all at once for one job finds the empty and the silent shards in a single wait.
    limits = {shard: 1 if place else limit for place, shard in enumerate(positions)}
    pages = dict(fan_out.ask({shard: request(shard, most) for shard, most in limits.items()}))
    jobs: list[ListedJob] = []
    for shard in list(positions):
        page = pages.get(shard)
        while page is not None and len(jobs) + len(page.jobs) <= limit:
            jobs += map(listed_job, page.jobs)
            positions[shard] = page.cursor
            if page.cursor is None:
                del positions[shard]
            is_late = stop_at is not None and time.monotonic() > stop_at
            if page.cursor is None or len(jobs) == limit or is_late:
                break
            page = dict(fan_out.ask({shard: request(shard, limit - len(jobs))})).get(shard)
        if page is None:
            del positions[shard]
    return fan_out.page(jobs, _encode(positions) if positions else None)


def newest_page(
    fan_out: FanOut, wanted: requests.JobFilter, limit: int, cursor: str | None, scan_seconds: float | None
) -> Page[ListedJob]:
    """Merges the shards' jobs by the time of their enqueue. Each shard's own order, by arrival, is kept."""
    stop_at = None if scan_seconds is None else time.monotonic() + scan_seconds
    homes = fan_out.homes_of(wanted)
    starts: Arrivals = dict.fromkeys(homes) if cursor is None else _decode(cursor, homes, Arrivals)
    shards = {number: _NewestOfShard(before) for number, before in starts.items()}
    jobs: list[ListedJob] = []
    has_asked = False
    while shards and len(jobs) < limit:
        shard = max(shards.values(), key=lambda each: each.next_at)
        if shard.jobs:
            jobs.append(listed_job(shard.jobs.popleft()))
        elif has_asked and stop_at is not None and time.monotonic() > stop_at:
            break
        else:
            has_asked, most = True, limit - len(jobs)
            asked = {
                number: requests.ListNewestJobs(filter=wanted, before=each.before, limit=most)
                for number, each in shards.items()
                if not each.jobs
            }
            pages = dict(fan_out.ask(asked))
            for number in asked:
                shards[number].take(pages.get(number))
        shards = {number: each for number, each in shards.items() if each.jobs or not each.is_at_end}
    positions = {
        number: each.jobs[0].arrival + 1 if each.jobs else each.before for number, each in shards.items()
    }
    return fan_out.page(jobs, _encode(positions) if positions else None)


@dataclass
class _NewestOfShard:
    """The jobs that a shard has given and no page has taken yet, and where it goes on after them."""

    before: int | None
    jobs: deque[answers.ListedJob] = field(default_factory=deque)
    rest_at: float = inf  # when the newest job that it has not looked at was enqueued
    is_at_end: bool = False

    @property
    def next_at(self) -> float:
        return (self.jobs[0].job.enqueued_at or 0) if self.jobs else self.rest_at

    def take(self, page: answers.NewestPage | None) -> None:
        """A shard that gave no page is silent, and is left out from here on."""
        self.is_at_end = page is None or page.before is None
        if page is not None:
            self.jobs, self.before, self.rest_at = deque(page.jobs), page.before, page.next_enqueued_at or 0


def _encode(positions: Mapping[int, object]) -> str:
    return urlsafe_b64encode(msgspec.json.encode(positions)).decode().rstrip("=")


def _decode(cursor: str, homes: list[int], shape: type[dict[int, T]]) -> dict[int, T]:
    refusal = invalid_option("cursor", "that of an earlier page with the same filters and order", cursor)
    try:
        positions = msgspec.json.decode(urlsafe_b64decode(cursor + "=="), type=shape)
    except (ValueError, TypeError):
        raise refusal from None
    if not positions or positions.keys() - homes:
        raise refusal
    return positions
