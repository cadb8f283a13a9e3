"""The page of one entry of a flow, and sending a signal."""

from hashlib import sha256
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from pipeline.admin import Admin, EntryInfo, EntryNotFound, MemberInfo, Page
from pipeline.admin.views import entry_info
from pipeline.base.checks import json_value
from pipeline.base.errors import invalid_option
from pipeline.errors import PipelineError
from pipeline.web.backend import TheAdmin, TheBackend
from pipeline.web.pages.forms import OnceRoute, Place, Reason, filled_in, json_text
from pipeline.web.pages.job import Sources, look_up, missing_job
from pipeline.web.pages.journals import past_member
from pipeline.web.pages.rendering import go_back, page
from pipeline.web.problems import problem_of, status_of

PAGE_MEMBERS = 50

Text = Annotated[str, Form()]

router = APIRouter(route_class=OnceRoute)


@router.get("/job/entry")
def show_entry(
    request: Request, backend: TheBackend, id: str, queue: str, name: str, failed: bool = False
) -> Response:
    found, place = look_up(request, backend, id, queue), Place.taken_from(filled_in(request))
    if (job := found.job) is None or (found.is_reading and not (found.is_stored or found.timeline)):
        return missing_job(request, found, id)
    if found.is_stored:
        entry, members = _stored(backend.admin(), job.id, queue, name, failed, place.cursor)
    else:
        entry, members = _past(found, name, failed, place.cursor)
    return page(request, "entry.html", job=job, entry=entry, members=members, failed=failed, place=place)


@router.post("/job/signal")
def send_signal(
    request: Request,
    admin: TheAdmin,
    reason: Reason,
    id: str,
    queue: str,
    back: str | None = None,
    event: Text = "",
    value: Text = "",
    once: Text = "",
) -> Response:
    """The form's `once` goes into the signal's id, so it counts once even if it is sent to two servers."""
    event, value = event.strip(), value.strip()
    signal_id = sha256(repr((once, event, value)).encode()).hexdigest() if once else None
    try:
        parsed = json_value("value", json_text("value", value or "null"))
        admin.signal(id, event, parsed, queue=queue, reason=reason, signal_id=signal_id)
    except PipelineError as error:
        given = {"event": event, "value": value, "reason": reason, "once": once}
        values = {"id": id, "queue": queue, "back": back, "given": given, "mistake": problem_of(error)}
        return page(request, "signal.html", status=status_of(error), **values)
    return go_back(request, back, f"Sent the signal {event}.")


def _stored(
    admin: Admin, id: str, queue: str, name: str, failed: bool, cursor: str | None
) -> tuple[EntryInfo, Page[MemberInfo]]:
    members = admin.members(id, name, queue, failed=failed, limit=PAGE_MEMBERS, cursor=cursor, scan_for="1s")
    return admin.entry(id, name, queue), members


def _past(found: Sources, name: str, failed: bool, cursor: str | None) -> tuple[EntryInfo, Page[MemberInfo]]:
    entries = [] if found.timeline is None else found.timeline.journal()
    if (entry := next((each for each in entries if each.name == name), None)) is None:
        raise found.history_problem or EntryNotFound(f"History has no entry {name!r} of this job.")
    if cursor is not None and not (cursor.isdecimal() and len(cursor) < 10):
        raise invalid_option("cursor", "that of an earlier page", cursor, "Go back to the first page.")
    start = int(cursor or 0)
    endings = [
        one for one in entry.endings if one.index >= start and not (failed and one.state == "completed")
    ]
    onward = str(endings[PAGE_MEMBERS].index) if endings[PAGE_MEMBERS:] else None
    return entry_info(entry), Page((past_member(entry, one) for one in endings[:PAGE_MEMBERS]), cursor=onward)
