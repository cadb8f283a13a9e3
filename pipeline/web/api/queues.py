"""Queues."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, StrictBool

from pipeline.admin import QueueInfo
from pipeline.web.api.answers import Json, Listing, answers, listing
from pipeline.web.api.changes import CHANGE_ANSWERS, carry_out
from pipeline.web.backend import TheAdmin, TheBackend
from pipeline.web.filters import Name, Strict

router = APIRouter(prefix="/queues", tags=["queues"])


class Why(Strict):
    reason: Name | None = Field(None, description="For history.")


class PurgeBody(Why):
    dry_run: StrictBool = False


@dataclass(frozen=True)
class Deletion:
    deleted: bool


NO_REASON = Why(reason=None)


@router.get("", responses=answers(Listing[QueueInfo]))
def list_queues(admin: TheAdmin) -> Json:
    return listing(admin.queues())


@router.get("/{name:path}", responses=answers(QueueInfo))
def get_queue(name: str, admin: TheAdmin) -> Json:
    return Json(admin.queue(name))


@router.post("/{name:path}/pause", responses=answers(QueueInfo))
def pause_queue(name: str, admin: TheAdmin, body: Why = NO_REASON) -> Json:
    """No more of its jobs start. Enqueues are still taken, and jobs that workers have go on."""
    return Json(admin.pause_queue(name, reason=body.reason))


@router.post("/{name:path}/resume", responses=answers(QueueInfo))
def resume_queue(name: str, admin: TheAdmin, body: Why = NO_REASON) -> Json:
    return Json(admin.resume_queue(name, reason=body.reason))


@router.post("/{name:path}/purge", responses=CHANGE_ANSWERS)
def purge_queue(name: str, body: PurgeBody, request: Request, admin: TheAdmin) -> Response:
    """Deletes its scheduled, ready and retrying jobs."""
    return carry_out(request, partial(admin.purge_queue, name), dry_run=body.dry_run, reason=body.reason)


@router.delete(
    "/{name:path}", responses=answers(Deletion, {200: "It is gone.", 202: "It is closed, and going."})
)
def delete_queue(name: str, why: Annotated[Why, Query()], admin: TheAdmin, backend: TheBackend) -> Json:
    """Closes it, and deletes all its jobs."""
    is_gone = admin.delete_queue(name, reason=why.reason, wait=backend.timeout_seconds)
    return Json(Deletion(is_gone), 200 if is_gone else 202)
